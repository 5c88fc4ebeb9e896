"""Taking state from a job's objects, and giving it back."""

import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from cairnn.torch._saving.encoding import NAMESPACES, name_of, refusal
from cairnn.torch._saving.wrappers import own_state, unwrapped, wrapped_state

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


class Generators:
    """The process's global ones."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": torch.get_rng_state(),
            "cuda": list(map(torch.cuda.get_rng_state, _gpus()))
            if torch.cuda.is_initialized()
            else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        if state["cuda"] and torch.cuda.is_available():
            for gpu, saved in zip(_gpus(), state["cuda"], strict=False):
                torch.cuda.set_rng_state(saved, gpu)


def _gpus() -> list[int]:
    """The current one first, since a rank may have another number on its next host."""
    count = torch.cuda.device_count()
    return [(torch.cuda.current_device() + after) % count for after in range(count)]


def checked(name: str, thing: Any) -> Any:
    """The object whose state stands for `thing`'s."""
    has_state = hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")
    if not (has_state or isinstance(thing, (dict, *_GENERATORS))):
        raise TypeError(
            f"`{name}` is a {type(thing).__name__}. It must have state_dict and load_state_dict, or"
            " be a random generator or a dict; put plain values in a dict"
        )
    is_dict = isinstance(thing, dict) and not has_state
    if is_dict and (hasattr(thing, "_metadata") or thing.keys() == {"state", "param_groups"}):
        raise TypeError(
            f"`{name}` is a state_dict, so a restore would not reach the object that it came from;"
            " give that object itself"
        )
    return unwrapped(thing) if isinstance(thing, nn.Module) else thing


def state_of(name: str, thing: Any) -> Any:
    _refuse_shards(name, thing)
    match thing:
        case nn.Module():
            return own_state(thing)
        case torch.Generator():
            return thing.get_state()
        case np.random.Generator():
            return thing.bit_generator.state
        case np.random.RandomState():
            return thing.get_state(legacy=False)
        case random.Random():
            return thing.getstate()
    return thing.state_dict() if hasattr(thing, "state_dict") else thing


def _refuse_shards(name: str, thing: Any) -> None:
    """These keep a rank's share in plain tensors, which would pass for the whole."""
    if isinstance(thing, torch.optim.Optimizer):
        is_sharded = type(thing).__name__ == "ZeroRedundancyOptimizer" or any(
            hasattr(one, "_fsdp_flattened") or type(one).__name__ == "FlatParameter"
            for one in parameters_of(thing)
        )
    else:
        fsdp = sys.modules.get("torch.distributed.fsdp")
        is_module = isinstance(thing, nn.Module)
        is_sharded = bool(fsdp and is_module and fsdp.FullyShardedDataParallel.fsdp_modules(thing))
    if is_sharded:
        raise refusal(name, "it is sharded among the ranks, which is not supported")


def load_state(thing: Any, state: Any) -> None:
    match thing:
        case nn.Module():
            thing.load_state_dict(wrapped_state(thing, state, thing.state_dict()))
        case torch.Generator():
            thing.set_state(state)
        case np.random.Generator():
            thing.bit_generator.state = state
        case np.random.RandomState():
            thing.set_state(state)
        case random.Random():
            thing.setstate(state)
        case dict() if not hasattr(thing, "load_state_dict"):
            entries = list(_with_learnables(thing, state).items())
            thing.clear()
            for key, value in entries:
                thing[key] = value
        case torch.optim.Optimizer():
            thing.load_state_dict(state)
            _undo_casts(thing, state)
        case _:
            thing.load_state_dict(state)
            if isinstance(thing, torch.utils.data.DataLoader):
                # A stateful loader puts off making its iterator, which draws from PyTorch's
                # generator. That must happen before the generator is restored.
                thing.state_dict()


def _undo_casts(optimizer: torch.optim.Optimizer, saved: Mapping[str, Any]) -> None:
    """load_state_dict casts state to its parameter's type, which would round float32 master weights
    and counters."""

    def undo(live: Any, then: Any) -> Any:
        if isinstance(live, torch.Tensor) and isinstance(then, torch.Tensor):
            return live if live.dtype == then.dtype else then.to(live.device)
        return _merged(undo, live, then, into=live)

    numbers = [number for group in saved.get("param_groups", ()) for number in group["params"]]
    for number, parameter in zip(numbers, parameters_of(optimizer), strict=False):
        if parameter in optimizer.state and number in saved.get("state", ()):
            undo(optimizer.state[parameter], saved["state"][number])


def _merged(merge: Callable[[Any, Any], Any], live: Any, saved: Any, into: Any) -> Any:
    """`into`, which is one of the two, with `merge` of each entry that both containers have."""
    if type(live) in NAMESPACES.values() and type(saved) is type(live):
        _merged(merge, vars(live), vars(saved), vars(into))
    elif isinstance(live, dict) and isinstance(saved, dict):
        for key in live.keys() & saved.keys():
            into[key] = merge(live[key], saved[key])
    elif type(live) in (list, tuple) and type(saved) is type(live):
        both = list(map(merge, live, saved))
        return type(into)([*both, *into[len(both) :]])
    return into


def _with_learnables(live: Any, saved: Any) -> Any:
    """`saved`, but a live tensor that an optimizer may hold stays, and takes the values."""
    is_learnable = isinstance(live, torch.Tensor) and live.requires_grad and live.is_leaf
    if is_learnable and kind_of(live) == kind_of(saved):
        live.detach().copy_(saved.detach())
        return live
    return _merged(_with_learnables, live, saved, into=saved)


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def kind_of(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "no tensor"
    return f"{name_of(value.dtype)} {[*value.shape]}"
