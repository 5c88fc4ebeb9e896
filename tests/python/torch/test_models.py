"""Accelerated models under PyTorch's other tools."""

import copy
import io
import pickle
import sys

import cairnn.torch
import pytest
import torch
from torch import nn


class Doubled(nn.GRU):
    def forward(self, x):
        y, h = super().forward(x)
        return 2 * y, h


class Model(nn.Module):
    def __init__(self, second=nn.GRU):
        super().__init__()
        self.first = nn.LSTM(4, 6, bidirectional=True)
        self.inner = nn.ModuleList([second(12, 5)])
        self.head = nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.inner[0](self.first(x.sin())[0])[0])


@pytest.fixture
def x():
    return torch.randn(7, 3, 4)


def stock_and_ours(*arguments):
    stock = Model(*arguments)
    return stock, cairnn.torch.accelerate(copy.deepcopy(stock))


def test_optimizers_and_hooks_stay_valid(x, kernels_only):
    def train(model, prepare):
        seen = []
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        model.first.register_forward_hook(lambda _layer, _args, out: seen.append(out[0].detach()))
        model.first.register_full_backward_hook(lambda _layer, dx, _dy: seen.append(dx[0]))
        assert prepare(model) is model
        for _ in range(5):
            optimizer.zero_grad()
            model(x.requires_grad_()).square().mean().backward()
            optimizer.step()
        assert len(seen) == 10
        return seen, model.state_dict()

    model = Model(Doubled)
    expected = train(copy.deepcopy(model), lambda model: model)
    with kernels_only():
        actual = train(model, lambda m: cairnn.torch.accelerate(cairnn.torch.accelerate(m)))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert isinstance(model.inner[0], Doubled)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_layer_starts_and_saves_as_its_namesake(kind):
    layers = []
    for module in (nn, cairnn.torch):
        torch.manual_seed(0)
        layers.append(getattr(module, kind)(3, 4, 2, bidirectional=True))
    stock, ours = layers
    assert isinstance(ours, type(stock))
    assert repr(ours) == repr(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("second", [nn.GRU, Doubled, cairnn.torch.LayerNormLSTM])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_stay_accelerated(x, second, clone, kernels_only):
    stock, ours = stock_and_ours(second)
    expected, twin = stock(x), clone(ours)
    for each in ours.parameters():
        nn.init.zeros_(each)
    with kernels_only():
        torch.testing.assert_close(twin(x), expected)


@pytest.mark.parametrize("second", [nn.GRU, cairnn.torch.LayerNormLSTM])
def test_compile_keeps_the_kernels(x, second, kernels_only):
    stock, ours = stock_and_ours(second)
    compiled = torch.compile(ours, backend="aot_eager")
    for steps in (7, 4, 5):
        stock(x[:steps]).sum().backward()
        with kernels_only():
            compiled(x[:steps]).sum().backward()
    grads = [[each.grad for each in model.parameters()] for model in (ours, stock)]
    torch.testing.assert_close(*grads)


def through_a_file(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def with_torchscript(name):
    is_gone = not hasattr(torch.jit, name)
    return pytest.param(name, marks=pytest.mark.skipif(is_gone, reason="PyTorch has dropped it"))


CAPTURES = {
    "trace": lambda model, x: through_a_file(torch.jit.trace(model, x)),
    "script": lambda model, x: through_a_file(torch.jit.script(model)),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "strict_export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "capture",
    [with_torchscript("trace"), with_torchscript("script"), "export", "strict_export", "fx"],
)
def test_captured_graphs_follow_new_input(x, capture):
    stock, ours = stock_and_ours()
    torch.testing.assert_close(CAPTURES[capture](ours, x)(x + 1), stock(x + 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("capture", [with_torchscript("trace"), "export", "strict_export", "fx"])
def test_captured_resets_are_not_constants(x, capture):
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = cairnn.torch.LayerNormLSTM(4, 8)

        def forward(self, x):
            return self.layer(x, resets=x[..., 0] > 0)[0]

    agent = Agent()
    torch.testing.assert_close(CAPTURES[capture](agent, x)(-x), agent(-x), rtol=1e-4, atol=1e-4)


def test_other_types_and_devices_work(x):
    stock, ours = stock_and_ours()
    assert torch.equal(ours.double()(x.double()), stock.double()(x.double()))
    layer = cairnn.torch.LSTM(4, 6, device="meta")
    y, (h, _) = layer(x.to("meta"), resets=x[..., 0] > 0)
    assert (y.shape, h.shape, y.is_meta) == ((7, 3, 6), (1, 3, 6), True)


def test_the_defaults_for_new_tensors_do_not_matter(x, kernels_only):
    stock, ours = stock_and_ours()
    expected = stock(x)
    with torch.device("meta"), kernels_only():
        actual = ours(x)
    torch.testing.assert_close(actual, expected)


def test_an_empty_batch(x):
    stock, ours = stock_and_ours()
    assert ours(x[:, :0]).shape == stock(x[:, :0]).shape
    layer = cairnn.torch.LayerNormLSTM(4, 6)
    assert layer(x[:, :0], resets=x[:, :0, 0] > 0)[0].shape == (7, 0, 6)


def test_a_subclass_that_changes_a_part_of_forward_keeps_its_results(x):
    class Negated(nn.GRU):
        def permute_hidden(self, hx, permutation):
            return -hx

    layer = Negated(4, 5)
    expected = layer(x)
    torch.testing.assert_close(cairnn.torch.accelerate(layer)(x), expected)
    with pytest.raises(NotImplementedError, match="Negated.permute_hidden"):
        layer(x, resets=x[..., 0] > 0)


def test_only_modules_are_accelerated():
    with pytest.raises(TypeError, match="torch.nn.Module"):
        cairnn.torch.accelerate(sys)
