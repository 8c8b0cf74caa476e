//! The comparison with a checkpoint that is known to be good, or with its saved report.

use std::path::Path;

use serde::Serialize;

use super::schematic::{Difference, Schematic};
use crate::{
    Result,
    checkpoint::{
        check::findings::{Check, Findings},
        container::{Container, Stored},
        source::Location,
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

pub(crate) fn compare(
    ours: &Container,
    source: &str,
    findings: &mut Findings,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let (schematic, changed) = if Schematic::is_at(Path::new(source)) {
        (Schematic::read(Path::new(source))?, None)
    } else {
        let theirs = Container::open_whole(&Location::find(source, None, progress)?.weights()?)?;
        progress.begin("comparing", Some(ours.size()), Unit::Bytes);
        let changed = changes(ours, &theirs, progress);
        progress.end();
        (Schematic::of(&theirs), Some(changed?))
    };
    Ok(Comparison {
        source: source.into(),
        tensors: schematic.total,
        tensors_listed: schematic.listed.len(),
        coverage: schematic.coverage(),
        difference: schematic.compare(ours, source, Check::Against, findings),
        changed,
    })
}

fn changes(ours: &Container, theirs: &Container, progress: &dyn Progress) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (name, new) in &ours.tensors {
        progress.advance(new.size());
        let same_shape = |old: &&Stored| old.shape == new.shape;
        let Some(old) = theirs.tensors.get(name).filter(same_shape) else {
            continue;
        };
        let relative_change = if new.is_float() && old.is_float() {
            let (new, old) = (ours.floats(new)?, theirs.floats(old)?);
            if new == old {
                continue;
            }
            Some(relative_change(&new, &old)).filter(|change| change.is_finite())
        } else if new.dtype != old.dtype || ours.read::<u8>(new)? == theirs.read::<u8>(old)? {
            continue;
        } else {
            None
        };
        changes.push(Change { tensor: name.clone(), relative_change });
    }
    Ok(changes)
}

fn relative_change(new: &[f32], old: &[f32]) -> f64 {
    let (mut distance, mut length) = (0.0, 0.0);
    for (&new, &old) in new.iter().zip(old) {
        distance += (f64::from(new) - f64::from(old)).powi(2);
        length += f64::from(old).powi(2);
    }
    (distance / length).sqrt()
}
