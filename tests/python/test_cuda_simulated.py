"""What the simulator can show with help from PyPI: NVIDIA's own files, real weights and PyTorch."""

import json
import os
from importlib import metadata
from pathlib import Path

import hyperspy.api as hs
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


@pytest.mark.parametrize("capability", [70, 75, 90])
def test_the_main_job_runs_on_each_generation_and_hyperspy_loads_it(infer, tmp_path, capability):
    example = (ROOT / "configs" / "example.fasta").read_text().split(">")[1:]
    sequences = sorted(("".join(record.splitlines()[1:]) for record in example), key=len)[:4]
    fasta, archive = write_fasta(tmp_path / "in.fasta", sequences), tmp_path / "out.zspy"
    job = ["--model", reference.ESM2_8M, "--input", fasta, "--output", archive, "--json"]
    environment = {**os.environ, "CUDA_SIM_CAPABILITY": str(capability)}
    summary = json.loads(infer(*job, prefix=SIMULATOR, env=environment).stdout)
    assert [summary[key] for key in ("device", "precision", "fallbacks")] == ["cuda:0", "f16", []]

    model = reference.load(reference.ESM2_8M)
    expected = [reference.hidden_states(model, text)[-1, 1:-1].mean(0) for text in sequences]
    errors = [relative_error(*pair) for pair in zip(hs.load(archive).data, expected, strict=True)]
    assert max(errors) <= reference.LIMITS["f16"]
    assert np.mean(errors) <= reference.F16_MEAN_LIMIT
