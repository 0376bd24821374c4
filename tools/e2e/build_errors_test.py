"""Has real compilers fail in each known way, pastes the log into `explain`, and runs its first command.

Usage: build_errors_test.py KERNELFIT WORK_FOLDER [NAME...]

It needs uv, micromamba, g++ 12 or 13, and about 15 GB. A command that calls `kernelfit build` is followed by
the installation of its wheel.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
ops = CUDAExtension("ops", ["ops.cpp", "kernel.cu"], extra_compile_args={"cxx": [], "nvcc": FLAGS})
setup(name="ops", ext_modules=[ops], cmdclass={"build_ext": BuildExtension})
"""
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "ops"};
PyMODINIT_FUNC PyInit_ops() { return PyModule_Create(&module); }
"""
KERNEL = "__global__ void twice(float *x) { x[0] *= 2; }\n"
ON_TYPE = """#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
void f(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {}); }
"""
BUILD = "pip install --no-build-isolation ."


@dataclass
class Case:
    name: str
    # The first finding's code and culprit.
    expected: str
    command: str = BUILD
    # Values may name the folders {cuda12}, {cuda13} and {gcc14}.
    variables: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    code: str = ""


CASES = [
    Case("isolated", "build-tool build isolation", "pip install ."),
    Case("no-nvcc", "build-tool nvcc", variables={"CUDA_HOME": ""}),
    Case("other-toolkit", "toolkit-mismatch nvcc", variables={"CUDA_HOME": "{cuda13}"}),
    Case("new-target", "toolkit-lacks-arch nvcc", variables={"TORCH_CUDA_ARCH_LIST": "12.0"}),
    Case("dropped-target", "toolkit-lacks-arch nvcc", flags=("-gencode=arch=compute_35,code=sm_35",)),
    Case("host-compiler", "host-compiler gcc", variables={"CC": "{gcc14}/bin/g++", "CXX": "{gcc14}/bin/g++"}),
    Case("thc", "abi-mismatch THC/THC.h", code="#include <THC/THC.h>\n"),
    Case("dispatch", "abi-mismatch AT_DISPATCH", code=ON_TYPE),
    # A limit stands in for a small machine, and would hold for any command after it too.
    Case("no-memory", "build-tool memory", variables={"CXX": "{small}"}, code="#include <ATen/ATen.h>\n"),
]


def prepare(work: Path) -> dict[str, str]:
    """The environment with torch, and the compilers."""
    if not (work / "env").exists():
        subprocess.run(["uv", "venv", "-q", "--seed", work / "env"], check=True)
        wanted = ["torch==2.8.0", "numpy", "ninja", "wheel"]
        subprocess.run(["uv", "pip", "install", "-q", "-p", work / "env", *wanted], check=True)
    packages = {
        "cuda12": ["cuda-nvcc-impl=12.6", "cuda-cudart-dev=12.6"],
        "cuda13": ["cuda-nvcc-tools=13.0"],
        "gcc14": ["gxx=14"],
    }
    for name, specs in packages.items():
        if not (work / name).exists():
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", work / name, "-c", "conda-forge", *specs], check=True
            )
    small = work / "small-g++"
    small.write_text('#!/bin/sh\nulimit -v 200000\nexec g++ "$@"\n')
    small.chmod(0o755)
    return {"small": str(small), **{name: str(work / name) for name in packages}}


def run(kernelfit: Path, work: Path, case: Case, folders: dict[str, str]) -> str:
    project = work / "ops"
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    (project / "setup.py").write_text(SETUP.replace("FLAGS", repr(list(case.flags))))
    (project / "ops.cpp").write_text(MODULE + case.code)
    (project / "kernel.cu").write_text(KERNEL)
    variables = {**os.environ, "CUDA_HOME": folders["cuda12"], "TORCH_CUDA_ARCH_LIST": "8.6"}
    variables["LIBRARY_PATH"] = f"{folders['cuda12']}/lib"
    variables.update({name: value.format(**folders) for name, value in case.variables.items()})
    variables = {name: value for name, value in variables.items() if value}
    gpu = "5090" if case.name == "new-target" else "3090"

    def shell(script: str) -> subprocess.CompletedProcess[str]:
        start = f'. ../env/bin/activate; kernelfit() {{ "{kernelfit}" "$@"; }}; exec 2>&1\n'
        return subprocess.run(
            ["bash", "-c", start + script], cwd=project, env=variables, capture_output=True, text=True
        )

    failed = shell(f"pip uninstall -qy ops; echo '$ {case.command}'; {case.command}")
    (work / f"{case.name}.log").write_text(failed.stdout)
    if failed.returncode == 0:
        return "WRONG the build has not failed"
    first = json.loads(shell(f"kernelfit explain --json --gpu {gpu} ../{case.name}.log").stdout)["findings"][
        0
    ]
    if f"{first['code']} {first['culprit']}" != case.expected:
        return f"WRONG {first}"
    command = first["fixes"][0]["command"] or "false"
    if case.name == "no-memory":
        return f"named {command}"
    install = " && pip install --no-deps dist/*.whl" if command.startswith("kernelfit build") else ""
    after = shell(f"rm -rf build; {command}{install} && cd .. && python -I -c 'import torch, ops'")
    return f"works {command}" if after.returncode == 0 else f"still-broken {command}\n{after.stdout[-600:]}"


def main() -> int:
    kernelfit, work = (Path(word).absolute() for word in sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    folders = prepare(work)
    outcomes = []
    for case in CASES:
        if case.name in sys.argv[3:] or not sys.argv[3:]:
            outcomes.append(run(kernelfit, work, case, folders))
            print(case.name, outcomes[-1], sep="\t", flush=True)
    return 1 if any(outcome.startswith("WRONG") for outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
