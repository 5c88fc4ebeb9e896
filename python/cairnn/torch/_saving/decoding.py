"""The reverse of encoding.py. It calls only the constructors listed there, whatever a file says."""

import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cairnn.torch._saving.encoding import (
    FACTORIES,
    MAPPINGS,
    NAMESPACES,
    SEQUENCES,
    SETS,
    SPARSE_PARTS,
    SPELLED,
    Json,
    name_of,
)
from cairnn.torch._saving.tensors import Rebuilder

# Says where a tensor goes that was saved from the given device, which is not the CPU.
Placement = Callable[[torch.device], torch.device]

CPU = torch.device("cpu")
_COLLECTIONS = SEQUENCES | SETS
_LAYOUTS = {name_of(layout): layout for layout in SPARSE_PARTS}


def on_cpu(_: torch.device) -> torch.device:
    return CPU


class Decoder:
    def __init__(self, tensors: Rebuilder, placement: Placement) -> None:
        self._tensors = tensors
        self._placement = placement
        self._learnable: dict[tuple[str, bool, bool], torch.Tensor] = {}

    def decode(self, value: Json) -> Any:
        if type(value) is list:
            return [self.decode(item) for item in value]
        if type(value) is not dict:
            return value
        items = self.decode(value.get("items"))
        match value["type"]:
            case "tensor":
                return self._dense(value)
            case "sparse":
                return _learnable(_sparse(value, items), value)
            case kind if kind in MAPPINGS:
                return self._mapping(value, items)
            case kind if kind in _COLLECTIONS:
                return _COLLECTIONS[kind](items)
            case kind if kind in NAMESPACES:
                return NAMESPACES[kind](**dict(zip(value["keys"], items, strict=True)))
            case kind if kind in SPELLED:
                return SPELLED[kind](value["text"])
            case "deque":
                return deque(items, value["maxlen"])
            case "int":
                return int(value["hex"], 16)
            case "float":
                return struct.unpack(">d", bytes.fromhex(value["hex"]))[0]
            case "complex":
                return complex(*items)
            case "range":
                return range(*items)
            case "bytes":
                return bytes.fromhex(value["hex"])
            case "bytearray":
                return bytearray.fromhex(value["hex"])
            case "dtype":
                return _torch_dtype(value["text"])
            case "numpy.dtype":
                return self._numpy_dtype(value)
            case "numpy.generic":
                data = bytearray.fromhex(value["hex"])
                return np.ndarray((), self.decode(value["dtype"]), data)[()]
            case "numpy.ndarray":
                array = self.decode(value["data"]).numpy()
                if "dtype" not in value:
                    return array
                return np.ndarray(value["shape"], self.decode(value["dtype"]), array)
        raise ValueError(f"this release does not know the saved type {value['type']!r}")

    def _mapping(self, value: Json, items: list[Any]) -> Any:
        mapping: Any = MAPPINGS[value["type"]]()
        for key, item in zip(self.decode(value["keys"]), items, strict=True):
            mapping[key] = item
        if value.get("factory"):
            mapping.default_factory = FACTORIES[value["factory"]]
        if "attributes" in value:
            vars(mapping).update(self.decode(value["attributes"]))
        return mapping

    def _numpy_dtype(self, value: Json) -> np.dtype[Any]:
        dtype = np.lib.format.descr_to_dtype(self.decode(value["descr"]))
        if dtype.hasobject:
            raise ValueError(f"the saved type {dtype} is not plain data")
        return dtype

    def _dense(self, value: Json) -> torch.Tensor:
        device = self._placement(torch.device(value["device"])) if "device" in value else CPU
        tensor = self._tensors.tensor(value["key"], device)
        if "dtype" in value:
            dtype = _torch_dtype(value["dtype"])
            tensor = torch.view_as_complex(tensor) if dtype.is_complex else tensor.view(dtype)
        if "parameter" in value or "requires_grad" in value:
            identity = (value["key"], "parameter" in value, "requires_grad" in value)
            return self._learnable.setdefault(identity, _learnable(tensor, value))
        return tensor


def _torch_dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this PyTorch lacks the saved type {name}")
    return dtype


def _sparse(value: Json, parts: list[torch.Tensor]) -> torch.Tensor:
    layout, shape = _LAYOUTS[value["layout"]], value["shape"]
    options = {"device": parts[-1].device, "check_invariants": True}
    if layout is torch.sparse_coo:
        return torch.sparse_coo_tensor(*parts, shape, is_coalesced=value["coalesced"], **options)
    return torch.sparse_compressed_tensor(*parts, shape, layout=layout, **options)


def _learnable(tensor: torch.Tensor, value: Json) -> torch.Tensor:
    if "parameter" in value:
        return torch.nn.Parameter(tensor, requires_grad="requires_grad" in value)
    return tensor.detach().requires_grad_("requires_grad" in value)
