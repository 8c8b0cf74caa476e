//! Work on a thread of its own, which never touches Python.
//!
//! The caller waits in short steps, between which Python runs its signal handlers, and can leave
//! at any of them: the thread owns all that it needs, and winds down by itself.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use esm_infer::{Progress, Unit};
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::error::{ResourceError, Wording};

/// That of a program's main thread, on which the command runs the same code.
const STACK_BYTES: usize = 8 << 20;

/// Turns the work's result into a Python object, on the caller's thread.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// Its name, the work done, all the work if that is known, and the unit.
type Stage = (String, u64, Option<u64>, &'static str);

#[pyclass(frozen, module = "esm_infer._native")]
pub(crate) struct Task {
    monitor: Arc<Monitor>,
    outcome: Receiver<Outcome>,
}

#[derive(Default)]
struct Monitor {
    stop: AtomicBool,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    notes: Vec<String>,
    warnings: Vec<String>,
    stage: Option<Stage>,
}

impl Task {
    pub(crate) fn start<T>(
        wording: Wording,
        work: impl FnOnce(&dyn Progress) -> esm_infer::Result<T> + Send + 'static,
    ) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let (sender, outcome) = crossbeam_channel::bounded::<Outcome>(1);
        let task = Self { monitor: Arc::default(), outcome };
        let monitor = Arc::clone(&task.monitor);
        let run = move || {
            let result = work(&*monitor);
            let _ = sender.send(Box::new(move |py| match result {
                Ok(value) => value.into_py_any(py),
                Err(error) => Err(wording.exception(&error)),
            }));
        };
        match thread::Builder::new().name("esm_infer".into()).stack_size(STACK_BYTES).spawn(run) {
            Ok(_) => Ok(task),
            Err(error) => Err(ResourceError::new_err(format!("cannot start a thread: {error}"))),
        }
    }
}

#[pymethods]
impl Task {
    /// The result, as soon as there is one, or `None` after `seconds`.
    fn wait(&self, py: Python<'_>, seconds: f64) -> PyResult<Option<Py<PyAny>>> {
        match py.detach(|| self.outcome.recv_timeout(Duration::from_secs_f64(seconds))) {
            Ok(outcome) => outcome(py).map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(ResourceError::new_err(
                "the work ended in a panic, which is a bug in esm-infer: see standard error",
            )),
        }
    }

    fn stop(&self) {
        self.monitor.stop.store(true, Ordering::Relaxed);
    }

    fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.monitor.news().notes)
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.monitor.news().warnings)
    }

    fn stage(&self) -> Option<Stage> {
        self.monitor.news().stage.clone()
    }
}

impl Monitor {
    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Monitor {
    fn note(&self, message: &str) {
        self.news().notes.push(message.into());
    }

    fn warn(&self, message: &str) {
        self.news().warnings.push(message.into());
    }

    fn begin(&self, stage: &str, total: Option<u64>, unit: Unit) {
        let unit = if unit == Unit::Bytes { "bytes" } else { "tokens" };
        self.news().stage = Some((stage.into(), 0, total, unit));
    }

    fn advance(&self, amount: u64) {
        if let Some((_, done, ..)) = &mut self.news().stage {
            *done += amount;
        }
    }

    fn end(&self) {
        self.news().stage = None;
    }

    fn wants_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}
