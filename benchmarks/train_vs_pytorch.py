#!/usr/bin/env python3
"""Measures cairnn beside stock PyTorch, in turns and on the same cores. It needs PyTorch.

examples:
  benchmarks/train_vs_pytorch.py
  benchmarks/train_vs_pytorch.py default sample --threads 1
  benchmarks/train_vs_pytorch.py gru,2x200,32x40 --device cuda --json
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

SYMBOLS = 65
ROWS = {
    "default": "lstm,2x128,20x10",
    "lstm": "lstm,2x128,50x50",
    "lstm_large": "lstm,3x512,64x100",
    "lstm_large_bf16": "lstm,3x512,64x100,bf16",
    "gru": "gru,2x128,50x50",
    "gru_large": "gru,3x512,64x100",
    "lstm_odd": "lstm,2x203,27x31",
    "lstm_odd_small": "lstm,1x77,13x17",
    "rnn_odd": "rnn,2x150,27x31",
    "sample": "lstm,2x128,1x1,sample",
}


@dataclass(frozen=True)
class Row:
    cell: str
    layers: int
    units: int
    batch: int
    unrollings: int
    mode: str

    @staticmethod
    def parse(text: str) -> "Row":
        size = r"([1-9]\d*)x([1-9]\d*)"
        match = re.fullmatch(
            rf"(rnn|lstm|gru),{size},{size}(?:,(bf16|sample))?", ROWS.get(text, text)
        )
        if not match:
            raise argparse.ArgumentTypeError(
                f"{text!r} is neither a shape such as lstm,2x128,20x10 nor one of {', '.join(ROWS)}"
            )
        layers, units, batch, unrollings = map(int, match.groups()[1:5])
        return Row(match[1], layers, units, batch, unrollings, match[6] or "fp32")

    def __str__(self) -> str:
        model = f"{self.cell.upper()} {self.layers}x{self.units}"
        if self.mode == "sample":
            return f"{model}, sampling"
        return f"{model}, {self.batch} x {self.unrollings}, {self.mode}"


class PyTorchPeer:
    """The same model and update as cairnn's, from stock modules."""

    def __init__(self, row: Row, device: str) -> None:
        self.row, self.device = row, torch.device(device)
        cell = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[row.cell]
        self.rnn = cell(SYMBOLS, row.units, row.layers).to(device)
        self.output = nn.Linear(row.units, SYMBOLS).to(device)
        self.parameters = [*self.rnn.parameters(), *self.output.parameters()]
        self.optimizer = torch.optim.Adam(self.parameters, lr=0.002)
        self.batches = torch.randint(SYMBOLS, (64, row.unrollings + 1, row.batch), device=device)
        self.last_sampled = self.batches[0, :1, :1]
        self.state: torch.Tensor = None
        self.steps = 0

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        y, state = self.rnn(functional.one_hot(ids, SYMBOLS).float(), self.state)
        self.state = tuple(s.detach() for s in state) if self.row.cell == "lstm" else state.detach()
        return self.output(y).flatten(0, 1)

    def train_step(self) -> None:
        self.steps += 1
        batch = self.batches[self.steps % len(self.batches)]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.row.mode == "bf16"):
            loss = functional.cross_entropy(self.logits(batch[:-1]), batch[1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 5.0)
        self.optimizer.step()

    def sample_step(self) -> None:
        with torch.inference_mode():
            self.last_sampled = torch.multinomial(self.logits(self.last_sampled).softmax(1), 1)
            self.last_sampled.item()

    def chars_per_second(self, seconds: float) -> float:
        if self.row.mode == "sample":
            return self.rate(self.sample_step, seconds)
        return self.rate(self.train_step, seconds) * self.row.batch * self.row.unrollings

    def rate(self, step: Callable[[], None], seconds: float) -> float:
        self.steps_within(step, seconds / 4)  # warms caches and wakes threads
        start = time.perf_counter()
        return self.steps_within(step, seconds) / (time.perf_counter() - start)

    def steps_within(self, step: Callable[[], None], seconds: float) -> int:
        steps, end = 0, time.perf_counter() + seconds
        while steps == 0 or time.perf_counter() < end:
            step()
            steps += 1
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return steps


class Cairnn:
    def __init__(self, row: Row, options: argparse.Namespace, folder: Path) -> None:
        self.row, self.program, self.run_folder = row, options.cairnn, folder / "run"
        self.where = [f"--device={options.device}", f"--threads={options.threads}"]
        self.model = [
            f"--model={row.cell}",
            f"--num_layers={row.layers}",
            f"--hidden_size={row.units}",
        ]
        if row.mode == "sample":
            text = folder / "text.txt"
            text.write_text("".join(chr(ord("0") + i) for i in range(SYMBOLS)) * 20)
            files = [f"--data_file={text}", f"--output_dir={self.run_folder}"]
            self.run("train", "--num_epochs=1", *files, *self.model)

    def run(self, *arguments: str) -> str:
        result = subprocess.run(
            [self.program, *arguments, *self.where], capture_output=True, text=True
        )
        if result.returncode != 0:
            sys.exit(f"cairnn {arguments[0]} failed:\n{result.stderr}")
        return result.stdout

    def chars_per_second(self, seconds: float) -> float:
        if self.row.mode == "sample":
            return self.sampling_rate(seconds)
        flags = [
            f"--batch_size={self.row.batch}",
            f"--num_unrollings={self.row.unrollings}",
            f"--precision={self.row.mode}",
            f"--seconds={seconds}",
        ]
        output = self.run("bench", "train", "--json", "--rounds=1", *self.model, *flags)
        return json.loads(output)["chars_per_second"]

    def sampling_rate(self, seconds: float) -> float:
        """Times the whole command, its start and its output included."""
        length = 1000
        while True:
            start = time.perf_counter()
            self.run(
                "sample", f"--init_dir={self.run_folder}", "--start_text=0", f"--length={length}"
            )
            elapsed = time.perf_counter() - start
            if elapsed >= seconds / 2:
                return length / elapsed
            length = int(length * seconds / elapsed)


def measure(row: Row, options: argparse.Namespace) -> tuple[float, float]:
    """The median speeds of cairnn and PyTorch. Taking turns lets noise touch them alike."""
    with tempfile.TemporaryDirectory() as folder:
        ours, peer = Cairnn(row, options, Path(folder)), PyTorchPeer(row, options.device)
        rounds = [
            (ours.chars_per_second(options.seconds), peer.chars_per_second(options.seconds))
            for _ in range(options.rounds)
        ]
    return statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "rows",
        nargs="*",
        type=Row.parse,
        metavar="ROW",
        help=f"CELL,LAYERSxUNITS,BATCHxUNROLLINGS[,bf16], or of {', '.join(ROWS)} (default: all)",
    )
    built = Path(__file__).resolve().parents[1] / "build/bin/cairnn"
    parser.add_argument("--cairnn", type=Path, default=built, help="the program")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, default=cores, help="for both (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    parser.add_argument("--json", action="store_true", help="print a JSON list, not a table")
    options = parser.parse_args()
    if min(options.threads, options.seconds, options.rounds) <= 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    options.cairnn = options.cairnn.resolve()
    if not options.cairnn.is_file():
        parser.error(f"{options.cairnn} does not exist; build it, or give --cairnn")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    # cairnn's fp32 is strict, while PyTorch lets cuDNN use TF32 unless told.
    torch.backends.cudnn.allow_tf32 = False
    table = sys.stderr if options.json else sys.stdout
    print(f"PyTorch {torch.__version__}, {options.device}, {options.threads} threads\n", file=table)
    print("| characters a second | PyTorch | cairnn | ratio |\n|---|--:|--:|--:|", file=table)
    results = []
    for row in options.rows or map(Row.parse, ROWS):
        try:
            ours, peer = measure(row, options)
        except RuntimeError as error:  # such as bf16 on a processor without it
            print(f"skipping {row}, which PyTorch cannot run here: {error}", file=sys.stderr)
            continue
        print(f"| {row} | {peer:,.0f} | {ours:,.0f} | {ours / peer:.2f} |", file=table, flush=True)
        results.append({"row": str(row), "pytorch": peer, "cairnn": ours, "ratio": ours / peer})
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
