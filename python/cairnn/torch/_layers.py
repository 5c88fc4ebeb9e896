"""The layers, and their choice between the kernels, the parent class and a plain loop.

A layer has no attribute that its parent class lacks, so changing an object's class converts it.
"""

import copy
import operator
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cairnn.torch import _call, _kernels, _stepwise
from cairnn.torch._stack import MODES_WITH_C, Inputs, Layout, Outputs, Stack

_AUTOCAST_TYPES = (torch.float32, torch.bfloat16)
_STEPS_OF_FORWARD = (
    "_update_flat_weights",
    "check_forward_args",
    "check_hidden_size",
    "check_input",
    "get_expected_cell_size",
    "get_expected_hidden_size",
    "permute_hidden",
)


def _stack_of(layer: Any) -> Stack:
    return Stack(
        layer.mode,
        layer.input_size,
        layer.hidden_size,
        layer.num_layers,
        layer.proj_size,
        layer.bidirectional,
        layer.bias,
    )


def _run_under_autocast(stack: Stack, layout: Layout, inputs: Inputs) -> Outputs:
    """The kernels take and give float32. The results get the type that torch.nn's would have."""
    x: Tensor = inputs[0]
    kept = (x if inputs[1] is None else inputs[1]).dtype
    # In torch.nn, products and oneDNN's LSTM give bf16, and gating keeps the state's type.
    by_onednn = stack.mode in MODES_WITH_C and layout.batch_sizes is None and not stack.proj_size
    ends_in_product = stack.proj_size or stack.mode.startswith("RNN")
    h_type = torch.bfloat16 if by_onednn or ends_in_product else kept
    widened = [None if each is None else each.float() for each in inputs]
    y, h, c = _kernels.run(stack, layout, widened, bf16=True)
    return y.to(h_type), h.to(h_type), None if c is None else c.to(h_type if by_onednn else kept)


def _run_builtin(stack: Stack, layout: Layout, inputs: Inputs) -> Outputs:
    """The operation that the parent class calls. Older compilers cannot trace that class itself."""
    state = _stepwise.initial_state(stack, layout, inputs)
    operation = getattr(torch, stack.mode.lower())
    middle = (state if len(state) == 2 else state[0], inputs[3:], stack.bias, stack.num_layers)
    rest = (*middle, 0.0, torch.is_grad_enabled(), stack.bidirectional)
    if layout.batch_sizes is None:
        y, h, *c = operation(inputs[0], *rest, False)
    else:
        y, h, *c = operation(inputs[0], layout.batch_sizes, *rest)
    return y, h, c[0] if c else None


def _choose_kernels(inputs: Inputs) -> _call.Run | None:
    x, weight = inputs[0], inputs[3]
    if x is None or weight is None or not _kernels.are_plain(inputs):
        return None
    if not (x.is_cpu and weight.is_cpu) or x.numel() == 0:
        return None
    if not torch.is_autocast_enabled("cpu"):
        return _kernels.run if x.dtype is weight.dtype is torch.float32 else None
    fits = all(each is None or each.dtype in _AUTOCAST_TYPES for each in inputs)
    return (
        _run_under_autocast if fits and torch.get_autocast_dtype("cpu") is torch.bfloat16 else None
    )


def _dispatch(layer: Any, given: Any, hx: Any, resets: Any, is_traced: bool = False) -> Any:
    names, weights = layer._flat_weights_names, layer._flat_weights
    if is_traced:
        weights = [getattr(layer, name) for name in names]
    # torch.nn's own check that none was replaced takes as long as a small step.
    elif not all(map(operator.is_, map(layer._parameters.get, names), weights)):
        layer._update_flat_weights()
        weights = layer._flat_weights
    has_c = layer.mode in MODES_WITH_C
    h, c = hx, None
    if has_c and hx is not None:
        if len(hx) != 2 or hx[0] is None or hx[1] is None:
            raise RuntimeError("an LSTM's hx must be a pair of tensors, (h, c)")
        h, c = hx
    inputs = [given.data if isinstance(given, PackedSequence) else given, h, c, *weights]

    run: _call.Run | None
    if is_traced:
        run = _run_builtin if resets is None and layer._stock_class is not None else None
    else:
        run = _choose_kernels(inputs)
    if run is None:
        if isinstance(given, torch.fx.Proxy):
            # To torch.fx, the parent class is a leaf, which it records and does not enter.
            path, flags = given.tracer.path_of_module(layer), {"resets": resets}
            options = {} if resets is None else flags
            return given.tracer.create_proxy("call_module", path, (given, hx), options)
        if resets is None and layer._stock_class is not None:
            return super(_Layer, layer).forward(given, hx)
        if not all(each is None or isinstance(each, Tensor) for each in inputs[1:3]):
            raise TypeError("hx must be a tensor, or for an LSTM a pair of them")
        if not isinstance(inputs[0], Tensor):
            raise TypeError(f"input must be a tensor or a PackedSequence, got {type(given)}")
        run = _stepwise.run
    y, h, c = _call.call(layer, run, _stack_of(layer), given, inputs, resets)
    return y, (h, c) if has_c else h


# As torch.compiler.disable, but it imports the compiler only when called.
_dispatch_uncompiled = torch._disable_dynamo(_dispatch)


class _Layer(nn.RNNBase):
    _stock_class: type[nn.RNNBase] | None = None
    """What computes the same with PyTorch alone."""
    _overridden_steps = ""
    """The parts of torch.nn's forward that a subclass has changed, so that it must be used."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._overridden_steps = ", ".join(
            f"{base.__name__}.{name}"
            for base in cls.__mro__
            for name in _STEPS_OF_FORWARD
            if name in vars(base) and base.__module__ != nn.RNNBase.__module__
        )

    def forward(self, input: Any, hx: Any = None, *, resets: Any = None) -> Any:
        """As torch.nn's. `resets` has a bool for each step of each sequence, laid out as `input`
        less its last axis, or packed as it is. True zeroes the state before that step."""
        if self._overridden_steps:
            if resets is not None or self._stock_class is None:
                raise NotImplementedError(f"this call would skip {self._overridden_steps}")
            return super().forward(input, hx)
        # torch.compile cannot be at work before its compiler is imported, which takes seconds.
        if "torch._dynamo" not in sys.modules:
            return _dispatch(self, input, hx, resets)
        # Its graphs leave recurrent layers out, unless allow_rnn is set, as it is by export.
        if torch.compiler.is_compiling() and torch._dynamo.config.allow_rnn:
            return _dispatch(self, input, hx, resets, is_traced=True)
        return _dispatch_uncompiled(self, input, hx, resets)

    def __prepare_scriptable__(self) -> nn.RNNBase:
        """torch.jit.script gets a stock layer with the same parameters."""
        if self._stock_class is None:
            raise RuntimeError(f"torch.jit.script cannot compile {type(self).__name__}; trace it")
        stock = copy.copy(self)
        stock.__class__ = self._stock_class
        return stock


class LSTM(_Layer, nn.LSTM):
    """torch.nn.LSTM, faster on the CPU, and with `resets`."""

    _stock_class = nn.LSTM


class GRU(_Layer, nn.GRU):
    """torch.nn.GRU, faster on the CPU, and with `resets`."""

    _stock_class = nn.GRU


class RNN(_Layer, nn.RNN):
    """torch.nn.RNN, faster on the CPU, and with `resets`."""

    _stock_class = nn.RNN


class LayerNormLSTM(_Layer):
    """An LSTM with layer normalisation (Ba, Kiros and Hinton, 2016), and LSTM's arguments and call.

    The products of the input and of the state are each normalised, and scaled by `gain_ih_l0` and
    `gain_hh_l0`, before their biases are added. Then h = o tanh(gain_c_l0 norm(c) + bias_c_l0).
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)
        self.mode = "LAYER_NORM_LSTM"
        names = _stepwise.weight_names(_stack_of(self))
        for group in self._all_weights:
            suffix = group[0].removeprefix("weight_ih")
            for name in names[len(group) :]:
                size = self.hidden_size * (1 if name.endswith("_c") else 4)
                self.register_parameter(
                    name + suffix, nn.Parameter(self.weight_ih_l0.new_empty(size))
                )
                group.append(name + suffix)
        self._flat_weights_names = [name for group in self._all_weights for name in group]
        self._init_flat_weights()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, parameter in self.named_parameters():
            if name.startswith(("gain", "bias_c")):
                nn.init.constant_(parameter, float(name.startswith("gain")))

    def flatten_parameters(self) -> None:
        """Does nothing: it prepares weights for cuDNN, which lacks this cell."""
