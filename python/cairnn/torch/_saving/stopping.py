"""Signals that ask a job to save and leave."""

import multiprocessing
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any, NoReturn

import torch


class StopRequests:
    """Notes the signals in place of their handlers, until it is closed."""

    def __init__(self, signals: Iterable[int]) -> None:
        self.received: int | None = None
        self.was_heard = False
        self._handlers: dict[int, Any] = {}
        self._process = os.getpid()
        try:
            for number in set(signals):
                self._handlers[number] = signal.signal(number, self._note) or signal.SIG_DFL
        except BaseException:
            self.close()
            raise
        if self._handlers:
            multiprocessing.util.register_after_fork(self, StopRequests._shield_worker)

    def __bool__(self) -> bool:
        return bool(self._handlers)

    @property
    def is_pending(self) -> bool:
        return self.received is not None and not self.was_heard

    def close(self) -> None:
        """A signal that the program has not heard of then has its usual effect."""
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self.received and self.is_pending:
            self.was_heard = True
            signal.raise_signal(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        if os.getpid() != self._process:  # a forked child has no loop that would ask
            self.was_heard = False
            self.close()

    def _shield_worker(self) -> None:
        """torchrun and Slurm signal a loader's workers too, and the loader raises if one dies. So a
        daemonic child takes these signals only from its parent."""
        if self._handlers and multiprocessing.current_process().daemon:
            signals = set(self._handlers)
            signal.pthread_sigmask(signal.SIG_BLOCK, signals)
            threading.Thread(
                target=_await_parent, args=(signals, os.getppid()), daemon=True
            ).start()


def _await_parent(signals: set[int], parent: int) -> NoReturn:
    while True:
        sent = signal.sigwaitinfo(signals)
        if sent.si_pid == parent or os.getppid() != parent:
            # A loader takes any other status for a crash.
            os._exit(0 if torch.utils.data.get_worker_info() else 128 + sent.si_signo)
