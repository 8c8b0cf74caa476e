"""These tests use the installed package, and the `infer` that came with it."""

import subprocess

import esm_infer
import pytest
from package_support import INFER, TINY


@pytest.fixture(scope="session")
def model():
    return esm_infer.Model(TINY, device="cpu")


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Embeds pairs of a header and a sequence with the command, and returns the archive's path."""

    def run(records, flags="", output=None):
        folder = tmp_path_factory.mktemp("job")
        fasta, output = folder / "in.fasta", output or folder / "out.zspy"
        fasta.write_text("".join(f">{header}\n{sequence}\n" for header, sequence in records))
        command = [INFER, "--model", TINY, "--input", fasta, "--output", output, "--device", "cpu"]
        subprocess.run([*command, *flags.split()], check=True)
        return output

    return run
