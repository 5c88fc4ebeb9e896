"""Speed. These targets are the project's aims, and owe nothing to rounding."""

import json
import os
import shutil
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

from gpu_stages.host import (
    LARGE_MODEL,
    ROOT,
    Failure,
    Host,
    Result,
    Skip,
    checked,
    json_of,
    what_ran,
)

RESIDENT_CELLS = ("lstm", "gru_reset_before", "layer_norm_lstm")
OVER_STEPWISE = 5
OVER_CUDNN = 1.0
CUDNN_ALGORITHMS = ("standard", "persistent", "persistent_small")
# By docs/gpu.md, only these have no room for 128 units.
TOO_WIDE = {("sm_75", "lstm"), ("sm_75", "layer_norm_lstm")}


def against_pytorch(host: Host, row: str, **environment: str) -> Any:
    script = str(ROOT / "benchmarks/train_vs_pytorch.py")
    flags = [f"--cairnn={host.program}", f"--device={host.device}", "--seconds=0.7"]
    if host.simulated:
        flags += ["--pytorch-device=cpu", "--threads=1"]
    if host.tiny:
        # On some processors PyTorch has no fp16 LSTM.
        row = "gru,1x8,2x2,bf16" if row.endswith("bf16") else "lstm,1x8,2x2"
    [result] = json_of([sys.executable, script, row, *flags], **environment)
    return result


def require_every_algorithm() -> None:
    if os.environ.get("CAIRNN_RNN_ALGORITHM") == "standard":
        raise Skip("CAIRNN_RNN_ALGORITHM bars all but the standard algorithm")


def speed(host: Host, row: str, target: float) -> Result:
    result = against_pytorch(host, row)

    def describe(each: Any) -> str:
        if each["error"]:
            return f"{each['name']} failed: {each['error'][:200]}"
        details = f" ({what_ran(each)})" if "graphs" in each else ""
        return f"{each['name']} {each['chars_per_second']:,.0f}{details}"

    figures = "; ".join(map(describe, result.get("contenders", [])))
    if result["ratio"] is None:
        raise Failure(f"{result['row']}: there is no ratio; {figures}")
    return host.timed(
        result["ratio"] >= target,
        f"{result['row']}: {result['ratio']:.2f} times PyTorch as it comes (target: {target})."
        f" Characters/s: {figures}",
    )


def algorithms(host: Host) -> Result:
    """The choice by timing, against each algorithm asked for by name."""
    require_every_algorithm()

    def describe(asked: str, result: Any) -> str:
        as_asked = result["graphs"] and all(p["algorithm"] == asked for p in result["rnn_plans"])
        return f"{asked} {result['step_ms']:.3f}" + ("" if as_asked else f" ({what_ran(result)})")

    large = [*host.model([*LARGE_MODEL, "--batch_size=64"]), "--dropout=0.2"]
    models = {
        "tiny" if host.tiny else "default": (
            host.model([]),
            ("standard", "persistent", "persistent_small", "resident"),
        ),
        f"{host.large} with dropout": (large, ("standard", "persistent", "wavefront")),
    }
    met, figures = True, []
    for name, (flags, forced) in models.items():
        results = {
            algorithm: host.bench("train", "--seconds=0.6", *flags, CAIRNN_RNN_ALGORITHM=algorithm)
            for algorithm in ("auto", *forced)
        }
        fastest = min(result["step_ms"] for result in results.values())
        # The margin is for the noise between runs this short.
        met &= results["auto"]["step_ms"] <= 1.15 * fastest
        figures.append(f"{name}: {', '.join(describe(*each) for each in results.items())}")
    return host.timed(met, f"ms a step (target: auto within 15% of the best): {'; '.join(figures)}")


def resident(host: Host) -> Result:
    """Whole training steps of 2x128 on 50 streams of 50, with each algorithm asked for by name."""
    require_every_algorithm()
    shape = ["--num_layers=2", "--hidden_size=128", "--batch_size=50", "--num_unrollings=50"]

    def measure(cell: str, algorithm: str) -> tuple[str, float]:
        """Returns the algorithm that ran, and the milliseconds of a step."""
        flags = [f"--device={host.device}", f"--model={cell}", *host.model(shape), "--seconds=0.3"]
        command = [host.program, "bench", "train", *flags, "--json"]
        done = checked(command, CAIRNN_RNN_ALGORITHM=algorithm)
        result = json.loads(done.stdout)
        too_wide = any(chip in result["description"] and cell == each for chip, each in TOO_WIDE)
        if algorithm == "resident" and too_wide and "do not fit" in done.stderr:
            raise Skip(f"{cell} is left out, as this GPU has no room for it")
        ran = {plan["algorithm"] for plan in result["rnn_plans"]}
        # Where one of cuDNN's algorithms cannot run, the standard one does.
        allowed = {algorithm, "standard"} if algorithm in CUDNN_ALGORITHMS else {algorithm}
        if not ran or not ran <= allowed or not result["graphs"]:
            raise Failure(f"{cell} did not run as {algorithm} from graphs; {what_ran(result)}")
        return " and ".join(sorted(ran)), result["step_ms"]

    def against_cudnn() -> Result:
        # The two may be close, so they take turns, and their medians are compared.
        times = defaultdict(list)
        for algorithm in ("resident", *CUDNN_ALGORITHMS) * 3:
            ran, step_ms = measure("lstm", algorithm)
            times[ran].append(step_ms)
        ours = statistics.median(times.pop("resident"))
        cudnn, fastest = min((statistics.median(each), ran) for ran, each in times.items())
        pytorch = against_pytorch(host, "lstm", CAIRNN_RNN_ALGORITHM="resident")["ratio"]
        if pytorch is None:
            raise Failure("there is no ratio to PyTorch")
        return cudnn / ours >= OVER_CUDNN, (
            f"The LSTM takes {ours:.3f} ms a step: {cudnn / ours:.3f} times the speed of cuDNN's"
            f" fastest, {fastest} (target: {OVER_CUDNN}), and {pytorch:.2f} times that of PyTorch"
            " as it comes"
        )

    gains, figures = {}, []
    for cell in RESIDENT_CELLS:
        try:
            _, ours = measure(cell, "resident")
            gains[cell] = measure(cell, "stepwise")[1] / ours
            figures.append(f"{cell} {gains[cell]:.2f}")
        except Skip as no_room:
            figures.append(str(no_room))
    level, lstm = against_cudnn() if "lstm" in gains else (True, "cuDNN is not compared")
    return host.timed(
        min(gains.values()) >= OVER_STEPWISE and level,
        f"times the speed of stepwise (target: {OVER_STEPWISE}): {'; '.join(figures)}. {lstm}",
    )


def save_overhead(host: Host) -> Result:
    flags = ["--batch_size=64", "--save_every=100", f"--dir={host.folder}", "--rounds=3"]
    result = host.bench("train", *host.model(LARGE_MODEL), *flags)
    background, blocking = (result[way]["overhead_percent"] for way in ("background", "blocking"))
    return host.timed(
        background <= 1,
        f"{host.large}, a save every 100 steps: {background:+.1f}% time (target: 1%),"
        f" and {blocking:+.1f}% if it blocks",
    )


def save_stall(host: Host) -> Result:
    import torch  # slow to load, and only needed here

    mebibytes = 4 if host.tiny else 256
    ours = host.bench("save", f"--size={mebibytes}M", "--repeats=3", f"--dir={host.folder}")
    device = "cpu" if host.simulated else host.device
    state = torch.rand(ours["bytes"] // 4, device=device).chunk(ours["tensors"])
    times = []
    for _ in range(3):
        start = time.perf_counter()
        with (host.folder / "state.pt").open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        times.append((time.perf_counter() - start) * 1000)
    peer = statistics.median(times)
    figures = ", ".join(f"{key} {value:.1f}" for key, value in ours.items() if key.endswith("_ms"))
    return host.timed(
        max(ours["stall_ms"], ours.get("device_stall_ms", 0)) < peer,
        f"{mebibytes} MiB: {figures}; torch.save with a sync stalls for {peer:.0f} ms",
    )


def scaling(host: Host) -> Result:
    found = json_of([host.program, "doctor"])
    gpus = sum(device["name"] != "cpu" for device in found["devices"])
    if gpus < 2 or found["mpi"]["problem"] or not shutil.which("mpirun"):
        raise Skip("it needs several GPUs and MPI")

    def chars_per_second(replicas: int) -> float:
        flags = [f"--replicas={replicas}", f"--batch_size={64 * replicas}"]
        return host.bench("train", *host.model(LARGE_MODEL), *flags)["chars_per_second"]

    gain = chars_per_second(gpus) / chars_per_second(1)
    return host.timed(
        gain > 1, f"{host.large}, 64 streams on each GPU: {gpus} are {gain:.2f} times as fast as 1"
    )
