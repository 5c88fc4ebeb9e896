"""Keeps the ranks of torch.distributed in step, on a gloo group that nothing else uses.

Invariant: every rank raises, or none does. A failure of a rank's own work is put to a vote. Any
other ends the group, whose closed connections then wake the ranks that wait on it.
"""

import builtins
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from cairnn._core import DamagedError
from cairnn.torch._saving.tensors import allocated, as_bytes, listed

T = TypeVar("T")
Tensors = Mapping[str, torch.Tensor]


class Ranks:
    """Without torch.distributed there is one rank, and nothing is sent."""

    def __init__(self, timeout: timedelta) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        self.rank: int = dist.get_rank() if is_distributed else 0
        self.count: int = dist.get_world_size() if is_distributed else 1
        self._group = dist.new_group(backend="gloo", timeout=timeout) if self.count > 1 else None

    @property
    def in_touch(self) -> bool:
        return self._group is not None and dist.is_initialized()

    def close(self) -> None:
        if self._group is None:
            return
        # gloo's threads need the GIL to end. The backend gives it up as it goes, and in PyTorch 2.4
        # the group does not, so the backend must go last.
        backend = self._group._get_backend(torch.device("cpu"))
        if self.in_touch:
            dist.destroy_process_group(self._group)
        self._group = None
        del backend

    def together(self, call: str, work: Callable[[], T]) -> T:
        """Each rank runs `work`. If it raises on any, all raise an error of that class."""
        if self.count == 1:
            return work()
        try:
            result = work()
        except Exception as error:
            self._broadcast(_described(error), source=self._lowest(call, self.rank))
            raise
        except BaseException:
            self.close()
            raise
        failed = self._lowest(call, self.count)
        if failed < self.count:
            kind, number, message = self._broadcast(None, source=failed)
            message = f"rank {failed} failed in {call}: {message}"
            raise kind(message) if number is None else OSError(number, message)
        return result

    def any(self, call: str, flag: bool) -> bool:
        return flag if self.count == 1 else self._lowest(call, -flag) < 0

    def broadcast(self, value: T) -> T:
        """Rank 0's."""
        return value if self.count == 1 else self._broadcast(value, source=0)

    def gather(self, value: T) -> list[T]:
        """Each rank's value on rank 0, and nothing elsewhere."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count if self.rank == 0 else []
        with self._exchange():
            dist.gather_object(value, values or None, dst=0, group=self._group)
        return values

    def broadcast_tensors(self, tensors: Tensors) -> Tensors:
        if self.count == 1:
            return tensors
        listing = self.broadcast(listed(tensors))
        with self._exchange():
            tensors = allocated(listing) if self.rank else tensors
            for tensor in filter(torch.numel, tensors.values()):
                dist.broadcast(as_bytes(tensor), src=0, group=self._group)
        return tensors

    def gather_tensors(self, tensors: Tensors) -> list[Tensors]:
        listings = self.gather(listed(tensors))
        if self.rank:
            self._send(tensors, 0)
            return []
        return [tensors, *(self._receive(listings[rank], rank) for rank in range(1, self.count))]

    def scatter_tensors(self, of_each: list[Tensors]) -> Tensors:
        """Rank 0 has every rank's tensors, and each gets its own."""
        listings = self.broadcast(list(map(listed, of_each)))
        if self.rank:
            return self._receive(listings[self.rank], 0)
        for rank in range(1, self.count):
            self._send(of_each[rank], rank)
        return of_each[0]

    def _send(self, tensors: Tensors, rank: int) -> None:
        with self._exchange():
            for tensor in filter(torch.numel, tensors.values()):
                dist.send(as_bytes(tensor), rank, group=self._group)

    def _receive(self, listing: Any, rank: int) -> Tensors:
        with self._exchange():
            tensors = allocated(listing)
            for tensor in filter(torch.numel, tensors.values()):
                dist.recv(as_bytes(tensor), rank, group=self._group)
        return tensors

    def _broadcast(self, value: Any, source: int) -> Any:
        box = [value]
        with self._exchange():
            dist.broadcast_object_list(box, src=source, group=self._group)
        return box[0]

    def _lowest(self, call: str, number: int) -> int:
        """Every call starts with this message, so ranks that are in different calls find out."""
        code = zlib.crc32(call.encode())
        votes = torch.tensor([number, code, -code], device="cpu")
        with self._exchange():
            dist.all_reduce(votes, dist.ReduceOp.MIN, group=self._group)
        if votes[1] != -votes[2]:
            raise RuntimeError(
                f"rank {self.rank} is in {call}, and another rank is not; all ranks must make the"
                " same calls of the Checkpointer, in the same order"
            )
        return int(votes[0])

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        if not self.in_touch:
            raise RuntimeError("the Checkpointer has lost touch with the other ranks")
        try:
            with torch.device("cpu"):
                yield
        except BaseException as error:
            # The connections close with the last reference to the group, and PyTorch's frames
            # hold some.
            traceback.clear_frames(error.__traceback__)
            self.close()
            if not isinstance(error, RuntimeError):
                raise
            raise RuntimeError(f"another rank has failed, left or timed out: {error}") from error


def _described(error: Exception) -> tuple[type[Exception], int | None, str]:
    """In terms that any rank can unpickle and construct."""
    if isinstance(error, OSError) and error.errno is not None:
        return OSError, error.errno, str(error).removeprefix(f"[Errno {error.errno}] ")
    shared = (DamagedError, *(kind for kind in vars(builtins).values() if isinstance(kind, type)))
    kinds = [
        kind for kind in type(error).__mro__ if kind in shared and "Unicode" not in kind.__name__
    ]
    return RuntimeError if "Group" in kinds[0].__name__ else kinds[0], None, str(error)
