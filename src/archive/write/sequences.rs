//! Streaming records into `Sequences/`, and those left out into `skipped.tsv`.

use std::thread;

use crossbeam_channel::{Sender, bounded};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    Error, Result,
    archive::{
        Column, Staging,
        format::{checksum::Checksum, codec::encode, layout::SEQUENCE_CHUNK_ROWS},
    },
    tsv,
};

const SKIPPED: &str = "skipped.tsv";
/// Threads that compress and write. More than the work needs, since they also wait for the disk.
const WRITERS: usize = 3;
const ROWS: usize = SEQUENCE_CHUNK_ROWS as usize;

/// One row of `Sequences/`.
pub(crate) struct Row<'a> {
    pub(crate) id: &'a str,
    pub(crate) description: &'a str,
    pub(crate) sequence: &'a str,
    pub(crate) record: u64,
    pub(crate) file: usize,
    pub(crate) embedded_length: usize,
}

/// One chunk of every column, in the order of [`Column::ALL`].
#[derive(Default)]
struct Chunk {
    index: u64,
    /// The strings end to end, and where each ends.
    texts: [(String, Vec<usize>); 3],
    integers: [Vec<i64>; 5],
}

impl Chunk {
    fn rows(&self) -> usize {
        self.integers[0].len()
    }

    fn write(self, staging: &Staging) -> Result<()> {
        let mut arrays = Column::ALL.into_iter().map(|column| column.array(0));
        for ((text, ends), array) in self.texts.iter().zip(&mut arrays) {
            let starts = [&0].into_iter().chain(ends);
            let mut strings: Vec<_> =
                starts.zip(ends).map(|(&from, &to)| &text[from..to]).collect();
            strings.resize(ROWS, "");
            staging.write(&array.key(self.index), &encode(&array, &strings)?)?;
        }
        for (mut integers, array) in self.integers.into_iter().zip(arrays) {
            integers.resize(ROWS, 0);
            staging.write(&array.key(self.index), &encode(&array, &integers)?)?;
        }
        Ok(())
    }
}

pub(crate) struct SequenceWriter<'a> {
    staging: &'a Staging<'a>,
    writers: Sender<Chunk>,
    chunk: Chunk,
    offset: u64,
    /// Lines of `skipped.tsv` not yet written, and the size and hash of those that are.
    skipped: Vec<u8>,
    skipped_bytes: u64,
    skipped_hash: Xxh3,
}

impl<'a> SequenceWriter<'a> {
    /// Gives `fill` a writer, and returns once all that it wrote is on disk.
    pub(crate) fn scope<T>(
        staging: &'a Staging<'a>,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (writers, chunks) = bounded::<Chunk>(0);
        let (failures, failed) = bounded(1);
        let outcome = thread::scope(|scope| {
            for chunks in std::iter::repeat_n(chunks, WRITERS) {
                let (failures, failed) = (&failures, &failed);
                scope.spawn(move || {
                    for chunk in chunks.iter().take_while(|_| failed.is_empty()) {
                        if let Err(error) = chunk.write(staging) {
                            let _ = failures.try_send(error);
                        }
                    }
                });
            }
            let mut writer = Self {
                staging,
                writers,
                chunk: Chunk::default(),
                offset: 0,
                skipped: Vec::new(),
                skipped_bytes: 0,
                skipped_hash: Xxh3::new(),
            };
            let value = fill(&mut writer)?;
            writer.close().map(|()| value)
        });
        failed.try_recv().map_or(outcome, Err)
    }

    pub(crate) fn push(&mut self, row: &Row) -> Result<()> {
        let texts = [row.id, row.description, row.sequence];
        for ((all, ends), text) in self.chunk.texts.iter_mut().zip(texts) {
            all.push_str(text);
            ends.push(all.len());
        }
        let (length, embedded) = (row.sequence.len() as u64, row.embedded_length as u64);
        let integers = [row.record, row.file as u64, length, embedded, self.offset];
        for (all, integer) in self.chunk.integers.iter_mut().zip(integers) {
            all.push(integer.cast_signed());
        }
        self.offset += embedded;
        if self.chunk.rows() == ROWS { self.send() } else { Ok(()) }
    }

    /// Lists a record that is left out.
    pub(crate) fn skip(
        &mut self,
        record: u64,
        (file, line): (&str, u64),
        id: &str,
        cause: &str,
    ) -> Result<()> {
        if self.skipped_bytes == 0 && self.skipped.is_empty() {
            self.skipped.extend(b"record\tfile\tline\tid\tcause\n");
        }
        self.skipped.extend(tsv::line(&[&record.to_string(), file, &line.to_string(), id, cause]));
        if self.skipped.len() >= 1 << 20 { self.flush_skipped() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let next = Chunk { index: self.chunk.index + 1, ..Chunk::default() };
        // The writers leave only after a failure, which `scope` reports in place of this one.
        let sent = self.writers.send(std::mem::replace(&mut self.chunk, next));
        sent.map_err(|_| Error::environment("the sequences could not be written"))
    }

    fn flush_skipped(&mut self) -> Result<()> {
        self.staging.append(SKIPPED, &self.skipped)?;
        self.skipped_hash.update(&self.skipped);
        self.skipped_bytes += self.skipped.len() as u64;
        self.skipped.clear();
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        if self.chunk.rows() > 0 {
            self.send()?;
        }
        if self.skipped_bytes == 0 && self.skipped.is_empty() {
            return Ok(());
        }
        self.flush_skipped()?;
        self.staging.close(SKIPPED, Checksum::new(self.skipped_bytes, self.skipped_hash.digest()))
    }
}
