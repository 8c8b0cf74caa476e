//! What no command may destroy or pass off as whole: users' files, edits, and earlier work.

use std::{fs, io::Write, os::unix::fs::symlink, process::Stdio};

use serde_json::json;

use crate::support::{self, Scene, array, assert_says, fixture, infer};

fn finished() -> Scene {
    let scene = Scene::new(&["MKT", "GSH", "WW"]);
    scene.run("--layers 1 --chunk-rows 1").success();
    scene
}

fn edit(scene: &Scene, name: &str, from: &str, to: &str) {
    let text = fs::read_to_string(scene.path(name)).unwrap();
    assert!(text.contains(from), "{from} is not in {name}");
    fs::write(scene.path(name), text.replace(from, to)).unwrap();
}

#[test]
fn no_command_takes_a_damaged_archive_for_whole() {
    type Harm = fn(&Scene);
    let harms: [(&str, Harm); 4] = [
        ("manifest.json", |scene| {
            fs::write(scene.path("out.zspy/.infer/manifest.json"), "").unwrap()
        }),
        ("data/1.0", |scene| {
            fs::remove_file(scene.path("out.zspy/Experiments/mean_layer01/data/1.0")).unwrap();
        }),
        ("job.json", |scene| {
            edit(scene, "out.zspy/.infer/job.json", "\"proteins\": 3", "\"proteins\": 0")
        }),
        ("job.json", |scene| {
            edit(scene, "out.zspy/.infer/job.json", "\"proteins\": 3", "\"proteins\": 4")
        }),
    ];
    for (file, harm) in harms {
        let scene = finished();
        harm(&scene);
        for job in ["", "prepare", "--overwrite"] {
            let run = scene.run(&format!("{job} --layers 1 --chunk-rows 1"));
            assert_says(run, 1, &["is damaged", file, "--repair"]);
        }
        for command in ["info", "verify", "finish"] {
            assert_says(scene.tool(&format!("{command} out.zspy")), 1, &["is damaged", file]);
        }
        // The manifest's copy still vouches for every vector.
        if file != "manifest.json" {
            assert_says(scene.tool("export out.zspy out.npy"), 1, &["damaged", file]);
        }
    }
}

#[test]
fn a_repair_that_needs_no_job_leaves_the_archive_complete() {
    let scene = finished();
    let vectors = scene.pooled();
    fs::remove_file(scene.path("in.fasta")).unwrap();
    for key in [".infer/manifest.json", ".zattrs", "Sequences/id/.zarray"] {
        fs::remove_file(scene.output().join(key)).unwrap();
    }
    let repaired = support::json(&scene.tool("verify out.zspy --repair --json").success());
    assert_eq!((&repaired["repaired"], &repaired["complete"]), (&json!(true), &json!(true)));
    scene.tool("verify out.zspy").success();
    assert_eq!(scene.pooled(), vectors);
}

#[test]
fn a_piped_input_brings_back_what_a_purge_took() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("--chunk-rows 1 --shard 0/2").success();
    fs::remove_dir_all(scene.path("out.zspy.partial/Sequences/id")).unwrap();
    let mut job = infer();
    job.current_dir(scene.path("")).arg("--model").arg(fixture("models/esm2"));
    job.args("--input - --output out.zspy --device cpu --chunk-rows 1 --json".split(' '));
    let run = job.write_stdin(fs::read(scene.path("in.fasta")).unwrap()).assert().success();
    assert_eq!(support::json(&run)["tokens"], 5);
    assert_eq!(array::<String>(&scene.output(), "Sequences/id"), ["p0", "p1"]);
}

#[test]
fn overwrite_names_the_users_files_in_an_archive_and_deletes_nothing() {
    for (first, root) in [("", "out.zspy"), ("prepare", "out.zspy.partial")] {
        let scene = Scene::new(&["MKT"]);
        scene.run(first).success();
        let mine =
            ["notes.txt", "skipped.tsv", "Sequences/label/0", "inner.zspy/.zgroup", ".infer/mine"];
        for name in mine {
            let path = scene.path(root).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "mine").unwrap();
        }
        assert_says(scene.run("--overwrite --max-residues 2"), 2, &mine);
        assert_eq!(scene.files(), ["in.fasta", root]);
        assert!(mine.iter().all(|name| scene.path(root).join(name).exists()));
    }
}

#[test]
fn a_file_put_into_an_archive_while_its_replacement_runs_is_kept() {
    let scene = finished();
    scene.run("prepare --overwrite").success();
    fs::write(scene.path("out.zspy/notes.txt"), "mine").unwrap();
    assert_says(scene.run(""), 2, &["notes.txt"]);
    fs::rename(scene.path("out.zspy/notes.txt"), scene.path("notes.txt")).unwrap();
    scene.run("").success();
}

#[test]
fn another_jobs_blocks_stay_until_its_replacement_is_whole() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("--chunk-rows 1 --shard 0/2").success();
    assert_says(scene.run("prepare --overwrite --max-residues 2"), 0, &["is set aside"]);
    assert_says(scene.run("--chunk-rows 1 --overwrite"), 0, &["1 of 2 blocks are done"]);
    assert_eq!(scene.files(), ["in.fasta", "out.zspy"]);
}

#[test]
fn a_link_to_an_archive_stays_a_link() {
    let scene = finished();
    fs::create_dir(scene.path("far")).unwrap();
    fs::rename(scene.output(), scene.path("far/real.zspy")).unwrap();
    symlink("far/real.zspy", scene.output()).unwrap();
    scene.run("--overwrite --max-residues 2").success();
    fs::remove_file(scene.path("far/real.zspy/Sequences/id/0")).unwrap();
    assert_says(scene.tool("verify out.zspy/ --repair"), 0, &["far/real.zspy.partial"]);
    scene.run("--max-residues 2").success();
    assert!(scene.output().is_symlink());
    assert_eq!(scene.files(), ["far", "in.fasta", "out.zspy"]);
    assert_eq!(array::<i64>(&scene.path("far/real.zspy"), "Sequences/embedded_length"), [2, 2, 2]);
}

#[test]
fn a_named_output_is_replaced_only_if_it_is_empty_or_of_its_kind() {
    let scene = finished();
    support::copy_folder(&fixture("models/esm2"), &scene.path("model"));
    let commands = [
        ("export out.zspy", "x.npy"),
        ("export out.zspy", "x.parquet"),
        ("plot out.zspy", "x.html"),
        ("inspect model --output", "x.txt"),
        ("init --overwrite", "x.conf"),
    ];
    for (command, name) in commands {
        let (link, command) = (scene.path(name), format!("{command} {name}"));
        let file = scene.path(&format!("far-{name}"));
        symlink(&file, &link).unwrap();
        fs::write(&file, "my thesis").unwrap();
        assert_says(scene.tool(&command), 2, &[name, "it exists, and is not"]);
        assert_eq!(fs::read_to_string(&file).unwrap(), "my thesis");
        fs::write(&file, "").unwrap();
        scene.tool(&command).success();
        scene.tool(&command).success();
        assert!(link.is_symlink() && fs::metadata(&file).unwrap().len() > 0);
    }
}

#[test]
fn a_report_is_not_replaced_by_a_shorter_one_unasked() {
    let scene = Scene::new(&["MKT"]);
    support::copy_folder(&fixture("models/esm2"), &scene.path("model"));
    scene.tool("inspect model").success();
    scene.tool("inspect model --all").success();
    let report = || fs::read_to_string(scene.path("model/model.schematics.txt")).unwrap();
    assert_says(scene.tool("inspect model"), 2, &["lists 59 tensors", "--overwrite"]);
    assert!(report().contains("Showing first 59"));
    scene.tool("inspect model --overwrite").success();
    assert!(report().contains("Showing first 30"));
}

#[test]
fn the_precision_that_prepare_names_holds() {
    let scene = Scene::new(&["MKT"]);
    scene.run("prepare --device cuda --precision bf16").success();
    assert_says(scene.run(""), 2, &["bf16"]);
    assert_says(scene.run("--precision f32"), 2, &["run.precision was \"bf16\""]);
}

/// Enough records that printing their tokens fills a pipe, long before all are read.
#[test]
fn an_input_that_changes_while_it_is_read_is_refused() {
    let scene = Scene::new(&vec!["MKTAYIAKQRQISFVKSHFSRQ"; 40_000]);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_infer"));
    command.arg("tokenize").arg(scene.path("in.fasta"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let mut input = fs::File::options().write(true).open(scene.path("in.fasta")).unwrap();
    let modified = input.metadata().unwrap().modified().unwrap();
    input.write_all(b">q0").unwrap();
    input.set_modified(modified).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("in.fasta changed while it was read"));
}

#[test]
fn a_signal_that_also_ends_the_pipe_publishes_nothing() {
    let scene = Scene::new(&["MKT"]);
    for _ in 0..5 {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_infer"));
        command
            .current_dir(scene.path(""))
            .args(["prepare", "--model"])
            .arg(fixture("models/esm2"));
        command.args(["--input", "-", "--output", "out.zspy"]).stdin(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        // More than a pipe holds, so the job is reading once this returns.
        let records = ">a\nMKTAYIAKQR\n".repeat(10_000);
        child.stdin.as_mut().unwrap().write_all(records.as_bytes()).unwrap();
        let kill = format!("kill -s INT {}", child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        // Waiting closes the pipe.
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(!scene.path("out.zspy.partial").exists());
    }
}

#[test]
fn an_unfinished_twin_is_not_deleted_for_a_damaged_archive_or_one_of_another_precision() {
    let scene = finished();
    let vectors = scene.pooled();
    support::copy_folder(&scene.output(), &scene.path("out.zspy.partial"));
    fs::remove_file(scene.path("out.zspy/Experiments/mean_layer01/data/1.0")).unwrap();
    scene.tool("finish out.zspy.partial").success();
    scene.tool("verify out.zspy").success();
    assert_eq!(scene.pooled(), vectors);

    let job = "--layers 1 --chunk-rows 1";
    scene.run(&format!("prepare {job} --device cuda --precision bf16 --overwrite")).success();
    for entry in fs::read_dir(scene.path("out.zspy.partial/.infer")).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with("replace-") {
            assert!(fs::remove_dir(entry.path()).is_err(), "a copy would drop it");
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    assert_says(scene.tool("finish out.zspy.partial"), 1, &["lacks 3 of its 3 blocks"]);
    scene.run(job).success();
    assert_eq!(scene.files(), ["in.fasta", "out.zspy", "out.zspy.partial"]);
}

#[test]
fn an_unfinished_archive_beside_a_link_is_resumed_where_the_link_points() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("--chunk-rows 1 --shard 0/2").success();
    symlink("real.zspy", scene.output()).unwrap();
    assert_says(scene.run("--chunk-rows 1"), 0, &["1 of 2 blocks are done"]);
    assert_eq!(scene.files(), ["in.fasta", "out.zspy", "real.zspy"]);
}

#[test]
fn a_repair_keeps_every_edit_of_the_metadata() {
    let scene = finished();
    let signal = scene.path("out.zspy/Experiments/mean_layer01");
    // As HyperSpy leaves it, but for its own attributes, which are lost.
    fs::create_dir(signal.join("learning_results")).unwrap();
    fs::write(signal.join(".zattrs"), "").unwrap();
    let notes = r#"{"title": "mean_layer01", "notes": "mine"}"#;
    fs::write(signal.join("metadata/General/.zattrs"), notes).unwrap();
    // And as any other program does.
    fs::write(scene.path("out.zspy/Sequences/id/.zattrs"), notes).unwrap();
    assert_says(scene.tool("verify out.zspy"), 1, &["mean_layer01/.zattrs: it is garbled"]);
    scene.tool("verify out.zspy --repair").success();
    assert_says(scene.tool("verify out.zspy"), 0, &["metadata was edited"]);
    assert_eq!(fs::read_to_string(signal.join("metadata/General/.zattrs")).unwrap(), notes);
    let mut files = fs::read_dir(scene.path("out.zspy/Sequences/id")).unwrap();
    assert!(files.any(|file| fs::read(file.unwrap().path()).unwrap() == notes.as_bytes()));
}

#[test]
fn a_folder_of_another_name_is_not_taken_for_the_remains_of_an_archive() {
    let scene = Scene::new(&["MKT"]);
    fs::create_dir_all(scene.path("project/.infer")).unwrap();
    assert_says(scene.tool("verify project --repair"), 1, &["is not an archive"]);
}
