"""The `cairnn` command and `python -m cairnn` behave as the native program."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cairnn
import pytest


@pytest.fixture(params=["script", "module"])
def start(request, script):
    return [script] if request.param == "script" else [sys.executable, "-m", "cairnn"]


@pytest.fixture
def train(fixtures, tmp_path):
    places = ["--data_file", fixtures / "run_v1/corpus.txt", "--output_dir", tmp_path / "output"]
    return ["train", *places, "--device=cpu", "--hidden_size=8", "--batch_size=4"]


def test_bad_input_gives_exit_code_2_and_one_message(start):
    done = subprocess.run([*start, "trian"], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr == 'error: unknown command "trian"; did you mean "train"?\n'


def test_arguments_need_not_be_utf8(command, run):
    renamed = run.rename(run.with_name(os.fsdecode(b"caf\xe9")))
    assert "model-33" in command("ckpt", "ls", renamed)


def test_reader_that_goes_away_ends_it_quietly(start, run):
    words = [*start, "sample", "--init_dir", run, "--length", str(10**12)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal.SIGPIPE


def test_signals_that_python_ignores_are_not_ignored_in_the_program(python):
    # The program soon sets handlers of its own, so another one reports in its place.
    ignored = python("""
        import os
        from cairnn.__main__ import main
        os.execv = lambda *_: os.execve("/bin/grep", ["grep", "SigIgn", "/proc/self/status"], {})
        main()
    """)
    mask = int(ignored.split()[1], 16)
    assert not any(mask >> (number - 1) & 1 for number in (signal.SIGPIPE, signal.SIGXFSZ))


def test_sigterm_ends_training_with_a_checkpoint(start, train, tmp_path):
    words = [*start, *train, "--num_epochs=2000"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        next(line for line in process.stdout if line.startswith(b"epoch"))
        process.terminate()
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert "output/weight" in cairnn.load(tmp_path / "output")


def test_replicas_find_the_plug_in_inside_the_package(command, train, tmp_path, monkeypatch):
    if not Path(cairnn._core.__file__).with_name("lib").joinpath("libcairnn_mpi.so").exists():
        pytest.skip("built without MPI")
    monkeypatch.delenv("CAIRNN_PLUGIN_DIR", raising=False)
    result = json.loads(command(*train, "--replicas=2", "--max_steps=3", "--json"))
    assert result["step"] == 3
    assert (tmp_path / "output/save_model/model-3/replica-1.safetensors").exists()
