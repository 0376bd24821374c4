"""The Python that helps an old extension to build, run against a stand-in for torch."""

import json
import os
import subprocess
import sys

from test_standalone import SCRIPTS, library, wheel

CUDA = """
def is_available(): return False
def device_count(): return 0
def get_device_capability(device=None): raise RuntimeError("no driver")
def get_device_properties(device): raise RuntimeError("no driver")
"""
BUILDER = """
import os, torch
def sees_a_gpu(): return torch.cuda.is_available()
def _get_cuda_arch_flags(cflags=None):
    if os.environ["TORCH_CUDA_ARCH_LIST"] == "3.0": raise ValueError("Unknown CUDA arch")
    return [os.environ["TORCH_CUDA_ARCH_LIST"]]
"""
SETUP = """
import planned_gpus, os, sys
assert "torch" not in sys.modules
import torch
from torch.cuda import is_available
from torch.utils import cpp_extension
assert is_available() and torch.cuda.device_count() == 2
assert torch.cuda.get_device_capability() == (8, 6) and torch.cuda.get_device_properties("cuda:1").major == 12
assert not cpp_extension.sees_a_gpu()
for stated, used in [("9.0a", "9.0a"), ("3.0", "8.6;12.0")]:
    os.environ["TORCH_CUDA_ARCH_LIST"] = stated
    assert cpp_extension._get_cuda_arch_flags() == [used]
"""


def test_only_the_project_is_told_of_the_planned_gpus(tmp_path):
    (tmp_path / "torch/utils").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("from . import cuda")
    (tmp_path / "torch/cuda.py").write_text(CUDA)
    (tmp_path / "torch/utils/cpp_extension.py").write_text(BUILDER)
    variables = {
        "PYTHONPATH": f"{tmp_path}:{SCRIPTS}",
        "KERNELFIT_BUILD_GPUS": "8.6;12.0",
        "TORCH_CUDA_ARCH_LIST": "8.6;12.0",
    }
    subprocess.run([sys.executable, "-B", "-c", SETUP], env=os.environ | variables, check=True)


def test_the_trial_imports_a_compiled_module_beside_the_torch_of_the_user(tmp_path):
    site = tmp_path / "site"
    work = tmp_path / "cache/work"
    c10 = library(site / "torch/lib/libc10.so", "int c10() { return 0; }")
    code = "int c10(), gone(); int PyInit__C() { return c10() + gone(); }"
    module = library(tmp_path / "_C.abi3.so", code, c10, "-Wl,-rpath,$ORIGIN/../torch/lib")
    wheel(work / "dist", "demo", "1", {"demo/__init__.py": "", "demo/_C.abi3.so": module.read_bytes()})
    settings = {"shared": [str(site)], "first": "", "program": "", "companions": {}, "sites": []}
    command = [sys.executable, SCRIPTS / "trial.py", work, work.parent, json.dumps(settings)]
    done = subprocess.run(command, env=os.environ | {"PIP_NO_INDEX": "1"}, capture_output=True, text=True)
    assert "undefined symbol: gone" in done.stdout and "not found" not in done.stdout
    assert done.returncode == 1
