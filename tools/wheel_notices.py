"""Adds the licence notices of all that a wheel carries to its unpacked .dist-info folder.

The notices are those of Debian's packages. A library that is from no package is an error.
"""

import argparse
import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Their headers are compiled in, so auditwheel does not see them.
HEADER_PACKAGES = ["libcxxopts-dev", "libprotozero-dev", "libxxhash-dev", "nlohmann-json3-dev"]
COMMON_LICENCES = Path("/usr/share/common-licenses")


def package_of(copy: Path) -> str:
    """auditwheel has put a hash into the library's name."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", copy.name)
    return subprocess.check_output(["dpkg-query", "--search", f"*/{name}"], text=True).split(":")[0]


def debian_notices(package: str) -> list[Path]:
    """Its own file, and the texts that this names instead of quoting them."""
    notice = Path("/usr/share/doc", package, "copyright")
    names = re.findall(rf"{COMMON_LICENCES}/([\w.+-]*\w)", notice.read_text(errors="replace"))
    return [notice, *(COMMON_LICENCES / name for name in names)]


def nanobind_notices() -> list[Path]:
    """The hash map inside nanobind has its notice only at the top of its headers."""
    files = importlib.metadata.files("nanobind") or []
    return [Path(file.locate()) for file in files if file.name in ("LICENSE", "robin_map.h")]


def add_notices(dist_info: Path) -> None:
    packages = [*map(package_of, (dist_info.parent / "cairnn.libs").iterdir()), *HEADER_PACKAGES]
    notices = {name: debian_notices(name) for name in packages} | {"nanobind": nanobind_notices()}
    for name, files in notices.items():
        folder = dist_info / "licenses" / name
        folder.mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, folder / file.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dist_info", type=Path)
    try:
        add_notices(parser.parse_args().dist_info)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"error: a licence notice for the wheel is missing ({error}). Build it on Debian or "
            "Ubuntu, with the packages of tools/packages.sh"
        )
