#!/usr/bin/env python3
"""Measures how much faster CPU replicas of one thread each train than one of them alone.

With --hosts it also runs them on those hosts, under mpirun. All take turns, so that a drift in the
machine's speed touches them alike.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

MODEL = "--model lstm --num_layers 3 --hidden_size 512 --batch_size 64 --num_unrollings 100"


def speed(program: Path, replicas: int, seconds: float, hosts: str = "") -> float:
    """Characters a second, over all replicas."""
    flags = f"{MODEL} --device cpu --threads 1 --replicas {replicas} --seconds {seconds} --json"
    command = [str(program.resolve()), "bench", "train", *flags.split()]
    if hosts:
        command = ["mpirun", "-n", str(replicas), "--host", hosts, "--bind-to", "none", *command]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return float(json.loads(result.stdout)["chars_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parent.parent / "build/bin/cairnn"
    parser.add_argument("--cairnn", type=Path, default=built, help="the program to measure")
    parser.add_argument("--replicas", type=int, default=2, help="at most one for each core")
    parser.add_argument("--hosts", help="as mpirun's --host, such as node1,node2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="timed in each run")
    arguments = parser.parse_args()
    if not arguments.cairnn.is_file():
        parser.error(f"{arguments.cairnn} does not exist; build it, or give --cairnn")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")

    print(f"{MODEL}, in characters a second")
    count = arguments.replicas
    places = {"this host": ""} | ({arguments.hosts: arguments.hosts} if arguments.hosts else {})
    ratios: dict[str, list[float]] = {place: [] for place in places}
    for _ in range(arguments.rounds):
        one = speed(arguments.cairnn, 1, arguments.seconds)
        line = f"1 replica {one:.0f}"
        for place, hosts in places.items():
            many = speed(arguments.cairnn, count, arguments.seconds, hosts)
            ratios[place].append(many / one)
            line += f"; {count} on {place} {many:.0f}: {many / one:.2f}x"
        print(line, flush=True)
    for place, rounds in ratios.items():
        median = statistics.median(rounds)
        print(f"median on {place} {median:.2f}x, an efficiency of {median / count:.0%}")


if __name__ == "__main__":
    main()
