"""cairnn's model and update from PyTorch's stock modules, as train_vs_pytorch.py times them."""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn
from torch.nn import functional

SYMBOLS = 65
STEPS_IN_A_BURST = 16


@dataclass(frozen=True)
class Row:
    cell: str
    layers: int
    units: int
    batch: int
    unrollings: int
    mode: str
    subwords: int = 0  # if any, they replace the one-hot characters, and are embedded `units` wide

    @property
    def symbols(self) -> int:
        return self.subwords or SYMBOLS

    @property
    def operations_a_token(self) -> int:
        """Of the matrix products, but for that of a one-hot input, which cairnn looks up."""
        gates = {"rnn": 1, "lstm": 4, "gru": 3}[self.cell]
        matrices = 2 * self.layers - (0 if self.subwords else 1)
        weights = self.units * (matrices * gates * self.units + self.symbols)
        return weights * (2 if self.mode == "sample" else 6)

    def __str__(self) -> str:
        model = f"{self.cell.upper()} {self.layers}x{self.units}"
        if self.subwords:
            model += f", {self.subwords:,} subwords"
        if self.mode == "sample":
            return f"{model}, sampling"
        return f"{model}, {self.batch} x {self.unrollings}, {self.mode}"


@dataclass(frozen=True)
class Style:
    """A way to run PyTorch. As it comes, it lets cuDNN use TF32, and cuBLAS not."""

    strict: bool = False
    autocast: torch.dtype | None = None
    graphs: bool = False


class PyTorchPeer:
    def __init__(self, row: Row, device: str, style: Style) -> None:
        self.row, self.device, self.style = row, torch.device(device), style
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)
        if style.strict:
            torch.backends.cudnn.allow_tf32 = False
        cell = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[row.cell]
        self.embedding = nn.Embedding(row.subwords, row.units).to(device) if row.subwords else None
        self.rnn = cell(row.units if row.subwords else SYMBOLS, row.units, row.layers).to(device)
        self.output = nn.Linear(row.units, row.symbols).to(device)
        self.parameters = [*self.rnn.parameters(), *self.output.parameters()]
        if self.embedding is not None:
            self.parameters.append(self.embedding.weight)
        # Only a fused Adam skips an overflowed step without asking the host, as a capture needs.
        capturable = {"capturable": True, "fused": True} if style.graphs else {}
        self.optimizer = torch.optim.Adam(self.parameters, lr=0.002, **capturable)
        self.scaler = torch.amp.GradScaler(
            self.device.type, enabled=style.autocast == torch.float16
        )
        shape = (64, row.unrollings + 1, row.batch)
        self.batches = torch.randint(row.symbols, shape, device=device)
        self.last_sampled = self.batches[0, :1, :1]
        self.state: Any = None
        self.steps = 0

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids) if self.embedding else functional.one_hot(ids, SYMBOLS).float()
        y, state = self.rnn(x, self.state)
        self.state = tuple(s.detach() for s in state) if self.row.cell == "lstm" else state.detach()
        return self.output(y).flatten(0, 1)

    def train_on(self, batch: torch.Tensor) -> None:
        dtype = self.style.autocast
        with torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            loss = functional.cross_entropy(self.logits(batch[:-1]), batch[1:].flatten())
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters, 5.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def next_batch(self) -> torch.Tensor:
        self.steps += 1
        return self.batches[self.steps % len(self.batches)]

    def train_step(self) -> None:
        self.train_on(self.next_batch())

    def sample_step(self) -> None:
        with torch.inference_mode():
            self.last_sampled = torch.multinomial(self.logits(self.last_sampled).softmax(1), 1)
            self.last_sampled.item()

    def chars_per_second(self, seconds: float) -> float:
        if self.row.mode == "sample":
            return self.rate(self.sample_step, seconds)
        before = self.output.bias.detach().clone()
        rate = self.rate(self.train_step, seconds)
        if torch.equal(self.output.bias, before) or not self.output.bias.isfinite().all():
            raise RuntimeError("its steps do not train the model")
        return rate * self.row.batch * self.row.unrollings

    def rate(self, step: Callable[[], None], seconds: float) -> float:
        self.steps_within(step, seconds / 4)  # warms caches and wakes threads
        start = time.perf_counter()
        return self.steps_within(step, seconds) / (time.perf_counter() - start)

    def steps_within(self, step: Callable[[], None], seconds: float) -> int:
        on_gpu, bursts = self.device.type == "cuda", []
        steps, end = 0, time.perf_counter() + seconds
        while steps == 0 or time.perf_counter() < end:
            step()
            steps += 1
            # The host could queue minutes of graphs. It waits a burst behind, so no GPU idles.
            if on_gpu and steps % STEPS_IN_A_BURST == 0:
                bursts.append(torch.cuda.current_stream().record_event())
                if len(bursts) > 1:
                    bursts.pop(0).synchronize()
        if on_gpu:
            torch.cuda.synchronize(self.device)
        return steps


class GraphedPeer(PyTorchPeer):
    """Replays the whole step, as in "Whole-network capture" of PyTorch's CUDA notes."""

    def __init__(self, row: Row, device: str, style: Style) -> None:
        if torch.device(device).type != "cuda":
            raise RuntimeError(f"CUDA graphs need a GPU, and PyTorch is on {device}")
        super().__init__(row, device, style)
        self.batch = self.batches[0].clone()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.train_on(self.batch)
        torch.cuda.current_stream().wait_stream(side)
        self.optimizer.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.train_in_place()

    def train_in_place(self) -> None:
        """A graph reads fixed addresses, so the new state goes where the old one was."""
        carried = self.state
        self.train_on(self.batch)
        lstm = self.row.cell == "lstm"
        for old, new in zip(carried, self.state, strict=True) if lstm else [(carried, self.state)]:
            old.copy_(new)
        self.state = carried

    def train_step(self) -> None:
        self.batch.copy_(self.next_batch())
        self.graph.replay()


class PeerProcess:
    """A peer in a process of its own: TF32 is a global setting, and a failed capture can leave CUDA
    unusable. It is forked, so the caller must not have run anything in PyTorch."""

    def __init__(self, row: Row, device: str, style: Style, threads: int) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=self.serve, args=(theirs, row, device, style, threads), daemon=True
        )
        self.process.start()
        theirs.close()

    def serve(self, pipe: Connection, row: Row, device: str, style: Style, threads: int) -> None:
        self.pipe.close()
        try:
            torch.set_num_threads(threads)
            peer = (GraphedPeer if style.graphs else PyTorchPeer)(row, device, style)
            pipe.send(0.0)
            while True:
                pipe.send(peer.chars_per_second(pipe.recv()))
        except EOFError:
            pass
        except Exception as error:
            # A failed capture raises twice, and the first error is the cause.
            cause = error.__context__ or error
            pipe.send(f"{type(cause).__name__}: {cause}")

    def answer(self) -> float:
        """Waits for it; the first answer says only that the peer is ready."""
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            answer = f"its process ended with code {self.process.exitcode}"
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def chars_per_second(self, seconds: float) -> float:
        if self.process.is_alive():
            self.pipe.send(seconds)
        return self.answer()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
