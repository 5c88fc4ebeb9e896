"""The Python in the manual runs as it is written."""

import re

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page, fixtures, run, python, monkeypatch):
    text = (fixtures.parents[1] / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert "accelerate" in blocks[0]
    monkeypatch.chdir(run.rename(run.with_name("output")).parent)
    python("\n".join(blocks))
