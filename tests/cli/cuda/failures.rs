//! Machines that lack something, and cards that fail.

use std::{fs, os::unix::fs::symlink, path::Path};

use assert_cmd::Command;

use super::{Job, SIMULATOR, simulated, with_libraries};
use crate::{
    support::{assert_says, fixture, json},
    weights::Model,
};

/// Files that the loader finds first and cannot load, which hides the machine's own libraries.
fn hide(folder: &Path, names: [&str; 2]) {
    for name in names {
        fs::write(folder.join(name), "").unwrap();
    }
}

/// A job that has the simulated driver, and no cuBLASLt on the loader's path or in its environment.
fn without_cublaslt(job: &Job, device: &str) -> Command {
    let folder = job.0.path();
    symlink(SIMULATOR.join("libcuda.so.1"), folder.join("libcuda.so.1")).unwrap();
    hide(folder, ["libcublasLt.so.12", "libcublasLt.so.13"]);
    let mut command = with_libraries(folder);
    for variable in ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH", "HOME"] {
        command.env_remove(variable);
    }
    job.command(command, &fixture("models/esm2"), device)
}

#[track_caller]
fn assert_takes_the_cpu(mut command: Command, reason: &str) {
    let run = command.assert().success();
    assert_eq!(json(&run)["device"], "cpu");
    assert_says(run, 0, &["using the CPU", reason]);
}

#[test]
fn with_no_driver_cuda_is_an_error_and_auto_is_the_cpu() {
    let job = Job::new(1);
    hide(job.0.path(), ["libcuda.so", "libcuda.so.1"]);
    let on = |device| job.command(with_libraries(job.0.path()), &fixture("models/esm2"), device);
    assert_says(on("cuda").assert(), 3, &["no NVIDIA driver", "--device cpu"]);
    assert!(!job.path("out.zspy.partial").exists());
    assert_takes_the_cpu(on("auto"), "no NVIDIA driver");
}

#[test]
fn with_no_visible_card_cuda_is_an_error_and_auto_is_the_cpu() {
    let job = Job::new(1);
    let [mut cuda, mut auto] = ["cuda", "auto"].map(|device| job.on(device));
    assert_says(cuda.env("CUDA_SIM_DEVICES", "0").assert(), 3, &["sees no card", "--device cpu"]);
    auto.env("CUDA_SIM_DEVICES", "0");
    assert_takes_the_cpu(auto, "sees no card");
}

#[test]
fn a_stub_driver_is_named_and_is_passed_over_only_if_it_hides_no_real_one() {
    let job = Job::new(1);
    let [mut cuda, mut auto] = ["cuda", "auto"].map(|device| job.on(device));
    assert_says(cuda.env("CUDA_SIM_FAULT", "stub").assert(), 3, &["stub", "--device cpu"]);
    auto.env("CUDA_SIM_FAULT", "stub");
    match Path::new("/dev/nvidiactl").exists() {
        true => assert_says(auto.assert(), 3, &["stub", "LD_LIBRARY_PATH"]),
        false => assert_takes_the_cpu(auto, "stub"),
    }
}

#[test]
fn a_toolkits_stubs_folder_does_not_hide_the_driver() {
    let job = Job::new(1);
    // A library that loads, as a stub does, and is no driver.
    symlink(SIMULATOR.join("libcublasLt.so.12"), job.path("libcuda.so")).unwrap();
    let folders = std::env::join_paths([job.0.path(), &SIMULATOR]).unwrap();
    let run = job.on("auto").env("LD_LIBRARY_PATH", folders).assert().success();
    assert_eq!(json(&run)["device"], "cuda:0");
}

#[test]
fn a_card_that_cannot_be_used_is_an_error_even_for_auto() {
    for (variable, value, cause) in [
        ("CUDA_SIM_CAPABILITY", "61", "compute capability 6.1, and 7.0 (Volta)"),
        ("CUDA_SIM_FAULT", "unknown-code", "unknown error (CUDA error 225)"),
        ("CUDA_SIM_DRIVER", "11080", "supports CUDA 11.8, and 12.0 is needed"),
        ("CUDA_SIM_FAULT", "mismatch", "cannot start the NVIDIA driver"),
        ("ESM_INFER_CUBLASLT", "/nowhere/libcublasLt.so", "/nowhere/libcublasLt.so"),
        ("ESM_INFER_CUBLASLT", "libm.so.6", "lacks cublasLtGetVersion"),
    ] {
        for device in ["cuda", "auto"] {
            let job = Job::new(1);
            assert_says(job.on(device).env(variable, value).assert(), 3, &[cause, "--device cpu"]);
        }
    }
}

#[test]
fn an_old_or_absent_card_is_named_and_the_others_can_be_chosen() {
    let job = Job::new(1);
    let on = |device| {
        job.on(device).env("CUDA_SIM_DEVICES", "3").env("CUDA_SIM_CAPABILITY", "90,61,80").assert()
    };
    assert_says(on("cuda"), 3, &["cuda:1 (Simulated card)", "6.1", "--device cuda:0,2"]);
    assert_says(on("cuda:3"), 2, &["there is no cuda:3", "cuda:2"]);
    on("cuda:0,2").success();
}

#[test]
fn a_missing_cublaslt_is_an_error_that_says_how_to_get_one() {
    for device in ["cuda", "auto"] {
        let run = without_cublaslt(&Job::new(1), device).assert();
        // A toolkit's library cannot be hidden. It is found, and cannot use a simulated card.
        let has_toolkit = ["/usr/local/cuda", "/opt/cuda"].iter().any(|it| Path::new(it).exists());
        let cause = if has_toolkit { "cuBLASLt" } else { "pip install nvidia-cublas-cu12" };
        assert_says(run, 3, &[cause, "--device cpu"]);
    }
}

#[test]
fn a_cublaslt_that_is_too_old_or_too_new_for_the_driver_is_refused() {
    for (version, cause) in [("110900", "11.9.0, and 12 or later"), ("130000", "is too new")] {
        let job = Job::new(1);
        let mut command = job.on("cuda");
        command.env("ESM_INFER_CUBLASLT", SIMULATOR.join("libcublasLt.so.12"));
        assert_says(command.env("CUDA_SIM_CUBLASLT", version).assert(), 3, &[cause]);
    }
}

#[test]
fn cublaslt_is_found_in_toolkits_and_in_conda_and_pip_environments() {
    for (variable, driver, library) in [
        ("CUDA_HOME", "12040", "lib64/libcublasLt.so.12"),
        ("CONDA_PREFIX", "13000", "lib/libcublasLt.so.12"),
        ("VIRTUAL_ENV", "12000", "lib/python3.9/site-packages/nvidia/cublas/lib/libcublasLt.so.12"),
        ("VIRTUAL_ENV", "13010", "lib/python3.12/site-packages/nvidia/cu13/lib/libcublasLt.so.13"),
    ] {
        let job = Job::new(1);
        let library = job.path("prefix").join(library);
        fs::create_dir_all(library.parent().unwrap()).unwrap();
        symlink(SIMULATOR.join(library.file_name().unwrap()), &library).unwrap();
        let mut command = without_cublaslt(&job, "cuda");
        command.env(variable, job.path("prefix")).env("CUDA_SIM_DRIVER", driver).assert().success();
    }
}

#[test]
fn one_card_with_wrong_products_stops_the_job_and_fails_doctor() {
    let faulty = [("CUDA_SIM_DEVICES", "2"), ("CUDA_SIM_PRODUCTS", "wrong:gpu=1")];
    let job = Job::new(3);
    let run = job.on("cuda").envs(faulty).assert();
    assert_says(run, 3, &["cuda:1", "start-up check", "queries, keys and values"]);
    assert_eq!(job.batches(0), 0);

    let mut doctor = simulated();
    doctor.args(["doctor", "--device", "cuda:1", "--quick", "--precision", "f32"]).envs(faulty);
    assert_says(doctor.assert(), 3, &["the first: cuda:1 f32 linear qkv"]);
}

#[test]
fn a_failed_launch_ends_the_job_and_a_second_run_resumes_it() {
    let job = Job::new(40);
    let run = |failing_launch: &str| {
        let mut command = job.on("cuda");
        command.args(["--batch-tokens", "100", "--chunk-rows", "4"]);
        command.env("CUDA_SIM_FAILING_LAUNCH", failing_launch).assert()
    };
    run("0").success();
    let expected = job.take_bits();
    // In the start-up check, and then in the tenth batch or so.
    for launch in ["1", "180"] {
        assert_says(run(launch), 3, &["cuda:0 (Simulated card)"]);
        assert!(!job.path("out.zspy").exists());
    }
    assert!(json(&run("0").success())["blocks_found_done"].as_u64().unwrap() > 0);
    assert_eq!(job.take_bits(), expected);
}

#[test]
fn a_head_size_that_no_kernel_takes_is_refused() {
    let model = Model::copy("esm1v").with_config(serde_json::json!({"num_attention_heads": 8}));
    // The contact head's shape would give the edit away.
    let model = model.with_tensors(|tensors| tensors.retain(|name, _| !name.contains("contact")));
    let job = Job::new(1);
    let run = job.command(simulated(), model.folder(), "cuda").assert();
    assert_says(run, 2, &["head size 4", "--device cpu"]);
}
