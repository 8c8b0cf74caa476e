//! Judging records: which are handed on, which are left out, and when reading must stop.

use std::collections::HashSet;

use noodles_fasta::record::Definition;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Entry, OnInvalid, Options, Place,
    normalise::{Normaliser, Record},
    source::{self, Stream},
};
use crate::{
    Error, Result,
    progress::Progress,
    sequence::{
        findings::{Findings, Oddity, Report},
        residues::Composition,
    },
};

const LISTED_INVALID: usize = 20;
const SHOWN_ID_CHARS: usize = 60;
/// Later ids are compared with these only. Their hashes fill a table of 18 MiB.
const REMEMBERED_IDS: usize = 1_800_000;
/// A file that is nucleotides this far in is refused without reading the rest.
const DECISIVE_LETTERS: u64 = 100_000_000;

/// Reads one input after another, as one list of records.
pub(super) struct Reader<'a> {
    options: Options,
    sink: &'a mut dyn FnMut(Entry<'_>) -> Result<()>,
    /// The next record's, but for its line.
    place: Place,
    kept: u64,
    ids: HashSet<u64>,
    findings: Findings,
    /// The first invalid records, as they are listed.
    invalid: Vec<String>,
    plain: PlainRecord,
}

impl<'a> Reader<'a> {
    pub(super) fn new(options: Options, sink: &'a mut dyn FnMut(Entry<'_>) -> Result<()>) -> Self {
        Self {
            options,
            sink,
            place: Place { record: 0, file: 0, line: 0 },
            kept: 0,
            // Never grown: a rehash would hold the old table and the new at once.
            ids: HashSet::with_capacity(REMEMBERED_IDS),
            findings: Findings::default(),
            invalid: Vec::new(),
            plain: PlainRecord::default(),
        }
    }

    pub(super) fn read(&mut self, name: &str, raw: Stream, progress: &dyn Progress) -> Result<()> {
        let text = source::decode(name, raw, progress)?;
        let mut normaliser = Normaliser::new(name, text, self.options.gaps, &mut self.findings)?;
        let mut record = Record::default();
        let mut file = Composition::default();
        let mut gives_up = false;
        while !gives_up && normaliser.next(&mut record)? {
            if !self.options.allow_nucleotides {
                let composition = Composition::of(&record.sequence.residues);
                if composition.is_nucleotides() {
                    record.notice(Oddity::Nucleotides, record.line);
                }
                file.add(composition);
            }
            self.hand_on(name, &mut record)?;
            self.place.record += 1;
            gives_up = self.has_failed()
                && (self.invalid.len() > LISTED_INVALID || record.is_oversize())
                || file.letters >= DECISIVE_LETTERS && file.is_nucleotides();
        }
        if file.is_nucleotides() {
            return Err(Error::data(format!(
                "{name} looks like DNA or RNA: {}% of its letters are A, C, G, T, U or N. \
                 Translate it first, or pass --allow-nucleotides if these are proteins",
                file.percent()
            )));
        }
        self.place.file += 1;
        if gives_up { Err(self.invalid_records()) } else { Ok(()) }
    }

    pub(super) fn finish(self) -> Result<Report> {
        if self.has_failed() || self.kept == 0 {
            return Err(self.invalid_records());
        }
        Ok(self.findings.into_report())
    }

    /// Reading then goes on only to list more invalid records.
    fn has_failed(&self) -> bool {
        self.options.on_invalid == OnInvalid::Error && !self.invalid.is_empty()
    }

    fn hand_on(&mut self, name: &str, record: &mut Record) -> Result<()> {
        let has_failed = self.has_failed();
        if record.header.is_empty() {
            record.header = format!("record_{}", self.place.record + 1);
            record.notice(Oddity::EmptyHeader, record.line);
        }
        let (id, description, sequence) = self
            .plain
            .parse(record)
            .map_err(|error| Error::data(format!("{name}, line {}: {error}", record.line)))?;
        let locate = |line| format!("{name}, line {line}, record {}", shorten(id));
        if let Some((fault, line)) = &record.fault {
            let cause = &fault.cause();
            if self.invalid.len() <= LISTED_INVALID {
                self.invalid.push(format!("{}: {cause}", locate(*line)));
            }
            let place = Place { line: *line, ..self.place };
            return match self.options.on_invalid {
                OnInvalid::Error => Ok(()),
                OnInvalid::Skip => (self.sink)(Entry::Skipped { place, id, cause }),
            };
        }
        if has_failed {
            return Ok(());
        }
        let hash = xxh3_64(id.as_bytes());
        let has_room = self.ids.len() < REMEMBERED_IDS;
        let is_new = if has_room { self.ids.insert(hash) } else { !self.ids.contains(&hash) };
        if !is_new {
            record.notice(Oddity::RepeatedId, record.line);
        }
        for &(oddity, line) in &record.oddities {
            self.findings.notice(oddity, || locate(line));
        }
        self.findings.add(&record.sequence.changes);
        self.kept += 1;
        let place = Place { line: record.line, ..self.place };
        (self.sink)(Entry::Record { place, id, description, sequence })
    }

    fn invalid_records(&self) -> Error {
        let list = self.invalid[..self.invalid.len().min(LISTED_INVALID)].join("\n  ");
        let heading = match self.invalid.len() {
            _ if !self.has_failed() => {
                return Error::data(format!("the input has no valid record:\n  {list}"));
            }
            1 => "an invalid record".into(),
            count @ ..=LISTED_INVALID => format!("{count} invalid records"),
            _ => format!("more than {LISTED_INVALID} invalid records; these are the first"),
        };
        Error::data(format!(
            "the input has {heading}:\n  {list}\n\
             Mend the input, or pass --on-invalid skip to leave such records out"
        ))
    }
}

/// A record as two plain lines, and the buffers into which noodles-fasta reads them.
#[derive(Default)]
struct PlainRecord {
    text: Vec<u8>,
    definition: Definition,
    sequence: Vec<u8>,
}

impl PlainRecord {
    /// The id, the description and the sequence.
    fn parse(&mut self, record: &Record) -> std::io::Result<(&str, &str, &str)> {
        self.text.clear();
        for part in [b">", record.header.as_bytes(), b"\n", &record.sequence.residues] {
            self.text.extend_from_slice(part);
        }
        let mut reader = noodles_fasta::io::Reader::new(&self.text[..]);
        reader.read_definition(&mut self.definition)?;
        self.sequence.clear();
        reader.read_sequence(&mut self.sequence)?;
        let description = self.definition.description().map_or(&[][..], |text| text);
        let text = |bytes| str::from_utf8(bytes).map_err(std::io::Error::other);
        Ok((text(self.definition.name())?, text(description)?, text(&self.sequence)?))
    }
}

fn shorten(id: &str) -> String {
    match id.char_indices().nth(SHOWN_ID_CHARS) {
        Some((end, _)) => format!("{}...", &id[..end]),
        None => id.into(),
    }
}
