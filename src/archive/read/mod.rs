//! Finding an archive, checking it, and reading its arrays.

pub(super) mod reader;
pub(super) mod store;
pub(super) mod verify;
