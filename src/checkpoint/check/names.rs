//! What transformers calls the tensors of each family, and the schematic that follows.

use crate::{
    backend::Activation,
    model::{Architecture, Family, Module, Part, Positions},
};

/// Whether a module has a bias.
#[derive(Clone, Copy, PartialEq)]
enum Bias {
    With,
    Without,
}
use Bias::{With, Without};

/// The names of a family. Those of the encoder are given without `prefix`.
pub(super) struct Names {
    /// What comes before the encoder's names, unless the encoder was saved alone.
    pub(super) prefix: &'static str,
    outer: &'static [(Module, &'static str, Bias)],
    /// What comes before a block's index.
    block: &'static str,
    parts: &'static [(Part, &'static str, Bias)],
    /// The bias of the head's decoder.
    decoder_bias: &'static str,
    /// Whether the decoder is the token table, unless config.json says otherwise.
    pub(super) tied: bool,
    /// Whether stored rotary frequencies are used. Otherwise they are always computed.
    pub(super) stores_frequencies: bool,
}

const ESM: Names = Names {
    prefix: "esm.",
    outer: &[
        (Module::Tokens, "embeddings.word_embeddings", Without),
        (Module::Positions, "embeddings.position_embeddings", Without),
        (Module::EmbeddingNorm, "embeddings.layer_norm", With),
        (Module::FinalNorm, "encoder.emb_layer_norm_after", With),
    ],
    block: "encoder.layer.",
    parts: &[
        (Part::AttentionNorm, "attention.LayerNorm", With),
        (Part::Query, "attention.self.query", With),
        (Part::Key, "attention.self.key", With),
        (Part::Value, "attention.self.value", With),
        (Part::AttentionOut, "attention.output.dense", With),
        (Part::FeedForwardNorm, "LayerNorm", With),
        (Part::Up, "intermediate.dense", With),
        (Part::Down, "output.dense", With),
    ],
    decoder_bias: "lm_head.bias",
    tied: true,
    stores_frequencies: true,
};

const ESM_C: Names = Names {
    prefix: "esmc.",
    outer: &[(Module::Tokens, "embed_tokens", Without), (Module::FinalNorm, "norm", Without)],
    block: "layers.",
    parts: &[
        (Part::AttentionNorm, "input_layernorm", With),
        (Part::Query, "self_attn.q_proj", Without),
        (Part::Key, "self_attn.k_proj", Without),
        (Part::Value, "self_attn.v_proj", Without),
        (Part::QueryNorm, "self_attn.q_norm", Without),
        (Part::KeyNorm, "self_attn.k_norm", Without),
        (Part::AttentionOut, "self_attn.o_proj", Without),
        (Part::FeedForwardNorm, "post_attention_layernorm", With),
        (Part::Gate, "mlp.gate_proj", Without),
        (Part::Up, "mlp.up_proj", Without),
        (Part::Down, "mlp.down_proj", Without),
    ],
    decoder_bias: "lm_head.decoder.bias",
    tied: false,
    stores_frequencies: false,
};

pub(super) const LANGUAGE_MODEL_HEAD: &str = "lm_head.";

/// Its weight is `[1, layers * heads]`.
pub(super) const CONTACT_HEAD: &str = "contact_head.regression.weight";

/// What good checkpoints hold and the encoder does not use, by the start of the name.
pub(super) const UNUSED: [&str; 6] = [
    "embeddings.position_ids",
    "embeddings.position_embeddings.weight",
    "pooler.",
    "contact_head.",
    "classifier.",
    "lm_head.decoder.bias",
];

/// Models that are not supported, by a part of a name that gives them away. The first match wins.
pub(super) const FOREIGN: [(&str, &str); 7] = [
    ("trunk.blocks.", "ESMFold"),
    (".geom_attn.", "ESM3"),
    ("structure_tokens_embed", "ESM3"),
    ("transformer.blocks.", crate::model::OLDER_ESM_C),
    (".bias_k", "the original ESM-1"),
    (".row_self_attention.", "the MSA Transformer"),
    (
        ".self_attn_layer_norm.",
        "a model in fair-esm's layout (facebook/ has each in transformers')",
    ),
];

/// The tensors of one module.
pub(super) struct Expected {
    pub(super) module: Module,
    pub(super) weight: String,
    pub(super) bias: Option<String>,
    /// The weight's. A bias has the first of its sides.
    pub(super) shape: Vec<usize>,
}

impl Names {
    pub(super) fn of(family: Family) -> &'static Self {
        match family {
            Family::Esm2 | Family::Esm1b => &ESM,
            Family::EsmC => &ESM_C,
        }
    }

    /// The encoder's modules, with `prefix` before their names.
    pub(super) fn encoder(&self, architecture: &Architecture, prefix: &str) -> Vec<Expected> {
        let outer = self.outer.iter().map(|&(module, name, bias)| (module, name.to_owned(), bias));
        let blocks = (0..architecture.layers).flat_map(|index| {
            self.parts.iter().map(move |&(part, name, bias)| {
                (Module::Block(index, part), format!("{}{index}.{name}", self.block), bias)
            })
        });
        let modules = outer.chain(blocks);
        modules
            .filter_map(|(module, name, bias)| {
                Expected::new(architecture, module, &format!("{prefix}{name}"), bias)
            })
            .collect()
    }

    /// The modules of the language-model head.
    pub(super) fn head(&self, architecture: &Architecture) -> Vec<Expected> {
        let module = |module, name| Expected::new(architecture, module, name, With);
        let decoder = module(Module::HeadDecoder, "lm_head.decoder")
            .map(|decoder| Expected { bias: Some(self.decoder_bias.into()), ..decoder });
        let dense = module(Module::HeadDense, "lm_head.dense");
        [dense, module(Module::HeadNorm, "lm_head.layer_norm"), decoder]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Whether a tensor that was not expected would be part of the encoder.
    pub(super) fn is_in_encoder(&self, name: &str) -> bool {
        let root = |path: &'static str| path.split('.').next();
        let mut roots = self.outer.iter().map(|&(_, path, _)| root(path)).chain([root(self.block)]);
        let has_a_part =
            || self.parts.iter().any(|(_, part, _)| name.contains(&format!(".{part}.")));
        name.starts_with(self.prefix)
            || roots.any(|root| root == name.split('.').next())
            || name.contains(self.block) && has_a_part()
            || name.contains("lora_")
    }
}

impl Expected {
    /// `None` if the architecture has no such module.
    fn new(architecture: &Architecture, module: Module, name: &str, bias: Bias) -> Option<Self> {
        Some(Self {
            module,
            weight: format!("{name}.weight"),
            bias: (bias == With).then(|| format!("{name}.bias")),
            shape: shape(architecture, module)?,
        })
    }
}

fn shape(architecture: &Architecture, module: Module) -> Option<Vec<usize>> {
    let Architecture { width, hidden, vocabulary, .. } = *architecture;
    match module {
        Module::Tokens | Module::HeadDecoder => Some(vec![vocabulary, width]),
        Module::Positions => match architecture.positions {
            Positions::Learned { rows, .. } => Some(vec![rows, width]),
            Positions::Rotary { .. } => None,
        },
        Module::EmbeddingNorm => architecture.embedding_norm.then(|| vec![width]),
        Module::FinalNorm | Module::HeadNorm => Some(vec![width]),
        Module::HeadDense => Some(vec![width, width]),
        Module::Block(_, part) => match part {
            Part::AttentionNorm | Part::FeedForwardNorm => Some(vec![width]),
            Part::QueryNorm | Part::KeyNorm => architecture.query_key_norm.then(|| vec![width]),
            Part::Query | Part::Key | Part::Value | Part::AttentionOut => Some(vec![width, width]),
            Part::Gate => {
                (architecture.activation == Activation::SwiGlu).then(|| vec![hidden, width])
            }
            Part::Up => Some(vec![hidden, width]),
            Part::Down => Some(vec![width, hidden]),
        },
    }
}

/// The name that a norm's parameter had in TensorFlow, and still gets when transformers saves it.
pub(super) fn older_spelling(name: &str) -> Option<String> {
    let spell = |new, old| Some(format!("{}LayerNorm.{old}", name.strip_suffix(new)?));
    spell("LayerNorm.weight", "gamma").or_else(|| spell("LayerNorm.bias", "beta"))
}

/// Whether `name`, without the encoder's prefix, is one of the places of the rotary frequencies.
pub(super) fn is_frequencies(name: &str, layers: usize) -> bool {
    let layer = name.strip_prefix(ESM.block);
    match layer.and_then(|rest| rest.strip_suffix(".attention.self.rotary_embeddings.inv_freq")) {
        Some(index) => index == "*" || index.parse().is_ok_and(|index: usize| index < layers),
        None => matches!(
            name,
            "rotary_embeddings.inv_freq" | "rotary_emb.inv_freq" | "rotary_emb.original_inv_freq"
        ),
    }
}
