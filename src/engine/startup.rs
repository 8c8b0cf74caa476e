//! From one chosen GPU to an engine that has passed its check. The weights go up once, however
//! many rungs of the ladder it takes.

use std::sync::Arc;

use indicatif::HumanBytes;

use super::{
    Fallback, Load,
    check::{Expected, Failure, Stage},
    gpus::{Chosen, offer_cpu},
    ladder::{Rung, way_around},
};
use crate::{
    Error, ErrorKind, Result,
    backend::{
        Batch, Capacity, Output, Precision,
        cuda::{self, Blas, CublasLt, Cuda, Dimensions, Gpu, Libraries, Method, Residual},
    },
    model::{Encoder, Engine, Runner},
    progress::Progress,
};

pub(super) struct Startup<'a> {
    chosen: &'a Chosen,
    load: &'a Load<'a>,
    progress: &'a dyn Progress,
    gpu: Arc<Gpu>,
    /// Those not yet tried.
    libraries: Libraries,
    /// Before the weights went up.
    free_bytes: usize,
    fallbacks: Vec<Fallback>,
}

impl<'a> Startup<'a> {
    pub(super) fn new(
        chosen: &'a Chosen,
        load: &'a Load,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        Ok(Self {
            chosen,
            load,
            progress,
            gpu: chosen.open()?,
            libraries: chosen.other_libraries.clone(),
            free_bytes: 0,
            fallbacks: Vec::new(),
        })
    }

    /// Puts the model on the GPU.
    pub(super) fn load(&mut self) -> Result<Encoder<Cuda>> {
        let Load { architecture, weights, request, precision, .. } = *self.load;
        let attention = self.chosen.attention(&self.dimensions(), precision)?;
        let method =
            Method::new(attention, self.chosen.wanted.residual.unwrap_or(Residual::InLinear));
        let blas = self.open_blas(self.chosen.library.clone()).map_err(offer_cpu)?;
        self.free_bytes = self.gpu.free_bytes()?;
        if self.dimensions().weight_bytes(precision) > self.free_bytes {
            return Err(self.no_room());
        }
        let backend = Cuda { gpu: self.gpu.clone(), blas, precision, method };
        Encoder::load(backend, architecture, weights, request).map_err(|error| self.explain(error))
    }

    /// Finds a token budget that fits and a method that gives the `expected` results.
    pub(super) fn check(
        mut self,
        mut encoder: Encoder<Cuda>,
        expected: &Expected,
    ) -> Result<(Box<dyn Engine>, Vec<Fallback>)> {
        let Load { span_tokens, precision, .. } = *self.load;
        let layout = |capacity| encoder.layout(capacity);
        let default = cuda::capacity_within(self.gpu.free_bytes()?, span_tokens, precision, layout);
        let wanted = self.load.capacity(default);
        let mut capacity = wanted;
        let (space, error) = loop {
            let attempt =
                Stage::Workspace.blame(encoder.workspace(capacity)).and_then(|mut space| {
                    let error = expected.check(
                        &encoder,
                        &mut space,
                        &encoder.layout(capacity),
                        precision,
                    )?;
                    Ok((space, error))
                });
            match attempt {
                Ok(passed) => break passed,
                Err(failure) if failure.error.kind() == ErrorKind::OutOfMemory => {
                    capacity = capacity.halved().ok_or_else(|| self.explain(failure.error))?;
                }
                Err(failure) => self.step_down(&mut encoder.backend, failure)?,
            }
        };
        let (card, tokens) = (&self.chosen.card, capacity.tokens);
        if tokens < wanted.tokens {
            self.progress.warn(&format!(
                "{card} has no room for batches of {} tokens; going on with {tokens}",
                wanted.tokens
            ));
        }
        self.progress.note(&format!(
            "{card}: {precision}, batches of {tokens} tokens, start-up error {error:.1e}"
        ));
        let way_around = way_around(Stage::InFlight, &encoder.backend.method, precision);
        let runner = Runner::with_workspace(encoder, space, capacity);
        Ok((Box::new(Passed { runner, way_around }), self.fallbacks))
    }

    /// Changes `cuda` so that it may not fail in the same way, or gives up.
    fn step_down(&mut self, cuda: &mut Cuda, Failure { stage, error }: Failure) -> Result<()> {
        let (card, wanted) = (&self.chosen.card, self.chosen.wanted);
        let cause = format!("the start-up check failed at {}: {}", stage.name(), self.bare(&error));
        if error.kind() != ErrorKind::Environment {
            return Err(Error::new(error.kind(), format!("{card}: {cause}")));
        }
        let advice = way_around(stage, &cuda.method, cuda.precision);
        let give_up = || Error::environment(format!("{card}: {cause}.\n{advice}"));
        if self.gpu.is_lost() {
            return Err(give_up());
        }
        let algorithms =
            |matmul| cuda.algorithms(&self.dimensions(), matmul).map_or(0, |all| all.len());
        let rung = Rung::after(stage, &cuda.method, wanted, algorithms).ok_or_else(give_up)?;
        if rung == Rung::NextLibrary {
            let library = self.libraries.next().ok_or_else(give_up)?;
            self.record(rung, &library, cause.clone());
            cuda.blas = self.open_blas(library).map_err(|_| give_up())?;
        } else {
            self.record(rung, &rung, cause.clone());
        }
        cuda.method = rung.apply(cuda.method, wanted);
        Ok(())
    }

    /// Starts `library`, or else the first after it that knows this GPU.
    fn open_blas(&mut self, mut library: CublasLt) -> Result<Arc<Blas>> {
        loop {
            let cause = match Blas::open(&self.gpu, &library) {
                Ok(blas) => return Ok(blas),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
                Err(error) => format!("{library} cannot be used: {}", self.bare(&error)),
            };
            library = self.libraries.next().ok_or_else(|| {
                Error::environment(format!(
                    "{}: {cause}. No other was found: `pip install --upgrade nvidia-cublas-cu12` \
                     gives a newer one",
                    self.chosen.card
                ))
            })?;
            self.record(Rung::NextLibrary, &library, cause);
        }
    }

    fn record(&mut self, rung: Rung, remedy: &dyn std::fmt::Display, cause: String) {
        let card = &self.chosen.card;
        self.progress.warn(&format!("{card}: {cause}. Trying {remedy}, which may be slower."));
        let device = format!("cuda:{}", card.index);
        self.fallbacks.push(Fallback { device, fallback: rung.key(), cause });
    }

    /// The message of `error` without the GPU's name, which the back end puts in front.
    fn bare(&self, error: &Error) -> String {
        let (message, name) = (error.to_string(), format!("{}: ", self.chosen.card));
        message.strip_prefix(&name).unwrap_or(&message).into()
    }

    /// Of the blocks that are loaded.
    fn dimensions(&self) -> Dimensions {
        let blocks = self.load.request.layers.last().copied().unwrap_or(0);
        Dimensions { blocks, ..self.load.architecture.dimensions() }
    }

    fn no_room(&self) -> Error {
        let precision = self.load.precision;
        let narrower = if precision == Precision::F32 { "`--precision f16`, " } else { "" };
        let message = format!(
            "the model does not fit {}: its weights take {} in {precision}, a batch needs room \
             beside them, and {} is free; use {narrower}a smaller model, an earlier layer, another \
             GPU or `--device cpu`",
            self.chosen.card,
            HumanBytes(self.dimensions().weight_bytes(precision) as u64),
            HumanBytes(self.free_bytes as u64),
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }

    fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::OutOfMemory => {
                Error::new(error.kind(), format!("{}\n{error}", self.no_room()))
            }
            _ => error,
        }
    }
}

/// An engine that has passed its check, and that says what to try if it fails all the same.
struct Passed {
    runner: Runner<Cuda>,
    way_around: String,
}

impl Passed {
    fn advise(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Environment => Error::environment(format!("{error}.\n{}", self.way_around)),
            _ => error,
        }
    }
}

impl Engine for Passed {
    fn capacity(&self) -> Capacity {
        self.runner.capacity()
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.runner.submit(batch).map_err(|error| self.advise(error))
    }

    fn wait(&mut self, output: &mut Output) -> Result<()> {
        self.runner.wait(output).map_err(|error| self.advise(error))
    }

    fn is_asynchronous(&self) -> bool {
        self.runner.is_asynchronous()
    }
}
