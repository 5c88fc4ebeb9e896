"""Recurrent models: checkpoints, language models and, in `cairnn.torch`, tools for PyTorch."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from cairnn._core import DamagedError
from cairnn._core import __version__ as __version__
from cairnn._language_model import LanguageModel
from cairnn._load import load

__all__ = ["DamagedError", "LanguageModel", "load"]

if TYPE_CHECKING:
    from cairnn import lightning as lightning
    from cairnn import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        # These are optional and slow to import, so they wait for their first use.
        if name in ("torch", "lightning"):
            return importlib.import_module(f"cairnn.{name}")
        raise AttributeError(f"module 'cairnn' has no attribute {name!r}")
