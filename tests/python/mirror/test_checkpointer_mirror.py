"""How a Checkpointer reports a mirror that it cannot reach."""

import signal
import subprocess
import sys

import cairnn.torch
import pytest


@pytest.fixture
def saved(tmp_path):
    with cairnn.torch.Checkpointer(tmp_path / "run", state={"a": 1}) as run:
        run.save(1)
    return tmp_path / "run"


def test_an_empty_folder_is_no_fresh_start(tmp_path):
    with pytest.raises(OSError, match="cannot be reached"):
        cairnn.torch.Checkpointer(tmp_path / "run", mirror=tmp_path / "far/copy")


@pytest.mark.filterwarnings("ignore:could not update the mirror")
def test_close_raises_and_the_checkpoint_is_kept(saved, tmp_path):
    with pytest.warns(UserWarning, match="going on from step 1"):
        run = cairnn.torch.Checkpointer(saved, mirror=tmp_path / "far/copy", mirror_timeout=0.5)
    run.save(2)
    with pytest.raises(OSError, match="could not save the latest state"):
        run.close()
    with cairnn.torch.Checkpointer(saved) as run:
        assert run.restore() == 2


@pytest.mark.filterwarnings("ignore:.*the mirror")
def test_ctrl_c_ends_the_wait(saved, tmp_path):
    run = cairnn.torch.Checkpointer(saved, mirror=tmp_path / "far/copy", mirror_timeout=1e6)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1)
        with pytest.raises(KeyboardInterrupt):
            run.close()
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_another_jobs_mirror_is_not_taken_over(tmp_path):
    mirror = tmp_path / "copy"
    with cairnn.torch.Checkpointer(tmp_path / "theirs", mirror=mirror, theirs={"a": 1}) as run:
        run.save(5)
    before = {path: path.read_bytes() for path in mirror.rglob("*") if path.is_file()}
    for _ in range(2):
        with cairnn.torch.Checkpointer(tmp_path / "mine", mirror=mirror, mine={}) as run:
            with pytest.raises(ValueError, match="none of this job's objects"):
                run.restore()
            with pytest.raises(ValueError, match="must be restored"):
                run.save(1000)
    assert {path: path.read_bytes() for path in mirror.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(("place", "timeout", "code"), [("copy", 60, 0), ("far/copy", 0.5, 1)])
def test_a_script_that_never_closes_waits_at_exit(saved, tmp_path, place, timeout, code):
    script = (
        "import sys, cairnn.torch\n"
        "_, folder, mirror = sys.argv\n"
        f"run = cairnn.torch.Checkpointer(folder, mirror=mirror, mirror_timeout={timeout})\n"
        "run.save(2)"
    )
    words = [sys.executable, "-c", script, saved, tmp_path / place]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == code, done.stderr
    assert (tmp_path / place / "save_model/model-2/manifest.json").exists() == (code == 0)


@pytest.mark.parametrize(
    "options", [{"mirror": ""}, {"mirror": "s3://bucket"}, {"mirror": "a", "mirror_timeout": 0}]
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match="mirror"):
        cairnn.torch.Checkpointer(tmp_path / "run", **options)
