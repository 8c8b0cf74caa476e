//! The check of a model's vocabulary file against our alphabet.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::findings::{Check, Findings};
use crate::{
    Result,
    checkpoint::files,
    model::{Architecture, Family, alphabet::VOCABULARY},
};

/// The one id that families spell differently: `<null_1>`, or ESM C's `|`. No input maps to it.
const SPARE: usize = 31;

/// The file in which transformers keeps a family's vocabulary.
pub(crate) fn file_name(family: Family) -> &'static str {
    match family {
        Family::Esm2 | Family::Esm1b => "vocab.txt",
        Family::EsmC => "tokenizer.json",
    }
}

/// A model need not have a vocabulary file.
pub(crate) fn check(
    folder: &Path,
    architecture: &Architecture,
    findings: &mut Findings,
) -> Result<()> {
    let present: Vec<_> = [Family::Esm2, Family::EsmC]
        .map(|family| folder.join(file_name(family)))
        .into_iter()
        .filter(|path| path.exists())
        .collect();
    let rows = architecture.vocabulary;
    if present.is_empty() && architecture.family != Family::EsmC && rows != VOCABULARY.len() {
        let doubt = format!(
            "the model has {rows} tokens and no vocab.txt. Its first {} are taken to be ESM's",
            VOCABULARY.len()
        );
        findings.warn(Check::Vocabulary, doubt);
    }
    for path in present {
        if let Some(tokens) = findings.attempt(Check::Vocabulary, read(&path))?
            && let Some(difference) = difference(&tokens, rows)
        {
            let fault = format!(
                "the vocabulary in {} differs from ESM's alphabet: {difference}. A model trained \
                 on other tokens cannot be used",
                path.display()
            );
            findings.error(Check::Vocabulary, fault);
        }
    }
    Ok(())
}

/// Tokens by their ids.
fn read(path: &Path) -> Result<BTreeMap<usize, String>> {
    #[derive(Deserialize)]
    struct Tokenizer {
        model: Model,
    }
    #[derive(Deserialize)]
    struct Model {
        vocab: BTreeMap<String, usize>,
    }
    if path.ends_with(file_name(Family::EsmC)) {
        let tokenizer: Tokenizer = files::parse_json(path, &files::read_small(path)?)?;
        return Ok(tokenizer.model.vocab.into_iter().map(|(token, id)| (id, token)).collect());
    }
    let text = files::read_text(path)?;
    Ok(text.trim_end().lines().map(|token| token.trim().to_owned()).enumerate().collect())
}

/// Tokens added after the alphabet are harmless, if the model has a row for each.
fn difference(tokens: &BTreeMap<usize, String>, rows: usize) -> Option<String> {
    for (id, expected) in VOCABULARY.into_iter().enumerate() {
        match tokens.get(&id) {
            Some(token) if token == expected || id == SPARE && token == "|" => {}
            Some(token) => return Some(format!("token {id} is {token:?}, not {expected:?}")),
            None => return Some(format!("token {id}, {expected:?}, is missing")),
        }
    }
    tokens.range(VOCABULARY.len()..).find_map(|(&id, token)| {
        (id >= rows || VOCABULARY.contains(&token.as_str()))
            .then(|| format!("it has {token:?} as an extra token {id}"))
    })
}
