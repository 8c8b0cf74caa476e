//! How the library tells its caller what it is doing, without knowing of terminals.

use crate::{Error, Result};

/// What a stage counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Of a file or a download.
    Bytes,
    /// Residues, with BOS and EOS.
    Tokens,
}

/// Receives a call's messages and progress, from any thread, and can stop the call. Stages follow
/// one another and do not nest.
pub trait Progress: Send + Sync {
    /// Something the user would want to know.
    fn note(&self, _message: &str) {}
    /// Something the user may have to act on.
    fn warn(&self, _message: &str) {}
    /// Starts a stage, with its amount of work if that is known.
    fn begin(&self, _stage: &str, _total: Option<u64>, _unit: Unit) {}
    /// Adds to the work done in the current stage.
    fn advance(&self, _amount: u64) {}
    /// Ends the current stage.
    fn end(&self) {}
    /// Once this is true, the call ends with an error within a few batches.
    fn wants_stop(&self) -> bool {
        false
    }
}

impl dyn Progress + '_ {
    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.wants_stop() { Err(Error::environment("the work was stopped")) } else { Ok(()) }
    }
}

/// Reports nothing, and stops nothing.
#[derive(Clone, Copy, Debug)]
pub struct Silent;

impl Progress for Silent {}
