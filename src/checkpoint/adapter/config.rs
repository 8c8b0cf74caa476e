//! adapter_config.json, as peft's `LoraConfig` reads it:
//! <https://huggingface.co/docs/peft/package_reference/lora>.

use std::path::Path;

use fancy_regex::Regex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{Error, Result, checkpoint::files};

pub(super) const MERGE: &str =
    "Merge it into its base model, with peft's `merge_and_unload`, and save the result";

/// Keys that are read here, or that do not change what a trained adapter computes.
const UNDERSTOOD: [&str; 28] = [
    "alpha_pattern",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    // peft turns it off for a linear.
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];

/// The names of the better-known other kinds, by the key that turns each on.
const VARIANTS: [(&str, &str); 7] = [
    ("use_dora", "DoRA"),
    ("use_qalora", "QA-LoRA"),
    ("alora_invocation_tokens", "activated LoRA"),
    ("lora_bias", "LoRA with a bias of its own"),
    ("layer_replication", "LoRA on replicated layers"),
    ("trainable_token_indices", "LoRA with trainable tokens"),
    ("target_parameters", "LoRA on parameters"),
];

/// The other ways to start, such as PiSSA, also change the base model's weights.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// Plain or rank-stabilised LoRA. A `module` is a path in the model that peft wrapped, such as
/// `esm.encoder.layer.0.attention.self.query`.
pub(crate) struct AdapterConfig {
    pub(crate) base: Option<String>,
    pub(crate) base_revision: Option<String>,
    /// Of the file's bytes.
    pub(super) sha256: String,
    /// Whether a change to the token table is also one to the head's decoder.
    pub(super) ties_weights: bool,
    biases: Biases,
    rank: usize,
    alpha: f64,
    is_rank_stabilised: bool,
    ranks: Vec<(Regex, usize)>,
    alphas: Vec<(Regex, f64)>,
    targets: Selection,
    exclusions: Selection,
    /// Empty for all.
    layers: Vec<usize>,
    saved_whole: Vec<String>,
}

/// Which of the model's biases were trained.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Biases {
    None,
    LoraOnly,
    All,
}

enum Selection {
    /// Matches a whole path.
    Pattern(Regex),
    /// Each is a path, or its last parts.
    Names(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl AdapterConfig {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = files::read_small(path)?;
        let keys = Keys(files::parse_json(path, &bytes)?);
        let fault = |cause: String| Error::data(format!("{} {cause}", path.display()));
        if let Some(kind) = keys.other_kind() {
            return Err(fault(format!(
                "describes {kind}, and only plain and rank-stabilised LoRA are applied. {MERGE}"
            )));
        }
        let config = Self::from_keys(&keys, hex::encode(Sha256::digest(&bytes)));
        config.map_err(|cause| fault(format!("cannot be followed: {cause}")))
    }

    fn from_keys(keys: &Keys, sha256: String) -> std::result::Result<Self, String> {
        let text = |key| Ok::<_, String>(keys.get::<String>(key)?.filter(|text| !text.is_empty()));
        Ok(Self {
            base: text("base_model_name_or_path")?,
            base_revision: text("revision")?,
            sha256,
            ties_weights: keys.get("ensure_weight_tying")?.unwrap_or(false),
            biases: keys.get("bias")?.unwrap_or(Biases::None),
            rank: keys.get("r")?.unwrap_or(8),
            alpha: keys.get("lora_alpha")?.unwrap_or(8.0),
            is_rank_stabilised: keys.get("use_rslora")?.unwrap_or(false),
            ranks: keys.patterns("rank_pattern")?,
            alphas: keys.patterns("alpha_pattern")?,
            targets: keys.selection("target_modules")?,
            exclusions: keys.selection("exclude_modules")?,
            layers: match keys.get("layers_to_transform")? {
                Some(OneOrMany::One(layer)) => vec![layer],
                Some(OneOrMany::Many(layers)) => layers,
                None => Vec::new(),
            },
            saved_whole: keys.get("modules_to_save")?.unwrap_or_default(),
        })
    }

    /// Whether peft gives a module LoRA matrices. `layer` is the index of its block.
    pub(super) fn targets(&self, module: &str, layer: Option<usize>) -> bool {
        if self.exclusions.contains(module) || self.saves_whole(module) {
            return false;
        }
        let in_chosen_layer = match &self.targets {
            Selection::Names(names) if !names.iter().any(|name| name == module) => {
                self.layers.is_empty() || layer.is_some_and(|layer| self.layers.contains(&layer))
            }
            _ => true,
        };
        in_chosen_layer && self.targets.contains(module)
    }

    /// Whether a module lies in one that was trained in full.
    pub(super) fn saves_whole(&self, module: &str) -> bool {
        let parts = format!(".{module}.");
        self.saved_whole.iter().any(|name| parts.contains(&format!(".{name}.")))
    }

    /// The same as peft decides it when it copies a module: by the last letters of a path.
    pub(super) fn copies(&self, module: &str) -> bool {
        let path = format!("{module}.");
        self.saved_whole.iter().any(|name| path.contains(&format!("{name}.")))
    }

    /// Whether the adapter must hold the bias of a module that has one.
    pub(super) fn saves_bias(&self, module: &str, has_update: bool) -> bool {
        match self.biases {
            Biases::All => true,
            Biases::LoraOnly if has_update => true,
            _ => self.saves_whole(module),
        }
    }

    pub(super) fn rank(&self, module: &str) -> usize {
        first_match(&self.ranks, module).unwrap_or(self.rank)
    }

    /// What `B A` is multiplied by.
    pub(super) fn scale(&self, module: &str) -> f64 {
        let alpha = first_match(&self.alphas, module).unwrap_or(self.alpha);
        let rank = self.rank(module) as f64;
        if self.is_rank_stabilised { alpha / rank.sqrt() } else { alpha / rank }
    }
}

impl Selection {
    fn contains(&self, module: &str) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.is_match(module).unwrap_or(false),
            Self::Names(names) => names.iter().any(|name| {
                module.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }),
        }
    }
}

fn first_match<T: Copy>(patterns: &[(Regex, T)], module: &str) -> Option<T> {
    let found = patterns.iter().find(|(pattern, _)| pattern.is_match(module).unwrap_or(false));
    found.map(|&(_, value)| value)
}

struct Keys(Map<String, Value>);

impl Keys {
    /// The name of the adapter's kind, unless it is one that is applied.
    fn other_kind(&self) -> Option<String> {
        match self.0.get("peft_type") {
            Some(kind) if kind == "LORA" => {}
            Some(kind) => return Some(format!("an adapter of the type {:.40}", kind.to_string())),
            None => return Some("an adapter with no \"peft_type\"".into()),
        }
        if let Some(Value::String(start)) = self.0.get("init_lora_weights")
            && !PLAIN_STARTS.contains(&start.to_ascii_lowercase().as_str())
        {
            return Some(format!(
                "LoRA that was trained on altered weights (init_lora_weights is \"{start:.40}\")"
            ));
        }
        let is_on = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        };
        let mut keys = self.0.iter();
        let (key, _) =
            keys.find(|(key, value)| is_on(value) && !UNDERSTOOD.contains(&key.as_str()))?;
        Some(match VARIANTS.iter().find(|(switch, _)| switch == key) {
            Some((_, name)) => format!("{name} ({key})"),
            None => format!("LoRA with the option {key:.80}"),
        })
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> std::result::Result<Option<T>, String> {
        let value = self.0.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|_| format!("{key} cannot be {:.80}", value.to_string()))
    }

    fn selection(&self, key: &str) -> std::result::Result<Selection, String> {
        Ok(match self.get::<OneOrMany<String>>(key)? {
            Some(OneOrMany::One(text)) => {
                Selection::Pattern(pattern(key, &format!("^(?:{text})$"))?)
            }
            Some(OneOrMany::Many(names)) => Selection::Names(names),
            None => Selection::Names(Vec::new()),
        })
    }

    /// In the file's order. Each matches the last parts of a path.
    fn patterns<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> std::result::Result<Vec<(Regex, T)>, String> {
        /// The deepest published model has 560 linears. A compiled pattern can take a megabyte.
        const MOST_PATTERNS: usize = 1024;
        let entries = Self(self.get(key)?.unwrap_or_default());
        if entries.0.len() > MOST_PATTERNS {
            return Err(format!("{key} has more than {MOST_PATTERNS} entries"));
        }
        let mut patterns = Vec::new();
        for text in entries.0.keys() {
            let value = entries.get(text)?.ok_or(format!("{key} has a null"))?;
            patterns.push((pattern(key, &format!(r"^(?:.*\.)?(?:{text})$"))?, value));
        }
        Ok(patterns)
    }
}

fn pattern(key: &str, text: &str) -> std::result::Result<Regex, String> {
    let regex = fancy_regex::RegexBuilder::new(text).delegate_size_limit(1 << 20).build();
    regex.map_err(|error| format!("{key} has a pattern that cannot be read: {error}"))
}
