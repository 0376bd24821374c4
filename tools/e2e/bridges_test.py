"""Tries the hook of `kernelfit setup`, and each entry of data/bridges.toml on real releases.

An entry's test must print the same on its old release as on new ones with the hook, and must fail on those
without it. Needs uv, and Python 3.7 to 3.11 and 3.13. The releases of torch are some 7 GB to download.

Usage: python tools/e2e/bridges_test.py [PACKAGE or BRIDGE ...]     For example: python numpy pillow scipy
"""

import functools
import json
import re
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
USUAL_PYTHON = "3.11"
NEWEST_PYTHON = "3.13"
# Releases of torch are too large to try at each entry's own boundary.
TORCH_1 = ("torch==1.12.1", "torchvision==0.13.1")
TORCH_2 = ("torch==2.8.0", "torchvision==0.23.0")

HOOK_BRIDGES = [
    ("sys", 0, "added = 1"),
    ("json", 0, "dumps = None\nadded = 2"),
    ("json", 0, "raise RuntimeError"),
    ("json.gone", 1, "first = 3"),
    ("json.gone", 1, "second = 4"),
    ("json.decoder", 1, "added = 5"),
    ("absent.gone", 1, "added = 6"),
]
HOOK_TEST = """
import importlib, importlib.machinery, importlib.util, sys
assert sys.added == 1, "a module that was imported before the hook"
assert "json" not in sys.modules, "nothing is imported early"
assert importlib.util.find_spec("json").loader.is_package("json"), "the loader's other methods"
import json
assert json.dumps is not None, "a name that exists is kept"
assert json.added == 2, "a bridge that fails stops neither the import nor the others"
assert (json.gone.first, json.gone.second) == (3, 4), "a removed module, as an attribute"
assert json.decoder.added == 5 and json.decoder.JSONDecoder, "a module that is not gone after all"
assert type(json.__loader__) is type(json.__spec__.loader) is importlib.machinery.SourceFileLoader
import json.gone
assert importlib.reload(json).added == 2
assert importlib.util.find_spec("absent") is None, "a package that is not installed stays so"
"""


@dataclass(frozen=True)
class Bridge:
    name: str
    package: str
    lacking: str
    pattern: str
    module: str
    is_new: bool
    code: str
    test: str
    old: str
    old_python: str = USUAL_PYTHON


@dataclass(frozen=True)
class Release:
    python: str
    requirements: tuple[str, ...] = ()
    resolution: str = "highest"


class Failure(Exception):
    pass


@functools.cache
def environment(work: Path, release: Release) -> Path:
    folder = Path(tempfile.mkdtemp(dir=work))
    subprocess.run(["uv", "venv", "-q", "--no-project", "-p", release.python, folder], check=True)
    if release.requirements:
        options = ["-q", "-p", str(folder), "--only-binary", ":all:", "--resolution", release.resolution]
        subprocess.run(["uv", "pip", "install", *options, *release.requirements], check=True)
    return folder


def run(venv: Path, program: str, bridges: list[tuple[str, int, str]]) -> subprocess.CompletedProcess[str]:
    """Installs the hook as `setup` does, or takes it away if there are no bridges, and runs the program."""
    site = next(venv.glob("lib/python*/site-packages"))
    hook = (ROOT / "src/setup/bridges.py").read_text()
    (site / "hook.py").write_text(hook.replace("\nBRIDGES = ...\n", f"\nBRIDGES = {json.dumps(bridges)}\n"))
    (site / "hook.pth").write_text("import hook\n" if bridges else "")
    # Without -B, bytecode could outlive a hook that is rewritten within the second.
    command = [str(venv / "bin/python"), "-I", "-B", "-c", program]
    return subprocess.run(command, cwd=venv, capture_output=True, text=True, timeout=600)


def output(venv: Path, program: str, bridges: list[tuple[str, int, str]]) -> str:
    result = run(venv, program, bridges)
    if result.returncode != 0:
        raise Failure(result.stderr)
    return result.stdout


def new_releases(bridge: Bridge) -> list[Release]:
    """The first release that lacks the name, and the latest."""
    if bridge.package == "python":
        return [Release(bridge.lacking.removeprefix(">=")), Release(NEWEST_PYTHON)]
    if bridge.package in ("torch", "torchvision"):
        return [Release("3.8", TORCH_1) if "<2" in bridge.lacking else Release(USUAL_PYTHON, TORCH_2)]
    requirements = (bridge.package + bridge.lacking,)
    return [Release(USUAL_PYTHON, requirements, "lowest-direct"), Release(USUAL_PYTHON, requirements)]


def check_bridge(work: Path, bridge: Bridge) -> None:
    if re.search(r"\(\?[=!<]|\\\d", bridge.pattern):
        raise Failure("Rust's regex crate has no look-around and no back-references")
    if not any(re.search(bridge.pattern, line, re.ASCII) for line in bridge.test.splitlines()):
        raise Failure("the pattern matches no line of the test")

    old = environment(work, Release(bridge.old_python, tuple(bridge.old.split())))
    expected = output(old, bridge.test, [])
    if not expected:
        raise Failure("the test prints nothing")
    served = [(bridge.module, int(bridge.is_new), bridge.code)]
    for release in new_releases(bridge):
        new = environment(work, release)
        without = run(new, bridge.test, [])
        if without.returncode == 0 or not re.search("(Attribute|Import|ModuleNotFound)Error", without.stderr):
            raise Failure(f"the name is not missing from {release}\n{without.stderr}")
        actual = output(new, bridge.test, served)
        if actual != expected:
            raise Failure(f"{release} prints\n{actual}and the old release prints\n{expected}")


def check_hook(work: Path, python: str) -> None:
    output(environment(work, Release(python)), HOOK_TEST, HOOK_BRIDGES)


def main() -> int:
    entries = tomllib.loads((ROOT / "data/bridges.toml").read_text())["bridge"]
    bridges = [Bridge(**entry) for entry in entries]
    wanted = set(sys.argv[1:])
    unknown = wanted - {bridge.name for bridge in bridges} - {bridge.package for bridge in bridges}
    if unknown:
        sys.exit(f"No such package or bridge: {', '.join(sorted(unknown))}")

    checks = {}
    for python in "3.7", NEWEST_PYTHON:
        checks[f"the hook on Python {python}"] = functools.partial(check_hook, python=python)
    for bridge in bridges:
        if not wanted or wanted & {bridge.name, bridge.package}:
            checks[bridge.name] = functools.partial(check_bridge, bridge=bridge)

    failed = 0
    with tempfile.TemporaryDirectory() as work:
        for name, check in checks.items():
            try:
                check(Path(work))
                print(f"ok      {name}", flush=True)
            except Failure as failure:
                failed += 1
                print(f"FAILED  {name}: {failure}", flush=True)
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
