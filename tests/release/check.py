"""Installs a build into a temporary folder, and checks that it keeps what release 0.1 promised.

A build may add to what was released, but not change it or take it away. So when a test here fails,
mend the build: the fixtures and user/ describe the release, and stay as they are.

usage: check.py BUILD_FOLDER [--prefix INSTALLED] [unittest's arguments, such as -k Commands]
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import interface
from interface import RELEASE, keys_of_file, keys_of_metrics, read_lines, run

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent.parent / "tools"
RELEASED = json.loads((RELEASE / "interface.json").read_text())
JOBS = 2

# main() sets these.
build = prefix = scratch = Path()


def setting(name):
    """A variable of the build's CMake cache, or "" if it has none."""
    found = re.search(rf"^{name}:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def install():
    # The manifest lists what the developer has installed in earnest, so it is put back.
    manifest = build / "install_manifest.txt"
    earlier = manifest.read_bytes() if manifest.exists() else None
    try:
        run(setting("CMAKE_COMMAND"), "--install", build, "--prefix", prefix)
    finally:
        manifest.unlink(missing_ok=True)
        if earlier is not None:
            manifest.write_bytes(earlier)


def new_folder():
    return Path(tempfile.mkdtemp(dir=scratch))


def has_cuda():
    return (build / "lib/libcairnn_cuda.so").exists()


@cache
def user_project():
    """Configures user/ against the install, with the build's compilers, and returns its folder."""
    names = ["CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM", "CMAKE_EXE_LINKER_FLAGS"]
    options = [f"-D{name}={setting(name)}" for name in names]
    options += [f"-G{setting('CMAKE_GENERATOR')}", f"-Dcairnn_DIR={prefix}/lib/cmake/cairnn"]
    options += [f"-DCMAKE_PREFIX_PATH={prefix};{setting('CMAKE_PREFIX_PATH')}"]
    if has_cuda():
        nvcc = setting("CMAKE_CUDA_COMPILER") or setting("CUDAToolkit_NVCC_EXECUTABLE")
        assert nvcc, "the build has CUDA, but its cache names no nvcc"
        options.append(f"-DCMAKE_CUDA_COMPILER={nvcc}")
    folder = new_folder()
    run(setting("CMAKE_COMMAND"), "-S", HERE / "user", "-B", folder, *options)
    return folder


def user_program(name):
    run(setting("CMAKE_COMMAND"), "--build", user_project(), "-j", JOBS, "--target", name)
    return user_project() / "bin" / name


def cairnn(*words, **options):
    return run(prefix / "bin/cairnn", *words, **options)


@cache
def outputs():
    return interface.outputs_of(prefix / "bin/cairnn", new_folder())


class Case(unittest.TestCase):
    maxDiff = None

    def assert_has_keys(self, keys, released):
        """A null stands for a value that is not known, and so matches any type."""
        lost = {
            key: f"was {kind}, is {keys.get(key, 'absent')}"
            for key, kind in released.items()
            if key not in keys or (keys[key] != kind and "null" not in (kind, keys[key]))
        }
        self.assertEqual(lost, {})


class Examples(Case):
    def test_the_copies_are_the_releases(self):
        for line in (RELEASE / "examples.sha256").read_text().splitlines():
            digest, name = line.split()
            self.assertEqual(
                hashlib.sha256((RELEASE / name).read_bytes()).hexdigest(), digest, name
            )

    def test_save_state_builds_and_resumes_its_run(self):
        folder = shutil.copytree(RELEASE / "save_state_run", new_folder() / "run")
        self.assertEqual(run(user_program("save_state"), folder).stdout, "step 2000: 520 degrees\n")

    def test_residual_builds_and_resumes_its_run(self):
        stored = RELEASE / "residual_run"
        folder = interface.resume_residual(user_program("residual"), new_folder())
        expected = {int(step): ppl for step, ppl in RELEASED["residual_perplexities"].items()}
        last = max(expected)

        # A run that began again would write these lines anew, with other times.
        old_lines = read_lines(stored / "metrics.jsonl")
        lines = read_lines(folder / "metrics.jsonl")
        self.assertEqual(lines[: len(old_lines)], old_lines)
        self.assert_has_keys(keys_of_metrics(lines[len(old_lines) :]), keys_of_metrics(old_lines))
        scores = [(line["step"], line["perplexity"]) for line in lines if line["split"] == "valid"]
        self.assertEqual([step for step, _ in scores], list(expected))
        for step, perplexity in scores:
            # Another processor rounds differently.
            self.assertAlmostEqual(perplexity / expected[step], 1, delta=1e-3)

        saved = json.loads(cairnn("ckpt", "ls", folder, "--json").stdout)
        self.assertEqual([(entry["step"], entry["metric"]) for entry in saved], scores)
        self.assertEqual([entry["step"] for entry in saved if entry["best"]], [last])
        name, best = (folder / "best_model/topk_checkpoint").read_text().split()
        self.assertEqual((name, float(best)), (f"model-{last}", scores[-1][1]))

        record = f"save_model/model-{last}/record.json"
        released = keys_of_file(stored, "save_model/*/record.json")
        self.assert_has_keys(keys_of_file(folder, record), released)
        self.assertEqual(json.loads((folder / record).read_text())["best_valid_ppl"], float(best))


class Library(Case):
    def test_every_header_is_installed(self):
        headers = (RELEASE / "headers.txt").read_text().split()
        if not has_cuda():
            headers.remove("cairnn/cuda/launch.cuh")
        self.assertEqual([name for name in headers if not (prefix / "include" / name).exists()], [])

    def test_the_checkpoint_component_keeps_its_names_and_catch_clauses(self):
        run(user_program("ckpt_names"), folder=new_folder())

    def test_the_framework_keeps_its_targets_names_and_catch_clauses(self):
        run(user_program("names"), folder=new_folder())


class Commands(Case):
    def test_every_command_lists_its_flags_with_their_defaults(self):
        commands = interface.commands_of(prefix / "bin/cairnn")
        for command, released in RELEASED["flags"].items():
            with self.subTest(command):
                self.assertIn(command, commands)
                flags = interface.flags_of(prefix / "bin/cairnn", command)
                self.assertEqual({name: flags.get(name) for name in released}, released)

    def test_every_flag_is_accepted_in_both_spellings(self):
        # The parser names the first flag that it does not know, which must be the one at the end.
        for command, released in RELEASED["flags"].items():
            for dash in "_-":
                words = [
                    name.replace("_", dash) + ("=1" if flag["takes_value"] else "")
                    for name, flag in released.items()
                    if name != "--help"
                ]
                with self.subTest(command, dash=dash):
                    result = cairnn(
                        *command.split(), *words, "--never_a_flag", folder=new_folder(), check=False
                    )
                    self.assertIn("unknown flag --never_a_flag", result.stderr)

    def test_a_run_gets_the_released_defaults(self):
        released, settings = RELEASED["default_settings"], outputs()["default_settings"]
        self.assertEqual({name: settings.get(name, "absent") for name in released}, released)

    def test_exit_codes_are_the_same(self):
        self.assertEqual(outputs()["exit_codes"], RELEASED["exit_codes"])

    def test_every_json_key_is_written(self):
        keys = outputs()["keys"]
        for source, released in RELEASED["keys"].items():
            with self.subTest(source):
                self.assert_has_keys(keys[source], released)

    def test_the_sources_include_no_private_header(self):
        allowed = [prefix / "include", TOOLS / "cli"]

        def complaints(source):
            paths = ["-I", prefix / "include", "-I", TOOLS]
            compiler = setting("CMAKE_CXX_COMPILER")
            result = run(compiler, "-std=c++20", "-MM", *paths, source, check=False)
            if result.returncode != 0:
                return [line for line in result.stderr.splitlines() if "error" in line] or [source]
            # A path with ".." in it reaches a private header without being on the search path.
            words = re.findall(r"(?:\\ |[^\s\\])+", result.stdout)[1:]
            headers = [Path(word.replace("\\ ", " ")).resolve() for word in words]
            return [
                f"{source} includes {header}"
                for header in headers
                if not any(header.is_relative_to(folder) for folder in allowed)
            ]

        sources = sorted((TOOLS / "cli").rglob("*.cpp"))
        self.assertTrue(sources)
        with ThreadPoolExecutor(JOBS) as pool:
            self.assertEqual(sum(pool.map(complaints, sources), []), [])


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Docs(Case):
    def test_every_relative_link_resolves_inside_the_install(self):
        folder = prefix / "share/doc/cairnn"
        pages = sorted(folder.rglob("*.md"))
        self.assertIn(folder / "README.md", pages)
        broken = []
        for page in pages:
            text = re.sub(r"`[^`]*`", "", prose_of(page))
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
                name, _, anchor = link.partition("#")
                target = (page.parent / name).resolve() if name else page
                found = target.exists() and target.is_relative_to(prefix)
                if not found or (anchor and anchor not in anchors_of(target)):
                    broken.append(f"{page.relative_to(folder)}: {link}")
        self.assertEqual(broken, [])


def main():
    global build, prefix, scratch
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help="a build folder, with everything built")
    parser.add_argument(
        "--prefix", type=Path, help="an install of it, to use in place of a new one"
    )
    arguments, rest = parser.parse_known_args()
    for name in ("CAIRNN_PLUGIN_DIR", "DESTDIR"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        build, scratch = arguments.build.resolve(), Path(folder).resolve()
        prefix = (arguments.prefix or scratch / "installed").resolve()
        if not arguments.prefix:
            install()
        unittest.main(argv=[sys.argv[0], *rest], verbosity=2)


if __name__ == "__main__":
    main()
