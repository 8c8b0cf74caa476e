//! Good checkpoints in every form, their pins, and the comparison of two.

use std::fs;

use half::f16;
use safetensors::Dtype;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    families::assert_matches_on_the_cpu,
    support::{assert_says, infer, json},
    weights::{INDEX, Model, SHARDS, Tensor, WEIGHTS, assert_prints, read_tensors},
};

const FREQUENCIES: &str = "encoder.layer.*.attention.self.rotary_embeddings.inv_freq";
const DOWN: &str = "esm.encoder.layer.2.output.dense.weight";

fn esm2() -> Model {
    Model::copy("esm2")
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[track_caller]
fn assert_is_sound(model: &Model, family: &str) {
    assert_eq!(model.verdict(0)["warnings"], json!([]));
    assert_matches_on_the_cpu(model.folder(), family);
}

/// The path of a report that lists the first `limit` tensors.
fn report(model: &Model, limit: &str) -> String {
    infer().arg("inspect").arg(model.folder()).args(["--limit", limit]).assert().success();
    model.path("model.schematics.txt").to_str().unwrap().into()
}

#[test]
fn every_spelling_of_the_names_gives_the_same_vectors() {
    let renamed = |from, to| esm2().renamed(|name| name.replace(from, to));
    assert_is_sound(&renamed("esm.", ""), "esm2");
    assert_is_sound(&renamed("LayerNorm.gamma", "LayerNorm.weight"), "esm2");
    assert_is_sound(&renamed("LayerNorm.beta", "LayerNorm.bias"), "esm2");
    assert_is_sound(&renamed(FREQUENCIES, "rotary_embeddings.inv_freq"), "esm2");
    assert_is_sound(&renamed(FREQUENCIES, "rotary_emb.inv_freq"), "esm2");
    let per_layer = esm2().with_tensors(|tensors| {
        let (name, tensor) = tensors.remove_entry(&format!("esm.{FREQUENCIES}")).unwrap();
        tensors.extend(["0", "1", "2"].map(|layer| (name.replace('*', layer), tensor.clone())));
    });
    assert_is_sound(&per_layer, "esm2");
    assert_is_sound(&Model::copy("esmc").renamed(|name| name.replace("esmc.", "")), "esmc");
}

#[test]
fn unused_tensors_and_other_heads_are_tolerated() {
    let model = esm2().with_tensors(|tensors| {
        let ids = Tensor { dtype: Dtype::I64, shape: vec![1, 1026], bytes: vec![0; 8 * 1026] };
        tensors.insert("esm.embeddings.position_ids".into(), ids);
        let tokens = tensors["esm.embeddings.word_embeddings.weight"].clone();
        tensors.insert("lm_head.decoder.weight".into(), tokens);
        for name in [
            "esm.embeddings.position_embeddings.weight",
            "esm.pooler.dense.weight",
            "classifier.weight",
        ] {
            tensors.insert(name.into(), Tensor::filled(&[4, 48], 0.0));
        }
    });
    assert_is_sound(&model, "esm2");
    let model = model.with_added("regressor.weight", Tensor::filled(&[1, 48], 1.0));
    assert_eq!(model.verdict(0)["warnings"][0]["tensor"], "regressor.weight");
    assert_says(model.job().assert(), 0, &["warning: tensor regressor.weight"]);
}

#[test]
fn shards_pytorch_files_and_named_files_give_the_same_vectors() {
    let sharded = esm2().sharded();
    assert_is_sound(&sharded, "esm2");
    assert_matches_on_the_cpu(&sharded.path(INDEX), "esm2");
    assert_is_sound(&Model::pytorch(), "esm2");
    let model = esm2();
    fs::rename(model.path(WEIGHTS), model.path("tuned.safetensors")).unwrap();
    assert_matches_on_the_cpu(&model.path("tuned.safetensors"), "esm2");
}

#[test]
fn safetensors_is_preferred_to_a_pytorch_file_beside_it() {
    let model = esm2();
    assert_eq!(
        model.write("pytorch_model.bin", "unread").verdict(0)["sha256"],
        sha256(model.read(WEIGHTS))
    );
}

#[test]
fn text_files_saved_on_windows_are_read() {
    let model = esm2();
    for name in ["config.json", "vocab.txt"] {
        let text = String::from_utf8(model.read(name)).unwrap().replace('\n', "\r\n");
        model.write(name, format!("\u{feff}{text}\r\n"));
    }
    assert_is_sound(&model, "esm2");
}

#[test]
fn a_model_without_a_head_passes_and_is_said_to_be_unchecked() {
    let model =
        esm2().with_tensors(|tensors| tensors.retain(|name, _| !name.starts_with("lm_head")));
    let run = infer().arg("validate").arg(model.folder()).assert();
    assert_prints(run, 0, &["not checked: the checkpoint has no language-model head", "passed"]);
}

#[test]
fn a_verdict_describes_the_model() {
    let model = esm2();
    let tensors = read_tensors(&model.path(WEIGHTS)).into_iter();
    let read = tensors.filter(|(name, _)| !name.contains("contact") && !name.contains("inv_freq"));
    let parameters: usize = read.map(|(_, tensor)| tensor.values().len()).sum();
    assert_eq!(model.verdict(0)["model"]["parameters"], parameters);
    let hash = sha256(model.read(WEIGHTS));
    let parts = ["ESM-2, 3 layers, width 48, 3 heads", "float32", &hash, "device memory"];
    assert_prints(model.validate().assert(), 0, &parts);
}

#[test]
fn the_hash_pin_holds_for_a_file_and_for_shards() {
    let (whole, sharded) = (esm2(), esm2().sharded());
    let of_file = sha256(whole.read(WEIGHTS));
    let of_shards = sha256(SHARDS.map(|shard| sha256(sharded.read(shard)) + "\n").concat());
    for (model, right, wrong) in [(whole, &of_file, &of_shards), (sharded, &of_shards, &of_file)] {
        model.assert_refused_with(&["--sha256", wrong], &[right, wrong]);
        model.validate().args(["--sha256", &right.to_uppercase()]).assert().success();
        model.job().args(["--sha256", right]).assert().success();
    }
    assert_says(esm2().validate().args(["--sha256", "abc"]).assert(), 2, &["64 hexadecimal"]);
}

#[test]
fn the_schematic_pin_holds() {
    let good = esm2();
    let pin = ["--schematic", &report(&good, "100")];
    let halved = esm2().with_tensor(DOWN, |tensor| tensor.map(Dtype::F16, f16::from_f32));
    halved.assert_refused_with(&pin, &[DOWN, "float16 here, float32 in"]);
    good.job().args(pin).assert().success();

    let text = good.read("model.schematics.txt");
    good.write("model.schematics.txt", &text[..text.len() / 2]);
    esm2().assert_refused_with(&pin, &["not a whole schematic report"]);
}

#[test]
fn changed_values_are_reported_with_their_size_and_pass() {
    let (good, tuned) =
        (esm2(), esm2().with_tensor(DOWN, |tensor| tensor.map(Dtype::F32, |value| value * 1.25)));
    let against = || {
        let mut command = tuned.validate();
        command.arg("--against").arg(good.folder());
        command
    };
    let changed = &json(&against().arg("--json").assert().success())["against"]["changed"];
    assert_eq!((changed.as_array().unwrap().len(), &changed[0]["tensor"]), (1, &json!(DOWN)));
    assert!((changed[0]["relative_change"].as_f64().unwrap() - 0.25).abs() < 1e-6);
    assert_prints(against().assert(), 0, &[&format!("{DOWN} by 2.50e-1")]);
}

#[test]
fn a_difference_in_the_schematic_fails_against_a_checkpoint_or_its_report() {
    let good = esm2();
    let other = esm2().with_tensors(|tensors| {
        tensors.insert("classifier.bias".into(), Tensor::filled(&[2], 1.0));
        tensors.remove("esm.contact_head.regression.bias");
        tensors.get_mut("esm.contact_head.regression.weight").unwrap().shape.reverse();
        tensors.get_mut(DOWN).unwrap().map(Dtype::F16, f16::from_f32);
    });
    other.verdict(0);
    for source in [good.folder().to_str().unwrap(), &report(&good, "100")] {
        let found = &json(&other.validate().args(["--json", "--against", source]).assert().code(1))
            ["against"];
        assert_eq!(found["added"], json!(["classifier.bias"]));
        assert_eq!(found["removed"], json!(["esm.contact_head.regression.bias"]));
        assert_eq!(found["reshaped"], json!(["esm.contact_head.regression.weight"]));
        assert_eq!(found["retyped"], json!([DOWN]));
    }
}

#[test]
fn tensors_are_compared_by_what_they_are_and_not_by_their_spelling() {
    // As transformers 4 saved a model, inside a wrapper.
    let older = esm2().with_tensors(|tensors| {
        let (name, frequencies) = tensors.remove_entry(&format!("esm.{FREQUENCIES}")).unwrap();
        tensors
            .extend(["0", "1", "2"].map(|layer| (name.replace('*', layer), frequencies.clone())));
        let tokens = tensors["esm.embeddings.word_embeddings.weight"].clone();
        tensors.insert("lm_head.decoder.weight".into(), tokens);
        tensors.insert("lm_head.decoder.bias".into(), tensors["lm_head.bias"].clone());
        for unused in ["position_ids", "position_embeddings.weight"] {
            tensors.insert(format!("esm.embeddings.{unused}"), Tensor::filled(&[4, 48], 1.0));
        }
    });
    let respell = |name: &str| name.replace(".gamma", ".weight").replace(".beta", ".bias");
    let older = older.renamed(|name| format!("module.{}", respell(name)));
    let compare = |ours: &Model, theirs: &str, code| {
        json(&ours.validate().args(["--json", "--against", theirs]).assert().code(code))["against"]
            .clone()
    };
    let newer = esm2();
    for (ours, theirs) in [(&older, &newer), (&newer, &older)] {
        assert_eq!(compare(ours, theirs.folder().to_str().unwrap(), 0)["changed"], json!([]));
        for limit in ["30", "100"] {
            compare(ours, &report(theirs, limit), 0);
        }
    }
    let norm = "esm.encoder.layer.0.LayerNorm.gamma";
    let tuned = newer.with_tensor(norm, |tensor| tensor.set_last(9.0));
    assert_eq!(compare(&tuned, older.folder().to_str().unwrap(), 0)["changed"][0]["tensor"], norm);
    // Computed frequencies give other vectors than stored ones.
    let computed =
        esm2().with_tensors(|tensors| tensors.retain(|name, _| !name.contains("inv_freq")));
    let removed = compare(&computed, older.folder().to_str().unwrap(), 1)["removed"].clone();
    assert_eq!(removed.as_array().unwrap().len(), 1);
}

#[test]
fn a_short_report_is_compared_as_far_as_it_goes_and_says_so() {
    let good = esm2();
    let against = ["--against", &report(&good, "30")];
    let total = read_tensors(&good.path(WEIGHTS)).len();
    let beyond = esm2().with_tensor(DOWN, |tensor| tensor.map(Dtype::F16, f16::from_f32));
    assert_prints(
        beyond.validate().args(against).assert(),
        0,
        &[&format!("the first 30 of {total} tensors")],
    );
    let longer = esm2().with_added("esm.pooler.dense.bias", Tensor::filled(&[48], 1.0));
    let counts = format!("{} tensors here, and {total} in", total + 1);
    assert_prints(longer.validate().args(against).assert(), 1, &[&counts]);
}

#[test]
fn the_archive_keeps_the_full_report() {
    let model = esm2();
    model.job().assert().success();
    let run = infer()
        .current_dir(model.folder())
        .args(["inspect", WEIGHTS, "--all", "--output", "-"])
        .assert();
    let kept = fs::read_dir(model.path("out.zspy/.infer")).unwrap().flatten();
    let mut kept = kept.filter_map(|entry| fs::read(entry.path()).ok());
    assert!(kept.any(|bytes| bytes == run.get_output().stdout));
}
