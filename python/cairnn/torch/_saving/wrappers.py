"""A module's state under its own names, without the `module.` and `_orig_mod.` of its wrappers."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import nn


def _inner_name(module: nn.Module | None) -> str | None:
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return "module"
    # torch.compile's class is slow to import.
    return "_orig_mod" if type(module).__name__ == "OptimizedModule" else None


def unwrapped(module: nn.Module) -> nn.Module:
    while name := _inner_name(module):
        module = getattr(module, name)
    return module


def own_name(module: nn.Module, name: str) -> str:
    """Leaves out the wrappers of submodules. A child that is merely called `module` stays."""
    if "module" not in name and "_orig_mod" not in name:
        return name
    kept = []
    for part in name.split("."):
        if part != _inner_name(module):
            kept.append(part)
        module = getattr(module, "_modules", {}).get(part)
    return ".".join(kept)


def own_state(module: nn.Module) -> Mapping[str, Any]:
    state = module.state_dict()
    return _renamed(state, lambda name: [own_name(module, name)])


def wrapped_state(module: nn.Module, state: Mapping[str, Any], live: Any) -> Mapping[str, Any]:
    """The reverse of own_state. `live` is the module's state_dict as it is now."""
    names: dict[str, list[str]] = {}
    for name in {**live, **getattr(live, "_metadata", {})}:
        names.setdefault(own_name(module, name), []).append(name)
    return _renamed(state, lambda name: names.get(name, [name]))


def _renamed(state: Any, names_for: Callable[[str], Iterable[str]]) -> Any:
    def rename(entries: Mapping[str, Any]) -> Any:
        return OrderedDict((new, one) for name, one in entries.items() for new in names_for(name))

    renamed = rename(state)
    if list(renamed) == list(state):
        return state
    renamed._metadata = rename(getattr(state, "_metadata", {}))
    return renamed
