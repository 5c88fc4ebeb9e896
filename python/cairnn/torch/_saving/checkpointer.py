"""A PyTorch job's run folder."""

import errno
import math
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from traceback import print_exception
from types import TracebackType
from typing import Any, Literal, SupportsFloat

import torch

from cairnn import _core
from cairnn._arguments import StrPath, encoded_path, whole_number
from cairnn.torch._saving import objects, restoring
from cairnn.torch._saving.garbage import collection_paused
from cairnn.torch._saving.outcomes import Outcomes, await_at_exit
from cairnn.torch._saving.parts import SHARED_DOCUMENT
from cairnn.torch._saving.ranks import Ranks
from cairnn.torch._saving.restoring import GENERATORS, Delivery
from cairnn.torch._saving.slots import Slots
from cairnn.torch._saving.snapshot import Snapshot, Summary, compare
from cairnn.torch._saving.stopping import StopRequests


class Checkpointer:
    """Saves a job's state in the background, durably and under checksums, and resumes it exactly.

        with Checkpointer("run", model=model, optimizer=optimizer) as run:
            for step in range(run.restore() + 1, steps + 1):
                ...
                run.save(step, metric=loss)

    Under torch.distributed every rank makes one, and makes the same calls. Only rank 0 touches the
    folder, and if a call fails on one rank it raises on all.

    Args:
        folder: Made if need be, and locked until the Checkpointer is closed.
        keep: How many of the latest checkpoints stay; 0 keeps all.
        best: How many stay for their metric.
        better: Which way the metric improves. By default it is as the run has it, or "lower".
        per_rank: The names of the objects of which each rank has its own.
        stop_signals: Signals, such as SIGTERM, that `should_stop` reports in place of their effect.
        timeout: The seconds for which a rank waits for the others.
        mirror: A second folder or an rclone remote, such as "s3:bucket/run", that gets each
            checkpoint in the background. If it is ahead of `folder`, the run is fetched from it.
        mirror_timeout: The seconds for which `close` waits for the last copy.
        objects: Each has `state_dict` and `load_state_dict`, or is a dict or a random generator.
            The global generators of Python, NumPy and PyTorch are kept too.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        keep: int = 5,
        best: int = 1,
        better: Literal["lower", "higher"] | None = None,
        per_rank: Iterable[str] = (),
        stop_signals: Iterable[int] = (),
        timeout: float = 1800,
        mirror: StrPath | None = None,
        mirror_timeout: float = 120,
        **objects: Any,
    ) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._warnings: list[str] = []
        self._doubts: set[str] = set()  # each gets one warning
        self._slots = Slots()
        self._outcomes = Outcomes()
        self._manager: _core.Manager | None = None
        self._stop = StopRequests(())
        self._has_saved = self._is_closed = False
        self._may_be_foreign = False  # the run came from the mirror, and is yet to be restored
        if not 0 < timeout < math.inf:
            raise ValueError(f"`timeout` must be a positive number of seconds, not {timeout}")
        self._ranks = Ranks(timedelta(seconds=timeout))

        def start() -> None:
            self._folder = os.fsdecode(folder)
            self._things, self._per_rank = _checked_objects(objects, per_rank)
            retention = whole_number("keep", keep, 2**31 - 1), whole_number("best", best, 2**31 - 1)
            if better not in ("lower", "higher", None):
                raise ValueError(f'`better` must be "lower" or "higher", not {better!r}')
            self._stop = StopRequests(
                [stop_signals] if isinstance(stop_signals, int) else stop_signals
            )
            if mirror is not None and not os.fspath(mirror):
                raise ValueError("`mirror` is empty; give it a folder or an rclone remote, or None")
            if self._ranks.rank == 0:
                path = encoded_path(folder)
                mirroring = b"" if mirror is None else encoded_path(mirror), float(mirror_timeout)
                self._manager = _core.Manager(self._slots, path, *retention, better, *mirroring)
                self._may_be_foreign = self._manager.is_unclaimed()
                if mirror is not None:
                    await_at_exit(self._wait_for_mirror)

        try:
            with self._call():
                self._ranks.together("Checkpointer", start)
        except BaseException:
            self._release()
            raise

    def restore(self, *, best: bool = False, strict: bool = False) -> int:
        """Loads the newest whole checkpoint into the objects, and returns its step, or 0 if there
        is none. A damaged one is set aside with a warning.

        Args:
            best: Load the best one instead. To train on from it, call `rewind` with its step.
            strict: Raise ValueError where a rank or an object is missing or unused, and not warn.

        Raises:
            ValueError: A model or an optimizer has changed.
            cairnn.DamagedError: Every checkpoint is damaged.
        """

        def read() -> Delivery:
            if self._manager is None:
                return Delivery()
            self._outcomes.wait()
            reader = self._manager.open(bool(best), bool(strict))
            if best and reader is None:
                raise FileNotFoundError(errno.ENOENT, f"{self._folder} has no best checkpoint")
            delivery = Delivery(reader, self._ranks.count)
            if self._may_be_foreign and not delivery.has_any_of(self._things):
                raise ValueError(self._foreign_run("has none of this job's objects"))
            return delivery

        # Tensors made in inference mode could not be trained on.
        with self._call(), torch.inference_mode(False):
            delivery = self._ranks.together("restore", read)
            warn = self._warnings.append
            step = restoring.restore(delivery, self._ranks, self._things, strict, warn)
            self._may_be_foreign = False
            return step

    def _foreign_run(self, fact: str) -> str:
        return (
            f"the run that {self._folder} has fetched from the mirror {fact}. If it is another "
            "job's, delete that folder, and give this job a mirror of its own"
        )

    def save(
        self, step: int, metric: SupportsFloat | None = None, *, keep_forever: bool = False
    ) -> None:
        """Returns once the state is copied. If two saves are still being written, it waits for one.

        If an earlier save has failed, this one is started all the same, and then that is raised.

        Args:
            metric: Ranks the checkpoint among the best. It is rank 0's that counts.
            keep_forever: Exempts it from pruning.

        Raises:
            TypeError: The state has a value that is not supported, and nothing was saved.
        """
        with self._call(), collection_paused():
            self._save(step, metric, keep_forever)

    def _save(self, step: int, metric: SupportsFloat | None, keep_forever: bool) -> None:
        def prepare() -> tuple[Snapshot, Summary, float | None]:
            number, score = whole_number("step", step), _score(metric)
            snapshot = Snapshot(self._things, self._per_rank, self._ranks)
            if self._ranks.count == 1:
                return snapshot, Summary(number, [], {}, {}), score
            return snapshot, snapshot.summary(number, thorough=not self._has_saved), score

        def write() -> None:
            if self._manager is None:
                return
            if self._may_be_foreign:
                raise ValueError(self._foreign_run("must be restored before a save"))
            doubts = compare(summaries)
            if not self._has_saved:
                doubts += snapshot.unsaved_parameters()
            self._warnings += [doubt for doubt in doubts if doubt not in self._doubts]
            self._doubts.update(doubts)
            ties, side_files = snapshot.shared.ties, {SHARED_DOCUMENT: snapshot.shared.text()}
            with self._slots.saving():
                source = self._slots.source
                tensors = [(key, file, source(one)) for key, file, one in snapshot.files(replicas)]
                ticket = self._manager.save(
                    tensors, ties, side_files, summary.step, score, bool(keep_forever)
                )
            self._outcomes.track(ticket, f"step {summary.step} was not saved")

        snapshot, summary, score = self._ranks.together("save", prepare)
        summaries = self._ranks.gather(summary)
        replicas = self._ranks.gather_tensors(snapshot.own)
        self._ranks.together("save", write)
        self._has_saved = True

    def wait(self) -> None:
        """Returns once every save is durable, or raises what made one fail."""
        with self._call():
            self._ranks.together("wait", self._outcomes.wait)

    def rewind(self, step: int) -> None:
        """Sets aside the checkpoints after `step`, so that the run can go on from there."""

        def work() -> None:
            if self._manager is not None:
                self._manager.rewind(whole_number("step", step))

        with self._call():
            self._ranks.together("rewind", work)

    def should_stop(self) -> bool:
        """Whether any rank has had one of the `stop_signals`. All ranks get the same answer."""
        with self._call():
            if not self._stop:
                raise ValueError("should_stop needs `stop_signals`, such as [signal.SIGTERM]")
            self._stop.was_heard = self._ranks.any("should_stop", self._stop.received is not None)
            return self._stop.was_heard

    def close(self) -> None:
        """Waits as `wait` does, and for the mirror, and gives up the folder and the signals.

        Raises:
            OSError: A save failed, or the mirror did not get the last one in time.
        """

        def finish() -> None:
            if self._manager is None:
                return
            try:
                self._outcomes.wait()
                self._manager.wait_for_mirror()
            finally:
                self._manager.close()

        if self._is_closed or self._process != os.getpid():
            return
        try:
            with self._call():
                # The program may have ended torch.distributed already.
                if self._ranks.in_touch:
                    self._ranks.together("close", finish)
                else:
                    finish()
        finally:
            self._release()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After any other exception, the other ranks may be anywhere.
        if kind is None or (kind is SystemExit and self._stop.was_heard):
            self.close()
        elif self._process == os.getpid():
            if self._stop.is_pending:
                print_exception(error)  # the signal is about to end the process
            self._release()

    def _wait_for_mirror(self) -> None:
        if self._manager is not None and not self._is_closed:
            self._manager.wait_for_mirror()

    def _release(self) -> None:
        """Finishes the pending saves without a word to the other ranks."""
        with self._lock:
            self._is_closed = True
            self._ranks.close()
            if self._manager is not None:
                self._manager.close()
            self._stop.close()

    @contextmanager
    def _call(self) -> Iterator[None]:
        if self._process != os.getpid():
            raise RuntimeError("a Checkpointer can be used only by the process that made it")
        with self._lock:
            if self._is_closed:
                raise ValueError("the Checkpointer is closed")
            try:
                yield
            finally:
                pending = (self._manager.take_warnings() if self._manager else []) + self._warnings
                self._warnings.clear()
                for message in pending:
                    warnings.warn(message, stacklevel=4)


def _checked_objects(
    given: Mapping[str, Any], per_rank: Iterable[str]
) -> tuple[dict[str, Any], list[str]]:
    """The generators come last: they are saved after, and restored after, all that may use them."""
    if isinstance(per_rank, Mapping):
        given = {**given, **per_rank}
    names = [per_rank] if isinstance(per_rank, str) else list(per_rank)
    for name in given:
        if not name.isidentifier():
            raise ValueError(f"an object's name must be an identifier, and {name!r} is not")
    for name in names:
        if not isinstance(name, str) or name not in given:
            raise ValueError(f"`per_rank` takes the names of objects, and none is named {name!r}")
    things = {name: objects.checked(name, one) for name, one in given.items() if one is not None}
    things[GENERATORS] = objects.Generators()
    return things, [name for name in things if name in names or name == GENERATORS]


def _score(metric: Any) -> float | None:
    if metric is None:
        return None
    if not isinstance(metric, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError):
            return float(metric.detach() if isinstance(metric, torch.Tensor) else metric)
    raise TypeError(f"`metric` must be one number, not {metric!r}")
