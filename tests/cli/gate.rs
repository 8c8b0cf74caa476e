//! Faulty checkpoints are refused with their cause named, by `validate` and by a job alike.

use std::fs;

use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::json;

use crate::{
    support::{assert_says, fixture},
    weights::{INDEX, Model, SHARDS, Tensor, WEIGHTS, with_header},
};

const QUERY: &str = "esm.encoder.layer.1.attention.self.query.weight";
const FREQUENCIES: &str = "esm.encoder.layer.*.attention.self.rotary_embeddings.inv_freq";

fn esm2() -> Model {
    Model::copy("esm2")
}

#[test]
fn a_wrong_file_is_called_what_it_is() {
    let pytorch = fs::read(fixture("esm2.bin")).unwrap();
    let files: [(&[u8], &[&str]); 9] = [
        (
            b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
            &["Git LFS pointer", "git lfs pull"],
        ),
        (b"\n<!DOCTYPE html><html>Sign in</html>", &["HTML page"]),
        (&pytorch, &["zip archive", "pytorch_model.bin"]),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", &["pickle", "save_pretrained"]),
        (b"", &["is empty"]),
        (&[0; 1000], &["begins with zeros"]),
        (b"Entry not found", &["text that begins \"Entry not found\""]),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03", &["gzip"]),
        (b"\xff\xff\xff\xff\0\0\0\0{}", &["4294967295 bytes"]),
    ];
    for (bytes, parts) in files {
        esm2().write(WEIGHTS, bytes).assert_refused(&[parts, &[WEIGHTS]].concat());
    }
}

#[test]
fn a_file_of_the_wrong_length_is_refused_with_both_lengths() {
    let whole = esm2().read(WEIGHTS);
    for (length, cause) in [(whole.len() - 1, "cut short"), (whole.len() + 7, "trailing bytes")] {
        let mut bytes = whole.clone();
        bytes.resize(length, 1);
        let lengths = format!("{} bytes were expected, and {length} were found", whole.len());
        esm2().write(WEIGHTS, bytes).assert_refused(&[cause, &lengths]);
    }
    esm2().write(WEIGHTS, &whole[..100]).assert_refused(&["cut short", "100 were found"]);
}

#[test]
fn a_repeated_name_and_overlapping_tensors_are_refused() {
    let model = esm2();
    let whole = model.read(WEIGHTS);
    let twice = with_header(&whole, |header| {
        header.replace("1.attention.self.key.w", "1.attention.self.query.w")
    });
    model.write(WEIGHTS, twice).assert_refused(&[QUERY, "listed twice"]);
    let entry = r#"{"pooler.dense.bias":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},"#;
    let overlapping = with_header(&whole, |header| header.replacen('{', entry, 1));
    model.write(WEIGHTS, overlapping).assert_refused(&["pooler.dense.bias", "overlap"]);
}

#[test]
fn every_finding_is_listed_with_its_check_and_tensor() {
    let model = esm2().with_tensors(|tensors| {
        let name = |part| format!("esm.encoder.layer.0.{part}");
        tensors.remove(&name("attention.self.key.bias"));
        tensors.get_mut(&name("intermediate.dense.weight")).unwrap().shape.reverse();
        tensors.get_mut(&name("output.dense.bias")).unwrap().dtype = Dtype::I32;
        tensors.insert(name("gate.weight"), Tensor::filled(&[2], 1.0));
        tensors.get_mut(QUERY).unwrap().set_last(f32::NAN);
    });
    let verdict = model.verdict(1);
    let errors = verdict["errors"].as_array().unwrap().iter();
    let found: Vec<_> = errors.map(|error| json!([error["check"], error["tensor"]])).collect();
    let expected = json!([
        ["schematic", "esm.encoder.layer.0.attention.self.key.bias"],
        ["schematic", "esm.encoder.layer.0.intermediate.dense.weight"],
        ["schematic", "esm.encoder.layer.0.output.dense.bias"],
        ["schematic", "esm.encoder.layer.0.gate.weight"],
        ["values", QUERY],
    ]);
    assert_eq!(json!(found), expected);
    assert_eq!(verdict["passed"], false);
    model.assert_refused(&[
        "is missing",
        "(48, 96), and config.json implies (96, 48)",
        "int32",
        "unexpected",
    ]);
}

#[test]
fn what_would_give_another_models_vectors_is_refused() {
    for name in [
        "esm.encoder.layer.1.attention.self.query.lora_A.weight",
        "base_model.model.esm.encoder.layer.1.output.dense.lora_B.default.weight",
        "esm.embeddings.layer_norm.weight",
        "esm.encoder.layer.3.attention.self.rotary_embeddings.inv_freq",
        "teacher.encoder.layer.0.output.dense.bias",
    ] {
        esm2().with_added(name, Tensor::filled(&[48], 1.0)).assert_refused(&[name, "unexpected"]);
    }
    let both_spellings =
        esm2().with_added("esm.encoder.layer.0.LayerNorm.weight", Tensor::filled(&[48], 1.0));
    both_spellings.assert_refused(&["layer.0.LayerNorm.gamma is unexpected"]);
    esm2().with_config(json!({"num_hidden_layers": 2})).assert_refused(&["layer.2.", "unexpected"]);
    // Only the rotary frequencies and the contact head show the number of heads.
    let one_head = Model::copy("esm1b").with_config(json!({"num_attention_heads": 1}));
    one_head.assert_refused(&["contact_head", "(1, 4), and config.json implies (1, 2)"]);
    esm2().with_config(json!({"num_attention_heads": 6})).assert_refused(&[FREQUENCIES, "(4,)"]);
    let learned = Model::copy("esm1v").with_added(FREQUENCIES, Tensor::filled(&[8], 1.0));
    learned.assert_refused(&[FREQUENCIES, "unexpected"]);
    let bias = "esmc.layers.0.self_attn.q_proj.bias";
    Model::copy("esmc").with_added(bias, Tensor::filled(&[48], 1.0)).assert_refused(&[bias]);
}

#[test]
fn one_bad_value_is_found_in_every_stored_type() {
    let faults = [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "infinity"), (-65_536.0, "overflows f16")];
    for (value, cause) in faults {
        let planted = || esm2().with_tensor(QUERY, |tensor| tensor.set_last(value));
        planted().assert_refused(&[QUERY, cause]);
        planted()
            .with_tensor(QUERY, |tensor| tensor.map(Dtype::BF16, bf16::from_f32))
            .assert_refused(&[QUERY, cause]);
        let cause = if value.is_nan() { "NaN" } else { "infinity" };
        planted()
            .with_tensor(QUERY, |tensor| tensor.map(Dtype::F16, f16::from_f32))
            .assert_refused(&[QUERY, cause]);
    }
    esm2().with_tensor(QUERY, |tensor| tensor.set_last(65_504.0)).verdict(0);
}

#[test]
fn a_nan_is_found_wherever_it_lies_about_a_megabyte_boundary() {
    let model = esm2().with_added("classifier.weight", Tensor::filled(&[300_000], 1.0));
    for padding in 0..4 {
        let mut bytes =
            with_header(&model.read(WEIGHTS), |header| header.to_owned() + &" ".repeat(padding));
        let damaged = esm2();
        damaged.write(WEIGHTS, &bytes).verdict(0);
        // The last value that starts before the boundary.
        let place = (1 << 20) - 4 + padding;
        bytes[place..place + 4].copy_from_slice(&f32::NAN.to_le_bytes());
        assert_eq!(
            damaged.write(WEIGHTS, bytes).verdict(1)["errors"][0]["tensor"],
            "classifier.weight"
        );
    }
}

#[test]
fn a_download_that_was_never_filled_in_is_refused() {
    let model = esm2();
    let mut bytes = model.read(WEIGHTS);
    let half = bytes.len() / 2;
    bytes[half..].fill(0);
    model.write(WEIGHTS, bytes).assert_refused(&["layer.2.output.dense.weight is all zeros"]);
}

#[test]
fn a_hole_inside_a_matrix_is_warned_of() {
    let model = esm2().with_config(json!({"intermediate_size": 1024})).with_tensors(|tensors| {
        for tensor in tensors.values_mut().filter(|tensor| tensor.shape.contains(&96)) {
            let widen = |&side: &usize| if side == 96 { 1024 } else { side };
            *tensor = Tensor::filled(&tensor.shape.iter().map(widen).collect::<Vec<_>>(), 0.1);
        }
    });
    assert_eq!(model.verdict(0)["warnings"], json!([]));
    let name = "esm.encoder.layer.1.output.dense.weight";
    let model = model.with_tensor(name, |tensor| tensor.bytes[50_000..150_000].fill(0));
    assert_eq!(model.verdict(0)["warnings"][0]["tensor"], name);
}

#[test]
fn rotary_frequencies_must_be_positive_and_agree() {
    esm2()
        .with_tensor(FREQUENCIES, |tensor| tensor.set_last(0.0))
        .assert_refused(&[FREQUENCIES, "zero"]);
    let other = FREQUENCIES.replace('*', "2");
    esm2().with_added(&other, Tensor::filled(&[8], 0.5)).assert_refused(&[&other, "differs"]);
}

#[test]
fn another_vocabulary_is_refused() {
    let model = esm2();
    let swapped = String::from_utf8(model.read("vocab.txt")).unwrap().replace("L\nA", "A\nL");
    model.write("vocab.txt", swapped).assert_refused(&["vocab.txt", r#"token 4 is "A", not "L""#]);
    let model = Model::copy("esmc");
    let other =
        String::from_utf8(model.read("tokenizer.json")).unwrap().replace("\"W\":", "\"J\":");
    model.write("tokenizer.json", other).assert_refused(&["tokenizer.json", "token 22"]);
}

#[test]
fn shards_must_be_present_inside_the_folder_and_as_indexed() {
    esm2().sharded().without(SHARDS[1]).assert_refused(&[SHARDS[1]]);
    let model = esm2().sharded();
    let index = String::from_utf8(model.read(INDEX)).unwrap();
    let other = esm2().sharded();
    let beside = format!("../{}/{}", other.folder().file_name().unwrap().display(), SHARDS[1]);
    for outside in [&beside, other.path(SHARDS[1]).to_str().unwrap()] {
        model
            .write(INDEX, index.replace(SHARDS[1], outside))
            .assert_refused(&["outside its folder"]);
    }
    model
        .write(INDEX, index.replacen(SHARDS[0], SHARDS[1], 1))
        .assert_refused(&["is missing from"]);
    model
        .write(INDEX, index)
        .write(SHARDS[1], model.read(SHARDS[0]))
        .assert_refused(&["listed twice"]);
}

#[test]
fn a_pytorch_file_with_a_flipped_bit_or_cut_short_is_refused() {
    let model = Model::pytorch();
    let whole = model.read("pytorch_model.bin");
    // In the pickle, and in a tensor.
    for place in [500, whole.len() / 2] {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        model.write("pytorch_model.bin", bytes).assert_refused(&["fails its checksum"]);
    }
    model
        .write("pytorch_model.bin", &whole[..100_000])
        .assert_refused(&["cut short", "100000 bytes"]);
    model
        .write("pytorch_model.bin", esm2().read(WEIGHTS))
        .assert_refused(&["is a safetensors file"]);
}

#[test]
fn other_models_are_refused_by_name() {
    const SUPPORTED: &str = "ESM-2, ESM-1b, ESM-1v and ESM C";
    for (config, name) in [
        (json!({"model_type": "bert"}), "BERT"),
        (json!({"model_type": "t5"}), "T5"),
        (json!({"model_type": "llama"}), "\"llama\""),
        (json!({"model_type": "esm", "is_folding_model": true}), "ESMFold"),
        (json!({"model_type": "esmfold2"}), "ESMFold"),
        (json!({"model_type": "esm", "vocab_size": 35, "mask_token_id": 33}), "original ESM-1"),
        (json!({"model_type": "esm3"}), "ESM3"),
        (json!({}), "ESM3"),
        (json!({"model_type": "esmc", "d_model": 960, "n_layers": 30}), "biohub/ESMC-300M"),
    ] {
        esm2().write("config.json", config.to_string()).assert_refused(&[name, SUPPORTED]);
    }
    for (tensor, name) in [
        ("esmc.transformer.blocks.0.attn.out_proj.weight", "ESM C in an older layout"),
        ("transformer.blocks.0.geom_attn.proj.weight", "ESM3"),
        ("layers.0.self_attn.bias_k", "original ESM-1"),
        ("encoder.sentence_encoder.layers.0.self_attn_layer_norm.bias", "fair-esm"),
    ] {
        let model = Model::copy("esmc").renamed(|name| name.replace("esmc.norm.weight", tensor));
        model.assert_refused(&[name, SUPPORTED]);
    }
}

#[test]
fn options_that_are_not_implemented_are_refused_and_not_ignored() {
    let esm = json!({
        "position_embedding_type": "relative_key", "hidden_act": "gelu_new", "is_decoder": true,
        "is_causal": true, "add_cross_attention": true, "head_dim": 8, "pad_token_id": 0,
        "mask_token_id": 4, "pruned_heads": {"0": [1]}, "quantization_config": {"bits": 8},
        "auto_map": {"AutoModel": "own.Model"}, "rope_scaling": {"factor": 2}, "vocab_list": ["A"],
        "num_attention_heads": 0, "num_hidden_layers": 1_000_000_000_000_u64, "hidden_size": 50,
        "layer_norm_eps": -1, "token_dropout": "yes", "vocab_size": 20, "intermediate_size": null,
    });
    let esm_c = json!({
        "attention_bias": true, "mlp_bias": true, "hidden_act": "gelu", "num_key_value_heads": 1,
        "rope_parameters": {"rope_type": "yarn"}, "rope_theta": 500.0, "layer_norm_eps": 1e-6,
        "token_dropout": true, "partial_rotary_factor": 0.5,
    });
    for (family, options) in [("esm2", esm), ("esmc", esm_c)] {
        for (key, value) in options.as_object().unwrap() {
            Model::copy(family)
                .with_config(json!({key: value}))
                .assert_refused(&["config.json", key]);
        }
    }
}

#[test]
fn a_model_that_is_not_there_is_explained() {
    esm2().without("config.json").assert_refused(&["config.json is missing"]);
    esm2().without(WEIGHTS).assert_refused(&["has no weights"]);
    let model = esm2().without(WEIGHTS);
    std::os::unix::fs::symlink("../../blobs/0123", model.path(WEIGHTS)).unwrap();
    model.assert_refused(&["is a link to ../../blobs/0123"]);
    assert_says(esm2().validate().args(["--revision", "main"]).assert(), 2, &["--sha256"]);
}
