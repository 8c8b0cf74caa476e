//! Counts of what reading changed, and warnings about what it noticed.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};

/// Warnings of one kind beyond these are only counted.
const EXAMPLES: u64 = 3;

/// What reading changed or noticed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Counts by a stable snake_case name, for the summary and the archive. None is zero.
    pub(crate) changes: BTreeMap<String, u64>,
    /// A bounded list, already given to the caller as warnings.
    pub(crate) warnings: Vec<String>,
}

/// A harmless difference between a record as written and as embedded.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    LowerCase,
    Numbered,
    TrailingStop,
    InnerStop,
    J,
    GapRemoved,
    Latin1Header,
}

/// In the order of [`Change`].
const CHANGE_NAMES: [&str; 7] = [
    "lower_case_records",
    "numbered_records",
    "trailing_stops_removed",
    "inner_stops_replaced",
    "j_replaced",
    "gaps_removed",
    "latin1_headers",
];

#[derive(Clone, Copy, Default)]
pub(crate) struct Changes([u64; CHANGE_NAMES.len()]);

impl Index<Change> for Changes {
    type Output = u64;

    fn index(&self, change: Change) -> &u64 {
        &self.0[change as usize]
    }
}

impl IndexMut<Change> for Changes {
    fn index_mut(&mut self, change: Change) -> &mut u64 {
        &mut self.0[change as usize]
    }
}

/// Something that can be read, but may not be what its writer meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Oddity {
    Title,
    JoinedHeader,
    EmptyHeader,
    RepeatedId,
    Nucleotides,
    WrongPosition,
    TextInSequence,
    HeaderInComment,
}

impl Oddity {
    /// Its name in the report, and its warning.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Title => ("title_lines", "text above the first header is ignored"),
            Self::JoinedHeader => (
                "joined_headers",
                "> inside a line starts a new record (were files joined without a final newline?)",
            ),
            Self::EmptyHeader => ("empty_headers", "the header is empty, so the id is made up"),
            Self::RepeatedId => ("repeated_ids", "the id was used before; every record is kept"),
            Self::Nucleotides => {
                ("nucleotide_like_records", "this looks like DNA or RNA, but is read as a protein")
            }
            Self::WrongPosition => (
                "wrong_positions",
                "a number is ignored, but is not the position there (is a line or a > missing?)",
            ),
            Self::TextInSequence => (
                "text_like_lines",
                "this line looks like text, but is read as residues; a comment starts with #",
            ),
            Self::HeaderInComment => (
                "headers_in_comments",
                "a comment has a >, but the lines below it go on with the record above it",
            ),
        }
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    changes: Changes,
    oddities: BTreeMap<Oddity, u64>,
    warnings: Vec<String>,
}

impl Findings {
    pub(crate) fn add(&mut self, changes: &Changes) {
        self.changes.0.iter_mut().zip(changes.0).for_each(|(sum, count)| *sum += count);
    }

    pub(crate) fn notice(&mut self, oddity: Oddity, location: impl FnOnce() -> String) {
        let count = self.oddities.entry(oddity).or_default();
        *count += 1;
        if *count <= EXAMPLES {
            self.warnings.push(format!("{}: {}", location(), oddity.words().1));
        }
    }

    pub(crate) fn into_report(self) -> Report {
        let Self { changes, oddities, mut warnings } = self;
        for (oddity, count) in oddities.iter().filter(|(_, count)| **count > EXAMPLES) {
            warnings.push(format!("in {} more places: {}", count - EXAMPLES, oddity.words().1));
        }
        let oddities = oddities.into_iter().map(|(oddity, count)| (oddity.words().0, count));
        let counts = CHANGE_NAMES.into_iter().zip(changes.0).chain(oddities);
        let counts = counts.filter(|&(_, count)| count > 0);
        Report { changes: counts.map(|(name, count)| (name.into(), count)).collect(), warnings }
    }
}
