"""What goes into a Checkpointer comes back with its type, or is refused by its path."""

import argparse
import collections
import dataclasses
import enum
import inspect
import math
import random
import re
import struct
import types
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import torch
from cairnn.torch import Checkpointer
from torch import nn
from torch.optim import lr_scheduler, swa_utils

TORCH_TYPES = sorted({one for one in vars(torch).values() if isinstance(one, torch.dtype)}, key=str)
WHOLE_BYTE_TYPES = [
    one for one in TORCH_TYPES if not re.search(r"q|bits|int[1-7]$|bool|bcomplex", str(one))
]
NUMPY_TYPES = [
    *"?bBhHiIlLefdFD",
    *(">f4", "M8[ns]", "m8[D]", "U3", "S2"),
    [("a", "i2"), ("b", "f4", (2,))],
]
TEXTS = [
    "",
    "a",
    "a/b",
    "0",
    "type",
    ".x",
    "%2F",
    "__metadata__",
    "é中😀",
    '\0\n"\\',
    "\ud83d\ude00",
]
NAN_WITH_PAYLOAD = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
FLOATS = [0.0, -0.0, 1.0, 0.1, 5e-324, 1e308, math.inf, -math.inf, math.nan, NAN_WITH_PAYLOAD]
INTEGERS = [0, 1, -1, 2**53 + 1, 2**63 - 1, 2**63, -(2**63) - 1, 7**500]


class RandomState:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def shape(self):
        return [self.pick([0, 1, 2, 2, 3, 3, 4]) for _ in range(self.random.randrange(4))]

    def tensor(self):
        dtype, shape = self.pick([*WHOLE_BYTE_TYPES, torch.bool]), self.shape()
        data = torch.tensor([*self.random.randbytes(math.prod(shape) * dtype.itemsize + 16)])
        data = data.to(torch.uint8) % (2 if dtype is torch.bool else 255)
        tensor = data.view(dtype)[: math.prod(shape)].view(shape)
        ways = [lambda t: t, lambda t: t.expand(2, *shape), lambda t: t.conj()]
        if shape:
            ways += [lambda t: t.transpose(0, -1), lambda t: t[..., ::2], lambda t: t[1:]]
        if dtype is torch.float32:
            ways += [nn.Parameter, torch.Tensor.requires_grad_, lambda t: nn.Parameter(t, False)]
        return self.pick(ways)(tensor)

    def array(self):
        dtype, shape = np.dtype(self.pick(NUMPY_TYPES)), self.shape()
        array = np.random.default_rng(self.random.getrandbits(32)).integers(0, 99, shape)
        array = np.asarray(array).astype(dtype)
        read_only = np.broadcast_to(array, shape)
        return self.pick([array, array.T, np.flip(array), read_only, np.resize(array, 1)[0], dtype])

    def key(self):
        plain = self.pick([*TEXTS, *INTEGERS, None, True, 0.5, b"\xff", np.int32(3), torch.half])
        return self.pick([plain, plain, plain, (plain, 1), frozenset([plain])])

    def value(self, depth):
        if depth == 0 or self.random.random() < 0.2:
            others = [None, True, False, range(1, 9, 2), torch.Size([2, 3]), torch.device("cuda:1")]
            others += [
                Path("a b/é"),
                PurePosixPath("/"),
                bytearray(b"\0"),
                np.str_(""),
                np.bytes_(b""),
            ]
            makers = [self.tensor, self.tensor, self.array, self.key]
            makers += [lambda: self.pick(FLOATS), lambda: self.pick(others + TORCH_TYPES[:3])]
            makers += [lambda: complex(self.pick(FLOATS), self.pick(FLOATS))]
            makers += [lambda: self.random.choices(self.pick([FLOATS, INTEGERS]), k=2)]
            makers += [lambda: self.random.randbytes(self.random.randrange(5))]
            return self.pick(makers)()
        items = [self.value(depth - 1) for _ in range(self.random.randrange(6))]
        entries = {self.key(): item for item in items}
        return self.pick(
            [
                *(items, tuple(items), collections.deque(items, self.pick([None, 9]))),
                *(entries, collections.OrderedDict(entries), set(entries), frozenset(entries)),
                collections.defaultdict(self.pick([None, list, int]), entries),
                collections.Counter(entries.keys()),
            ]
        )


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("seed", range(20))
def test_random_nested_state_comes_back_the_same(seed, round_trip, assert_same):
    state = [RandomState(seed * 100 + each).value(4) for each in range(25)]
    assert_same(round_trip(state), state)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_namespaces_huge_integers_and_sparse_tensors(round_trip, assert_same):
    dense = torch.tensor([[0.0, 1, 0, 0], [2, 0, 0, 3]])
    repeated = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (3,), check_invariants=True)
    sparse = [dense.to_sparse(), repeated, dense.to_sparse_csr(), dense.to_sparse_bsc((1, 2))]
    state = [argparse.Namespace(lr=0.1, out=Path("x")), types.SimpleNamespace(a=(1,)), 7**9000]
    got = round_trip([state, sparse])
    assert_same(got, [state, sparse])
    assert [one.is_coalesced() for one in got[1][:2]] == [True, False]


def test_tensors_that_shared_memory_still_do(round_trip, assert_same):
    whole, learned = torch.arange(24.0).view(4, 6), nn.Parameter(torch.ones(2))
    state = [whole[1:3, ::2], whole, whole.T, whole, whole.view(torch.int32)[3], learned, learned]
    state += [whole[0].unfold(0, 3, 1), whole.clone()]
    got = round_trip(state)
    assert got[1] is got[3] and got[5] is got[6]
    for tensors in (state, got):
        tensors[1].mul_(3)
    assert_same(got, state)


def test_the_structure_may_change_between_saves(folder, assert_same):
    state = {}
    for step in range(1, 12):
        with Checkpointer(folder, state=state) as run:
            for _ in range(3):
                state["value"] = RandomState(step).value(3), torch.ones(4**step % 100_000)
                run.save(step)
            expected = dict(state)
            state["stale"] = 1
            assert run.restore() == step
        assert_same(state, expected)


@dataclasses.dataclass
class Config:
    size: int = 1


class Subclass(torch.Tensor):
    pass


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (print, "builtin_function"),
        (Config(), "Config is not plain data"),
        (enum.IntEnum("Mode", "train").train, "Mode"),
        (collections.namedtuple("Pair", "a b")(1, 2), "Pair"),
        (collections.defaultdict(lambda: 1), "default_factory"),
        (np.array([{}]), "object"),
        (np.ma.array([1]), "MaskedArray"),
        (torch.ones(1).as_subclass(Subclass), "Subclass"),
        (torch.ones(1, device="meta"), "meta"),
        ({torch.ones(1): 1}, "as a key"),
        ({print: 1}, "builtin_function"),
        (nn.ReLU(), "keyword of its own"),
        (nn.parameter.UninitializedParameter(), "lazy"),
        (cycle(), "contains itself"),
    ],
)
def test_an_unsupported_value_is_refused_by_its_path(value, cause, folder, steps_in):
    extra = {"deep": [0, {"bad": None}]}
    with Checkpointer(folder, keep=1, extra=extra) as run:
        run.save(1)
        extra["deep"][1]["bad"] = value
        with pytest.raises(TypeError, match=f"extra/deep/1/bad.*{cause}"):
            run.save(2)
    assert steps_in(folder) == [1]


OPTIMIZERS = [
    kind
    for kind in vars(torch.optim).values()
    if inspect.isclass(kind) and torch.optim.Optimizer in kind.__mro__[1:]
]
OPTIONS = {"SGD": {"momentum": 0.9}, "RMSprop": {"centered": True}, "Adam": {"amsgrad": True}}
SCHEDULERS = {
    "LambdaLR": lambda opt: {"lr_lambda": lambda epoch: 0.9**epoch},
    "MultiplicativeLR": lambda opt: {"lr_lambda": lambda epoch: 0.9},
    "StepLR": lambda opt: {"step_size": 2},
    "MultiStepLR": lambda opt: {"milestones": [2, 5, 5]},
    "ConstantLR": lambda opt: {},
    "LinearLR": lambda opt: {},
    "ExponentialLR": lambda opt: {"gamma": 0.9},
    "PolynomialLR": lambda opt: {"total_iters": 9},
    "CosineAnnealingLR": lambda opt: {"T_max": 7},
    "CosineAnnealingWarmRestarts": lambda opt: {"T_0": 2, "T_mult": 2},
    "CyclicLR": lambda opt: {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2},
    "OneCycleLR": lambda opt: {"max_lr": 0.1, "total_steps": 20},
    "ReduceLROnPlateau": lambda opt: {"mode": "max", "patience": 1},
    "SequentialLR": lambda opt: {"schedulers": two_schedulers(opt), "milestones": [2]},
    "ChainedScheduler": lambda opt: {"schedulers": two_schedulers(opt)},
    "SWALR": lambda opt: {"swa_lr": 0.05},
}


def two_schedulers(optimizer):
    return [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [3])]


def assert_resumes(make, step, folder, assert_same):
    """The state comes back equal, and training then goes on as it would have."""
    unbroken, resumed = make(), make()
    with Checkpointer(folder, **unbroken) as run:
        for _ in range(3):
            step(**unbroken)
        run.save(3)
    with Checkpointer(folder, **resumed) as run:
        assert run.restore() == 3
    for _ in range(2):
        for name, thing in unbroken.items():
            assert_same(resumed[name].state_dict(), thing.state_dict(), name)
        for things in (unbroken, resumed) * 3:
            step(**things)


@pytest.mark.parametrize("kind", OPTIMIZERS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_optimizer(kind, dtype, folder, assert_same):
    def make():
        model = nn.Embedding(5, 4, sparse=kind is torch.optim.SparseAdam, dtype=dtype)
        optimizer = kind(model.parameters(), lr=0.01, **OPTIONS.get(kind.__name__, {}))
        return {"model": model, "optimizer": optimizer}

    def step(model, optimizer):
        def closure():
            optimizer.zero_grad()
            loss = model(torch.tensor([0, 3, 3])).sin().square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)

    assert_resumes(make, step, folder, assert_same)


def test_the_lists_here_are_complete():
    assert len(OPTIMIZERS) >= 13
    assert {*lr_scheduler.__all__, "SWALR"} - {"LRScheduler"} == SCHEDULERS.keys()


@pytest.mark.filterwarnings("ignore:.*(epoch parameter|lr_scheduler.step)")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_scheduler(name, folder, assert_same):
    def make():
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        kind = getattr(lr_scheduler, name, swa_utils.SWALR)
        scheduler = kind(optimizer=optimizer, **SCHEDULERS[name](optimizer))
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def step(model, optimizer, scheduler):
        optimizer.zero_grad()
        loss = model(torch.ones(2)).square().sum()
        loss.backward()
        optimizer.step()
        scheduler.step(*([loss.item()] if name == "ReduceLROnPlateau" else []))

    if any(map(inspect.isroutine, make()["scheduler"].state_dict().values())):
        pytest.skip("in this PyTorch its state holds a function")
    assert_resumes(make, step, folder, assert_same)


def test_a_grad_scaler_a_fused_optimizer_and_an_averaged_model(folder, assert_same):
    def make():
        model = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        return {
            "model": model,
            "optimizer": torch.optim.AdamW(model.parameters(), fused=True),
            "scaler": torch.amp.GradScaler("cpu", growth_interval=2),
            "ema": swa_utils.AveragedModel(model),
        }

    def step(model, optimizer, scaler, ema):
        optimizer.zero_grad()
        scaler.scale(model(torch.arange(27.0).view(1, 3, 3, 3)).sin().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        ema.update_parameters(model)

    assert_resumes(make, step, folder, assert_same)
