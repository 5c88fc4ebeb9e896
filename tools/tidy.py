"""Runs clang-tidy on source files, in the groups that a unity build compiles together.

Most of clang-tidy's time goes on library headers, which a group parses once.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDED_SOURCE = re.compile(r'^\s*#include "(.+\.(?:cpp|cu))"', re.MULTILINE)


@dataclass
class Group:
    sources: list[Path]
    flags: list[str]


def compile_flags(command: str) -> list[str]:
    """CMake ends each command with "-o OBJECT -c SOURCE"."""
    words = shlex.split(command)
    return [*words[1 : words.index("-o")], "-Wno-unknown-warning-option", "-Wno-error"]


def sources_of(unit: Path, build: Path) -> list[Path]:
    """A file that CMake wrote stands for the sources that it includes."""
    if not unit.is_relative_to(build):
        return [unit]
    included = [
        (unit.parent / name).resolve() for name in INCLUDED_SOURCE.findall(unit.read_text())
    ]
    return [source for path in included for source in sources_of(path, build)]


def group_sources(build: Path, wanted: set[Path]) -> tuple[list[Group], set[Path]]:
    """Returns the groups, with each source in one only, and the sources that no target has."""
    groups = []
    left = set(wanted)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if " -x cu " in entry["command"]:
            continue  # nvcc's sources are checked as the simulator compiles them.
        sources = [
            path for path in sources_of(Path(entry["file"]).resolve(), build) if path in left
        ]
        if sources:
            groups.append(Group(sources, compile_flags(entry["command"])))
            left.difference_update(sources)
    return groups, left


def tidy(group: Group) -> bool:
    start = time.monotonic()
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        # Findings in these are reported because .clang-tidy's HeaderFilterRegex matches them.
        for source in group.sources:
            unit.write(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n')
        unit.flush()
        config = f"--config-file={ROOT / '.clang-tidy'}"
        command = ["clang-tidy", "--quiet", config, unit.name, "--", *group.flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    name = f"{group.sources[0].relative_to(ROOT)} and {len(group.sources) - 1} more"
    findings = result.stdout + result.stderr if result.returncode != 0 else ""
    print(f"{name}: {time.monotonic() - start:.0f} s\n{findings}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked where included")
    arguments = parser.parse_args()

    wanted = {path.resolve() for path in arguments.files if path.suffix in (".cpp", ".cu")}
    groups, left = group_sources(arguments.build.resolve(), wanted)
    for source in sorted(left):
        print(f"{source.relative_to(ROOT)}: not checked, since this machine's build leaves it out")
    groups.sort(key=lambda group: len(group.sources), reverse=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(tidy, groups))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
