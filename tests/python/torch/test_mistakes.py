"""Wrong shapes, types and lengths get an exception."""

import cairnn.torch
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

X, H = torch.ones(5, 3, 4), torch.ones(2, 3, 6)
DONE = torch.zeros(5, 3, dtype=torch.bool)
PACKED = pack_padded_sequence(X, [2, 5, 3], enforce_sorted=False)

CALLS = {
    "one axis": (X[0, 0], None),
    "no axes": (X[0, 0, 0], None),
    "four axes": (X[None], None),
    "no steps": (X[:0], None),
    "too few features": (X[..., :3], None),
    "no features": (X[..., :0], None),
    "doubles": (X.double(), None),
    "integers": (X.long(), None),
    "a list": (X.tolist(), None),
    "an array": (X.numpy(), None),
    "nothing": (None, None),
    "a narrow state": (X, H[..., :5]),
    "a state of too few layers": (X, H[:1]),
    "a state of another batch": (X, H[:, :2]),
    "an unbatched state": (X, H[:, 0]),
    "a batched state": (X[:, 0], H[:, :1]),
    "a state of doubles": (X, H.double()),
    "a state that is a number": (X, 1.0),
    "packed, with too few features": (PackedSequence(PACKED.data[:, :3], PACKED.batch_sizes), None),
    "packed, with a state of too few layers": (PACKED, H[:1]),
    "packed, with three axes": (PackedSequence(X, torch.tensor([3, 2])), None),
}


@pytest.mark.parametrize("mistake", CALLS)
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN", "LayerNormLSTM"])
def test_a_wrong_call_raises_what_pytorch_raises(kind, mistake):
    x, h = CALLS[mistake]
    hx = (h, h) if "LSTM" in kind and h is not None else h
    with pytest.raises((AttributeError, RuntimeError, TypeError, ValueError)) as ours:
        getattr(cairnn.torch, kind)(4, 6, 2)(x, hx)
    if kind == "GRU":
        with pytest.raises(ours.type):
            nn.GRU(4, 6, 2)(x, hx)


@pytest.mark.parametrize("hx", [H, (H,), (H, H, H), (H, None), (H, H[..., :5])])
def test_an_lstm_needs_both_states(hx):
    with pytest.raises((RuntimeError, TypeError), match="hidden|pair"):
        cairnn.torch.LSTM(4, 6, 2)(X, hx)


@pytest.mark.parametrize(
    "sizes", [[], [3, 3], [3, 3, 3, 3], [2, 3, 3, 2], [11, -1], [10, 0], [2**62] * 4 + [10], [10.0]]
)
def test_impossible_batch_sizes(sizes):
    with pytest.raises(RuntimeError, match="batch_sizes"):
        cairnn.torch.GRU(4, 6)(PackedSequence(PACKED.data, torch.tensor(sizes)))


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 2, 0], [0, 1, 3]])
def test_impossible_sorted_indices(order):
    given = PACKED._replace(sorted_indices=torch.tensor(order))
    with pytest.raises((IndexError, RuntimeError, ValueError)):
        cairnn.torch.GRU(4, 6, 2)(given, H)


@pytest.mark.parametrize(
    "x, resets, error",
    [
        (X, DONE.t(), RuntimeError),
        (X, DONE[0], RuntimeError),
        (X, DONE[..., None], RuntimeError),
        (X, DONE.float(), TypeError),
        (X, DONE.numpy(), TypeError),
        (PACKED, DONE, RuntimeError),
        (PACKED, pack_padded_sequence(DONE, [5, 3, 2]), RuntimeError),
    ],
)
def test_resets_must_be_laid_out_as_the_input(x, resets, error):
    with pytest.raises(error, match="resets"):
        cairnn.torch.GRU(4, 6)(x, resets=resets)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda layer: setattr(layer.weight_hh_l0, "data", torch.ones(18, 5)),
        lambda layer: setattr(layer.weight_hh_l0, "data", torch.ones(0)),
        lambda layer: setattr(layer.weight_hh_l0, "data", torch.ones(1, 1, 1, 18, 6)),
        lambda layer: setattr(layer.bias_hh_l1, "data", torch.ones(18).half()),
        lambda layer: setattr(layer, "weight_ih_l1", None),
        lambda layer: setattr(layer, "bias_ih_l1", nn.Parameter(torch.ones(18, device="meta"))),
        lambda layer: setattr(layer, "hidden_size", 60),
        lambda layer: setattr(layer, "num_layers", 3),
        lambda layer: setattr(layer, "bidirectional", True),
        lambda layer: layer.weight_ih_l0.untyped_storage().resize_(0),
    ],
)
def test_weights_that_do_not_fit(spoil):
    layer = cairnn.torch.GRU(4, 6, 2)
    spoil(layer)
    with pytest.raises((BufferError, RuntimeError, ValueError)):
        layer(X)


def test_a_call_beyond_any_memory():
    endless = torch.ones(1, 1, 4).expand(2**30, 2**20, 4)
    with pytest.raises((MemoryError, RuntimeError)):
        cairnn.torch.LSTM(4, 6)(endless)
