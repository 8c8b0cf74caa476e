//! What stands in for the client in a build without the `hub` feature. None can be made.

use std::{convert::Infallible, marker::PhantomData};

use super::cache::Repository;
use crate::{Error, Result, progress::Progress};

pub(super) struct Hub<'a>(Infallible, PhantomData<&'a ()>);

impl Hub<'_> {
    pub(super) fn from_environment(_: &dyn Progress) -> Result<Self> {
        Err(Error::data("this program was built without its `hub` feature"))
    }

    pub(super) fn resolve(&self, _: &Repository, _: &str, _: &str) -> Result<Option<String>> {
        match self.0 {}
    }

    pub(super) fn ask(&self, _: &Repository, _: &str, _: &str) -> Result<Option<bool>> {
        match self.0 {}
    }

    pub(super) fn probe(&self, _: &Repository, _: &str, _: &str) -> Option<bool> {
        match self.0 {}
    }

    pub(super) fn download(&self, _: &Repository, _: &str, _: &str) -> Result<bool> {
        match self.0 {}
    }
}
