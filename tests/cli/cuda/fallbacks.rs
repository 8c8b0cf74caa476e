//! The ladder: each rung answers a fault that is planted in the PTX or in cuBLASLt.

use assert_cmd::{Command, assert::Assert};

use super::{Job, accuracy::F16_LIMIT};
use crate::support::{array, assert_says, json, stderr};

const WIDTH: usize = 48;

const WRONG_FLASH: &str = "flash_attention: ex2.approx.ftz.f32 => abs.f32";

fn edit(edit: &str) -> [(&str, &str); 1] {
    [("CUDA_SIM_EDIT", edit)]
}

/// On a machine with two releases of cuBLASLt.
fn products(rules: &str) -> [(&str, &str); 2] {
    [("CUDA_SIM_PRODUCTS", rules), ("CUDA_SIM_DRIVER", "13000")]
}

fn faulty(job: &Job, faults: &[(&str, &str)]) -> Command {
    let mut command = job.on("cuda");
    command.envs(faults.iter().copied());
    command
}

fn take_vectors(job: &Job) -> Vec<f32> {
    let vectors = array(&job.path("out.zspy"), "Experiments/mean_layer03/data");
    std::fs::remove_dir_all(job.path("out.zspy")).unwrap();
    vectors
}

fn rungs(run: &Assert) -> Vec<String> {
    let summary = json(run);
    let fallbacks = summary["fallbacks"].as_array().unwrap().iter();
    fallbacks.map(|taken| taken["fallback"].as_str().unwrap().into()).collect()
}

/// Runs a job despite `faults`. It must give the CPU's vectors, warn of each rung even when it is
/// quiet, and upload what a sound job does. Returns the rungs, and what it said.
#[track_caller]
fn survive(faults: &[(&str, &str)], flags: &[&str]) -> (Vec<String>, String) {
    let job = Job::new(5);
    job.on("cpu").assert().success();
    let expected = take_vectors(&job);

    let run = faulty(&job, faults).arg("--quiet").args(flags).assert().success();
    let found = take_vectors(&job);
    let length = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
    for (found, expected) in found.chunks(WIDTH).zip(expected.chunks(WIDTH)) {
        let difference = length(&mut found.iter().zip(expected).map(|(a, b)| a - b));
        assert!(difference <= F16_LIMIT as f32 * length(&mut expected.iter().copied()));
    }
    assert_eq!((found.len(), json(&run)["device"].as_str()), (5 * WIDTH, Some("cuda:0")));

    // Weights alone go up from pinned memory and are waited for: four matrices in each of 3 layers.
    let calls = job.calls(0);
    let is_wait = |call: &&String| *call == "cuStreamSynchronize" || *call == "cuEventRecord";
    let uploads = (0..calls.len()).filter(|&index| calls[index] == "(pinned upload)");
    let weights =
        uploads.filter(|&index| calls[index..].iter().find(is_wait).unwrap().contains("Sync"));
    assert_eq!(weights.count(), 12);

    let (rungs, said) = (rungs(&run), stderr(&run));
    assert_eq!(said.matches("warning: cuda:0").count(), rungs.len(), "{said}");
    (rungs, said)
}

#[test]
fn a_sound_gpu_takes_no_rung() {
    assert_eq!(survive(&[], &[]), (vec![], String::new()));
}

#[test]
fn flash_attention_with_wrong_numbers_gives_way_to_plain() {
    let (rungs, said) = survive(&edit(WRONG_FLASH), &[]);
    assert_eq!(rungs, ["plain_attention"]);
    assert!(
        said.contains("failed at attention") && said.contains("Trying plain attention"),
        "{said}"
    );
}

#[test]
fn flash_attention_that_does_not_compile_gives_way_to_plain_and_shows_the_log() {
    let (rungs, said) = survive(&edit("flash_attention: bar.sync => bar.snyc"), &[]);
    assert_eq!(rungs, ["plain_attention"]);
    assert!(
        said.contains("compile the kernel flash_attention_f16") && said.contains("snyc"),
        "{said}"
    );
}

#[test]
fn a_branch_that_fails_in_any_way_is_added_in_the_norm() {
    for rule in ["wrong:mixed", "error:adds", "unsupported:adds", "no-plan:mixed"] {
        assert_eq!(survive(&products(rule), &[]).0, ["residual_in_norm"], "{rule}");
    }
}

#[test]
fn a_fault_that_only_a_full_batch_meets_is_found() {
    let (rungs, said) = survive(&products("wrong:adds:above=100"), &[]);
    assert_eq!(rungs, ["residual_in_norm"]);
    assert!(said.contains("the attention branch"), "{said}");
}

#[test]
fn a_bad_algorithm_gives_way_to_the_next() {
    for rule in ["wrong:candidates=1", "error:candidates=1"] {
        let (rungs, _) = survive(&products(rule), &["--residual", "linear"]);
        assert_eq!(rungs, ["next_algorithm"; 4], "{rule}");
    }
}

#[test]
fn an_algorithm_that_refuses_a_batch_has_a_substitute_which_is_no_bad_one() {
    for rule in ["unsupported:other-parity", "unsupported:candidates=2"] {
        assert_eq!(survive(&products(rule), &[]).0, ["substitute_algorithm"], "{rule}");
    }
    let faults = products("wrong:candidates=1,unsupported:other-parity");
    let (rungs, _) = survive(&faults, &["--residual", "linear"]);
    assert_eq!(rungs[3..], ["next_algorithm", "substitute_algorithm"]);
}

#[test]
fn a_fault_that_needs_two_batches_in_flight_is_found_and_flash_attention_is_not_lost_to_it() {
    assert_eq!(
        survive(&products("wrong:adds:busy"), &["--attention", "flash"]).0,
        ["residual_in_norm"]
    );
    let job = Job::new(5);
    let run = faulty(&job, &products("one-row:candidates=1:busy")).assert().success();
    assert_eq!(
        rungs(&run),
        ["plain_attention", "residual_in_norm", "next_algorithm", "flash_attention_again"]
    );
    assert_says(run, 0, &["two batches in flight", "Trying flash attention again"]);
    let last_attention = job.calls(0).into_iter().rfind(|call| call.contains("_attention_"));
    assert!(last_attention.unwrap().starts_with("flash"));
}

#[test]
fn one_wrong_row_anywhere_in_a_full_batch_is_found() {
    // No sequence that is watched step by step holds that row, and `cls` does not see it.
    let flags = ["--pooling", "cls", "--attention", "flash"];
    let run =
        faulty(&Job::new(60), &products("one-row:adds:above=1000")).args(flags).assert().success();
    assert_eq!(rungs(&run), ["residual_in_norm"]);
    assert_says(run, 0, &["two batches in flight"]);
}

#[test]
fn a_bad_epilogue_gives_way_to_a_separate_bias() {
    let each_linear = ["next_algorithm", "next_algorithm", "next_algorithm", "separate_bias"];
    let (rungs, _) = survive(&products("wrong:bias"), &["--residual", "linear"]);
    assert_eq!(rungs, each_linear.repeat(4));
    let (rungs, _) = survive(&products("no-plan:bias"), &[]);
    assert_eq!(rungs, ["separate_bias", "residual_in_norm", "separate_bias"]);
}

#[test]
fn a_bad_cublaslt_gives_way_to_the_next_one_found() {
    for rule in ["wrong:release=13", "error:release=13"] {
        let (rungs, said) = survive(&products(rule), &[]);
        assert_eq!(rungs[6..], ["next_algorithm", "next_cublaslt"], "{rule}");
        assert!(said.contains("Trying cuBLASLt 12.0.0"), "{said}");
    }
}

#[test]
fn a_cublaslt_that_does_not_know_the_gpu_is_passed_over() {
    for rule in ["arch-create:release=13", "arch-plan:release=13"] {
        let (rungs, said) = survive(&products(rule), &[]);
        assert_eq!(rungs, ["next_cublaslt"]);
        assert!(said.contains("does not know the GPU"), "{said}");
    }
}

#[test]
fn several_faults_take_several_rungs_and_the_summary_lists_them() {
    let faults = [edit(WRONG_FLASH)[0], products("error:adds")[0]];
    assert_eq!(survive(&faults, &[]).0, ["plain_attention", "residual_in_norm"]);
    let run = faulty(&Job::new(1), &faults).assert();
    assert_says(run, 0, &["plain_attention on cuda:0, residual_in_norm on cuda:0"]);
}

#[test]
fn each_gpu_takes_its_own_rungs() {
    let faults = [("CUDA_SIM_DEVICES", "2"), ("CUDA_SIM_PRODUCTS", "wrong:adds:gpu=1")];
    let summary = json(&faulty(&Job::new(3), &faults).assert().success());
    assert_eq!(summary["fallbacks"].as_array().unwrap().len(), 1);
    assert_eq!(summary["fallbacks"][0]["device"], "cuda:1");
}

#[test]
fn any_other_fault_in_16_bits_stops_the_job_and_names_f32() {
    let (wrong_norm, wrong_products) =
        (edit("norm_f32_f16: sub.f32 => add.f32"), products("wrong:16-bit"));
    for faults in [&wrong_norm[..], &wrong_products] {
        let job = Job::new(2);
        assert_says(faulty(&job, faults).assert(), 3, &["start-up check", "--precision f32"]);
        assert!(!job.path("out.zspy").exists());
        assert!(survive(faults, &["--precision", "f32"]).0.is_empty());
    }
}

#[test]
fn a_sticky_error_stops_the_job_and_names_the_flag_that_avoids_its_kernel() {
    for planted in
        ["flash_attention: cvta.to.global.u64 => not.b64", "flash_attention: ret; => trap;"]
    {
        let faults = [edit(planted)[0], ("CUDA_SIM_FAULT", "sticky-addresses")];
        let run = faulty(&Job::new(2), &faults).assert();
        assert!(!stderr(&run).contains("Trying"));
        assert_says(run, 3, &["failed at attention", "CUDA error 7", "--attention plain"]);
        assert!(survive(&faults, &["--attention", "plain"]).0.is_empty());
    }
}

#[test]
fn a_choice_by_hand_is_kept_and_never_undone() {
    let job = Job::new(2);
    job.on("cuda").args(["--attention", "plain", "--residual", "norm"]).assert().success();
    let calls = job.calls(0);
    assert!(
        calls.contains(&"add_norm_f16".into()) && calls.contains(&"plain_attention_f16".into())
    );
    assert!(!calls.iter().any(|call| call.starts_with("flash")));

    let run = faulty(&Job::new(2), &edit(WRONG_FLASH)).args(["--attention", "flash"]).assert();
    assert_says(run, 3, &["failed at attention", "--attention plain"]);
    let run = faulty(&Job::new(2), &products("wrong:adds")).args(["--residual", "linear"]).assert();
    assert_says(run, 3, &["the attention branch", "--residual norm"]);
    let run = Job::new(2).on("cuda").args(["--attention", "flash", "--precision", "f32"]).assert();
    assert_says(run, 2, &["flash attention cannot run here", "not in f32"]);
}

#[test]
fn timings_cover_each_algorithm_on_both_residual_paths_and_survive_failures() {
    let mut doctor = super::simulated();
    doctor.args(["doctor", "--timings", "--quick", "--json"]);
    doctor.envs(edit("flash_attention: bar.sync => bar.snyc"));
    let report = json(&doctor.env("CUDA_SIM_PRODUCTS", "error:adds:candidates=1").assert().code(3));
    let names = |list: &str| -> Vec<_> {
        report[list].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
    };
    assert!(names("checks").contains(&"f16 timing of attention"));
    assert!(names("timings").contains(&"block, residual in the norm"));
    assert!(names("algorithms").contains(&"linear down, residual in the linear, algorithm 7"));
    assert_eq!(names("algorithms").len(), 6 * 8 - 2);
}
