//! The crate's modules import in one direction.

use std::{fs, path::Path};

/// Each may import those after it.
const LAYERS: [&str; 17] = [
    "cli",
    "binding",
    "tools",
    "job",
    "model",
    "config",
    "output",
    "archive",
    "engine",
    "checkpoint",
    "network",
    "backend",
    "input",
    "sequence",
    "tsv",
    "progress",
    "error",
];

/// The first name of each path that `text` has after `crate::`.
fn imports(text: &str) -> Vec<&str> {
    fn name(path: &str) -> &str {
        path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
    }
    let mut names = Vec::new();
    for path in text.split("crate::").skip(1) {
        names.push(name(path));
        let mut depth = 0;
        for (index, letter) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&path[index + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The code in a file or a folder, without its comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = if path.extension().unwrap_or_default() == "rs" {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    };
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

#[test]
fn imports_are_read_from_paths_and_from_trees() {
    let text = "use crate::{Error, job::{self, Job},\n model,\n}; crate::cli::main({a, b})";
    assert_eq!(imports(text), ["Error", "job", "model", "cli"]);
}

#[test]
fn each_module_imports_only_those_below_it() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let place = LAYERS.iter().position(|&layer| layer == module);
        let allowed = &LAYERS[place.unwrap_or_else(|| panic!("{module} is no layer"))..];
        // The crate's root passes on items of many layers. Only the front ends may take any.
        let is_front_end = ["cli", "binding"].contains(&module);
        for name in imports(&code(&path)) {
            let is_from_root = ["Error", "ErrorKind", "Result"].contains(&name)
                || is_front_end && !LAYERS.contains(&name);
            assert!(is_from_root || allowed.contains(&name), "{module} imports {name}");
        }
    }
}
