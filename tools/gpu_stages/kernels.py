"""The kernels' own checks: `cairnn doctor` and the GoogleTest programs."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from gpu_stages.host import Failure, Host, Result, Skip, checked, failure_of, run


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
    kernels = "*Adam*:*Softmax*:*Embedding*:*Table*:*Dropout*:*Vector*:*Tall*:*OneHot*:*Resident*"

    def allocates(tests: list[str]) -> bool:
        try:
            return judge_cases(run_cases(host, tests, "*MemoryIsAligned*"))[0]
        except Failure:
            return False

    # A rented GPU often bars it, and then even a test with no kernel of ours fails under it.
    if not allocates(command) and allocates([host.tests]):
        raise Skip("compute-sanitizer does not work on this host")
    return judge_cases(run_cases(host, command, kernels))
