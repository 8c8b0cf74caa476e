//! The comparison with a checkpoint that is known to be good, or with its saved report.

use std::path::Path;

use serde::Serialize;

use super::{
    identity::{Conventions, Pairing},
    schematic::{Difference, Schematic},
};
use crate::{
    Error, Result,
    backend::floats,
    checkpoint::{
        adapter::Adapter,
        check::{
            Config,
            findings::{Check, Findings},
        },
        container::{Container, Stored},
        source::{CONFIG, Location, Trust},
    },
    progress::{Progress, Unit},
};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Comparison {
    pub(crate) source: String,
    /// How many tensors the other side has, and how many of them it lists.
    tensors: usize,
    tensors_listed: usize,
    #[serde(skip)]
    pub(crate) coverage: String,
    #[serde(flatten)]
    difference: Difference,
    /// `None` for a report, which has no values.
    pub(crate) changed: Option<Vec<Change>>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Change {
    pub(crate) tensor: String,
    /// `|ours - theirs| / |theirs|`, where both are floats and that is finite.
    pub(crate) relative_change: Option<f64>,
}

/// One of the two checkpoints.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub(crate) container: &'a Container,
    pub(crate) adapter: Option<&'a Adapter>,
}

pub(crate) fn compare(
    ours: Side,
    config: Option<&Config>,
    source: &str,
    findings: &mut Findings,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let is_report = Schematic::is_at(Path::new(source));
    let opened = if is_report { None } else { Some(open(source, progress)?) };
    let schematic = match &opened {
        Some((container, _)) => Schematic::of(container),
        None => Schematic::read(Path::new(source))?,
    };
    let own = Schematic::of(ours.container);
    let pairing = Pairing::by_identity(&own, &schematic, Conventions::of(config));
    let mut changed = None;
    if let Some((container, adapter)) = &opened {
        let theirs = Side { container, adapter: adapter.as_ref() };
        progress.begin("comparing", Some(ours.container.size()), Unit::Bytes);
        let changes = changes(ours, theirs, &own, &schematic, &pairing, progress);
        progress.end();
        changed = Some(changes?);
    }
    let mut coverage = schematic.coverage();
    if !schematic.is_complete() && pairing.is_respelled {
        coverage = format!(
            "names, shapes and types of the first {} of {} tensors, and nothing else (`infer \
             inspect --all` lists every one)",
            schematic.listed.len(),
            schematic.total
        );
    }
    Ok(Comparison {
        source: source.into(),
        tensors: schematic.total,
        tensors_listed: schematic.listed.len(),
        coverage,
        difference: schematic.compare(&own, &pairing, source, Check::Against, findings),
        changed,
    })
}

/// The other side needs a config.json only if it has an adapter.
fn open(source: &str, progress: &dyn Progress) -> Result<(Container, Option<Adapter>)> {
    // It is not scanned, so nothing else would show that the cache has spoiled it.
    let location = Location::find(source, None, Trust::Nothing, progress)?;
    let config = Config::read_usable(&location.folder.join(CONFIG));
    let unsupported =
        || Error::data(format!("{source} is no supported model: `infer validate` says why"));
    if config.is_none() && location.id.is_some() && location.weights().is_err() {
        return Err(unsupported());
    }
    let container = Container::open_whole(&location.weights()?)?;
    let Some(adapter) = &location.adapter else {
        return Ok((container, None));
    };
    let architecture = config.ok_or_else(unsupported)?.architecture;
    let mut findings = Findings::default();
    match Adapter::open(adapter, &architecture, &mut findings, progress)? {
        Some(adapter) => Ok((container, Some(adapter))),
        None => Err(findings.as_error()),
    }
}

fn changes(
    ours: Side,
    theirs: Side,
    own: &Schematic,
    other: &Schematic,
    pairing: &Pairing,
    progress: &dyn Progress,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for pair in &pairing.pairs {
        let new = &ours.container.tensors[own.stored_name(pair.ours)];
        let old = &theirs.container.tensors[other.stored_name(pair.theirs)];
        progress.advance(new.size());
        if new.shape != old.shape {
            continue;
        }
        let relative_change = if new.is_float() && old.is_float() {
            let new = ours.values(&pair.identity, new)?;
            let old = theirs.values(&pair.identity, old)?;
            if new == old {
                continue;
            }
            Some(relative_change(&new, &old)).filter(|change| change.is_finite())
        } else if new.dtype != old.dtype
            || ours.container.read::<u8>(new)? == theirs.container.read::<u8>(old)?
        {
            continue;
        } else {
            None
        };
        changes.push(Change { tensor: pair.name.into(), relative_change });
    }
    changes.sort_by(|one, other| one.tensor.cmp(&other.tensor));
    Ok(changes)
}

impl Side<'_> {
    /// A tensor as the model computes with it.
    fn values(&self, identity: &str, stored: &Stored) -> Result<Vec<f32>> {
        let mut tensor = self.container.tensor(stored)?;
        if let Some(adapter) = self.adapter {
            tensor = adapter.apply_to_tensor(identity, tensor)?;
        }
        floats(&tensor)
    }
}

fn relative_change(new: &[f32], old: &[f32]) -> f64 {
    let (mut distance, mut length) = (0.0, 0.0);
    for (&new, &old) in new.iter().zip(old) {
        distance += (f64::from(new) - f64::from(old)).powi(2);
        length += f64::from(old).powi(2);
    }
    (distance / length).sqrt()
}
