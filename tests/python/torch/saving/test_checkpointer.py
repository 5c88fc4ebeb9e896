"""A Checkpointer's calls and its folder, in one process: what stays, also when things fail."""

import errno
import multiprocessing
import os
import signal
import sys
import threading

import cairnn
import numpy as np
import pytest
import torch
from cairnn.torch import Checkpointer
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save_steps(folder, metrics, **options):
    """The state of each step is filled with its number."""
    state = {}
    with Checkpointer(folder, state=state, **options) as run:
        for step, metric in enumerate(metrics, run.restore() + 1):
            state["filled"] = torch.full((100,), step)
            run.save(step, metric)


def restored(folder, **options):
    state = {}
    with Checkpointer(folder, state=state) as run:
        step = run.restore(**options)
    assert state["filled"].tolist() == [step] * 100
    return step


@pytest.mark.parametrize(
    ("metrics", "options", "latest", "best"),
    [
        ([3, 1, 2, 4, 5], {"keep": 2}, [4, 5], [2]),
        ([2, 6, 4], {"keep": 1, "best": 2, "better": "higher"}, [3], [2, 3]),
        (
            [float("nan"), np.float32(3), torch.ones(1, requires_grad=True), None],
            {},
            [1, 2, 3, 4],
            [3],
        ),
    ],
)
def test_it_keeps_the_latest_and_the_best(metrics, options, latest, best, folder, steps_in):
    save_steps(folder, metrics, **options)
    assert (steps_in(folder), steps_in(folder, "best_model")) == (latest, best)
    assert restored(folder) == latest[-1]
    assert restored(folder, best=True) == best[0]


def test_a_run_goes_on_from_its_best_after_a_rewind(folder, steps_in):
    save_steps(folder, [2, 1, 3, 4, 5], keep=1)
    with Checkpointer(folder, keep=1, state={}) as run:
        step = run.restore(best=True)
        run.save(step + 1)
        with pytest.raises(ValueError, match="step 3 was not saved.*rewind"):
            run.wait()
        run.rewind(step)
        run.save(3, keep_forever=True)
        run.save(4)
    assert steps_in(folder) == [3, 4]


def test_a_job_that_forgets_to_restore_overwrites_nothing(folder):
    save_steps(folder, [2, 1, 3])
    with pytest.raises(ValueError, match="already has step 3"), Checkpointer(folder) as run:
        run.save(2, metric=9)
    assert restored(folder, best=True) == 2


def test_a_fresh_folder_gives_0_and_has_no_best(folder):
    with Checkpointer(folder, model=nn.Linear(4, 6), scheduler=None) as run:
        assert run.restore() == 0
        with pytest.raises(FileNotFoundError, match="no best"):
            run.restore(best=True)


def test_the_saved_values_are_those_at_the_call(folder):
    dense, strided = torch.empty(9_000_000), torch.empty(600, 600).T
    state = {"dense": dense, "strided": strided, "array": np.empty(999), "list": [0]}
    with Checkpointer(folder, keep=0, state=state) as run:
        for step in (1, 2, 3, 4, -1):
            for value in state.values():
                value[:] = [step] if isinstance(value, list) else step
            if step > 0:
                run.save(step)
    for step in (1, 2, 3, 4):
        saved = cairnn.torch.load(folder / f"save_model/model-{step}")["state"]
        assert all((np.asarray(value) == step).all() for value in saved.values())


def test_another_kind_of_run_is_refused(run):
    with (
        Checkpointer(run, model=nn.Linear(4, 6)) as other,
        pytest.raises(ValueError, match="not saved by"),
    ):
        other.restore()


@pytest.mark.parametrize(
    "name",
    [
        "manifest.json",
        "model.safetensors",
        "state.safetensors",
        "sole-replica.safetensors",
        "torch.json",
    ],
)
def test_a_flipped_bit_gives_a_warning_and_the_checkpoint_before(name, folder, flip):
    save_steps(folder, [3, 2, 1])
    flip(folder / "save_model/model-3" / name, offset=-9)
    with pytest.warns(UserWarning, match=f"model-3 is damaged.*{name}") as caught:
        assert restored(folder) == 2
    assert caught[0].filename == __file__
    assert restored(folder, best=True) == 2


def test_a_run_with_only_damage_does_not_start_anew(folder, flip):
    save_steps(folder, [None])
    flip(folder / "save_model/model-1/state.safetensors")
    with pytest.raises(cairnn.DamagedError, match="every checkpoint"):
        restored(folder)


def test_a_full_disk_is_raised_once_and_the_older_checkpoints_stay(folder, steps_in, disk_of):
    state = {"big": torch.ones(1 << 20)}
    with Checkpointer(folder, keep=1, state=state) as run:
        run.save(1)
        run.wait()
        with disk_of(1 << 20):
            run.save(2)
            with pytest.raises(OSError, match="step 2 was not saved.*state.safetensors") as caught:
                run.wait()
            assert caught.value.errno == errno.EFBIG
            run.wait()
            assert steps_in(folder) == [1]
            run.save(3)
            for thread in threading.enumerate():
                if thread.name == "cairnn-save":
                    thread.join()
        with pytest.raises(OSError, match="step 3 was not saved"):
            run.save(4)
    assert steps_in(folder) == [4]
    with (
        pytest.raises(OSError, match="step 5"),
        disk_of(1 << 20),
        Checkpointer(folder, state=state) as run,
    ):
        run.save(5)


def test_a_second_writer_is_refused(folder, steps_in):
    with Checkpointer(folder) as run:
        run.save(1)
        with pytest.raises(BlockingIOError, match="another process is writing"):
            Checkpointer(folder)
        run.save(2)
    assert steps_in(folder) == [1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_neither_keeps_the_lock_nor_saves(folder):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work():
        with pytest.raises(RuntimeError, match="only by the process"):
            run.save(2)
        run.close()
        theirs.recv()

    with Checkpointer(folder, model=nn.Linear(4, 6)) as run:
        run.save(1)
        worker = context.Process(target=work, daemon=True)
        worker.start()
        with pytest.raises(BlockingIOError):
            Checkpointer(folder)
    Checkpointer(folder).close()
    ours.send(None)
    worker.join()
    assert worker.exitcode == 0


def test_bad_calls_are_refused(folder):
    with Checkpointer(folder) as run:
        for arguments in [(-1,), (1.5,), (1, "0.3"), (1, torch.ones(2))]:
            with pytest.raises((ValueError, TypeError), match="`step`|`metric`"):
                run.save(*arguments)
        with pytest.raises(ValueError, match="stop_signals"):
            run.should_stop()
    run.close()
    with pytest.raises(ValueError, match="closed"):
        run.save(1)


def test_should_stop_reports_a_signal_and_closing_gives_it_back(folder):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
    try:
        with Checkpointer(folder, stop_signals=[signal.SIGUSR1]) as run:
            assert not run.should_stop()
            os.kill(os.getpid(), signal.SIGUSR1)
            assert run.should_stop() and run.should_stop()
        assert heard == []
        with Checkpointer(folder, stop_signals=[signal.SIGUSR1]):
            os.kill(os.getpid(), signal.SIGUSR1)
            assert heard == []
        assert heard == [1]
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("kind", ["run", "file"])
def test_the_copy_and_the_write_hold_no_gil(kind, folder, tmp_path):
    """Threads never switch by time here, so the other one runs only when the GIL is given up."""
    state, turns, done = {"big": torch.ones(1 << 24)}, [], threading.Event()

    def watch(main):
        while not done.wait(0.0002):
            frame = sys._current_frames()[main]
            turns.append(frame.f_code.co_name)

    interval, watcher = (
        sys.getswitchinterval(),
        threading.Thread(target=watch, args=[threading.get_ident()]),
    )
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        with Checkpointer(folder, keep=1, state=state) as run:
            for step in range(4):
                run.save(step) if kind == "run" else cairnn.torch.save(state, tmp_path / "a.pt")
            cairnn.torch.load(tmp_path / "a.pt") if kind == "file" else run.wait()
    finally:
        done.set()
        watcher.join()
        sys.setswitchinterval(interval)
    assert {"write" if kind == "run" else "save", "settle"} <= set(turns)
