"""cairnn.torch.save and load, against torch.save, torch.load and Python's zipfile."""

import concurrent.futures
import errno
import io
import multiprocessing
import os
import pickle
import zipfile

import cairnn
import numpy as np
import pytest
import torch
from cairnn.torch import load, save
from torch import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last é.pt"


def varied_state():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    whole = torch.arange(12.0).view(3, 4)
    others = [torch.ones(3).to(kind) for kind in (torch.bfloat16, torch.bool, torch.float8_e5m2)]
    others += [torch.ones(0, 2), torch.ones(2, dtype=torch.complex128).conj(), whole.to_sparse()]
    return {"model": model.state_dict(), "views": [whole, whole.T[1:]], 7: (others, None, "é")}


@pytest.mark.filterwarnings("ignore:.*sparse")
@pytest.mark.parametrize("options", [{"weights_only": True}, {"weights_only": True, "mmap": True}])
def test_torch_load_gets_what_torch_save_would_have_given(options, path, tmp_path, assert_same):
    state = varied_state()
    done = save(state, path)
    assert isinstance(done, concurrent.futures.Future) and done.result() is None
    torch.save(state, tmp_path / "stock.pt")
    got = torch.load(str(path), **options)
    assert_same(got, torch.load(tmp_path / "stock.pt", weights_only=True))
    assert_same(load(tmp_path / "stock.pt", "cpu", weights_only=True), got)
    whole, view = got["views"]
    assert whole.untyped_storage().data_ptr() == view.untyped_storage().data_ptr()
    assert whole.data_ptr() % 64 == 0
    assert sorted(os.listdir(tmp_path)) == [path.name, "stock.pt"]


def test_any_pickled_object_and_other_readers(path, command):
    model = nn.Linear(2, 2)
    save([model, np.arange(3)], path, pickle_protocol=4)
    got, array = load(path, weights_only=False)
    assert torch.equal(got.weight, model.weight) and array.tolist() == [0, 1, 2]
    save(model.state_dict(), path).result()
    assert zipfile.ZipFile(path).testzip() is None
    assert np.array_equal(cairnn.load(path)["bias"], model.bias.detach())
    command("ckpt", "verify", path)


def test_more_entries_than_a_plain_zip_can_count(path):
    save([torch.tensor(number) for number in range(66_000)], path).result()
    with zipfile.ZipFile(path) as archive:
        assert archive.read("archive/data/65999") == (65_999).to_bytes(8, "little")
    assert torch._C.PyTorchFileReader(str(path)).has_record("data/65999")


def test_saves_hold_the_values_at_the_call_and_happen_in_order(path, tmp_path):
    tensor, futures = torch.empty(1 << 22), []
    for step in range(6):
        futures.append(save(tensor.fill_(step), path if step % 2 else tmp_path / f"{step}.pt"))
        tensor.fill_(-1)
    assert load(path).unique().tolist() == [5]
    assert all(future.done() for future in futures)
    assert [torch.load(tmp_path / f"{step}.pt").unique().item() for step in (0, 2, 4)] == [0, 2, 4]


@pytest.mark.parametrize("writer", [save, torch.save])
def test_no_flipped_bit_and_no_cut_gives_other_values(writer, path, assert_same):
    state = {"a": torch.arange(4.0), "n": 5}
    writer(state, path)
    load(path)
    whole, damaged = path.read_bytes(), 0
    flips = (
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in range(8)
    )
    for contents in (*flips, *(whole[:size] for size in range(len(whole)))):
        path.write_bytes(contents)
        try:
            assert_same(load(path, weights_only=True), state)
        except cairnn.DamagedError:
            damaged += 1
        except (
            RuntimeError,
            pickle.UnpicklingError,
        ):  # PyTorch minds a few fields that zipfile does not
            pass
    assert damaged > 3 * len(whole)


def test_files_without_checksums_still_load(path):
    torch.save([torch.ones(1)], path, _use_new_zipfile_serialization=False)
    assert load(path, weights_only=False) == [1]
    if hasattr(torch.serialization, "set_crc32_options"):
        torch.serialization.set_crc32_options(False)
        torch.save([torch.ones(1)], path)
        torch.serialization.set_crc32_options(True)
        assert load(path) == [1]


def test_a_failure_is_raised_once_and_the_older_file_stays(path, tmp_path, disk_of):
    save("old", path).result()
    with disk_of(1 << 20):
        failed = save(torch.ones(1 << 20), path)
        assert failed.exception().errno == errno.EFBIG
        with pytest.raises(OSError, match="last é.pt was not saved"):
            save("other", tmp_path / "other.pt")
        assert (load(path), load(tmp_path / "other.pt")) == ("old", "other")
        save(torch.ones(1 << 20), path)
        with pytest.raises(OSError, match="too large"):
            load(path)
        with pytest.raises(OSError, match="too large"):
            save(torch.ones(1 << 20), path).result()
    assert load(path) == "old"
    assert sorted(os.listdir(tmp_path)) == [path.name, "other.pt"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_whose_last_save_fails_exits_with_1(tmp_path):
    fork = multiprocessing.get_context("fork").Process
    child = fork(target=save, args=(1, tmp_path / "absent/a.pt"))
    child.start()
    child.join()
    assert child.exitcode == 1


def test_a_private_file_stays_private(path):
    path.touch(0o600)
    save(1, path).result()
    assert path.stat().st_mode & 0o777 == 0o600


def test_bad_paths_and_values_are_refused(path, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent is not a folder"):
        save(1, tmp_path / "absent/a.pt").result()
    with pytest.raises(IsADirectoryError):
        save(1, tmp_path).result()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        save(1, tmp_path / "pipe")
    with pytest.raises(TypeError, match="BytesIO"):
        save(1, io.BytesIO())
    with pytest.raises(TypeError, match="pickle"):
        save((one for one in ()), path)
    with pytest.raises(FileNotFoundError):
        load(path)
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_link_is_followed_and_a_relative_path_is_fixed_at_the_call(path, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(path)
    monkeypatch.chdir(tmp_path)
    save(torch.ones(1 << 22), "link")
    monkeypatch.chdir("/")
    assert len(load(path)) == 1 << 22 and (tmp_path / "link").is_symlink()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes_that_save_to_one_path_never_leave_it_torn(path, tmp_path):
    def work(number):
        for _ in range(20):
            save(torch.from_numpy(np.full(1 << 17, number)), path)
            assert len(set(load(path).numpy()[::999])) == 1
        save(number, tmp_path / f"{number}.pt")

    save(0, path)
    workers = [
        multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in (1, 2, 3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    load(path)
    assert sorted(os.listdir(tmp_path)) == ["1.pt", "2.pt", "3.pt", path.name]
