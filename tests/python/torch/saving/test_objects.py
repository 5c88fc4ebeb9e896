"""A job's objects in a Checkpointer: how they come back, when they are refused, and their names."""

import json
import random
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
    assert "min 2  max 2 " in command("ckpt", "show", folder, "2.weight")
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
        assert "no `new`" in str(caught[0].message) and "`old`" in str(caught[1].message)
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
