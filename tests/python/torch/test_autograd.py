"""Unusual uses of autograd: each gives what the stock layer gives."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cairnn.torch
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize, prune
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint


@pytest.fixture(params=["LSTM", "GRU", "RNN"])
def agree(request, kernels_only, monkeypatch):
    """Checks that use(layer, x) gives the same tensors and gradients with either layer."""

    def check(use, by_kernels=True, **options):
        stock = getattr(nn, request.param)(24, 48, num_layers=2, **options)
        ours, x = cairnn.torch.accelerate(copy.deepcopy(stock)), torch.randn(20, 12, 24)

        def results(layer):
            leaf = x.clone().requires_grad_()
            torch.manual_seed(1)
            return use(layer, leaf), leaf.grad, [each.grad for each in layer.parameters()]

        # With oneDNN, PyTorch's LSTM refuses some of these.
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
        expected = results(stock)
        with kernels_only() if by_kernels else nullcontext():
            actual = results(ours)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)

    return check


def loss_of(y):
    return y.square().sum() / 10


def test_two_passes_before_one_backward(agree):
    def use(layer, x):
        first, state = layer(x[:7])
        second, _ = layer(x[7:], state)
        other, _ = layer(x[:3, :5])
        (loss_of(first) + loss_of(second) + loss_of(other)).backward()

    agree(use)


def test_a_call_for_each_step(agree):
    def use(layer, x):
        state, loss = None, 0
        for step in x.split(1):
            y, state = layer(step, state)
            loss = loss + loss_of(y)
        loss.backward()

    agree(use)


def test_a_retained_graph(agree):
    def use(layer, x):
        y, _ = layer(x)
        for k in range(3):
            loss_of(y[k::3]).backward(retain_graph=k < 2)
        with pytest.raises(RuntimeError, match="second time"):
            loss_of(y).backward()

    agree(use, bidirectional=True, dropout=0.3)


@pytest.mark.parametrize("batch_first", [False, True])
def test_outputs_changed_in_place(agree, batch_first):
    def use(layer, x):
        y, state = layer(x)
        (loss_of(y.mul_(2).relu_()) + loss_of(state[0].add_(1))).backward()

    agree(use, batch_first=batch_first)


@pytest.mark.parametrize("changed", ["input", "weight"])
def test_a_change_of_what_backward_needs_is_refused(agree, changed):
    def use(layer, x):
        x = x * 1
        y, _ = layer(x)
        with torch.no_grad():
            (x if changed == "input" else layer.weight_hh_l0).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(loss_of(y), [x, *layer.parameters()])

    agree(use)


def test_a_residual_added_in_place_to_batch_first_input(agree):
    def use(layer, x):
        x = x * 1
        x += layer(x)[0][..., :24]
        loss_of(x).backward()

    agree(use, batch_first=True)


def test_a_residual_added_in_place_around_a_frozen_layer(agree):
    def use(layer, x):
        x = x * 1
        x += layer.requires_grad_(False)(x)[0][..., :24]
        loss_of(x).backward()

    agree(use)


def test_batch_first_input_from_inference_mode(agree):
    def use(layer, x):
        with torch.inference_mode():
            features = x * 1
        loss_of(layer(features)[0]).backward()

    agree(use, batch_first=True)


def test_resets_may_be_overwritten_before_backward():
    layer, x = cairnn.torch.GRU(3, 4), torch.randn(6, 2, 3, requires_grad=True)
    done = torch.rand(6, 2) < 0.5
    expected = torch.autograd.grad(layer(x, resets=done)[0].sum(), x)
    y, _ = layer(x, resets=done)
    done.logical_not_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)


@pytest.mark.parametrize("steps", [1, 20])
def test_no_change_of_the_weights_goes_unseen(agree, steps):
    def use(layer, x):
        changes = [
            lambda: layer.weight_hh_l0.data.mul_(0.5),
            lambda: layer.weight_ih_l1.detach().numpy().fill(0.01),
            lambda: setattr(layer.weight_ih_l0, "data", torch.randn(24, len(layer.bias_hh_l0)).t()),
            lambda: setattr(layer, "bias_ih_l0", nn.Parameter(layer.bias_hh_l1 * 3)),
            lambda: layer.register_parameter("weight_hh_l1", layer.weight_hh_l0),
            lambda: prune.l1_unstructured(layer, "weight_ih_l1", 0.5),
        ]
        outputs = []
        for change in changes:
            change()
            with torch.no_grad():
                outputs.append(layer(x[:steps, :1])[0])
            loss_of(layer(x[:steps])[0] / 4).backward()
        return outputs

    agree(use)


def test_parametrizations_work_and_can_be_removed():
    stock, x = nn.LSTM(4, 6), torch.randn(5, 2, 4)
    nn.utils.parametrizations.weight_norm(stock, "weight_hh_l0")
    expected = torch.autograd.grad(stock(x)[0].sum(), list(stock.parameters()))
    ours = cairnn.torch.accelerate(stock)
    y, _ = ours(x)
    assert "Cairnn" in y.grad_fn.name()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), list(ours.parameters())), expected)
    parametrize.remove_parametrizations(ours, "weight_hh_l0")
    assert type(ours) is cairnn.torch.LSTM
    torch.testing.assert_close(ours(x)[0], y)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(agree, reentrant):
    def use(layer, x):
        checkpoint(lambda x: loss_of(layer(x)[0]), x, use_reentrant=reentrant).backward()

    agree(use, dropout=0.5)


def test_saved_tensors_may_be_moved(agree):
    def use(layer, x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            y, _ = layer(x)
        loss_of(y).backward()

    agree(use)


def test_the_thread_count_may_change_before_backward(agree):
    def use(layer, x):
        torch.set_num_threads(3)
        y, _ = layer(x)
        torch.set_num_threads(1)
        loss_of(y).backward()

    agree(use)


def test_the_thread_count_may_change_before_a_recomputation(agree):
    def use(layer, x):
        torch.set_num_threads(2)
        y = checkpoint(lambda x: layer(x)[0], x, use_reentrant=False)
        torch.set_num_threads(1)
        loss_of(y).backward()

    agree(use)


def test_python_threads_share_a_layer_and_a_graph(agree):
    def use(layer, x):
        shared = layer(x)[0]

        def work(k):
            own = layer(x[: 5 + k])[0]
            return torch.autograd.grad(loss_of(own) + loss_of(shared[k]), x, retain_graph=True)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(work, range(16)))

    agree(use)


def test_lazily_negated_input(agree):
    def use(layer, x):
        negated = torch.complex(x, x).conj().imag
        assert negated.is_neg()
        loss_of(layer(negated)[0]).backward()

    agree(use)


@pytest.mark.parametrize("packed", [False, True])
def test_second_derivatives(agree, packed):
    def use(layer, x):
        _, state = layer(x[:4, :2])
        y, _ = layer(pack_sequence([x[:9, 0], x[:5, 1]]) if packed else x[4:, :2], state)
        sources = [x, layer.weight_hh_l0]
        slopes = torch.autograd.grad(loss_of(y.data if packed else y), sources, create_graph=True)
        sum(map(loss_of, slopes)).backward()
        return slopes

    agree(use, by_kernels=False, bidirectional=True)


def test_batched_gradients(agree):
    def use(layer, x):
        jacobian = torch.autograd.functional.jacobian
        return jacobian(lambda x: layer(x)[0][-1, 0, :3], x[:3], vectorize=True)

    agree(use, by_kernels=False)


def test_forward_mode(agree):
    def use(layer, x):
        with torch.no_grad(), forward_ad.dual_level():
            y, _ = layer(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
            return forward_ad.unpack_dual(y).tangent.clone()

    agree(use, by_kernels=False)


def test_torch_func(agree):
    def use(layer, x):
        def loss(weights):
            return loss_of(torch.func.functional_call(layer, weights, (x.detach(),))[0])

        return torch.func.grad(loss)({k: v.detach() / 2 for k, v in layer.named_parameters()})

    agree(use, by_kernels=False)


def test_inference_mode(agree):
    def use(layer, x):
        with torch.inference_mode():
            return layer(x, layer(x)[1])

    agree(use)


def test_a_nan_stays_in_its_sequence(agree):
    def use(layer, x):
        x = x.detach()
        x[5, 3, 0] = torch.nan
        return layer(x)[0].isnan()

    agree(use)
