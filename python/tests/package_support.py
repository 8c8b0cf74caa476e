"""What the package's tests share."""

import random
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Three layers, 48 wide.
TINY = ROOT / "tests/fixtures/models/esm2"
INFER = Path(sysconfig.get_path("scripts")) / "infer"
# Only a hang takes this long.
PATIENCE_SECONDS = 120


def protein(seed: int, length: int) -> str:
    return "".join(random.Random(seed).choices("ACDEFGHIKLMNPQRSTVWY", k=length))


def python(code: str, *prefix: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs `code` in a new interpreter, which must end well. It has all of this module's names."""
    imports = "import os, signal, sys, threading, numpy as np, esm_infer\n"
    code = f"from package_support import *\n{imports}{textwrap.dedent(code)}"
    done = subprocess.run(
        [*prefix, sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        check=False,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done
