"""The committed PTX: that its sources generate it, and what NVIDIA's assembler makes of it."""

import hashlib
import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "kernels"
PTX = sorted((KERNELS / "ptx").glob("*/*.ptx"))
TOOLS = Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin")))
# The assembler of the oldest driver that is supported. That of CUDA 13 does not know Volta.
OLDEST_PTXAS = metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file(
    "nvidia/cuda_nvcc/bin/ptxas"
)
REGISTERS_OF_A_BLOCK = 65_536


def tool(name, *arguments):
    # cuobjdump looks for nvdisasm on the path.
    environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    command = [TOOLS / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    return done.stdout + done.stderr


def files_for(target):
    return [path for path in PTX if path.parent.name == target]


def largest_blocks(path):
    """The most threads that a block of each kernel may have."""
    blocks = {}
    for entry in path.read_text().split(".visible .entry ")[1:]:
        bound = re.search(r"\.maxntid (\d+)", entry)
        blocks[entry.split("(")[0]] = int(bound[1]) if bound else 1024
    return blocks


def test_the_committed_ptx_is_what_the_sources_generate(tmp_path):
    subprocess.run([sys.executable, KERNELS / "generate_ptx.py", "--output", tmp_path], check=True)
    names = [path.relative_to(KERNELS / "ptx") for path in PTX]
    assert sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*")) == names
    for path, name in zip(PTX, names, strict=True):
        same = path.read_bytes() == (tmp_path / name).read_bytes()
        assert same, f"{name} is stale: run kernels/generate_ptx.py"


def test_older_targets_lack_only_what_their_gpus_cannot_run():
    volta, turing, ampere = (
        {name for path in files_for(target) for name in largest_blocks(path)}
        for target in ("sm_70", "sm_75", "sm_80")
    )
    assert turing == {name for name in ampere if not re.search("bf16|_128", name)}
    assert volta == {name for name in turing if not re.search("flash|ldmatrix|mma", name)}


def test_a_kernel_needs_only_the_head_of_its_file():
    # The binary hands the driver the head and one kernel, so nothing may stand between kernels.
    for path in PTX:
        text = path.read_text()
        directives = re.findall(
            r"^\.\w+(?: \.entry)?", text[text.index(".visible .entry") :], re.MULTILINE
        )
        assert set(directives) <= {".visible .entry", ".maxntid", ".minnctapersm"}, path
        assert ".func" not in text, path


def test_the_binary_embeds_the_committed_ptx(infer):
    report = json.loads(infer("doctor", "--device", "cpu", "--quick", "--json").stdout)
    committed = hashlib.sha256(b"".join(path.read_bytes() for path in PTX))
    assert report["kernels_sha256"] == committed.hexdigest()


@pytest.mark.parametrize(
    ("assembler", "target", "gpu"),
    [
        *[(OLDEST_PTXAS, target, target) for target in ("sm_70", "sm_75", "sm_80")],
        ("ptxas", "sm_75", "sm_75"),
        *[("ptxas", "sm_80", f"sm_{number}") for number in (80, 86, 89, 90, 100, 120)],
    ],
)
def test_every_kernel_assembles_and_fits_its_registers(assembler, target, gpu, tmp_path):
    for path in files_for(target):
        log = tool(assembler, "-v", "-arch", gpu, path, "-o", tmp_path / "out.cubin")
        assert "warning" not in log
        reports = {part.split("'")[0]: part for part in log.split("entry function '")[1:]}
        for name, threads in largest_blocks(path).items():
            assert " 0 bytes stack frame, 0 bytes spill stores" in reports[name], reports[name]
            registers = int(re.search(r"Used (\d+) registers", reports[name])[1])
            assert registers * threads <= REGISTERS_OF_A_BLOCK, reports[name]


@pytest.fixture(scope="module")
def instructions(tmp_path_factory):
    """The H100 instructions of each kernel."""
    kernels = {}
    for path in files_for("sm_80"):
        cubin = tmp_path_factory.mktemp("cubin") / "out.cubin"
        tool("ptxas", "-arch", "sm_90", path, "-o", cubin)
        for function in tool("cuobjdump", "-sass", cubin).split("Function : ")[1:]:
            names = re.findall(
                r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", function, re.MULTILINE
            )
            kernels[function.split()[0]] = names
    return {name: code for name, code in kernels.items() if not name.startswith("primitive_")}


def test_global_memory_is_read_and_written_sixteen_bytes_at_a_time(instructions):
    assert len(instructions) > 25
    for kernel, code in instructions.items():
        accesses = [name for name in code if re.match(r"(LDG|STG|LD|ST)(STS)?(\.|$)", name)]
        narrow = [name for name in accesses if ".128" not in name]
        assert len(accesses) >= 2, kernel
        # One word a row says which token it is.
        assert narrow == (["LDG.E"] if kernel == "embed" else []), kernel


def test_flash_attention_uses_tensor_cores_and_asynchronous_copies(instructions):
    for precision, product in [("f16", "HMMA.16816.F32"), ("bf16", "HMMA.16816.F32.BF16")]:
        for size in (16, 24, 32, 64, 128):
            code = instructions[f"flash_attention_{precision}_{size}"]
            assert {product, "LDSM.16.M88.4", "LDSM.16.MT88.4"} <= set(code)
            assert any(name.startswith("LDGSTS") for name in code)
