"""Sampling and scoring with a trained character model."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, overload

from cairnn import _core
from cairnn._arguments import StrPath, encoded_path, whole_number


class LanguageModel:
    """A character model, read once. Threads and forked processes may share it.

    `path` is a run folder, which means its best checkpoint, or a checkpoint: ours, PyTorch's or
    TensorFlow's. The other arguments are the flags of `cairnn sample`:

    Args:
        device: "cpu", "cuda", "cuda:N" or "auto".
        threads: for the CPU; 0 takes every core.
        unknown: what to do with a character that the model lacks.
        vocab_file: JSON or a pickle that numbers the characters of a foreign model.
        init_map: from names or scopes in a foreign model to ours.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        device: str = "cpu",
        threads: int = 0,
        unknown: Literal["error", "skip"] = "error",
        vocab_file: StrPath | None = None,
        init_map: Mapping[str, str] | None = None,
    ) -> None:
        if unknown not in ("error", "skip"):
            raise ValueError(f'`unknown` must be "error" or "skip", not {unknown!r}')
        self._model = _core.LanguageModel(
            encoded_path(path),
            b"" if vocab_file is None else encoded_path(vocab_file),
            list((init_map or {}).items()),
            device,
            whole_number("threads", threads, most=1024),
            unknown == "skip",
        )

    # A str is also an iterable of str, and the first match wins.
    @overload
    def sample(  # type: ignore[overload-overlap]
        self,
        prompt: str,
        length: int = ...,
        *,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
    ) -> str: ...
    @overload
    def sample(
        self,
        prompt: Iterable[str],
        length: int = ...,
        *,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
    ) -> list[str]: ...
    def sample(
        self,
        prompt: str | Iterable[str],
        length: int = 100,
        *,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str | list[str]:
        """Returns the prompt followed by `length` new characters; for several prompts, a list.

        Args:
            temperature: lower is tamer, and 0 always takes the likeliest character.
            top_k: draw from the k likeliest characters; 0 is all.
            top_p: draw from the fewest likeliest whose probabilities reach p.
            seed: makes the sample repeatable. Each prompt of a list gets what it would get alone.
        """
        prompts = _listed("prompt", prompt)
        seeds = [_given_or_random(seed) for _ in prompts]
        samples = self._model.sample(
            prompts,
            seeds,
            whole_number("length", length),
            temperature,
            whole_number("top_k", top_k),
            top_p,
        )
        return samples[0] if isinstance(prompt, str) else samples

    @overload
    def score(self, text: str) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str]) -> list[float]: ...
    def score(self, text: str | Iterable[str]) -> float | list[float]:
        """Returns the mean loss, in nats a prediction; for several texts, a list.

        Each text is read from zero state, and each of its characters but the first is predicted.
        """
        losses = self._model.score(_listed("text", text))
        return losses[0] if isinstance(text, str) else losses


def _given_or_random(seed: int | None) -> int:
    if seed is not None:
        return whole_number("seed", seed, most=2**64 - 1)
    # A generator's state would be the same in every forked worker.
    return int.from_bytes(os.urandom(8), "little")


def _listed(name: str, texts: str | Iterable[str]) -> list[bytes]:
    """In UTF-8. Bytes that Python has escaped are bytes again, as a model of bytes needs them."""
    is_many = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
    encoded = []
    for text in texts if is_many else [texts]:
        if not isinstance(text, str):
            raise TypeError(f"`{name}` must be a str or a list of str; found {type(text).__name__}")
        encoded.append(text.encode("utf-8", "surrogateescape"))
    return encoded
