"""What the tests of this folder share."""

import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class ScratchTest(unittest.TestCase):
    """Each test has a folder of its own, with a space in its path."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(" test"))).resolve()

    def write(self, name: str, text: str = "") -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def program(self, name: str, script: str) -> Path:
        path = self.write(name, f"#!/usr/bin/env bash\n{script}\n")
        path.chmod(0o755)
        return path
