from collections.abc import Sequence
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
        seeds: Sequence[int],
        length: int,
        temperature: float,
        top_k: int,
        top_p: float,
        /,
    ) -> list[str]: ...
    def score(self, texts: Sequence[bytes], /) -> list[float]: ...

def load(path: bytes, /) -> dict[str, NDArray[Any]]: ...
