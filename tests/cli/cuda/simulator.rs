//! The simulator itself: each kind of fault is planted in the PTX, and must be caught.

use assert_cmd::assert::Assert;

use super::{Job, shipped_kernels};
use crate::support::assert_says;

/// The exit status for a broken rule.
const CAUGHT: i32 = 86;

fn run_edited(precision: &str, edit: &str) -> Assert {
    let job = Job::new(4);
    let mut command = job.on("cuda");
    command.args(["--precision", precision, "--batch-tokens", "1"]).env("CUDA_SIM_EDIT", edit);
    command.assert().append_context("edit", edit.to_string())
}

#[track_caller]
fn assert_caught(edit: &str, rule: &str) {
    let kernel = edit.split([':', '#']).next().unwrap();
    assert_says(run_edited("f16", edit), CAUGHT, &[&format!("cuda_sim: {kernel}"), rule]);
}

#[test]
fn an_edit_that_changes_nothing_is_harmless_and_one_that_matches_nothing_is_refused() {
    run_edited("f16", "norm: bar.sync 0; => bar.sync 0;\npool#1: ret; => ret; ret;").success();
    assert_caught("pool: bar.arrive => bar.sync", "is not there");
    assert_caught("pool#2: bar.sync => bar.sync", "is not there");
}

#[test]
fn removing_any_barrier_or_wait_from_a_kernel_is_a_race() {
    let kernels = shipped_kernels("sm_80");
    let mut removed = 0;
    for (kernel, precision) in
        [("flash_attention_f16_16", "f16"), ("plain_attention_f32", "f32"), ("pool", "f16")]
    {
        for instruction in ["bar.sync \t0;", "bar.warp.sync \t-1;", "cp.async.wait_all;"] {
            for occurrence in 1..=kernels[kernel].matches(instruction).count() {
                let run =
                    run_edited(precision, &format!("{kernel}#{occurrence}: {instruction} =>"));
                assert_says(run, CAUGHT, &[&format!("cuda_sim: {kernel}: a race")]);
                removed += 1;
            }
        }
    }
    assert_eq!(removed, 11);
}

#[test]
fn a_race_is_caught_even_where_it_changes_no_result() {
    // Every thread of the norm stores its warp's sum, and all store the same.
    assert_caught("norm_f32_f16: setp.ne.s32 => setp.lt.u32", "a write meets another write");
}

#[test]
fn a_race_in_global_memory_is_caught_between_lanes_and_between_blocks() {
    assert_caught("embed: %tid.x => 0", "a race in global memory with another thread's write");
    assert_caught("embed: %ctaid.x => 0", "a race in global memory with another block's write");
    assert_caught("gelu: %tid.x => 0", "a race in global memory with another thread's read");
}

#[test]
fn reading_what_was_never_written_is_caught() {
    assert_caught("pool: st.shared.v4.b32 => @0 st.shared.v4.b32", "read unwritten");
    // Global memory and registers start as NaN, which the start-up check finds.
    for edit in ["embed: st.global.v4.b32 => @0 st.global.v4.b32", "embed: mul.f32 => @0 mul.f32"] {
        assert_says(run_edited("f16", edit), 3, &["the embedding", "not finite"]);
    }
}

#[test]
fn a_bad_address_is_caught_in_accesses_of_every_size() {
    assert_caught("embed: ld.global.u32 %r2, [%rd7] => ld.global.u32 %r2, [%rd7+65536]", "outside");
    assert_caught("flash_attention: cvta.to.global.u64 => not.b64", "outside the kernel's memory");
    assert_caught("embed#1: +16] => +8]", "a global address is not aligned");
    assert_caught("norm_f32_f16: +128] => +256]", "outside shared memory");
    assert_caught("pool: +512] => +516]", "a shared address is not aligned");
}

#[test]
fn a_warp_or_a_block_that_diverges_at_a_joint_instruction_is_caught() {
    let leave = |first_thread: u32, before: &str| {
        let exit = format!(".reg .pred gone; setp.ge.s32 gone, %tid.x, {first_thread}; @gone ret;");
        format!("flash_attention#1: {before} => {exit} {before}")
    };
    for instruction in ["shfl.sync", "ldmatrix.sync", "mma.sync", "bar.sync"] {
        assert_caught(&leave(5, instruction), "a warp diverged");
    }
    assert_caught(&leave(224, "bar.sync"), "not every thread reached a barrier");
    assert_caught(&leave(0, "cp.async.wait_all"), "ended with a copy under way");
}

#[test]
fn a_launch_beyond_the_kernels_bound_is_caught() {
    assert_caught("pool: .maxntid 256 => .maxntid 128", "the block is too large");
}

#[test]
fn wrong_arithmetic_reaches_the_results() {
    assert_says(run_edited("f32", "gelu_f32: max.f32 => min.f32"), 3, &["start-up"]);
}
