//! A finished archive.

use std::{path::PathBuf, sync::Arc};

use esm_infer::{
    Silent,
    binding::{ColumnValues, RowReader},
};
use pyo3::prelude::*;

use crate::{buffer::Buffer, error::Wording, task::Task};

#[pyclass(frozen, module = "esm_infer._native")]
pub(crate) struct Archive(Arc<RowReader>);

#[derive(IntoPyObject)]
enum Column {
    Texts(Vec<String>),
    Integers(Buffer),
}

#[pyfunction]
pub(crate) fn open(path: PathBuf) -> PyResult<Task> {
    Task::start(Wording::Arguments, move |_| Ok(Archive(Arc::new(RowReader::open(&path)?))))
}

#[pymethods]
impl Archive {
    /// As JSON.
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn column(&self, name: String) -> PyResult<Task> {
        let reader = Arc::clone(&self.0);
        Task::start(Wording::Arguments, move |progress| match reader.column(&name, progress)? {
            ColumnValues::Texts(texts) => Ok(Column::Texts(texts)),
            ColumnValues::Integers(values) => Ok(Column::Integers(Buffer::integers(values))),
        })
    }

    /// The rows of each run, from its start and up to its stop.
    fn rows(&self, signal: String, runs: Vec<(u64, u64)>) -> PyResult<Task> {
        let reader = Arc::clone(&self.0);
        let runs: Vec<_> = runs.into_iter().map(|(start, stop)| start..stop).collect();
        Task::start(Wording::Arguments, move |progress| {
            Ok(Buffer::matrix(reader.rows(&signal, &runs, progress)?, reader.width()))
        })
    }

    /// One short run, on this thread.
    fn few_rows(&self, py: Python<'_>, signal: &str, start: u64, stop: u64) -> PyResult<Buffer> {
        let run = start..stop;
        match py.detach(|| self.0.rows(signal, &[run], &Silent)) {
            Ok(values) => Ok(Buffer::matrix(values, self.0.width())),
            Err(error) => Err(Wording::Arguments.exception(&error)),
        }
    }
}
