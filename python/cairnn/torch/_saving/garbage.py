import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """A save makes several short-lived objects for each tensor. With thousands of tensors, they
    would set off a collection of the whole heap, which takes as long as the save."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
