//! The names by which models are known on Hugging Face and in fair-esm.

use std::io;

use super::{CONFIG, has_weights_extension};
use crate::{Error, checkpoint::check::foreign, network::Family};

/// A model as its authors published it.
pub(crate) struct Published {
    pub(crate) id: &'static str,
    family: Family,
    layers: u64,
    width: u64,
    /// Words of which one is in most names for it, beside the family's.
    marks: &'static [&'static str],
}

const fn published(
    id: &'static str,
    family: Family,
    [layers, width]: [u64; 2],
    marks: &'static [&'static str],
) -> Published {
    Published { id, family, layers, width, marks }
}

const PUBLISHED: [Published; 15] = [
    published("facebook/esm2_t6_8M_UR50D", Family::Esm2, [6, 320], &["8m"]),
    published("facebook/esm2_t12_35M_UR50D", Family::Esm2, [12, 480], &["35m"]),
    published("facebook/esm2_t30_150M_UR50D", Family::Esm2, [30, 640], &["150m"]),
    published("facebook/esm2_t33_650M_UR50D", Family::Esm2, [33, 1280], &["650m"]),
    published("facebook/esm2_t36_3B_UR50D", Family::Esm2, [36, 2560], &["3b"]),
    published("facebook/esm2_t48_15B_UR50D", Family::Esm2, [48, 5120], &["15b"]),
    published("facebook/esm1b_t33_650M_UR50S", Family::Esm1b, [33, 1280], &["esm1b"]),
    published("facebook/esm1v_t33_650M_UR90S_1", Family::Esm1b, [33, 1280], &["esm1v"]),
    published("facebook/esm1v_t33_650M_UR90S_2", Family::Esm1b, [33, 1280], &[]),
    published("facebook/esm1v_t33_650M_UR90S_3", Family::Esm1b, [33, 1280], &[]),
    published("facebook/esm1v_t33_650M_UR90S_4", Family::Esm1b, [33, 1280], &[]),
    published("facebook/esm1v_t33_650M_UR90S_5", Family::Esm1b, [33, 1280], &[]),
    published("biohub/ESMC-300M", Family::EsmC, [30, 960], &["300m", "small"]),
    published("biohub/ESMC-600M", Family::EsmC, [36, 1152], &["600m", "large"]),
    published("biohub/ESMC-6B", Family::EsmC, [80, 2560], &["6b"]),
];

/// fair-esm's other models, by the start of their names.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("esm1_t", foreign::ESM_1),
    ("esm_msa", foreign::MSA_TRANSFORMER),
    ("esm_if", "ESM-IF1"),
    ("esmfold", foreign::ESMFOLD),
    ("esm3", foreign::ESM_3),
];

/// The Hugging Face id that `source` is or stands for.
pub(crate) fn hub_id(source: &str) -> Option<String> {
    // fair-esm's name for the first of the five.
    let source = if source == "esm1v_t33_650M_UR90S" { "esm1v_t33_650M_UR90S_1" } else { source };
    let is_named = |model: &&Published| {
        model.id.strip_prefix("facebook/").is_some_and(|name| name.eq_ignore_ascii_case(source))
    };
    if let Some(model) = PUBLISHED.iter().find(is_named) {
        return Some(model.id.into());
    }
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    let is_file = has_weights_extension(source.as_ref()) || source.ends_with(".json");
    let (owner, name) = source.split_once('/')?;
    (!is_file && is_name(owner) && is_name(name)).then(|| source.into())
}

/// A published model has no adapter and no added tokens.
pub(crate) fn is_published(id: &str) -> bool {
    PUBLISHED.iter().any(|model| model.id == id)
}

/// The published model that the last part of an id or a path suggests.
pub(crate) fn like_name(source: &str) -> Option<&'static str> {
    let name = last_part(source);
    let is_spelled_out = |model: &&Published| name.contains(&last_part(model.id));
    let joined = name.replace(['-', '_', ' '], "");
    let words: Vec<_> = name.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    let is_marked = |model: &&Published| {
        let is_of_family = match model.family {
            Family::Esm2 => joined.contains("esm2"),
            Family::Esm1b => true,
            Family::EsmC => joined.contains("esmc") || joined.contains("esmplusplus"),
        };
        is_of_family && model.marks.iter().any(|mark| words.contains(mark))
    };
    let model = PUBLISHED.iter().find(is_spelled_out).or(PUBLISHED.iter().find(is_marked));
    model.map(|model| model.id)
}

pub(crate) fn like_shape(family: Family, layers: u64, width: u64) -> Option<&'static str> {
    let mut models = PUBLISHED.iter();
    let model = models.find(|it| (it.family, it.layers, it.width) == (family, layers, width));
    model.map(|model| model.id)
}

/// The unsupported model that the last part of an id or a path names.
pub(crate) fn unsupported(source: &str) -> Option<&'static str> {
    let name = last_part(source);
    UNSUPPORTED.iter().find(|(start, _)| name.starts_with(start)).map(|&(_, model)| model)
}

/// The error for a `source` that is neither a path nor an id.
pub(super) fn unknown(source: &str, error: &io::Error) -> Error {
    if let Some(model) = unsupported(source).filter(|_| !source.contains('/')) {
        return Error::data(format!("{source} {}", foreign::unsupported(model)));
    }
    let example = like_name(source).unwrap_or(PUBLISHED[0].id);
    Error::data(format!(
        "cannot read {source}: {error}. A model is a folder, a weights file with {CONFIG} beside \
         it, or a Hugging Face id such as {example}"
    ))
}

fn last_part(source: &str) -> String {
    source.trim_end_matches('/').rsplit('/').next().unwrap_or(source).to_ascii_lowercase()
}
