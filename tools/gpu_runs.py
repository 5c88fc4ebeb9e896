"""The stages of tools/gpu_check.sh. Each ends with a line of results, and exits with 1 if it misses
its target, or with 77 if it does not apply.

To try one without a GPU, give --simulated --program build/bin/cairnn-sim.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SKIPPED = 77
LARGE_MODEL = ["--num_layers=3", "--hidden_size=512", "--num_unrollings=100", "--precision=bf16"]
TINY_MODEL = ["--num_layers=2", "--hidden_size=8", "--num_unrollings=2"]
CHARACTERS_IN_A_DEFAULT_STEP = 20 * 10
TINY_SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
TINY_SHAKESPEARE_PERPLEXITY = 5.15

# Bounds on the ratio of two runs' perplexities, less 1.
# A GPU sums in another order, which moves a value by about 1e-7, and its persistent fp32 kernels
# have a tanh that is typically off by 1e-5 and at worst by 2^-11. In a short run such errors do not
# yet grow, and a perplexity averages them.
SHORT_RUN_BOUND = 1e-3
SHORT_RUN_STEPS = 100
# Over thousands of steps any difference grows, until the runs are as unlike as chance makes them.
# On a CPU, four epochs of tiny Shakespeare whose learning rates differed by 1e-5 to 1e-3 ended
# between 5.141 and 5.180, which is 0.8%.
LONG_RUN_BOUND = 0.02
# bf16 rounds by up to 2^-8. A CPU rounds only the inputs of products, and ended within 0.2% of
# fp32. cuDNN also keeps the states and gradients in bf16, so this leaves room beyond a long run's.
BF16_BOUND = 0.03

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


# ---- Correctness


def train(host: Host) -> Result:
    """The default model. Without graphs it would train correctly, but far too slowly."""
    result = host.bench("train", "--seconds=0.3", "--rounds=1")
    summary = f"{result['description']}: {result['step_ms']:.3f} ms a step; {what_ran(result)}"
    return result["graphs"], summary


def epoch(host: Host) -> Result:
    if host.corpus is None:
        raise Skip("it needs --corpus")
    text = host.corpus.read_bytes()
    save_every = max(1, len(text) // CHARACTERS_IN_A_DEFAULT_STEP // 20)

    def command(name: str, device: str) -> list[str]:
        files = [f"--data_file={host.corpus}", f"--output_dir={host.folder / name}"]
        return [host.program, "train", *files, "--num_epochs=1", f"--device={device}", "--json"]

    killed = [*command("killed", host.device), f"--save_every={save_every}"]
    step = host.kill_after_a_save(killed, "killed")
    resumed = checked(killed)
    ours, cpu = json.loads(resumed.stdout), json.loads(checked(command("cpu", "cpu")).stdout)
    if step >= ours["step"]:
        raise Failure("the epoch ended before the run could be killed; give a longer corpus")

    expected = {"a CPU run's": cpu["best_valid_ppl"]}
    if hashlib.sha256(text).hexdigest() == TINY_SHAKESPEARE_SHA256:
        expected["tiny Shakespeare's"] = TINY_SHAKESPEARE_PERPLEXITY
    bound = SHORT_RUN_BOUND if ours["step"] <= SHORT_RUN_STEPS else LONG_RUN_BOUND
    apart = {name: abs(ours["best_valid_ppl"] / value - 1) for name, value in expected.items()}
    figures = " and ".join(f"{name} {expected[name]:.4f} by {apart[name]:.1e}" for name in apart)
    plans = [line.strip() for line in resumed.stderr.splitlines() if "rnn_plans:" in line]
    if not plans:
        raise Failure("the run did not log its rnn_plans")
    return all(share <= bound for share in apart.values()), (
        f"killed after step {step} of {ours['step']} and resumed: validation perplexity"
        f" {ours['best_valid_ppl']:.4f}, off {figures} (bound: {bound:g}); {plans[0]}"
    )


def resume(host: Host) -> Result:
    """Algorithms are chosen by timing, so both runs go on from one checkpoint, which records the
    choice. They do not validate, since that would choose again."""
    flags = [*host.model([]), "--valid_frac=0"]
    checked(host.train("unbroken", *flags, steps=1))
    shutil.copytree(host.folder / "unbroken", host.folder / "killed", symlinks=True)
    checked(host.train("unbroken", *flags))
    command = host.train("killed", *flags, f"--save_every={max(1, host.steps // 20)}")
    step = host.kill_after_a_save(command, "killed")
    if step >= host.steps:
        raise Failure("the run ended before it could be killed; raise --steps")
    checked(command)
    runs = [str(host.folder / name) for name in ("unbroken", "killed")]
    same = run([host.program, "ckpt", "diff", *runs]).returncode == 0
    bits = "the bits of" if same else "other bits than"
    return same, f"killed after step {step}; at step {host.steps} it has {bits} an unbroken run"


def turns(host: Host) -> Result:
    """The sizes are odd, so that nothing is aligned."""
    apart = {}
    for cell in ("rnn", "lstm", "gru", "gru_reset_before"):
        model = [f"--model={cell}", *host.model(["--hidden_size=139", "--batch_size=11"])]
        checked(host.train(f"{cell}-cpu", *model, device="cpu", steps=30))
        checked(host.train(cell, *model, device="cpu", steps=5))
        checked(host.train(cell, *model, steps=25))
        checked(host.train(cell, *model, device="cpu", steps=30))
        apart[cell] = abs(host.perplexity(cell) / host.perplexity(f"{cell}-cpu") - 1)
    figures = ", ".join(f"{cell} {share:.1e}" for cell, share in apart.items())
    summary = f"perplexity off a CPU run's by: {figures} (bound: {SHORT_RUN_BOUND:g})"
    return all(share <= SHORT_RUN_BOUND for share in apart.values()), summary


def bf16(host: Host) -> Result:
    """A layer may choose TF32 under bf16, so cuDNN's bf16 kernels are also asked for by name."""

    def perplexity(precision: str, **environment: str) -> float:
        name = "-".join([precision, *environment.values()])
        checked(host.train(name, *host.model([]), f"--precision={precision}"), **environment)
        return host.perplexity(name)

    exact = perplexity("fp32")
    chosen, standard = perplexity("bf16"), perplexity("bf16", CAIRNN_RNN_ALGORITHM="standard")
    return all(abs(rounded / exact - 1) <= BF16_BOUND for rounded in (chosen, standard)), (
        f"perplexity {exact:.3f} in fp32, {chosen:.3f} in bf16, and {standard:.3f} in bf16 with the"
        f" standard algorithm (bound: {BF16_BOUND:.0%})"
    )


def doctor(host: Host) -> Result:
    """`doctor` itself passes where it finds no GPU."""
    healthy, figures = True, []
    for precision in ("fp32", "tf32", "bf16"):
        done = run([host.program, "doctor", f"--precision={precision}", "--json"])
        if not done.stdout:
            raise failure_of(done)
        found = json.loads(done.stdout)
        gpus = [device for device in found["devices"] if device["name"] != "cpu"]
        if not gpus:
            raise Failure(f"it finds no GPU: {found['cuda']['problem']}")
        faults = [
            f"{device['name']} fails "
            + (device["problem"] or ", ".join(c["name"] for c in device["checks"] if not c["ok"]))
            for device in found["devices"]
            if not device["ok"]
        ]
        if faults:
            healthy = False
            figures.append(f"{precision}: {', '.join(faults)}")
        else:
            shares = [c["error"] / c["limit"] for gpu in gpus for c in gpu["checks"] if c["limit"]]
            figures.append(f"{precision}: at most {max(shares):.2g} of a bound")
    return healthy, "; ".join(figures)


# ---- GoogleTest programs


def run_cases(host: Host, command: list[str], pattern: str) -> list[Any]:
    """Each case's record. A program that fails with no failed case, as in a crash, is a Failure."""
    output = host.folder / "cases.json"
    output.unlink(missing_ok=True)
    # Its progress goes to stderr, and so into the log at once.
    arguments = [*command, f"--gtest_filter={pattern}", f"--gtest_output=json:{output}"]
    done = run(["sh", "-c", 'exec "$@" >&2', "-", *arguments])
    done.args = command
    suites = json.loads(output.read_text(errors="replace"))["testsuites"] if output.exists() else []
    cases = [case for suite in suites for case in suite["testsuite"]]
    if done.returncode != 0 and not any("failures" in case for case in cases):
        raise failure_of(done)
    return cases


def judge_cases(cases: list[Any]) -> Result:
    failed = [case["name"] for case in cases if "failures" in case]
    skipped = [case for case in cases if case["result"] != "COMPLETED" and "failures" not in case]
    passed = len(cases) - len(failed) - len(skipped)
    summary = f"{passed} passed, {len(skipped)} skipped, {len(failed)} failed"
    shares = [(float(c["share_of_bound"]), c["name"]) for c in cases if "share_of_bound" in c]
    if shares:
        summary += "; the largest error is {:.2g} of its bound, in {}".format(*max(shares))
    if failed:
        summary += "; failed: " + ", ".join(failed)
    if plans := Counter(plan for case in cases for plan in case.get("plans", "").split()):
        summary += "; plans checked: " + ", ".join(f"{n} {plan}" for plan, n in plans.items())
    if refusals := [case["refusal"] for case in cases if case.get("refusal")]:
        print(*refusals, sep="\n")
        summary += f"; {len(refusals)} cases had a plan refused, as in: {refusals[0]}"
    # A few cases do not apply to a GPU, or to an older one. Without a GPU nearly all skip.
    return not failed and passed > 4 * len(skipped), summary


def device_tests(host: Host, pattern: str) -> Result:
    return judge_cases(run_cases(host, [host.tests], pattern))


def plugin(host: Host) -> Result:
    """The real plug-in loads even without a driver, and its test then skips."""
    cases = run_cases(host, [host.real_tests], "RealGpu.*")
    library = Path(host.real_tests).parents[2] / "lib/libcairnn_cuda.so"
    linked = checked(["ldd", str(library)]).stdout
    used = ", ".join(re.findall(r"lib(?:cudart|cublas|cudnn|nccl)\.so\S* => (.*) \(", linked))
    passed, summary = judge_cases(cases)
    if host.simulated and cases and not any("failures" in case for case in cases):
        return True, f"the real plug-in loads, with {used}"
    return passed, f"{summary}; it links {used}"


def sanitizer(host: Host, tool: str) -> Result:
    if host.simulated or not shutil.which("compute-sanitizer"):
        raise Skip("it needs compute-sanitizer and a real GPU")
    # Some tests provoke CUDA errors on purpose, and the libraries' kernels take too long to trace.
    command = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    command += ["--kernel-name", "kns=cairnn", "--tool", tool, host.tests]
    kernels = "*Adam*:*Softmax*:*Embedding*:*Table*:*Dropout*:*Vector*:*Tall*:*OneHot*"

    def allocates(tests: list[str]) -> bool:
        try:
            return judge_cases(run_cases(host, tests, "*MemoryIsAligned*"))[0]
        except Failure:
            return False

    # A rented GPU often bars it, and then even a test with no kernel of ours fails under it.
    if not allocates(command) and allocates([host.tests]):
        raise Skip("compute-sanitizer does not work on this host")
    return judge_cases(run_cases(host, command, kernels))


# ---- Speed. These targets are the project's aims, and owe nothing to rounding.


def speed(host: Host, row: str, target: float) -> Result:
    script = str(ROOT / "benchmarks/train_vs_pytorch.py")
    flags = [f"--cairnn={host.program}", f"--device={host.device}", "--seconds=0.7"]
    if host.simulated:
        flags += ["--pytorch-device=cpu", "--threads=1"]
    if host.tiny:
        # On some processors PyTorch has no fp16 LSTM.
        row = "gru,1x8,2x2,bf16" if row.endswith("bf16") else "lstm,1x8,2x2"
    [result] = json_of([sys.executable, script, row, *flags])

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
    if os.environ.get("CAIRNN_RNN_ALGORITHM") == "standard":
        raise Skip("CAIRNN_RNN_ALGORITHM bars all but the standard algorithm")

    def describe(asked: str, result: Any) -> str:
        as_asked = result["graphs"] and all(p["algorithm"] == asked for p in result["rnn_plans"])
        return f"{asked} {result['step_ms']:.3f}" + ("" if as_asked else f" ({what_ran(result)})")

    large = [*host.model([*LARGE_MODEL, "--batch_size=64"]), "--dropout=0.2"]
    models = {
        "tiny" if host.tiny else "default": (
            host.model([]),
            ("standard", "persistent", "persistent_small"),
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
    "save-overhead": save_overhead,
    "save-stall": save_stall,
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
