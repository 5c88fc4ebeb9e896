from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

__version__: str

class DamagedError(RuntimeError): ...

class LanguageModel:
    def __init__(
        self,
        path: bytes,
        vocab_file: bytes,
        init_map: Sequence[tuple[str, str]],
        device: str,
        threads: int,
        skip_unknown: bool,
        /,
    ) -> None: ...
    def sample(
        self,
        prompts: Sequence[bytes],
        numbers: Sequence[int],
        seed: int,
        length: int | None,
        stop: Sequence[bytes],
        temperature: float,
        top_k: int,
        top_p: float,
        /,
    ) -> list[str]: ...
    def score(self, texts: Sequence[bytes], /) -> list[float]: ...
    def score_lines(self, lines: Sequence[bytes], /) -> list[float]: ...

def load(path: bytes, /) -> dict[str, NDArray[Any]]: ...

# Tensors are DLPack capsules, or None. `inputs` and their gradients are x, h, c and then the
# weights, and `outputs` and theirs are y, h and c. cairnn/cpu/rnn.h has the meanings.
def rnn_forward(
    stack: tuple[str, int, int, int, int, bool, bool],
    inputs: list[object],
    batch_sizes: object,
    resets: object,
    bf16: bool,
    threads: int,
    outputs: list[object],
    for_backward: bool,
    /,
) -> object: ...
def rnn_backward(
    stack: tuple[str, int, int, int, int, bool, bool],
    inputs: list[object],
    batch_sizes: object,
    resets: object,
    bf16: bool,
    threads: int,
    reserve: object,
    output_gradients: list[object],
    input_gradients: list[object],
    /,
) -> None: ...

# Uninitialised floats from the kernels' pool, for from_dlpack.
def empty(shape: Sequence[int], /) -> object: ...

# The addresses of GOMP_parallel and omp_get_thread_num. With 0, a call starts its own threads.
def use_openmp(parallel: int, thread_number: int, /) -> None: ...

# A type, a shape, an address, and whether that is only a number for the slots to download.
_Source = tuple[str, Sequence[int], int, bool]

class Ticket:
    def done(self) -> bool: ...
    def wait(self) -> None: ...

class Reader:
    @staticmethod
    def open(path: bytes, /) -> Reader: ...
    @property
    def path(self) -> Path: ...
    @property
    def step(self) -> int | None: ...
    def tensors(self) -> list[tuple[str, str, Sequence[int]]]: ...
    def side_file(self, name: str, /) -> bytes | None: ...
    def read_into(self, addresses: Sequence[tuple[str, int]], /) -> None: ...

class Manager:
    def __init__(
        self,
        slots: object,
        folder: bytes,
        keep: int,
        best: int,
        better: str | None,
        mirror: bytes,
        mirror_timeout: float,
        /,
    ) -> None: ...
    def save(
        self,
        tensors: Sequence[tuple[str, str, _Source]],  # each with its key and file
        ties: Mapping[str, str],
        side_files: Mapping[str, bytes],
        step: int,
        metric: float | None,
        keep_forever: bool,
    ) -> Ticket: ...
    def open(self, best: bool, strict: bool, /) -> Reader | None: ...
    def rewind(self, step: int, /) -> None: ...
    def wait_for_mirror(self) -> None: ...
    def is_unclaimed(self) -> bool: ...
    def take_warnings(self) -> list[str]: ...
    def close(self) -> None: ...

class Writer:
    def __init__(self, slots: object, /) -> None: ...
    def save_zip(self, entries: Sequence[tuple[str, _Source]], path: bytes, /) -> Ticket: ...
    def remove(self, path: bytes, /) -> Ticket: ...

def fail_at_exit() -> None: ...
