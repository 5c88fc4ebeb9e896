"""Outputs and gradients on seeded random shapes, against stock PyTorch in float64."""

import copy
import random

import cairnn.torch
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


def random_layer(rng, kinds=("LSTM", "LSTM", "GRU", "RNN"), module=nn):
    kind = rng.choice(kinds)
    hidden = rng.choice([1, 2, 7, 16, 17, 32, 50, 64, 96, 130, 272])
    options = {
        "num_layers": rng.choice([1, 1, 2, 3]),
        "bias": rng.random() < 0.8,
        "batch_first": rng.random() < 0.4,
        "bidirectional": rng.random() < 0.4,
    }
    if kind.endswith("LSTM") and hidden > 1 and rng.random() < 0.3:
        options["proj_size"] = rng.randrange(1, hidden)
    if kind == "RNN":
        options["nonlinearity"] = rng.choice(["tanh", "relu"])
    return getattr(module, kind)(rng.choice([1, 3, 16, 40, 100, 530]), hidden, **options)


def strided(rng, *shape):
    """Random values, whose axes may lie in any order, have gaps, or be expanded."""
    if rng.random() < 0.5:
        return torch.randn(shape)
    order = rng.sample(range(len(shape)), len(shape))
    gaps = [rng.choice([0, 1, 1, 1, 2]) for _ in order]
    stored = torch.randn([max(shape[axis] * gap, 1) for axis, gap in zip(order, gaps, strict=True)])
    thinned = stored[tuple(slice(None, None, max(gap, 1)) for gap in gaps)]
    return thinned.permute([order.index(axis) for axis in range(len(shape))]).expand(shape)


class Problem:
    """A call in any of its forms. It can be made again in another type."""

    def __init__(self, rng, layer, most_rows=1500):
        self.form = rng.choice(["padded", "padded", "packed", "packed", "unbatched"])
        self.batch = 1 if self.form == "unbatched" else rng.choice([1, 2, 3, 5, 16, 37, 200])
        weights = sum(each.numel() for each in layer.parameters())
        most_steps = max(min(most_rows, 200_000_000 // weights) // self.batch, 1)
        self.steps = min(rng.choice([1, 1, 2, 3, 9, 30, 400]), most_steps)
        self.batch_first = layer.batch_first
        self.rows = (self.batch, self.steps) if layer.batch_first else (self.steps, self.batch)
        self.rows = (self.steps,) if self.form == "unbatched" else self.rows
        self.lengths = [rng.randint(1, self.steps) for _ in range(self.batch)]
        self.is_sorted = rng.random() < 0.3
        if self.is_sorted:
            self.lengths.sort(reverse=True)
        self.x = strided(rng, *self.rows, layer.input_size)
        outer = [layer.num_layers * (1 + layer.bidirectional), self.batch]
        widths = [layer.proj_size or layer.hidden_size, layer.hidden_size]
        widths = widths[: 1 + layer.mode.endswith("LSTM")] if rng.random() < 0.6 else []
        self.state = [strided(rng, *outer[: 1 + (self.form != "unbatched")], n) for n in widths]
        self.wanted = [rng.random() < 0.8 for _ in range(3)]
        self.seed = rng.random()

    def laid_out(self, tensor):
        if self.form != "packed":
            return tensor
        return pack_padded_sequence(tensor, self.lengths, self.batch_first, self.is_sorted)

    def solve(self, layer, call=None):
        """The outputs, and then the gradients of a random sum of some of them."""
        dtype = layer.weight_ih_l0.dtype
        leaves = [
            each.detach().to(dtype).requires_grad_(wanted)
            for each, wanted in zip([self.x, *self.state], self.wanted, strict=False)
        ]
        hx = tuple(leaves[1:]) if len(leaves) == 3 else (leaves[1:] or [None])[0]
        y, last = (call or layer)(self.laid_out(leaves[0]), hx)
        outputs = [y.data if isinstance(y, PackedSequence) else y]
        outputs += last if isinstance(last, tuple) else [last]
        if not torch.is_grad_enabled():
            return outputs
        rng = random.Random(self.seed)
        torch.manual_seed(rng.getrandbits(32))
        used = [each for each in outputs if rng.random() < 0.7] or outputs[:1]
        slopes = [strided(rng, *each.shape).to(each.dtype) for each in used]
        sources = [each for each in [*leaves, *layer.parameters()] if each.requires_grad]
        return [*outputs, *torch.autograd.grad(used, sources, slopes, materialize_grads=True)]


def assert_close(actual, expected, tolerance=1e-4):
    """Each tensor is within `tolerance`, as a share of its largest value if that is above 1."""
    assert [each.shape for each in actual] == [each.shape for each in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        bound = tolerance * max(theirs.abs().max().item(), 1)
        assert (ours.double() - theirs.double()).abs().max().item() <= bound


def start(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(rng.choice([1, 2, 2, 3, 4]))
    return rng


@pytest.mark.parametrize("seed", range(500))
def test_every_option_matches_pytorch(seed, kernels_only):
    rng = start(seed)
    stock = random_layer(rng)
    for each in list(stock.parameters())[1:]:
        each.requires_grad_(rng.random() < 0.9)
    problem = Problem(rng, stock)
    expected = problem.solve(copy.deepcopy(stock).double())
    ours = cairnn.torch.accelerate(stock)
    with kernels_only():
        actual = problem.solve(ours)
        with torch.no_grad():
            inferred = problem.solve(ours)
    assert all(each.dtype == torch.float32 for each in actual)
    assert_close(actual, expected)
    assert_close(inferred, expected[: len(inferred)])


@pytest.mark.parametrize("seed", range(40))
def test_dropout_draws_the_masks_that_pytorch_draws(seed, kernels_only):
    rng = start(seed)
    stock = random_layer(rng, ("LSTM", "GRU"))
    stock.dropout = rng.choice([0.1, 0.5, 1.0])
    stock.train(rng.random() < 0.8)
    problem = Problem(rng, stock, most_rows=200)
    torch.manual_seed(1)
    expected = problem.solve(stock)
    torch.manual_seed(1)
    with kernels_only():
        actual = problem.solve(cairnn.torch.accelerate(stock))
    assert_close(actual, expected)
    # A view, or a later dropout, depends on how the output lies in memory.
    assert actual[0].is_contiguous() == expected[0].is_contiguous()


@pytest.mark.parametrize("seed", range(60))
def test_autocast_is_as_close_as_bf16_allows(seed, kernels_only):
    rng = start(seed)
    stock = random_layer(rng, ("LSTM", "GRU"))
    problem = Problem(rng, stock, most_rows=300)
    expected = problem.solve(copy.deepcopy(stock).double())
    with kernels_only(), torch.autocast("cpu"):
        actual = problem.solve(cairnn.torch.accelerate(stock))
    assert_close(actual, expected, tolerance=8e-2)  # 20 roundings, as for bf16 on any device


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", ["LSTM", "projected", "GRU", "RNN"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("packed", [False, True])
def test_autocast_gives_the_types_that_pytorch_gives(kind, dtype, packed):
    layer = nn.LSTM(4, 5, proj_size=3) if kind == "projected" else getattr(nn, kind)(4, 5)
    x = torch.randn(3, 2, 4).to(dtype)
    x = pack_padded_sequence(x, [3, 2]) if packed else x
    with torch.autocast("cpu"):
        if kind == "LSTM" and not packed and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            pytest.skip("PyTorch has no bf16 LSTM on this processor")
        expected, actual = layer(x), cairnn.torch.accelerate(layer)(x)
    assert actual[0].data.dtype == expected[0].data.dtype
    assert [each.dtype for each in actual[1]] == [each.dtype for each in expected[1]]


def by_episodes(layer, problem, resets, run_episode):
    """A call with resets, in which each episode of each sequence is a call of its own."""

    def call(given, hx):
        x, lengths = given, [problem.steps] * problem.batch
        if problem.form == "packed":
            x, lengths = pad_packed_sequence(x, layer.batch_first, total_length=problem.steps)
        parts = [] if hx is None else list(hx if isinstance(hx, tuple) else [hx])
        axis = 0 if layer.batch_first else 1
        if problem.form == "unbatched":
            streams = [(x, resets, parts)]
        else:
            streams = [
                (x.select(axis, b), resets.select(axis, b), [part[:, b] for part in parts])
                for b in range(problem.batch)
            ]
        count = layer.num_layers * (1 + layer.bidirectional)
        backwards = (torch.arange(count) % (1 + layer.bidirectional) == 1)[:, None]
        outputs, ends = [], []
        for (rows, flags, initial), length in zip(streams, lengths, strict=True):
            cuts = [0, *(t for t in range(1, length) if flags[t]), int(length)]
            episodes = []
            for begin, end in zip(cuts, cuts[1:], strict=False):
                kept = torch.where(backwards, end == cuts[-1], begin == 0 and not flags[0].item())
                episodes.append(run_episode(rows[begin:end], [kept * part for part in initial]))
            y = torch.cat([each[0] for each in episodes])
            outputs.append(nn.functional.pad(y, (0, 0, 0, problem.steps - len(y))))
            pairs = zip(episodes[0][1], episodes[-1][1], strict=True)
            ends.append([torch.where(backwards, first, last) for first, last in pairs])
        if problem.form == "unbatched":
            return outputs[0], tuple(ends[0])
        last = tuple(torch.stack(each, 1) for each in zip(*ends, strict=True))
        return problem.laid_out(torch.stack(outputs, axis)), last

    return call


def check_with_resets(rng, ours, reference, run_episode, kernels_only, most_rows, tolerance=1e-4):
    problem = Problem(rng, ours, most_rows)
    resets = strided(rng, *problem.rows) > rng.choice([-9, 1, 1, 2, 9])
    expected = problem.solve(reference, by_episodes(reference, problem, resets, run_episode))

    def call(x, hx):
        return ours(x, hx, resets=problem.laid_out(resets))

    with kernels_only():
        assert_close(problem.solve(ours, call), expected, tolerance)
        with torch.no_grad():
            inferred = problem.solve(ours, call)
    assert_close(inferred, expected[: len(inferred)], tolerance)
    # This is the path of every other device and type.
    assert_close(problem.solve(ours.double(), call), expected, 1e-9)


@pytest.mark.parametrize("seed", range(100))
def test_resets_match_a_call_for_each_episode(seed, kernels_only):
    rng = start(seed)
    layer = random_layer(rng)
    stock = copy.deepcopy(layer).double()

    def run_episode(x, state):
        y, last = stock(x, (tuple(state) if len(state) == 2 else state[0]) if state else None)
        return y, last if isinstance(last, tuple) else [last]

    check_with_resets(rng, cairnn.torch.accelerate(layer), stock, run_episode, kernels_only, 200)


def layer_norm_lstm(layer, x, state):
    """The paper's equations, for one sequence."""

    def norm(v):
        return (v - v.mean()) / (v.var(unbiased=False) + 1e-5).sqrt()

    ends = []
    for suffixes in zip(*[iter(layer._all_weights)] * (1 + layer.bidirectional), strict=True):
        outputs = []
        for names, way in zip(suffixes, (1, -1), strict=False):
            w = {name.split("_l")[0]: getattr(layer, name) for name in names}
            zeros = [x.new_zeros(w["weight_hh"].shape[1]), x.new_zeros(layer.hidden_size)]
            h, c = [part[len(ends)] for part in state] or zeros
            steps = []
            for row in list(x)[::way]:
                i, f, g, o = sum(
                    w["gain" + side] * norm(w["weight" + side] @ v) + w.get("bias" + side, 0)
                    for side, v in (("_ih", row), ("_hh", h))
                ).chunk(4)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * (w["gain_c"] * norm(c) + w.get("bias_c", 0)).tanh()
                h = w["weight_hr"] @ h if layer.proj_size else h
                steps.append(h)
            outputs.append(torch.stack(steps[::way]))
            ends.append((h, c))
        x = torch.cat(outputs, 1)
    return x, [torch.stack(each) for each in zip(*ends, strict=True)]


@pytest.mark.parametrize("seed", range(40))
def test_layer_norm_lstm_matches_its_equations(seed, kernels_only):
    rng = start(seed)
    # Normalising a handful of values is ill-conditioned, whoever computes it.
    while (layer := random_layer(rng, ["LayerNormLSTM"], cairnn.torch)).hidden_size < 7:
        pass
    for name, each in layer.named_parameters():
        if name.startswith("gain"):
            assert (each == 1).all()
        if name.startswith(("gain", "bias_c")):
            nn.init.uniform_(each, 0.2, 0.8)
    twin = copy.deepcopy(layer).double()
    check_with_resets(rng, layer, twin, lambda *a: layer_norm_lstm(twin, *a), kernels_only, 30)
