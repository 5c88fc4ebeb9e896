#!/usr/bin/env python3
"""Times cairnn.torch beside stock PyTorch, in turns and in one process.

A step is the layer, a linear head, the loss, the backward pass and Adam. A row is one of the named
uses, or a shape: CELL,LAYERSxUNITS,INPUTS,BATCHxSTEPS and any of these words:

  last         the loss is on the last step alone
  both         bidirectional
  batch_first  the input is [batch, steps, inputs]
  packed       a PackedSequence, with lengths from a sixth of STEPS to all
  resets       2% of the steps are resets; PyTorch then runs a loop over the steps
  infer        the layer alone, without gradients, carrying its state from call to call
  bf16         under autocast

examples:
  benchmarks/torch_layers.py
  benchmarks/torch_layers.py tagger gru,1x512,64,8x20,both --peak build/bin/cpu_benchmark
  benchmarks/torch_layers.py --random 100 --seconds 0.1
"""

import argparse
import copy
import json
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cairnn.torch
import torch
from fma_peak import peak_gflops
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

USES = {
    "rainfall": "lstm,1x128,32,256x365,last,batch_first",
    "amplifier": "lstm,1x32,1,50x1000",
    "denoiser": "gru,3x384,384,32x200",
    "forecaster": "gru,2x128,8,128x96",
    "tagger": "lstm,1x256,100,32x60,both,packed",
    "agent": "lstm,1x128,64,16x128,resets",
    "streaming": "gru,2x96,40,1x1,infer",
}
WORDS = ("last", "both", "batch_first", "packed", "resets", "infer", "bf16")
CELLS = {"lstm": (nn.LSTM, 4), "gru": (nn.GRU, 3), "rnn": (nn.RNN, 1)}


@dataclass(frozen=True)
class Row:
    name: str
    shape: str
    cell: str
    layers: int
    units: int
    inputs: int
    batch: int
    steps: int
    words: frozenset[str]

    def operations(self, rows: int) -> float:
        """Floating-point operations in the layer's matrix products. The input needs no gradient."""
        directions = 1 + ("both" in self.words)
        per_input = 2 * rows * directions * CELLS[self.cell][1] * self.units
        inner = self.units * (self.layers + (self.layers - 1) * directions)
        return per_input * (
            self.inputs + inner if "infer" in self.words else 2 * self.inputs + 3 * inner
        )


def parse_row(name: str) -> Row:
    shape, n = USES.get(name, name), r"([1-9]\d*)"
    words = "|".join(WORDS)
    match = re.fullmatch(rf"(lstm|gru|rnn),{n}x{n},{n},{n}x{n}((?:,(?:{words}))*)", shape)
    if not match:
        raise argparse.ArgumentTypeError(
            f"{name!r} is neither a shape such as gru,2x128,8,128x96 nor one of {', '.join(USES)}"
        )
    layers, units, inputs, batch, steps = map(int, match.groups()[1:6])
    given = frozenset(match[7].split(",")[1:])
    if (
        "resets" in given
        and given & {"both", "packed", "batch_first"}
        or {"last", "packed"} <= given
    ):
        raise argparse.ArgumentTypeError(f"{name!r} has words that do not go together")
    return Row(name, shape, match[1], layers, units, inputs, batch, steps, given)


def random_rows(count: int, seed: int) -> list[Row]:
    """Sizes are log-uniform, and shapes of more than about a tenth of a second are passed over."""
    rng = random.Random(seed)
    rows: list[Row] = []
    while len(rows) < count:
        units, inputs, batch, steps = (
            round(2 ** rng.uniform(*span)) for span in [(2, 11), (0, 10), (0, 10), (0, 10)]
        )
        words = [word for word in ("both", "batch_first", "packed", "infer") if rng.random() < 0.25]
        shape = (
            f"{rng.choice(list(CELLS))},{rng.choice([1, 1, 2, 3])}x{units},{inputs},{batch}x{steps}"
        )
        row = parse_row(",".join([shape, *words]))
        if row.operations(batch * steps + 100) < 2e10:
            rows.append(row)
    return rows


def loop_with_resets(layer: nn.RNNBase, x: torch.Tensor, resets: torch.Tensor) -> torch.Tensor:
    """How agents are written for stock PyTorch."""
    outputs, state = [], None
    for step, keep in zip(x.split(1), (~resets).float().unsqueeze(-1), strict=True):
        if state is not None:
            state = (
                tuple(keep * part for part in state) if isinstance(state, tuple) else keep * state
            )
        y, state = layer(step, state)
        outputs.append(y)
    return torch.cat(outputs)


def make_steps(row: Row) -> tuple[list[Callable[[], None]], int]:
    """Stock PyTorch's step and ours, on the same weights and data, and the rows of that data."""
    torch.manual_seed(0)
    both, batch_first = "both" in row.words, "batch_first" in row.words
    stock = nn.ModuleList(
        [
            CELLS[row.cell][0](
                row.inputs, row.units, row.layers, batch_first=batch_first, bidirectional=both
            ),
            nn.Linear(row.units * (1 + both), 1),
        ]
    )
    sizes = (row.batch, row.steps) if batch_first else (row.steps, row.batch)
    x: Any = torch.randn(*sizes, row.inputs)
    if "packed" in row.words:
        lengths = torch.randint(max(row.steps // 6, 1), row.steps + 1, (row.batch,))
        x = pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)
    resets = torch.rand(sizes) < 0.02
    rows = x.data.numel() // row.inputs
    targets = torch.randn(row.batch if "last" in row.words else rows)

    def make_step(model: nn.ModuleList) -> Callable[[], None]:
        layer, head = model
        optimizer = torch.optim.Adam(model.parameters())
        state = None

        def infer() -> None:
            nonlocal state
            state = layer(x, state)[1]

        def train() -> None:
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled="bf16" in row.words):
                if "resets" not in row.words:
                    y = layer(x)[0]
                else:
                    y = (
                        loop_with_resets(layer, x, resets)
                        if model is stock
                        else layer(x, resets=resets)[0]
                    )
                y = y.data if "packed" in row.words else y
                y = y.select(int(batch_first), -1) if "last" in row.words else y
                loss = nn.functional.mse_loss(head(y).flatten(), targets)
            loss.backward()
            optimizer.step()

        return infer if "infer" in row.words else train

    return [make_step(stock), make_step(cairnn.torch.accelerate(copy.deepcopy(stock)))], rows


def seconds_a_step(step: Callable[[], None], seconds: float) -> float:
    step()  # the last turn has had the caches
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or count == 0:
        step()
        count += 1
    return elapsed / count


def compare(row: Row, options: argparse.Namespace) -> dict[str, Any]:
    steps, rows = make_steps(row)
    infers = "infer" in row.words
    turns, peaks = [], []
    with (
        torch.set_grad_enabled(not infers),
        torch.autocast("cpu", enabled=infers and "bf16" in row.words),
    ):
        for _ in range(options.rounds + 1):
            turns.append([seconds_a_step(step, options.seconds) for step in steps])
            if options.peak:
                peaks.append(peak_gflops(options.peak))
    pytorch, ours = (statistics.median(times) for times in zip(*turns[1:], strict=True))
    rate = row.operations(rows) / ours / 1e9
    return {
        "row": row.name,
        "shape": row.shape,
        "pytorch_ms": 1e3 * pytorch,
        "cairnn_ms": 1e3 * ours,
        "ratio": pytorch / ours,
        "gflops": rate,
        "share_of_peak": rate / statistics.median(peaks) if peaks else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", type=parse_row, metavar="ROW", help="default: all uses")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="add N random shapes")
    parser.add_argument("--seed", type=int, default=0, help="of those shapes")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn (default: 1)")
    parser.add_argument("--rounds", type=int, default=5, help="turns after a warm-up (default: 5)")
    parser.add_argument("--peak", type=Path, help="cpu_benchmark, to measure the peak in turns")
    parser.add_argument("--json", action="store_true", help="print a JSON list, not a table")
    options = parser.parse_args()
    if min(options.seconds, options.rounds) <= 0:
        parser.error("--seconds and --rounds must be positive")

    table = sys.stderr if options.json else sys.stdout
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n", file=table)
    print("| row | PyTorch, ms | cairnn, ms | ratio | GFLOP/s |\n|---|--:|--:|--:|--:|", file=table)
    results = []
    for row in options.rows + random_rows(options.random, options.seed) or map(parse_row, USES):
        results.append(result := compare(row, options))
        share = f" ({result['share_of_peak']:.0%})" if options.peak else ""
        line = "| {row} | {pytorch_ms:.4g} | {cairnn_ms:.4g} | {ratio:.2f} | {gflops:.0f}"
        print(line.format(**result) + f"{share} |", file=table, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
