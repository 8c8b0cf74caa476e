//! The chosen GPUs, which are opened, loaded and checked side by side.

use std::{
    sync::{Arc, OnceLock},
    thread,
};

use super::{Load, Started, Wanted, check::Expected, ladder::offer_cpu, startup::Startup};
use crate::{
    Error, Result,
    backend::{
        Precision,
        cuda::{self, Attention, Blas, Card, CublasLt, Dimensions, Driver, Found, Gpu, Libraries},
    },
    progress::Progress,
};

/// Usable GPUs, at least one.
pub(crate) struct Gpus(Vec<Chosen>);

/// One GPU, with what there is to run on it.
pub(super) struct Chosen {
    pub(super) card: Card,
    pub(super) wanted: Wanted,
    pub(super) library: CublasLt,
    pub(super) other_libraries: Libraries,
    gpu: OnceLock<Result<Arc<Gpu>>>,
}

impl Chosen {
    pub(super) fn open(&self) -> Result<Arc<Gpu>> {
        self.gpu.get_or_init(|| Gpu::open(&self.card).map_err(offer_cpu)).clone()
    }

    /// The attention kernel to try first.
    pub(super) fn attention(&self, model: &Dimensions, precision: Precision) -> Result<Attention> {
        let obstacle = cuda::flash_obstacle(&self.card, precision, model.head_size);
        match (self.wanted.attention, obstacle) {
            (Some(Attention::Flash), Some(obstacle)) => {
                let error = Error::usage(format!("flash attention cannot run here: {obstacle}"));
                Err(error.remedy("attention", "auto", ""))
            }
            (Some(attention), _) => Ok(attention),
            (None, Some(_)) => Ok(Attention::Plain),
            (None, None) => Ok(Attention::Flash),
        }
    }

    /// Whatever fails here fails again in [`Startup`], where it can be answered.
    fn warm_up(&self, model: &Dimensions, precision: Precision) -> Result<()> {
        let gpu = self.open()?;
        cuda::compile(&gpu, model, precision, self.attention(model, precision)?);
        // cuBLASLt does most of its starting once for each process.
        Blas::open(&gpu, &self.library).map(drop)
    }
}

impl Gpus {
    /// Every visible GPU, or `None` on a machine without one. A GPU that cannot be used is an
    /// error: a cluster job must not fall back to the CPU unnoticed.
    pub(super) fn if_any(wanted: Wanted, progress: &dyn Progress) -> Result<Option<Self>> {
        match cuda::find().map_err(offer_cpu)? {
            Found::Nothing(reason) => {
                progress.note(&format!("using the CPU: {reason}"));
                Ok(None)
            }
            Found::Driver(driver) => {
                let gpus = Self::choose(&driver, &[], wanted).map_err(offer_cpu)?;
                let names: Vec<_> = gpus.cards().map(Card::to_string).collect();
                progress.note(&format!("using {}", names.join(", ")));
                Ok(Some(gpus))
            }
        }
    }

    /// The GPUs with these indices, or all if there are none.
    pub(super) fn required(indices: &[usize], wanted: Wanted) -> Result<Self> {
        let driver = cuda::find().and_then(Found::required).map_err(offer_cpu)?;
        Self::choose(&driver, indices, wanted).map_err(offer_cpu)
    }

    fn choose(driver: &Driver, indices: &[usize], wanted: Wanted) -> Result<Self> {
        let mut all = Vec::new();
        for card in driver.choose(indices)? {
            let (library, other_libraries) = Libraries::find(driver, &card)?;
            all.push(Chosen { card, wanted, library, other_libraries, gpu: OnceLock::new() });
        }
        Ok(Self(all))
    }

    fn cards(&self) -> impl Iterator<Item = &Card> {
        self.0.iter().map(|chosen| &chosen.card)
    }

    pub(super) fn name(&self) -> String {
        let indices: Vec<_> = self.cards().map(|card| card.index.to_string()).collect();
        format!("cuda:{}", indices.join(","))
    }

    pub(super) fn obstacle_to(&self, precision: Precision) -> Option<String> {
        let card = self.cards().find(|card| !card.supports(precision))?;
        Some(format!("needs compute capability 8.0, and {card} has {}", card.capability))
    }

    pub(super) fn warm_up<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        model: Dimensions,
        precision: Precision,
    ) {
        for chosen in &self.0 {
            scope.spawn(move || chosen.warm_up(&model, precision));
        }
    }

    /// This thread runs the reference while the weights go up.
    pub(super) fn start(&self, load: &Load, progress: &dyn Progress) -> Result<Started> {
        cuda::check_shape(&load.architecture.dimensions())?;
        let reference = OnceLock::new();
        let expected =
            || reference.get_or_init(|| load.threads.install(|| Expected::new(load))).as_ref();
        let start = |chosen| {
            let mut startup = Startup::new(chosen, load, progress)?;
            let encoder = startup.load()?;
            startup.check(encoder, expected().map_err(Error::clone)?)
        };
        let outcomes: Vec<_> = thread::scope(|scope| {
            let starters: Vec<_> =
                self.0.iter().map(|chosen| scope.spawn(move || start(chosen))).collect();
            let _ = expected();
            starters.into_iter().map(|starter| starter.join()).collect()
        });
        let mut started = Started { engines: Vec::new(), fallbacks: Vec::new() };
        for outcome in outcomes {
            let (engine, fallbacks) =
                outcome.unwrap_or_else(|why| std::panic::resume_unwind(why))?;
            started.engines.push(engine);
            started.fallbacks.extend(fallbacks);
        }
        Ok(started)
    }
}
