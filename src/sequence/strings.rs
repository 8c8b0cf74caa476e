//! Sequences that come as strings, cleaned by the rules for the lines of a record.

use super::{
    Gaps,
    findings::{Change, Findings, Oddity},
    residues::{self, Composition, Fault, Sequence},
};
use crate::{Error, Result, progress::Progress};

/// Each of `texts` in letters of the vocabulary. Errors and warnings give its index.
pub(crate) fn clean_strings(
    texts: &[impl AsRef<str>],
    gaps: Gaps,
    allow_nucleotides: bool,
    progress: &dyn Progress,
) -> Result<Vec<String>> {
    let mut findings = Findings::default();
    let mut all = Composition::default();
    let mut replaced = Vec::new();
    let mut cleaned = Vec::with_capacity(texts.len());
    for (index, text) in texts.iter().enumerate() {
        let place = || format!("the sequence at index {index}");
        let (sequence, oddity) =
            clean(text.as_ref(), gaps).map_err(|fault| refusal(&fault).context(place()))?;
        let composition = Composition::of(&sequence.residues);
        let is_nucleotides = composition.is_nucleotides() && !allow_nucleotides;
        for oddity in oddity.into_iter().chain(is_nucleotides.then_some(Oddity::Nucleotides)) {
            findings.notice(oddity, place);
        }
        all.add(composition);
        if sequence.changes[Change::InnerStop] + sequence.changes[Change::J] > 0 {
            replaced.push(index);
        }
        cleaned.push(sequence.residues.into_iter().map(char::from).collect());
    }
    if all.is_nucleotides() && !allow_nucleotides {
        let error = Error::data(format!(
            "the sequences look like DNA or RNA, which must be translated first: {}% of their \
             letters are A, C, G, T, U or N",
            all.percent()
        ));
        return Err(error.remedy("allow_nucleotides", true, "if these are proteins"));
    }
    findings.into_report().warnings.iter().for_each(|warning| progress.warn(warning));
    if let Some(first) = replaced.first() {
        progress.warn(&format!(
            "J and * within a sequence are read as X: in {} of the sequences, first at index {first}",
            replaced.len()
        ));
    }
    Ok(cleaned)
}

fn clean(text: &str, gaps: Gaps) -> std::result::Result<(Sequence, Option<Oddity>), Fault> {
    let mut sequence = Sequence::default();
    let mut oddity = None;
    for line in text.split(['\n', '\r']).map(|line| residues::trim_start(line.as_bytes())) {
        if residues::is_plain(line) {
            sequence.push_plain(line)?;
        } else {
            oddity = oddity.or(sequence.push(line, gaps)?);
        }
    }
    sequence.finish()?;
    Ok((sequence, oddity))
}

fn refusal(fault: &Fault) -> Error {
    match fault {
        Fault::Gap(gap) => Error::data(format!("{gap:?} is a gap of an alignment"))
            .remedy("gaps", "remove", "to embed the protein without gaps")
            .remedy("gaps", "keep", ""),
        Fault::ChainBreak(mark) => Error::data(format!(
            "{mark:?} separates chains, and ESM has no chain break: give each chain by itself"
        )),
        Fault::Stray('>') => Error::data("'>' is not a residue: leave out the FASTA header"),
        _ => Error::data(fault.cause()),
    }
}
