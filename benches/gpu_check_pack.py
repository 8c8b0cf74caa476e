"""Gathering all that gpu-check needs into one folder of real files."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ESM2_8M = "facebook/esm2_t6_8M_UR50D"
MODEL_FILES = ("config.json", "model.safetensors")
# What a packed folder has in the place of each option.
INPUTS = {"binary": "infer.gz", "model": "esm2_t6_8M_UR50D", "fasta": "proteome.fasta"}


def simulator_sources() -> Path:
    packed = HERE / "cuda_sim"
    return packed if packed.exists() else HERE.parent / "tests" / "cuda_sim"


def build_binary() -> Path:
    command = ["cargo", "build", "--release", "--bin", "infer"]
    command += ["--message-format", "json-render-diagnostics"]
    lines = subprocess.check_output(command, cwd=HERE.parent, text=True).splitlines()
    programs = [json.loads(line).get("executable") for line in lines]
    return Path(next(program for program in programs if program))


def download_model() -> Path:
    import huggingface_hub

    paths = [huggingface_hub.hf_hub_download(ESM2_8M, name) for name in MODEL_FILES]
    return Path(paths[0]).parent


def compress_binary(binary: Path) -> bytes:
    if binary.suffix == ".gz":
        return binary.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder) / "infer"
        subprocess.run(["strip", "-o", stripped, binary], check=True)
        return gzip.compress(stripped.read_bytes(), compresslevel=6)


def pack(folder: Path, binary: Path | None, model: Path | None, fasta: Path) -> None:
    """Links are followed, since a model in the Hugging Face cache is made of them."""
    packed_binary = folder / INPUTS["binary"]
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and not packed_binary.exists():
        sys.exit(f"{folder} holds something else: give --pack a new folder, or one that it made")
    program = compress_binary(binary or build_binary())
    model = model or download_model()

    packed_model = folder / INPUTS["model"]
    packed_model.mkdir(parents=True, exist_ok=True)
    packed_binary.write_bytes(program)
    for name in MODEL_FILES:
        shutil.copyfile(model / name, packed_model / name)
    proteome = fasta.read_bytes()
    text = gzip.decompress(proteome) if fasta.suffix == ".gz" else proteome
    (folder / INPUTS["fasta"]).write_bytes(text)
    for script in [HERE / "gpu-check", *HERE.glob("gpu_check_*.py")]:
        shutil.copy(script, folder)
    shutil.rmtree(folder / "cuda_sim", ignore_errors=True)
    shutil.copytree(simulator_sources(), folder / "cuda_sim")

    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"Packed {size / 2**20:.1f} MiB. On the machine with the GPU, run:")
    print(f"python {folder.name}/gpu-check --output results")
