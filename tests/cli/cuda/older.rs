//! Volta and Turing.

use assert_cmd::Command;

use super::{
    Job,
    accuracy::{F16_LIMIT, F16_MEAN_LIMIT},
    simulated,
};
use crate::{
    families::{F32_LIMIT, FAMILIES, assert_matches_transformers},
    support::{assert_says, fixture, json},
};

fn with_capability(capability: &str) -> Command {
    let mut command = simulated();
    command.env("CUDA_SIM_CAPABILITY", capability);
    command
}

#[test]
fn every_family_matches_transformers() {
    for capability in ["70", "75"] {
        for family in FAMILIES {
            let mut command = with_capability(capability);
            command.args(["--device", "cuda"]);
            let (limit, mean_limit) = match family {
                "esmc" => (F32_LIMIT, F32_LIMIT),
                _ => (F16_LIMIT, F16_MEAN_LIMIT),
            };
            let model = fixture(&format!("models/{family}"));
            let mean = assert_matches_transformers(command, &model, family, limit);
            assert!(mean <= mean_limit, "{family} on sm_{capability}: {mean:e}");
        }
    }
}

#[test]
fn each_generation_takes_its_best_attention_with_no_fallback() {
    for (capability, kernel) in [("70", "plain_"), ("72", "plain_"), ("75", "flash_")] {
        let job = Job::new(2);
        let run =
            job.command(with_capability(capability), &fixture("models/esm2"), "auto").assert();
        let summary = json(&run.success());
        assert_eq!(
            (&summary["precision"], &summary["fallbacks"]),
            (&"f16".into(), &serde_json::json!([]))
        );
        let mut attention = job.calls(0).into_iter().filter(|call| call.contains("_attention_"));
        assert!(attention.clone().count() > 0 && attention.all(|call| call.starts_with(kernel)));
    }
}

#[test]
fn one_gpu_without_bf16_makes_esm_c_f32_and_refuses_bf16() {
    let job = Job::new(2);
    let on = |capabilities, flags: &[&str]| {
        let mut command =
            job.command(with_capability(capabilities), &fixture("models/esmc"), "cuda");
        command.env("CUDA_SIM_DEVICES", "2").args(["--chunk-rows", "1"]).args(flags).assert()
    };
    assert_says(on("90,75", &["--precision", "bf16"]), 2, &["bf16 needs", "cuda:1", "7.5"]);
    on("90,90", &["--shard", "0/2"]).success();
    assert_says(on("90,75", &[]), 2, &["was begun in bf16", "cuda:1"]);
    std::fs::remove_dir_all(job.path("out.zspy.partial")).unwrap();
    assert_eq!(json(&on("90,75", &[]).success())["precision"], "f32");
}

#[test]
fn volta_passes_over_cublaslt_13_and_has_no_flash_attention() {
    let job = Job::new(1);
    let volta = || job.command(with_capability("70"), &fixture("models/esm2"), "cuda");
    let named = super::SIMULATOR.join("libcublasLt.so.13");
    let run = volta().env("CUDA_SIM_DRIVER", "13000").env("ESM_INFER_CUBLASLT", named).assert();
    assert_says(run, 3, &["too new for compute capability 7.0"]);
    assert_says(
        volta().args(["--attention", "flash"]).assert(),
        2,
        &["needs compute capability 7.5"],
    );
    let summary = json(&volta().env("CUDA_SIM_DRIVER", "13000").assert().success());
    assert_eq!(summary["fallbacks"], serde_json::json!([]));
}
