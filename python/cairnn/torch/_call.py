"""torch.nn's ways to give sequences and states to a layer, checked and brought to one form."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cairnn.torch._stack import Inputs, Layout, Outputs, Stack

Run = Callable[[Stack, Layout, Inputs], Outputs]


def _checked_resets(resets: Any, given: Tensor | PackedSequence, x: Tensor) -> Tensor:
    if isinstance(resets, PackedSequence) and isinstance(given, PackedSequence):

        def order(packed: PackedSequence) -> tuple[list[int], list[int]]:
            sizes, indices = packed.batch_sizes.tolist(), packed.sorted_indices
            return sizes, list(range(sizes[0])) if indices is None else indices.tolist()

        if order(resets) != order(given):
            raise RuntimeError("resets must be packed with the same lengths as the input")
        resets = resets.data
    if not isinstance(resets, Tensor) or resets.dtype != torch.bool:
        kind = resets.dtype if isinstance(resets, Tensor) else type(resets).__name__
        raise TypeError(f"resets must be a tensor of torch.bool, got {kind}")
    if resets.shape != x.shape[:-1]:
        raise RuntimeError(
            f"Expected resets of size {list(x.shape[:-1])}, got {list(resets.shape)}"
        )
    return resets.to(x.device)


def _checked_batch(packed: PackedSequence) -> int:
    sizes = packed.batch_sizes.tolist() if packed.batch_sizes.dim() == 1 else []
    is_sound = sizes and sizes[-1] > 0 and sizes == sorted(sizes, reverse=True)
    if not is_sound or sum(sizes) != len(packed.data) or packed.batch_sizes.dtype != torch.int64:
        raise RuntimeError(
            "a PackedSequence's batch_sizes must be positive int64 values that never rise, and add "
            f"up to its {len(packed.data)} rows"
        )
    return sizes[0]


def _run_with_dropout(
    run: Run, stack: Stack, layout: Layout, inputs: Inputs, dropout: float
) -> Outputs:
    """PyTorch's own dropout comes between the layers, so that a seed gives the same masks."""
    x, h, c, *weights = inputs
    directions, each = 1 + stack.bidirectional, len(weights) // stack.num_layers
    one = stack._replace(num_layers=1)
    last = []
    for layer in range(stack.num_layers):
        mine = slice(layer * directions, (layer + 1) * directions)
        state = [None if part is None else part[mine] for part in (h, c)]
        x = torch.dropout(x, dropout, True) if layer > 0 else x
        y, *ended = run(one, layout, [x, *state, *weights[layer * each : (layer + 1) * each]])
        x, one = y, one._replace(input_size=y.shape[-1])
        last.append(ended)
    h, c = (None if parts[0] is None else torch.cat(parts) for parts in zip(*last, strict=True))
    return x, h, c


def call(
    layer: Any, run: Run, stack: Stack, given: Any, inputs: list[Tensor | None], resets: Any
) -> tuple[Any, Tensor, Tensor | None]:
    """Runs `inputs` as they were given, and gives the results in that form. It changes `inputs`."""
    x: Tensor = inputs[0]
    shape = x.shape
    is_packed = given is not x
    is_batched = is_packed or len(shape) == 3
    if is_packed and len(shape) != 2:
        raise RuntimeError(f"packed input must have 2 dimensions, got {len(shape)}")
    if len(shape) not in (2, 3):
        raise ValueError(f"{layer.mode}: Expected input to be 2D or 3D, got {len(shape)}D instead")
    if shape[-1] != stack.input_size:
        raise RuntimeError(
            f"input.size(-1) must be equal to input_size. Expected {stack.input_size}, "
            f"got {shape[-1]}"
        )
    if resets is not None:
        resets = _checked_resets(resets, given, x)

    batch_sizes = None
    if is_packed:
        batch, batch_sizes = _checked_batch(given), given.batch_sizes.contiguous()
    elif not is_batched:
        batch, inputs[0] = 1, x.unsqueeze(1)
        resets = None if resets is None else resets.unsqueeze(1)
    elif layer.batch_first:
        batch, inputs[0] = shape[0], x.transpose(0, 1)
        resets = None if resets is None else resets.t()
    else:
        batch = shape[1]
    time_axis = 1 if len(shape) == 3 and layer.batch_first else 0
    if shape[time_axis] == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    if resets is not None:
        resets = resets.to(torch.int32).contiguous()

    count = stack.num_layers * (1 + stack.bidirectional)
    for index in (1, 2):
        if (state := inputs[index]) is None:
            continue
        width = (index == 1 and stack.proj_size) or stack.hidden_size
        expected = (count, batch, width) if is_batched else (count, width)
        if state.shape != expected:
            raise RuntimeError(
                f"Expected hidden[{index - 1}] size {expected}, got {list(state.shape)}"
            )
        if not is_batched:
            inputs[index] = state.unsqueeze(1)
        elif is_packed and given.sorted_indices is not None:
            inputs[index] = state.index_select(1, given.sorted_indices)

    layout = Layout(batch, batch_sizes, resets)
    if layer.training and layer.dropout > 0 and stack.num_layers > 1:
        y, h, c = _run_with_dropout(run, stack, layout, inputs, layer.dropout)
    else:
        y, h, c = run(stack, layout, inputs)

    if not is_batched:
        return y.squeeze(1), h.squeeze(1), None if c is None else c.squeeze(1)
    if not is_packed:
        return y.transpose(0, 1) if layer.batch_first else y, h, c
    if (order := given.unsorted_indices) is not None:
        h, c = h.index_select(1, order), None if c is None else c.index_select(1, order)
    return PackedSequence(y, *given[1:]), h, c
