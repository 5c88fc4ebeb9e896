"""The stages of tools/gpu_check.sh. Each ends with a line of results, and exits with 1 if it misses
its target, or with 77 if it does not apply.

To try one without a GPU, give --simulated --program build/bin/cairnn-sim.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpu_stages.host import (
    ROOT,
    Failure,
    Host,
    Result,
    Skip,
)
from gpu_stages.kernels import device_tests, doctor, plugin, sanitizer
from gpu_stages.pytorch import torch_saves
from gpu_stages.timing import algorithms, resident, save_overhead, save_stall, scaling, speed
from gpu_stages.training import bf16, epoch, resume, train, turns

SKIPPED = 77
CHECKS: dict[str, Callable[[Host], Result]] = {
    "train": train,
    "epoch": epoch,
    "resume": resume,
    "turns": turns,
    "bf16": bf16,
    "doctor": doctor,
    "device-tests": partial(device_tests, pattern="-*Nccl*"),
    "nccl": partial(device_tests, pattern="*Nccl*"),
    "plugin": plugin,
    **{tool: partial(sanitizer, tool=tool) for tool in ("memcheck", "racecheck", "synccheck")},
    "speed-default": partial(speed, row="default", target=3),
    "speed-large": partial(speed, row="lstm_large_bf16", target=1.2),
    "algorithms": algorithms,
    "resident": resident,
    "save-overhead": save_overhead,
    "save-stall": save_stall,
    "torch-saves": torch_saves,
    "scaling": scaling,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--program", default=str(ROOT / "build/bin/cairnn"))
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="it holds the tests")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--corpus", type=Path, help="the text of the check `epoch`")
    parser.add_argument("--steps", type=int, help="of each training run (default: 3000)")
    parser.add_argument("--tiny", action="store_true", help="use tiny models, and judge no speed")
    parser.add_argument(
        "--simulated", action="store_true", help="--tiny, with sim_test and PyTorch on the CPU"
    )
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    tests = options.build.resolve() / "tests/bin"
    with tempfile.TemporaryDirectory() as folder:
        host = Host(
            program=options.program,
            build=options.build,
            tests=str(tests / ("sim_test" if options.simulated else "gpu_test")),
            real_tests=str(tests / "gpu_test"),
            device=options.device,
            steps=options.steps or (200 if options.simulated else 3000),
            corpus=options.corpus,
            tiny=options.tiny or options.simulated,
            simulated=options.simulated,
            folder=Path(folder),
        )
        try:
            passed, summary = CHECKS[options.check](host)
            status = 0 if passed else 1
        except (Failure, OSError) as failure:
            status, summary = 1, str(failure)
        except Skip as skip:
            status, summary = SKIPPED, str(skip)
    print("\n" + " ".join(summary.split()))
    return status


if __name__ == "__main__":
    sys.exit(main())
