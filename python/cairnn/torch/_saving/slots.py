"""The writer's snapshot buffers, and the copies into them that only PyTorch can make.

The extension copies contiguous host tensors by itself. For a strided or a CUDA tensor it calls back
with the place in the slot, so there is no temporary copy, and the host does not wait for a GPU.
"""

import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from cairnn.torch._saving.tensors import STORED_TYPES

# A type, a shape, an address, and whether that is only a number to give back to `Slots.download`.
Source = tuple[str, Sequence[int], int, bool]

_PINNED_FOR_ALL_DEVICES = 1  # cudaHostRegisterPortable


class Slot:
    def __init__(self, size: int) -> None:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        # After a loader has forked its workers, the next save would otherwise copy each page twice.
        pages.madvise(mmap.MADV_DONTFORK)
        with suppress(OSError):  # only a hint
            pages.madvise(mmap.MADV_HUGEPAGE)
        self.memory = torch.frombuffer(pages, dtype=torch.uint8)
        self.address: int = self.memory.data_ptr()
        self._is_pinned = False

    def pin(self) -> None:
        """In place, since PyTorch's own pinned memory is rounded up to a power of two."""
        if self._is_pinned:
            return
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(
            int(runtime.cudaHostRegister(self.address, len(self.memory), _PINNED_FOR_ALL_DEVICES))
        )
        self._is_pinned = True
        weakref.finalize(self, runtime.cudaHostUnregister, self.address).atexit = False

    def place_for(self, tensor: torch.Tensor, address: int) -> torch.Tensor:
        start = address - self.address
        return self.memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)


class Slots:
    """The writer owns each slot, and calls `allocate` and `download` within a save."""

    def __init__(self) -> None:
        self._slots: weakref.WeakSet[Slot] = weakref.WeakSet()
        self._downloads: list[torch.Tensor] = []

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Sources hold until the end of this block."""
        before = len(self._downloads)
        try:
            with torch.inference_mode():
                yield
        finally:
            del self._downloads[before:]

    def source(self, tensor: torch.Tensor) -> Source:
        if tensor.is_cpu and tensor.is_contiguous():
            return STORED_TYPES[tensor.dtype], tensor.shape, tensor.data_ptr(), False
        self._downloads.append(tensor)
        return STORED_TYPES[tensor.dtype], tensor.shape, len(self._downloads), True

    def allocate(self, size: int) -> Slot:
        slot = Slot(size)
        self._slots.add(slot)
        return slot

    def download(self, places: list[tuple[int, int]]) -> Callable[[], None] | None:
        """Starts the copies, and returns what the writer's thread calls to wait for a GPU's."""
        [slot] = (one for one in self._slots if 0 <= places[0][1] - one.address < len(one.memory))
        tensors = [self._downloads[number - 1] for number, _ in places]
        gpus = {tensor.device for tensor in tensors if tensor.is_cuda}
        if gpus:
            with torch.cuda.device(next(iter(gpus))):  # or else GPU 0 would get a context
                slot.pin()
        streams = [torch.cuda.current_stream(gpu) for gpu in gpus]
        try:
            for tensor, (_, address) in zip(tensors, places, strict=True):
                slot.place_for(tensor, address).copy_(tensor, non_blocking=tensor.is_cuda)
            copied = [stream.record_event(torch.cuda.Event(blocking=True)) for stream in streams]
        except BaseException:
            # The slot counts as free again, so nothing may still be on its way into it.
            for stream in streams:
                stream.synchronize()
            raise

        def wait() -> None:
            for event in copied:
                event.synchronize()
            # Until now, another stream must not be given their memory.
            tensors.clear()

        return wait if gpus else None
