"""Tries each package of data/known.toml, in its newest release and in an old one, against a real import.

Usage: try_entries.py KERNELFIT WORK_FOLDER [ENTRY...]

A case is wrong if kernelfit's verdict is not what Python does, or if the entry names files that the wheel
does not have. It needs uv, gcc, Python 3.12 and room for one environment, about 12 GB, besides uv's cache.
"""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent / "loading"))

from stub import build_stub
from suite import HERE as LOADING_SUITE
from suite import site_of, uv

KNOWN = tomllib.loads((Path(__file__).parents[2] / "data/known.toml").read_text())
PYTHON = "3.12"
OLD_TORCH = "torch==2.9.1"


@dataclass
class Trial:
    # The entries that it covers, with spaces between them.
    entries: str
    # Python code that fails unless the package gets as far towards the GPU as a stub driver allows.
    probe: str
    # Requirements, with the package first. In `newest` it is held to its newest release.
    newest: str
    old: str
    # A companion is also tried beside the wrong torch.
    is_companion: bool = False
    wheels_on_path: bool = False


BITSANDBYTES = """
import ctypes, torch, types
from bitsandbytes.cextension import get_cuda_bnb_library_path
major, minor = map(int, torch.version.cuda.split("."))
cuda = types.SimpleNamespace(cuda_version_string=f"{major}{minor}", cuda_version_tuple=(major, minor))
ctypes.CDLL(str(get_cuda_bnb_library_path(cuda)))
"""
COMFY_KITCHEN = "from comfy_kitchen.backends import cuda; assert cuda._EXT_AVAILABLE, cuda._EXT_ERROR"
CUPY = "import cupy; oracle.cupy()"
NUMBA = "import numba.cuda"

TRIALS = [
    Trial("torch", "oracle.torch()", "torch", OLD_TORCH),
    Trial("torchvision", "oracle.torchvision()", "torchvision", "torchvision==0.24.1", is_companion=True),
    Trial("torchaudio", "oracle.torchaudio()", "torchaudio torch", "torchaudio==2.9.1", is_companion=True),
    Trial("xformers", "oracle.xformers()", "xformers", "xformers==0.0.33.post2", is_companion=True),
    Trial("bitsandbytes", BITSANDBYTES, "bitsandbytes", f"bitsandbytes==0.48.2 {OLD_TORCH}"),
    Trial("comfy-kitchen", COMFY_KITCHEN, "comfy-kitchen torch", f"comfy-kitchen==0.2.7 {OLD_TORCH}"),
    Trial("triton", "import triton", "triton torch", f"triton==3.5.1 {OLD_TORCH}"),
    Trial(
        "flashinfer-python", "import flashinfer", "flashinfer-python", f"flashinfer-python==0.5.3 {OLD_TORCH}"
    ),
    Trial("flashinfer-cubin", "import flashinfer_cubin", "flashinfer-cubin", "flashinfer-cubin==0.5.3"),
    Trial("numba", NUMBA, "numba", "numba==0.60.0"),
    Trial("numba-cuda", NUMBA, "numba-cuda[cu12]", "numba-cuda[cu12]==0.20.0 numpy<2.3"),
    Trial("tensorflow", "oracle.tensorflow()", "tensorflow[and-cuda]", "tensorflow[and-cuda]==2.18.0"),
    Trial("jaxlib", "oracle.jax()", "jaxlib jax", "jaxlib==0.4.38 jax==0.4.38"),
    Trial("jax-cuda-plugin jax-cuda-pjrt", "oracle.jax()", "jax[cuda12]", "jax[cuda12]==0.4.38"),
    Trial("onnxruntime", "oracle.onnxruntime()", "onnxruntime", "onnxruntime==1.22.0"),
    Trial(
        "onnxruntime-gpu",
        "oracle.onnxruntime()",
        "onnxruntime-gpu[cuda,cudnn]",
        "onnxruntime-gpu[cuda,cudnn]==1.22.0",
    ),
    Trial(
        "ctranslate2",
        "oracle.ctranslate2()",
        "ctranslate2 nvidia-cublas-cu12",
        "ctranslate2==4.4.0 setuptools<80 nvidia-cublas-cu12 nvidia-cudnn-cu12<9",
        wheels_on_path=True,
    ),
    Trial(
        "cupy",
        CUPY,
        "cupy-cuda13x[ctk]",
        "cupy-cuda12x==13.3.0 nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12",
        wheels_on_path=True,
    ),
    Trial(
        "sgl-kernel",
        "oracle.sgl_kernel()",
        "sglang-kernel",
        f"sgl-kernel==0.3.21 {OLD_TORCH}",
        is_companion=True,
    ),
    Trial("vllm", "import vllm; oracle.vllm()", "vllm", "vllm==0.15.1"),
    Trial("sglang", "import sglang; oracle.sgl_kernel()", "sglang", "sglang==0.5.9 --prerelease=allow"),
]


def hold_to_newest(requirements: str) -> str:
    """Pins the first requirement. Left alone, uv would take an older release to satisfy the others."""
    package, *others = requirements.split()
    command = ["uv", "pip", "compile", "-q", "--no-deps", "--python-version", PYTHON, "-"]
    pins = subprocess.run(command, input=package, stdout=subprocess.PIPE, text=True, check=True).stdout
    version = re.findall(r"==(\S+)", pins)[-1]
    return " ".join([f"{package}=={version}", *others])


def cases_of(trial: Trial) -> dict[str, list[str]]:
    """Each case's name, and the arguments of the installs that make its environment."""
    newest = hold_to_newest(trial.newest)
    cases = {"newest": [newest], "old": [trial.old]}
    if trial.is_companion:
        cases["newest, old torch"] = [f"{OLD_TORCH} numpy pillow", f"--no-deps {newest.split()[0]}"]
        cases["old, newest torch"] = ["torch numpy pillow", f"--no-deps {trial.old.split()[0]}"]
    return cases


def installed_files(env: Path, entry: str) -> list[str]:
    files: list[str] = []
    for distribution in importlib.metadata.distributions(path=[str(site_of(env))]):
        name = distribution.name.lower().replace("_", "-")
        if KNOWN["aliases"].get(name, name) == entry:
            files += map(str, distribution.files or [])
    return files


def stem(path: str) -> str:
    """As known.toml spells it: ctranslate2.libs/libctranslate2-1f2e3d4c.so.4 is ctranslate2."""
    name = Path(path).name.lower().removeprefix("lib").split(".")[0]
    return re.sub(r"-[0-9a-f]{8,}$", "", name)


def stale_rules(env: Path, entry: str) -> list[str]:
    """The rules that match nothing. A rule lists the names of many releases, so one match is enough."""
    files = installed_files(env, entry)
    if not files:
        return [f"{entry} is not installed"]
    libraries = [path for path in files if re.search(r"\.so(\.|$)", path)]
    # A release that is Python alone, as xformers 0.0.36 is, has nothing to match.
    if not libraries:
        return []
    facts = KNOWN["packages"][entry]
    stems = {stem(path) for path in libraries}
    without_suffixes = {re.sub(r"\.[^/]*$", "", path) for path in libraries}
    host = facts.get("host")
    rules = [
        ("main", facts.get("main", []), stems),
        ("features", facts.get("features", []), stems),
        (
            "files",
            [name for rule in facts.get("load", []) for name in rule.get("files", [])],
            without_suffixes,
        ),
    ]
    if host:
        rules.append(("version_file", [host["version_file"]], set(files)))
        rules.append(("target_list", host["target_list"]["files"], set(files)))
    return [
        f"`{key}` of {entry} matches nothing" for key, names, has in rules if names and has.isdisjoint(names)
    ]


def python_says(env: Path, probe: str, variables: dict[str, str]) -> str:
    """The failure, or an empty text."""
    command = [str(env / "bin/python"), "-c", f"import oracle\n{probe}"]
    # Compiling torch's modules takes longer than all the rest, so cases with the same torch share the result.
    torch = "".join(path.stem for path in site_of(env).glob("torch-*.dist-info"))
    bytecode = env.parent / "bytecode" / torch
    variables = {**variables, "PYTHONPATH": str(LOADING_SUITE), "PYTHONPYCACHEPREFIX": str(bytecode)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    result = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if result.returncode == 0:
        return ""
    return (result.stderr.strip().splitlines() or ["crashed"])[-1][-200:]


def kernelfit_says(report: dict[str, Any], entry: str) -> str:
    """One of "loads", "fails", "unknown" and "not judged"."""
    facts = KNOWN["packages"][entry]
    # These cost one feature at most, so it is a finding that speaks of them, and not the verdict.
    if "serves" in facts or "compiles" in facts:
        for finding in report["findings"]:
            if finding["message"].startswith("Not judged") and f" {entry} " in finding["message"]:
                return "not judged"
            if finding.get("package") == entry and finding["code"] != "caveat":
                return "fails"
    if report["verdict"] == "unknown":
        return "unknown"
    return "loads" if report["verdict"].startswith("runs") else "fails"


def try_case(kernelfit: str, work: Path, trial: Trial, installs: list[str]) -> tuple[str, str]:
    """The outcome, and what each side said."""
    env = work / "env"
    shutil.rmtree(env, ignore_errors=True)
    subprocess.run(["uv", "venv", "-q", "-p", PYTHON, str(env)], check=True)
    for arguments in installs:
        uv(env, f"install {arguments}")
    folders = [build_stub(env, work / "stub")]
    if trial.wheels_on_path:
        folders += site_of(env).glob("nvidia/*/lib")
    variables = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, folders))}

    failure = python_says(env, trial.probe, variables)
    check = [kernelfit, "check", str(env), "--gpu", "H100", "--json"]
    report = json.loads(subprocess.run(check, capture_output=True, env=variables, check=False).stdout)
    entries = trial.entries.split()
    verdict = kernelfit_says(report, entries[0])
    stale = [rule for entry in entries for rule in stale_rules(env, entry)]

    errors = [finding["message"] for finding in report["findings"] if finding["severity"] == "error"]
    words = "\n  ".join([f"Python: {failure or 'loads'}", f"kernelfit: {verdict}", *errors[:1], *stale])
    if stale:
        return "WRONG", words
    if verdict == "not judged":
        return verdict, words
    return ("agreed" if verdict == ("fails" if failure else "loads") else "WRONG"), words


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelfit")
    parser.add_argument("work", type=Path)
    parser.add_argument("entries", nargs="*")
    args = parser.parse_args()
    covered = {entry for trial in TRIALS for entry in trial.entries.split()}
    if unmatched := covered ^ set(KNOWN["packages"]):
        sys.exit(f"TRIALS and data/known.toml must name the same packages: {', '.join(sorted(unmatched))}")
    if unknown := set(args.entries) - covered:
        parser.error(f"no such entry: {', '.join(sorted(unknown))}")
    wanted = set(args.entries) or covered
    work = args.work.absolute()
    work.mkdir(parents=True, exist_ok=True)

    counts: Counter[str] = Counter()
    for trial in TRIALS:
        if wanted.isdisjoint(trial.entries.split()):
            continue
        for name, installs in cases_of(trial).items():
            try:
                outcome, words = try_case(args.kernelfit, work, trial, installs)
            except (subprocess.CalledProcessError, json.JSONDecodeError) as error:
                outcome, words = "NOT RUN", str(error)
            counts[outcome] += 1
            print(f"{outcome}: {trial.entries}, {name} ({'; '.join(installs)})\n  {words}", flush=True)
    shutil.rmtree(work / "env", ignore_errors=True)
    print(dict(counts))
    return 1 if counts["WRONG"] or counts["NOT RUN"] else 0


if __name__ == "__main__":
    sys.exit(main())
