#!/usr/bin/env python3
"""Measures how much time flags such as --mirror and --save_overhead add to real training.

Runs with each set of flags take turns with runs that do not save, so that a drift in the machine's
speed touches them alike. In the flags, {scratch} is a folder that is new for each run.

    benchmarks/saving_flags.py input.txt 'save_overhead=5' 'save_interval=5 mirror={scratch}/copy'
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

MODEL = "--model lstm --num_layers 3 --hidden_size 512 --batch_size 64 --num_unrollings 100"


def pace(program: Path, corpus: Path, flags: str, seconds: float, parent: Path) -> float:
    """Seconds a character."""
    with tempfile.TemporaryDirectory(dir=parent.resolve()) as scratch:
        run = Path(scratch) / "run"
        words = [str(program.resolve()), "train", *MODEL.split(), f"--data_file={corpus}"]
        words += [f"--output_dir={run}", f"--max_time={seconds}", "--progress_freq=1"]
        words += ["--" + flag.replace("{scratch}", scratch) for flag in shlex.split(flags)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        points = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    # The first step warms up.
    speeds = [point["chars_per_second"] for point in points[1:] if point["split"] == "train"]
    if not speeds:
        raise SystemExit("only one step fitted; give more --seconds")
    return float(statistics.fmean(1 / speed for speed in speeds))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parent.parent / "build/bin/cairnn"
    parser.add_argument("corpus", type=Path)
    parser.add_argument("flags", nargs="+", help="NAME=VALUE, several in one word")
    parser.add_argument("--cairnn", type=Path, default=built, help="the program to measure")
    parser.add_argument("--dir", type=Path, default=Path(), help="where the runs go")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=15, help="of each run")
    arguments = parser.parse_args()
    if not arguments.cairnn.is_file():
        parser.error(f"{arguments.cairnn} does not exist; build it, or give --cairnn")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")

    added: dict[str, list[float]] = {flags: [] for flags in arguments.flags}
    for number in range(arguments.rounds):
        order = ["", *added][:: -1 if number % 2 else 1]
        times = {
            flags: pace(arguments.cairnn, arguments.corpus, flags, arguments.seconds, arguments.dir)
            for flags in order
        }
        for flags, percents in added.items():
            percents.append(100 * (times[flags] / times[""] - 1))
    print(f"{MODEL}: added time, as the median and the range of {arguments.rounds} rounds")
    for flags, percents in added.items():
        median = statistics.median(percents)
        print(f"{median:+5.1f}% ({min(percents):+.1f} to {max(percents):+.1f})  {flags}")


if __name__ == "__main__":
    main()
