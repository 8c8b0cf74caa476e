//! LoRA adapters that peft saved, against the vectors that peft gave with them.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    families::assert_matches_on_the_cpu,
    support::{assert_says, fixture, infer, json},
    weights::{Model, Tensor, Tensors, WEIGHTS, assert_prints, read_tensors, serialize},
};

pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
const QUERY: &str = "base_model.model.esm.encoder.layer.1.attention.self.query";

/// The adapter for `family` alone, with the keys of `changes` set in its config.
pub(crate) fn adapter(family: &str, changes: Value) -> Model {
    Model::copy(&format!("{family}_lora")).with_keys(ADAPTER_CONFIG, changes)
}

/// The same, beside the model.
pub(crate) fn tuned(family: &str, changes: Value) -> Model {
    let (model, adapter) = (Model::copy(family), adapter(family, changes));
    for name in [ADAPTER_CONFIG, ADAPTER_WEIGHTS] {
        model.write(name, adapter.read(name));
    }
    model
}

fn edited(edit: impl FnOnce(&mut Tensors)) -> Model {
    let model = tuned("esm2", json!({}));
    let mut tensors = read_tensors(&model.path(ADAPTER_WEIGHTS));
    edit(&mut tensors);
    model.write(ADAPTER_WEIGHTS, serialize(&tensors));
    model
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[test]
fn an_adapter_matches_peft_beside_its_weights_and_alone() {
    for family in ["esm2", "esmc"] {
        let expected = format!("{family}_lora");
        // A folder's own weights win over the named base.
        let beside = tuned(family, json!({"base_model_name_or_path": "lab/absent"}));
        assert_eq!(beside.verdict(0)["warnings"], json!([]));
        for name in ["", WEIGHTS, ADAPTER_WEIGHTS] {
            assert_matches_on_the_cpu(&beside.path(name), &expected);
        }
        let base = fixture(&format!("models/{family}"));
        let alone = adapter(family, json!({"base_model_name_or_path": base}));
        assert_matches_on_the_cpu(alone.folder(), &expected);
    }
}

#[test]
fn an_adapter_fits_a_base_that_spells_its_names_otherwise() {
    let model = tuned("esm2", json!({})).renamed(|name| name.replace("esm.", "backbone."));
    assert_matches_on_the_cpu(model.sharded().folder(), "esm2_lora");
}

#[test]
fn the_perplexity_is_that_of_the_adapted_model() {
    let expected = read_tensors(&fixture("expected/esmc_lora.safetensors"))["perplexity"].values();
    let model = tuned("esmc", json!({}));
    let verdict = json(&infer().arg("validate").arg(model.folder()).arg("--json").assert());
    let ratio = verdict["perplexity"].as_f64().unwrap() / f64::from(expected[0]);
    assert!((ratio - 1.0).abs() < 1e-4, "{ratio}");
}

#[test]
fn other_kinds_are_refused_by_name() {
    for (changes, name) in [
        (json!({"peft_type": "IA3"}), "IA3"),
        (json!({"peft_type": "ADALORA"}), "ADALORA"),
        (json!({"use_dora": true}), "DoRA"),
        (json!({"lora_bias": true}), "lora_bias"),
        (json!({"init_lora_weights": "pissa_niter_4"}), "pissa"),
        (json!({"layer_replication": [[0, 2], [1, 3]]}), "replicated layers"),
        (json!({"trainable_token_indices": [4]}), "trainable tokens"),
        (json!({"use_next_years_idea": true}), "use_next_years_idea"),
    ] {
        let model = tuned("esm2", changes);
        model.assert_refused(&[name, "merge_and_unload"]);
        assert_eq!(model.verdict(1)["errors"].as_array().unwrap().len(), 1);
    }
    tuned("esm2", json!({"use_next_years_idea": null})).verdict(0);
    tuned("esm2", json!({"r": "four"})).assert_refused(&["r cannot be \"four\""]);
    tuned("esm2", json!({"target_modules": "(query"}))
        .assert_refused(&["target_modules", "pattern"]);
}

#[test]
fn an_adapter_that_would_not_be_used_in_full_is_refused() {
    let (a, b) = (format!("{QUERY}.lora_A.weight"), format!("{QUERY}.lora_B.weight"));
    edited(|tensors| drop(tensors.remove(&b))).assert_refused(&[&b, "is missing"]);
    edited(|tensors| tensors.retain(|name, _| !name.starts_with(QUERY)))
        .assert_refused(&[&a, "is missing"]);
    edited(|tensors| tensors.retain(|name, _| name.contains("classifier")))
        .assert_refused(&["changes no part of the encoder"]);
    for stray in [
        a.replace("layer.1", "layer.3"),
        format!("{QUERY}.lora_magnitude_vector"),
        format!("{QUERY}.lora_A.other.weight"),
        "base_model.model.projection.weight".into(),
    ] {
        edited(|tensors| drop(tensors.insert(stray.clone(), Tensor::filled(&[4, 48], 1.0))))
            .assert_refused(&[&stray, "would not be used"]);
    }
    for changes in [
        json!({"target_modules": ["value"]}),
        json!({"target_modules": ".*\\.(?!1)\\d\\..*query"}),
        json!({"exclude_modules": ["query"]}),
        json!({"layers_to_transform": 0}),
    ] {
        tuned("esm2", changes).assert_refused(&[&a, "does not target"]);
    }
    for (changes, missing) in [
        (json!({"modules_to_save": ["emb_layer_norm_after"]}), "emb_layer_norm_after.bias"),
        (json!({"modules_to_save": ["word_embeddings"]}), "word_embeddings.weight"),
        (json!({"bias": "all"}), "layer.0.attention.self.key.bias"),
        (json!({"bias": "lora_only"}), "layer.0.attention.self.query.bias"),
    ] {
        tuned("esm2", changes).assert_refused(&[&format!("{missing} is missing from the adapter")]);
    }
    tuned("esm2", json!({"r": 5})).assert_refused(&[&a, "(4, 48)", "(5, 48)"]);
    let other_base = adapter("esm2", json!({"base_model_name_or_path": fixture("models/esm1v")}));
    other_base.assert_refused(&[&a, "(4, 32)"]);
    let other_family = adapter("esm2", json!({"base_model_name_or_path": fixture("models/esmc")}));
    other_family.assert_refused(&["no part of the encoder of ESM C"]);
}

#[test]
fn a_head_of_the_users_own_is_left_out() {
    let head = "base_model.model.regressor.weight";
    let model = edited(|tensors| drop(tensors.insert(head.into(), Tensor::filled(&[1, 48], 1.0))));
    let model =
        model.with_keys(ADAPTER_CONFIG, json!({"modules_to_save": ["classifier", "regressor"]}));
    assert_matches_on_the_cpu(model.folder(), "esm2_lora");
}

#[test]
fn a_damaged_adapter_is_refused() {
    let b = format!("{QUERY}.lora_B.weight");
    edited(|tensors| tensors.get_mut(&b).unwrap().set_last(f32::NAN)).assert_refused(&[&b, "NaN"]);
    tuned("esm2", json!({"lora_alpha": 1e9})).assert_refused(&["overflows f16 once the adapter"]);
    let model = tuned("esm2", json!({}));
    model.write(ADAPTER_WEIGHTS, &model.read(ADAPTER_WEIGHTS)[..9000]);
    model.assert_refused(&[ADAPTER_WEIGHTS, "cut short"]);
    assert_eq!(model.verdict(1)["sha256"], Value::Null);
    model.without(ADAPTER_WEIGHTS).assert_refused(&["and no adapter_model.safetensors"]);
    let untrained = edited(|tensors| tensors.get_mut(&b).unwrap().bytes.fill(0));
    assert_eq!(untrained.verdict(0)["warnings"][0]["tensor"], b);
}

#[test]
fn an_adapter_without_a_usable_base_gets_that_one_cause() {
    let nested = tuned("esm2", json!({}));
    for (base, cause) in [
        (json!(null), "names no base model"),
        (json!("/scratch/me/base"), "base model /scratch/me/base cannot be found"),
        (json!(nested.folder()), "has an adapter of its own"),
    ] {
        let model = adapter("esm2", json!({"base_model_name_or_path": base}));
        model.assert_refused(&[cause]);
        assert_eq!(model.verdict(1)["errors"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_config_beside_an_adapter_that_is_not_its_bases_is_warned_of() {
    let alone =
        tuned("esm2", json!({"base_model_name_or_path": fixture("models/esm2")})).without(WEIGHTS);
    assert_eq!(alone.verdict(0)["warnings"], json!([]));
    let other = alone.with_config(json!({"token_dropout": false}));
    assert_prints(
        other.validate().assert(),
        0,
        &["warning", "config.json beside the adapter differs"],
    );
}

#[test]
fn an_adapter_that_is_not_applied_is_warned_of() {
    let model = tuned("esm2", json!({}));
    fs::rename(model.path(WEIGHTS), model.path("merged.safetensors")).unwrap();
    assert_matches_on_the_cpu(&model.path("merged.safetensors"), "esm2");
    let run =
        infer().args(["validate", "--no-canary"]).arg(model.path("merged.safetensors")).assert();
    assert_prints(run, 0, &["warning", "is not applied"]);
    let model = tuned("esm2", json!({})).without(ADAPTER_CONFIG);
    assert_says(model.job().assert(), 0, &["warning", "is not applied"]);
}

#[test]
fn the_hash_and_its_pin_cover_the_weights_and_both_files_of_the_adapter() {
    let model = tuned("esm2", json!({}));
    let joined = |hashes: [&str; 2]| sha256(hashes.join("\n") + "\n");
    let [of_config, of_matrices, of_weights] =
        [ADAPTER_CONFIG, ADAPTER_WEIGHTS, WEIGHTS].map(|name| sha256(model.read(name)));
    let of_adapter = joined([&of_config, &of_matrices]);
    let whole = joined([&of_weights, &of_adapter]);
    let verdict = model.verdict(0);
    assert_eq!([&verdict["sha256"], &verdict["adapter"]["sha256"]], [&whole, &of_adapter]);
    model.assert_refused_with(&["--sha256", &of_weights], &["without their adapter", &whole]);
    tuned("esm2", json!({"lora_alpha": 1})).assert_refused_with(&["--sha256", &whole], &[&whole]);
    Model::copy("esm2").assert_refused_with(&["--sha256", &whole], &[&whole]);
    model.job().args(["--sha256", &whole]).assert().success();
}

#[test]
fn the_adapter_is_part_of_the_job_and_of_its_provenance() {
    let model = tuned("esm2", json!({}));
    let hash = model.verdict(0)["adapter"]["sha256"].clone();
    model.job().assert().success();
    let metadata = "out.zspy/.zmetadata";
    assert!(String::from_utf8(model.read(metadata)).unwrap().contains(hash.as_str().unwrap()));
    model.job().assert().success();
    let model = model.with_keys(ADAPTER_CONFIG, json!({"lora_alpha": 1}));
    assert_says(model.job().assert(), 2, &["different job", "adapter"]);
    let model = model.without(ADAPTER_CONFIG).without(ADAPTER_WEIGHTS);
    assert_says(model.job().assert(), 2, &["different job", "adapter"]);
}

#[test]
fn a_comparison_sees_the_weights_with_the_adapter_applied() {
    let (model, base) = (tuned("esm2", json!({})), Model::copy("esm2"));
    let changed = |ours: &Model, theirs: &Model| {
        let run = ours.validate().arg("--json").arg("--against").arg(theirs.folder()).assert();
        let changes = json(&run.success())["against"]["changed"].as_array().unwrap().clone();
        changes.iter().map(|change| change["tensor"].to_string()).collect::<Vec<_>>()
    };
    let names = changed(&model, &base);
    // Queries, values and three other linears in each of three blocks.
    assert_eq!(names.len(), 15);
    assert!(names.iter().all(|name| name.contains(".weight") && !name.contains("key")));
    assert_eq!(changed(&base, &model), names);
    assert_eq!(changed(&model, &model), [""; 0]);
}
