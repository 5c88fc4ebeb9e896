#!/usr/bin/env python3
"""Runs other people's programs as they are, and again after cairnn.torch.accelerate.

It compares their losses, and the time of the whole job, from making the model to its last
prediction. It needs neuralforecast and sb3-contrib, and the file ETTh1.csv (see docs/examples.md).

example:
  benchmarks/torch_programs.py ETTh1.csv
"""

import argparse
import contextlib
import logging
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cairnn.torch
import neuralforecast
import pandas
import sb3_contrib
import stable_baselines3.common.env_util
import stable_baselines3.common.logger
import torch

Prepare = Callable[[torch.nn.Module], object]


def forecast(cell: str, table: Path, prepare: Prepare) -> list[float]:
    """The model's defaults on ETTh1's seven series: 96 hours in, and 24 out."""
    wide = pandas.read_csv(table, parse_dates=["date"]).rename(columns={"date": "ds"})
    series = wide.melt("ds", var_name="unique_id", value_name="y")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    # One decay, after the last step, stands for none, whose period PyTorch 2.16 refuses.
    model = getattr(neuralforecast.models, cell)(
        h=24, input_size=96, max_steps=200, num_lr_decays=1, accelerator="cpu", **quiet
    )
    job = neuralforecast.NeuralForecast([model], freq="h")
    prepare(job.models[0])
    job.fit(series)
    job.predict()
    return [loss for _, loss in job.models[0].train_trajectories]


def control(prepare: Prepare) -> list[float]:
    """RecurrentPPO's defaults on eight CartPoles, for eight rounds of playing and learning."""
    losses = []

    class Losses(stable_baselines3.common.logger.Logger):
        def record(self, key: str, value: Any, exclude: Any = None) -> None:
            if key == "train/value_loss":
                losses.append(float(value))

    poles = stable_baselines3.common.env_util.make_vec_env("CartPole-v1", 8, seed=0)
    agent = sb3_contrib.RecurrentPPO("MlpLstmPolicy", poles, seed=0, device="cpu")
    agent.set_logger(Losses(None, []))
    prepare(agent.policy)
    agent.learn(8 * 8 * agent.n_steps)
    return losses


def nudge(model: torch.nn.Module) -> None:
    """Changes each weight by one rounding, to show how far training magnifies that alone."""
    with torch.no_grad():
        for each in model.parameters():
            each.mul_(1 + torch.finfo(each.dtype).eps)


def distance(losses: list[float], expected: list[float]) -> str:
    apart = [abs(a / b - 1) for a, b in zip(losses, expected, strict=True)]
    return f"{statistics.median(apart):.0e}, {max(apart):.0e}"


def timed(job: Callable[[Prepare], list[float]], prepare: Prepare) -> tuple[float, list[float]]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        losses = job(prepare)
    return time.perf_counter() - start, losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path, help="ETTh1.csv")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each (default: 1)")
    options = parser.parse_args()
    if not options.table.is_file() or options.rounds < 1:
        parser.error("the table must be a file, and --rounds positive")
    logging.disable(logging.INFO)
    jobs: dict[str, Callable[[Prepare], list[float]]] = {
        "neuralforecast LSTM": lambda prepare: forecast("LSTM", options.table, prepare),
        "neuralforecast GRU": lambda prepare: forecast("GRU", options.table, prepare),
        "sb3-contrib RecurrentPPO": control,
    }
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| job | PyTorch, s | cairnn, s | ratio | last losses | apart: median, most | nudged |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, job in jobs.items():
        turns = [
            (timed(job, lambda model: model), timed(job, cairnn.torch.accelerate))
            for _ in range(options.rounds)
        ]
        stock, ours = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
        (_, expected), (_, actual) = turns[0]
        _, nudged = timed(job, nudge)
        print(
            f"| {name} | {stock:.1f} | {ours:.1f} | {stock / ours:.2f} "
            f"| {expected[-1]:.5g}, {actual[-1]:.5g} "
            f"| {distance(actual, expected)} | {distance(nudged, expected)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
