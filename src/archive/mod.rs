//! The `.zspy` archive: HyperSpy's layout on a Zarr version 2 directory.
//!
//! zarrs encodes and decodes chunks. The files are placed here, because zarrs writes in place and
//! reads a missing chunk as the fill value. docs/archive.md has the layout, and docs/cluster.md
//! the protocol by which any number of processes, each of which may die, share one archive.

mod format;
mod read;
mod write;

pub(crate) use format::checksum::Checksums;
pub(crate) use format::header::{Counts, Header, LAYOUT_VERSION, Provenance};
pub(crate) use format::identity::Identity;
pub(crate) use format::layout::{Column, Compression, RESIDUE_CHUNK_ROWS, Shape, Signal, Storage};
pub(crate) use format::vectors::ChunkBuffer;
pub use read::reader::Archive;
pub(crate) use read::reader::Cursor;
pub(crate) use read::store::{Store, partial_path};
pub(crate) use read::verify::{Damage, repair, verify};
pub(crate) use write::disk::{Disk, LocalDisk};
pub(crate) use write::finish::{Outcome, discard, tidy};
pub(crate) use write::partial::Partial;
pub(crate) use write::sequences::{Row, SequenceWriter};
pub(crate) use write::staging::Staging;
