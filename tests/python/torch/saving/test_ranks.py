"""Three ranks over gloo. Whatever fails on one of them, all raise and none hangs."""

import contextlib
import errno
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import cairnn
import pytest
import torch
import torch.distributed as dist
from cairnn.torch import Checkpointer
from torch import nn

RANKS = 3
CASES = {}


def case(function):
    """It runs on each rank, with a folder that only rank 0 may touch."""
    CASES[function.__name__] = function
    return function


@contextlib.contextmanager
def warned(*expected):
    """Each of the Checkpointer's warnings has the corresponding text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(one.message) for one in caught if one.filename == __file__]
    assert len(messages) == len(expected), messages
    assert all(text in message for text, message in zip(expected, messages, strict=True)), messages


class Faulty:
    def __init__(self, on_save=None, on_load=None):
        self.on_save, self.on_load = on_save, on_load

    def state_dict(self):
        return self.on_save() if self.on_save else {}

    def load_state_dict(self, state):
        return self.on_load and self.on_load()


@case
def each_rank_gets_its_own_state_and_rank_0s_shared_state(rank, folder):
    def make(number):
        own = {"state": torch.full((2, number + 1), number).T, "none": torch.ones(0), 1: (number,)}
        return {"shared": {"flags": torch.tensor([number == 0])}, "own": own}

    things = make(rank)
    torch.manual_seed(rank)
    with (
        warned("`shared` differs") if rank == 0 else warned(),
        Checkpointer(folder, per_rank="own", **things) as run,
    ):
        run.save(1)
        run.save(2)
    expected, things = torch.rand(3), make(9)
    with warned(), Checkpointer(folder, per_rank="own", **things) as run:
        assert run.restore(strict=True) == 2
    torch.testing.assert_close(things, {"shared": make(0)["shared"], "own": make(rank)["own"]})
    assert torch.equal(torch.rand(3), expected)
    assert folder.exists() == (rank == 0)


@case
def shared_state_that_comes_to_differ_gets_one_warning(rank, folder):
    progress = {"seen": 0, "tags": {"a", "b"}}
    with Checkpointer(folder, progress=progress) as run:
        for step, warnings_of_rank_0 in enumerate([(), ["`progress` differs"], ()]):
            with warned(*(() if rank else warnings_of_rank_0)):
                run.save(step)
            progress["seen"] += rank


@case
def a_data_parallel_job_resumes_exactly(rank, folder):
    def train():
        torch.manual_seed(rank)
        layers = nn.Sequential(nn.Linear(9, 99), nn.BatchNorm1d(99), nn.Dropout(), nn.Linear(99, 9))
        model = nn.parallel.DistributedDataParallel(layers, find_unused_parameters=True)
        optimizer = torch.optim.AdamW(model.parameters())
        with warned(), Checkpointer(folder, model=model, optimizer=optimizer) as run:
            for step in range(run.restore() + 1, 7):
                optimizer.zero_grad()
                model(torch.randn(4, 9)).square().mean().backward()
                optimizer.step()
                if step == 3:
                    run.save(step)
        return model.state_dict(), optimizer.state_dict()["state"]

    torch.testing.assert_close(train(), train(), rtol=0, atol=0)


@case
def a_damaged_replica_gets_the_backup_restore_or_if_strict_the_checkpoint_before(rank, folder):
    own = {}
    with Checkpointer(folder, per_rank=["own"], own=own) as run:
        for step in (1, 2):
            own["step"] = step
            run.save(step)
        run.wait()
        if rank == 0:
            os.truncate(folder / "save_model/model-2/replica-1.safetensors", 99)
        own["step"] = 0
        with warned("replica-1.safetensors has 99 bytes") if rank == 1 else warned():
            assert (run.restore(), own["step"]) == (2, 0 if rank == 1 else 2)
        with warned("model-2 is damaged") if rank == 0 else warned():
            assert (run.restore(strict=True), own["step"]) == (1, 1)


@case
def an_unsupported_value_on_one_rank(rank, folder):
    own = {"bad": print if rank == 2 else 0}
    with Checkpointer(folder, per_rank=["own"], own=own) as run:
        with pytest.raises(TypeError, match="replica-2/own/bad"):
            run.save(1)
        assert run.restore() == 0
        own.clear()
        run.save(2)
        assert run.restore() == 2


@case
def an_object_that_raises_on_one_rank(rank, folder):
    class PrivateError(ArithmeticError):
        def __init__(self, cause, unpicklable):
            super().__init__(cause)

    def fail():
        if rank == 1:
            raise PrivateError("no luck", None)
        return {}

    thing = Faulty(on_save=fail, on_load=fail)
    with Checkpointer(folder, thing=thing) as run:
        with pytest.raises(ArithmeticError, match="^no luck" if rank == 1 else "rank 1 .*no luck"):
            run.save(1)
        thing.on_save = None
        run.save(1)
        with pytest.raises(ArithmeticError, match="no luck"):
            run.restore()


@case
def a_full_disk_a_second_writer_and_damage(rank, folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (
        pytest.raises(OSError, match="step 2 was not saved") as caught,
        Checkpointer(folder, state={"big": torch.ones(1 << 19)}) as run,
    ):
        with pytest.raises(BlockingIOError):
            Checkpointer(folder)
        run.save(1)
        run.wait()
        if rank == 0:
            os.remove(folder / "save_model/model-1/torch.json")
        with pytest.raises(cairnn.DamagedError):
            run.restore()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        run.save(2)
    assert caught.value.errno == errno.EFBIG


@case
def ranks_that_disagree(rank, folder):
    with pytest.raises(ValueError, match="`keep`"):
        Checkpointer(folder, keep=1 - rank)
    with Checkpointer(folder) as run:
        with pytest.raises(ValueError, match="rank 0 saves step 0, and rank 1 step 1"):
            run.save(rank)
        with pytest.raises(RuntimeError, match="the same calls"):
            run.save(1) if rank else run.wait()
    with (
        Checkpointer(folder, model=nn.Linear(1, 1 + rank)) as run,
        pytest.raises(ValueError, match="`model` has other tensors on rank 1"),
    ):
        run.save(1)


@case
def a_changed_model_on_one_rank(rank, folder):
    with Checkpointer(folder, model=nn.LayerNorm(2)) as run:
        run.save(1)
    with (
        Checkpointer(folder, model=nn.LayerNorm(3 if rank == 2 else 2)) as run,
        pytest.raises(ValueError, match="`model` does not fit"),
    ):
        run.restore()


@case
def sharded_state_is_refused_by_name(rank, folder):
    from torch.distributed._tensor import Shard, distribute_tensor, init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.optim import ZeroRedundancyOptimizer

    mesh, cpu = init_device_mesh("cpu", (RANKS,)), torch.device("cpu")
    tensors = {"w": distribute_tensor(torch.ones(6), mesh, [Shard(0)])}
    sharded = {"tensors": tensors}
    sharded["zero"] = ZeroRedundancyOptimizer(nn.Linear(6, 6).parameters(), torch.optim.Adam)
    for originals in (False, True):
        model = FullyShardedDataParallel(nn.Linear(6, 6), device_id=cpu, use_orig_params=originals)
        sharded |= {"model": model, f"adam_{originals}": torch.optim.Adam(model.parameters())}
    for name, thing in sharded.items():
        with (
            Checkpointer(folder, **{name: thing}) as run,
            pytest.raises(TypeError, match=f"cannot save {name}.*sharded"),
        ):
            run.save(1)


@case
def a_rank_that_leaves_its_block_by_an_exception_and_lives_on(rank, folder):
    with pytest.raises(KeyError if rank == 1 else RuntimeError), Checkpointer(folder) as run:
        run.save(1)
        if rank == 1:
            raise KeyError
        run.save(2)
    dist.barrier()
    with Checkpointer(folder) as run:
        assert run.restore() == 1


@case
def a_rank_that_hangs(rank, folder):
    thing = Faulty(on_save=dist.barrier if rank == 1 else None)
    with (
        Checkpointer(folder, thing=thing, timeout=5) as run,
        pytest.raises(RuntimeError, match="timed out"),
    ):
        run.save(1)
    if rank != 1:
        dist.barrier()


def killed_inside(call, victim):
    def dies(rank, folder):
        thing = Faulty()
        with (
            pytest.raises(RuntimeError, match="another rank"),
            Checkpointer(folder, thing=thing) as run,
        ):
            run.save(1)
            run.wait()
            if rank == victim:
                setattr(thing, f"on_{call}", lambda: os.kill(os.getpid(), signal.SIGKILL))
            run.save(2) if call == "save" else run.restore()
        if rank == 0:
            assert sorted(os.listdir(folder / "save_model")) == ["checkpoint", "model-1"]

    CASES[f"rank_{victim}_is_killed_in_a_{call}"] = dies


for call, victim in [("save", 0), ("save", 2), ("load", 1)]:
    killed_inside(call, victim)


def be_rank(name, rank, top):
    torch.set_num_threads(1)
    store = dist.FileStore(str(top / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    try:
        CASES[name](rank, top / f"run-{rank}")
        if "killed" not in name:
            dist.barrier()
    except BaseException:
        (top / f"failure-{rank}").write_text(traceback.format_exc())
    os._exit(0)


def main(top):
    """The ranks are forked from this process, since each would take seconds to import PyTorch."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for name in CASES:
        (top / name).mkdir()
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=be_rank, args=(name, rank, top / name)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for rank, process in enumerate(ranks):
            process.join(60)
            if process.exitcode != (-signal.SIGKILL if name.startswith(f"rank_{rank}_") else 0):
                (top / name / f"failure-{rank}").write_text(f"exit code {process.exitcode}")
            process.kill()
        (top / name / "ran").touch()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    top = tmp_path_factory.mktemp("ranks")
    subprocess.run([sys.executable, __file__, top], check=True)
    return top


@pytest.mark.parametrize("name", CASES)
def test_three_ranks(name, outcomes):
    failures = [f"{path.name}: {path.read_text()}" for path in (outcomes / name).glob("failure-*")]
    assert not failures, "\n".join(failures)
    assert (outcomes / name / "ran").exists()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
