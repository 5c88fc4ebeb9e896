"""Files in torch.save's format, written in the background."""

import errno
import io
import os
import pickle
import stat
import threading
import zipfile
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch

from cairnn import _core
from cairnn._arguments import StrPath, encoded_path
from cairnn.torch._saving.decoding import on_cpu
from cairnn.torch._saving.garbage import collection_paused
from cairnn.torch._saving.outcomes import Outcomes, settle_all
from cairnn.torch._saving.parts import WEIGHTS, Part, Stored
from cairnn.torch._saving.slots import Slots, Source


class _Pickler(pickle.Pickler):
    """Leaves the storages out of the pickle, with the references that torch.load expects."""

    def __init__(self, file: io.BytesIO, protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[int, tuple[str, torch.UntypedStorage, torch.dtype]] = {}

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if not isinstance(value, _STORAGES):
            return None
        # The public forms of these warn that typed storages are deprecated.
        if isinstance(value, torch.storage.TypedStorage):
            storage, dtype, size = value._untyped_storage, value.dtype, value._size()
            kind = getattr(torch, value._pickle_storage_type())
        else:
            storage, dtype, size, kind = value, torch.uint8, value.nbytes(), torch.UntypedStorage
        entry = (str(len(self.storages)), storage, dtype)
        key, _, first_dtype = self.storages.setdefault(storage._cdata, entry)
        if dtype != first_dtype and size:
            raise RuntimeError("torch.load cannot read tensors of two types in the same memory")
        return "storage", kind, key, torch.serialization.location_tag(storage), size


_STORAGES = (torch.storage.TypedStorage, torch.UntypedStorage)


class _Queue:
    """The process's one writer of such files, so that all happens in the order of the calls."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._slots = Slots()
        self._writer: _core.Writer | None = None
        self.outcomes = Outcomes()

    @collection_paused()
    def save(self, state: object, path: str, protocol: int = 2) -> Future[None]:
        if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
            raise ValueError(f"{path} is a device or a pipe, which cannot be replaced atomically")
        pickled = io.BytesIO()
        pickler = _Pickler(pickled, protocol)
        pickler.dump(state)
        records = {"data.pkl": pickled.getbuffer(), "byteorder": bytearray(b"little")}
        records["version"] = bytearray(b"3\n")
        small = {name: torch.frombuffer(data, dtype=torch.uint8) for name, data in records.items()}
        with self._lock, self._slots.saving():
            entries = [(f"archive/{name}", self._slots.source(one)) for name, one in small.items()]
            entries += [
                (f"archive/data/{key}", self._source(storage))
                for key, storage, _ in pickler.storages.values()
            ]
            ticket = self._started().save_zip(entries, encoded_path(path))
            return self.outcomes.track(ticket, f"{path} was not saved")

    def remove(self, path: str) -> Future[None]:
        with self._lock:
            ticket = self._started().remove(encoded_path(path))
            return self.outcomes.track(ticket, f"{path} was not removed")

    def _source(self, storage: torch.UntypedStorage) -> Source:
        if storage.device.type == "cpu":
            return "U8", (storage.nbytes(),), storage.data_ptr(), False
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return self._slots.source(whole)

    def _started(self) -> _core.Writer:
        if self._writer is None:
            self._writer = _core.Writer(self._slots)
        return self._writer


queue = _Queue()
os.register_at_fork(after_in_child=lambda: _Queue.__init__(queue))


def save(state: object, path: StrPath, *, pickle_protocol: int = 2) -> Future[None]:
    """As torch.save, but it returns once the state is copied. The file then appears whole or not at
    all, and the future ends when a power cut could no longer lose it.

    Saves happen in order, and exit waits for them. A failure that no future has raised is raised
    by the next `save`, after that has been started, or by the next `load`.
    """
    return queue.save(state, os.path.realpath(os.fsdecode(path)), pickle_protocol)


def load(path: StrPath, map_location: Any = None, **options: Any) -> Any:
    """Waits for the pending saves, verifies the file's checksums, and then is torch.load.

    Given a Checkpointer's folder, or a checkpoint in it, it returns the shared objects' state by
    their names, on the CPU. That takes no lock, so the job may be running.

    Raises:
        cairnn.DamagedError: The file is cut, or fails a checksum.
    """
    queue.outcomes.wait()
    if os.path.isdir(os.fspath(path)):
        if options.keys() - {"weights_only"} or str(map_location) not in ("None", "cpu"):
            raise TypeError("a run folder is loaded onto the CPU, with no options")
        settle_all()
        return _load_run(path)
    verify(os.fsdecode(path))
    return torch.load(path, map_location, **options)


def _load_run(folder: StrPath) -> dict[str, Any]:
    stored = Stored(_core.Reader.open(encoded_path(folder)))
    part = Part(stored.text, stored.shared_tensors())
    names = [WEIGHTS] if stored.has_only_weights else part.names
    return {name: part.state(name, on_cpu) for name in names}


def verify(path: str) -> None:
    with open(path, "rb") as file:
        # PyTorch's format before 1.6 is a pickle, and has no checksums.
        if file.read(1) == pickle.PROTO:
            return
        try:
            with zipfile.ZipFile(file) as archive:
                _read_through(archive)
        except Exception as error:
            # Damage can lead zipfile to any error, also to a seek before the file's start.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise _core.DamagedError(
                f"{path} is damaged, or is not torch.save's: {error}"
            ) from error


def _read_through(archive: zipfile.ZipFile) -> None:
    if not any(entry.CRC for entry in archive.infolist()):
        return  # torch.serialization.set_crc32_options(False)
    for entry in archive.infolist():
        # PyTorch would leave a tensor unread if its entry were marked as a folder.
        if entry.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY and not entry.is_dir():
            raise zipfile.BadZipFile(f"{entry.filename} is marked as a folder")
        with archive.open(entry) as contents:
            size = sum(map(len, iter(partial(contents.read, 1 << 20), b"")))
        if size != entry.file_size:
            raise zipfile.BadZipFile(f"{entry.filename} has {size} bytes, not {entry.file_size}")
