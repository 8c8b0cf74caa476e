"""ESM protein embeddings, on NVIDIA GPUs or the CPU.

    model = esm_infer.Model("facebook/esm2_t33_650M_UR50D")
    vectors = model.embed(["MKTAYIAKQR", "MSEQ"])

`open` reads an archive that the command `infer` wrote, `run` runs a job, and `validate` checks a
checkpoint.
"""

import sys

from . import _native
from ._archive import Archive, open
from ._jobs import Validation, run, validate
from ._model import Model
from .errors import (
    DataError,
    Error,
    InferWarning,
    OutOfMemoryError,
    RangeError,
    ResourceError,
    UnknownIdError,
    UsageError,
)

__version__ = _native.version()
__all__ = [
    "Archive",
    "DataError",
    "Error",
    "InferWarning",
    "Model",
    "OutOfMemoryError",
    "RangeError",
    "ResourceError",
    "UnknownIdError",
    "UsageError",
    "Validation",
    "open",
    "run",
    "validate",
]

_native.set_python_path([folder for folder in sys.path if isinstance(folder, str)])
