"""A stack as a loop of PyTorch's own operations.

It is slow, but works on any device and type, under any transform, and to any order of derivative.
So it does what neither the kernels nor torch.nn can.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from cairnn.torch._stack import MODES_WITH_C, Inputs, Layout, Outputs, Stack

State = tuple[Tensor, ...]
Weights = dict[str, Tensor]


def weight_names(stack: Stack) -> list[str]:
    """Those of one direction of one layer, in their order."""
    names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
    if stack.proj_size > 0:
        names += ["weight_hr"]
    if stack.mode == "LAYER_NORM_LSTM":
        names += ["gain_ih", "gain_hh", "gain_c", "bias_c"]
    return [name for name in names if stack.bias or not name.startswith("bias")]


def _product(weights: Weights, source: str, x: Tensor) -> Tensor:
    weight, bias = weights[f"weight_{source}"], weights.get(f"bias_{source}")
    if (gain := weights.get(f"gain_{source}")) is None:
        return linear(x, weight, bias)
    return layer_norm(linear(x, weight), gain.shape, gain, bias)


def _step(mode: str, weights: Weights, from_input: Tensor, state: State) -> State:
    from_state = _product(weights, "hh", state[0])
    if mode == "GRU":
        (r, z, n), (state_r, state_z, state_n) = from_input.chunk(3, -1), from_state.chunk(3, -1)
        n = torch.tanh(n + torch.sigmoid(r + state_r) * state_n)
        return (n + torch.sigmoid(z + state_z) * (state[0] - n),)
    gates = from_input + from_state
    if mode not in MODES_WITH_C:
        return (torch.relu(gates) if mode == "RNN_RELU" else torch.tanh(gates),)
    i, f, g, o = gates.chunk(4, -1)
    c = shown = torch.sigmoid(f) * state[1] + torch.sigmoid(i) * torch.tanh(g)
    if (gain := weights.get("gain_c")) is not None:
        shown = layer_norm(c, gain.shape, gain, weights.get("bias_c"))
    h = torch.sigmoid(o) * torch.tanh(shown)
    return (linear(h, weights["weight_hr"]) if "weight_hr" in weights else h), c


def _split_steps(rows: Tensor, layout: Layout) -> Sequence[Tensor]:
    return rows.unbind() if layout.batch_sizes is None else rows.split(layout.batch_sizes.tolist())


def _run_direction(
    mode: str, weights: Weights, x: Tensor, state: State, layout: Layout, reverse: bool
) -> tuple[Tensor, State]:
    from_input = _split_steps(_product(weights, "ih", x), layout)
    flags = () if layout.resets is None else _split_steps(layout.resets[..., None] != 0, layout)

    def on_first(count: int, whole: State, changed: State) -> State:
        if layout.batch_sizes is None:
            return changed
        return tuple(torch.cat([new, old[count:]]) for new, old in zip(changed, whole, strict=True))

    outputs = []
    for t in range(len(from_input))[:: -1 if reverse else 1]:
        # Going backwards, the flag of the step just done marks the same boundary.
        if (flagged := t + reverse) < len(flags):
            count = flags[flagged].shape[0]
            cleared = tuple(part[:count].masked_fill(flags[flagged], 0) for part in state)
            state = on_first(count, state, cleared)
        count = from_input[t].shape[0]
        after = _step(mode, weights, from_input[t], tuple(part[:count] for part in state))
        outputs.append(after[0])
        state = on_first(count, state, after)
    join = torch.stack if layout.batch_sizes is None else torch.cat
    return join(outputs[::-1] if reverse else outputs), state


def initial_state(stack: Stack, layout: Layout, inputs: Inputs) -> list[Tensor]:
    """h, and c if the cell has one, with zeros for what is absent."""
    x: Tensor = inputs[0]
    count = stack.num_layers * (1 + stack.bidirectional)
    widths = [stack.proj_size or stack.hidden_size, stack.hidden_size]
    return [
        x.new_zeros(count, layout.batch, widths[k]) if inputs[1 + k] is None else inputs[1 + k]
        for k in range(2 if stack.mode in MODES_WITH_C else 1)
    ]


def run(stack: Stack, layout: Layout, inputs: Inputs) -> Outputs:
    x: Tensor = inputs[0]
    directions = 1 + stack.bidirectional
    count = stack.num_layers * directions
    initial = initial_state(stack, layout, inputs)
    names = weight_names(stack)
    last = []
    for first in range(0, count, directions):
        outputs = []
        for index in range(first, first + directions):
            weights = dict(zip(names, inputs[3 + index * len(names) :], strict=False))
            state = tuple(part[index] for part in initial)
            y, state = _run_direction(stack.mode, weights, x, state, layout, index > first)
            outputs.append(y)
            last.append(state)
        x = torch.cat(outputs, -1)
    h, *c = (torch.stack(parts) for parts in zip(*last, strict=True))
    return x, h, c[0] if c else None
