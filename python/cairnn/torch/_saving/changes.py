"""Finds where a job's objects have changed since their state was saved."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from cairnn.torch._saving.objects import kind_of, load_state
from cairnn.torch._saving.wrappers import own_name, own_state


def class_of(thing: Any) -> str | None:
    """Of an object that would take another class's state without a word, and then misbehave."""
    if isinstance(thing, nn.Module):
        return None
    return "dict" if isinstance(thing, dict) else type(thing).__name__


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
        change = f"{key} is {kind_of(now)}, and was {kind_of(then)}"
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
