//! Every change to an archive, from ingest to the finished folder.

pub(super) mod clear;
pub(super) mod disk;
pub(super) mod finish;
pub(super) mod mend;
pub(super) mod partial;
pub(super) mod sequences;
pub(super) mod staging;
