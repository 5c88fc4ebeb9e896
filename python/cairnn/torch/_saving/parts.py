"""A checkpoint's parts: the state that the ranks share, and each rank's own.

A part is a JSON document and the tensors that it names. The shared document is a side file. A
rank's is a tensor in that rank's file, so that the two are lost together.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from cairnn import _core
from cairnn.torch._saving.decoding import Decoder, Placement
from cairnn.torch._saving.encoding import Encoder, Json
from cairnn.torch._saving.tensors import Listed, Rebuilder, allocated

SHARED_DOCUMENT = "torch.json"
WEIGHTS = "model"
_VERSION = 1


@dataclass
class Packed:
    document: dict[str, Json]
    tensors: dict[str, torch.Tensor]
    keys_of: dict[str, list[str]] = field(default_factory=dict)  # by the first object that has them
    ties: dict[str, str] = field(default_factory=dict)

    def text(self) -> bytes:
        text = json.dumps(
            self.document, ensure_ascii=False, check_circular=False, separators=(",", ":")
        )
        return text.encode(errors="surrogatepass")


def pack(states: Mapping[str, Any], prefix: str = "", **facts: Json) -> Packed:
    encoder = Encoder()
    packed = Packed({"version": _VERSION, **facts, "objects": {}}, encoder.collector.tensors)
    # The weights go first, so that they keep their names if another object has them too.
    for name in sorted(states, key=lambda name: name != WEIGHTS):
        encoder.weights_path = name if prefix + name == WEIGHTS else None
        before = len(packed.tensors)
        packed.document["objects"][name] = encoder.encode(states[name], prefix + name)
        packed.keys_of[name] = list(packed.tensors)[before:]
    packed.document["views"] = encoder.collector.views()
    packed.ties = encoder.ties
    return packed


def replica_prefix(rank: int) -> str:
    return f"replica-{rank}/"


def pack_replica(states: Mapping[str, Any], rank: int) -> dict[str, torch.Tensor]:
    packed = pack(states, replica_prefix(rank))
    document = torch.frombuffer(bytearray(packed.text()), dtype=torch.uint8)
    return packed.tensors | {replica_prefix(rank) + ".json": document}


class Part:
    def __init__(self, text: bytes, tensors: Mapping[str, torch.Tensor]) -> None:
        self.document = _parsed(text)
        self._tensors = Rebuilder(tensors, self.document["views"])

    @classmethod
    def of_replica(cls, tensors: Mapping[str, torch.Tensor], rank: int) -> "Part":
        return cls(tensors[replica_prefix(rank) + ".json"].numpy().tobytes(), tensors)

    @property
    def names(self) -> list[str]:
        return list(self.document["objects"])

    def state(self, name: str, placement: Placement) -> Any:
        return Decoder(self._tensors, placement).decode(self.document["objects"][name])


def _parsed(text: bytes) -> Json:
    document = json.loads(text)
    if document["version"] != _VERSION:
        raise ValueError(
            f"the checkpoint's state has version {document['version']}, and this release reads"
            f" version {_VERSION}; use a later release"
        )
    return document


class Stored:
    """An open checkpoint."""

    def __init__(self, reader: _core.Reader) -> None:
        self._reader = reader
        text = reader.side_file(SHARED_DOCUMENT)
        if text is None:
            raise ValueError(
                f"{reader.path} was not saved by a Checkpointer; cairnn.load reads its tensors"
            )
        self.text = text
        self._listings: dict[str, list[Listed]] = {}
        prefixes = set(map(replica_prefix, range(_parsed(text)["ranks"])))
        for entry in reader.tensors():
            start = entry[0][: entry[0].find("/") + 1]
            self._listings.setdefault(start if start in prefixes else "", []).append(entry)

    @property
    def has_only_weights(self) -> bool:
        """As the result of `cairnn ckpt average` has."""
        return replica_prefix(0) not in self._listings

    def shared_tensors(self) -> dict[str, torch.Tensor]:
        return self._read("")

    def replica_tensors(self, rank: int) -> dict[str, torch.Tensor]:
        """Empty if it was not saved. Raises DamagedError if its file is lost or damaged."""
        return self._read(replica_prefix(rank))

    def _read(self, prefix: str) -> dict[str, torch.Tensor]:
        tensors = allocated(self._listings.get(prefix, []))
        self._reader.read_into([(key, tensor.data_ptr()) for key, tensor in tensors.items()])
        return tensors
