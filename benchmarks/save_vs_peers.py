#!/usr/bin/env python3
"""Measures cairnn's saves beside other ways to save, in turns and on the same disk.

It needs PyTorch, safetensors, fio and the Python package. The parts are:
  peers        the stall, the time until durable, and cairnn's peak memory
  small        the same times for a PyTorch module of 10,000 small tensors
  tensors      a checkpoint of 100,000 tensors against one of 10,000
  checkpoints  a run of 1,000 checkpoints against one of 100

examples:
  benchmarks/save_vs_peers.py --dir /scratch
  benchmarks/save_vs_peers.py peers --mib 256 --json
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.distributed.checkpoint
from cairnn.torch import Checkpointer
from cairnn.torch import save as save_in_background

MIB = 1 << 20
TENSORS = 64

# A child's peak memory starts at its parent's, so a small process stands between.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

# What four saves in a row add to a PyTorch job's peak memory.
ADDED_KIB = """
import resource, sys, torch, cairnn.torch
state = dict(enumerate(torch.ones(int(sys.argv[2]) // 4).chunk(64)))
with cairnn.torch.Checkpointer(sys.argv[1], keep=1, state=state) as run:
    before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() // 1024
    for step in range(4):
        run.save(step)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""

Figures = dict[str, float]


def run(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def run_ms(*command: object) -> float:
    start = time.perf_counter()
    run(*command)
    return ms_since(start)


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def clear(folder: Path) -> None:
    """The sync keeps the cost of freeing the blocks out of the next turn."""
    shutil.rmtree(folder)
    folder.mkdir()
    sync(folder.parent)


def in_turns(
    turns: dict[str, Callable[[], Figures]], rounds: int, folder: Path
) -> dict[str, Figures]:
    """The medians of each turn's figures. Taking turns lets noise touch them alike."""
    samples: dict[str, list[Figures]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            samples[name].append(turn())
            clear(folder)
    return {
        name: {key: statistics.median(one[key] for one in taken) for key in taken[0]}
        for name, taken in samples.items()
    }


class Cairnn:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder

    def bench_command(self, size: int, tensors: int) -> list[object]:
        flags = [f"--size={size}", f"--tensors={tensors}", f"--dir={self.folder}"]
        return [self.program, "bench", "save", "--json", "--device=cpu", "--repeats=1", *flags]

    def save(self, size: int, tensors: int) -> Figures:
        start = time.perf_counter()
        result = json.loads(run(*self.bench_command(size, tensors)))
        figures = {key: result[f"{key}_ms"] for key in ("stall", "durable", "restore", "memcpy")}
        return figures | {"whole command": ms_since(start)}

    def peak_mib(self, size: int) -> float:
        """Of a process that holds the state and two slots, and both saves and restores."""
        return int(run(sys.executable, "-c", PEAK_KIB, *self.bench_command(size, TENSORS))) / 1024

    def run_of(self, checkpoints: int) -> Figures:
        """Times whole commands, on a tiny model that saves at each step and keeps all."""
        text, output = self.folder / "text.txt", self.folder / "run"
        text.write_text("abcdefgh" * (checkpoints + 100))
        train = [self.program, "train", f"--data_file={text}", f"--output_dir={output}"]
        train += ["--hidden_size=4", "--num_layers=1", "--batch_size=1", "--num_unrollings=4"]
        train += ["--device=cpu", "--threads=1", "--save_every=1", "--max_to_keep=0"]
        return {
            "save all": run_ms(*train, f"--max_steps={checkpoints}"),
            "ckpt ls": run_ms(self.program, "ckpt", "ls", output),
            "ckpt verify": run_ms(self.program, "ckpt", "verify", output),
            "resume": run_ms(*train, f"--max_steps={checkpoints + 1}"),
        }


class Peers:
    """Each peer has its default settings, and is durable once its files and names are synced."""

    def __init__(self, model: torch.nn.Module, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.size = sum(tensor.nbytes for tensor in model.parameters())

    def fio(self) -> Figures:
        flags = ["--name=write", "--rw=write", "--direct=1", "--end_fsync=1", "--ioengine=psync"]
        flags += [f"--size={self.size}", f"--bs={math.gcd(self.size, 64 * MIB)}"]
        # To fio, a bare colon separates two folders.
        flags += ["--directory=" + str(self.folder).replace(":", r"\:"), "--output-format=json"]
        output = run("fio", *flags)
        return {"durable": json.loads(output[output.index("{") :])["jobs"][0]["job_runtime"]}

    def blocking(self, save: Callable[[Any, Path], None]) -> Figures:
        path, start = self.folder / "state", time.perf_counter()
        save(self.model.state_dict(), path)
        stall = ms_since(start)
        sync(path, self.folder)
        return {"stall": stall, "durable": ms_since(start)}

    def async_save(self) -> Figures:
        path, start = self.folder / "state", time.perf_counter()
        saving = torch.distributed.checkpoint.async_save(
            self.model.state_dict(), checkpoint_id=path
        )
        stall = ms_since(start)
        saving.result()
        sync(path, self.folder)  # it has synced its own files
        return {"stall": stall, "durable": ms_since(start)}


class FromPyTorch:
    """cairnn's Python package. One Checkpointer serves all the turns, as it would a job."""

    def __init__(self, model: torch.nn.Module, folder: Path) -> None:
        self.model, self.folder, self.step = model, folder, 0
        self.run_folder = Path(tempfile.mkdtemp(dir=folder.parent))
        self.run = Checkpointer(self.run_folder, keep=0, model=model)

    def checkpointer(self) -> Figures:
        self.step += 1
        figures = self.timed(self.run, self.step)
        # Each turn's files are cleared from there.
        (self.run_folder / f"save_model/model-{self.step}").rename(self.folder / "state")
        return figures

    def first_save(self) -> Figures:
        with Checkpointer(self.folder / "run", model=self.model) as new:
            return self.timed(new, 1)

    def timed(self, checkpointer: Checkpointer, step: int) -> Figures:
        start = time.perf_counter()
        checkpointer.save(step)
        stall = ms_since(start)
        checkpointer.wait()
        return {"stall": stall, "durable": ms_since(start)}

    def file(self) -> Figures:
        start = time.perf_counter()
        saving = save_in_background(self.model.state_dict(), self.folder / "state")
        stall = ms_since(start)
        saving.result()
        return {"stall": stall, "durable": ms_since(start)}


class Report:
    def __init__(self, as_json: bool) -> None:
        self.stream = sys.stderr if as_json else sys.stdout

    def table(self, heads: list[str], rows: list[list[str]]) -> None:
        lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
        lines.insert(1, "|---|" + "--:|" * (len(heads) - 1))
        print("\n".join(lines), end="\n\n", file=self.stream, flush=True)

    def times(self, what: str, ms: dict[str, Figures]) -> None:
        self.table(
            [f"{what}, in ms", "stall", "until durable"],
            [
                [name, *(f"{one[key]:,.1f}" if key in one else "" for key in ("stall", "durable"))]
                for name, one in ms.items()
            ],
        )


def compare_with_peers(cairnn: Cairnn, options: argparse.Namespace, report: Report) -> object:
    size = options.mib * MIB
    peak = cairnn.peak_mib(size)
    added = int(run(sys.executable, "-c", ADDED_KIB, cairnn.folder, size)) / 1024
    clear(cairnn.folder)
    model = torch.nn.ParameterList(torch.rand(size // 4 // TENSORS) for _ in range(TENSORS))
    peers, ours = Peers(model, cairnn.folder), FromPyTorch(model, cairnn.folder)
    turns: dict[str, Callable[[], Figures]] = {
        "fio": peers.fio,
        "torch.save": lambda: peers.blocking(torch.save),
        "safetensors": lambda: peers.blocking(safetensors.torch.save_file),
        "async_save": peers.async_save,
        "Checkpointer": ours.checkpointer,
        "Checkpointer, first save": ours.first_save,
        "cairnn.torch.save": ours.file,
    }
    in_turns(turns, 1, cairnn.folder)  # a warm-up, which `bench save` does by itself
    turns["cairnn"] = lambda: cairnn.save(size, TENSORS)
    ms = in_turns(turns, options.rounds, cairnn.folder)
    ms = {"memcpy": {"stall": ms["cairnn"].pop("memcpy")}} | ms
    report.times(f"{options.mib:,} MiB", ms)
    stall, durable = ms["cairnn"]["stall"], ms["cairnn"]["durable"]
    summary = {
        "stall, cairnn / memcpy": stall / ms["memcpy"]["stall"],
        "stall, async_save / cairnn": ms["async_save"]["stall"] / stall,
        "until durable, cairnn / fio": durable / ms["fio"]["durable"],
        "until durable, async_save / cairnn": ms["async_save"]["durable"] / durable,
        "stall, async_save / Checkpointer": ms["async_save"]["stall"] / ms["Checkpointer"]["stall"],
        "until durable, async_save / Checkpointer": (
            ms["async_save"]["durable"] / ms["Checkpointer"]["durable"]
        ),
        "MiB that a Checkpointer adds beyond two slots": added - 2 * options.mib,
        "peak MiB, saving and restoring": peak,
        "of which beyond the state and two slots": peak - 3 * options.mib,
    }
    report.table(["measure", "value"], [[key, f"{value:,.2f}"] for key, value in summary.items()])
    return {"ms": ms, "summary": summary}


def compare_small_tensors(folder: Path, rounds: int, report: Report) -> object:
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(5_000)))
    peers, ours = Peers(model, folder), FromPyTorch(model, folder)
    turns: dict[str, Callable[[], Figures]] = {
        "torch.save": lambda: peers.blocking(torch.save),
        "Checkpointer": ours.checkpointer,
        "cairnn.torch.save": ours.file,
    }
    in_turns(turns, 1, folder)
    ms = in_turns(turns, rounds, folder)
    report.times("10,000 small tensors", ms)
    return ms


def compare_with_a_tenth(
    what: str, count: int, turn: Callable[[int], Figures], rounds: int, folder: Path, report: Report
) -> object:
    """Time that grows linearly gives a ratio of about 10, or less where a fixed cost weighs."""
    few, many = f"{count // 10:,} {what}", f"{count:,} {what}"
    ms = in_turns({few: lambda: turn(count // 10), many: lambda: turn(count)}, rounds, folder)
    pairs = {key: (ms[few][key], ms[many][key]) for key in ms[few]}
    report.table(
        ["ms", few, many, "ratio"],
        [[key, f"{a:,.1f}", f"{b:,.1f}", f"{b / a:.1f}"] for key, (a, b) in pairs.items()],
    )
    return ms


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["peers", "small", "tensors", "checkpoints"]
    parser.add_argument("parts", nargs="*", metavar="PART", help="(default: all)")
    built = Path(__file__).resolve().parents[1] / "build/bin/cairnn"
    parser.add_argument("--cairnn", type=Path, default=built, help="the program")
    parser.add_argument("--dir", type=Path, default=Path(), help="on the disk to measure")
    parser.add_argument("--mib", type=int, default=1024, help="of the state (default: 1024)")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    parser.add_argument("--json", action="store_true", help="print a JSON object, not tables")
    options = parser.parse_args()
    options.parts = options.parts or parts
    if not set(options.parts) <= set(parts):
        parser.error(f"a part is one of {', '.join(parts)}")
    if min(options.mib, options.rounds) <= 0:
        parser.error("--mib and --rounds must be positive")
    if not options.dir.is_dir():
        parser.error(f"--dir {options.dir} is not a folder")
    if "peers" in options.parts and not shutil.which("fio"):
        parser.error("fio is not installed")
    options.cairnn = options.cairnn.resolve()
    if not options.cairnn.is_file():
        parser.error(f"{options.cairnn} does not exist; build it, or give --cairnn")
    return options


def main() -> None:
    options = parse_options()
    warnings.filterwarnings("ignore", message="torch.distributed is ")
    report = Report(options.json)
    versions = f"PyTorch {torch.__version__}, safetensors {safetensors.__version__}"
    cores = len(os.sched_getaffinity(0))
    print(f"{versions}, {cores} cores, medians of {options.rounds}\n", file=report.stream)
    results = {}
    with tempfile.TemporaryDirectory(prefix="cairnn-bench-", dir=options.dir) as scratch:
        folder = Path(scratch) / "turn"
        folder.mkdir()
        cairnn = Cairnn(options.cairnn, folder)
        if "peers" in options.parts:
            results["peers"] = compare_with_peers(cairnn, options, report)
        if "small" in options.parts:
            results["small"] = compare_small_tensors(folder, options.rounds, report)
        scalings: dict[str, tuple[int, Callable[[int], Figures]]] = {
            "tensors": (100_000, lambda count: cairnn.save(256 * count, count)),
            "checkpoints": (1_000, cairnn.run_of),
        }
        for what, (count, turn) in scalings.items():
            if what in options.parts:
                results[what] = compare_with_a_tenth(
                    what, count, turn, options.rounds, folder, report
                )
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
