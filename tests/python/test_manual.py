"""The Python in the manual runs as it is written."""

import re

import pytest


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page, fixtures, run, python, monkeypatch):
    blocks = blocks_of(fixtures.parents[1] / page)
    assert "accelerate" in blocks[0]
    monkeypatch.chdir(run.rename(run.with_name("output")).parent)
    python("\n".join(blocks))


def test_the_guide_to_checkpoints_runs(fixtures, python, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    python("\n".join(blocks_of(fixtures.parents[1] / "docs/pytorch-checkpoints.md")))
    assert (tmp_path / "run/save_model/model-200").is_dir()
