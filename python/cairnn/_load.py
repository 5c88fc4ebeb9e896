"""Checkpoints as NumPy arrays."""

from typing import Any

from numpy.typing import NDArray

from cairnn import _core
from cairnn._arguments import StrPath, encoded_path


def load(path: StrPath) -> dict[str, NDArray[Any]]:
    """Reads every tensor of a checkpoint, in any format that `cairnn ckpt` reads.

    A run folder means its latest whole checkpoint; a damaged one is passed over with a warning.
    Checksums are verified where the format has them, and no code in a pickle is run.

    bfloat16 and the 8-bit floats become float32, which holds them exactly. A tensor that cannot be
    given, such as one of strings, is left out with a warning. What is no tensor, such as a step
    count or a vocabulary, is not returned; `cairnn ckpt show` prints it.

    Raises FileNotFoundError if there is no checkpoint, and DamagedError if none is whole.
    """
    return _core.load(encoded_path(path))
