"""The Python package's checkpoints, with CUDA tensors."""

import importlib
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

from gpu_stages.host import ROOT, Failure, Host, Result, Skip

# About a second, which is far longer than a call that does not wait for the GPU.
BUSY_CYCLES = 2_000_000_000


def import_package(host: Host) -> Any:
    """pip cannot build it without a network, so it is put together from the check's own build."""
    extensions = list(host.build.glob("lib/_core.*.so"))
    if not extensions:
        raise Skip("the Python extension was not built: it needs nanobind, and Python's headers")
    package = shutil.copytree(ROOT / "python/cairnn", host.folder / "site/cairnn")
    shutil.copy(extensions[0], package)
    sys.path.insert(0, str(package.parent))
    return importlib.import_module("cairnn.torch")


def check_resuming(ours: Any, host: Host, device: str) -> None:
    import torch

    def train(seed: int) -> list[Any]:
        torch.manual_seed(seed)
        layers = torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1)
        model = torch.nn.Sequential(*layers).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        carried = {"inputs": torch.randn(64, 8, device=device).T}
        things = {"model": model, "optimizer": optimizer, "carried": carried}
        with ours.Checkpointer(host.folder / "resumed", **things) as run:
            for step in range(run.restore() + 1, 9):
                optimizer.zero_grad()
                model(carried["inputs"].mul_(1.1)).square().mean().backward()
                optimizer.step()
                if step == 4:
                    run.save(step)
        return list(model.parameters())

    if not all(map(torch.equal, train(seed=1), train(seed=2))):
        raise Failure("a resumed run ends with other weights than an unbroken one")


def stall_ms(state: dict[str, Any], save: Callable[[], object], load: Callable[[], Any]) -> float:
    """Saves from a busy side stream, between two changes of the state."""
    import torch

    on_gpu = all(tensor.is_cuda for tensor in state.values())
    for _ in range(3):  # both slots get pinned
        save()
    load()
    if on_gpu:
        torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_gpu else None):
        # PyTorch's first use of a kernel or of memory on a stream may wait for the GPU.
        for tensor in state.values():
            tensor.fill_(0).contiguous()
        if on_gpu:
            torch.cuda._sleep(BUSY_CYCLES)
        for tensor in state.values():
            tensor.fill_(1)
        filled = torch.cuda.current_stream().record_event() if on_gpu else None
        start = time.perf_counter()
        save()
        stall = (time.perf_counter() - start) * 1000
        if filled is not None and filled.query():
            raise Failure(f"a save waited for the GPU, for {stall:.0f} ms")
        for tensor in state.values():
            tensor.fill_(2)
    if not all((tensor == 1).all() for tensor in load().values()):
        raise Failure("the saved values are not those at the call")
    return stall


def torch_saves(host: Host) -> Result:
    ours = import_package(host)
    import torch  # slow to load, and only needed here

    device, side = ("cpu" if host.simulated else host.device), (64 if host.tiny else 4096)
    check_resuming(ours, host, device)
    state = {
        "dense": torch.zeros(3, side, side, device=device),
        "strided": torch.zeros(side, side, device=device).T,
    }
    folder, file = host.folder / "run", host.folder / "state.pt"
    with ours.Checkpointer(folder, state=state) as run:

        def load() -> Any:
            run.wait()
            return ours.load(folder)["state"]

        in_run = stall_ms(state, lambda: run.save(1), load)
    in_file = stall_ms(state, lambda: ours.save(state, file), lambda: ours.load(file, "cpu"))
    return host.timed(
        True,
        f"resumed exactly; {side * side / 65536:.3g} MiB stall the host for {in_run:.1f} ms in a"
        f" Checkpointer, and {in_file:.1f} ms in a .pt file",
    )
