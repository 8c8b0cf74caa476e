//! The values of keys and flags, from the text that people type.

use std::{
    ffi::OsStr,
    ops::RangeInclusive,
    path::{Component, Path, PathBuf},
};

use super::{Device, Long, Shard};
use crate::{
    archive::{Compression, Storage},
    backend::{
        Pooling, Precision,
        cuda::{Attention, Residual},
    },
    input::{self, OnInvalid},
    sequence::{Gaps, MAX_RESIDUES},
};

/// A value, or what is wrong with it. The caller adds where it was written.
pub(crate) type Parsed<T> = Result<T, String>;

/// One of a few words, in any letter case.
pub(crate) trait Choice: Copy + 'static {
    const CHOICES: &[(&str, Self)];
}

impl Choice for bool {
    const CHOICES: &[(&str, Self)] = &[("true", true), ("false", false)];
}

impl Choice for Long {
    const CHOICES: &[(&str, Self)] = &[
        ("truncate", Self::Truncate),
        ("window", Self::Window),
        ("skip", Self::Skip),
        ("error", Self::Error),
    ];
}

impl Choice for Gaps {
    const CHOICES: &[(&str, Self)] =
        &[("error", Self::Error), ("remove", Self::Remove), ("keep", Self::Keep)];
}

impl Choice for OnInvalid {
    const CHOICES: &[(&str, Self)] = &[("error", Self::Error), ("skip", Self::Skip)];
}

impl Choice for Pooling {
    const CHOICES: &[(&str, Self)] =
        &[("mean", Self::Mean), ("cls", Self::Cls), ("max", Self::Max)];
}

impl Choice for Storage {
    const CHOICES: &[(&str, Self)] = &[("f32", Self::F32), ("f16", Self::F16)];
}

impl Choice for Compression {
    const CHOICES: &[(&str, Self)] =
        &[("zstd", Self::Zstd), ("lz4", Self::Lz4), ("none", Self::None)];
}

impl Choice for Option<Precision> {
    const CHOICES: &[(&str, Self)] = &[
        ("auto", None),
        ("f32", Some(Precision::F32)),
        ("f16", Some(Precision::F16)),
        ("bf16", Some(Precision::Bf16)),
    ];
}

impl Choice for Option<Attention> {
    const CHOICES: &[(&str, Self)] =
        &[("auto", None), ("flash", Some(Attention::Flash)), ("plain", Some(Attention::Plain))];
}

impl Choice for Option<Residual> {
    const CHOICES: &[(&str, Self)] =
        &[("auto", None), ("linear", Some(Residual::InLinear)), ("norm", Some(Residual::InNorm))];
}

pub(crate) fn choice<T: Choice>(text: &str) -> Parsed<T> {
    let found = T::CHOICES.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = T::CHOICES.iter().map(|&(word, _)| word).collect();
        format!("{text:?} is not one of {}", words.join(", "))
    })
}

pub(crate) fn number(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
    })
}

pub(crate) fn max_residues(text: &str) -> Parsed<usize> {
    number(text, 1..=MAX_RESIDUES)
}

/// `auto` is `None`, so that a flag can undo a number in the file.
pub(super) fn number_or_auto(text: &str, range: RangeInclusive<usize>) -> Parsed<Option<usize>> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    number(text, range).map(Some).map_err(|cause| format!("{cause}, or auto"))
}

pub(super) fn layer(text: &str) -> Parsed<i64> {
    text.parse().map_err(|_| format!("{text:?} is not a layer's number, such as 6 or -1"))
}

/// The empty text is `None`, so that a flag can undo a pin in the file.
pub(crate) fn sha256(text: &str) -> Parsed<Option<String>> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("sha256:").unwrap_or(&text) {
        _ if text.is_empty() => Ok(None),
        hash if hash.len() == 64 && hex::decode(hash).is_ok() => Ok(Some(hash.into())),
        _ => Err(format!("{text:?} is not a SHA-256 hash, which has 64 hexadecimal digits")),
    }
}

pub(crate) fn device(text: &str) -> Parsed<Device> {
    let unknown = || format!("{text:?} is not one of auto, cpu, cuda, or cards such as cuda:0,2");
    let list = match text.trim().to_ascii_lowercase().as_str() {
        "auto" => return Ok(Device::Auto),
        "cpu" => return Ok(Device::Cpu),
        "cuda" => return Ok(Device::Cuda(Vec::new())),
        other if other.starts_with("cuda:") => other.replace("cuda:", ""),
        _ => return Err(unknown()),
    };
    let mut cards = Vec::new();
    for card in list.split(',') {
        let card = card.trim().parse().map_err(|_| unknown())?;
        if cards.contains(&card) {
            return Err(format!("{text:?} names card {card} twice"));
        }
        cards.push(card);
    }
    Ok(Device::Cuda(cards))
}

pub(crate) fn shard(text: &str) -> Parsed<Shard> {
    let parts = text.split_once('/').map(|(i, n)| (i.trim().parse(), n.trim().parse()));
    match parts {
        Some((Ok(index), Ok(count))) if index < count => Ok(Shard { index, count }),
        Some((Ok(_), Ok(count))) if count > 0 => {
            Err(format!("shares are counted from 0, so the last is {}/{count}", count - 1))
        }
        _ => Err("write I/N for share I, counted from 0, of N, such as 0/8".into()),
    }
}

/// `text` as seen from the folder `base`. No shell expands `~` in a file or after `--flag=`.
pub(super) fn path(text: &OsStr, base: &Path) -> Parsed<PathBuf> {
    if text.is_empty() {
        return Err("the path is empty".into());
    }
    let Ok(below_home) = Path::new(text).strip_prefix("~") else {
        return Ok(base.join(text));
    };
    let home = std::env::home_dir().ok_or("~ has no meaning here, since HOME is not set")?;
    Ok(home.join(below_home))
}

pub(super) fn input(text: &OsStr, base: &Path) -> Parsed<PathBuf> {
    if text == input::STANDARD_INPUT { Ok(text.into()) } else { path(text, base) }
}

pub(super) fn output(text: &OsStr, base: &Path) -> Parsed<PathBuf> {
    // Rebuilding a path from its components drops a trailing slash.
    let output: PathBuf = path(text, base)?.components().collect();
    let extension = output.extension().unwrap_or_default();
    if extension == "zspy" {
        return Ok(output);
    }
    let then = match extension.to_ascii_lowercase().to_str() {
        Some("html") => "`infer plot NAME.zspy NAME.html` draws it",
        Some("parquet") => "`infer export NAME.zspy NAME.parquet` converts it",
        _ => "`infer export NAME.zspy NAME.npy` converts it, and Python's esm_infer.open reads it",
    };
    Err(format!("{text:?} must end in .zspy, since a job writes an archive. Afterwards, {then}"))
}

/// A Hugging Face id stays as it is. Anything else is a path, seen from `base`.
pub(crate) fn source(text: &str, base: &Path) -> Parsed<String> {
    let as_path = path(text.as_ref(), base)?;
    let written = Path::new(text);
    let may_be_id = !text.starts_with('~')
        && text.matches('/').count() <= 1
        && written.components().all(|part| matches!(part, Component::Normal(_)))
        && !written.extension().is_some_and(|end| end == "safetensors" || end == "bin");
    if !may_be_id || as_path.exists() {
        let not_text = |path| format!("{path:?} is not UTF-8: rename the folder");
        return as_path.into_os_string().into_string().map_err(not_text);
    }
    // Left as it is, this would later be taken for the folder that the file does not mean.
    if written.exists() {
        return Err(format!(
            "{text:?} is in the current folder, but paths are relative to the file, and there is \
             no {}: correct the path, or pass --model",
            as_path.display()
        ));
    }
    Ok(text.into())
}
