"""What an earlier release stored still restores."""

import random
import runpy
import shutil

import numpy as np
import pytest
import torch
from cairnn.torch import Checkpointer


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def test_a_run_of_version_1(fixtures, folder, assert_same):
    made = runpy.run_path(str(fixtures / "torch_run_v1/generate.py"))
    shutil.copytree(fixtures / "torch_run_v1/run", folder)
    things, expected = made["objects"](0, filled=False), made["objects"](0, filled=True)
    with Checkpointer(folder, per_rank=["own"], **things) as run, pytest.warns(match="by 2 ranks"):
        assert run.restore() == 7
    drawn = draws()
    made["seed"](0)
    assert drawn == draws()
    assert_same([things["values"], things["own"]], [expected["values"], expected["own"]])
    assert_same(things["model"].state_dict(), expected["model"].state_dict())
    assert_same(*(each["optimizer"].state_dict()["state"] for each in (things, expected)))
    assert things["optimizer"].param_groups[0]["momentum"] == 0.5
