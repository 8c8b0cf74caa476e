//! The lines of one sequence, made into residues.

use memchr::memchr_iter;

use super::{
    Gaps, MAX_RESIDUES,
    findings::{Change, Changes, Oddity},
    text,
};

/// Why a record cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Empty { header_has_residues: bool },
    Gap(char),
    ChainBreak(char),
    Stray(char),
    NotText(u8),
    LongHeader,
    LongSequence,
}

impl Fault {
    pub(crate) fn is_oversize(&self) -> bool {
        matches!(self, Self::LongHeader | Self::LongSequence)
    }

    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Empty { header_has_residues: false } => "the sequence is empty".into(),
            Self::Empty { header_has_residues: true } => {
                "the sequence is empty; if it is on the header's line, as in a table, move it to \
                 the next"
                    .into()
            }
            Self::Gap(gap) => format!(
                "{gap:?} is a gap of an alignment: pass --gaps remove to embed the protein \
                 without gaps, or --gaps keep"
            ),
            Self::ChainBreak(mark) => format!(
                "{mark:?} separates chains, and ESM has no chain break: give each chain a record"
            ),
            Self::Stray('\0') => "a NUL byte: the file may be damaged, or partly UTF-16".into(),
            Self::Stray(digit @ '0'..='9') => format!(
                "the digit {digit:?} is not a residue, nor a position at the start or end of a line"
            ),
            Self::Stray(letter) if letter.is_ascii() => format!("{letter:?} is not a residue"),
            Self::Stray(letter) => {
                format!("{letter:?} (U+{:04X}) is not a residue", u32::from(*letter))
            }
            Self::NotText(byte) => format!("the byte 0x{byte:02X} is not a residue"),
            Self::LongHeader => "the header is over 1 MiB: are the line ends missing?".into(),
            Self::LongSequence => {
                "the sequence is over 1,000,000 residues or 4 MiB on a line, as no protein is"
                    .into()
            }
        }
    }
}

/// The character that `text` starts with and its length in bytes, if it is UTF-8.
fn first_char(text: &[u8]) -> Option<(char, usize)> {
    let letter = text[..text.len().min(4)].utf8_chunks().next()?.valid().chars().next()?;
    Some((letter, letter.len_utf8()))
}

/// Marks that take no room: a zero-width space, and a byte-order mark that `cat` left in mid-file.
pub(crate) fn is_invisible(letter: char) -> bool {
    matches!(letter, '\u{200b}' | '\u{feff}')
}

/// The length of the blank that `text` starts with.
fn blank_length(text: &[u8]) -> Option<usize> {
    const LATIN_1_NO_BREAK_SPACE: u8 = 0xa0;
    match *text.first()? {
        b' ' | b'\t' | 0x0b | 0x0c | LATIN_1_NO_BREAK_SPACE => Some(1),
        ..0x80 => None,
        _ => first_char(text)
            .filter(|&(letter, _)| letter.is_whitespace() || is_invisible(letter))
            .map(|(_, length)| length),
    }
}

pub(crate) fn trim_start(mut text: &[u8]) -> &[u8] {
    while let Some(length) = blank_length(text) {
        text = &text[length..];
    }
    text
}

/// Whether a line needs no cleaning. It has no early exit, so that it is vectorised.
pub(crate) fn is_plain(line: &[u8]) -> bool {
    line.iter().fold(true, |is_plain, byte| is_plain & byte.is_ascii_uppercase())
}

/// Letters, and how many of them are among ACGTUN.
#[derive(Clone, Copy, Default)]
pub(crate) struct Composition {
    pub(crate) letters: u64,
    nucleotides: u64,
}

impl Composition {
    pub(crate) fn of(residues: &[u8]) -> Self {
        let (letters, nucleotides) = count_letters(residues);
        Self { letters, nucleotides }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.letters += other.letters;
        self.nucleotides += other.nucleotides;
    }

    /// Proteomes have 24 to 29% of these letters.
    pub(crate) fn is_nucleotides(self) -> bool {
        self.letters >= 100 && self.percent() >= 90
    }

    pub(crate) fn percent(self) -> u64 {
        self.nucleotides * 100 / self.letters.max(1)
    }
}

/// How many of the upper-case `residues` are letters, and how many could be nucleotides.
fn count_letters(residues: &[u8]) -> (u64, u64) {
    let count = |is_counted: fn(u8) -> bool| {
        // Sums in bytes fill a vector register four times better than sums in words.
        let in_chunk = |chunk: &[u8]| {
            chunk.iter().fold(0u8, |sum, &byte| sum.wrapping_add(u8::from(is_counted(byte))))
        };
        residues.chunks(224).map(|chunk| u64::from(in_chunk(chunk))).sum()
    };
    let is_nucleotide = |byte| b"ACGTUN".iter().fold(false, |found, &base| found | (base == byte));
    (count(|byte| byte.is_ascii_uppercase()), count(is_nucleotide))
}

/// A sequence as it is gathered.
#[derive(Default)]
pub(crate) struct Sequence {
    /// Upper case. `J` and `*` stay until [`Self::finish`], when it is known which `*` are last.
    pub(crate) residues: Vec<u8>,
    pub(crate) changes: Changes,
}

impl Sequence {
    pub(crate) fn clear(&mut self) {
        self.residues.clear();
        self.changes = Changes::default();
    }

    pub(crate) fn push_plain(&mut self, line: &[u8]) -> Result<(), Fault> {
        self.residues.extend_from_slice(line);
        self.check_length()
    }

    /// Adds a line with no leading blank and no `>`. Returns what is odd about it, if anything.
    pub(crate) fn push(&mut self, line: &[u8], gaps: Gaps) -> Result<Option<Oddity>, Fault> {
        // GenBank puts ORIGIN, which is all residues, above numbered lines, and // below them.
        if self.residues == b"ORIGIN" && line.starts_with(b"1 ") {
            self.residues.clear();
        }
        if self.changes[Change::Numbered] > 0 && line.trim_ascii_end() == b"//" {
            return Ok(None);
        }
        let mut oddity = text::reads_like_text(line).then_some(Oddity::TextInSequence);
        let mut rest = line;
        let mut follows_blank = false;
        while let [byte, after @ ..] = rest {
            let mut length = 1;
            match byte {
                b'A'..=b'Z' | b'a'..=b'z' | b'*' => {
                    length += after.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                    self.push_letters(&rest[..length]);
                }
                b'-' | b'.' => self.push_gap(*byte, gaps)?,
                b':' | b'/' => return Err(Fault::ChainBreak(char::from(*byte))),
                b'0'..=b'9' => {
                    length += after.iter().take_while(|byte| byte.is_ascii_digit()).count();
                    let is_first = rest.len() == line.len();
                    oddity = self.pass_number(rest, length, is_first, follows_blank)?.or(oddity);
                }
                _ => {
                    length = blank_length(rest).ok_or_else(|| {
                        first_char(rest).map_or(Fault::NotText(*byte), |(it, _)| Fault::Stray(it))
                    })?;
                    (rest, follows_blank) = (&rest[length..], true);
                    continue;
                }
            }
            (rest, follows_blank) = (&rest[length..], false);
        }
        self.check_length().map(|()| oddity)
    }

    fn push_letters(&mut self, letters: &[u8]) {
        if letters.iter().any(u8::is_ascii_lowercase) {
            self.changes[Change::LowerCase] = 1;
        }
        self.residues.extend(letters.iter().map(u8::to_ascii_uppercase));
    }

    fn push_gap(&mut self, gap: u8, gaps: Gaps) -> Result<(), Fault> {
        match gaps {
            Gaps::Error => return Err(Fault::Gap(char::from(gap))),
            Gaps::Remove => self.changes[Change::GapRemoved] += 1,
            Gaps::Keep => self.residues.push(gap),
        }
        Ok(())
    }

    /// Judges the `length` digits that start `rest`. A number that touches a letter must be the
    /// true position: otherwise `seq2`, a header that lost its `>`, would pass for three residues.
    fn pass_number(
        &mut self,
        rest: &[u8],
        length: usize,
        is_first: bool,
        follows_blank: bool,
    ) -> Result<Option<Oddity>, Fault> {
        let (digits, after) = rest.split_at(length);
        let is_last = trim_start(after).is_empty();
        let so_far = self.residues.len() + self.changes[Change::GapRemoved] as usize;
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        let is_true = is_first && number == Some(so_far + 1) || is_last && number == Some(so_far);
        let stands_apart =
            (is_first || follows_blank) && (is_last || blank_length(after).is_some());
        if !((is_first || is_last) && (stands_apart || is_true)) {
            return Err(Fault::Stray(char::from(digits[0])));
        }
        self.changes[Change::Numbered] = 1;
        Ok((!is_true).then_some(Oddity::WrongPosition))
    }

    /// Leaves room for a trailing `*`: [`Self::finish`] has the last word.
    fn check_length(&self) -> Result<(), Fault> {
        if self.residues.len() > MAX_RESIDUES + 1 { Err(Fault::LongSequence) } else { Ok(()) }
    }

    /// Leaves only letters of the vocabulary.
    pub(crate) fn finish(&mut self) -> Result<(), Fault> {
        while self.residues.pop_if(|last| *last == b'*').is_some() {
            self.changes[Change::TrailingStop] += 1;
        }
        for (letter, change) in [(b'*', Change::InnerStop), (b'J', Change::J)] {
            self.changes[change] = memchr_iter(letter, &self.residues).count() as u64;
            if self.changes[change] > 0 {
                self.residues.iter_mut().filter(|it| **it == letter).for_each(|it| *it = b'X');
            }
        }
        match self.residues.len() {
            _ if !self.residues.iter().any(u8::is_ascii_uppercase) => {
                Err(Fault::Empty { header_has_residues: false })
            }
            ..=MAX_RESIDUES => Ok(()),
            _ => Err(Fault::LongSequence),
        }
    }
}
