"""The progress of one call, on standard error. A short call shows none."""

from __future__ import annotations

import contextlib
import sys
import time
from datetime import timedelta

from . import _native

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.5
LOG_SECONDS = 30.0


class Display:
    """One line that is redrawn in a terminal or a notebook, and a line now and then in a log."""

    def __init__(self) -> None:
        self.next_update = time.monotonic() + QUIET_SECONDS
        self.drawn = 0
        # The stage that was last seen, when it was first seen, and how far it was then.
        self.stage = ""
        self.since = 0.0
        self.done_before = 0

    def update(self, task: _native.Task[object]) -> None:
        now = time.monotonic()
        stage = task.stage()
        if stage is not None and stage[0] != self.stage:
            self.stage, self.since, self.done_before = stage[0], now, stage[1]
        if now < self.next_update:
            return
        for note in task.take_notes():
            self.clear()
            write(printable(note) + "\n")
        if stage is None:
            self.clear()
            return
        line = self.describe(now, *stage)
        if can_redraw():
            write("\r" + line.ljust(self.drawn))
            self.drawn = max(self.drawn, len(line))
            self.next_update = now + REDRAW_SECONDS
        else:
            write(line + "\n")
            self.next_update = now + LOG_SECONDS

    def describe(self, now: float, name: str, done: int, total: int | None, unit: str) -> str:
        parts = [f"{done / 1e6:,.0f} MB" if unit == "bytes" else f"{done:,} {unit}"]
        if total and done <= total:
            parts.insert(0, f"{done / total:.0%}")
            if done > self.done_before:
                left = (total - done) * (now - self.since) / (done - self.done_before)
                parts.append(f"{timedelta(seconds=round(left))} left")
        return f"{printable(name)}: {', '.join(parts)}"

    def clear(self) -> None:
        if self.drawn:
            write("\r" + " " * self.drawn + "\r")
            self.drawn = 0


def can_redraw() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or getattr(sys.stderr, "isatty", bool)()


def printable(text: str) -> str:
    """Escapes control characters, so that a file's name cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def write(text: str) -> None:
    # A log that is absent or cannot be written is no reason to lose the work.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
