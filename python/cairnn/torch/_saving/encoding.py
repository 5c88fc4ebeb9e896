"""Turns nested state into JSON and named tensors, as docs/format.md describes.

Invariant: a value is accepted only if it comes back with its exact type. So each type is looked up
by itself, and a subclass is refused unless it is listed too.
"""

import argparse
import math
import struct
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from pathlib import PosixPath, PurePosixPath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cairnn.torch._saving.tensors import STORED_TYPES, Collector

Json = Any

SEQUENCES = {kind.__name__: kind for kind in (tuple, torch.Size)}
SETS = {kind.__name__: kind for kind in (set, frozenset)}
MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict)}
NAMESPACES = {kind.__name__: kind for kind in (argparse.Namespace, SimpleNamespace)}
# str() of these gives what their constructor takes.
SPELLED = {kind.__name__: kind for kind in (PosixPath, PurePosixPath, torch.device)}
FACTORIES = {
    kind.__name__: kind
    for kind in (bool, int, float, str, list, tuple, set, dict, OrderedDict, Counter, deque)
}
SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}
_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}
# Python can parse JSON that is three times as deep as this.
_DEEPEST = 100


def refusal(path: str, reason: str) -> TypeError:
    return TypeError(f"cannot save {path}: {reason}")


def name_of(constant: torch.dtype | torch.layout) -> str:
    return str(constant).removeprefix("torch.")


class Encoder:
    def __init__(self) -> None:
        self.collector = Collector()
        # Tensors below this path are keyed without it, and their further names are noted.
        self.weights_path: str | None = None
        self.ties: dict[str, str] = {}
        self._depth = 0

    def encode(self, value: object, path: str) -> Json:
        encode = _ENCODERS.get(type(value))
        if encode is None:
            raise refusal(path, _why_unsupported(value))
        return encode(self, value, path)

    def _items(self, items: Iterable[tuple[Any, Any]], path: str) -> list[Json]:
        """The values, each under its label."""
        if self._depth == _DEEPEST:
            start = "/".join(path.split("/")[:6])
            raise refusal(f"{start}/...", f"it contains itself, or is over {_DEEPEST} levels deep")
        self._depth += 1
        encoded = [self.encode(value, f"{path}/{label}") for label, value in items]
        self._depth -= 1
        return encoded

    def _hashable(self, value: object, path: str) -> Json:
        if type(value) in (str, int):
            return self.encode(value, path)
        apart = Encoder()
        encoded = apart.encode(value, f"a key in {path}")
        if apart.collector.tensors:
            raise refusal(path, "a tensor as a key would not be the same tensor after a restore")
        return encoded

    def _itself(self, value: object, path: str) -> Json:
        return value

    def _int(self, value: int, path: str) -> Json:
        return value if -(2**63) <= value < 2**63 else {"type": "int", "hex": hex(value)}

    def _float(self, value: float, path: str) -> Json:
        if math.isfinite(value):
            return value
        return {"type": "float", "hex": struct.pack(">d", value).hex()}

    def _complex(self, value: complex, path: str) -> Json:
        return {"type": "complex", "items": self._list([value.real, value.imag], path)}

    def _range(self, value: range, path: str) -> Json:
        return {"type": "range", "items": self._list([value.start, value.stop, value.step], path)}

    def _bytes(self, value: bytes | bytearray, path: str) -> Json:
        return {"type": type(value).__name__, "hex": value.hex()}

    def _spelled(self, value: object, path: str) -> Json:
        return {"type": type(value).__name__, "text": str(value)}

    def _list(self, value: Iterable[Any], path: str) -> Json:
        # A sampler's order or a history of losses may have millions of items.
        kinds = set(map(type, value))
        if kinds == {int} and min(value) >= -(2**63) and max(value) < 2**63:
            return list(value)
        if kinds == {float} and all(map(math.isfinite, value)):
            return list(value)
        return self._items(enumerate(value), path)

    def _sequence(self, value: Iterable[Any], path: str) -> Json:
        return {"type": type(value).__name__, "items": self._list(value, path)}

    def _deque(self, value: deque[Any], path: str) -> Json:
        return self._sequence(value, path) | {"maxlen": value.maxlen}

    def _set(self, value: Iterable[Any], path: str) -> Json:
        return {"type": type(value).__name__, "items": [self._hashable(one, path) for one in value]}

    def _mapping(self, value: dict[Any, Any], path: str) -> Json:
        return {
            "type": type(value).__name__,
            "keys": [self._hashable(key, path) for key in value],
            "items": self._items(value.items(), path),
        }

    def _ordered_dict(self, value: OrderedDict[Any, Any], path: str) -> Json:
        # A module's state_dict has its version numbers there.
        attributes = {"attributes": self._mapping(vars(value), path)} if vars(value) else {}
        return self._mapping(value, path) | attributes

    def _defaultdict(self, value: defaultdict[Any, Any], path: str) -> Json:
        factory = value.default_factory
        if factory is not None and factory not in FACTORIES.values():
            raise refusal(path, f"its default_factory is {factory!r}, not a type such as list")
        return self._mapping(value, path) | {"factory": factory and factory.__name__}

    def _namespace(self, value: object, path: str) -> Json:
        return self._mapping(vars(value), path) | {"type": type(value).__name__}

    def _torch_dtype(self, value: torch.dtype, path: str) -> Json:
        return {"type": "dtype", "text": name_of(value)}

    def _tensor(self, value: torch.Tensor, path: str) -> Json:
        if value.is_meta or value.is_quantized or value.is_nested or value.is_mkldnn:
            kinds = ("meta", "quantized", "nested", "mkldnn")
            kind = next(kind for kind in kinds if getattr(value, f"is_{kind}"))
            raise refusal(path, f"{kind} tensors are not supported")
        encoded = (
            self._sparse(value, path) if value.layout in SPARSE_PARTS else self._dense(value, path)
        )
        if not value.is_cpu:
            encoded["device"] = str(value.device)
        if value.requires_grad:
            encoded["requires_grad"] = True
        if type(value) is torch.nn.Parameter:
            encoded["parameter"] = True
        return encoded

    def _dense(self, value: torch.Tensor, path: str) -> Json:
        encoded = {"type": "tensor"}
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        if value.dtype not in STORED_TYPES:
            encoded["dtype"] = name_of(value.dtype)
            if value.is_complex():
                value = torch.view_as_real(value.detach())
            else:
                value = value.detach().view(_UNSIGNED[value.itemsize])
        if self.weights_path is None:
            encoded["key"] = self.collector.add(value, path)
        else:
            name, count = path[len(self.weights_path) + 1 :], len(self.collector.tensors)
            encoded["key"] = self.collector.add(value, name)
            if len(self.collector.tensors) == count and encoded["key"] != name:
                self.ties[self.collector.free_key(name)] = encoded["key"]
        return encoded

    def _sparse(self, value: torch.Tensor, path: str) -> Json:
        parts = [(name, getattr(value.detach(), name)()) for name in SPARSE_PARTS[value.layout]]
        return {
            "type": "sparse",
            "layout": name_of(value.layout),
            "shape": list(value.shape),
            "coalesced": value.is_sparse and value.is_coalesced(),
            "items": self._items(parts, path),
        }

    def _numpy_dtype(self, value: np.dtype[Any], path: str) -> Json:
        if value.hasobject or value.isbuiltin == 2:  # 2 is another package's, such as bfloat16
            raise refusal(path, f"NumPy's type {value} is not plain data")
        return {
            "type": "numpy.dtype",
            "descr": self.encode(np.lib.format.dtype_to_descr(value), path),
        }

    def _numpy_scalar(self, value: np.generic, path: str) -> Json:
        array = np.asarray(value)
        dtype = self._numpy_dtype(array.dtype, path)
        return {"type": "numpy.generic", "dtype": dtype, "hex": array.tobytes().hex()}

    def _array(self, value: NDArray[Any], path: str) -> Json:
        encoded: Json = {"type": "numpy.ndarray"}
        if value.dtype.char not in "?bBhHiIlLefdFD" or not value.dtype.isnative:
            encoded |= {"dtype": self._numpy_dtype(value.dtype, path), "shape": list(value.shape)}
            value = np.frombuffer(value.tobytes(), np.uint8)
        # PyTorch takes no array that is read-only or runs backwards.
        if not (value.flags.forc and value.flags.behaved) or min(value.strides, default=0) < 0:
            value = value.copy("K")
        return encoded | {"data": self._dense(torch.from_numpy(value), path)}


def _why_unsupported(value: object) -> str:
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    if kind.__name__ in ("DTensor", "ShardedTensor", "FlatParameter"):
        return f"it is a {kind.__name__}, and sharded tensors are not supported"
    if isinstance(value, torch.nn.parameter.UninitializedTensorMixin):
        return "its lazy module has not run yet"
    if hasattr(value, "state_dict") or isinstance(value, torch.Generator | np.random.Generator):
        return f"a {name} is not plain data; give it to the Checkpointer as a keyword of its own"
    return f"a {name} is not plain data; use tensors, arrays, numbers, text, lists or dicts"


_ENCODERS: dict[type, Callable[[Encoder, Any, str], Json]] = {
    **dict.fromkeys([type(None), bool, str], Encoder._itself),
    int: Encoder._int,
    float: Encoder._float,
    complex: Encoder._complex,
    range: Encoder._range,
    **dict.fromkeys([bytes, bytearray], Encoder._bytes),
    **dict.fromkeys(SPELLED.values(), Encoder._spelled),
    list: Encoder._list,
    **dict.fromkeys(SEQUENCES.values(), Encoder._sequence),
    deque: Encoder._deque,
    **dict.fromkeys(SETS.values(), Encoder._set),
    **dict.fromkeys([dict, Counter], Encoder._mapping),
    OrderedDict: Encoder._ordered_dict,
    defaultdict: Encoder._defaultdict,
    **dict.fromkeys(NAMESPACES.values(), Encoder._namespace),
    torch.dtype: Encoder._torch_dtype,
    **dict.fromkeys([torch.Tensor, torch.nn.Parameter], Encoder._tensor),
    **dict.fromkeys(np.sctypeDict.values(), Encoder._numpy_scalar),
    **{type(np.dtype(kind)): Encoder._numpy_dtype for kind in np.sctypeDict.values()},
    np.ndarray: Encoder._array,
}
