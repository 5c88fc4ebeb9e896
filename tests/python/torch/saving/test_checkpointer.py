"""A Checkpointer in one process: what it keeps, what it refuses, and its folder as a cairnn run."""

import errno
import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import warnings
from types import SimpleNamespace

import cairnn
import numpy as np
import pytest
import safetensors.torch
import torch
from cairnn.torch import Checkpointer
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def tied_model(width=4):
    model = nn.Sequential(nn.Embedding(6, width), nn.BatchNorm1d(width), nn.Linear(width, 6))
    model[2].weight = model[0].weight
    return model


def trained(model):
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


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
    with Checkpointer(folder, model=tied_model(), scheduler=None) as run:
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


def test_all_generators_go_on_where_they_were(folder):
    own = {"a": torch.Generator(), "b": np.random.default_rng(), "c": np.random.RandomState()}
    own["d"] = random.Random()

    def draws():
        tensors = [torch.randn(()), torch.randn((), generator=own["a"])]
        arrays = [one.standard_normal() for one in (np.random, own["b"], own["c"])]
        return [*map(float, tensors), *arrays, random.gauss(0, 1), own["d"].gauss(0, 1)]

    draws()  # normal deviates come in pairs, so one is now held back
    with Checkpointer(folder, **own) as run:
        run.save(1)
        expected = draws()
        run.restore()
        assert draws() == expected


def test_a_learnable_tensor_in_a_dict_stays_the_optimizers(folder):
    def make(value):
        model, alpha = tied_model(), torch.full((1,), value, requires_grad=True)
        # The second entry starts as the model's own memory, which must not be written through it.
        return model, alpha, {"terms": [SimpleNamespace(alpha=alpha)], "best": model.state_dict()}

    model, _, extra = make(5.0)
    extra["best"] = tied_model().state_dict()
    with Checkpointer(folder, model=model, extra=extra) as run:
        run.save(1)
    new_model, alpha, new_extra = make(0.0)
    with Checkpointer(folder, model=new_model, extra=new_extra) as run:
        run.restore()
    assert new_extra["terms"][0].alpha is alpha and alpha.item() == 5
    torch.testing.assert_close(new_model.state_dict(), model.state_dict())
    torch.testing.assert_close(new_extra["best"], extra["best"])


# ---- Other tools


def test_safetensors_loads_the_model_under_its_own_names(folder):
    model = nn.ModuleDict({"a/b%": tied_model(), "é": nn.Conv2d(2, 2, 2)})
    model.to(memory_format=torch.channels_last)
    with Checkpointer(folder, aliases=dict(model.state_dict()), model=model) as run:
        run.save(1)
    path = folder / "save_model/model-1/model.safetensors"
    other = nn.ModuleDict({"a/b%": tied_model(), "é": nn.Conv2d(2, 2, 2)})
    safetensors.torch.load_model(other, path)
    torch.testing.assert_close(other.state_dict(), model.state_dict())
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["format"] == "pt"
    for source in (folder, path):
        arrays = cairnn.load(source)
        assert all(np.array_equal(arrays[key], one) for key, one in model.state_dict().items())


def test_every_ckpt_command_works_on_the_folder(folder, command, tmp_path):
    things = trained(tied_model())
    with Checkpointer(folder, **things) as run:
        for step in (1, 2):
            nn.init.constant_(things["model"][0].weight, step)
            run.save(step, metric=step)
    listed = json.loads(command("ckpt", "ls", folder, "--json"))
    assert [(one["step"], one["best"]) for one in listed] == [(1, True), (2, False)]
    assert "optimizer/state/0/exp_avg" in command("ckpt", "show", folder)
    assert "2" in command("ckpt", "show", folder, "2.weight")
    command("ckpt", "verify", folder)
    assert "model-2" in command("ckpt", "watch", folder, "--timeout=0")
    command("ckpt", "convert", folder, tmp_path / "all.safetensors")
    command("ckpt", "diff", folder, tmp_path / "all.safetensors")
    command("ckpt", "average", folder, "--last=2", f"--output={tmp_path}/mean")
    other = tied_model()
    other.load_state_dict(cairnn.torch.load(tmp_path / "mean")["model"])
    assert other[2].weight.unique().tolist() == [1.5]
    assert {path.suffix for path in (folder / "save_model/model-2").iterdir()} == {
        ".json",
        ".safetensors",
    }


def test_load_reads_a_run_that_is_locked(folder, assert_same):
    things = trained(tied_model())
    with Checkpointer(folder, **things) as run:
        run.save(1)
        assert_same(cairnn.torch.load(folder), {k: one.state_dict() for k, one in things.items()})


def test_another_kind_of_run_is_refused(run):
    with (
        Checkpointer(run, model=tied_model()) as other,
        pytest.raises(ValueError, match="not saved by"),
    ):
        other.restore()


def test_wrappers_leave_no_mark_on_the_names(folder):
    def make(wrap):
        return wrap(nn.ModuleDict({"part": wrap(tied_model()), "module": nn.Linear(1, 1)}))

    wraps = [
        nn.DataParallel,
        lambda model: model,
        lambda model: torch.compile(model, backend="eager"),
    ]
    plain = make(wraps[1])
    for step, wrap in enumerate([*wraps, wraps[0]]):
        model = make(wrap)
        with Checkpointer(folder, model=model) as run:
            if run.restore() == 0:
                for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
                    ours.data.copy_(theirs)
            run.save(step + 1)
        torch.testing.assert_close(
            dict(cairnn.torch.load(folder)["model"]), dict(plain.state_dict())
        )


# ---- Damage and failures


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

    with Checkpointer(folder, model=tied_model()) as run:
        run.save(1)
        worker = context.Process(target=work, daemon=True)
        worker.start()
        with pytest.raises(BlockingIOError):
            Checkpointer(folder)
    Checkpointer(folder).close()
    ours.send(None)
    worker.join()
    assert worker.exitcode == 0


def untied(model):
    model[2].weight = nn.Parameter(torch.randn(6, 4))
    return model


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (tied_model(), tied_model(5), r"0.weight is float32 \[6, 5\], and was float32 \[6, 4\]"),
        (tied_model(), tied_model().double(), "0.weight is float64"),
        (tied_model(), tied_model().append(nn.Linear(6, 1)), "3.weight was not saved"),
        (tied_model(), tied_model()[:2], "2.weight was saved, and is gone"),
        (untied(tied_model()), tied_model(), "2.weight is tied to 0.weight"),
    ],
)
def test_a_changed_model_is_refused_and_nothing_changes(before, after, cause, folder, steps_in):
    with Checkpointer(folder, extra={"epoch": 3}, **trained(before)) as run:
        run.save(1)
    extra, things = {"epoch": 0}, trained(after)
    expected = [one.clone() for one in after.state_dict().values()]
    with Checkpointer(folder, extra=extra, **things) as run:
        with pytest.raises(ValueError, match=f"`model` does not fit .*model-1: .*{cause}"):
            run.restore()
        torch.testing.assert_close(list(after.state_dict().values()), expected, rtol=0, atol=0)
    assert extra == {"epoch": 0} and steps_in(folder) == [1]


@pytest.mark.parametrize(
    ("choose", "cause"),
    [
        (lambda all: all[:2], r"have \[2\] parameters, and had \[4\]"),
        (
            lambda all: [all[0], all[2], all[1], all[3]],
            "model.1.bias .* where it had model.1.weight",
        ),
    ],
)
def test_an_optimizer_over_other_parameters_is_refused(choose, cause, folder):
    with Checkpointer(folder, **trained(tied_model())) as run:
        run.save(1)
    model = tied_model()
    optimizer = torch.optim.AdamW(choose(list(model.parameters())))
    with (
        Checkpointer(folder, model=model, optimizer=optimizer) as run,
        pytest.raises(ValueError, match=cause),
    ):
        run.restore()


class Growing(nn.Module):
    """Its hook resizes a buffer, as a quantization observer's does."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("seen", torch.rand(size))
        self.lazy, self.note = nn.LazyLinear(2), {"size": (size,)}

    def _load_from_state_dict(self, state, prefix, *rest):
        self.seen.resize_(state[prefix + "seen"].shape)
        super()._load_from_state_dict(state, prefix, *rest)

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state


def test_lazy_modules_load_hooks_and_extra_state_work(folder, assert_same):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Lazy modules")
        models = Growing(7), Growing(0)
    models[0].lazy(torch.ones(3))
    for model in models:
        with Checkpointer(
            folder, model=model, optimizer=torch.optim.SGD(model.parameters())
        ) as run:
            run.restore() or run.save(1)
    assert_same(models[1].state_dict(), models[0].state_dict())


def test_added_and_dropped_objects_get_a_warning_or_if_strict_an_error(folder):
    with Checkpointer(folder, old={"a": 1}) as run:
        run.save(1)
    new = {"b": 2}
    with Checkpointer(folder, new=new) as run:
        with pytest.warns(UserWarning) as caught:
            assert run.restore() == 1
        assert ["no `new`" in str(caught[0].message), "`old`" in str(caught[1].message)] == [
            True
        ] * 2
        with pytest.raises(ValueError, match="strictly.*`new`"):
            run.restore(strict=True)
    assert new == {"b": 2}
    with (
        Checkpointer(folder, model=tied_model()) as run,
        pytest.raises(ValueError, match="no `model`"),
    ):
        run.restore()


def test_another_class_of_optimizer_and_a_parameter_that_is_not_saved_get_warnings(folder):
    model = tied_model()
    parameters = [*model.parameters(), nn.Parameter(torch.ones(7))]
    with Checkpointer(folder, model=model, optimizer=torch.optim.Adam(parameters)) as run:
        with pytest.warns(UserWarning, match=r"`optimizer` trains a parameter \[7\]"):
            run.save(1)
        run.save(2)
    with (
        Checkpointer(folder, model=model, optimizer=torch.optim.RAdam(parameters)) as run,
        pytest.warns(UserWarning, match="`optimizer` is a RAdam, and was a Adam"),
    ):
        run.restore()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"keep": -1}, ValueError, "`keep`"),
        ({"best": "lowest"}, TypeError, "`best`"),
        ({"better": "max"}, ValueError, "`better`"),
        ({"timeout": 0}, ValueError, "`timeout`"),
        ({"epoch": 3}, TypeError, "`epoch` is a int"),
        ({"loader": torch.utils.data.DataLoader([1])}, TypeError, "`loader`.*state_dict"),
        ({"per_rank": ["loadr"], "loader": {}}, ValueError, "loadr"),
        ({"model": tied_model().state_dict()}, TypeError, "that object itself"),
        (
            {"adam": trained(tied_model())["optimizer"].state_dict()},
            TypeError,
            "that object itself",
        ),
        ({"replica-0": {}}, ValueError, "identifier"),
    ],
)
def test_bad_arguments_are_refused_before_any_file_is_made(options, error, cause, folder):
    with pytest.raises(error, match=cause):
        Checkpointer(folder, **options)
    assert not folder.exists()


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
