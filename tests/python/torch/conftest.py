from contextlib import contextmanager
from unittest import mock

import pytest
import torch


@pytest.fixture(autouse=True)
def same_start():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def kernels_only():
    """A block in which the parent classes and the plain loop fail, so results are the kernels'."""

    @contextmanager
    def block():
        refuse = mock.Mock(side_effect=AssertionError("cairnn's kernels did not run this"))
        with (
            mock.patch.object(torch.nn.LSTM, "forward", refuse),
            mock.patch.object(torch.nn.GRU, "forward", refuse),
            mock.patch.object(torch.nn.RNN, "forward", refuse),
            mock.patch("cairnn.torch._stepwise.run", refuse),
        ):
            yield

    return block
