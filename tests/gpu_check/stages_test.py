"""How tools/gpu_runs.py judges what stand-ins for cairnn and the test programs tell it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import unittest
from typing import Any

from scratch import ROOT, ScratchTest

PASSED = {"name": "Good", "result": "COMPLETED"}
SKIPPED = {"name": "Absent", "result": "SKIPPED"}
FAILED = {"name": "Bad", "result": "COMPLETED", "failures": [{"failure": "wrong"}]}
BENCH = {
    "description": "a GPU",
    "step_ms": 1,
    "graphs": True,
    "rnn_plans": [{"algorithm": "persistent", "precision": "tf32"}],
}
# A first run on the GPU saves and hangs; a second one, like one on the CPU, ends the epoch.
TRAIN = """
[[ $1 != ckpt ]] || { echo '[{"step": 5}]'; exit; }
saved=${3#--output_dir=}/save_model/model-5 perplexity=6
if [[ $* == *--device=cuda* ]]; then
  [[ -d $saved ]] || { mkdir -p "$saved"; exec sleep 900; }
  echo 'rnn_plans: standard; graphs: true' >&2
  perplexity=$PERPLEXITY
fi
echo '{"step": '$STEPS', "best_valid_ppl": '$perplexity'}'
"""
# Each algorithm takes the times in the variable of its name in turn. It runs from graphs unless it
# is UNCAPTURED, and INSTEAD runs in its place if "cell:algorithm" matches REPLACED.
TIMED = """
ran=$CAIRNN_RNN_ALGORITHM graphs=true
asked=${4#--model=}:$ran
echo >>"$0.$asked"
times=(${!ran})
time=${times[$(wc -l <"$0.$asked") % ${#times[@]}]}
[[ $ran != "${UNCAPTURED:-}" ]] || graphs=false
if [[ $asked == ${REPLACED:-} ]]; then ran=$INSTEAD; echo "${WARNING:-}" >&2; fi
echo '{"description": "a GPU, '${CHIP:-sm_90}'", "graphs": '$graphs', "step_ms": '$time',
  "rnn_plans": [{"algorithm": "'$ran'", "precision": "fp32"}]}'
"""


class Stages(ScratchTest):
    def expect(self, status: int, text: str, *arguments: str, **environment: str) -> None:
        # In a checkout of its own, it finds a stand-in for the benchmark.
        script = self.write("tools/gpu_runs.py", (ROOT / "tools/gpu_runs.py").read_text())
        shutil.copytree(ROOT / "tools/gpu_stages", script.parent / "gpu_stages", dirs_exist_ok=True)
        command = [sys.executable, str(script), *arguments]
        command += [f"--program={self.folder}/bin/cairnn", f"--build={self.folder}"]
        environment["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        self.assertIn(text, done.stdout.splitlines()[-1])

    def cairnn_says(self, answer: Any) -> None:
        self.program("bin/cairnn", f"echo {shlex.quote(json.dumps(answer))}")

    def cases(self, cases: list[Any], status: int = 0) -> None:
        text = shlex.quote(json.dumps({"testsuites": [{"testsuite": cases}]}))
        self.program("tests/bin/gpu_test", f'echo {text} >"${{2#*json:}}"; exit {status}')

    def test_training_shows_what_ran_and_needs_graphs(self) -> None:
        self.cairnn_says(BENCH)
        self.expect(0, "graphs: true, rnn_plans: persistent tf32", "train")
        self.cairnn_says(BENCH | {"graphs": False})
        self.expect(1, "graphs: false", "train")

    def test_a_program_that_fails_or_is_missing_is_reported_with_its_cause(self) -> None:
        self.expect(1, "No such file", "train")
        self.program("bin/cairnn", "echo 'error: no NVIDIA driver' >&2; exit 1")
        self.expect(1, "cairnn bench exited with 1: error: no NVIDIA driver", "train")
        self.expect(1, "cairnn train exited with 1: error: no", "epoch", f"--corpus={__file__}")

    def test_an_epoch_must_end_near_a_cpu_runs_and_nearer_if_it_is_short(self) -> None:
        self.program("bin/cairnn", TRAIN)
        epoch = ["epoch", f"--corpus={self.write('corpus', 'text')}"]
        self.expect(0, "step 5 of 90", *epoch, STEPS="90", PERPLEXITY="6.005")
        self.expect(1, "perplexity 6.0100", *epoch, STEPS="90", PERPLEXITY="6.01")
        self.expect(0, "rnn_plans: standard", *epoch, STEPS="5000", PERPLEXITY="6.01")
        self.expect(1, "perplexity 6.3000", *epoch, STEPS="5000", PERPLEXITY="6.3")
        self.expect(1, "perplexity nan", *epoch, STEPS="5000", PERPLEXITY="NaN")
        self.expect(1, "before the run could be killed", *epoch, STEPS="5", PERPLEXITY="6")

    def test_doctor_does_not_pass_without_a_gpu(self) -> None:
        self.cairnn_says({"devices": [{"name": "cpu", "ok": True}], "cuda": {"problem": "none"}})
        self.expect(1, "finds no GPU", "doctor")

    def test_doctor_names_the_part_that_is_wrong(self) -> None:
        checks = [{"name": "lstm", "ok": False}, {"name": "gru", "ok": True}]
        gpu = {"name": "cuda:0", "ok": False, "problem": None, "checks": checks}
        self.cairnn_says({"devices": [gpu]})
        self.expect(1, "fp32: cuda:0 fails lstm;", "doctor")

    def test_device_tests_do_not_pass_by_skipping(self) -> None:
        for cases in ([], [SKIPPED], [PASSED, SKIPPED, SKIPPED]):
            self.cases(cases)
            self.expect(1, "0 failed", "device-tests")
        self.cases([PASSED] * 9 + [SKIPPED])
        self.expect(0, "9 passed, 1 skipped", "device-tests")

    def test_device_tests_name_the_failures_and_the_closest_call(self) -> None:
        self.cases([PASSED | {"share_of_bound": "9e-2"}, FAILED | {"share_of_bound": "1.5"}], 1)
        self.expect(1, "1.5 of its bound, in Bad; failed: Bad", "device-tests")

    def test_device_tests_say_which_algorithms_they_reached(self) -> None:
        both = PASSED | {"plans": "standard persistent ", "refusal": ""}
        self.cases([both, PASSED | {"plans": "standard ", "refusal": "too odd"}])
        shown = "2 standard, 1 persistent; 1 cases had a plan refused, as in: too odd"
        self.expect(0, shown, "device-tests")

    def test_a_time_is_not_put_down_to_an_algorithm_that_did_not_run(self) -> None:
        self.cairnn_says(BENCH)
        shown = "persistent 1.000, wavefront 1.000 (graphs: true, rnn_plans: persistent tf32)"
        self.expect(0, shown, "algorithms")
        self.expect(77, "bars all but", "algorithms", CAIRNN_RNN_ALGORITHM="standard")

    def expect_resident(self, status: int, text: str, **changes: str) -> None:
        self.program("bin/cairnn", TIMED)
        self.write("benchmarks/train_vs_pytorch.py", """print('[{"ratio": 2.5}]')""")
        times = dict(resident="1", stepwise="5.1", standard="4", persistent="2")
        self.expect(status, text, "resident", **times | {"persistent_small": "1"} | changes)

    def test_resident_kernels_must_beat_stepwise_and_be_level_with_cudnns_median(self) -> None:
        shown = "1.000 times the speed of cuDNN's fastest, persistent_small (target: 1.0), and 2.50"
        self.expect_resident(0, shown, persistent_small="0.5 1 3")
        self.expect_resident(1, "0.990 times", persistent="0.5 0.99 3")
        self.expect_resident(1, "layer_norm_lstm 4.90", stepwise="4.9")

    def test_resident_kernels_are_compared_with_what_really_ran_and_from_graphs(self) -> None:
        fallen_back = dict(REPLACED="lstm:persistent*", INSTEAD="standard")
        self.expect_resident(0, "fastest, standard", **fallen_back)
        for algorithm in ("resident", "stepwise", "persistent"):
            self.expect_resident(1, f"not run as {algorithm} from graphs", UNCAPTURED=algorithm)

    def test_a_resident_cell_is_left_out_only_where_it_is_known_not_to_fit(self) -> None:
        refused = dict(REPLACED="*lstm:resident", INSTEAD="stepwise", WARNING="they do not fit")
        self.expect_resident(1, "lstm did not run as resident", **refused)
        refused["CHIP"] = "sm_75"
        self.expect_resident(0, "no room for it; gru_reset_before 5.10", **refused)
        self.expect_resident(1, "gru_reset_before 4.90", **refused, stepwise="4.9")
        self.expect_resident(1, "lstm did not run", **refused | {"WARNING": "wrong results"})
        self.expect_resident(1, "before did not run", **refused | {"REPLACED": "*:resident"})

    def test_a_crash_after_the_last_case_fails(self) -> None:
        self.cases([PASSED], 139)
        self.expect(1, "exited with 139", "device-tests")

    def test_a_barred_sanitizer_is_skipped_and_its_findings_are_not(self) -> None:
        self.cases([PASSED])
        self.program("bin/compute-sanitizer", "echo 'Device not supported'; exit 1")
        self.expect(77, "does not work on this host", "memcheck")
        finds = '"${@: -3}"; [[ $* != *Adam* ]] || { echo "ERROR SUMMARY: 1 error"; exit 1; }'
        self.program("bin/compute-sanitizer", finds)
        self.expect(1, "1 error", "memcheck")
        self.program("bin/compute-sanitizer", '"${@: -3}"')
        self.expect(0, "1 passed", "memcheck")

    def test_speed_is_judged_against_pytorch_as_it_comes_and_shows_a_failed_peer(self) -> None:
        contenders = [
            {"name": "cairnn", "chars_per_second": 9000, "error": None, **BENCH},
            {"name": "graphs", "chars_per_second": None, "error": "no capture"},
        ]
        shown = "cairnn 9,000 (graphs: true, rnn_plans: persistent tf32); graphs failed: no capture"
        for ratio, status in ((3.1, 0), (2.9, 1), (None, 1)):
            answer = json.dumps([{"row": "LSTM", "ratio": ratio, "contenders": contenders}])
            self.write("benchmarks/train_vs_pytorch.py", f"print({answer!r})")
            self.expect(status, shown, "speed-default")

    def test_a_target_of_speed_is_judged_except_in_a_rehearsal(self) -> None:
        for percent, status in ((0.9, 0), (1.1, 1)):
            self.cairnn_says(
                dict.fromkeys(["background", "blocking"], {"overhead_percent": percent})
            )
            self.expect(status, f"+{percent}% time", "save-overhead")
        self.expect(77, "not judged", "save-overhead", "--simulated")


if __name__ == "__main__":
    unittest.main()
