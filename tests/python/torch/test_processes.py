"""Threads, forks, replicas and memory, each in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

START = """
import copy, os, random, sys
import torch
from torch import nn
import cairnn.torch

torch.set_num_threads(2)
torch.manual_seed(0)

def status(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(field))
"""


def start(script, *arguments):
    command = [sys.executable, "-c", START + textwrap.dedent(script), *map(str, arguments)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def finish(*processes):
    try:
        outputs = [each.communicate(timeout=300)[0] for each in processes]
    finally:
        for each in processes:
            each.kill()
    assert [each.returncode for each in processes] == [0] * len(processes)
    return outputs


def test_the_work_is_shared_by_pytorchs_own_threads():
    script = """
    layer, x = cairnn.torch.LSTM(64, 64), torch.randn(30, 16, 64)
    for threads in (1, 3):
        torch.set_num_threads(threads)
        before = status("Threads")
        layer(x)
        assert status("Threads") == before + threads - 1
        # The threads that the layer's call left behind are the ones that PyTorch needs.
        torch.ones(1 << 22).tanh()
        assert status("Threads") == before + threads - 1
    """
    finish(start(script))


def test_forked_workers_do_not_hang():
    script = """
    layer, x = cairnn.torch.GRU(64, 128), torch.randn(100, 8, 64)
    expected = layer(x)[0].detach()

    class Encoded(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return layer(x)[0].detach()

    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(Encoded(), **options)
    torch.testing.assert_close(list(loader), [expected] * 4)

    # Unlike a loader's worker, this child keeps two threads.
    if (child := os.fork()) == 0:
        import signal
        signal.alarm(60)
        os._exit(0 if (layer(x)[0].detach().numpy() == expected.numpy()).all() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert torch.equal(layer(x)[0], expected)
    """
    finish(start(script))


def test_distributed_data_parallel_averages_the_gradients(tmp_path):
    script = """
    rank, store = int(sys.argv[1]), torch.distributed.FileStore(sys.argv[2], 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    stock, x = nn.LSTM(4, 6, 2), torch.randn(3, 5, 8, 4)
    ours = nn.parallel.DistributedDataParallel(cairnn.torch.accelerate(copy.deepcopy(stock)))
    for batch in x:
        stock(batch)[0].mean().backward()
        ours(batch.chunk(2, 1)[rank])[0].mean().backward()
    torch.testing.assert_close(*([each.grad for each in m.parameters()] for m in (ours, stock)))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    """
    finish(*(start(script, rank, tmp_path / "store") for rank in (0, 1)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_memory_stays_flat_and_below_pytorchs_with_changing_shapes(kind):
    script = """
    torch.set_num_threads(1)
    random.seed(0)
    layer = getattr(cairnn.torch if sys.argv[2] == "ours" else nn, sys.argv[1])(8, 32, 2)
    def train(steps, batch):
        layer(torch.randn(steps, batch, 8))[0].sum().backward()
    train(1, 1)
    base = status("VmRSS")
    for count in (100, 0 if sys.argv[2] == "stock" else 10_000):
        train(400, 128)
        for _ in range(count):
            train(round(400 ** random.random()), round(40 ** random.random()))
        print(status("VmHWM") - base)
    """
    ours, stock = (
        [int(word) for word in output.split()]
        for output in finish(start(script, kind, "ours"), start(script, kind, "stock"))
    )
    assert ours[1] <= 1.15 * ours[0]
    assert ours[1] <= stock[1]


def test_a_narrow_layer_needs_no_more_memory_than_pytorchs():
    script = """
    layer = (cairnn.torch if sys.argv[1] == "ours" else nn).RNN(1, 2)
    layer(torch.ones(1, 1, 1))[0].sum().backward()
    base = status("VmRSS")
    layer(torch.ones(1000, 4096, 1))[0].sum().backward()
    print(status("VmHWM") - base)
    """
    ours, stock = map(int, finish(start(script, "ours"), start(script, "stock")))
    assert ours <= stock
