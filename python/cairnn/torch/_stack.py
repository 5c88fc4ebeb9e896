"""The terms in which a layer asks the kernels, or plain PyTorch, to run it."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from torch import Tensor

Inputs: TypeAlias = Sequence[Tensor | None]
"""x, h, c and then the weights. x is time-major or packed, and an absent state is zero."""

Outputs: TypeAlias = tuple[Tensor, Tensor, Tensor | None]
"""y, and the last h and c."""


class Stack(NamedTuple):
    """The binding reads these by position."""

    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    proj_size: int
    bidirectional: bool
    bias: bool


class Layout(NamedTuple):
    """How the rows of x make up sequences."""

    batch: int
    batch_sizes: Tensor | None
    """A PackedSequence's."""
    resets: Tensor | None
    """Contiguous int32, with the shape of x less its last axis."""


MODES_WITH_C = frozenset({"LSTM", "LAYER_NORM_LSTM"})
