//! A model in memory.

use std::sync::Arc;

use esm_infer::ModelOptions;
use pyo3::{prelude::*, types::PyString};

use crate::{buffer::Buffer, error::Wording, task::Task};

#[pyclass(frozen, module = "esm_infer._native")]
pub(crate) struct Model(Arc<esm_infer::Model>);

#[pyfunction]
#[pyo3(signature = (
    source, *, revision, sha256, device, precision, attention, residual, threads, gaps,
    allow_nucleotides, max_residues, long
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn load(
    source: String,
    revision: Option<String>,
    sha256: Option<String>,
    device: String,
    precision: String,
    attention: String,
    residual: String,
    threads: Option<usize>,
    gaps: String,
    allow_nucleotides: bool,
    max_residues: Option<usize>,
    long: String,
) -> PyResult<Task> {
    let mut options = ModelOptions::default();
    options.revision = revision;
    options.sha256 = sha256;
    options.device = Some(device);
    options.precision = Some(precision);
    options.attention = Some(attention);
    options.residual = Some(residual);
    options.threads = threads;
    options.gaps = Some(gaps);
    options.allow_nucleotides = allow_nucleotides;
    options.max_residues = max_residues;
    options.long = Some(long);
    Task::start(Wording::Arguments, move |progress| {
        let model = esm_infer::Model::load(&source, &options, progress)?;
        Ok(Model(Arc::new(model)))
    })
}

#[pymethods]
impl Model {
    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    #[getter]
    fn layers(&self) -> usize {
        self.0.layers()
    }

    #[getter]
    fn device(&self) -> &str {
        self.0.device()
    }

    #[getter]
    fn precision(&self) -> String {
        self.0.precision()
    }

    fn describe(&self) -> String {
        format!("{:?}", self.0)
    }

    fn embed(
        &self,
        sequences: Vec<Bound<'_, PyString>>,
        layer: i64,
        pooling: String,
    ) -> PyResult<Task> {
        let (model, sequences) = (Arc::clone(&self.0), texts(&sequences));
        Task::start(Wording::Model, move |progress| {
            let vectors = model.embed(&sequences, layer, &pooling, progress)?;
            Ok(Buffer::matrix(vectors, model.width()))
        })
    }

    fn embed_residues(&self, sequences: Vec<Bound<'_, PyString>>, layer: i64) -> PyResult<Task> {
        let (model, sequences) = (Arc::clone(&self.0), texts(&sequences));
        Task::start(Wording::Model, move |progress| {
            let proteins = model.embed_residues(&sequences, layer, progress)?;
            let matrix = |residues| Buffer::matrix(residues, model.width());
            Ok(proteins.into_iter().map(matrix).collect::<Vec<_>>())
        })
    }
}

/// What is not Unicode is left for the cleaning to refuse, which gives the sequence's index.
fn texts(strings: &[Bound<'_, PyString>]) -> Vec<String> {
    strings.iter().map(|string| string.to_string_lossy().into_owned()).collect()
}
