"""What the package's tests share. They test the installed package, not the folder python/."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# Only so that a hang ends.
PATIENCE_SECONDS = 120


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).resolve().parents[1] / "fixtures"


@pytest.fixture
def run(fixtures, tmp_path):
    """A copy of a run of two replicas, whose best checkpoint is model-26 and latest model-33."""
    return Path(shutil.copytree(fixtures / "run_v1/run", tmp_path / "run"))


@pytest.fixture(scope="session")
def script():
    """The `cairnn` command that pip installed."""
    return Path(sys.executable).with_name("cairnn")


@pytest.fixture(scope="session")
def command(script):
    """Runs the `cairnn` command, which must succeed, and returns its output."""
    return lambda *words: output_of([script, *words])


@pytest.fixture(scope="session")
def python():
    """Runs code in a new interpreter, which must succeed, and returns its output."""
    return lambda code, *words: output_of([sys.executable, "-c", textwrap.dedent(code), *words])


def output_of(words):
    done = subprocess.run(words, capture_output=True, timeout=PATIENCE_SECONDS, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode(errors="replace")
