"""What becomes of saves that go on in the background.

Invariant: no failure is lost. It is raised by its future, or by a later call, or else it makes the
process exit with 1.
"""

import atexit
import functools
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from cairnn import _core


class Outcome(Future[None]):
    def __init__(self, ticket: _core.Ticket, failure_means: str) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self.ticket = ticket
        self._failure_means = failure_means

    def result(self, timeout: float | None = None) -> None:
        if self.exception(timeout):
            _unreported.pop(self, None)
        super().result()

    def settle(self) -> None:
        """Waits, and sets the result unless another thread has."""
        with suppress(InvalidStateError):
            try:
                self.ticket.wait()
            except OSError as error:
                self.set_exception(OSError(error.errno, f"{self._failure_means}: {error.strerror}"))
            except (ValueError, RuntimeError, MemoryError) as error:
                self.set_exception(type(error)(f"{self._failure_means}: {error}"))
            else:
                _unreported.pop(self, None)
                self.set_result(None)


class Outcomes:
    """One writer's."""

    def track(self, ticket: _core.Ticket, failure_means: str) -> Future[None]:
        """Afterwards, it raises the last failure among the earlier ones that have ended."""
        earlier, outcome = self._mine(), Outcome(ticket, failure_means)
        _unreported[outcome] = self
        if multiprocessing.parent_process():
            _watch_exit_of_child(os.getpid())
        if threading.main_thread().is_alive():
            # It is no daemon, so that exit waits for it, also in a child of multiprocessing.
            threading.Thread(
                None, _settle, "cairnn-save", ([*earlier, outcome],), daemon=False
            ).start()
            _report([one for one in earlier if one.ticket.done()])
        else:
            self.wait()
        return outcome

    def wait(self) -> None:
        _report(self._mine())

    def _mine(self) -> list[Outcome]:
        return [outcome for outcome, owner in _unreported.copy().items() if owner is self]


# Those that are pending, or have failed unheard, oldest first.
_unreported: dict[Outcome, Outcomes] = {}


def settle_all() -> None:
    """Waits for every writer's saves. Their failures are left to their own writers' calls."""
    _settle(list(_unreported))


def _settle(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        outcome.settle()


def _report(outcomes: list[Outcome]) -> None:
    _settle(outcomes)
    for outcome in outcomes:
        _unreported.pop(outcome, None)
    if not threading.main_thread().is_alive() and any(one.exception() for one in outcomes):
        _core.fail_at_exit()  # what an exit handler raises does not change the status
    for outcome in reversed(outcomes):
        outcome.result()


_last_waits: list[weakref.WeakMethod[Callable[[], None]]] = []


def await_at_exit(method: Callable[[], None]) -> None:
    """Calls it after the last save, if its object still lives. If it raises, the exit code is 1."""
    _last_waits.append(weakref.WeakMethod(method))
    if multiprocessing.parent_process():
        _watch_exit_of_child(os.getpid())


@atexit.register
def _report_at_exit() -> bool:
    has_failed = False
    for wait in [lambda: _report(list(_unreported)), *filter(None, (one() for one in _last_waits))]:
        try:
            wait()
        except Exception as error:
            print(f"cairnn: exiting with 1, since {error}", file=sys.stderr, flush=True)
            _core.fail_at_exit()
            has_failed = True
    return has_failed


@functools.cache
def _watch_exit_of_child(process: int) -> None:
    """A forked child of multiprocessing runs no exit handlers but these."""

    def end() -> None:
        if _report_at_exit():
            sys.stdout.flush()
            os._exit(1)

    multiprocessing.util.Finalize(None, end, exitpriority=-sys.maxsize)


os.register_at_fork(after_in_child=_unreported.clear)
os.register_at_fork(after_in_child=_last_waits.clear)
