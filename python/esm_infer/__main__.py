"""The command `infer`, which is also `python -m esm_infer`."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only take note, for code that never runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["infer", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
