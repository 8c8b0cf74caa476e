//! What a job writes, prints and refuses.

use std::fs;

use serde_json::{Value, json};

use crate::support::{self, Scene, array, assert_says, fixture, infer, protein, stderr};

fn read_json(scene: &Scene, key: &str) -> Value {
    serde_json::from_slice(&fs::read(scene.output().join(key)).unwrap()).unwrap()
}

#[test]
fn the_archive_lists_every_sequence_in_order_with_its_lengths() {
    let scene = Scene::new(&["MKTAYIAKQR", "G", "PEPTIDE"]);
    let summary = support::json(&scene.run("--max-residues 7 --json").success());
    let output = &scene.output();
    assert_eq!(array::<String>(output, "Sequences/id"), ["p0", "p1", "p2"]);
    assert_eq!(array::<String>(output, "Sequences/description")[2], "protein 2");
    assert_eq!(array::<String>(output, "Sequences/sequence"), ["MKTAYIAKQR", "G", "PEPTIDE"]);
    assert_eq!(array::<i64>(output, "Sequences/length"), [10, 1, 7]);
    assert_eq!(array::<i64>(output, "Sequences/embedded_length"), [7, 1, 7]);
    assert_eq!(array::<i64>(output, "Sequences/offset"), [0, 7, 8]);
    for (name, value) in [
        ("sequences", json!(3)),
        ("skipped", json!(0)),
        ("truncated", json!(1)),
        ("residues_dropped", json!(3)),
        ("tokens", json!(9 + 3 + 9)),
        ("device", json!("cpu")),
        ("precision", json!("f32")),
    ] {
        assert_eq!(summary[name], value, "{name}");
    }
    assert_eq!(scene.files(), ["in.fasta", "out.zspy"]);
}

#[test]
fn sequences_stay_in_order_across_their_chunks() {
    let sequences: Vec<_> = (0..8200).map(|seed| protein(seed, 1 + seed as usize % 3)).collect();
    let scene = Scene::new(&sequences);
    scene.run("--layers 0 --pooling max --chunk-rows 3000").success();
    assert_eq!(array::<String>(&scene.output(), "Sequences/sequence"), sequences);
    let vectors = array::<f32>(&scene.output(), "Experiments/max_layer00/data");
    let rows: Vec<_> = vectors.chunks(vectors.len() / 8200).collect();
    let first_like =
        |row: usize| sequences.iter().position(|other| *other == sequences[row]).unwrap();
    assert!(
        (8190..8200).all(|row| rows[row] == rows[first_like(row)] && rows[row] != rows[row - 1])
    );
}

#[test]
fn a_vector_has_equal_bits_whatever_its_batch_mates_the_budget_and_the_threads() {
    let sequences: Vec<_> = [1, 70, 33, 16, 99, 5].map(|length| protein(7, length)).into();
    let vectors = |sequences: &[String], flags: &str| {
        let scene = Scene::new(sequences);
        scene.run(flags).success();
        scene.pooled()
    };
    let alone: Vec<_> = sequences.chunks(1).flat_map(|one| vectors(one, "--threads 1")).collect();
    for flags in
        ["--threads 2", "--batch-tokens 1", "--batch-tokens 130 --threads 7 --chunk-rows 4"]
    {
        assert_eq!(vectors(&sequences, flags), alone, "{flags}");
    }
}

#[test]
fn repeats_are_computed_once_in_a_block_and_stored_for_each_record() {
    let scene = Scene::new(&["MKT", "GSHM", "MKT", "MKT", "MKT"]);
    let summary = support::json(&scene.run("--chunk-rows 4 --json").success());
    assert_eq!((&summary["tokens"], &summary["repeats"]), (&json!(5 + 6 + 5), &json!(2)));
    let once = scene.pooled();
    let summary = support::json(&scene.run("--per-residue --overwrite --json").success());
    assert_eq!(summary["tokens"], 4 * 5 + 6);
    assert_eq!(scene.pooled(), once);
}

#[test]
fn long_sequences_are_skipped_or_refused_as_asked() {
    let scene = Scene::new(&["MKT", "MKTAY", "GS"]);
    let refused = scene.run("--max-residues 4 --long error");
    assert_says(refused, 1, &["in.fasta, line 3, p1: 5 residues", "--long window"]);
    assert_says(scene.run("--max-residues 1 --long skip"), 1, &["all 3 records were skipped"]);
    assert_eq!(scene.files(), ["in.fasta"]);

    assert_says(scene.run("--max-residues 4 --long skip"), 0, &["Records skipped: 1"]);
    assert_eq!(array::<i64>(&scene.output(), "Sequences/record"), [0, 2]);
    let skipped = fs::read_to_string(scene.output().join("skipped.tsv")).unwrap();
    assert_eq!(skipped, "record\tfile\tline\tid\tcause\n1\tin.fasta\t3\tp1\t5 residues, over 4\n");
}

#[test]
fn a_skipped_records_id_stays_text() {
    let scene = Scene::new(&["MKT"]);
    fs::write(scene.path("in.fasta"), ">=HYPERLINK(\"x\")\nMK:T\n>good\nMKT\n").unwrap();
    scene.run("--on-invalid skip").success();
    let skipped = fs::read_to_string(scene.output().join("skipped.tsv")).unwrap();
    assert!(skipped.contains("\t\"'=HYPERLINK(\"\"x\"\")\"\t"), "{skipped}");
}

#[test]
fn a_protein_as_long_as_titin_gets_a_row_for_each_residue() {
    let scene = Scene::new(&[protein(1, 35_000)]);
    scene
        .run("--long window --max-residues 40 --window-overlap 4 --per-residue --layers 1")
        .success();
    let rows = array::<f32>(&scene.output(), "residues.zspy/Experiments/layer01/data");
    let mean = array::<f32>(&scene.output(), "Experiments/mean_layer01/data");
    assert_eq!(rows.len(), 35_000 * mean.len());
    for (feature, &found) in mean.iter().enumerate() {
        let sum: f64 = rows[feature..].iter().step_by(mean.len()).map(|&x| f64::from(x)).sum();
        assert!((sum / 35_000.0 - f64::from(found)).abs() < 1e-5);
    }
}

#[test]
fn each_type_and_compression_stores_the_same_vectors() {
    let scene = Scene::new(&["MKTAYIAKQR", "GSH"]);
    scene.run("").success();
    let (expected, key) = (scene.pooled(), format!("{}/.zarray", scene.pooled_path()));
    for (compression, name) in
        [("lz4", json!("lz4")), ("none", Value::Null), ("zstd", json!("zstd"))]
    {
        scene.run(&format!("--overwrite --compression {compression}")).success();
        assert_eq!(read_json(&scene, &key)["compressor"]["cname"], name);
        assert_eq!(scene.pooled(), expected);
    }
    scene.run("--overwrite --dtype f16").success();
    let rounded: Vec<_> = expected.into_iter().map(half::f16::from_f32).collect();
    assert_eq!(array::<half::f16>(&scene.output(), &scene.pooled_path()), rounded);
}

/// A copy of the tiny model with some tensors multiplied.
fn scaled_model(scene: &Scene, factor: f64, names: &[&str]) {
    let (source, target) = (fixture("models/esm2"), scene.path("scaled"));
    fs::create_dir(&target).unwrap();
    fs::copy(source.join("config.json"), target.join("config.json")).unwrap();
    let device = &candle_core::Device::Cpu;
    let mut tensors =
        candle_core::safetensors::load(source.join("model.safetensors"), device).unwrap();
    for (_, tensor) in
        tensors.iter_mut().filter(|(name, _)| names.iter().any(|part| name.contains(part)))
    {
        *tensor = (&*tensor * factor).unwrap();
    }
    candle_core::safetensors::save(&tensors, target.join("model.safetensors")).unwrap();
}

#[test]
fn a_value_that_f16_cannot_hold_is_an_error() {
    let scene = Scene::new(&["MKTAYIAKQR"]);
    scaled_model(
        &scene,
        3000.0,
        &["layer.0.intermediate.dense.weight", "layer.0.output.dense.weight"],
    );
    let run = scene.run("--model scaled --layers 1 --dtype f16");
    assert_says(run, 1, &["mean_layer01", "f16 cannot hold", "--dtype f32"]);
    assert!(!scene.output().exists());
    scene.run("--model scaled --layers 1 --dtype f32 --overwrite").success();
}

#[test]
fn settings_that_the_model_cannot_meet_are_refused_before_anything_is_written() {
    let scene = Scene::new(&["MKT"]);
    assert_says(
        scene.run("--layers=-1,40"),
        2,
        &["output.layers: there is no layer 40", "layers are 0 to"],
    );
    assert_says(scene.run("--layers=-40"), 2, &["there is no layer -40"]);
    let mut learned = scene.command("--max-residues 1023");
    assert_says(
        learned.arg("--model").arg(fixture("models/esm1b")).assert(),
        2,
        &["--long window"],
    );
    assert_eq!(scene.files(), ["in.fasta"]);
    assert_says(
        scene.run("--max-residues 1023"),
        0,
        &["warning:", "not trained on more than 1022"],
    );
}

#[test]
fn a_folder_that_is_no_archive_is_never_replaced() {
    let scene = Scene::new(&["MKT"]);
    fs::create_dir(scene.output()).unwrap();
    fs::write(scene.output().join("thesis.txt"), "mine").unwrap();
    assert_says(
        scene.run("--overwrite"),
        1,
        &["out.zspy", "not an archive that this program wrote"],
    );
    assert!(scene.output().join("thesis.txt").exists());
}

#[test]
fn a_pipe_is_read_and_missing_folders_are_made() {
    let scene = Scene::new(&["MKT"]);
    let mut command = infer();
    command.current_dir(scene.path("")).arg("--model").arg(fixture("models/esm2"));
    command.args("--device cpu --input - --output a/b/out.zspy --quiet".split(' '));
    assert_eq!(stderr(&command.write_stdin(">x\nMKT\n").assert().success()), "");
    assert_eq!(array::<String>(&scene.path("a/b/out.zspy"), "Sequences/id"), ["x"]);
    command.write_stdin(">x\nMKT\n").assert().success();
    assert_says(command.write_stdin(">x\nMKV\n").assert(), 2, &["the input's records differ"]);
    command.arg("--overwrite").write_stdin(">y\nMKV\n").assert().success();
    assert_eq!(array::<String>(&scene.path("a/b/out.zspy"), "Sequences/id"), ["y"]);
}

#[test]
fn prepare_reports_the_work_and_a_run_starts_from_it() {
    let scene = Scene::new(&["MKTAYIAKQR", "GS"]);
    let parts = ["2 sequences of 2 to 10 residues", "drops 2 (16.7%) residues", "Up to 14 tokens"];
    assert_says(scene.run("prepare --max-residues 8 --device cuda"), 0, &parts);
    assert_eq!(scene.files(), ["in.fasta", "out.zspy.partial"]);
    let header = fs::read(scene.path("out.zspy.partial/.infer/job.json")).unwrap();
    scene.run("--max-residues 8").success();
    assert_eq!(fs::read(scene.output().join(".infer/job.json")).unwrap(), header);
}

#[test]
fn info_says_what_an_archive_holds_and_how_it_was_made() {
    let scene = Scene::new(&["MKTAYIAKQR", "GS"]);
    scene.run("--layers 1 --pooling cls --per-residue --max-residues 8").success();
    let info = support::json(&scene.tool("info out.zspy/ --json").success());
    let weights = fs::read(fixture("models/esm2/model.safetensors")).unwrap();
    assert_eq!(info["sha256"], hex::encode(<sha2::Sha256 as sha2::Digest>::digest(weights)));
    assert_eq!(info["signals"][0]["name"], "cls_layer01");
    assert_eq!(info["signals"][1]["shape"][0], 10);
    assert_eq!(info["settings"]["input"]["max_residues"], 8);
    assert_eq!((&info["complete"], &info["truncated"]), (&json!(true), &json!(1)));
    let text = scene.tool("info out.zspy").success().get_output().stdout.clone();
    assert!(String::from_utf8(text).unwrap().contains("cls_layer01: 2 proteins"));
    assert_says(scene.tool("info other.zspy"), 1, &["there is no archive at other.zspy"]);
}

#[test]
fn a_later_layout_is_refused_by_name() {
    let scene = Scene::new(&["MKT"]);
    scene.run("").success();
    fs::write(scene.output().join(".infer/job.json"), r#"{"layout_version": 99}"#).unwrap();
    assert_says(scene.tool("info out.zspy"), 1, &["layout version 99", "upgrade"]);
}

/// The fixture is never written again: it stands for the archives that users already have.
#[test]
fn an_archive_of_layout_version_1_opens_whole() {
    let path = fixture("archives/layout1.zspy");
    infer().arg("verify").arg(&path).assert().success();
    infer().arg("info").arg(&path).assert().success();
    let archive = esm_infer::Archive::open(&path).unwrap();
    assert_eq!(archive.ids(0..archive.proteins()).unwrap(), ["a", "b", "c"]);
    assert_eq!(archive.signals(), ["mean_layer01", "layer01"]);
    let pooled = array::<f32>(&path, "Experiments/mean_layer01/data");
    assert_eq!(archive.vectors("mean_layer01", 0..3).unwrap(), pooled);
    // The last protein has one residue, the fourteenth.
    assert_eq!(archive.vectors("layer01", 13..14).unwrap(), pooled[2 * archive.width()..]);
}

#[test]
fn the_job_of_layout_version_1_is_still_done() {
    let scene = Scene::new(&["MKT"]);
    support::copy_folder(&fixture("archives/layout1.zspy"), &scene.output());
    fs::write(scene.path("in.fasta"), support::LAYOUT_1_INPUT).unwrap();
    let job = support::LAYOUT_1_JOB;
    let summary = support::json(&scene.run(&format!("{job} --json")).success());
    assert_eq!((&summary["complete"], &summary["tokens"]), (&json!(true), &json!(0)));
    let other = scene.run(&format!("{job} --max-residues 9"));
    assert_says(other, 2, &["different job:\n  input.max_residues was 8 and is now 9\nChoose"]);
}

#[test]
fn the_library_runs_a_job() {
    let scene = Scene::new(&["MKT", "GSH"]);
    let model = fixture("models/esm2");
    let toml = format!(
        "model.source = {model:?}\ninput.fasta = 'in.fasta'\noutput.path = 'out.zspy'\nrun.device = 'cpu'"
    );
    fs::write(scene.path("esm.toml"), toml).unwrap();
    let summary = esm_infer::Job::from_file(scene.path("esm.toml")).unwrap().run().unwrap();
    assert_eq!((summary.complete, summary.sequences, summary.tokens), (true, 2, 10));
    let archive = esm_infer::Archive::open(scene.output()).unwrap();
    assert_eq!(archive.vectors(&archive.signals()[0], 0..2).unwrap(), scene.pooled());
    assert_eq!(archive.ids(1..3).unwrap_err().kind(), esm_infer::ErrorKind::Usage);
}
