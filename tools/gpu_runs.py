"""The whole runs of tools/gpu_check.sh. Each prints one line, and exits 1 if it misses its target.

To rehearse them without a GPU, give --tiny, and --program build/bin/cairnn-sim or, for those that
run PyTorch, --device cpu.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SKIPPED = 77
LARGE_MODEL = ["--num_layers=3", "--hidden_size=512", "--num_unrollings=100", "--precision=bf16"]
TINY_MODEL = ["--num_layers=1", "--hidden_size=8", "--num_unrollings=2"]


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


@dataclass
class Host:
    program: str
    device: str
    steps: int
    folder: Path
    tiny: bool

    def json(self, *arguments: str, device: str = "") -> Any:
        command = [self.program, *arguments, f"--device={device or self.device}", "--json"]
        return json.loads(output_of(command))

    def model(self, flags: list[str]) -> list[str]:
        return TINY_MODEL if self.tiny else flags

    def perplexity(self, name: str) -> float:
        """Of the latest checkpoint, on the CPU, so that a fault of the GPU cannot hide itself."""
        files = [
            f"--init_dir={self.folder / name}",
            f"--model_path={self.folder / name}/save_model",
        ]
        return self.json("eval", *files, "--split=valid", device="cpu")["ppl"]

    def corpus(self) -> Path:
        """The project's own sources are text that every checkout has."""
        path = self.folder / "corpus.txt"
        sources = sorted(ROOT.glob("c*/src/*.cpp"))
        path.write_bytes(
            b"".join(source.read_bytes() for source in sources[: 3 if self.tiny else None])
        )
        return path

    def train(self, name: str, *flags: str, device: str = "", steps: int = 0) -> list[str]:
        return [
            self.program,
            "train",
            f"--data_file={self.corpus()}",
            f"--output_dir={self.folder / name}",
            f"--device={device or self.device}",
            f"--max_steps={steps or self.steps}",
            "--dropout=0.2",
            *flags,
        ]


def resume(host: Host) -> tuple[bool, str]:
    output_of(host.train("unbroken", *host.model([])))
    command = host.train("killed", *host.model([]), f"--save_every={max(1, host.steps // 20)}")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and not any(host.folder.glob("killed/save_model/model-*")):
            time.sleep(0.002)
        run.kill()
    listed = output_of([host.program, "ckpt", "ls", str(host.folder / "killed"), "--json"])
    step = json.loads(listed)[-1]["step"]
    if step >= host.steps:
        return False, "the run ended before it could be killed; raise --steps"
    output_of(command)
    runs = [str(host.folder / name) for name in ("unbroken", "killed")]
    same = subprocess.run([host.program, "ckpt", "diff", *runs], check=False).returncode == 0
    bits = "the bits of" if same else "other bits than"
    return same, f"killed after step {step}; at step {host.steps} it has {bits} an unbroken run"


def turns(host: Host) -> tuple[bool, str]:
    """The width is odd, and for the gated cells too large for a persistent algorithm."""
    apart = {}
    for cell in ("rnn", "lstm", "gru", "gru_reset_before"):
        model = [f"--model={cell}", *host.model(["--hidden_size=139", "--batch_size=11"])]
        output_of(host.train(f"{cell}-cpu", *model, device="cpu", steps=30))
        output_of(host.train(cell, *model, device="cpu", steps=5))
        output_of(host.train(cell, *model, steps=25))
        output_of(host.train(cell, *model, device="cpu", steps=30))
        apart[cell] = abs(host.perplexity(cell) / host.perplexity(f"{cell}-cpu") - 1)
    figures = ", ".join(f"{cell} {share:.1e}" for cell, share in apart.items())
    return max(apart.values()) <= 1e-3, f"perplexity off a CPU run's by: {figures} (target: 1e-3)"


def algorithms(host: Host) -> tuple[bool, str]:
    """It has no target: it shows whether the rule that picks cuDNN's algorithm suits this GPU."""
    models = {
        "default": [],
        "LSTM 3x512, dropout": [*LARGE_MODEL, "--batch_size=64", "--dropout=0.2"],
    }
    figures = []
    for name, flags in models.items():
        for algorithm in ("auto", "standard"):
            os.environ["CAIRNN_RNN_ALGORITHM"] = algorithm
            result = host.json("bench", "train", "--seconds=0.6", *host.model(flags))
            figures.append(f"{name}, {algorithm}: {result['step_ms']:.3f}")
    return True, "ms a step: " + "; ".join(figures)


def bf16(host: Host) -> tuple[bool, str]:
    def perplexity(precision: str) -> float:
        output_of(host.train(precision, *host.model([]), f"--precision={precision}"))
        return host.perplexity(precision)

    exact, rounded = perplexity("fp32"), perplexity("bf16")
    summary = f"perplexity {rounded:.3f} in bf16, {exact:.3f} in fp32 (target: within 3%)"
    return abs(rounded / exact - 1) <= 0.03, summary


def speed(host: Host, row: str, target: float) -> tuple[bool, str]:
    script = str(ROOT / "benchmarks/train_vs_pytorch.py")
    flags = [f"--cairnn={host.program}", f"--device={host.device}", "--seconds=1", "--json"]
    row = "lstm,1x8,2x2" if host.tiny else row
    [result] = json.loads(output_of([sys.executable, script, row, *flags]))
    return result["ratio"] >= target, (
        f"{result['row']}: {result['cairnn']:,.0f} characters/s, {result['ratio']:.2f} times"
        f" PyTorch's {result['pytorch']:,.0f} (target: {target})"
    )


def save_overhead(host: Host) -> tuple[bool, str]:
    flags = ["--batch_size=64", "--save_every=100", f"--dir={host.folder}", "--rounds=2"]
    result = host.json("bench", "train", *host.model(LARGE_MODEL), *flags)
    background, blocking = (result[way]["overhead_percent"] for way in ("background", "blocking"))
    return background <= 1, (
        f"LSTM 3x512, a save every 100 steps: {background:+.1f}% time (target: 1%),"
        f" and {blocking:+.1f}% if it blocks"
    )


def save_stall(host: Host) -> tuple[bool, str]:
    import torch  # slow to load, and only needed here

    ours = host.json("bench", "save", "--size=256M", "--repeats=3", f"--dir={host.folder}")
    state = torch.rand(ours["bytes"] // 4, device=host.device).chunk(ours["tensors"])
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
    stall = max(ours["stall_ms"], ours.get("device_stall_ms", 0))
    return stall < peer, f"256 MiB: {figures}; torch.save with a sync stalls for {peer:.0f} ms"


def scaling(host: Host) -> tuple[bool, str]:
    found = json.loads(output_of([host.program, "doctor", "--json"]))
    gpus = sum(device["name"] != "cpu" for device in found["devices"])
    if gpus < 2 or found["mpi"]["problem"] or not shutil.which("mpirun"):
        print("it needs several GPUs and MPI")
        sys.exit(SKIPPED)

    def chars_per_second(replicas: int) -> float:
        flags = [f"--replicas={replicas}", f"--batch_size={64 * replicas}"]
        return host.json("bench", "train", *host.model(LARGE_MODEL), *flags)["chars_per_second"]

    gain = chars_per_second(gpus) / chars_per_second(1)
    return gain > 1, f"LSTM 3x512, 64 streams on each GPU: {gpus} are {gain:.2f} times as fast as 1"


CHECKS: dict[str, Callable[[Host], tuple[bool, str]]] = {
    "resume": resume,
    "turns": turns,
    "bf16": bf16,
    "speed-default": lambda host: speed(host, "default", 3),
    "speed-large": lambda host: speed(host, "lstm_large_bf16", 1.2),
    "algorithms": algorithms,
    "save-overhead": save_overhead,
    "save-stall": save_stall,
    "scaling": scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--program", default=str(ROOT / "build/bin/cairnn"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=3000, help="of each training run")
    parser.add_argument(
        "--tiny", action="store_true", help="use tiny models, whatever the line says"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        host = Host(options.program, options.device, options.steps, Path(folder), options.tiny)
        passed, summary = CHECKS[options.check](host)
    print(summary)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
