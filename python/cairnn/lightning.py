"""Lightning's checkpoints through `cairnn.torch.save` and `load`.

trainer = lightning.Trainer(plugins=[cairnn.lightning.CheckpointIO()])
"""

import importlib
import importlib.util
import inspect
import os
from typing import Any

from cairnn._arguments import StrPath
from cairnn.torch._saving import files

__all__ = ["CheckpointIO"]

# Lightning comes under two names, and each Trainer wants a plugin of its own package's class.
_STOCK_PLUGINS: list[Any] = [
    importlib.import_module(f"{fabric}.plugins.io").TorchCheckpointIO
    for fabric in ("lightning.fabric", "lightning_fabric")
    if importlib.util.find_spec(fabric.partition(".")[0])
]
if not _STOCK_PLUGINS:
    raise ModuleNotFoundError("cairnn.lightning needs lightning or pytorch-lightning")


class CheckpointIO(*_STOCK_PLUGINS):  # type: ignore[misc]
    """Writes Lightning's own files atomically and durably, and verifies them when it loads them.

    URLs, such as s3://, are left to Lightning.

    Args:
        background: Whether training goes on while a file is written. By default it does only if
            nothing is there to look for the file in the meantime. With True, the file is sure to
            exist once `fit` has returned on rank 0, or after `wait`.
    """

    def __init__(self, *, background: bool | None = None) -> None:
        super().__init__()
        self._background = background

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: StrPath, storage_options: Any = None
    ) -> None:
        local = _local(path)
        if local is None or storage_options is not None:
            return super().save_checkpoint(checkpoint, path, storage_options)
        os.makedirs(os.path.dirname(local), exist_ok=True)
        files.queue.save(checkpoint, local)
        self._wait_unless_in_background()

    def remove_checkpoint(self, path: StrPath) -> None:
        local = _local(path)
        if local is None or os.path.isdir(local):
            return super().remove_checkpoint(path)
        files.queue.remove(local)
        self._wait_unless_in_background()

    def load_checkpoint(self, path: StrPath, *arguments: Any, **options: Any) -> dict[str, Any]:
        self.wait()
        if local := _local(path):
            files.verify(local)
        return super().load_checkpoint(path, *arguments, **options)

    def wait(self) -> None:
        """Returns once every file is durable, or raises what made a save fail."""
        files.queue.outcomes.wait()

    def teardown(self) -> None:
        self.wait()

    def _wait_unless_in_background(self) -> None:
        if not (_nothing_will_look() if self._background is None else self._background):
            self.wait()


def _local(path: StrPath) -> str | None:
    text = os.fspath(path).removeprefix("file://")
    return None if "://" in text else os.path.abspath(os.path.expanduser(text))


def _nothing_will_look() -> bool:
    """Lightning tells a plugin nothing of its trainer, so this looks for ModelCheckpoint's call on
    the stack. Whatever it does not recognise counts as looking."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in ("_save_checkpoint", "_remove_checkpoint"):
        frame = frame.f_back
    if frame is None or type(frame.f_locals.get("self")).__name__ != "ModelCheckpoint":
        return False
    callback, trainer = frame.f_locals["self"], frame.f_locals.get("trainer")
    if trainer is None or trainer.world_size > 1 or callback.save_last == "link":
        return False
    module = type(trainer.lightning_module)
    hooks = [getattr(module, name) for name in dir(module) if name.startswith(_LOOP_HOOKS)]
    return (
        all(map(_is_stock, [*trainer.callbacks, *trainer.loggers, *hooks]))
        and not any(map(_may_upload, trainer.loggers))
        and len(trainer.checkpoint_callbacks) == 1
        and _names_differ(callback, trainer)
    )


_LOOP_HOOKS = ("on_train_", "on_validation_")


def _is_stock(thing: object) -> bool:
    package = getattr(thing, "__module__", "").partition(".")[0]
    return package in ("lightning", "pytorch_lightning") and "Lambda" not in type(thing).__name__


def _may_upload(logger: object) -> bool:
    writes_locally = type(logger).__name__ in ("CSVLogger", "TensorBoardLogger")
    return not writes_locally and getattr(logger, "_log_model", True) is not False


def _names_differ(callback: Any, trainer: Any) -> bool:
    """Where they may not, ModelCheckpoint looks for the earlier file, to number the later one."""
    template = callback.filename or "{step}"
    interval = trainer.val_check_interval
    once_an_epoch = callback.every_n_epochs > 0 and interval == 1 and isinstance(interval, float)
    return (
        "{step" in template or ("{epoch" in template and once_an_epoch) or callback.save_top_k == 1
    )
