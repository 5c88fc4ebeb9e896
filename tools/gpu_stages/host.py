"""What every stage needs: the host's programs, and ways to run them and to give up."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LARGE_MODEL = ["--num_layers=3", "--hidden_size=512", "--num_unrollings=100", "--precision=bf16"]
TINY_MODEL = ["--num_layers=2", "--hidden_size=8", "--num_unrollings=2"]

Result = tuple[bool, str]


class Failure(Exception):
    """The stage could not get as far as a result."""


class Skip(Exception):
    """The stage does not apply to this host."""


def kill_when(process: subprocess.Popen[str], due: Callable[[], bool]) -> None:
    while process.poll() is None and not due():
        time.sleep(0.002)
    process.kill()


def run(
    command: list[str], until: Callable[[], bool] | None = None, /, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Passes stderr on as it comes, so that the log of a hang is whole."""
    print("$", *(f"{name}={value}" for name, value in environment.items()), shlex.join(command))
    errors = ""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(
            command,
            stdout=output,
            stderr=subprocess.PIPE,
            errors="replace",
            env=os.environ | environment,
        ) as process:
            if until:
                threading.Thread(target=kill_when, args=(process, until)).start()
            for line in process.stderr or ():
                print(line, end="")
                errors += line
        output.seek(0)
        text = output.read()
    print(text, end="")
    return subprocess.CompletedProcess(command, process.returncode, text, errors)


def failure_of(done: subprocess.CompletedProcess[str]) -> Failure:
    words = " ".join(Path(word).name for word in done.args[:2])
    lines = (done.stderr.strip() or done.stdout.strip() or "no message").splitlines()
    return Failure(f"{words} exited with {done.returncode}: {lines[-1]}")


def checked(command: list[str], **environment: str) -> subprocess.CompletedProcess[str]:
    done = run(command, **environment)
    if done.returncode != 0:
        raise failure_of(done)
    return done


def json_of(command: list[str], **environment: str) -> Any:
    return json.loads(checked([*command, "--json"], **environment).stdout)


@dataclass
class Host:
    program: str
    build: Path
    tests: str
    real_tests: str
    device: str
    steps: int
    corpus: Path | None
    tiny: bool
    simulated: bool
    folder: Path

    def bench(self, *arguments: str, **environment: str) -> Any:
        command = [self.program, "bench", *arguments, f"--device={self.device}"]
        return json_of(command, **environment)

    def model(self, flags: list[str]) -> list[str]:
        return TINY_MODEL if self.tiny else flags

    @property
    def large(self) -> str:
        return "a tiny LSTM" if self.tiny else "LSTM 3x512"

    def perplexity(self, name: str) -> float:
        """Of the latest checkpoint, on the CPU, so that a fault of the GPU cannot hide itself."""
        files = [
            f"--init_dir={self.folder / name}",
            f"--model_path={self.folder / name}/save_model",
        ]
        return json_of([self.program, "eval", *files, "--split=valid", "--device=cpu"])["ppl"]

    def sources(self) -> Path:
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
            f"--data_file={self.sources()}",
            f"--output_dir={self.folder / name}",
            f"--device={device or self.device}",
            f"--max_steps={steps or self.steps}",
            "--dropout=0.2",
            *flags,
        ]

    def kill_after_a_save(self, command: list[str], name: str) -> int:
        """Returns the step that the run will resume from."""

        def saves() -> set[Path]:
            found = (self.folder / name).glob("save_model/model-*")
            return {path for path in found if re.fullmatch(r"model-\d+", path.name)}

        before = saves()
        done = run(command, lambda: bool(saves() - before))
        if done.returncode == 0:
            raise Failure("the run ended before it could be killed")
        if done.returncode != -signal.SIGKILL:
            raise failure_of(done)
        return json_of([self.program, "ckpt", "ls", str(self.folder / name)])[-1]["step"]

    def timed(self, met: bool, summary: str) -> Result:
        if self.simulated or self.tiny:
            raise Skip(f"it ran, but a rehearsal's speed is not judged: {summary}")
        return met, summary


def what_ran(result: Any) -> str:
    plans = ", ".join(f"{plan['algorithm']} {plan['precision']}" for plan in result["rnn_plans"])
    return f"graphs: {json.dumps(result['graphs'])}, rnn_plans: {plans}"
