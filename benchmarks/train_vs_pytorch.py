#!/usr/bin/env python3
"""Measures cairnn beside stock PyTorch, in turns and on the same cores. It needs PyTorch.

On a GPU it runs PyTorch as it comes, which the ratio is to, in strict fp32 and with CUDA graphs,
and cairnn also in tf32.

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
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from fma_peak import peak_gflops
from pytorch_peer import SYMBOLS, PeerProcess, PyTorchPeer, Row, Style

AS_IT_COMES = "PyTorch as it comes"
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
    "large_vocabulary": "lstm,2x256,32x64,32000",
    "sample": "lstm,2x128,1x1,sample",
}


def parse_row(text: str) -> Row:
    size = r"([1-9]\d*)x([1-9]\d*)"
    extras = r"(?:,([1-9]\d*)(?!.*sample))?(?:,(bf16|sample))?"
    match = re.fullmatch(rf"(rnn|lstm|gru),{size},{size}{extras}", ROWS.get(text, text))
    if not match:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a shape such as lstm,2x128,20x10 nor one of {', '.join(ROWS)}"
        )
    layers, units, batch, unrollings = map(int, match.groups()[1:5])
    return Row(match[1], layers, units, batch, unrollings, match[7] or "fp32", int(match[6] or 0))


class CairnnError(Exception):
    pass


class Cairnn:
    def __init__(self, row: Row, options: argparse.Namespace, folder: Path, precision: str) -> None:
        self.row, self.program, self.run_folder = row, options.cairnn, folder / precision
        self.what_ran: dict[str, Any] = {}
        self.where = [
            f"--device={options.device}",
            f"--threads={options.threads}",
            f"--precision={precision}",
        ]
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
            raise CairnnError(f"cairnn {arguments[0]} failed: {result.stderr.strip()}")
        return result.stdout

    def chars_per_second(self, seconds: float) -> float:
        if self.row.mode == "sample":
            return self.sampling_rate(seconds)
        flags = [
            f"--batch_size={self.row.batch}",
            f"--num_unrollings={self.row.unrollings}",
            f"--vocab_size={self.row.symbols}",
            f"--embedding_size={self.row.units if self.row.subwords else 0}",
            f"--seconds={seconds}",
        ]
        output = self.run("bench", "train", "--json", "--rounds=1", *self.model, *flags)
        result = json.loads(output)
        self.what_ran = {key: result[key] for key in ("graphs", "rnn_plans") if key in result}
        return result["chars_per_second"]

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


def compare_on_cpu(row: Row, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """The median speeds of cairnn and PyTorch. Taking turns lets noise touch them alike."""
    bf16 = row.mode == "bf16"
    ours = Cairnn(row, options, folder, "bf16" if bf16 else "fp32")
    peer = PyTorchPeer(row, options.device, Style(autocast=torch.bfloat16 if bf16 else None))
    rounds, peaks = [], []
    for _ in range(options.rounds):
        peaks += [peak_gflops(options.peak)] if options.peak else []
        rounds.append([each.chars_per_second(options.seconds) for each in (ours, peer)])
    cairnn, pytorch = (statistics.median(speeds) for speeds in zip(*rounds, strict=True))
    rate = cairnn * row.operations_a_token / 1e9
    return {
        "row": str(row),
        "pytorch": pytorch,
        "cairnn": cairnn,
        "ratio": cairnn / pytorch,
        "gflops": rate,
        "share_of_peak": rate / statistics.median(peaks) if peaks else None,
    }


def gpu_styles(row: Row) -> dict[str, Style]:
    # PyTorch's autocast runs cuDNN's layers in fp16, whichever type it is asked for.
    autocast = torch.float16 if row.mode == "bf16" else None
    styles = {AS_IT_COMES: Style(autocast=autocast), "PyTorch in strict fp32": Style(strict=True)}
    if row.mode != "sample":
        styles["PyTorch with CUDA graphs"] = Style(autocast=autocast, graphs=True)
    return styles


def compare_on_gpu(row: Row, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Every contender takes turns. One that fails is left out of later turns, and keeps its row."""
    precisions = ["bf16"] if row.mode == "bf16" else ["fp32", "tf32"]
    ours = {f"cairnn in {each}": Cairnn(row, options, folder, each) for each in precisions}
    first = next(iter(ours))
    errors: dict[str, str] = {}

    def attempt(name: str, action: Callable[..., float], *arguments: float) -> list[float]:
        try:
            return [] if name in errors else [action(*arguments)]
        except (CairnnError, RuntimeError) as error:
            if name == first:
                raise
            errors[name] = " ".join(str(error).split())
            return []

    with ExitStack() as stack:
        peers = {
            name: stack.enter_context(
                closing(PeerProcess(row, options.pytorch_device, style, options.threads))
            )
            for name, style in gpu_styles(row).items()
        }
        for name, peer in peers.items():
            attempt(name, peer.answer)
        contenders: dict[str, Cairnn | PeerProcess] = {**ours, **peers}
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(options.rounds):
            for name, contender in contenders.items():
                speeds[name] += attempt(name, contender.chars_per_second, options.seconds)

    medians = {name: statistics.median(speeds[name]) for name in speeds if name not in errors}
    cairnn, pytorch = medians[first], medians.get(AS_IT_COMES)
    return {
        "row": str(row),
        "pytorch": pytorch,
        "cairnn": cairnn,
        "ratio": cairnn / pytorch if pytorch else None,
        "contenders": [
            {
                "name": name,
                "chars_per_second": medians.get(name),
                "ratio": medians[name] / pytorch if pytorch and name in medians else None,
                "error": errors.get(name),
                **(ours[name].what_ran if name in ours else {}),
            }
            for name in speeds
        ],
    }


def gpu_lines(result: dict[str, Any]) -> str:
    lines = []
    for each in result["contenders"]:
        error = each["error"] and each["error"].replace("|", "\\|")
        speed = f"failed: {error}" if error else f"{each['chars_per_second']:,.0f}"
        ratio = f"{each['ratio']:.2f}" if each["ratio"] else ""
        lines.append(f"| {result['row']} | {each['name']} | {speed} | {ratio} |")
    return "\n".join(lines)


def cpu_line(result: dict[str, Any]) -> str:
    share = f" ({result['share_of_peak']:.0%})" if result["share_of_peak"] else ""
    line = "| {row} | {pytorch:,.0f} | {cairnn:,.0f} | {ratio:.2f} | {gflops:.0f}"
    return line.format(**result) + f"{share} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "rows",
        nargs="*",
        type=parse_row,
        metavar="ROW",
        help="CELL,LAYERSxUNITS,BATCHxUNROLLINGS[,SUBWORDS][,bf16], "
        f"or of {', '.join(ROWS)} (default: all)",
    )
    built = Path(__file__).resolve().parents[1] / "build/bin/cairnn"
    parser.add_argument("--cairnn", type=Path, default=built, help="the program")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--pytorch-device", help="cpu, to rehearse a simulated GPU's run (default: --device)"
    )
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, default=cores, help="for both (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    parser.add_argument("--peak", type=Path, help="cpu_benchmark, to measure the peak in turns")
    parser.add_argument("--json", action="store_true", help="print a JSON list, not a table")
    options = parser.parse_args()
    if min(options.threads, options.seconds, options.rounds) <= 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    if options.pytorch_device and options.device == "cpu":
        parser.error("--pytorch-device needs a GPU as --device")
    options.pytorch_device = options.pytorch_device or options.device
    options.cairnn = options.cairnn.resolve()
    if not options.cairnn.is_file():
        parser.error(f"{options.cairnn} does not exist; build it, or give --cairnn")
    return options


def main() -> None:
    options = parse_options()
    table = sys.stderr if options.json else sys.stdout
    if options.device == "cpu":
        torch.set_num_threads(options.threads)
        compare, lines = compare_on_cpu, cpu_line
        heading = "| characters a second | PyTorch | cairnn | ratio | GFLOP/s |"
        heading += "\n|---|--:|--:|--:|--:|"
    else:
        compare, lines = compare_on_gpu, gpu_lines
        heading = f"| model | run by | characters a second | times {AS_IT_COMES} |"
        heading += "\n|---|---|--:|--:|"
    where = f"{options.pytorch_device}, {options.threads} threads"
    print(f"PyTorch {torch.__version__}, {where}\n\n{heading}", file=table, flush=True)
    results = []
    for row in options.rows or map(parse_row, ROWS):
        try:
            with tempfile.TemporaryDirectory() as folder:
                results.append(compare(row, options, Path(folder)))
        except CairnnError as error:
            sys.exit(str(error))
        except RuntimeError as error:  # such as bf16 on a processor without it
            print(f"skipping {row}, which PyTorch cannot run here: {error}", file=sys.stderr)
            continue
        print(lines(results[-1]), file=table, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
