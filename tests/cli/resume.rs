//! The real binary, killed, sharded, damaged and repaired.

use std::{
    fs,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::support::{self, Scene, array, assert_says, fixture, protein};

/// Thirty blocks, and three per-residue chunks whose edges fall inside blocks and proteins.
const JOB: &str = "--chunk-rows 5 --per-residue --layers 1 --batch-tokens 200 --threads 1";

fn scene() -> Scene {
    Scene::new(&(0..150).map(|seed| protein(seed, 30 + seed as usize % 61)).collect::<Vec<_>>())
}

fn arrays(scene: &Scene) -> [Vec<f32>; 2] {
    scene.tool("verify out.zspy").success();
    [scene.pooled(), array(&scene.output(), "residues.zspy/Experiments/layer01/data")]
}

fn single_run() -> [Vec<f32>; 2] {
    let scene = scene();
    scene.run(JOB).success();
    arrays(&scene)
}

fn spawn(scene: &Scene, flags: &str) -> Child {
    scene.process(&format!("{JOB} {flags}")).stderr(Stdio::piped()).spawn().unwrap()
}

fn blocks_done(scene: &Scene) -> usize {
    let folders =
        fs::read_dir(scene.path("out.zspy.partial/.infer")).into_iter().flatten().flatten();
    folders.filter_map(|folder| fs::read_dir(folder.path().join("blocks")).ok()).flatten().count()
}

/// Sends `signal` to a job as soon as it has recorded one more block.
fn interrupt(scene: &Scene, flags: &str, signal: &str) -> std::process::Output {
    let (before, start) = (blocks_done(scene), Instant::now());
    let child = spawn(scene, flags);
    while blocks_done(scene) == before {
        assert!(start.elapsed() < Duration::from_secs(120), "no block was recorded");
        thread::sleep(Duration::from_millis(1));
    }
    let kill = format!("kill -s {signal} {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    child.wait_with_output().unwrap()
}

/// Enough work that a signal arrives long before the end.
fn long_scene() -> Scene {
    Scene::new(&(0..1500).map(|seed| protein(seed, 60)).collect::<Vec<_>>())
}

#[test]
fn seeded_kills_change_nothing() {
    let start = Instant::now();
    let (expected, duration) = (single_run(), start.elapsed());
    let (mut random, mut kills) = (fastrand::Rng::with_seed(6), 0);
    while kills < 20 {
        let scene = scene();
        for attempt in 1.. {
            let mut child = spawn(&scene, "");
            thread::sleep(duration.mul_f64(random.f64() * f64::from(attempt) / 12.0));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            if scene.output().exists() {
                break;
            }
            assert_eq!(status.code(), None, "the job ended by itself, with no archive");
            kills += 1;
        }
        assert_eq!(arrays(&scene), expected);
        scene.run(JOB).success();
        assert_eq!(scene.files(), ["in.fasta", "out.zspy"]);
    }
}

#[test]
fn a_signal_stops_the_job_and_keeps_its_blocks() {
    let scene = long_scene();
    for (signal, number) in [("INT", 2), ("TERM", 15), ("USR1", signal_hook::consts::SIGUSR1)] {
        let stopped = interrupt(&scene, "", signal);
        assert_eq!(stopped.status.code(), Some(128 + number));
        assert!(String::from_utf8_lossy(&stopped.stderr).contains("Finished blocks are kept"));
    }
    let done = blocks_done(&scene);
    let info = support::json(&scene.tool("info out.zspy --json").success());
    assert_eq!((&info["complete"], &info["blocks_done"]), (&json!(false), &json!(done)));
    assert_says(scene.run(JOB), 0, &[&format!("Resuming: {done} of 300 blocks are done")]);
    scene.tool("verify out.zspy").success();
}

#[test]
fn three_shards_at_once_give_the_arrays_of_one_run() {
    let scene = scene();
    for shard in [0, 1, 2].map(|index| spawn(&scene, &format!("--shard {index}/3"))) {
        let ended = shard.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
    assert_eq!(arrays(&scene), single_run());
    assert_eq!(scene.files(), ["in.fasta", "out.zspy"]);
}

#[test]
fn shards_in_turn_with_one_killed_give_the_arrays_of_one_run() {
    let scene = scene();
    let second = scene.run(&format!("{JOB} --shard 2/3"));
    assert_says(second, 0, &["This shard is done", "lacks 20 of its 30 blocks: 0-1, 3-4,"]);
    interrupt(&scene, "--shard 0/3", "KILL");
    assert_says(scene.tool("finish out.zspy"), 1, &["lacks", "Run the job again"]);
    assert_says(scene.tool("verify out.zspy"), 1, &["not finished"]);
    // Any other number of shards can take over.
    scene.run(&format!("{JOB} --shard 1/2")).success();
    assert!(!scene.output().exists());
    scene.run(&format!("{JOB} --shard 0/2")).success();
    assert_eq!(arrays(&scene), single_run());
    assert_says(scene.tool("finish out.zspy"), 0, &["out.zspy is complete"]);
}

#[test]
fn a_full_disk_is_exit_3_and_keeps_what_was_done() {
    let scene = scene();
    let job = scene.process(JOB);
    // Pooled chunks fit under this limit on a file's size, and per-residue ones do not.
    let mut limited = assert_cmd::Command::new("sh");
    limited.args(["-c", "ulimit -f 128; exec \"$@\"", "sh"]).arg(job.get_program());
    limited.args(job.get_args()).current_dir(scene.path(""));
    assert_says(limited.assert(), 3, &["cannot write", "out.zspy.partial"]);
    assert!(blocks_done(&scene) > 0);
    scene.run(JOB).success();
    assert_eq!(arrays(&scene), single_run());
}

#[test]
fn a_finished_job_does_nothing_even_after_its_files_have_moved() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("").success();
    fs::rename(scene.path("in.fasta"), scene.path("moved.fasta")).unwrap();
    fs::rename(scene.output(), scene.path("moved.zspy")).unwrap();
    let mut moved = support::infer();
    moved.current_dir(scene.path("")).arg("--model").arg(fixture("models/esm2"));
    moved.args("--input moved.fasta --output moved.zspy --device cpu --threads 3 --batch-tokens 9 --overwrite --json".split(' '));
    let summary = support::json(&moved.assert().success());
    assert_eq!((&summary["tokens"], &summary["complete"]), (&json!(0), &json!(true)));
}

#[test]
fn a_different_job_is_refused_with_what_changed() {
    for first in ["prepare", ""] {
        let scene = Scene::new(&["MKT", "GSH"]);
        scene.run(first).success();
        let changed = scene.run("--max-residues 50 --pooling max");
        assert_says(
            changed,
            2,
            &["input.max_residues was 400 and is now 50", "output.pooling", "--overwrite"],
        );
        let mut other_model = scene.command("");
        assert_says(
            other_model.arg("--model").arg(fixture("models/esmc")).assert(),
            2,
            &["weights"],
        );

        // The same size and the same modification time.
        let input = scene.path("in.fasta");
        let modified = fs::metadata(&input).unwrap().modified().unwrap();
        support::write_fasta(&input, &["MKT", "GSW"]);
        fs::File::open(&input).unwrap().set_modified(modified).unwrap();
        assert_says(scene.run(""), 2, &["the input's records differ", "--overwrite"]);
        scene.run("--overwrite").success();
        assert_eq!(array::<String>(&scene.output(), "Sequences/sequence"), ["MKT", "GSW"]);
        assert_eq!(scene.files(), ["in.fasta", "out.zspy"]);
    }
}

#[test]
fn the_old_archive_stays_until_the_shards_of_its_replacement_are_done() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("").success();
    let old = scene.pooled();
    fs::write(scene.path("bad.fasta"), ">x\nMK:T\n").unwrap();
    scene.run("--overwrite --input bad.fasta").code(1);
    scene.run("prepare --overwrite --max-residues 2 --chunk-rows 1").success();
    scene.run("--max-residues 2 --chunk-rows 1 --shard 0/2").success();
    assert_says(scene.tool("finish out.zspy"), 1, &["lacks 1 of its 2 blocks: 1."]);
    assert_eq!(scene.pooled(), old);
    scene.run("--max-residues 2 --chunk-rows 1 --shard 1/2").success();
    assert_eq!(array::<i64>(&scene.output(), "Sequences/embedded_length"), [2, 2]);
}

fn flip_last_byte(scene: &Scene, key: &str) {
    let mut bytes = fs::read(scene.path(key)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(scene.path(key), bytes).unwrap();
}

#[test]
fn verify_names_the_damage_and_a_repair_computes_only_those_blocks() {
    let scene = scene();
    scene.run(JOB).success();
    let expected = arrays(&scene);
    flip_last_byte(&scene, "out.zspy/Experiments/mean_layer01/data/3.0");
    fs::remove_file(scene.path("out.zspy/Experiments/mean_layer01/data/29.0")).unwrap();
    fs::write(scene.path("out.zspy/residues.zspy/Experiments/layer01/data/0.0"), "short").unwrap();
    fs::write(scene.path("out.zspy/.zmetadata"), "{}").unwrap();
    let parts = [
        "3.0 (block 3): its checksum differs",
        "29.0 (block 29): it is missing",
        "0.0 (block 0): it has 5 bytes",
        ".zmetadata",
        "--repair",
    ];
    assert_says(scene.tool("verify out.zspy"), 1, &parts);
    let archive = esm_infer::Archive::open(scene.output()).unwrap();
    assert!(archive.vectors("mean_layer01", 15..16).unwrap_err().to_string().contains("3.0"));

    scene.tool("verify out.zspy --repair").success();
    assert_eq!(scene.files(), ["in.fasta", "out.zspy.partial"]);
    assert_says(scene.run(JOB), 0, &["27 of 30 blocks are done"]);
    assert_eq!(arrays(&scene), expected);
}

#[test]
fn damage_to_what_ingest_wrote_is_named_and_costs_no_vector() {
    let scene = Scene::new(&["MKT", "GSH"]);
    scene.run("--layers 1").success();
    let axis = scene.path("out.zspy/Experiments/mean_layer01/axis-0/.zattrs");
    fs::write(&axis, fs::read_to_string(&axis).unwrap().replace("\"size\": 2", "\"size\": 3"))
        .unwrap();
    flip_last_byte(&scene, "out.zspy/Sequences/id/0");
    let parts = ["the axis has size 3, and its array 2", "Sequences/id/0", "Run the job again"];
    assert_says(scene.tool("verify out.zspy --repair"), 0, &parts);
    assert_says(scene.tool("finish out.zspy"), 1, &["Sequences/id/0", "Run the job again"]);
    assert_eq!(support::json(&scene.run("--layers 1 --json").success())["tokens"], 0);
    scene.tool("verify out.zspy").success();
    assert_eq!(array::<String>(&scene.output(), "Sequences/id"), ["p0", "p1"]);
}

#[test]
fn shards_that_start_at_once_mend_a_purged_archive() {
    let scene = scene();
    scene.run(&format!("{JOB} --shard 0/4")).success();
    fs::remove_dir_all(scene.path("out.zspy.partial/Sequences")).unwrap();
    fs::remove_file(scene.path("out.zspy.partial/.infer/job.json")).unwrap();
    for shard in [1, 2, 3].map(|index| spawn(&scene, &format!("--shard {index}/4"))) {
        let ended = shard.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
    assert_eq!(arrays(&scene), single_run());
}

#[test]
fn a_repair_keeps_a_copy_of_metadata_that_someone_may_have_edited() {
    let edits: [fn(String) -> String; 2] =
        [|text| text.replace("mean_layer03", "MY_OWN_TITLE"), |text| text + " a note, cut short"];
    for edit in edits {
        let scene = Scene::new(&["MKTAYIAK"]);
        scene.run("").success();
        let folder = scene.output().join("Experiments/mean_layer03/metadata/General");
        let original = std::fs::read_to_string(folder.join(".zattrs")).unwrap();
        let edited = edit(original.clone());
        assert_ne!(edited, original);
        std::fs::write(folder.join(".zattrs"), &edited).unwrap();
        scene.tool("verify out.zspy --repair").success();
        scene.run("").success();
        let mut files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        assert!(files.any(|file| std::fs::read_to_string(file).is_ok_and(|text| text == edited)));
    }
}
