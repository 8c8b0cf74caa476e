"""What the simulator can show with help from PyPI: NVIDIA's own files, real weights and PyTorch."""

import gzip
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import reference
from reference import protein, relative_error, write_fasta

ROOT = Path(__file__).parents[2]
SIMULATOR = [ROOT / "tests" / "cuda_sim" / "run"]
NVIDIA = Path(str(metadata.distribution("nvidia-cublas").locate_file("nvidia/cu13")))


def tiny_job(family, output):
    model, fasta = reference.FIXTURES / "models" / family, reference.FIXTURES / "sequences.fasta"
    return ["--model", model, "--input", fasta, "--output", output, "--device", "cuda"]


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16"])
def test_nvidias_headers_and_real_cublaslt_accept_our_calls(infer, tmp_path, precision):
    environment = {
        **os.environ,
        "CUDA_SIM_HEADERS": str(NVIDIA / "include"),
        "CUDA_SIM_MIRROR": str(NVIDIA / "lib" / "libcublasLt.so.13"),
    }
    job = [*tiny_job("esm2", tmp_path / "out.zspy"), "--precision", precision, "--json"]
    assert json.loads(infer(*job, prefix=SIMULATOR, env=environment).stdout)["complete"]


def test_the_real_cublaslt_has_every_symbol_and_its_version_is_read(infer):
    library = f"ESM_INFER_CUBLASLT={NVIDIA / 'lib' / 'libcublasLt.so.13'}"
    prefix = [*SIMULATOR, "env", "CUDA_SIM_DRIVER=13000", library]
    report = json.loads(infer("doctor", "--device=cpu", "--quick", "--json", prefix=prefix).stdout)
    assert metadata.version("nvidia-cublas").startswith(report["cublaslt"] + ".")


@pytest.mark.parametrize(
    ("source", "precisions"),
    [(reference.ESM2_8M, ["f16", "bf16", "f32"]), ("facebook/esm2_t12_35M_UR50D", ["f16"])],
)
def test_real_weights_are_within_the_limits(infer, tmp_path, source, precisions):
    model = reference.load(source)
    last = model.config.num_hidden_layers
    sequences = [protein(1), protein(70, 124), protein(109), protein(401, 194)]
    expected = [reference.hidden_states(model, text[:400])[-1, 1:-1] for text in sequences]
    fasta = write_fasta(tmp_path / "in.fasta", sequences)
    for precision in precisions:
        archive = tmp_path / f"{precision}.zspy"
        job = ["--model", source, "--input", fasta, "--output", archive, "--per-residue"]
        log = infer(*job, "--device", "cuda", "--precision", precision, prefix=SIMULATOR).stderr
        found = reference.residues(archive, last)
        errors = np.array([relative_error(*pair) for pair in zip(found, expected, strict=True)])
        print(f"\n{log}{source}: worst {errors.max():.1e}, mean {errors.mean():.1e}")
        assert errors.max() <= reference.LIMITS[precision]
        assert precision != "f16" or errors.mean() <= reference.F16_MEAN_LIMIT


@pytest.fixture
def gpu_check(tmp_path):
    """Runs the script with what would be carried to a card, and checks that it writes no result."""
    binary, result = tmp_path / "infer.gz", tmp_path / "gpu.json"
    binary.write_bytes(gzip.compress(Path(os.environ["INFER"]).read_bytes(), compresslevel=1))
    model = tmp_path / "8M"
    model.mkdir()
    for name in ("config.json", "model.safetensors"):
        (model / name).symlink_to(huggingface_hub.hf_hub_download(reference.ESM2_8M, name))
    fasta = write_fasta(tmp_path / "in.fasta", [protein(20 + 9 * n, 31 * n) for n in range(9)])

    def run(*flags, prefix=()):
        inputs = ["--binary", binary, "--model", model, "--fasta", fasta]
        script = [sys.executable, ROOT / "benches" / "gpu-check", *inputs, "--result", result]
        done = subprocess.run(
            [*prefix, *script, *flags], capture_output=True, text=True, check=False
        )
        assert not result.exists()
        return done

    return run


def test_gpu_check_rehearses_every_step(gpu_check):
    done = gpu_check("--rehearse")
    assert done.returncode == 0, done.stdout + done.stderr
    table = done.stdout.split("\nSimulated card, ")[1].splitlines()[1:-1]
    assert [line.split()[1] for line in table] == ["ok"] * 12
    for finding in ["tokens_per_s", "eager_peer_tokens_per_s", "compiled_peer_tokens_per_s"]:
        assert f"\n{finding}: " in done.stdout
    assert "time of block, residual in the norm" in done.stdout


def test_gpu_check_carries_on_after_a_failure(gpu_check):
    faulty = ["env", "CUDA_SIM_PRODUCTS=wrong"]
    done = gpu_check("--rehearse", "--only", "initcheck", "kernels", prefix=faulty)
    table = [line.split()[:2] for line in done.stdout.splitlines()[-3:-1]]
    assert (done.returncode, table) == (1, [["initcheck", "FAILED"], ["kernels", "ok"]])


def test_gpu_check_refuses_to_time_a_simulated_card(gpu_check):
    done = gpu_check(prefix=SIMULATOR)
    assert (done.returncode, "the card is simulated" in done.stderr) == (1, True)
