"""cairnn.load, against what NumPy, PyTorch and TensorFlow read from the same files."""

import errno
import json
import os
import shutil
import struct
import warnings
from pathlib import Path

import cairnn
import numpy as np
import pytest
import torch

FOREIGN = Path(__file__).resolve().parents[1] / "fixtures/foreign"
NARROW_FLOATS = {
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
}


def array_of(dtype, shape, data):
    """`dtype` is as safetensors names it."""
    if dtype in NARROW_FLOATS:
        narrow = torch.frombuffer(bytearray(data), dtype=NARROW_FLOATS[dtype])
        return narrow.float().numpy().reshape(shape)
    code = "?" if dtype == "BOOL" else f"<{dtype[0].lower()}{int(dtype[1:]) // 8}"
    return np.frombuffer(data, code).reshape(shape)


def read_safetensors(path):
    (size,) = struct.unpack_from("<Q", content := path.read_bytes())
    header, data = json.loads(content[8 : 8 + size]), content[8 + size :]
    header.pop("__metadata__", None)
    return {
        name: array_of(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def write_safetensors(path, **tensors):
    """Each tensor is its type, shape and bytes."""
    header, data = {}, b""
    for name, (dtype, shape, own) in tensors.items():
        offsets = [len(data), len(data) + len(own)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += own
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def assert_holds(loaded, expected):
    assert expected
    for name, array in expected.items():
        np.testing.assert_array_equal(loaded[name], array, err_msg=name, strict=True)


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("path", "tensors"),
    [
        pytest.param(record.parent / name, tensors, id=f"{record.parent.name}/{name}")
        for record in sorted(FOREIGN.glob("*/expected.json"))
        for name, tensors in json.loads(record.read_text(encoding="utf-8")).items()
    ],
)
def test_foreign_checkpoint_gives_what_its_framework_reads(path, tensors):
    loaded = cairnn.load(path)
    # The records leave out the random generators' states.
    unrecorded = {name for name in loaded if name.startswith(("rng_state/", "random_states_0/"))}
    assert loaded.keys() - unrecorded == tensors.keys()
    for name, (dtype, shape, digits) in tensors.items():
        assert_holds(loaded, {name: array_of(dtype, shape, bytes.fromhex(digits))})


@pytest.mark.filterwarnings("error")
def test_run_gives_its_latest_checkpoint(run):
    loaded = cairnn.load(str(run))
    latest = run / "save_model/model-33"
    assert_holds(loaded, read_safetensors(latest / "model.safetensors"))
    assert_holds(loaded, read_safetensors(latest / "optimizer.safetensors"))
    averages = read_safetensors(latest / "ema.safetensors")
    assert_holds(loaded, {f"{name}/.average": array for name, array in averages.items()})


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_value_of_a_narrow_float_becomes_the_same_float32(dtype, tmp_path):
    every = np.arange(1 << 16, dtype="<u2") if dtype == "BF16" else np.arange(256, dtype="u1")
    tensor = (dtype, [every.size], every.tobytes())
    loaded = cairnn.load(write_safetensors(tmp_path / "narrow.safetensors", w=tensor))
    assert_holds(loaded, {"w": array_of(*tensor)})


def test_empty_and_scalar_arrays_keep_their_shapes_and_can_be_written(tmp_path):
    arrays = {"empty": np.zeros((0, 3), "f4"), "scalar": np.array(7), "plain": np.ones(3)}
    np.savez(tmp_path / "shapes.npz", **arrays)
    loaded = cairnn.load(tmp_path / "shapes.npz")
    assert_holds(loaded, arrays)
    assert all(array.flags.writeable for array in loaded.values())


def test_tied_weights_are_one_array_under_both_names(fixtures):
    loaded = cairnn.load(fixtures / "import/pytorch_weights/tied.safetensors")
    assert loaded["output.weight"] is loaded["embedding.weight"]


def test_path_need_not_be_utf8(run):
    expected = cairnn.load(run)
    renamed = run.rename(run.with_name(os.fsdecode(b"caf\xe9")))
    assert_holds(cairnn.load(renamed), expected)
    with pytest.raises(FileNotFoundError, match=r"caf\\xe9/absent"):
        cairnn.load(renamed / "absent")


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("arrays/unsupported.npz", ["complex", "dates", "objects", "records", "strings"]),
        ("arrays/unsupported.pt", ["masked", "meta", "csr", "sparse", "four_bits"]),
        ("tensorflow/types/model", ["text", "word"]),
    ],
)
def test_tensors_that_are_left_out_are_named_in_warnings_at_the_callers_line(path, names):
    with pytest.warns(UserWarning, match="left out") as caught:
        loaded = cairnn.load(FOREIGN / path)
    said = " ".join(str(warning.message) for warning in caught)
    assert [name for name in names if f'"{name}"' not in said or name in loaded] == []
    assert {warning.filename for warning in caught} == {__file__}


def test_type_narrower_than_a_byte_is_left_out_with_a_warning(tmp_path):
    path = write_safetensors(tmp_path / "f4.safetensors", a=("F4", [2], b"x"), b=("U8", [1], b"y"))
    with pytest.warns(UserWarning, match='left out "a".*F4'):
        assert list(cairnn.load(path)) == ["b"]


def test_filter_turns_a_warning_into_an_exception():
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="left out"):
        warnings.simplefilter("error")
        cairnn.load(FOREIGN / "arrays/unsupported.npz")


@pytest.mark.parametrize("part", ["model", "replica-1"])
def test_damaged_checkpoint_is_refused_by_name_and_passed_over_in_a_run(run, part):
    flip_last_byte(run / f"save_model/model-33/{part}.safetensors")
    with pytest.raises(cairnn.DamagedError, match=f"{part}.safetensors"):
        cairnn.load(run / "save_model/model-33")
    with pytest.warns(UserWarning, match="model-33"):
        loaded = cairnn.load(run)
    assert_holds(loaded, read_safetensors(run / "best_model/model-26/model.safetensors"))


def test_foreign_checksum_is_verified(tmp_path):
    folder = shutil.copytree(FOREIGN / "tensorflow/tiles", tmp_path / "tiles")
    flip_last_byte(next(folder.glob("*.data-*")))
    with pytest.raises(cairnn.DamagedError):
        cairnn.load(folder / "model")


def test_absent_checkpoint_is_file_not_found(tmp_path):
    for path in (tmp_path, tmp_path / "absent.pt", ""):
        with pytest.raises(FileNotFoundError) as caught:
            cairnn.load(path)
        assert caught.value.errno == errno.ENOENT


def test_refusal_by_the_system_is_an_os_error_with_its_number(tmp_path):
    (tmp_path / "loop.pt").symlink_to("loop.pt")
    with pytest.raises(OSError, match="loop.pt") as caught:
        cairnn.load(tmp_path / "loop.pt")
    assert caught.value.errno == errno.ELOOP


@pytest.mark.parametrize(
    ("path", "error"), [(None, TypeError), (3, TypeError), ("a\0", ValueError)]
)
def test_bad_path_is_refused(path, error):
    with pytest.raises(error):
        cairnn.load(path)
