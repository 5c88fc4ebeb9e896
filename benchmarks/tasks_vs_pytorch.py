#!/usr/bin/env python3
"""Runs the three example programs and their stock PyTorch peers in turns, on the same cores.

Each is timed from its start to its result. `growth` needs neither data nor PyTorch: it gives
`classify` ten times the sequences, and ten times their length.

examples:
  benchmarks/tasks_vs_pytorch.py forecast classify spell --data FOLDER
  benchmarks/tasks_vs_pytorch.py growth
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FILES = {
    "forecast": ["ETTh1.csv"],
    "classify": ["JapaneseVowels_TRAIN.ts", "JapaneseVowels_TEST.ts"],
    "spell": ["cmudict.dict"],
}


def measure(command: Sequence[str | Path]) -> dict[str, Any]:
    """The program's own result, with its seconds and its peak memory."""
    start = time.perf_counter()
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=on_cpu) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"error: {command[0]} failed")
    seconds = round(time.perf_counter() - start, 2)
    return json.loads(output.splitlines()[-1]) | {"seconds": seconds, "mib": usage.ru_maxrss >> 10}


def run_example(program: Path, files: Sequence[Path]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return measure([program, *files, Path(folder) / "run"])


def compare(program: Path, files: Sequence[Path]) -> dict[str, Any]:
    ours = run_example(program, files)
    peer = measure([sys.executable, HERE / "pytorch_tasks.py", program.name, *files])
    share = round(ours["seconds"] / peer["seconds"], 3)
    return {"cairnn": ours, "pytorch": peer, "share_of_time": share}


def growth(program: Path) -> dict[str, Any]:
    def run_on(sequences: int, longest: int) -> dict[str, Any]:
        draws, lines = random.Random(0), ["@data"]
        for index in range(sequences):
            steps = range(longest * (3 + index % 8) // 10)
            channels = (",".join(f"{draws.random():.3f}" for _ in steps) for _ in range(12))
            lines.append(":".join([*channels, str(index % 9)]))
        with tempfile.NamedTemporaryFile("w") as file:
            print(*lines, sep="\n", file=file, flush=True)
            return run_example(program, [Path(file.name)] * 2)

    base, grown = run_on(256, 30), {"sequences": run_on(2560, 30), "length": run_on(256, 300)}
    return {
        name: {key: round(result[key] / base[key], 1) for key in ("seconds", "mib")}
        for name, result in grown.items()
    }


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("tasks", nargs="+", choices=[*FILES, "growth"])
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the data sets")
    parser.add_argument("--bin", type=Path, default=HERE.parent / "build/bin")
    options = parser.parse_args()
    for task in options.tasks:
        if task == "growth":
            result = growth(options.bin / "classify")
        else:
            result = compare(options.bin / task, [options.data / name for name in FILES[task]])
        print(json.dumps({"task": task} | result), flush=True)


if __name__ == "__main__":
    main()
