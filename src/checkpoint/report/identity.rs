//! Which tensor of one checkpoint is which of another, however each spells it.

use std::collections::BTreeMap;

use super::schematic::Schematic;
use crate::{
    checkpoint::check::{
        Config,
        names::{self, Names},
    },
    network::{Family, Positions},
};

const FREQUENCIES: &str = "inv_freq";
const DECODER: &str = "lm_head.decoder.weight";

/// What config.json says about tensors that may or may not be stored.
#[derive(Clone, Copy)]
pub(crate) struct Conventions {
    names: &'static Names,
    uses_position_table: bool,
    is_tied: bool,
}

/// The names are those of the two schematics.
#[derive(Default)]
pub(crate) struct Pairing<'a> {
    pub(crate) pairs: Vec<Pair<'a>>,
    pub(crate) only_ours: Vec<&'a str>,
    pub(crate) only_theirs: Vec<&'a str>,
    /// Whether the two sides spell anything differently.
    pub(crate) is_respelled: bool,
}

pub(crate) struct Pair<'a> {
    /// The name with no prefix, in today's spelling.
    pub(crate) identity: String,
    /// What to call it.
    pub(crate) name: &'a str,
    pub(crate) ours: &'a str,
    pub(crate) theirs: &'a str,
}

type Identities<'a> = BTreeMap<String, &'a str>;

impl Conventions {
    pub(crate) fn of(config: Option<&Config>) -> Self {
        let Some(Config { json, architecture, .. }) = config else {
            let names = Names::of(Family::Esm2);
            return Self { names, uses_position_table: true, is_tied: false };
        };
        let names = Names::of(architecture.family);
        Self {
            names,
            uses_position_table: matches!(architecture.positions, Positions::Learned { .. }),
            is_tied: json["tie_word_embeddings"].as_bool().unwrap_or(names.tied),
        }
    }

    /// Leaves out what the model never reads, and what only repeats another tensor.
    fn identities(self, schematic: &Schematic) -> Identities<'_> {
        let stored = || schematic.listed.keys().map(String::as_str);
        let prefixes = self.names.prefixes(stored());
        let prefix = prefixes.first().cloned().unwrap_or(self.names.prefix(self.names.prefix));
        let mut identities = Identities::new();
        for name in stored() {
            let inner = prefix.strip(name);
            let is_frequencies = names::is_frequencies(inner, usize::MAX);
            let identity = match inner {
                "embeddings.position_ids" => continue,
                "embeddings.position_embeddings.weight" if !self.uses_position_table => continue,
                _ if is_frequencies && !self.names.stores_frequencies => continue,
                _ if is_frequencies => FREQUENCIES.into(),
                "lm_head.bias" | "lm_head.decoder.bias" => self.names.decoder_bias.into(),
                _ => names::newer_spelling(inner),
            };
            let may_repeat = is_frequencies || identity == self.names.decoder_bias;
            if !identities.contains_key(&identity) {
                identities.insert(identity, name);
            } else if !may_repeat {
                identities.insert(format!("another {name}"), name);
            }
        }
        identities
    }
}

impl<'a> Pairing<'a> {
    pub(crate) fn as_spelled(ours: &'a Schematic, theirs: &'a Schematic) -> Self {
        let verbatim = |schematic: &'a Schematic| -> Identities<'a> {
            schematic.listed.keys().map(|name| (name.clone(), name.as_str())).collect()
        };
        Self::new(verbatim(ours), verbatim(theirs))
    }

    pub(crate) fn by_identity(
        own: &'a Schematic,
        other: &'a Schematic,
        conventions: Conventions,
    ) -> Self {
        let (mut ours, mut theirs) = (conventions.identities(own), conventions.identities(other));
        // Where only one side stores a tied decoder, the other's is its token table.
        let stored_decoder = ours.get(DECODER).or(theirs.get(DECODER)).copied();
        if conventions.is_tied && stored_decoder.is_some() && other.is_complete() {
            for side in [&mut ours, &mut theirs] {
                if let Some(&tokens) = side.get(&conventions.names.tokens())
                    && side.contains_key(conventions.names.decoder_bias)
                {
                    side.entry(DECODER.into()).or_insert(tokens);
                }
            }
        }
        let lacks_as_spelled = |name: &&String| !own.listed.contains_key(*name);
        let differently_spelled = other.listed.keys().filter(lacks_as_spelled).count();
        let mut pairing = Self::new(ours, theirs);
        pairing.is_respelled = differently_spelled > pairing.only_theirs.len();
        for pair in &mut pairing.pairs {
            if let Some(name) = stored_decoder.filter(|_| pair.identity == DECODER) {
                pair.name = name;
            }
        }
        pairing
    }

    fn new(mut ours: Identities<'a>, theirs: Identities<'a>) -> Self {
        let mut pairing = Self::default();
        for (identity, theirs) in theirs {
            match ours.remove(&identity) {
                Some(ours) => pairing.pairs.push(Pair { identity, name: ours, ours, theirs }),
                None => pairing.only_theirs.push(theirs),
            }
        }
        pairing.only_ours = ours.into_values().collect();
        pairing.pairs.sort_by_key(|pair| pair.name);
        pairing.only_ours.sort_unstable();
        pairing.only_theirs.sort_unstable();
        pairing
    }
}
