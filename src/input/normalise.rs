//! FASTA in any of its forms, as one header and one clean sequence after another.
//!
//! noodles-fasta alone takes a file with bare carriage returns for one header, leaves blanks,
//! digits and comments in a sequence, treats `>` in mid-line by where its buffer happens to end,
//! and has neither line numbers nor a limit on size.

use std::io::Read;

use memchr::memchr;

use super::{
    formats,
    lines::{Line, Lines},
    source::read_error,
};
use crate::{
    Error, Result,
    sequence::{
        Gaps,
        findings::{Change, Findings, Oddity},
        residues::{self, Fault, Sequence},
        text::has_residues,
    },
};

const MAX_HEADER_BYTES: usize = 1 << 20;
/// How much of an oversize header is kept, to name the record by.
const HEADER_EXCERPT_BYTES: usize = 200;
/// More lines than these are no title, but a file of another kind.
const MAX_TITLE_LINES: usize = 100;

/// One record, whose buffers serve the next one too.
#[derive(Default)]
pub(super) struct Record {
    /// Without `>` and the blanks around it.
    pub(super) header: String,
    pub(super) line: u64,
    pub(super) sequence: Sequence,
    /// The first one, and its line.
    pub(super) fault: Option<(Fault, u64)>,
    /// The first of each kind, and its line.
    pub(super) oddities: Vec<(Oddity, u64)>,
    ends_with_stop: bool,
    /// The line of a comment with `>` in it, since the last residues.
    suspect_comment: Option<u64>,
}

impl Record {
    fn start(&mut self, line: &Line, is_joined: bool) {
        self.sequence.clear();
        self.oddities.clear();
        (self.line, self.fault) = (line.number, None);
        (self.ends_with_stop, self.suspect_comment) = (false, None);
        if is_joined {
            self.notice(Oddity::JoinedHeader, line.number);
        }
        let mut header = &line.text[1..];
        if header.len() > MAX_HEADER_BYTES {
            self.fail(Fault::LongHeader, line.number);
            header = &header[..HEADER_EXCERPT_BYTES];
        } else if memchr(0, header).is_some() {
            self.fail(Fault::Stray('\0'), line.number);
        }
        self.set_header(header);
    }

    fn set_header(&mut self, bytes: &[u8]) {
        let text = str::from_utf8(bytes).map(Into::into).unwrap_or_else(|_| {
            self.sequence.changes[Change::Latin1Header] = 1;
            encoding_rs::mem::decode_latin1(bytes)
        });
        self.header.clear();
        if text.is_ascii() {
            return self.header.push_str(text.trim_ascii());
        }
        let visible = text.chars().filter(|&letter| !residues::is_invisible(letter));
        let is_no_break = |letter| matches!(letter, '\u{a0}' | '\u{2007}' | '\u{202f}');
        let plain: String = visible.map(|it| if is_no_break(it) { ' ' } else { it }).collect();
        self.header.push_str(plain.trim_ascii());
    }

    /// Adds a sequence line, or the part of it before a `>`, which has no leading blank.
    fn push(&mut self, line: &Line, is_plain: bool, gaps: Gaps) {
        self.ends_with_stop = line.text.trim_ascii_end().ends_with(b"*");
        if self.fault.is_some() {
            return;
        }
        if let Some(comment) = self.suspect_comment.take() {
            self.notice(Oddity::HeaderInComment, comment);
        }
        let outcome = match is_plain {
            true => self.sequence.push_plain(line.text).map(|()| None),
            false => self.sequence.push(line.text, gaps),
        };
        match outcome {
            Err(fault) => self.fail(fault, line.number),
            Ok(_) if !line.is_whole => self.fail(Fault::LongSequence, line.number),
            Ok(Some(oddity)) => self.notice(oddity, line.number),
            Ok(None) => {}
        }
    }

    fn finish(&mut self) {
        match self.sequence.finish() {
            Err(Fault::Empty { .. }) => {
                let header_has_residues = has_residues(self.header.as_bytes());
                self.fail(Fault::Empty { header_has_residues }, self.line);
            }
            Err(fault) => self.fail(fault, self.line),
            Ok(()) => {}
        }
    }

    fn fail(&mut self, fault: Fault, line: u64) {
        self.fault.get_or_insert((fault, line));
    }

    pub(super) fn notice(&mut self, oddity: Oddity, line: u64) {
        if self.oddities.iter().all(|&(seen, _)| seen != oddity) {
            self.oddities.push((oddity, line));
        }
    }

    pub(super) fn is_oversize(&self) -> bool {
        self.fault.as_ref().is_some_and(|(fault, _)| fault.is_oversize())
    }
}

pub(super) struct Normaliser<'a, R> {
    name: &'a str,
    lines: Lines<R>,
    gaps: Gaps,
    /// The last line that had residues, of which a `>` may be left.
    sequence_line: u64,
    /// The last header or comment, of which there is more only if it is oversize.
    finished_line: u64,
}

impl<'a, R: Read> Normaliser<'a, R> {
    /// Reads up to the first header, and refuses a file that is not FASTA.
    pub(super) fn new(name: &'a str, text: R, gaps: Gaps, findings: &mut Findings) -> Result<Self> {
        let mut lines = Lines::new(text);
        let mut titles = 0;
        let mut resembles = None;
        let failure = loop {
            let Some(line) = lines.peek().map_err(|error| read_error(name, &error))? else {
                break match titles {
                    0 => format!("{name} is empty: it has no FASTA records"),
                    _ => format!("{name} is not FASTA: no line starts with >"),
                };
            };
            let (text, length, number) =
                (residues::trim_start(line.text), line.text.len(), line.number);
            if text.starts_with(b">") {
                return Ok(Self { name, lines, gaps, sequence_line: 0, finished_line: 0 });
            }
            if let Some(format) = formats::by_signature(text) {
                return Err(format.refuse(name));
            }
            let is_title = !matches!(text, [] | [b';' | b'#', ..]);
            if is_title && titles == 0 {
                resembles = formats::by_first_line(text);
            }
            if is_title && formats::could_be_sequence(text) {
                break format!(
                    "{name}, line {number}: this could be a sequence without a header: put a line \
                     such as >name above it, or # in front of it if it is a title"
                );
            }
            if !line.is_whole || is_title && titles == MAX_TITLE_LINES {
                break format!("{name} is not FASTA: up to line {number}, no line starts with >");
            }
            if is_title {
                titles += 1;
                findings.notice(Oddity::Title, || format!("{name}, line {number}"));
            }
            lines.consume(length);
        };
        Err(resembles.map_or_else(|| Error::data(failure), |format| format.refuse(name)))
    }

    /// Fills `record` with the next one, if there is one.
    ///
    /// An oversize record is returned at once, since the caller may have no use for its end.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        let mut is_started = false;
        while !(is_started && record.is_oversize()) {
            let Some(line) = self.lines.peek().map_err(|error| read_error(self.name, &error))?
            else {
                break;
            };
            let (length, number) = (line.text.len(), line.number);
            let mut line = Line { text: residues::trim_start(line.text), ..line };
            let mut left = 0;
            match line.text.first() {
                _ if number == self.finished_line => {}
                None => {}
                Some(b'>') if is_started => break,
                Some(b'>') => {
                    record.start(&line, number == self.sequence_line);
                    (is_started, self.finished_line) = (true, number);
                }
                Some(b';' | b'#') if number != self.sequence_line => {
                    self.finished_line = number;
                    if memchr(b'>', line.text).is_some() && !record.sequence.residues.is_empty() {
                        record.suspect_comment = Some(number);
                    }
                }
                Some(_) => {
                    self.sequence_line = number;
                    let is_plain = residues::is_plain(line.text);
                    if !is_plain && let Some(header) = memchr(b'>', line.text) {
                        left = line.text.len() - header;
                        line = Line { text: &line.text[..header], number, is_whole: true };
                    }
                    // If no record is started, this is the rest of an oversize one.
                    if is_started {
                        record.push(&line, is_plain, self.gaps);
                    }
                }
            }
            self.lines.consume(length - left);
        }
        if !is_started {
            return Ok(false);
        }
        // PIR's second line is a description, which could otherwise pass for residues.
        if record.ends_with_stop && formats::is_pir_header(record.header.as_bytes()) {
            return Err(formats::PIR.refuse(self.name));
        }
        record.finish();
        Ok(true)
    }
}
