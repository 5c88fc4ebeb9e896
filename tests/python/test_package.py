"""Importing the package, and the extension as a shared object."""

import importlib.metadata
import subprocess

import cairnn
import pytest


def test_distribution_module_and_program_have_one_version(command):
    assert importlib.metadata.version("cairnn") == cairnn.__version__
    assert command("--version") == f"cairnn {cairnn.__version__}\n"


def test_import_starts_no_thread_takes_no_signal_and_leaves_torch_out(python):
    python("""
        import sys
        import numpy  # its BLAS starts threads

        def status():
            names = ("Threads", "SigCgt", "SigIgn", "SigBlk")
            return [line for line in open("/proc/self/status") if line.startswith(names)]

        before = status()
        import cairnn
        assert status() == before, (before, status())
        assert "torch" not in sys.modules
    """)


def test_torch_layers_are_imported_on_first_use(python):
    python("""
        import cairnn
        layer = cairnn.torch.LSTM
        import torch
        assert issubclass(layer, torch.nn.LSTM)
    """)


def test_unknown_attribute_is_an_attribute_error():
    with pytest.raises(AttributeError, match="tensorflow"):
        _ = cairnn.tensorflow


def test_extension_exports_only_its_entry_point():
    words = ["nm", "--dynamic", "--defined-only", "--just-symbols", cairnn._core.__file__]
    assert subprocess.check_output(words, text=True).split() == ["PyInit__core"]


def test_extension_does_not_link_libtorch():
    needed = subprocess.check_output(["ldd", cairnn._core.__file__], text=True)
    assert "libstdc++" in needed
    assert "libtorch" not in needed and "libc10" not in needed


def test_extension_does_not_hide_the_libraries_that_the_interpreter_brings():
    tags = subprocess.check_output(["readelf", "--dynamic", cairnn._core.__file__], text=True)
    assert "(NEEDED)" in tags and "(RUNPATH)" not in tags
