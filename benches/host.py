"""Whether the host keeps up with a GPU: two ratios, each beside its yardstick in the same run.

python3 benches/host.py target/release/infer proteome.fasta

Start-up is a whole job of one short protein, beside `infer validate --no-canary`, which must read
and hash the same weights. Storing is a job that writes the rows of layer 0, so that no block of the
model runs, beside plain writes of the same bytes to the same RAM disk.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measure import measure

MODEL = "facebook/esm2_t33_650M_UR50D"
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
ROWS = ["--layers", "0", "--per-residue", "--dtype", "f16", "--compression", "none"]


def start_up(binary: str, model: str, folder: Path) -> tuple[float, float]:
    """The seconds of a job of one protein, and of `validate`."""
    fasta = folder / "one.fasta"
    fasta.write_text(f">ubiquitin\n{UBIQUITIN}\n")
    paths = ["--model", model, "--input", str(fasta), "--output", str(folder / "one.zspy")]
    job = measure(binary, *paths, "--device", "cpu")
    return job.seconds, measure(binary, "validate", model, "--no-canary").seconds


def storing(binary: str, model: str, fasta: str, folder: Path) -> tuple[float, float]:
    """The MB/s at which a job stores its rows, and at which one thread writes files like them."""
    archive = folder / "rows.zspy"
    paths = ["--model", model, "--input", fasta, "--output", str(archive)]
    summary = json.loads(measure(binary, *paths, *ROWS, "--device", "cpu", "--json").stdout)
    chunks = sorted(archive.glob("residues.zspy/Experiments/*/data/*.0"))
    contents = chunks[0].read_bytes()
    started = time.perf_counter()
    for chunk in chunks:
        with (folder / chunk.name).open("wb", buffering=0) as file:
            file.write(contents)
            os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    megabytes = len(chunks) * len(contents) / 1e6
    return megabytes / summary["embed_seconds"], megabytes / seconds


def report(
    name: str, unit: str, run: Callable[[Path], tuple[float, float]], ram_disk: Path, runs: int
) -> None:
    pairs = []
    # The first run fills the page cache, and is left out.
    for _ in range(1 + runs):
        with tempfile.TemporaryDirectory(dir=ram_disk) as folder:
            pairs.append(run(Path(folder)))
    del pairs[0]
    ours, yardstick = (statistics.median(values) for values in zip(*pairs, strict=True))
    ratios = sorted(first / second for first, second in pairs)
    print(
        f"{name}: {ours:.2f} against {yardstick:.2f} {unit}, "
        f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("fasta", help="its rows must fit the RAM disk twice: 6 GB for E. coli")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--ram-disk", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    binary, model, fasta = arguments.binary, arguments.model, arguments.fasta
    where = (arguments.ram_disk, arguments.runs)
    report("start-up", "s", lambda folder: start_up(binary, model, folder), *where)
    report("storing", "MB/s", lambda folder: storing(binary, model, fasta, folder), *where)


if __name__ == "__main__":
    main()
