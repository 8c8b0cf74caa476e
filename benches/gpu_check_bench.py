"""What the steps of gpu-check work with: the binary, inputs for it, the log and the findings."""

import gzip
import json
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

Findings = dict[str, Any]

MAX_RESIDUES = 400
TAIL_LINES = 25


@dataclass
class Log:
    """Every command and all that it printed. Several processes append to it."""

    path: Path

    def open(self) -> TextIO:
        return self.path.open("a")

    def write(self, text: str) -> None:
        with self.open() as file:
            print(text, file=file)

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.write(text)

    def size(self) -> int:
        return self.path.stat().st_size

    def tail(self, start: int) -> str:
        """The end of what came after byte `start`, without the checks that passed before the last."""
        lines = self.path.read_bytes()[start:].decode(errors="replace").splitlines()
        notable = [line for line in lines[:-1] if not line.startswith(("ok ", "{"))] + lines[-1:]
        return "\n".join(f"  | {line[:300]}" for line in notable[-TAIL_LINES:])


@dataclass
class Bench:
    scratch: Path
    log: Log
    model: Path
    fasta: Path
    rehearsal: bool

    @property
    def binary(self) -> Path:
        return self.scratch / "infer"

    @property
    def simulator(self) -> Path:
        """The folder of its libraries, in a rehearsal."""
        return self.scratch / "simulator"

    @property
    def archive(self) -> Path:
        """Of the latest job."""
        return self.scratch / "out.zspy"

    @property
    def device(self) -> str:
        """For PyTorch."""
        return "cpu" if self.rehearsal else "cuda"

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.rehearsal else full

    def start_step(self, known: Findings) -> None:
        (self.scratch / "known.json").write_text(json.dumps(known))
        (self.scratch / "findings.json").write_text("{}")

    def known(self) -> Findings:
        """The findings of earlier steps."""
        return dict(json.loads((self.scratch / "known.json").read_text()))

    def findings(self) -> Findings:
        """Those of this step."""
        return dict(json.loads((self.scratch / "findings.json").read_text()))

    def keep(self, **values: Any) -> None:
        """Prints findings, and stores them."""
        for key, value in values.items():
            self.log.say(f"{key}: {value}")
        self.store(**values)

    def store(self, **values: Any) -> None:
        """At once, so that a step that is cut short keeps its findings."""
        draft = self.scratch / "findings.new"
        draft.write_text(json.dumps(self.findings() | values))
        draft.replace(self.scratch / "findings.json")

    def run(
        self,
        *arguments: object,
        under: tuple[str, ...] = (),
        timeout: float | None = None,
        capture: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Runs the binary. Its messages reach the log as they come, so a hang has a place."""
        command = [str(part) for part in (*under, self.binary, *arguments)]
        environment = dict(os.environ)
        if self.rehearsal:
            environment["LD_LIBRARY_PATH"] = str(self.simulator)
            environment.pop("ESM_INFER_CUBLASLT", None)
        self.log.write("$ " + " ".join(command))
        with self.log.open() as log:
            done = subprocess.run(
                command,
                stdout=subprocess.PIPE if capture else log,
                stderr=log,
                text=True,
                timeout=timeout,
                env=environment,
                check=False,
            )
        if done.stdout:
            self.log.write(done.stdout.strip())
        return done

    def report(self, *arguments: object, timeout: float | None = None) -> tuple[Findings, bool]:
        """The JSON of a command, which is empty if there is none, and whether it succeeded."""
        done = self.run(*arguments, "--json", timeout=timeout, capture=True)
        return json.loads(done.stdout or "{}"), done.returncode == 0

    def job(self, model: Path, sequences: list[str]) -> list[object]:
        """The arguments of a job that writes `archive`."""
        fasta = self.scratch / "in.fasta"
        fasta.write_text("".join(f">p{index}\n{text}\n" for index, text in enumerate(sequences)))
        for leftover in self.scratch.glob("out.zspy*"):
            shutil.rmtree(leftover)
        return ["--model", model, "--input", fasta, "--output", self.archive, "--device", "cuda:0"]

    def embed(
        self, model: Path, sequences: list[str], *flags: object, timeout: float | None = None
    ) -> Findings:
        """The job's summary, with the time of the whole command."""
        job = self.job(model, sequences)
        start = time.monotonic()
        done = self.run(*job, *flags, "--json", timeout=timeout, capture=True)
        seconds = time.monotonic() - start
        done.check_returncode()
        return dict(json.loads(done.stdout), command_seconds=seconds)

    def exported(self, *flags: object) -> NDArray[Any]:
        """Vectors of the latest job. The machine may have no zarr to read them with."""
        folder = self.scratch / "export"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self.run("export", self.archive, folder / "vectors.npy", *flags).check_returncode()
        return np.asarray(np.load(folder / "vectors.npy"))

    def residues(self, model: Path, sequences: list[str], *flags: object) -> list[NDArray[Any]]:
        """The last layer's rows for each protein."""
        self.embed(model, sequences, "--per-residue", "--compression", "none", *flags)
        layers = json.loads((model / "config.json").read_text())["num_hidden_layers"]
        ends = np.cumsum([len(sequence) for sequence in sequences])
        return np.split(self.exported("--signal", f"layer{layers:02}"), ends[:-1])

    def proteome(self) -> list[str]:
        content = self.fasta.read_bytes()
        text = (gzip.decompress(content) if self.fasta.suffix == ".gz" else content).decode()
        records = ("\n" + text).split("\n>")[1:]
        proteins = ["".join("".join(record.splitlines()[1:]).split()) for record in records]
        longest = self.size(MAX_RESIDUES, 40)
        return [protein.upper().rstrip("*")[:longest] for protein in proteins if protein]

    def sample(self, count: int) -> list[str]:
        proteins = self.proteome()
        return proteins[:: max(1, len(proteins) // count)][:count]

    def random_proteins(self, tokens: float) -> list[str]:
        """At least `tokens` tokens, with the proteome's lengths in its order, and no repeats."""
        lengths = [len(protein) for protein in self.proteome()]
        letters = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
        random, proteins, index = np.random.default_rng(0), dict[str, None](), 0
        while tokens > 0:
            length = lengths[index % len(lengths)]
            protein = random.choice(letters, length).tobytes().decode()
            tokens -= 0 if protein in proteins else length + 2
            proteins[protein] = None
            index += 1
        return list(proteins)

    def large_model(self) -> Path:
        """ESM-2 650M's architecture with random weights."""
        return self.random_model(layers=self.size(33, 2))

    def shallow_model(self) -> Path:
        """A quarter of its layers, for steps that start many jobs."""
        return self.random_model(layers=self.size(8, 1))

    def random_model(self, layers: int) -> Path:
        folder, draft = self.scratch / f"random-{layers}", self.scratch / "draft"
        if not folder.exists():
            import gpu_check_peer as peer

            shutil.rmtree(draft, ignore_errors=True)
            peer.save_random_model(self.model, draft, self.device, self.size(1280, 128), layers)
            draft.rename(folder)
        return folder
