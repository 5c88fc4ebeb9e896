"""Converts a model's recurrent layers in place, by changing their classes."""

import functools
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from cairnn.torch._layers import GRU, LSTM, RNN, _Layer

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}


def _new_layer(stock: type) -> Any:
    """Pickles of accelerated subclasses name this function, so it must keep its name and module."""
    return object.__new__(_accelerated_class(stock))


@functools.cache
def _accelerated_class(stock: type) -> type:
    if stock in _OURS:
        return _OURS[stock]
    ours = next(_OURS[each] for each in _OURS if issubclass(stock, each))

    # The class is made here, so a pickle cannot find it by its name.
    def reduce(layer: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _new_layer, (stock,), layer.__getstate__()

    members: dict[str, Any] = {"_stock_class": stock}
    if all(
        getattr(stock, name) is getattr(object, name) for name in ("__reduce__", "__reduce_ex__")
    ):
        members["__reduce_ex__"] = reduce
    # Ours comes between a subclass and torch.nn's class, where super().forward() finds it.
    return type(stock.__name__, (stock, ours), members)


def accelerate(model: Model) -> Model:
    """Makes each torch.nn.LSTM, GRU and RNN in `model` run on cairnn's kernels, and returns it.

    Subclasses are included. The layers stay the same objects, so their parameters, hooks and
    `state_dict`, and any optimizer, are as before.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, got {type(model).__name__}")
    for layer in model.modules():
        if not isinstance(layer, tuple(_OURS)) or isinstance(layer, _Layer):
            continue
        current: type = type(layer)
        if parametrize.is_parametrized(layer):
            # Its class holds the parametrizations, and PyTorch expects the real one as its base.
            real = _accelerated_class(current.__bases__[0])
            layer.__class__ = type(current.__name__, (real,), dict(vars(current)))
        else:
            layer.__class__ = _accelerated_class(current)
    return model
