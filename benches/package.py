"""The installed Python package on the CPU: `Model` beside a job and transformers, and reading.

Run it with an interpreter that has esm_infer, torch and transformers.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import esm_infer
import numpy as np
import torch
from measure import measure
from transformers import AutoTokenizer, EsmModel

# Ubiquitin, of 76 residues.
SHORT = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(name: str, values: list[float], form: str) -> None:
    print(f"| {name} | {median(values):{form}} ({min(values):{form}}-{max(values):{form}}) |")


def job(source: str, sequences: list[str], output: Path, *flags: str) -> float:
    """Returns its tokens/s."""
    fasta = output.with_suffix(".fasta")
    fasta.write_text("".join(f">{i}\n{text}\n" for i, text in enumerate(sequences)))
    shutil.rmtree(output, ignore_errors=True)
    files: list[str | Path] = ["--model", source, "--input", fasta, "--output", output]
    done = measure(sys.executable, "-m", "esm_infer", *files, "--device", "cpu", "--json", *flags)
    summary = json.loads(done.stdout)
    return float(summary["tokens"] / summary["embed_seconds"])


def throughput(source: str, sequences: list[str], folder: Path, rounds: int) -> None:
    model = esm_infer.Model(source, device="cpu", max_residues=400, long="truncate", progress=False)
    tokens = sum(len(sequence) + 2 for sequence in sequences)
    of_job, of_model = [], []
    for _ in range(rounds):
        of_job.append(job(source, sequences, folder / "pooled.zspy"))
        started = time.perf_counter()
        vectors = model.embed(sequences)
        of_model.append(tokens / (time.perf_counter() - started))
    if not np.array_equal(vectors, esm_infer.open(folder / "pooled.zspy").vectors()):
        raise SystemExit("the model's bits are not the job's")
    report("A job, tokens/s", of_job, ",.0f")
    report("`model.embed`, tokens/s", of_model, ",.0f")


def latency(source: str, sequence: str) -> None:
    """From a string to its vector, in blocks of calls, so that no idle pool disturbs the other."""
    model = esm_infer.Model(source, device="cpu")
    tokenizer = AutoTokenizer.from_pretrained(source)
    peer = EsmModel.from_pretrained(source, add_pooling_layer=False, attn_implementation="sdpa")

    def ours() -> object:
        return model.embed(sequence)[0]

    def theirs() -> object:
        with torch.inference_mode():
            states = peer(**tokenizer(sequence, return_tensors="pt")).last_hidden_state
            return states[0, 1:-1].mean(dim=0).numpy()

    if not np.allclose(np.asarray(ours()), np.asarray(theirs()), atol=1e-4):
        raise SystemExit("the model's vector is not transformers'")
    times: dict[str, list[float]] = {"`model.embed`": [], "transformers": []}
    for _ in range(5):
        for call, taken in zip((ours, theirs), times.values(), strict=True):
            taken.append(1e3 * median(seconds(call) for _ in range(20)))
    for name, taken in times.items():
        report(f"{name}, one protein of {len(sequence)} residues, ms", taken, ".1f")


def reading(source: str, sequences: list[str], folder: Path, rounds: int) -> None:
    """Every protein's residues in a shuffled order, from the page cache, with a new reader each."""
    plain, packed, copy = (folder / f"{name}.zspy" for name in ("plain", "packed", "copy"))
    job(source, sequences, plain, "--per-residue", "--compression", "none")
    job(source, sequences, packed, "--per-residue")
    shutil.copytree(plain, copy)
    order = random.Random(0).sample(range(len(sequences)), len(sequences))
    archive = esm_infer.open(plain)
    for row in order:
        torch.save(torch.from_numpy(archive.residues(row)), folder / f"{row}.pt")

    def each(read: Callable[[int], object]) -> float:
        return 1e3 * sum(seconds(partial(read, row)) for row in order) / len(order)

    def load(row: int) -> object:
        return torch.load(folder / f"{row}.pt")

    report("A `.pt` file for each protein, ms", [each(load) for _ in range(rounds)], ".2f")
    names = {"uncompressed": plain, "uncompressed and copied, first pass": copy, "zstd": packed}
    for name, path in names.items():
        times = [each(esm_infer.open(path).residues) for _ in range(rounds)]
        report(f"`archive.residues`, {name}, ms", times, ".2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta", type=Path)
    parser.add_argument("--model", default="facebook/esm2_t6_8M_UR50D")
    parser.add_argument("--every", type=int, default=44, help="take every Nth protein")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    records = ("\n" + arguments.fasta.read_text()).split("\n>")[1 :: arguments.every]
    proteins = ["".join(record.splitlines()[1:]).upper().rstrip("*")[:400] for record in records]
    sequences = list(dict.fromkeys(proteins))
    print(f"{len(sequences)} proteins\n\n| Measure | Median (range) |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        throughput(arguments.model, sequences, Path(folder), arguments.rounds)
        for sequence in (SHORT[:30], SHORT):
            latency(arguments.model, sequence)
        reading(arguments.model, sequences, Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
