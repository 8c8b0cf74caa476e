//! The schematic check: which stored tensor fills each place of the architecture.

use std::collections::{BTreeSet, HashMap};

use super::{
    Config,
    findings::{Check, Finding, Findings},
    names::{self, Expected, Names},
};
use crate::{
    checkpoint::{
        container::Container,
        report::{Shape, type_name},
    },
    model::{Module, Positions, unsupported},
};

/// The names of the tensors that a model reads. It is complete only if nothing was found at fault.
#[derive(Default)]
pub(crate) struct Plan {
    /// The weight and the bias of each module.
    pub(crate) modules: HashMap<Module, (String, Option<String>)>,
    /// Every copy of the rotary frequencies.
    pub(crate) frequencies: Vec<String>,
}

impl Plan {
    pub(crate) fn new(config: &Config, container: &Container, findings: &mut Findings) -> Self {
        let architecture = &config.architecture;
        let names = Names::of(architecture.family);
        if container.tensors.is_empty() {
            let path = container.path.display();
            findings
                .error(Check::Schematic, format!("{path} has no tensors. Save the model again"));
        }
        let has = |prefix: &str| container.tensors.keys().any(|name| name.starts_with(prefix));
        let bare = names.encoder(architecture, "");
        let is_bare = bare.iter().any(|module| container.tensors.contains_key(&module.weight));
        let prefix = if is_bare { "" } else { names.prefix };

        let unclaimed = container.tensors.keys().map(String::as_str).collect();
        let mut matcher = Matcher { container, findings, unclaimed, plan: Self::default() };
        matcher.explain_stray_prefix(&bare[0].weight, prefix, names);
        for module in names.encoder(architecture, prefix) {
            matcher.module(module);
        }
        if has(names::LANGUAGE_MODEL_HEAD) {
            let tied = config.json["tie_word_embeddings"].as_bool().unwrap_or(names.tied);
            names.head(architecture).into_iter().for_each(|module| matcher.head(module, tied));
        }
        for name in std::mem::take(&mut matcher.unclaimed) {
            let inner = name.strip_prefix(prefix).unwrap_or(name);
            let rotary = matches!(architecture.positions, Positions::Rotary { .. });
            if rotary && names::is_frequencies(inner, architecture.layers) {
                if names.stores_frequencies && matcher.fits(name, &[architecture.head_size() / 2]) {
                    matcher.plan.frequencies.push(name.into());
                }
            } else if !names::UNUSED.iter().any(|start| inner.starts_with(start)) {
                matcher.unexpected(name, names);
            }
        }
        // Without stored frequencies, nothing else could show a wrong number of heads.
        let contacts = format!("{prefix}{}", names::CONTACT_HEAD);
        if matcher.plan.frequencies.is_empty() && container.tensors.contains_key(&contacts) {
            matcher.fits(&contacts, &[1, architecture.layers * architecture.heads]);
        }
        matcher.plan
    }

    pub(crate) fn has_head(&self) -> bool {
        self.modules.contains_key(&Module::HeadDecoder)
    }

    /// The weights and biases. A tied table comes once.
    pub(crate) fn parameters(&self) -> BTreeSet<&str> {
        let names = self.modules.values().flat_map(|(weight, bias)| [Some(weight), bias.as_ref()]);
        names.flatten().map(String::as_str).collect()
    }
}

/// The refusal by name of a model whose tensors give it away.
pub(crate) fn foreign(container: &Container) -> Option<String> {
    let has = |mark: &str| container.tensors.keys().any(|name| name.contains(mark));
    let (_, model) = names::FOREIGN.into_iter().find(|(mark, _)| has(mark))?;
    Some(format!("{} {}", container.path.display(), unsupported(model)))
}

struct Matcher<'a> {
    container: &'a Container,
    findings: &'a mut Findings,
    unclaimed: BTreeSet<&'a str>,
    plan: Plan,
}

impl Matcher<'_> {
    /// Training wrappers put `module.`, `model.` or `_orig_mod.` before every name. `tokens` is
    /// the bare name of the token table.
    fn explain_stray_prefix(&mut self, tokens: &str, prefix: &str, names: &Names) {
        if self.unclaimed.contains(&*format!("{prefix}{tokens}")) {
            return;
        }
        let Some(whole) = self.unclaimed.iter().find_map(|name| name.strip_suffix(tokens)) else {
            return;
        };
        let stray = whole.strip_suffix(names.prefix).unwrap_or(whole);
        if stray.is_empty() {
            return;
        }
        let before = self.unclaimed.len();
        self.unclaimed.retain(|name| !name.starts_with(stray));
        let fault = format!(
            "{} tensors have the prefix {stray:?} before their names. Save the model itself rather \
             than its wrapper, or remove the prefix",
            before - self.unclaimed.len()
        );
        self.findings.error(Check::Schematic, fault);
    }

    fn module(&mut self, Expected { module, weight, bias, shape }: Expected) {
        let weight = self.claim(weight, &shape);
        let bias = bias.and_then(|bias| self.claim(bias, &shape[..1]));
        if let Some(weight) = weight {
            self.plan.modules.insert(module, (weight, bias));
        }
    }

    fn head(&mut self, expected: Expected, tied: bool) {
        let is_stored = self.unclaimed.contains(&*expected.weight);
        if expected.module != Module::HeadDecoder || is_stored || !tied {
            return self.module(expected);
        }
        let bias = expected.bias.and_then(|bias| self.claim(bias, &expected.shape[..1]));
        if let Some((tokens, _)) = self.plan.modules.get(&Module::Tokens) {
            self.plan.modules.insert(Module::HeadDecoder, (tokens.clone(), bias));
        }
    }

    /// The name under which the tensor is stored, if it is there and fits.
    fn claim(&mut self, name: String, shape: &[usize]) -> Option<String> {
        let mut spellings =
            [Some(name.clone()), names::older_spelling(&name)].into_iter().flatten();
        let Some(stored) = spellings.find(|spelling| self.unclaimed.remove(spelling.as_str()))
        else {
            self.findings.tensor_error(Check::Schematic, &name, "is missing");
            return None;
        };
        self.fits(&stored, shape).then_some(stored)
    }

    fn fits(&mut self, name: &str, shape: &[usize]) -> bool {
        let stored = &self.container.tensors[name];
        if stored.shape != shape {
            let (found, shape) = (Shape(&stored.shape), Shape(shape));
            let fault = format!("has the shape {found}, and config.json implies {shape}");
            self.findings.tensor_error(Check::Schematic, name, fault);
        }
        if !stored.is_float() {
            let found = type_name(stored.dtype);
            let fault = format!("has the type {found}, and must be float32, float16 or bfloat16");
            self.findings.tensor_error(Check::Schematic, name, fault);
        }
        stored.shape == shape && stored.is_float()
    }

    fn unexpected(&mut self, name: &str, names: &Names) {
        if !names.is_in_encoder(name) {
            let doubt = "is no part of the encoder or of a known head, and is not used";
            return self.findings.warnings.push(Finding::of_tensor(Check::Schematic, name, doubt));
        }
        let fault = match name.contains("lora_") {
            true => {
                "is unexpected: it is a LoRA weight. Merge the adapter, with `merge_and_unload`"
            }
            false => "is unexpected: the encoder that config.json describes has no place for it",
        };
        self.findings.tensor_error(Check::Schematic, name, fault);
    }
}
