"""The path of CUDA tensors, against a simulated stream. tools/gpu_check.sh has the real test."""

import contextlib
import threading
from unittest import mock

import pytest
import torch
from cairnn.torch import Checkpointer, load
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda:1")


class SimulatedGpu(TorchFunctionMode):
    """Its tensors claim to be on a GPU, and a copy from them happens only when it is waited for."""

    def __init__(self, *tensors):
        super().__init__()
        self.addresses = {tensor.data_ptr() for tensor in tensors}
        self.queued, self.pinned, self.waiters = [], {}, []
        self.running = threading.Event()
        self.error = None

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(getattr(function, "__self__", None), "__name__", function.__name__)
        name = name if function.__name__ == "__get__" else function.__name__
        tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
        if any(tensor.data_ptr() in self.addresses for tensor in tensors):
            assert name not in ("cpu", "to", "item", "tolist", "numpy"), "the host would wait"
            if name in ("is_cpu", "is_cuda", "device"):
                return {"is_cpu": False, "is_cuda": True, "device": GPU}[name]
            if name == "copy_":
                place, source = arguments
                end = place.data_ptr() + place.nbytes
                assert options["non_blocking"] and place.is_contiguous()
                assert any(
                    at <= place.data_ptr() and end <= at + n for at, n in self.pinned.items()
                )
                # Later work on the stream comes after the copy.
                return self.queued.append((place, source.detach().clone()))
        return function(*arguments, **(options or {}))

    def record_event(self, event):
        copies, self.queued = self.queued, []

        def synchronize():
            self.waiters.append(threading.get_ident())
            self.running.wait()
            if self.error:
                raise self.error
            for place, values in copies:
                with torch.inference_mode():
                    place.copy_(values)

        return mock.Mock(synchronize=synchronize)

    def cudaHostRegister(self, address, size, flags):
        assert address not in self.pinned
        self.pinned[address] = size
        return 0

    def cudaHostUnregister(self, address):
        del self.pinned[address]

    @contextlib.contextmanager
    def installed(self):
        functions = {"cudart": lambda: self, "current_stream": {GPU: self}.__getitem__}
        stubs = dict.fromkeys(["device", "Event", "check_error"], mock.MagicMock())
        stubs["device"] = contextlib.nullcontext
        with mock.patch.multiple(torch.cuda, **functions, **stubs), self:
            yield


def test_save_returns_before_the_gpu_has_copied_and_the_writer_waits(folder):
    state = {"dense": torch.empty(999), "strided": torch.empty(5, 7).T, "host": torch.empty(3)}
    gpu = SimulatedGpu(state["dense"], state["strided"])
    with Checkpointer(folder, state=state) as run:
        try:
            for step in (1, 2):
                for tensor in state.values():
                    tensor.fill_(step)
                with gpu.installed():
                    run.save(step)
            assert len(gpu.pinned) == 2 and not list(folder.glob("save_model/model-*"))
        finally:
            gpu.running.set()
    assert gpu.pinned == {} and threading.get_ident() not in gpu.waiters
    for step in (1, 2):
        saved = load(folder / f"save_model/model-{step}")["state"]
        assert all(tensor.is_cpu and (tensor == step).all() for tensor in saved.values())


def test_a_copy_that_fails_fails_its_save(folder, steps_in):
    state = {"dense": torch.ones(9)}
    gpu = SimulatedGpu(state["dense"])
    gpu.error = RuntimeError("an illegal memory access")
    gpu.running.set()
    with (
        pytest.raises(RuntimeError, match="step 1 was not saved.*illegal memory"),
        Checkpointer(folder, state=state) as run,
        gpu.installed(),
    ):
        run.save(1)
    assert steps_in(folder) == []
