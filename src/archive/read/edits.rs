//! Metadata that HyperSpy has rewritten in place, with `save(..., write_dataset=False)`.
//!
//! That is the user's work, and no damage. HyperSpy signs each signal that it saves with the
//! attribute `package`, which this program never writes.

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

fn read_json(path: &Path) -> Option<Value> {
    let text = String::from_utf8(files::read(path).ok()??).ok()?;
    // Python writes these numbers, and JSON has none of them.
    let as_json = || text.replace(": NaN", ": null").replace("Infinity", "1e308");
    serde_json::from_str(&text).or_else(|_| serde_json::from_str(&as_json())).ok()
}

fn is_signed(group: &Path) -> bool {
    read_json(&group.join(".zattrs")).is_some_and(|attributes| attributes["package"].is_string())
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

/// All metadata as it now is, if HyperSpy has saved into the archive, and otherwise none.
pub(crate) fn edited_documents(store: &Store) -> Result<Documents> {
    let mut documents = Documents::new();
    if was_saved_into(&store.root) || was_saved_into(&store.root.join(RESIDUES)) {
        files::walk(&store.root, &mut |key| {
            let is_wanted = is_document(key) && !key.ends_with(".zmetadata");
            if is_wanted && key.contains("Experiments/") && !key.starts_with('.') {
                documents.extend(read_json(&store.root.join(key)).map(|it| (key.into(), it)));
            }
        })?;
    }
    Ok(documents)
}
