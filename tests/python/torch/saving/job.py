"""A job that the tests kill, signal and resume, alone or under torchrun."""

import argparse
import json
import os
import random
import signal
import warnings

import cairnn.torch
import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader


def make(rank=0, workers=0):
    random.seed(rank)
    np.random.seed(rank)
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Embedding(50, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 50))
    model[3].weight = model[0].weight
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 11),
        "loader": StatefulDataLoader(range(40), batch_size=8, shuffle=True, num_workers=workers),
        "progress": {"losses": []},
    }


def train(run, things, last_step, after_step):
    """Goes on until `last_step`, or until `after_step` returns true."""
    step = run.restore()
    while step < last_step:
        for tokens in things["loader"]:
            step += 1
            scale = 1 + random.random() + np.random.rand()
            loss = nn.functional.cross_entropy(things["model"](tokens) * scale, tokens * 7 % 50)
            things["optimizer"].zero_grad()
            loss.backward()
            things["optimizer"].step()
            things["scheduler"].step()
            things["progress"]["losses"].append(loss.item())
            if after_step(step, loss) or step == last_step:
                return step
    return step


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("last_step", type=int)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--kill", type=int, help="the last rank kills itself at this step")
    parser.add_argument("--preempt", type=int, help="the last rank's group gets SIGTERM then")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    rank, is_last = dist.get_rank(), dist.get_rank() == dist.get_world_size() - 1
    things = make(rank, options.workers)

    def after_step(step, loss):
        if is_last and step == options.kill:
            os.kill(os.getpid(), signal.SIGKILL)
        if is_last and step == options.preempt:
            os.killpg(0, signal.SIGTERM)  # torchrun gives each rank a group, with its workers in it
            options.preempt = None
            things["loader"]._iterator._workers[0].join(0.5)
        stopping = run.should_stop()
        if stopping or step % 2 == 0:
            run.save(step, metric=loss)
        return stopping

    settings = {"per_rank": ["loader", "progress"], "stop_signals": [signal.SIGTERM]}
    with (
        warnings.catch_warnings(record=True) as caught,
        cairnn.torch.Checkpointer(options.folder, **settings, **things) as run,
    ):
        step = train(run, things, options.last_step, after_step)
    report = {
        "step": step,
        "losses": things["progress"]["losses"],
        "weights": [one.tolist() for one in things["model"].parameters()],
        "warnings": [str(one.message) for one in caught if one.filename == __file__],
    }
    with open(f"{options.folder}-{rank}.json", "w") as file:
        json.dump(report, file)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
