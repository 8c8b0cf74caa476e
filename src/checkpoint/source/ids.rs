//! The names by which models are known on Hugging Face.

use super::has_weights_extension;

/// The supported models of fair-esm, which Hugging Face has under `facebook/`.
const FAIR_ESM: [&str; 12] = [
    "esm2_t6_8M_UR50D",
    "esm2_t12_35M_UR50D",
    "esm2_t30_150M_UR50D",
    "esm2_t33_650M_UR50D",
    "esm2_t36_3B_UR50D",
    "esm2_t48_15B_UR50D",
    "esm1b_t33_650M_UR50S",
    "esm1v_t33_650M_UR90S_1",
    "esm1v_t33_650M_UR90S_2",
    "esm1v_t33_650M_UR90S_3",
    "esm1v_t33_650M_UR90S_4",
    "esm1v_t33_650M_UR90S_5",
];

const ESM_C: [&str; 3] = ["biohub/ESMC-300M", "biohub/ESMC-600M", "biohub/ESMC-6B"];

/// The Hugging Face id that `source` is or stands for.
pub(super) fn hub_id(source: &str) -> Option<String> {
    // fair-esm's name for the first of the five.
    let source = if source == "esm1v_t33_650M_UR90S" { "esm1v_t33_650M_UR90S_1" } else { source };
    if let Some(name) = FAIR_ESM.iter().find(|name| name.eq_ignore_ascii_case(source)) {
        return Some(format!("facebook/{name}"));
    }
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    let is_file = has_weights_extension(source.as_ref()) || source.ends_with(".json");
    let (owner, name) = source.split_once('/')?;
    (!is_file && is_name(owner) && is_name(name)).then(|| source.into())
}

/// Whether `id` is a model as its authors published it, which has no adapter and no added tokens.
pub(super) fn is_published(id: &str) -> bool {
    ESM_C.contains(&id) || id.strip_prefix("facebook/").is_some_and(|name| FAIR_ESM.contains(&name))
}
