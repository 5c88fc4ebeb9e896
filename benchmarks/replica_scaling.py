#!/usr/bin/env python3
"""Measures how much faster CPU replicas of one thread each train than one of them alone.

The two take turns, so that a drift in the machine's speed touches them alike.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

MODEL = "--model lstm --num_layers 3 --hidden_size 512 --batch_size 64 --num_unrollings 100"


def speed(program: Path, replicas: int, seconds: float) -> float:
    """Characters a second, over all replicas."""
    flags = f"{MODEL} --device cpu --threads 1 --replicas {replicas} --seconds {seconds} --json"
    command = [str(program.resolve()), "bench", "train", *flags.split()]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return float(json.loads(result.stdout)["chars_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parent.parent / "build/bin/cairnn"
    parser.add_argument("--cairnn", type=Path, default=built, help="the program to measure")
    parser.add_argument("--replicas", type=int, default=2, help="at most one for each core")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="timed in each run")
    arguments = parser.parse_args()
    if not arguments.cairnn.is_file():
        parser.error(f"{arguments.cairnn} does not exist; build it, or give --cairnn")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")

    print(f"{MODEL}, in characters a second")
    ratios = []
    for _ in range(arguments.rounds):
        one = speed(arguments.cairnn, 1, arguments.seconds)
        many = speed(arguments.cairnn, arguments.replicas, arguments.seconds)
        ratios.append(many / one)
        print(f"1 replica {one:.0f}, {arguments.replicas} replicas {many:.0f}: {ratios[-1]:.2f}x")
    print(f"median {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
