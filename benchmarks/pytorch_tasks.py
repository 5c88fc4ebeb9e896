#!/usr/bin/env python3
"""The tasks of examples/forecast.cpp, classify.cpp and spell.cpp, in stock PyTorch.

It prints the same line of JSON as the example. docs/examples.md describes the models.
"""

import argparse
import copy
import json
import math
import random
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

Result = dict[str, float]


def train(
    model: nn.Module,
    rate: float,
    epochs: int,
    batches: Callable[[], list[Any]],
    loss_of: Callable[[Any], Tensor],
    validate: Callable[[], float] | None = None,
) -> None:
    """Adam with a cosine schedule and clipping. With `validate`, it keeps the best weights."""
    optimizer = torch.optim.Adam(model.parameters(), rate)
    best, weights = math.inf, None
    for epoch in range(epochs):
        model.train()
        listed = batches()
        for index, batch in enumerate(listed):
            done = (epoch + index / len(listed)) / epochs
            optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * done)) / 2
            optimizer.zero_grad()
            loss_of(batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
        model.eval()
        with torch.no_grad():
            if validate and (score := validate()) < best:
                best, weights = score, copy.deepcopy(model.state_dict())
    if weights:
        model.load_state_dict(weights)


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch, self.output = nn.Linear(24, 128), nn.Linear(128, 96)
        self.gru, self.dropout = nn.GRU(128, 128, batch_first=True), nn.Dropout(0.3)

    def forward(self, past: Tensor) -> Tensor:
        level = past.mean(1, keepdim=True)
        _, h = self.gru(self.patch((past - level).view(-1, 4, 24)).relu())
        return self.output(self.dropout(h[0])) + level


def forecast(csv: Path) -> Result:
    rows = [line.split(",")[1:] for line in csv.read_text().splitlines()[1:]]
    values = np.array(rows, dtype=np.float64)
    values = (values - values[:8640].mean(0)) / values[:8640].std(0)
    series = torch.tensor(values.T, dtype=torch.float32)
    training, validation, test = (
        series[:, begin:end].unfold(1, 192, 1).reshape(-1, 192)
        for begin, end in ((0, 8640), (8544, 11520), (11424, 14400))
    )
    model = Forecaster()

    def error(windows: Tensor) -> float:
        parts = (((model(w[:, :96]) - w[:, 96:]) ** 2).sum().item() for w in windows.split(1024))
        return sum(parts) / (96 * len(windows))

    def loss_of(chosen: Tensor) -> Tensor:
        windows = training[chosen]
        return functional.l1_loss(model(windows[:, :96]), windows[:, 96:])

    def batches() -> list[Tensor]:
        return list(torch.randperm(len(training)).split(256))

    train(model, 1e-3, 10, batches, loss_of, lambda: error(validation))
    with torch.no_grad():
        return {"test_mse": error(test)}


def run_packed(lstm: nn.LSTM, x: Tensor, lengths: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    y, state = lstm(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(y, batch_first=True)[0], state


def padded(sequences: Iterable[Tensor], padding: int = 0) -> tuple[Tensor, Tensor]:
    listed = list(sequences)
    lengths = torch.tensor([len(each) for each in listed])
    return pad_sequence(listed, batch_first=True, padding_value=padding), lengths


def read_ts(path: Path) -> tuple[list[Tensor], list[str]]:
    lines = [line.split(":") for line in path.read_text().split("@data\n")[1].splitlines()]
    channels = [[[float(x) for x in part.split(",")] for part in line[:-1]] for line in lines]
    return [torch.tensor(each).T for each in channels], [line[-1] for line in lines]


def classify(training_file: Path, test_file: Path) -> Result:
    (training, labels), (test, test_labels) = read_ts(training_file), read_ts(test_file)
    classes, frames = sorted(set(labels)), torch.cat(training)
    mean, deviation = frames.mean(0), frames.std(0)
    lstm = nn.LSTM(len(mean), 64, bidirectional=True)
    head = nn.Sequential(nn.Dropout(0.3), nn.Linear(128, len(classes)))

    def logits(sequences: Iterable[Tensor]) -> Tensor:
        x, lengths = padded((each - mean) / deviation for each in sequences)
        return head(run_packed(lstm, x, lengths)[0].sum(1) / lengths[:, None])

    def loss_of(chosen: Tensor) -> Tensor:
        targets = torch.tensor([classes.index(labels[i]) for i in chosen])
        return functional.cross_entropy(logits(training[i] for i in chosen), targets)

    def batches() -> list[Tensor]:
        return list(torch.randperm(len(training)).split(32))

    train(nn.ModuleList([lstm, head]), 5e-3, 40, batches, loss_of)
    with torch.no_grad():
        guesses = logits(test).argmax(1).tolist()
    hits = [classes[guess] == label for guess, label in zip(guesses, test_labels, strict=True)]
    return {"test_accuracy": sum(hits) / len(hits)}


class Speller(nn.Module):
    """Phone 0 starts and ends a pronunciation."""

    def __init__(self, letters: int, phones: int) -> None:
        super().__init__()
        self.letters, self.phones = nn.Embedding(letters, 64), nn.Embedding(phones, 64)
        self.encoder = nn.LSTM(64, 128, bidirectional=True)
        self.decoder = nn.LSTM(64, 256, batch_first=True)
        self.merge, self.output = nn.Linear(512, 256), nn.Linear(256, phones)
        self.dropout = nn.Dropout(0.2)

    def encode(self, words: Iterable[Tensor]) -> tuple[Tensor, Tensor, Any]:
        ids, lengths = padded(words)
        memory, state = run_packed(self.encoder, self.letters(ids), lengths)
        padding = torch.arange(ids.shape[1])[None, None] >= lengths[:, None, None]
        return memory, padding, tuple(torch.cat(tuple(each), 1)[None] for each in state)

    def decode(self, ids: Tensor, memory: Tensor, padding: Tensor, state: Any) -> Any:
        y, state = self.decoder(self.phones(ids), state)
        attention = (y @ memory.transpose(1, 2)).masked_fill(padding, -math.inf).softmax(2)
        merged = self.merge(torch.cat([y, attention @ memory], 2)).tanh()
        return self.output(self.dropout(merged)), state


def spell(dictionary: Path) -> Result:
    letters, phones = "'abcdefghijklmnopqrstuvwxyz", {"": 0}
    said: dict[str, list[list[int]]] = {}
    for line in dictionary.read_text().splitlines():
        word, *sounds = line.split("#")[0].split()
        if re.fullmatch("[a-z']+", word := word.split("(")[0]):
            ids = [phones.setdefault(sound.rstrip("012"), len(phones)) for sound in sounds]
            said.setdefault(word, []).append(ids)
    spelt = {word: torch.tensor([letters.index(letter) for letter in word]) for word in said}
    part = {word: zlib.crc32(word.encode()) % 10 for word in said}
    pairs = [(spelt[w], torch.tensor([0, *ids, 0])) for w in said if part[w] > 1 for ids in said[w]]
    model = Speller(len(letters), len(phones))

    def batches() -> list[Any]:
        ordered = sorted(pairs, key=lambda pair: (len(pair[1]), random.random()))
        listed = [ordered[first : first + 128] for first in range(0, len(ordered), 128)]
        return random.sample(listed, len(listed))

    def loss_of(batch: Any) -> Tensor:
        ids, _ = padded((sounds for _, sounds in batch), -1)
        logits, _ = model.decode(ids[:, :-1].clamp(min=0), *model.encode(w for w, _ in batch))
        return functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=-1)

    train(model, 3e-3, 8, batches, loss_of)
    test, wrong = sorted((word for word in said if part[word] == 0), key=len), 0
    for first in range(0, len(test), 512):
        words = test[first : first + 512]
        with torch.no_grad():
            memory, padding, state = model.encode(spelt[word] for word in words)
            ids = torch.zeros(len(words), 1, dtype=torch.long)
            while ids.shape[1] < 32 and not (ids[:, 1:] == 0).any(1).all():
                logits, state = model.decode(ids[:, -1:], memory, padding, state)
                ids = torch.cat([ids, logits.argmax(2)], 1)
        for word, guess in zip(words, ids[:, 1:].tolist(), strict=True):
            wrong += guess[: [*guess, 0].index(0)] not in said[word]
    return {"word_error": wrong / len(test), "test_words": len(test)}


TASKS: dict[str, Callable[..., Result]] = {
    "forecast": forecast,
    "classify": classify,
    "spell": spell,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    torch.manual_seed(0)
    random.seed(0)
    print(json.dumps(TASKS[options.task](*options.files)))
