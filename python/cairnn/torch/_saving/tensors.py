"""Tensors as a checkpoint holds them: dense, row-major, and stored once however often they occur.

So other tools read them as they are. What that loses, strides and shared memory, is noted beside
them as a view, and rebuilt.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

# safetensors' names. Some of the types are newer than PyTorch 2.4.
# fmt: off
_TYPE_NAMES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32",
    "int32": "I32", "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16",
    "float32": "F32", "float64": "F64", "complex64": "C64", "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0", "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
}
# fmt: on
STORED_TYPES = {
    getattr(torch, ours): name for ours, name in _TYPE_NAMES.items() if hasattr(torch, ours)
}
_WIDEST_ELEMENT = 16

# A key, a type as safetensors names it, and a shape.
Listed = tuple[str, str, Sequence[int]]
# The number of the memory that it lies in, its offset there in bytes, and its strides in elements.
View = tuple[int, int, Sequence[int]]


def listed(tensors: Mapping[str, torch.Tensor]) -> list[Listed]:
    return [(key, STORED_TYPES[one.dtype], tuple(one.shape)) for key, one in tensors.items()]


def allocated(listing: Sequence[Listed]) -> dict[str, torch.Tensor]:
    types = {name: dtype for dtype, name in STORED_TYPES.items()}
    for key, name, _ in listing:
        if name not in types:
            raise ValueError(f"{key} is of the type {name}, which this PyTorch lacks")
    return {
        key: torch.empty(shape, dtype=types[name], device="cpu") for key, name, shape in listing
    }


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A view, if it is contiguous and on the CPU."""
    dense = tensor.detach().cpu().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


class Collector:
    """Gives each distinct tensor a key of its own."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._keys: dict[tuple[Any, ...], str] = {}
        self._by_memory: dict[int, list[str]] = {}
        self._taken = {"", "__metadata__"}

    def free_key(self, wanted: str) -> str:
        key = wanted = wanted if wanted.isascii() else wanted.encode(errors="replace").decode()
        while key in self._taken:
            key = f"{wanted}~{len(self._taken)}" if key == wanted else key + "~"
        self._taken.add(key)
        return key

    def add(self, tensor: torch.Tensor, wanted: str) -> str:
        """Returns the key that it has, which is an earlier one if it has been added before."""
        address = tensor.data_ptr()
        identity = (address, tensor.dtype, tensor.shape, tensor.stride())
        if key := self._keys.get(identity):
            return key
        key = self.free_key(wanted)
        self.tensors[key] = tensor
        if tensor.numel():
            self._keys[identity] = key
            self._by_memory.setdefault(address - _offset(tensor), []).append(key)
        return key

    def views(self) -> dict[str, View]:
        """Of the tensors that share their memory or are not contiguous."""
        views: dict[str, View] = {}
        for keys in self._by_memory.values():
            if len(keys) > 1 or not self.tensors[keys[0]].is_contiguous():
                memory = len(views)
                for key in keys:
                    views[key] = (memory, _offset(self.tensors[key]), self.tensors[key].stride())
        return views


def _offset(tensor: torch.Tensor) -> int:
    return tensor.storage_offset() * tensor.itemsize


class Rebuilder:
    """The reverse of a Collector."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], views: Mapping[str, View]) -> None:
        self._stored = tensors
        self._views = views
        self._by_memory: dict[int, list[str]] = {}
        for key, (memory, _, _) in views.items():
            if key in tensors:
                self._by_memory.setdefault(memory, []).append(key)
        self._built: dict[tuple[str, torch.device], torch.Tensor] = {}

    def tensor(self, key: str, device: torch.device) -> torch.Tensor:
        if (key, device) not in self._built:
            stored = self._stored[key]
            if key in self._views:
                self._build_views(self._by_memory[self._views[key][0]], device)
            else:
                self._built[key, device] = stored.to(device)
        return self._built[key, device]

    def _build_views(self, keys: list[str], device: torch.device) -> None:
        first = min(self._views[key][1] for key in keys)
        first -= first % _WIDEST_ELEMENT
        end = max(map(self._end_of, keys))
        memory = torch.zeros(end - first, dtype=torch.uint8, device=device).untyped_storage()
        for key in keys:
            stored, (_, offset, strides) = self._stored[key], self._views[key]
            view = stored.new_empty(0, device=device)
            view.set_(memory, (offset - first) // stored.itemsize, stored.shape, strides)
            # PyTorch refuses to write along an expanded axis.
            once = tuple(slice(None) if stride else slice(1) for stride in strides)
            view[once].copy_(stored[once])
            self._built[key, device] = view

    def _end_of(self, key: str) -> int:
        stored, (_, offset, strides) = self._stored[key], self._views[key]
        last = sum((size - 1) * stride for size, stride in zip(stored.shape, strides, strict=True))
        return offset + (last + 1) * stored.itemsize
