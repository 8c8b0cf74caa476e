//! Telling words from residues.

/// No word of a title is this long.
const LONGEST_WORD: usize = 24;

pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

/// Whether `line` has a run of letters too long for a word.
pub(crate) fn has_residues(line: &[u8]) -> bool {
    words(line).any(|word| word.len() > LONGEST_WORD)
}

/// Whether `line` starts as a sentence does, and has only words.
pub(crate) fn reads_like_text(line: &[u8]) -> bool {
    let is_capitalised = |word: &[u8]| {
        word.len() > 1
            && word[0].is_ascii_uppercase()
            && word[1..].iter().all(u8::is_ascii_lowercase)
    };
    words(line).next().is_some_and(is_capitalised) && !has_residues(line)
}
