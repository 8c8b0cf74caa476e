"""Waiting for work that runs on another thread, while Ctrl-C, warnings and progress get through."""

from __future__ import annotations

import os
import warnings
from typing import TypeVar

from . import _native
from ._progress import Display
from .errors import InferWarning, UsageError

Result = TypeVar("Result")

# How soon Ctrl-C is noticed. A result ends the wait at once.
STEP_SECONDS = 0.1


def finish(task: _native.Task[Result], *, progress: bool) -> Result:
    """The task's result. Warnings point at the line that called this function's caller."""
    process = os.getpid()
    display = Display()
    try:
        # A signal's handler can fork, and its child has no thread that would finish the task.
        while os.getpid() == process:
            try:
                result = task.wait(STEP_SECONDS)
            finally:
                for message in task.take_warnings():
                    display.clear()
                    warnings.warn(message, InferWarning, stacklevel=3)
            if result is not None:
                return result
            if progress:
                display.update(task)
        raise UsageError("this process was forked during the call, which goes on in its parent")
    finally:
        task.stop()
        display.clear()
