import os
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, final

__all__ = [
    "Archive",
    "Buffer",
    "Model",
    "Task",
    "load",
    "main",
    "open",
    "run",
    "set_python_path",
    "validate",
    "version",
]

_Result_co = TypeVar("_Result_co", covariant=True)

@final
class Buffer:
    @property
    def __array_interface__(self) -> dict[str, Any]: ...

@final
class Task(Generic[_Result_co]):
    def wait(self, seconds: float) -> _Result_co | None: ...
    def stop(self) -> None: ...
    def take_notes(self) -> list[str]: ...
    def take_warnings(self) -> list[str]: ...
    def stage(self) -> tuple[str, int, int | None, str] | None: ...

@final
class Model:
    @property
    def width(self) -> int: ...
    @property
    def layers(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def precision(self) -> str: ...
    def describe(self) -> str: ...
    def embed(self, sequences: Sequence[str], layer: int, pooling: str) -> Task[Buffer]: ...
    def embed_residues(self, sequences: Sequence[str], layer: int) -> Task[list[Buffer]]: ...

@final
class Archive:
    def describe(self) -> str: ...
    def column(self, name: str) -> Task[list[str] | Buffer]: ...
    def rows(self, signal: str, runs: Sequence[tuple[int, int]]) -> Task[Buffer]: ...
    def few_rows(self, signal: str, start: int, stop: int) -> Buffer: ...

def load(
    source: str,
    *,
    revision: str | None,
    sha256: str | None,
    device: str,
    precision: str,
    attention: str,
    residual: str,
    threads: int | None,
    gaps: str,
    allow_nucleotides: bool,
    max_residues: int | None,
    long: str,
) -> Task[Model]: ...
def open(path: str | os.PathLike[str]) -> Task[Archive]: ...
def run(config: str, overwrite: bool) -> Task[str]: ...
def validate(
    source: str,
    revision: str | None,
    sha256: str | None,
    schematic: str | None,
    against: str | None,
    no_canary: bool,
) -> Task[tuple[str, str]]: ...
def main(arguments: Sequence[str]) -> int: ...
def set_python_path(folders: Sequence[str]) -> None: ...
def version() -> str: ...
