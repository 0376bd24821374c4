"""Builds real environments with uv, and compares kernelfit's verdict with what Python does in each.

Usage: suite.py KERNELFIT WORK_FOLDER [--seed N] [--fix | --explain] [NAME...]

It needs uv, gcc, Python 3.12 and about 40 GB, and micromamba for the conda cases. With --fix, each broken
environment is also mended and put back. With --explain, it is mended by the first command of `explain`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from cases import Case, all_cases
from paste import first_command, run_in
from stub import build_stub

HERE = Path(__file__).parent
MIN_FREE_BYTES = 10 << 30


def uv(env: Path, words: str) -> None:
    verb, *rest = words.split()
    subprocess.run(["uv", "pip", verb, "-q", "-p", str(env), *rest], check=True)


def site_of(env: Path) -> Path:
    return next(env.glob("lib/python3.1?/site-packages"))


def make(kernelfit: str, case: Case, work: Path) -> dict[str, str]:
    """Builds the environment, and returns the variables to run it with."""
    env, shadow = work / "env", work / "shadow"
    for folder in (env, shadow):
        shutil.rmtree(folder, ignore_errors=True)
    if shutil.disk_usage(work).free < MIN_FREE_BYTES:
        subprocess.run(["uv", "cache", "clean", "-q"], check=True)
    if case.conda:
        create = ["micromamba", "create", "-qy", "-p", str(env), "-c", "conda-forge", "python=3.12"]
        variables = {**os.environ, "CONDA_OVERRIDE_CUDA": "12.9"}
        subprocess.run([*create, *case.conda.split()], check=True, env=variables, capture_output=True)
    else:
        subprocess.run(["uv", "venv", "-q", "--seed", "-p", "3.12", str(env)], check=True)
    for step in case.steps:
        verb, rest = step.split(" ", 1)
        if verb == "delete":
            for path in env.glob(rest):
                path.unlink()
        elif verb == "resolve":
            ask = [kernelfit, "resolve", *rest.split(), "--env", str(env), "--json"]
            command = json.loads(subprocess.run(ask, capture_output=True, check=True).stdout)["choice"][
                "command"
            ]
            print(" ", command, flush=True)
            subprocess.run(command + " -q", shell=True, check=True)
        elif verb == "shadow":
            uv(env, f"install --no-deps --target {shadow} {rest}")
        else:
            uv(env, step)
    folders = [build_stub(env, work / "stub"), *shadow.glob("nvidia/*/lib")]
    if case.wheels_on_path:
        folders += site_of(env).glob("nvidia/*/lib")
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, folders))}


def python_says(env: Path, variables: dict[str, str]) -> str:
    """The first failure, or an empty text."""
    oracle = [str(env / "bin/python"), str(HERE / "oracle.py")]
    names = subprocess.run(oracle, capture_output=True, text=True, check=True).stdout.split()
    for name in names:
        result = subprocess.run([*oracle, name], capture_output=True, text=True, env=variables, check=False)
        if result.returncode != 0:
            return f"{name}: {(result.stderr.strip().splitlines() or ['crashed'])[-1][-150:]}"
    return ""


def state_of(env: Path) -> dict[Path, tuple[int, int]]:
    """Each file's size and time. What Python compiles as it imports does not count."""
    paths = (path for path in env.rglob("*") if "__pycache__" not in path.parts and not path.is_dir())
    # conda's history goes on through an undo.
    paths = (path for path in paths if path != env / "conda-meta/history")
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in paths}


def conflicts(env: Path) -> int:
    log = subprocess.run(["uv", "pip", "check", "-p", str(env)], capture_output=True, text=True, check=False)
    return log.stderr.count("The package ")


def mend(kernelfit: str, env: Path, gpu: str, variables: dict[str, str]) -> str:
    """Fixes, imports, fixes again and undoes. The answer starts with WRONG if a promise was broken."""

    def fix(*flags: str) -> tuple[int, dict[str, Any]]:
        command = [kernelfit, "fix", "--env", str(env), "--json", *flags]
        result = subprocess.run(command, capture_output=True, env=variables, check=False)
        return result.returncode, json.loads(result.stdout)

    before, conflicts_before = state_of(env), conflicts(env)
    code, repair = fix("--yes", "--gpu", gpu)
    changes = [f"{change['name']} {change['from']}>{change['to']}" for change in repair.get("changes", [])]
    words = f"mended {len(changes)} {changes[:4]}"
    if code == 0:
        failure = python_says(env, variables)
        if failure or conflicts(env) > conflicts_before or fix("--yes", "--gpu", gpu)[1]["changes"]:
            words = f"WRONG {changes} {failure}"
    else:
        words = f"left {changes[:4]} {repair.get('error') or repair['obstacles'][0][:200]}"
    if fix("--undo")[0] != 0 or state_of(env) != before:
        words = f"WRONG undo {sorted(set(state_of(env).items()) ^ set(before.items()))[:3]} {words}"
    return words


def mend_by_explain(kernelfit: str, work: Path, failure: str, variables: dict[str, str]) -> str:
    env = work / "env"
    command = first_command(kernelfit, env, failure.split(":")[0], variables)
    after = run_in(env, command, variables)
    # The stub stands for the system's driver, which no command takes away.
    after["LD_LIBRARY_PATH"] = f"{build_stub(env, work / 'stub')}:{after.get('LD_LIBRARY_PATH', '')}"
    failure = python_says(env, after)
    return f"{'still-broken' if failure else 'works'} after {command} {failure}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelfit")
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fix", action="store_true")
    parser.add_argument("--explain", action="store_true")
    args = parser.parse_intermixed_args()
    work = args.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    counts = {"healthy": 0, "broken": 0, "unknown": 0, "WRONG": 0}
    for case in all_cases(args.seed):
        if args.names and not any(case.name.startswith(name) for name in args.names):
            continue
        variables = make(args.kernelfit, case, work)
        failure = python_says(work / "env", variables)
        check = [args.kernelfit, "check", str(work / "env"), "--gpu", "H100", "--json"]
        report = json.loads(subprocess.run(check, capture_output=True, env=variables, check=False).stdout)
        outcome = "broken" if failure else "healthy"
        if report["verdict"] == "unknown":
            outcome = "unknown"
        elif report["verdict"].startswith("runs") == bool(failure):
            outcome = "WRONG"
        counts[outcome] += 1
        errors = [f"{f['code']} {f['culprit']}" for f in report["findings"] if f["severity"] == "error"]
        print(
            outcome, case.name, report["verdict"], errors[0] if errors else "", failure, sep="\t", flush=True
        )
        if args.fix and (failure or case.gpu != "H100"):
            words = mend(args.kernelfit, work / "env", case.gpu, variables)
            counts[words.split()[0]] = counts.get(words.split()[0], 0) + 1
            print("  fix:", words, flush=True)
        if args.explain and failure and not case.conda:
            words = mend_by_explain(args.kernelfit, work, failure, variables)
            counts[words.split()[0]] = counts.get(words.split()[0], 0) + 1
            print("  explain:", words, flush=True)
    print(counts)
    return 1 if counts["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
