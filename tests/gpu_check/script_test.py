"""tools/gpu_check.sh, in a checkout of its own, with stand-ins for CMake and for its stages."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import unittest

from scratch import ROOT, ScratchTest

sys.path.append(str(ROOT / "tools"))
from gpu_runs import CHECKS  # noqa: E402

TOOLS = """awk bash cat date dirname env fold grep gzip head mkdir mktemp mv nproc paste realpath rm
    sed sh sleep tail tar timeout uname"""
# Each runs the file named for its job, if the test has written one.
CMAKE = """
case $1 in -S) job=configure ;; --build) job=build ;; *) exit ;; esac
printf '%s\\n' "$@"
[[ ! -f $STAND_INS/$job ]] || source "$STAND_INS/$job"
"""
PYTHON = """
if [[ $1 == -c ]]; then
  [[ $2 != *'import nvidia'* ]] || echo '/site packages/nvidia'
  [[ $2 != *'import nanobind'* ]] || echo '/site packages/nanobind'
  exit
fi
printf '%s\\n' "$@" "result of $3, algorithm ${CAIRNN_RNN_ALGORITHM:-unset}"
[[ ! -f $STAND_INS/$3 ]] || source "$STAND_INS/$3"
"""
# It holds the pipe open, so the reader sees its end only when all of the stage has ended.
HANG = 'exec 3>"$STAND_INS/pipe"; (trap "" TERM; echo $BASHPID >&3; exec sleep 900) & wait'


class Script(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        self.checkout, self.results = self.folder / "check out", self.folder / "the results"
        (self.checkout / "tools").mkdir(parents=True)
        for name in ("gpu_check.sh", "common.sh"):
            shutil.copy(ROOT / "tools" / name, self.checkout / "tools")
        # The path has no git, ninja or nvidia-smi.
        self.program("bin/cmake", CMAKE)
        for tool in TOOLS.split():
            (self.folder / "bin" / tool).symlink_to(str(shutil.which(tool)))
        for name in ("tmp", "stand-ins"):
            (self.folder / name).mkdir()
        self.environment = {
            "PATH": str(self.folder / "bin"),
            "PYTHON": str(self.program("python", PYTHON)),
            "STAND_INS": str(self.folder / "stand-ins"),
            "TMPDIR": str(self.folder / "tmp"),
            "CUDA_HOME": str(self.folder / "no toolkit"),
        }

    def stand_in(self, job: str, script: str) -> None:
        self.write(f"stand-ins/{job}", script)

    def start(self, *arguments: str, **environment: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.checkout / "tools/gpu_check.sh", *arguments, self.results.name],
            cwd=self.folder,
            env=self.environment | environment,
            stdout=subprocess.DEVNULL,
            # A test run in the background inherits an ignored SIGINT, which bash cannot trap.
            preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in (1, 2)],
        )

    def check(self, *arguments: str, **environment: str) -> int:
        status = self.start(*arguments, **environment).wait()
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])
        return status

    def report(self) -> str:
        self.assertEqual(sorted(os.listdir(self.results)), ["logs.tar.gz", "report.md"])
        return (self.results / "report.md").read_text()

    def outcomes(self) -> dict[str, str]:
        return dict(re.findall(r"^\| (\S+) \| ([^|]+) \| \d+ \|", self.report(), re.MULTILINE))

    def log(self, name: str) -> list[str]:
        with tarfile.open(self.results / "logs.tar.gz") as archive:
            file = archive.extractfile(f"logs/{name}.log")
            assert file is not None
            return file.read().decode().splitlines()

    def test_a_healthy_host_passes_every_check_with_training_first(self) -> None:
        corpus = self.write("a corpus")
        self.assertEqual(self.check("--corpus=a corpus"), 0)
        self.assertEqual(self.outcomes(), dict.fromkeys(["configure", "build", *CHECKS], "passed"))
        self.assertEqual(list(self.outcomes())[2:4], ["train", "epoch"])
        self.assertIn("**Passed**.", self.report())
        self.assertNotIn("simulat", self.report())
        self.assertIn(str(corpus), self.log("epoch"))
        self.assertIn("-DCUBLAS_ROOT=/site packages/nvidia", self.log("configure"))

    def test_the_extension_is_built_unless_python_cannot_be_configured(self) -> None:
        self.assertEqual(self.check("--only=build"), 0)
        self.assertIn("_core", self.log("build"))
        self.stand_in("configure", "[[ $* != *PYTHON=ON* ]] || { echo 'no headers'; exit 1; }")
        self.assertEqual(self.check("--only=build"), 0)
        self.assertNotIn("_core", self.log("build"))
        self.assertIn("no headers", self.log("configure-python"))

    def test_a_failed_stage_is_named_and_later_ones_run(self) -> None:
        self.stand_in("epoch", "echo 'a | b'; exit 1")
        self.assertEqual(self.check("--only=epoch", "--only", "nccl"), 1)
        self.assertEqual(
            list(self.outcomes().items())[2:], [("epoch", "FAILED"), ("nccl", "passed")]
        )
        self.assertIn("**FAILED**: epoch.", self.report())
        self.assertIn("| a \\| b |", self.report())

    def test_a_skip_is_told_and_fails_a_stage_that_was_asked_for(self) -> None:
        self.stand_in("scaling", "exit 77")
        self.assertEqual(self.check(), 0)
        self.assertIn("Skipped: scaling.", self.report())
        self.assertEqual(self.check("--only=scaling"), 1)
        self.assertEqual(self.outcomes()["scaling"], "NOT RUN")

    def test_the_standard_algorithm_takes_over_only_if_it_helps(self) -> None:
        self.stand_in("train", "exit 1")
        self.assertEqual(self.check("--only=train", "--only=nccl"), 1)
        self.assertIn("result of nccl, algorithm unset", self.report())
        self.stand_in("train", "[[ ${CAIRNN_RNN_ALGORITHM:-} == standard ]]")
        self.assertEqual(self.check("--only=train", "--only=nccl"), 1)
        self.assertIn("result of nccl, algorithm standard", self.report())

    def test_a_rehearsal_builds_both_back_ends_and_says_simulated(self) -> None:
        self.assertEqual(self.check("--simulated", "--only=train"), 0)
        self.assertIn("# cairnn on a simulated GPU", self.report())
        self.assertLessEqual({"cairnn_plugins", "cairnn-sim", "sim_test"}, set(self.log("build")))
        self.assertIn(str(self.checkout / "build-gpu/build/bin/cairnn-sim"), self.log("train"))

    def test_a_failed_build_shows_its_first_error_and_leaves_no_older_program(self) -> None:
        self.write("check out/build-gpu/build/CMakeCache.txt", self.cache_of(self.checkout))
        older = self.write("check out/build-gpu/build/bin/cairnn")
        self.stand_in("build", "printf '%s\\n' 'a.cu:1: error: first' '' 'make: stopped'; exit 2")
        self.assertEqual(self.check("--only=nccl"), 1)
        self.assertRegex(self.report(), r"build \| FAILED .* error: first")
        self.assertIn("nccl", self.outcomes())
        self.assertFalse(older.exists())

    def test_a_build_that_is_killed_for_memory_is_tried_again(self) -> None:
        self.stand_in("build", 'rm "$STAND_INS/build"; echo Killed; exit 2')
        self.assertEqual(self.check("--only=build"), 0)
        self.assertEqual(self.outcomes()["build"], "passed")
        self.assertIn("Killed", self.log("build-out-of-memory"))

    def cache_of(self, checkout: object) -> str:
        return f"CMAKE_HOME_DIRECTORY:INTERNAL={checkout}\n"

    def test_a_build_is_kept_unless_it_is_another_checkouts(self) -> None:
        for checkout, kept in ((self.checkout, True), ("/elsewhere", False)):
            cache = self.write("check out/build-gpu/build/CMakeCache.txt", self.cache_of(checkout))
            self.assertEqual(self.check("--only=build"), 0)
            self.assertEqual(cache.exists(), kept)

    def test_a_configuration_without_cuda_fails_with_its_reason(self) -> None:
        self.stand_in("configure", "echo '-- No CUDA back end: found no NCCL'; echo '-- done'")
        self.assertEqual(self.check("--only=build"), 1)
        self.assertRegex(self.report(), r"configure \| FAILED .* found no NCCL")

    def test_a_host_without_cmake_or_python_gets_a_report(self) -> None:
        (self.folder / "bin/cmake").unlink()
        self.assertEqual(self.check("--only=train", PYTHON="absent"), 1)
        self.assertEqual(set(self.outcomes().values()), {"FAILED"})
        self.assertRegex(self.report(), r"configure .*cmake.*No such file")

    def test_stages_that_get_no_time_fail(self) -> None:
        self.assertEqual(self.check(CAIRNN_CHECK_SECONDS="0"), 1)
        self.assertEqual(self.outcomes(), dict.fromkeys(["configure", *CHECKS], "NOT RUN"))

    def test_a_hang_ends_at_the_time_limit(self) -> None:
        self.stand_in("configure", "sleep 900")
        self.assertEqual(self.check("--only=nccl", CAIRNN_CHECK_SECONDS="2"), 1)
        # On a slow machine the time is up before it starts.
        self.assertIn(self.outcomes()["configure"], ("OUT OF TIME", "NOT RUN"))
        self.assertEqual(self.outcomes()["nccl"], "NOT RUN")

    def test_a_signal_ends_all_of_the_stage_and_the_report_is_current_throughout(self) -> None:
        self.stand_in("epoch", HANG)
        os.mkfifo(self.folder / "stand-ins/pipe")
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            with self.subTest(number.name), self.start() as script:
                with (self.folder / "stand-ins/pipe").open() as pipe:
                    pipe.readline()
                    self.assertRegex(self.report(), r"NOT FINISHED.* during epoch")
                    self.assertEqual(self.outcomes()["train"], "passed")
                    script.send_signal(number)
                    self.assertEqual(pipe.read(), "")
                self.assertEqual(script.wait(), 128 + number)
                self.assertIn(f"it got {number.name}, during epoch", self.report())
                self.assertIn("epoch", self.log("epoch"))

    def test_bad_usage_is_refused(self) -> None:
        for arguments in (["--only=nothing"], ["--corpus=absent"], ["--fast"], ["two folders"]):
            self.assertEqual(self.check(*arguments), 2, arguments)
        self.assertEqual(self.check(CAIRNN_CHECK_SECONDS="10m"), 2)


if __name__ == "__main__":
    unittest.main()
