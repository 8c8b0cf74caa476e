#!/usr/bin/env python3
"""Compile each kernels/NAME.cu to kernels/ptx/TARGET/NAME.ptx, which the binary embeds.

Needs the package nvidia-cuda-nvrtc-cu12 at the version in requirements-dev.txt, and no GPU.
A newer NVRTC would write PTX that the first CUDA 12 drivers refuse.
"""

import argparse
import ctypes
import sys
from importlib import metadata
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
PACKAGE, VERSION = "nvidia-cuda-nvrtc-cu12", "12.0.140"
# Each compute capability, with the sources that it has no instructions for. A GPU gets the PTX of
# the newest one that is not newer than itself.
TARGETS: dict[int, list[str]] = {70: ["flash_attention"], 75: [], 80: []}


def load_nvrtc() -> ctypes.CDLL:
    try:
        package = metadata.distribution(PACKAGE)
    except metadata.PackageNotFoundError:
        package = None
    if package is None or package.version != VERSION:
        sys.exit(f"this needs: pip install {PACKAGE}=={VERSION}")
    folder = Path(str(package.locate_file("nvidia/cuda_nvrtc/lib")))
    # NVRTC opens this by name, and its folder is not on the loader's path.
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path, target: int) -> bytes:
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value

    name = source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    flags = [f"--gpu-architecture=compute_{target}", "--std=c++17", f"-I{KERNELS}"]
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    status = nvrtc.nvrtcCompileProgram(program, len(flags), options)
    log = fetch("ProgramLog").decode().strip()
    if status != 0 or log:
        sys.exit(f"{source.name} does not compile cleanly for sm_{target}:\n{log}")
    return fetch("PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=KERNELS / "ptx", help="where to write")
    output = parser.parse_args().output
    nvrtc = load_nvrtc()
    for target, left_out in TARGETS.items():
        folder = output / f"sm_{target}"
        folder.mkdir(parents=True, exist_ok=True)
        for source in sorted(KERNELS.glob("*.cu")):
            if source.stem not in left_out:
                ptx = compile_to_ptx(nvrtc, source, target)
                (folder / f"{source.stem}.ptx").write_bytes(ptx)


if __name__ == "__main__":
    main()
