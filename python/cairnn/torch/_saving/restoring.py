"""Brings a checkpoint from rank 0 to every rank, and into the job's objects."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from cairnn import _core
from cairnn.torch._saving import changes, objects
from cairnn.torch._saving.decoding import CPU, Placement, on_cpu
from cairnn.torch._saving.parts import Part, Stored
from cairnn.torch._saving.ranks import Ranks, Tensors

GENERATORS = ".generators"


class Delivery:
    """What rank 0 has read. Only that rank touches the folder."""

    def __init__(self, reader: _core.Reader | None = None, ranks: int = 0) -> None:
        self.facts: tuple[str, int, bytes, dict[int, str]] | None = None
        self.shared: Tensors = {}
        self.replicas: list[Tensors] = [{} for _ in range(ranks)]
        if reader is None:
            return
        stored = Stored(reader)
        losses: dict[int, str] = {}
        self.facts = (str(reader.path), reader.step or 0, stored.text, losses)
        self.shared = stored.shared_tensors()
        for rank in range(ranks):
            try:
                self.replicas[rank] = stored.replica_tensors(rank)
            except _core.DamagedError as error:
                losses[rank] = str(error)

    def has_any_of(self, things: Mapping[str, Any]) -> bool:
        """Also true if there is no checkpoint, or neither side has an object."""
        if self.facts is None:
            return True
        document = Part(self.facts[2], self.shared).document
        saved = {*document["objects"], *document["per_rank"]} - {GENERATORS}
        given = things.keys() - {GENERATORS}
        return bool(saved & given) or not saved | given


def restore(
    delivery: Delivery,
    ranks: Ranks,
    things: Mapping[str, Any],
    strict: bool,
    warn: Callable[[str], None],
) -> int:
    """Returns the step."""
    facts = ranks.broadcast(delivery.facts)
    if facts is None:
        return 0
    path, step, text, losses = facts
    shared = ranks.broadcast_tensors(delivery.shared)
    own = ranks.scatter_tensors(delivery.replicas)

    def shortfall(fact: str, consequence: str) -> None:
        if strict:
            raise ValueError(f"cannot restore {path} strictly: {fact}")
        warn(f"{path}: {fact}, so {consequence}")

    def prepare() -> Restoration:
        parts = [Part(text, shared), *([Part.of_replica(own, ranks.rank)] if own else [])]
        saved_ranks, lost = parts[0].document["ranks"], []
        if not own:
            lost = parts[0].document["per_rank"]
            cause = losses.get(ranks.rank, f"it was saved by a world of {saved_ranks}")
            kept = "".join(f" and `{name}`" for name in lost if name != GENERATORS)
            shortfall(
                f"missing replica {ranks.rank} ({cause})",
                f"rank {ranks.rank} goes on with its generators{kept} as they are now",
            )
        if ranks.rank == 0 and saved_ranks > ranks.count:
            shortfall(
                f"it was saved by {saved_ranks} ranks, and there are {ranks.count}",
                f"the own state of the ranks from {ranks.count} on is not used",
            )
        return Restoration(path, parts, things, lost, shortfall)

    ranks.together("restore", ranks.together("restore", prepare).load)
    return step


class Restoration:
    """One rank's. Making it finds what does not fit, before any object is changed."""

    def __init__(
        self,
        path: str,
        parts: list[Part],
        things: Mapping[str, Any],
        lost: list[str],
        shortfall: Callable[[str, str], None],
    ) -> None:
        self._path, self._things = path, things
        self._states: dict[str, Any] = {}
        self._mismatches: dict[str, list[str]] = {}
        part_of = {name: part for part in parts for name in part.names}
        for name, thing in things.items():
            if name in part_of or name in lost:
                continue
            if isinstance(thing, nn.Module):
                had = ", ".join(f"`{one}`" for one in part_of if one != GENERATORS) or "nothing"
                raise ValueError(f"{path} has no `{name}`; it has {had}")
            shortfall(f"it has no `{name}`", "that stays as it is")
        for name in part_of.keys() - things.keys():
            shortfall(f"it has `{name}`, which was not given", "later checkpoints will lack that")

        for name, then in parts[0].document["classes"].items():
            if name in things and (now := changes.class_of(things[name])) != then:
                fact = f"`{name}` is a {now or 'Module'}, and was a {then or 'Module'}"
                shortfall(fact, "it may not work with the saved state")

        placement = _placement_for(things)
        groups, saved_groups = changes.parameter_lists(things), parts[0].document["optimizers"]
        for name in filter(part_of.__contains__, things):
            thing = things[name]
            with self._naming(name):
                # A module copies its state, so on a GPU that would take the memory twice.
                is_module = isinstance(thing, nn.Module)
                state = part_of[name].state(name, on_cpu if is_module else placement)
                self._states[name] = state
                if is_module and (found := changes.module_mismatches(thing, state)):
                    self._mismatches[name] = found
        # A changed model says more than the optimizer that changed with it.
        self._optimizer_faults = {
            name: fault
            for name in groups.keys() & saved_groups.keys() & self._states.keys()
            if (fault := changes.optimizer_mismatch(groups[name], saved_groups[name]))
        }
        if not self._mismatches:
            self._refuse_changed_optimizers()

    def load(self) -> None:
        for name, mismatches in self._mismatches.items():
            with self._naming(name):
                changes.try_module(self._things[name], self._states.pop(name), mismatches)
        self._refuse_changed_optimizers()
        # Optimizers look at their parameters, and any loading may draw random numbers.
        order = sorted(self._states, key=lambda name: not isinstance(self._things[name], nn.Module))
        for name in order:
            with self._naming(name):
                objects.load_state(self._things[name], self._states.pop(name))

    def _refuse_changed_optimizers(self) -> None:
        for name, fault in self._optimizer_faults.items():
            with self._naming(name):
                raise ValueError(fault)

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"`{name}` does not fit {self._path}: {cause}") from error


def _placement_for(things: Mapping[str, Any]) -> Placement:
    """A tensor that was saved from a GPU follows the modules, wherever they are now."""
    modules = [thing for thing in things.values() if isinstance(thing, nn.Module)]
    devices = dict.fromkeys(one.device for module in modules for one in module.parameters())
    gpus = [device for device in devices if device != CPU]

    def place(saved: torch.device) -> torch.device:
        if gpus:
            return saved if saved in gpus else gpus[0]
        if not devices and saved.type == "cuda" and torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return CPU

    return place
