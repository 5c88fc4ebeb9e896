"""The `cairnn` command: this process becomes the native program that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from cairnn import _core


def main() -> NoReturn:
    # Python ignores these two, and the program and its replicas would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # An editable install keeps what was compiled apart from this file.
    program = Path(_core.__file__).parent / "bin" / "cairnn"
    # Without /proc, as in a chroot, the loader needs this to find the wheel's libraries.
    os.environ["LD_ORIGIN_PATH"] = str(program.parent)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
