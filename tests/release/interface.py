"""Observes a cairnn program from outside: its commands, flags, defaults and JSON keys.

Run on the release's programs it makes interface.json, which check.py holds each build to.

usage: interface.py CAIRNN RESIDUAL >interface.json
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
RELEASE = FIXTURES / "release_0.1"
RESUMED_EPOCHS = 3

TINY = "--hidden_size 4 --num_layers 1 --device cpu --threads 1"
# Each runs with --json, in order, in one folder. "old" is a copy of the fixture run_v1, and "cut"
# another, whose latest manifest is damaged.
COMMAND_LINES = [
    "train --data_file corpus.txt --output_dir defaults --max_steps 1 --device cpu",
    f"train --data_file corpus.txt --output_dir new --num_epochs 2 {TINY}",
    "sample --init_dir new --start_text Stone",
    "sample --init_dir new --evaluate --example_text Stone",
    "eval --init_dir new --device cpu",
    "eval --init_dir new --device cpu --watch --timeout 0.1",
    "export --init_dir new --output exported",
    "ckpt ls old",
    "ckpt ls cut",
    "ckpt show old",
    "ckpt show old output/bias",
    "ckpt verify old",
    "ckpt verify cut",
    "ckpt diff old old",
    "ckpt diff old old/best_model",
    "ckpt diff old new",
    "ckpt average old --last 2 --output mean",
    "ckpt convert old old.safetensors",
    "ckpt watch old --timeout 0.1",
    f"bench train --seconds 0 --rounds 1 --save_every 2 {TINY}",
    "bench save --size 64K --tensors 2 --repeats 1 --device cpu",
    "doctor",
]
FILES = [
    "new/result.json",
    "new/metrics.jsonl",
    "new/save_model/*/param.json",
    "new/save_model/*/record.json",
    "exported/config.json",
]


def run(*words, folder=None, check=True):
    result = subprocess.run(
        [str(word) for word in words],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if check and result.returncode != 0:
        raise AssertionError(
            f"{shlex.join(result.args)} gave {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result


def keys_of(value, path="$"):
    """Maps the path of each part of a JSON value, such as $.tensors[].name, to its type."""
    types = {dict: "object", list: "list", str: "string", bool: "boolean", type(None): "null"}
    keys = {path: types.get(type(value), "number")}
    if isinstance(value, dict):
        for key, part in value.items():
            keys |= keys_of(part, f"{path}.{key}")
    elif isinstance(value, list):
        for part in value:
            keys |= keys_of(part, f"{path}[]")
    return keys


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def keys_of_metrics(lines):
    return keys_of({line["split"]: line for line in lines})


def keys_of_file(folder, pattern):
    path = max(folder.glob(pattern))
    if path.suffix == ".jsonl":
        return keys_of_metrics(read_lines(path))
    return keys_of(json.loads(path.read_text()))


def commands_of(cairnn):
    table = run(cairnn, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+(?: \w+)?)  ", table, re.MULTILINE)


def flags_of(cairnn, command):
    """Maps each flag on a command's help page to its default there; "" if it has none."""
    page = run(cairnn, *command.split(), "--help").stdout
    flags = {}
    for name, text in re.findall(r"^  (--\w+)(.*(?:\n {4,}.*)*)", page, re.MULTILINE):
        default = re.search(r"\(default: (.*)\)$", " ".join(text.split()))
        flags[name] = {
            "takes_value": re.match(r" \S", text) is not None,
            "default": default[1] if default else "",
        }
    return flags


def outputs_of(cairnn, folder):
    """Runs COMMAND_LINES in an empty folder, and returns what they print and write."""
    shutil.copy(RELEASE / "corpus.txt", folder)
    for name in ("old", "cut"):
        shutil.copytree(FIXTURES / "run_v1/run", folder / name)
    (folder / "cut/save_model/model-33/manifest.json").write_text("")

    keys, exit_codes = {}, {}
    for line in COMMAND_LINES:
        result = run(cairnn, *line.split(), "--json", folder=folder, check=False)
        assert result.stdout, f"cairnn {line} printed no JSON:\n{result.stderr}"
        keys[line] = keys_of(json.loads(result.stdout))
        exit_codes[line] = result.returncode
    # This one depends on the machine's devices.
    del exit_codes["doctor"]
    keys |= {pattern: keys_of_file(folder, pattern) for pattern in FILES}
    settings = json.loads((folder / "defaults/save_model/model-1/param.json").read_text())
    # A run records where its corpus is.
    del settings["data_file"]
    return {"keys": keys, "exit_codes": exit_codes, "default_settings": settings}


def resume_residual(residual, folder):
    """Continues a copy of the example's stored run, as folder/run."""
    shutil.copytree(RELEASE / "residual_run", folder / "run")
    # The fixture leaves out the best checkpoint, which was a hard link to the latest.
    for saved in (folder / "run/save_model").glob("model-*"):
        shutil.copytree(saved, folder / "run/best_model" / saved.name)
    run(residual, RELEASE / "corpus.txt", "run", RESUMED_EPOCHS, "cpu", folder=folder)
    return folder / "run"


def main():
    cairnn, residual = (Path(path).resolve() for path in sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        interface = outputs_of(cairnn, Path(name))
        lines = read_lines(resume_residual(residual, Path(name)) / "metrics.jsonl")
    interface["flags"] = {command: flags_of(cairnn, command) for command in commands_of(cairnn)}
    interface["residual_perplexities"] = {
        line["step"]: line["perplexity"] for line in lines if line["split"] == "valid"
    }
    print(json.dumps(interface, indent=1))


if __name__ == "__main__":
    main()
