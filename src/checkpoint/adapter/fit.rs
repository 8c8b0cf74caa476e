//! Which tensor of an adapter changes which of the model. Nothing of the encoder is left unused.

use std::collections::BTreeSet;

use super::{AdapterConfig, Change, LowRank, config::MERGE};
use crate::{
    checkpoint::{
        check::{
            findings::{Check, Findings},
            names::{self, Expected, Names},
        },
        container::Container,
        report::{Shape, type_name},
    },
    network::{Architecture, Module},
};

/// What peft puts before the paths of the model that it wraps.
const WRAPPER: &str = "base_model.model.";

pub(super) fn changes(
    config: &AdapterConfig,
    container: &Container,
    architecture: &Architecture,
    findings: &mut Findings,
) -> Vec<Change> {
    let names = Names::of(architecture.family);
    let encoder = names.encoder(architecture, "");
    let is_wrapped = container.tensors.keys().any(|name| name.starts_with(WRAPPER));
    let wrapper = if is_wrapped { WRAPPER } else { "" };
    let unclaimed = container.tensors.keys().map(String::as_str).collect();
    let mut fitter = Fitter { config, container, wrapper, unclaimed, findings };
    let Some(prefix) = fitter.encoder_prefix(&encoder) else {
        let (path, family) = (container.path.display(), architecture.family);
        let fault = format!("{path} changes no part of the encoder of {family}. {MERGE}");
        fitter.findings.error(Check::Adapter, fault);
        return Vec::new();
    };
    let outer = prefix.strip_suffix(names.prefix).unwrap_or(prefix);

    let mut changes = Vec::new();
    for module in encoder {
        changes.extend(fitter.module(prefix, module));
    }
    if config.ties_weights && changes.iter().any(|change| change.module == Module::Tokens) {
        let fault = format!("ensure_weight_tying is not implemented for the token table. {MERGE}");
        fitter.findings.error(Check::Adapter, fault);
    }
    // An adapter that was trained under another head has nothing for this one.
    let head = format!("{wrapper}{outer}{}", names::LANGUAGE_MODEL_HEAD);
    if container.tensors.keys().any(|name| name.starts_with(&head)) {
        let encoder_faults = fitter.findings.errors.len();
        for module in names.head(architecture, "") {
            changes.extend(fitter.module(outer, module));
        }
        fitter.findings.move_to_heads(encoder_faults);
    }
    for name in std::mem::take(&mut fitter.unclaimed) {
        let path = name.strip_prefix(wrapper).unwrap_or(name);
        let inner = path.strip_prefix(prefix).or(path.strip_prefix(outer)).unwrap_or(path);
        let is_own_head = config.copies(path) && !names.is_in_encoder(inner);
        let is_unused = names::is_unused(inner) || inner.starts_with(names::LANGUAGE_MODEL_HEAD);
        if !is_own_head && !is_unused {
            let fault =
                format!("of the adapter has no place in the model, and would not be used. {MERGE}");
            fitter.findings.tensor_error(Check::Adapter, name, fault);
        }
    }
    changes
}

struct Fitter<'a> {
    config: &'a AdapterConfig,
    container: &'a Container,
    wrapper: &'static str,
    unclaimed: BTreeSet<&'a str>,
    findings: &'a mut Findings,
}

impl<'a> Fitter<'a> {
    /// What came before the encoder's paths in the model that was trained.
    fn encoder_prefix(&self, encoder: &[Expected]) -> Option<&'a str> {
        // Some other modules have names as short as `norm`, which could be anything's.
        let telling =
            encoder.iter().filter(|it| matches!(it.module, Module::Block(..) | Module::Tokens));
        let paths: Vec<_> = telling.map(|module| format!("{}.", module.path())).collect();
        self.unclaimed.iter().find_map(|&name| {
            let name = name.strip_prefix(self.wrapper)?;
            let mut starts = [0].into_iter().chain(name.match_indices('.').map(|(dot, _)| dot + 1));
            let start =
                starts.find(|&start| paths.iter().any(|path| name[start..].starts_with(path)));
            Some(&name[..start?])
        })
    }

    fn module(&mut self, prefix: &str, expected: Expected) -> Option<Change> {
        let path = format!("{prefix}{}", expected.path());
        let earlier_errors = self.findings.errors.len();
        let update = self.low_rank(&path, &expected);
        let weight = self.replacement(prefix, &expected.weight, &expected.shape);
        let bias = expected.bias.as_ref();
        let bias = bias.and_then(|bias| self.replacement(prefix, bias, &expected.shape[..1]));
        // A tensor that does not fit has been reported already.
        if !names::is_in_head(expected.module) && self.findings.errors.len() == earlier_errors {
            let needs_bias =
                expected.bias.is_some() && self.config.saves_bias(&path, update.is_some());
            for (part, is_missing) in [
                ("weight", weight.is_none() && self.config.saves_whole(&path)),
                ("bias", bias.is_none() && needs_bias),
            ] {
                if is_missing {
                    let name = format!("{}{path}.{part}", self.wrapper);
                    let fault = "is missing from the adapter, though its config says that it was \
                        trained (modules_to_save or bias). If peft lost it on saving, as it has \
                        with \"lora_only\", take it out of the config to run without it";
                    self.findings.tensor_error(Check::Adapter, &name, fault);
                }
            }
        }
        let is_changed = update.is_some() || weight.is_some() || bias.is_some();
        is_changed.then_some(Change {
            module: expected.module,
            names: expected,
            weight,
            bias,
            update,
        })
    }

    fn low_rank(&mut self, path: &str, expected: &Expected) -> Option<LowRank> {
        let [rows, columns] = expected.shape[..] else {
            return None;
        };
        let rank = self.config.rank(path);
        let is_table = matches!(expected.module, Module::Tokens | Module::Positions);
        let matrices = if is_table {
            [("lora_embedding_A", [rank, rows]), ("lora_embedding_B", [columns, rank])]
        } else {
            [("lora_A.weight", [rank, columns]), ("lora_B.weight", [rows, rank])]
        };
        let layer = match expected.module {
            Module::Block(index, _) => Some(index),
            _ => None,
        };
        let is_target = self.config.targets(path, layer);
        let [a, b] = matrices.map(|(part, shape)| {
            let name = format!("{}{path}.{part}", self.wrapper);
            let fault = match (is_target, self.unclaimed.remove(name.as_str())) {
                (true, true) => return self.fits(&name, &shape).then_some(name),
                (false, false) => return None,
                (true, false) => {
                    "is missing from the adapter, though its config targets the module"
                }
                (false, true) => {
                    "would not be used: the adapter's config does not target its module"
                }
            };
            self.findings.tensor_error(Check::Adapter, &name, fault);
            None
        });
        if is_target && rank == 0 {
            self.findings.error(Check::Adapter, format!("the rank of {path} is 0"));
        }
        Some(LowRank { a: a?, b: b?, scale: self.config.scale(path), is_transposed: is_table })
    }

    /// The adapter's own copy of a tensor, as `modules_to_save` and `bias` leave them.
    fn replacement(&mut self, prefix: &str, name: &str, shape: &[usize]) -> Option<String> {
        let name = format!("{}{prefix}{name}", self.wrapper);
        let (module, part) = name.rsplit_once('.')?;
        let beneath_lora = format!("{module}.base_layer.{part}");
        let spellings = [Some(name.clone()), Some(beneath_lora), names::older_spelling(&name)];
        let stored =
            spellings.into_iter().flatten().find(|it| self.unclaimed.remove(it.as_str()))?;
        self.fits(&stored, shape).then_some(stored)
    }

    fn fits(&mut self, name: &str, shape: &[usize]) -> bool {
        let stored = &self.container.tensors[name];
        let fault = if stored.shape != shape {
            let (found, shape) = (Shape(&stored.shape), Shape(shape));
            format!(
                "has the shape {found}, and the base model and the adapter's config imply {shape}"
            )
        } else if !stored.is_float() {
            format!(
                "has the type {}, and must be float32, float16 or bfloat16",
                type_name(stored.dtype)
            )
        } else {
            return true;
        };
        self.findings.tensor_error(Check::Adapter, name, fault);
        false
    }
}
