"""One rank's state at a save, and the checks that one copy of it can stand for every rank's."""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from cairnn.torch._saving import changes, objects
from cairnn.torch._saving.parts import Packed, pack, pack_replica
from cairnn.torch._saving.ranks import Ranks, Tensors
from cairnn.torch._saving.tensors import as_bytes, listed

_SAMPLED_ELEMENTS = 256


@dataclass
class Summary:
    """What must be alike on all ranks."""

    step: int
    names: list[str]
    shapes: dict[str, int]  # a checksum for each module and optimizer
    samples: dict[str, int]  # likewise of values, for each shared object


class Snapshot:
    """It refers to the job's tensors, and copies none."""

    def __init__(self, things: Mapping[str, Any], per_rank: Collection[str], ranks: Ranks) -> None:
        self._things = things
        states = {name: objects.state_of(name, thing) for name, thing in things.items()}
        own = {name: states.pop(name) for name in per_rank}
        optimizers = changes.parameter_lists(things)
        optimizers = {name: groups for name, groups in optimizers.items() if name in states}
        classes = {name: changes.class_of(thing) for name, thing in things.items()}
        facts: dict[str, Any] = {"per_rank": [*own], "classes": classes, "optimizers": optimizers}
        self.shared: Packed = pack(states, ranks=ranks.count, **facts)
        self.own: Tensors = pack_replica(own, ranks.rank)

    def summary(self, step: int, thorough: bool) -> Summary:
        """Only if `thorough` does it look at weights, and wait for the GPU."""
        summary = Summary(step, sorted(self.shared.keys_of), {}, {})
        for name, keys in self.shared.keys_of.items():
            thing, tensors = self._things[name], {key: self.shared.tensors[key] for key in keys}
            if isinstance(thing, nn.Module | torch.optim.Optimizer):
                summary.shapes[name] = zlib.crc32(repr(sorted(listed(tensors))).encode())
                if thorough and isinstance(thing, nn.Module):
                    # Its buffers do differ, and DistributedDataParallel takes rank 0's too.
                    summary.samples[name] = _sample(thing.parameters())
            else:
                text = json.dumps(_portable(self.shared.document["objects"][name]))
                at_hand = (tensor for tensor in tensors.values() if thorough or tensor.is_cpu)
                summary.samples[name] = _sample(at_hand, zlib.crc32(text.encode()))
        return summary

    def unsaved_parameters(self) -> Iterator[str]:
        """Warnings, for optimizers that train both what is saved and what is not."""
        saved = {one.data_ptr() for one in (*self.shared.tensors.values(), *self.own.values())}
        for name, thing in self._things.items():
            if isinstance(thing, torch.optim.Optimizer):
                trained = [
                    one
                    for one in objects.parameters_of(thing)
                    if one.requires_grad and not one.is_sparse and one.numel()
                ]
                unsaved = [one for one in trained if one.data_ptr() not in saved]
                if 0 < len(unsaved) < len(trained):
                    yield (
                        f"`{name}` trains a parameter {[*unsaved[0].shape]} that no object holds,"
                        " so it is not saved. Give its module too, or put it in a dict"
                    )

    def files(self, replicas: list[Tensors]) -> Iterator[tuple[str, str, torch.Tensor]]:
        """Each tensor, with its key and the stem of its file."""
        for name, keys in self.shared.keys_of.items():
            file = name if name.isascii() else "state"
            yield from ((key, file, self.shared.tensors[key]) for key in keys)
        for rank, tensors in enumerate(replicas):
            # A checkpoint outlives the loss of a replica's file. A single process would rather
            # have the checkpoint before, from which it goes on exactly.
            file = f"replica-{rank}" if len(replicas) > 1 else "sole-replica"
            yield from ((key, file, tensor) for key, tensor in tensors.items())


def _portable(value: Any) -> Any:
    """Encoded state, less what differs between processes though the state does not."""
    if type(value) is list:
        return list(map(_portable, value))
    if type(value) is not dict:
        return value
    if value["type"] in ("set", "frozenset"):
        return len(value["items"])
    return {key: _portable(item) for key, item in value.items() if key != "device"}


def _sample(tensors: Iterator[torch.Tensor], checksum: int = 0) -> int:
    for tensor in tensors:
        if tensor.layout is torch.strided:
            start = tensor.detach().flatten()[:_SAMPLED_ELEMENTS]
            checksum = zlib.crc32(as_bytes(start).numpy().tobytes(), checksum)
    return checksum


def compare(summaries: list[Summary]) -> list[str]:
    """Returns warnings, or raises ValueError."""
    first, warnings = summaries[0], {}
    for rank, other in enumerate(summaries):
        if other.step != first.step:
            raise ValueError(f"rank 0 saves step {first.step}, and rank {rank} step {other.step}")
        if other.names != first.names:
            raise ValueError(f"rank 0 shares {first.names}, and rank {rank} {other.names}")
        for name in first.shapes:
            if other.shapes.get(name) != first.shapes[name]:
                raise ValueError(
                    f"`{name}` has other tensors on rank {rank} than on rank 0. Sharded state is"
                    " not supported; if each rank has its own, name it in `per_rank`"
                )
        for name in first.samples:
            if other.samples.get(name) != first.samples[name]:
                warnings[name] = (
                    f"`{name}` differs between the ranks, and only rank 0's is saved. To keep each"
                    " rank's, name it in `per_rank`"
                )
    return list(warnings.values())
