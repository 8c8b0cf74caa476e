//! Whatever is done to a checkpoint's files, `validate` gives a verdict: it does not panic, hang,
//! or ask for much memory.

use std::{
    io::{Cursor, Read, Write},
    time::Duration,
};

use assert_cmd::Command;
use fastrand::Rng;
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::{
    adapters::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, tuned},
    weights::{INDEX, Model, WEIGHTS, with_header},
};

/// Validates one mutant of the file `name` for each seed. `MUTATIONS` sets how many there are.
fn assert_survives(model: &Model, name: &str, mutate: impl Fn(&[u8], &mut Rng) -> Vec<u8>) {
    let count = std::env::var("MUTATIONS").map_or(200, |count| count.parse().unwrap());
    let original = model.read(name);
    // The stacks of threads count as data.
    let kilobytes = (256 + 8 * std::thread::available_parallelism().unwrap().get()) << 10;
    let mut refused = 0;
    for seed in 0..count {
        model.write(name, mutate(&original, &mut Rng::with_seed(seed)));
        let mut command = Command::new("sh");
        let script = format!("ulimit -d {kilobytes} && exec \"$0\" validate --json \"$1\"");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_infer")]).arg(model.folder());
        let output = command.timeout(Duration::from_secs(120)).output().unwrap();
        let verdict = serde_json::from_slice::<Value>(&output.stdout);
        assert!(
            matches!(output.status.code(), Some(0 | 1)) && verdict.is_ok(),
            "seed {seed}: {output:?}"
        );
        refused += u64::from(verdict.unwrap()["perplexity"].is_null());
    }
    assert!(refused > count / 10, "the mutations hardly reach the checks: {refused} of {count}");
}

/// Overwrites, inserts or removes a few bytes among the first `span`.
fn mutate_bytes(bytes: &[u8], span: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let place = random.usize(..span.min(bytes.len()).saturating_sub(4).max(1));
        match random.u8(..8) {
            0 => bytes.insert(place, random.u8(..)),
            1 => drop(bytes.remove(place)),
            2 | 3 => {
                bytes[place..place + 4].copy_from_slice(&[0xff, 0xff, 0xff, random.u8(0x7e..)])
            }
            _ => bytes[place] = random.u8(..),
        }
    }
    bytes
}

/// Puts an extreme value, or a copy of a neighbour, at one place in the JSON.
fn mutate_json(text: &[u8], random: &mut Rng) -> String {
    fn descend(value: &mut Value, random: &mut Rng) {
        let mut children: Vec<_> = match value {
            Value::Object(map) => map.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        };
        if children.is_empty() {
            let extremes = json!([
                0,
                1,
                2,
                3,
                5,
                24,
                48,
                -1,
                1024,
                65_536,
                u32::MAX,
                i64::MAX,
                u64::MAX,
                1e300,
                1e-30,
                null,
                true,
                "",
                "F4",
                "F64",
                "absolute",
                "esmc",
                "..",
                "../model.safetensors",
                "a\0",
                [],
                [u64::MAX, u64::MAX, 0],
                {}
            ]);
            *value = random.choice(extremes.as_array().unwrap()).unwrap().clone();
            return;
        }
        let (chosen, other) = (random.usize(..children.len()), random.usize(..children.len()));
        match random.u8(..8) {
            0 => *children[chosen] = children[other].clone(),
            _ => descend(children[chosen], random),
        }
    }
    let mut value = serde_json::from_slice(text).unwrap();
    (0..random.usize(1..3)).for_each(|_| descend(&mut value, random));
    value.to_string()
}

#[test]
fn mutated_safetensors_headers_get_a_verdict() {
    assert_survives(&Model::copy("esm2"), WEIGHTS, |file, random| match random.u8(..4) {
        0 => mutate_bytes(file, *random.choice(&[12, 6000]).unwrap(), random),
        _ => with_header(file, |header| mutate_json(header.as_bytes(), random)),
    });
}

#[test]
fn mutated_configs_get_a_verdict() {
    for family in ["esm1b", "esmc"] {
        assert_survives(&Model::copy(family), "config.json", |text, random| {
            mutate_json(text, random).into()
        });
    }
}

#[test]
fn mutated_adapters_get_a_verdict() {
    assert_survives(&tuned("esmc", json!({})), ADAPTER_CONFIG, |text, random| {
        mutate_json(text, random).into()
    });
    assert_survives(&tuned("esm2", json!({})), ADAPTER_WEIGHTS, |file, random| {
        with_header(file, |header| mutate_json(header.as_bytes(), random))
    });
}

#[test]
fn mutated_indexes_get_a_verdict() {
    assert_survives(&Model::copy("esm2").sharded(), INDEX, |text, random| {
        mutate_json(text, random).into()
    });
}

#[test]
fn mutated_zip_directories_get_a_verdict() {
    assert_survives(&Model::pytorch(), "pytorch_model.bin", |file, random| {
        // The end records, or the whole directory.
        let (data, directory) = file.split_at(file.len() - random.choice([100, 4000]).unwrap());
        [data, &mutate_bytes(directory, usize::MAX, random)].concat()
    });
}

#[test]
fn mutated_pickles_with_right_checksums_get_a_verdict() {
    assert_survives(&Model::pytorch(), "pytorch_model.bin", |file, random| {
        let mut original = ZipArchive::new(Cursor::new(file)).unwrap();
        let mut mutant = ZipWriter::new(Cursor::new(Vec::new()));
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for index in 0..original.len() {
            let mut entry = original.by_index(index).unwrap();
            let name = entry.name().unwrap().into_owned();
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            if name.ends_with("data.pkl") {
                bytes = mutate_bytes(&bytes, usize::MAX, random);
            }
            mutant.start_file(name, stored).unwrap();
            mutant.write_all(&bytes).unwrap();
        }
        mutant.finish().unwrap().into_inner()
    });
}
