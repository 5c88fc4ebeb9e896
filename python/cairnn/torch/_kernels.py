"""A stack on cairnn's kernels, under autograd.

Invariant: nothing outlives a call but its reserve, the activations that its backward pass needs,
which autograd holds as any saved tensor. So no copy of the weights can go stale, and checkpointing
and the hooks on saved tensors work as usual.
"""

import ctypes
import math
import os
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import from_dlpack, to_dlpack

from cairnn import _core
from cairnn.torch import _stepwise
from cairnn.torch._stack import MODES_WITH_C, Inputs, Layout, Outputs, Stack

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})
_LEAST_POOLED_ELEMENTS = 1 << 18


def _borrow_threads() -> None:
    """PyTorch's threads spin between its operations, so ours would compete with them for cores."""
    # Look as the dynamic loader did for PyTorch: in the whole process, then in its own libraries.
    for library in (ctypes.CDLL(None), ctypes.CDLL(torch._C.__file__)):
        if hasattr(library, "GOMP_parallel"):
            functions = (library.GOMP_parallel, library.omp_get_thread_num)
            _core.use_openmp(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions))
            break
    # After a fork, GCC's runtime would wait for threads that only the parent has.
    os.register_at_fork(after_in_child=lambda: _core.use_openmp(0, 0))


_borrow_threads()


def are_plain(tensors: Inputs) -> bool:
    """Whether these are ordinary tensors, and nothing needs to see the operations on them."""
    return (
        _PLAIN_TYPES.issuperset(map(type, tensors))
        and not torch._C._is_tracing()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _capsules(tensors: Inputs) -> list[object]:
    # DLPack has no place for PyTorch's lazy negation.
    return [
        None if each is None else to_dlpack(each.resolve_neg() if each.is_neg() else each)
        for each in tensors
    ]


def _new_tensor(like: Tensor, *shape: int) -> Tensor:
    """PyTorch gets a large tensor's pages afresh each time, which costs more than filling them."""
    if math.prod(shape) < _LEAST_POOLED_ELEMENTS:
        return like.new_empty(*shape)
    return from_dlpack(_core.empty(shape))


def _forward(
    stack: Stack, layout: Layout, bf16: bool, inputs: Inputs, for_backward: bool
) -> tuple[Outputs, object]:
    mode, _, hidden_size, num_layers, proj_size, bidirectional, _ = stack
    batch, batch_sizes, resets = layout
    x: Tensor = inputs[0]
    directions, width = 1 + bidirectional, proj_size or hidden_size
    y = _new_tensor(x, *x.shape[:-1], directions * width)
    h = x.new_empty(num_layers * directions, batch, width)
    c = x.new_empty(num_layers * directions, batch, hidden_size) if mode in MODES_WITH_C else None
    reserve = _core.rnn_forward(
        stack,
        _capsules(inputs),
        None if batch_sizes is None else to_dlpack(batch_sizes),
        None if resets is None else to_dlpack(resets),
        bf16,
        torch.get_num_threads(),
        [to_dlpack(y), to_dlpack(h), None if c is None else to_dlpack(c)],
        for_backward,
    )
    return (y, h, c), reserve


def _differentiate_stepwise(ctx: Any, inputs: Inputs, gradients: Inputs) -> list[Tensor | None]:
    """The same gradients, from operations that autograd can differentiate again, and vmap batch."""
    needed = ctx.needs_input_grad[3:]
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Through aliases, an input that was made from another is not counted twice.
        aliases = [None if each is None else each.view_as(each) for each in inputs]
        outputs = _stepwise.run(ctx.stack, ctx.layout, aliases)
    used = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if output is not None and gradient is not None and output.requires_grad
    ]
    found = iter(
        torch.autograd.grad(
            [output for output, _ in used],
            [alias for alias, wanted in zip(aliases, needed, strict=True) if wanted],
            [gradient for _, gradient in used],
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
    )
    return [next(found) if wanted else None for wanted in needed]


class CairnnRnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, layout: Layout, bf16: bool, *inputs: Tensor) -> Outputs:
        ctx.stack, ctx.layout, ctx.bf16, ctx.threads = stack, layout, bf16, torch.get_num_threads()
        outputs, reserve = _forward(stack, layout, bf16, inputs, True)
        ctx.save_for_backward(from_dlpack(reserve), *inputs)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        reserve, *inputs = ctx.saved_tensors
        given = [None if each is None or each._is_zerotensor() else each for each in gradients]
        batched = any(each is not None and not torch._C._has_storage(each) for each in given)
        if torch.is_grad_enabled() or batched or not are_plain(given):
            return None, None, None, *_differentiate_stepwise(ctx, inputs, gradients)
        results = [
            _new_tensor(each, *each.shape) if needed else None
            for each, needed in zip(inputs, ctx.needs_input_grad[3:], strict=True)
        ]
        batch_sizes, resets, reserve = _capsules([*ctx.layout[1:], reserve])
        _core.rnn_backward(
            ctx.stack,
            _capsules(inputs),
            batch_sizes,
            resets,
            ctx.bf16,
            ctx.threads,
            reserve,
            _capsules(given),
            _capsules(results),
        )
        return None, None, None, *results


def run(stack: Stack, layout: Layout, inputs: Inputs, bf16: bool = False) -> Outputs:
    if not torch.is_grad_enabled() or not any(
        each is not None and each.requires_grad for each in inputs
    ):
        return _forward(stack, layout, bf16, inputs, False)[0]
    x: Tensor = inputs[0]
    weight_ih: Tensor = inputs[3]
    # Here torch.nn saves a copy of x or nothing, so programs may go on to change it, as by x += y.
    if bf16 or not x.is_contiguous() or not weight_ih.requires_grad:
        x = x.clone(memory_format=torch.contiguous_format)
    return CairnnRnn.apply(stack, layout, bf16, x, *inputs[1:])
