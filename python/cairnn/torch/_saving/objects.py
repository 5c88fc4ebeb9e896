"""Taking state from a job's objects, and giving it back."""

import copy
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from cairnn.torch._saving.encoding import NAMESPACES, refusal
from cairnn.torch._saving.wrappers import own_name, own_state, unwrapped, wrapped_state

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
    if is_learnable and _kind_of(live) == _kind_of(saved):
        live.detach().copy_(saved.detach())
        return live
    return _merged(_with_learnables, live, saved, into=saved)


def class_of(thing: Any) -> str | None:
    """Of an object that would take another class's state without a word, and then misbehave."""
    return (
        None
        if isinstance(thing, nn.Module)
        else "dict"
        if isinstance(thing, dict)
        else type(thing).__name__
    )


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def parameter_lists(things: Mapping[str, Any]) -> dict[str, list[list[str]]]:
    """For each optimizer, its groups of parameters. Its own state knows them only by position.

    A parameter is its shape, after its name if one of the modules has it.
    """
    optimizers = {
        name: one for name, one in things.items() if isinstance(one, torch.optim.Optimizer)
    }
    names = {
        id(parameter): f"{name}.{own_name(thing, key)} "
        for name, thing in sorted(things.items())
        if optimizers and isinstance(thing, nn.Module)
        for key, parameter in thing.named_parameters()
    }

    def describe(one: torch.Tensor) -> str:
        return names.get(id(one), "") + ("[]" if nn.parameter.is_lazy(one) else str([*one.shape]))

    return {
        name: [list(map(describe, group["params"])) for group in optimizer.param_groups]
        for name, optimizer in optimizers.items()
    }


def optimizer_mismatch(live: list[list[str]], saved: list[list[str]]) -> str | None:
    if list(map(len, live)) != list(map(len, saved)):
        return f"its groups have {[*map(len, live)]} parameters, and had {[*map(len, saved)]}"
    for now, then in zip(sum(live, []), sum(saved, []), strict=True):
        (name, _, shape), (old_name, _, old_shape) = now.rpartition("["), then.rpartition("[")
        # A lazy parameter has no shape yet, and a module may not have been given.
        if (name and old_name and name != old_name) or shape not in (old_shape, "]"):
            return f"it has the parameter {now} where it had {then}"
    return None


def _kind_of(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "no tensor"
    return f"{str(value.dtype).removeprefix('torch.')} {[*value.shape]}"


def module_mismatches(module: nn.Module, saved: Mapping[str, Any]) -> list[str]:
    """Those that load_state_dict would pass over raise ValueError. It may cope with the rest."""
    live = own_state(module)
    found = [f"{key} was not saved" for key in live if key not in saved]
    found += [f"{key} was saved, and is gone" for key in saved if key not in live]
    first_names: dict[tuple[int, str], str] = {}
    for key, now in live.items():
        then = saved.get(key)
        if not isinstance(now, torch.Tensor) or not isinstance(then, torch.Tensor):
            continue
        if nn.parameter.is_lazy(now):
            continue
        if now.is_meta:
            raise ValueError(f"{key} is on the meta device, and so cannot take values")
        change = f"{key} is {_kind_of(now)}, and was {_kind_of(then)}"
        if now.dtype != then.dtype:
            raise ValueError(change)
        if now.shape != then.shape:
            found.append(change)
        elif now.layout is torch.strided and now.numel():
            first = first_names.setdefault((now.data_ptr(), f"{now.shape} {now.stride()}"), key)
            if saved[first] is not then and not torch.equal(saved[first], then):
                raise ValueError(f"{key} is tied to {first}, and was saved with other values")
    return found


def try_module(module: nn.Module, saved: Mapping[str, Any], mismatches: list[str]) -> None:
    """A module's hooks may rename or resize. If they do not, it is put back as it was."""
    live = module.state_dict()
    before = copy.copy(live)
    for key, value in live.items():
        if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
            before[key] = value.to("cpu", copy=True)
    try:
        load_state(module, saved)
    except RuntimeError as error:
        module.load_state_dict(before, strict=False)
        more = f"; and {len(mismatches) - 4} more" if len(mismatches) > 4 else ""
        raise ValueError("; ".join(mismatches[:4]) + more) from error
