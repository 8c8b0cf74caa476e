//! Checkpoints as people have them: each works, or is refused with one cause and what to use.

use std::{fs, io::Write};

use serde_json::json;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{
    families::assert_matches_on_the_cpu,
    support::{assert_says, infer, json, stderr},
    weights::{Model, Tensor, WEIGHTS, assert_prints},
};

fn esm2() -> Model {
    Model::copy("esm2")
}

#[track_caller]
fn assert_one_cause(model: &Model, parts: &[&str]) {
    model.assert_refused(parts);
    let errors = model.verdict(1)["errors"].clone();
    assert_eq!(errors.as_array().unwrap().len(), 1, "{errors}");
}

#[test]
fn esm_c_loads_with_the_keys_that_its_published_config_has() {
    let model = Model::copy("esmc").with_config(json!({
        "auto_map": {
            "AutoConfig": "modeling_esmc_remote.EsmcConfig",
            "AutoModel": "modeling_esmc_remote.EsmcModel",
            "AutoModelForMaskedLM": "modeling_esmc_remote.EsmcForMaskedLM",
        },
        "d_model": 48, "n_heads": 3, "n_layers": 3, "expansion_ratio": 2.67, "scale_residue": true,
        "bos_token_id": null, "eos_token_id": [2], "rope_scaling": {"rope_type": "default"},
        "attn_implementation": "sdpa", "transformers_weights": "model.safetensors",
    }));
    assert_eq!(model.verdict(0)["warnings"], json!([]));
    assert_matches_on_the_cpu(model.folder(), "esmc");
    let own = Model::copy("esmc").with_config(json!({"auto_map": {"AutoModel": "own.Model"}}));
    assert_one_cause(&own, &["auto_map", "remove that key"]);
}

#[test]
fn an_added_token_is_an_error_if_a_sequence_can_hold_it() {
    let with_token = |file: &str, token: &str| {
        let model = Model::copy(if file == "tokenizer.json" { "esmc" } else { "esm2" });
        let text = match file {
            "added_tokens.json" => json!({token: 33}).to_string(),
            "tokenizer_config.json" => {
                let tokens = json!({"0": {"content": "<cls>"}, "33": {"content": token}});
                json!({"added_tokens_decoder": tokens}).to_string()
            }
            _ => String::from_utf8(model.read(file)).unwrap().replace(
                "\"added_tokens\":[",
                &format!("\"added_tokens\":[{},", json!({"id": 33, "content": token})),
            ),
        };
        model.write(file, text);
        model
    };
    for file in ["added_tokens.json", "tokenizer_config.json", "tokenizer.json"] {
        for token in ["J", "s", "*", "GGGGS", "A"] {
            assert_one_cause(
                &with_token(file, token),
                &[file, &format!("adds the token {token:?}")],
            );
        }
        assert_eq!(with_token(file, "<sep>").verdict(0)["warnings"], json!([]));
    }
    let model = resized();
    let vocabulary = String::from_utf8(model.read("vocab.txt")).unwrap();
    model.write("vocab.txt", format!("{vocabulary}\n<sep>")).verdict(0);
    assert_one_cause(
        model.write("vocab.txt", format!("{vocabulary}\nJ")),
        &["adds the token \"J\""],
    );
}

#[test]
fn a_tokenizers_settings_may_not_change_what_goes_into_a_sequence() {
    for file in ["tokenizer_config.json", "special_tokens_map.json"] {
        for (settings, cause) in [
            (json!({"eos_token": "<pad>"}), "eos_token is \"<pad>\""),
            (json!({"eos_token": null}), "eos_token is null"),
            (json!({"unk_token": {"content": "J"}}), "unk_token is \"J\""),
            (json!({"sep_token": "J"}), "adds the token \"J\""),
            (json!({"additional_special_tokens": ["J"]}), "adds the token \"J\""),
        ] {
            assert_one_cause(esm2().write(file, settings.to_string()), &[file, cause]);
        }
        let harmless = json!({
            "cls_token": {"content": "<cls>"}, "pad_token": "<eos>", "bos_token": null,
            "add_eos_token": true, "extra_special_tokens": {"chain_break_token": "|"},
        });
        esm2().write(file, harmless.to_string()).verdict(0);
    }
    esm2().with_config(json!({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})).verdict(0);
}

/// As `resize_token_embeddings` leaves it: the head's bias is still 33 long.
fn resized() -> Model {
    let grow = |table: &mut Tensor| {
        table.shape[0] += 1;
        table.bytes.extend(Tensor::filled(&[48], 0.5).bytes);
    };
    let model = esm2().with_config(json!({"vocab_size": 34}));
    model.with_tensor("esm.embeddings.word_embeddings.weight", grow)
}

#[test]
fn a_faulty_head_stops_only_the_check_that_uses_it() {
    let decoder = "lm_head.decoder.weight";
    let headless = Model::copy("esmc").with_tensors(|tensors| drop(tensors.remove(decoder)));
    for (model, family, tensor) in
        [(resized(), "esm2", "lm_head.bias"), (headless, "esmc", decoder)]
    {
        assert_matches_on_the_cpu(model.folder(), family);
        assert!(!stderr(&model.job().assert().success()).contains("warning"));
        assert_eq!(model.verdict(0)["warnings"][0]["tensor"], tensor);
        let run = infer().arg("validate").arg(model.folder()).assert();
        assert_prints(run, 1, &[tensor, "--no-canary"]);
    }
    let other_depth = Tensor::filled(&[1, 7], 1.0);
    let contacts =
        Model::copy("esm1b").with_added("esm.contact_head.regression.weight", other_depth);
    assert_matches_on_the_cpu(contacts.folder(), "esm1b");
}

#[test]
fn a_nan_in_a_head_fails_validation_and_is_a_warning_in_a_job() {
    let model = esm2().with_tensor("lm_head.dense.weight", |tensor| tensor.set_last(f32::NAN));
    assert_eq!(model.verdict(1)["errors"][0]["tensor"], "lm_head.dense.weight");
    assert_says(model.job().assert(), 0, &["warning: tensor lm_head.dense.weight holds NaN"]);
}

#[test]
fn a_token_classifier_of_esm_c_gives_no_warning() {
    let model = Model::copy("esmc").with_tensors(|tensors| {
        tensors.retain(|name, _| !name.starts_with("lm_head"));
        tensors.insert("score.weight".into(), Tensor::filled(&[2, 48], 1.0));
        tensors.insert("score.bias".into(), Tensor::filled(&[2], 0.0));
    });
    assert_eq!(model.verdict(0)["warnings"], json!([]));
    assert!(!stderr(&model.job().assert().success()).contains("warning"));
}

#[test]
fn one_prefix_on_every_name_changes_nothing() {
    let perplexity = |model: &Model| {
        json(&infer().arg("validate").arg(model.folder()).arg("--json").assert())["perplexity"]
            .as_f64()
    };
    for prefix in ["model.", "module.", "_orig_mod.", "backbone.", "module._orig_mod.", "my_esm."] {
        for family in ["esm2", "esmc"] {
            let model = Model::copy(family).renamed(|name| format!("{prefix}{name}"));
            assert_eq!(model.verdict(0)["warnings"], json!([]));
            assert_matches_on_the_cpu(model.folder(), family);
            assert_eq!(perplexity(&model).unwrap(), perplexity(&Model::copy(family)).unwrap());
        }
    }
    let bare = esm2().renamed(|name| name.replace("esm.", "backbone."));
    assert_matches_on_the_cpu(bare.folder(), "esm2");
    let extra = "module.esm.encoder.layer.0.gate.weight";
    let model = esm2().renamed(|name| format!("module.{name}"));
    assert_one_cause(&model.with_added(extra, Tensor::filled(&[2], 1.0)), &[extra, "unexpected"]);
}

#[test]
fn a_cause_of_many_faults_comes_first_or_alone() {
    let twins = esm2().with_tensors(|tensors| {
        for (name, tensor) in std::mem::take(tensors) {
            tensors.insert(format!("teacher.{name}"), tensor.clone());
            tensors.insert(format!("student.{name}"), tensor);
        }
    });
    assert_one_cause(&twins, &["several encoders", "student.esm.", "teacher.esm."]);
    assert_one_cause(&esm2().with_tensors(|tensors| tensors.clear()), &["has no tensors"]);
    let other_family = esm2();
    other_family.write(WEIGHTS, Model::copy("esmc").read(WEIGHTS));
    assert_one_cause(&other_family, &["holds no tensor of ESM-2"]);
    let unmerged = esm2()
        .renamed(|name| format!("base_model.model.{}", name.replace("query", "query.base_layer")))
        .with_added("base_model.model.esm.query.lora_A.default.weight", Tensor::filled(&[2], 1.0));
    assert_one_cause(&unmerged, &["LoRA weight", "merge_and_unload"]);
    for config in [json!({"num_hidden_layers": 6}), json!({"hidden_size": 96})] {
        let first = esm2().with_config(config).verdict(1)["errors"][0]["message"].to_string();
        assert!(first.contains("config.json does not belong to these weights"), "{first}");
    }
}

#[test]
fn another_form_of_a_model_is_refused_with_the_id_that_works() {
    for (kind, layers, width, parts) in [
        ("nv_esm", 33, 1280, ["NVIDIA", "use facebook/esm2_t33_650M_UR50D"]),
        ("fast_esm", 12, 480, ["Synthyra", "use facebook/esm2_t12_35M_UR50D"]),
        ("ESMplusplus", 36, 1152, ["Synthyra", "use biohub/ESMC-600M"]),
    ] {
        let config = json!({
            "model_type": kind, "num_hidden_layers": layers, "hidden_size": width,
            "auto_map": {"AutoModel": "own.Model"},
        });
        assert_one_cause(&esm2().with_config(config), &parts);
    }
    let saprot = esm2().with_config(json!({"vocab_size": 446, "mask_token_id": 4}));
    assert_one_cause(saprot.write("vocab.txt", "<cls>\nAp"), &["SaProt", "structure"]);

    for (name, part) in [
        ("esmc_600m", "biohub/ESMC-600M"),
        ("esm2-35M", "facebook/esm2_t12_35M_UR50D"),
        ("esm_msa1b_t12_100M_UR50S", "the MSA Transformer, which is not supported"),
        ("esm1_t34_670M_UR50S", "the original ESM-1, which is not supported"),
    ] {
        assert_prints(infer().args(["validate", name]).assert(), 1, &[part]);
    }
}

#[test]
fn a_file_of_fair_esm_is_refused_with_the_id_that_works() {
    const NAME: &str = "esm2_t30_150M_UR50D.pt";
    let model = esm2().without(WEIGHTS);
    let mut file = ZipWriter::new(fs::File::create(model.path(NAME)).unwrap());
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    file.start_file("archive/data.pkl", stored).unwrap();
    file.write_all(b"\x80\x02cargparse\nNamespace\nencoder.sentence_encoder.embed_tokens").unwrap();
    file.finish().unwrap();
    let assert_advised = |source| {
        let verdict = json(&infer().arg("validate").arg(source).arg("--json").assert().code(1));
        let [error] = &verdict["errors"].as_array().unwrap()[..] else { panic!("{verdict}") };
        let message = error["message"].as_str().unwrap();
        assert!(message.contains("fair-esm"), "{message}");
        assert!(message.ends_with("use facebook/esm2_t30_150M_UR50D"), "{message}");
    };
    assert_advised(model.path(NAME));
    let model = model.without("config.json");
    assert_advised(model.path(NAME));
    assert_advised(model.folder().into());
}

#[test]
fn a_flood_of_faults_is_counted_rather_than_printed() {
    for (start, code) in [("extra", 0), ("esm.encoder.extra", 1)] {
        let model = esm2().with_tensors(|tensors| {
            let names = (0..200_000).map(|number| format!("{start}.{number}"));
            tensors.extend(names.map(|name| (name, Tensor::filled(&[0], 0.0))));
            tensors.insert(format!("{start}.{}", "!".repeat(1 << 20)), Tensor::filled(&[0], 0.0));
        });
        for mut command in [model.validate(), model.job()] {
            let run = command.assert().code(code);
            let text = stderr(&run) + &String::from_utf8_lossy(&run.get_output().stdout);
            assert!(text.len() < 50_000 && text.contains("and 199"), "{}", text.len());
        }
    }
}

#[test]
fn a_config_may_be_large_but_not_without_bound() {
    let labels: serde_json::Map<_, _> =
        (0..100_000).map(|label| (format!("GO:{label:07}"), json!(label))).collect();
    esm2().with_config(json!({"label2id": labels})).verdict(0);
    let values = esm2().with_config(json!({"junk": vec![0; 500_000]}));
    assert_one_cause(&values, &["config.json", "over 500000 values"]);
    let bytes = esm2();
    assert_one_cause(bytes.write("config.json", " ".repeat(33 << 20)), &["over 32 MiB"]);
}

#[test]
fn a_report_spells_out_control_characters_and_still_serves_as_a_pin() {
    let model = esm2().with_added("a\u{1b}[2J\n02. b\u{9b}", Tensor::filled(&[2], 1.0));
    infer().arg("inspect").arg(model.folder()).arg("--all").assert().success();
    let report = String::from_utf8(model.read("model.schematics.txt")).unwrap();
    assert!(report.contains("01. a\\u{1b}[2J\\n02. b\\u{9b}\n"));
    assert!(!report.contains(|letter: char| letter.is_control() && letter != '\n'));
    model.validate().arg("--schematic").arg(model.path("model.schematics.txt")).assert().success();
    model.validate().arg("--against").arg(model.folder()).assert().success();
}
