"""What the package raises, sorted by whose fault it is, and what it warns with."""


class Error(Exception):
    """The base of this package's exceptions."""


class DataError(Error, ValueError):
    """A sequence, the checkpoint or the archive is at fault."""


class UsageError(Error, ValueError):
    """An argument or a setting is wrong."""


class RangeError(UsageError, IndexError):
    """A row or a residue is outside what the archive holds."""


class UnknownIdError(UsageError, KeyError):
    """No protein of the archive has this id."""

    def __str__(self) -> str:
        # A KeyError would put its message in quotes.
        return Exception.__str__(self)


class ResourceError(Error, RuntimeError):
    """The device, disk or network failed. A retry may help."""


class OutOfMemoryError(ResourceError, MemoryError):
    """The device or the machine has too little memory."""


class InferWarning(UserWarning):
    """The call went on, but its result may not be what was meant."""
