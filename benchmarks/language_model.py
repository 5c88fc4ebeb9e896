#!/usr/bin/env python3
"""Measures the language model on many lines, many samples and large corpora.

Each figure is of a whole command, and those that are compared take turns.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

LINES = 100_000
Word = str | Path


class Outcome(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int


def run(program: Path, *words: Word) -> Outcome:
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as messages:
        command = [program, *words, "--device=cpu", "--json"]
        child = subprocess.Popen(command, stdout=output, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if child.returncode != 0:
            raise SystemExit(messages.read().decode(errors="replace"))
        return Outcome(json.load(output), seconds, usage.ru_maxrss << 10)


def characters_a_second(outcome: Outcome) -> float:
    samples = outcome.result.get("samples", [])
    generated = sum(len(each["text"]) - len(each["prompt"]) for each in samples)
    return float(generated or outcome.result["characters"]) / outcome.seconds


def compare(program: Path, name: str, single: list[Word], batched: list[Word], rounds: int) -> None:
    pairs = [
        [characters_a_second(run(program, *words)) for words in (single, batched)]
        for _ in range(rounds)
    ]
    one, many = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(b / a for a, b in pairs)
    print(f"{name}: one stream {one:,.0f}, in batches {many:,.0f} characters/s: {ratio:.1f}x")


def random_lines(words: list[str], count: int, seed: int) -> str:
    chance = random.Random(seed)
    return "".join(" ".join(chance.choices(words, k=6)) + "\n" for _ in range(count))


def measure_batches(program: Path, folder: Path, prose: Path, listed: Path, rounds: int) -> None:
    lines = [line for line in listed.read_text(encoding="utf-8").splitlines() if line][:LINES]
    random.Random(0).shuffle(lines)
    texts = {
        f"{len(lines):,} lines of the list": "".join(line + "\n" for line in lines),
        f"{LINES:,} lines of random words": random_lines(
            prose.read_text(encoding="utf-8").split(), LINES, 0
        ),
    }
    corpus, model = folder / "lines.txt", folder / "model"
    for name, text in texts.items():
        corpus.write_text(text, encoding="utf-8")
        places: list[Word] = ["--data_file", corpus, "--output_dir", model]
        run(program, "train", *places, "--max_steps=500", "--overwrite")
        score: list[Word] = ["eval", "--init_dir", model]
        compare(program, name, score, [*score, "--per_line"], rounds)
    sample: list[Word] = ["sample", "--init_dir", model, "--seed=1"]
    single, batched = [*sample, "--length=100000"], [*sample, "--num_samples=1000"]
    compare(program, "1,000 samples", single, batched, rounds)


def measure_corpora(program: Path, folder: Path, prose: Path, megabytes: int) -> None:
    """Up to the first step, whose checkpoint is saved."""
    words = prose.read_text(encoding="utf-8").split()
    texts = [random_lines(words, 3000, seed).encode() for seed in range(100)]
    (folder / "texts").mkdir()
    files = size = 0
    for share in (10, 1):
        while size < megabytes * 1e6 / share:
            size += (folder / f"texts/{files}.txt").write_bytes(texts[files % len(texts)])
            files += 1
        for flags in ("", "--tokenizer=bpe:8000", "--tokenizer=unigram:8000 --examples=lines"):
            places: list[Word] = ["--data_file", folder / "texts", "--output_dir", folder / "run"]
            done = run(program, "train", *places, "--max_steps=1", "--overwrite", *flags.split())
            print(
                f"{files:,} files, {size / 1e6:,.0f} MB, {flags or 'characters'}: "
                f"{done.seconds:.1f} s, {done.peak_bytes / 1e6:,.0f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parent.parent / "build/bin/cairnn"
    parser.add_argument("prose", type=Path, help="a text, whose words make the corpora")
    parser.add_argument("list", type=Path, help="a file of short lines, such as names")
    parser.add_argument("--cairnn", type=Path, default=built, help="the program to measure")
    parser.add_argument("--rounds", type=int, default=3, help="0 skips the lines and samples")
    parser.add_argument("--megabytes", type=int, default=1000, help="0 skips the large corpora")
    arguments = parser.parse_args()
    for path in (arguments.cairnn, arguments.prose, arguments.list):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    program = arguments.cairnn.resolve()
    with tempfile.TemporaryDirectory() as name:
        if arguments.megabytes > 0:
            measure_corpora(program, Path(name), arguments.prose, arguments.megabytes)
        if arguments.rounds > 0:
            measure_batches(program, Path(name), arguments.prose, arguments.list, arguments.rounds)


if __name__ == "__main__":
    main()
