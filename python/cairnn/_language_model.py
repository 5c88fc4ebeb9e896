"""Sampling and scoring with a trained language model."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, overload

from cairnn import _core
from cairnn._arguments import StrPath, encoded_path, whole_number


class LanguageModel:
    """A language model, read once. Threads and forked processes may share it.

    `path` is a run folder, which means its best checkpoint, or a checkpoint: ours, PyTorch's or
    TensorFlow's. The other arguments are the flags of `cairnn sample`:

    Args:
        device: "cpu", "cuda", "cuda:N" or "auto".
        threads: for the CPU; 0 takes every core.
        unknown: what to do with a character that the model lacks.
        vocab_file: JSON, a pickle or a SentencePiece model, for a foreign model.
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
        prompt: str = ...,
        length: int | None = ...,
        *,
        num_samples: None = ...,
        stop: str | Iterable[str] = ...,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
    ) -> str: ...
    @overload
    def sample(
        self,
        prompt: Iterable[str] = ...,
        length: int | None = ...,
        *,
        num_samples: int | None = ...,
        stop: str | Iterable[str] = ...,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
    ) -> list[str]: ...
    def sample(
        self,
        prompt: str | Iterable[str] = "",
        length: int | None = None,
        *,
        num_samples: int | None = None,
        stop: str | Iterable[str] = (),
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str | list[str]:
        """Returns the prompt and its continuation; for several prompts or samples, a list.

        A model of examples reads the prompt as the start of one, and stops at its end.

        Args:
            length: the most characters to add: by default 100, or 10,000 to an example.
            num_samples: so many of each prompt in turn, as `cairnn sample` makes them.
            stop: a sample ends before the first of these texts that it generates.
            temperature: lower is tamer, and 0 always takes the likeliest character.
            top_k: draw from the k likeliest characters; 0 is all.
            top_p: draw from the fewest likeliest whose probabilities reach p.
            seed: makes the samples repeatable. Without `num_samples`, each prompt of a list then
                gets what it would get alone.
        """
        each = 1 if num_samples is None else whole_number("num_samples", num_samples, most=10**9)
        prompts = [text for text in _listed("prompt", prompt) for _ in range(each)]
        as_if_alone = seed is not None and num_samples is None
        samples = self._model.sample(
            prompts,
            [0] * len(prompts) if as_if_alone else range(len(prompts)),
            _given_or_random(seed),
            None if length is None else whole_number("length", length),
            _listed("stop", stop),
            temperature,
            whole_number("top_k", top_k),
            top_p,
        )
        return samples[0] if isinstance(prompt, str) and num_samples is None else samples

    @overload
    def score(self, text: str) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str]) -> list[float]: ...
    def score(self, text: str | Iterable[str]) -> float | list[float]:
        """Returns the mean loss, in nats a prediction; for several texts, a list.

        Each text is read from zero state, and all but its first character or subword is predicted.
        A model of examples takes it as one, and predicts its start and its end too.
        """
        losses = self._model.score(_listed("text", text))
        return losses[0] if isinstance(text, str) else losses

    def score_lines(self, lines: Iterable[str]) -> list[float]:
        """Returns each line's loss, as `cairnn eval --per_line` does; NaN for a blank line.

        A line may have its line break, so `lines` may be an open file.
        """
        bare = [line.removesuffix(b"\n").removesuffix(b"\r") for line in _listed("lines", lines)]
        for index, line in enumerate(bare):
            if b"\n" in line:
                raise ValueError(f"the line at index {index} has a line break inside it")
        return self._model.score_lines([line if line.strip(b" \t") else b"" for line in bare])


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
