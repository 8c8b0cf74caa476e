//! Metadata that HyperSpy has rewritten in place, with `save(..., write_dataset=False)`.
//!
//! That is the user's work, and no damage. HyperSpy signs each signal that it saves with the
//! attribute `package` and the group `learning_results`, which this program never writes.

use std::{fs, path::Path};

use serde_json::Value;

use super::{files, store::Store};
use crate::{
    Result,
    archive::format::{
        documents::{Documents, zarray},
        layout::RESIDUES,
        names::is_document,
    },
};

pub(crate) fn read_json(path: &Path) -> Option<Value> {
    let text = String::from_utf8(files::read(path).ok()??).ok()?;
    // Python writes these numbers, and JSON has none of them.
    let as_json = || text.replace(": NaN", ": null").replace("Infinity", "1e308");
    serde_json::from_str(&text).or_else(|_| serde_json::from_str(&as_json())).ok()
}

fn is_signed(group: &Path) -> bool {
    group.join("learning_results").is_dir()
        || read_json(&group.join(".zattrs"))
            .is_some_and(|attributes| attributes["package"].is_string())
}

/// Whether HyperSpy has saved any signal into the archive, outer or nested, at `root`.
fn was_saved_into(root: &Path) -> bool {
    let groups = fs::read_dir(root.join("Experiments"));
    groups.into_iter().flatten().flatten().any(|group| is_signed(&group.path()))
}

/// Whether `key` is a file that HyperSpy has rewritten, and still describes the arrays rightly.
pub(crate) fn is_edited(store: &Store, key: &str) -> bool {
    let nested = format!("{RESIDUES}/");
    let prefix = if key.starts_with(&nested) { nested.as_str() } else { "" };
    let root = store.root.join(prefix);
    let parts: Vec<_> = key[prefix.len()..].split('/').collect();
    let is_rewritten = match parts[..] {
        [".zattrs" | ".zmetadata"] => was_saved_into(&root),
        ["Experiments", name, folder, .., ".zattrs" | ".zgroup"] if folder != "data" => {
            is_signed(&root.join("Experiments").join(name))
        }
        _ => false,
    };
    let document = is_rewritten.then(|| read_json(&store.root.join(key))).flatten();
    let Some(document) = document.filter(Value::is_object) else {
        return false;
    };
    let shape = &store.header.shape;
    match parts[..] {
        [".zattrs"] => document["file_format"] == "ZSpy",
        [".zmetadata"] => shape.arrays().all(|array| {
            let Some(path) = array.path.strip_prefix(prefix) else { return true };
            document["metadata"][format!("{path}/.zarray")] == zarray(&array)
        }),
        [.., ".zgroup"] => document["zarr_format"] == 2,
        _ => wrong_axis(store, key).is_none(),
    }
}

/// How an axis contradicts its array, which HyperSpy would load without complaint.
pub(super) fn wrong_axis(store: &Store, key: &str) -> Option<String> {
    let shape = &store.header.shape;
    let (group, axis) = key.strip_suffix("/.zattrs")?.rsplit_once('/')?;
    let signal = shape.signals().into_iter().find(|signal| signal.group() == group)?;
    let length = match axis {
        "axis-0" => shape.array(&signal).rows,
        "axis-1" => shape.width as u64,
        _ => return None,
    };
    // An axis that is not uniform has an array in place of a size.
    let size = read_json(&store.root.join(key))?.get("size")?.clone();
    (size != length).then(|| format!("the axis has size {size:.20}, and its array {length}"))
}

/// The keys of the signals' metadata if HyperSpy has saved into the archive, and otherwise none.
fn keys_after_editing(store: &Store) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    if was_saved_into(&store.root) || was_saved_into(&store.root.join(RESIDUES)) {
        let nested = format!("{RESIDUES}/Experiments/");
        files::walk(&store.root, &mut |key| {
            if is_document(key) && (key.starts_with("Experiments/") || key.starts_with(&nested)) {
                keys.push(key.into());
            }
        })?;
    }
    Ok(keys)
}

/// The metadata of an edited archive as it now is.
pub(crate) fn edited_documents(store: &Store) -> Result<Documents> {
    let read = |key: String| read_json(&store.root.join(&key)).map(|document| (key, document));
    Ok(keys_after_editing(store)?.into_iter().filter_map(read).collect())
}

/// The metadata of an edited archive that is no JSON. What HyperSpy has added has no checksum.
pub(super) fn garbled_documents(store: &Store) -> Result<Vec<String>> {
    let mut keys = keys_after_editing(store)?;
    keys.retain(|key| read_json(&store.root.join(key)).is_none());
    Ok(keys)
}
