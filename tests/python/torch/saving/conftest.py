import contextlib
import ctypes
import resource
import struct
from collections import defaultdict, deque

import cairnn.torch
import numpy as np
import pytest
import torch


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def steps_in():
    def steps(folder, kind="save_model"):
        names = (path.name.removeprefix("model-") for path in (folder / kind).glob("model-*"))
        return sorted(int(name) for name in names if name.isdigit())

    return steps


@pytest.fixture
def flip():
    """Flips one bit of a file, by default in its last byte."""

    def flip_bit(path, offset=-1, bit=0):
        data = bytearray(path.read_bytes())
        data[offset] ^= 1 << bit
        path.write_bytes(data)

    return flip_bit


@pytest.fixture
def disk_of():
    """A block in which no file can grow past a size, which fails writes as a full disk does."""

    @contextlib.contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def round_trip(folder):
    def saved_and_restored(value):
        with cairnn.torch.Checkpointer(folder, keep=1, state={"value": value}) as run:
            run.save(1)
        state = {}
        with cairnn.torch.Checkpointer(folder, keep=1, state=state) as run:
            assert run.restore() == 1
        return state["value"]

    return saved_and_restored


@pytest.fixture(scope="session")
def assert_same():
    """Asserts equal types and bits, all the way down."""
    return same


def bits(tensor):
    dense = (
        tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    )
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def same(got, expected, path="state"):
    assert type(got) is type(expected), path
    if isinstance(expected, torch.Tensor):
        for fact in ("dtype", "shape", "layout", "device", "requires_grad"):
            assert getattr(got, fact) == getattr(expected, fact), f"{path}.{fact}"
        if expected.layout is not torch.strided:
            return same(got.to_dense().detach(), expected.to_dense().detach(), path)
        assert bits(got) == bits(expected), path
        if expected.numel() and not expected.is_contiguous() and not expected.is_conj():
            assert got.stride() == expected.stride(), path
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        assert got.tobytes() == expected.tobytes(), path
    elif isinstance(expected, dict):
        same(list(got), list(expected), f"{path}.keys")
        same(list(got.values()), list(expected.values()), path)
        assert getattr(got, "__dict__", None) == getattr(expected, "__dict__", None), path
        if isinstance(expected, defaultdict):
            assert got.default_factory is expected.default_factory, path
    elif isinstance(expected, list | tuple | deque):
        assert len(got) == len(expected), path
        assert getattr(got, "maxlen", None) == getattr(expected, "maxlen", None), path
        for index, pair in enumerate(zip(got, expected, strict=True)):
            same(*pair, f"{path}[{index}]")
    elif isinstance(expected, set | frozenset):
        assert sorted(map(repr, got)) == sorted(map(repr, expected)), path
    elif isinstance(expected, float | complex):
        packed = [struct.pack("dd", one.real, one.imag) for one in (got, expected)]
        assert packed[0] == packed[1], path
    else:
        assert got == expected, path
