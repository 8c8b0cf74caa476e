//! Several cards, the token budget, and what a card is asked to do while a job runs.

use super::Job;
use crate::support::{assert_says, json, stderr};

/// cuBLASLt's scratch, which comes before anything else.
const SCRATCH: usize = 32 << 20;

#[test]
fn cards_share_the_batches_and_give_the_bits_of_one() {
    let job = Job::new(120);
    job.on("cuda").assert().success();
    assert_eq!(job.batches(0), 1);
    let alone = job.take_bits();

    for (device, name, used) in
        [("cuda", "cuda:0,1,2", [true; 3]), ("cuda:0,2", "cuda:0,2", [true, false, true])]
    {
        let mut command = job.on(device);
        command.env("CUDA_SIM_DEVICES", "3").args(["--batch-tokens", "80", "--chunk-rows", "7"]);
        assert_eq!(json(&command.assert().success())["device"], name);
        assert_eq!([0, 1, 2].map(|card| job.batches(card) > 0), used);
        assert_eq!(job.calls(1).is_empty(), !used[1]);
        assert_eq!(job.take_bits(), alone);
    }
}

#[test]
fn the_loop_only_queues_work_and_copies_through_pinned_memory() {
    let job = Job::new(60);
    job.on("cuda").args(["--batch-tokens", "200", "--per-residue"]).assert().success();
    let calls = job.calls(0);
    let uploads = calls.iter().enumerate().filter(|(_, call)| *call == "(pinned upload)");
    let first = uploads.map(|(index, _)| index).rev().nth(job.batches(0) - 1).unwrap();
    let last = calls.iter().rposition(|call| call == "cuEventSynchronize").unwrap();

    let (mut pending, mut most_pending) = (0, 0);
    for call in &calls[first..=last] {
        let stalls = ["Alloc", "Free", "Create", "Heuristic", "Module", "pageable"];
        assert!(!stalls.iter().any(|word| call.contains(word)), "{call} is in the loop");
        assert!(!["cuStreamSynchronize", "cuCtxSynchronize"].contains(&call.as_str()), "{call}");
        pending += i32::from(call == "(pinned download)") - i32::from(call == "cuEventSynchronize");
        most_pending = most_pending.max(pending);
    }
    assert!(job.batches(0) > 10);
    assert_eq!((pending, most_pending), (0, 2));
}

#[test]
fn the_budget_comes_from_free_memory_and_is_no_more_than_the_job_needs() {
    // A token takes 864 bytes of activations, so 1.5 MB is room for 1,024 and not for 2,048.
    for (spare, budget) in [(1 << 30, None), (1_500_000, Some(1024))] {
        let job = Job::new(60);
        let run = job.on("cuda").env("CUDA_SIM_MEMORY", (SCRATCH + spare).to_string()).assert();
        assert!(!stderr(&run).contains("warning"));
        let budget = budget.or(json(&run)["input_tokens"].as_u64()).unwrap();
        assert_says(run, 0, &[&format!("batches of {budget} tokens")]);
    }
}

#[test]
fn only_the_kernels_that_run_are_compiled_and_before_any_weight_goes_up() {
    let job = Job::new(2);
    job.on("cuda").assert().success();
    let calls = job.calls(0);
    let first_upload = calls.iter().position(|call| call.ends_with("upload)")).unwrap();
    let compiled =
        |calls: &[String]| calls.iter().filter(|call| call.contains("ModuleLoad")).count();
    // The embedding, two norms, attention, GELU and pooling.
    assert_eq!((compiled(&calls[..first_upload]), compiled(&calls)), (6, 6));
}

#[test]
fn running_out_of_memory_halves_the_budget_and_changes_no_bit() {
    let job = Job::new(60);
    job.on("cuda").assert().success();
    let expected = job.take_bits();

    let mut command = job.on("cuda");
    command.env("CUDA_SIM_MEMORY", (1 << 30).to_string());
    command.env("CUDA_SIM_TAKEN", ((1 << 30) - SCRATCH - 1_500_000).to_string());
    let run = command.assert();
    let all = json(&run)["input_tokens"].as_u64().unwrap();
    assert_says(
        run,
        0,
        &[&format!("no room for batches of {all} tokens; going on with {}", all / 2)],
    );
    assert_eq!(job.batches(0), 3);
    assert_eq!(job.take_bits(), expected);
}

#[test]
fn a_limit_on_pinned_memory_halves_the_budget() {
    // All rows of four layers take 768 bytes a token, and the weights' staging buffer 8 MiB.
    let job = Job::new(290);
    let mut command = job.on("cuda");
    command.args(["--per-residue", "--layers", "0,1,2,3"]);
    let run = command.env("CUDA_SIM_PINNED", (8 << 20).to_string()).assert();
    assert_says(run, 0, &["has no room for batches of"]);
}

#[test]
fn a_model_that_cannot_fit_gives_both_sizes() {
    // Three layers of 4 * 48 * 48 + 2 * 48 * 96 weights are 108 KiB in f16.
    for (spare, free) in [(50 << 10, "50.00 KiB"), (150 << 10, "150.00 KiB")] {
        let job = Job::new(3);
        let run = job.on("cuda").env("CUDA_SIM_MEMORY", (SCRATCH + spare).to_string()).assert();
        assert_says(run, 3, &["does not fit cuda:0", "108.00 KiB in f16", free]);
    }
}
