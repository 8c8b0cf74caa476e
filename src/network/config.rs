//! From the config.json of transformers to an [`Architecture`].
//!
//! A key that is absent has transformers' default, except for the sizes, which must be given.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::{Architecture, Family, Positions};
use crate::{
    backend::Activation,
    sequence::alphabet::{BOS, EOS, MASK, PAD, VOCABULARY},
};

impl Architecture {
    /// For a `model_type` of `esm` or `esmc`. An error lists every fault, and continues a
    /// sentence whose subject is the file.
    pub(crate) fn from_config(config: &Value) -> Result<Self, String> {
        let mut reader = Reader { config, faults: Vec::new() };
        let architecture =
            if config["model_type"] == "esmc" { reader.esm_c() } else { reader.esm() };
        reader.refuse_other_options(&architecture);
        match reader.faults.is_empty() {
            true => Ok(architecture),
            false => Err(format!("cannot be followed: {}", reader.faults.join("; "))),
        }
    }
}

/// Reads on after a fault, with a harmless value in place of the faulty one.
struct Reader<'a> {
    config: &'a Value,
    faults: Vec<String>,
}

impl Reader<'_> {
    /// What all families share, and ESM-2's choices where they differ. The bounds are far above
    /// any real model's, and keep a damaged file from costing time or memory.
    fn common(&mut self) -> Architecture {
        let width = self.count("hidden_size", 1..=1 << 16, None);
        let heads = self.count("num_attention_heads", 1..=1 << 16, None);
        if self.faults.is_empty() && !width.is_multiple_of(heads) {
            let fault =
                format!("hidden_size {width} is no multiple of num_attention_heads {heads}");
            self.faults.push(fault);
        }
        Architecture {
            family: Family::Esm2,
            layers: self.count("num_hidden_layers", 1..=1 << 10, None),
            width,
            heads,
            hidden: self.count("intermediate_size", 1..=1 << 20, None),
            vocabulary: self.count("vocab_size", VOCABULARY.len()..=1 << 20, None),
            epsilon: 1e-5,
            token_dropout: false,
            positions: Positions::Rotary { base: self.positive("rope_theta", 10_000.0) },
            embedding_norm: false,
            query_key_norm: false,
            activation: Activation::Gelu,
            branch_scale: 1.0,
        }
    }

    fn esm(&mut self) -> Architecture {
        let mut architecture = Architecture {
            epsilon: self.positive("layer_norm_eps", 1e-12),
            token_dropout: self.switch("token_dropout"),
            embedding_norm: self.switch("emb_layer_norm_before"),
            ..self.common()
        };
        match self.config.get("position_embedding_type").unwrap_or(&json!("absolute")) {
            kind if kind == "rotary" => {}
            kind if kind == "absolute" => {
                let first = usize::from(PAD) + 1;
                let rows = self.count("max_position_embeddings", first + 3..=1 << 20, Some(1026));
                architecture.family = Family::Esm1b;
                architecture.positions = Positions::Learned { rows, first };
            }
            kind => self.faults.push(format!(
                "position_embedding_type is {kind}, and only \"rotary\" and \"absolute\" are \
                 implemented"
            )),
        }
        self.only("hidden_act", json!("gelu"));
        self.only("add_bias_fnn", json!(true));
        architecture
    }

    fn esm_c(&mut self) -> Architecture {
        let common = self.common();
        let base = match self.config["rope_parameters"]["rope_theta"] {
            Value::Null => "rope_theta",
            _ => "rope_parameters.rope_theta",
        };
        self.only("hidden_act", json!("silu"));
        self.only("layer_norm_eps", json!(1e-5));
        self.only("position_embedding_type", json!("rotary"));
        for key in ["attention_bias", "mlp_bias", "token_dropout", "emb_layer_norm_before"] {
            self.only(key, json!(false));
        }
        for key in ["qk_layernorm", "scale_residue"] {
            self.only(key, json!(true));
        }
        Architecture {
            family: Family::EsmC,
            positions: Positions::Rotary { base: self.positive(base, 10_000.0) },
            query_key_norm: true,
            activation: Activation::SwiGlu,
            branch_scale: (36.0 / common.layers as f64).sqrt() as f32,
            ..common
        }
    }

    /// Options that would change the vectors, and that no published model of these families uses.
    fn refuse_other_options(&mut self, architecture: &Architecture) {
        if let Positions::Rotary { base } = architecture.positions {
            let head_size = architecture.head_size();
            if self.faults.is_empty() && !head_size.is_multiple_of(2) {
                self.faults
                    .push(format!("rotary positions need an even head size, not {head_size}"));
            }
            for key in ["rope_theta", "rope_parameters.rope_theta"] {
                if self.get(key).as_f64().is_some_and(|other| other as f32 != base) {
                    self.only(key, json!(base));
                }
            }
        }
        self.only("head_dim", json!(architecture.head_size()));
        self.only("num_key_value_heads", json!(architecture.heads));
        self.only("vocab_list", json!(VOCABULARY.as_slice()));
        self.only("pruned_heads", json!({}));
        for (name, id) in [("bos", BOS), ("pad", PAD), ("eos", EOS), ("mask", MASK)] {
            self.only(&format!("{name}_token_id"), json!(id));
        }
        for key in ["is_decoder", "is_causal", "add_cross_attention"] {
            self.only(key, json!(false));
        }
        for key in ["rope_parameters.rope_type", "rope_parameters.type"] {
            self.only(key, json!("default"));
        }
        for key in ["partial_rotary_factor", "rope_parameters.partial_rotary_factor"] {
            self.only(key, json!(1));
        }
        self.only("transformers_weights", json!("model.safetensors"));
        if !self.get("rope_scaling").is_null()
            && *self.get("rope_scaling") != *self.get("rope_parameters")
        {
            self.only("rope_scaling", json!({"rope_type": "default"}));
        }
        self.refuse_own_code(architecture);
        for (key, feature) in
            [("sliding_window", "local attention"), ("quantization_config", "quantized weights")]
        {
            if !self.get(key).is_null() {
                self.faults.push(format!("{key} asks for {feature}, which is not implemented"));
            }
        }
    }

    /// Code that comes with a model may compute anything. The published ESM C has some, but only as
    /// a stand-in for older versions of transformers.
    fn refuse_own_code(&mut self, architecture: &Architecture) {
        let classes = self.get("auto_map");
        let is_stand_in = architecture.family == Family::EsmC
            && classes.to_string().contains("modeling_esmc_remote.");
        let is_only_tokenizer =
            classes.as_object().is_some_and(|table| table.keys().all(|key| key == "AutoTokenizer"));
        if !classes.is_null() && !is_only_tokenizer && !is_stand_in {
            self.faults.push(
                "auto_map asks for the model's own Python code, which is not run. If transformers \
                 gives the same vectors without trust_remote_code, copy the model to a folder of \
                 your own, and remove that key there"
                    .into(),
            );
        }
    }

    /// Dots in `key` go into nested tables. What is absent is null.
    fn get(&self, key: &str) -> &Value {
        key.split('.').fold(self.config, |value, part| &value[part])
    }

    /// Refuses any value of `key` but this one.
    fn only(&mut self, key: &str, implemented: Value) {
        let value = self.get(key);
        let is_same_number = value.is_number() && value.as_f64() == implemented.as_f64();
        let is_list_of_it = value.as_array().is_some_and(|list| *list == [implemented.clone()]);
        if !value.is_null() && *value != implemented && !is_same_number && !is_list_of_it {
            self.faults.push(format!(
                "{key} is {:.80}, and only {implemented} is implemented",
                value.to_string()
            ));
        }
    }

    /// The value of `key` as `parse` reads it. `wanted` says what it accepts.
    fn read<T>(
        &mut self,
        key: &str,
        wanted: &str,
        parse: impl Fn(&Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.get(key);
        let parsed = parse(value);
        if parsed.is_none() {
            let found = if value.is_null() { "missing".into() } else { value.to_string() };
            self.faults.push(format!("{key} is {found:.80}, and must be {wanted}"));
        }
        parsed
    }

    fn count(&mut self, key: &str, range: RangeInclusive<usize>, default: Option<usize>) -> usize {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        let parse = |value: &Value| match value {
            Value::Null => default,
            _ => value.as_u64()?.try_into().ok().filter(|count| range.contains(count)),
        };
        self.read(key, &wanted, parse).unwrap_or(*range.start())
    }

    fn positive(&mut self, key: &str, default: f32) -> f32 {
        let parse = |value: &Value| match value {
            Value::Null => Some(default),
            _ => Some(value.as_f64()? as f32).filter(|number| number.is_normal() && *number > 0.0),
        };
        self.read(key, "a positive number", parse).unwrap_or(default)
    }

    fn switch(&mut self, key: &str) -> bool {
        let parse = |value: &Value| if value.is_null() { Some(false) } else { value.as_bool() };
        self.read(key, "true or false", parse).unwrap_or(false)
    }
}
