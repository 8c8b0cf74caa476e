//! Packing sequences into batches, in input order and under a token budget.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use rayon::prelude::*;

use crate::{
    Result,
    backend::{Batch, Capacity, Request, Threads},
    sequence::{Cut, alphabet::encode},
};

/// Repeats take no tokens, so this keeps a batch of little else from growing without bound.
const MOST_STEPS: usize = 1 << 16;

/// What to do with a batch's result, one step after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The batch's next span gives the rows `kept` of the `length` rows of `sequence`.
    Window { sequence: u64, kept: Range<usize>, length: usize },
    /// `sequence` has the result of the earlier sequence `of`, whose `length` it shares.
    Repeat { sequence: u64, of: u64, length: usize },
}

/// A batch, which is never empty, and what its spans are.
#[derive(Debug)]
pub(crate) struct Collated {
    pub(crate) batch: Batch,
    pub(crate) steps: Vec<Step>,
}

impl Collated {
    fn new(request: &Request) -> Self {
        Self { batch: Batch::new(request), steps: Vec::new() }
    }
}

/// Hands each full batch to `emit`. A batch runs on from one group of sequences into the next.
pub(crate) struct Collator<F> {
    cut: Cut,
    capacity: Capacity,
    threads: Threads,
    open: Collated,
    emit: F,
}

impl<F: FnMut(Collated) -> Result<()>> Collator<F> {
    pub(crate) fn new(
        cut: Cut,
        capacity: Capacity,
        request: &Request,
        threads: &Threads,
        emit: F,
    ) -> Self {
        Self { cut, capacity, threads: threads.clone(), open: Collated::new(request), emit }
    }

    /// Adds a group of sequences, none of them empty, that are numbered from `first`. Identical
    /// ones are computed once, unless their rows are wanted.
    pub(crate) fn extend(&mut self, first: u64, sequences: &[String]) -> Result<()> {
        let cut = self.cut;
        let tokenise = |sequence: &String| {
            let mut tokens = Vec::new();
            for window in cut.windows(sequence.len()) {
                encode(&sequence.as_bytes()[window.residues], &mut tokens)?;
            }
            Ok(tokens)
        };
        let rows: Vec<Vec<u8>> =
            self.threads.install(|| sequences.par_iter().map(tokenise).collect::<Result<_>>())?;

        let mut seen = HashMap::new();
        for ((sequence, residues), row) in (first..).zip(sequences).zip(&rows) {
            let length = cut.embedded_length(residues.len());
            if !self.open.batch.request.rows {
                match seen.entry(&residues[..length]) {
                    Entry::Vacant(entry) => entry.insert(sequence),
                    Entry::Occupied(entry) => {
                        self.open.steps.push(Step::Repeat { sequence, of: *entry.get(), length });
                        continue;
                    }
                };
            }
            let windows = cut.windows(length);
            for (tokens, window) in row.chunks(row.len() / windows.len()).zip(windows) {
                self.make_room(tokens.len())?;
                let after_bos = |residue| residue - window.residues.start + 1;
                self.open
                    .batch
                    .push(tokens, after_bos(window.kept.start)..after_bos(window.kept.end));
                self.open.steps.push(Step::Window { sequence, kept: window.kept, length });
            }
        }
        Ok(())
    }

    fn make_room(&mut self, tokens: usize) -> Result<()> {
        let Collated { batch, steps } = &self.open;
        let fits = batch.tokens.len() + tokens <= self.capacity.tokens
            && batch.spans.len() < self.capacity.spans
            && steps.len() < MOST_STEPS;
        if fits { Ok(()) } else { self.flush() }
    }

    /// Emits the open batch, if it holds anything.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.open.steps.is_empty() {
            return Ok(());
        }
        let next = Collated::new(&self.open.batch.request);
        (self.emit)(std::mem::replace(&mut self.open, next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collate(cut: Cut, tokens: usize, groups: &[&[&str]]) -> Vec<Collated> {
        let mut batches = Vec::new();
        let capacity = Capacity { tokens, spans: 99, span_tokens: cut.max_residues + 2 };
        let threads = Threads::new(Some(1)).unwrap();
        let mut collator =
            Collator::new(cut, capacity, &Request::default(), &threads, |collated| {
                batches.push(collated);
                Ok(())
            });
        for (first, group) in (0..).step_by(10).zip(groups) {
            let group: Vec<_> = group.iter().map(|sequence| sequence.to_string()).collect();
            collator.extend(first, &group).unwrap();
        }
        collator.flush().unwrap();
        batches
    }

    #[test]
    fn batches_fill_their_budget_across_groups() {
        let cut = Cut { max_residues: 3, overlap: None };
        let batches = collate(cut, 9, &[&["MKTAY"], &["LA", "G"]]);
        assert_eq!(batches[0].batch.tokens, [0, 20, 15, 11, 2, 0, 4, 5, 2]);
        assert_eq!(batches[0].batch.spans[1].pooled, 6..8);
        assert_eq!(batches[1].batch.tokens, [0, 6, 2]);
        assert_eq!(batches.len(), 2);
    }

    #[test]
    fn what_is_identical_after_the_cut_is_computed_once_in_its_group() {
        let cut = Cut { max_residues: 3, overlap: None };
        let batches = collate(cut, 99, &[&["MKT", "MKTAY"], &["MKT"]]);
        let window = |sequence| Step::Window { sequence, kept: 0..3, length: 3 };
        let repeat = Step::Repeat { sequence: 1, of: 0, length: 3 };
        assert_eq!(batches[0].steps, [window(0), repeat, window(10)]);
    }

    #[test]
    fn each_window_has_its_own_bos_and_eos() {
        let batches = collate(Cut { max_residues: 3, overlap: Some(1) }, 5, &[&["MKTA"]]);
        assert_eq!(batches[0].batch.tokens, [0, 20, 15, 11, 2]);
        assert_eq!(batches[1].batch.tokens, [0, 15, 11, 5, 2]);
        assert_eq!(batches[1].batch.spans[0].pooled, 2..4);
    }
}
