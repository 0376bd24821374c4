"""Tells a setup.py that the GPUs of the plan are present, whatever this machine has.

A .pth file imports this into the build's own Python, on 3.6 and later. KERNELFIT_BUILD_GPUS holds their
compute capabilities, as in "8.6;12.0". Installed packages, torch among them, still get the true answers,
as they would go on to use the GPU.
"""

import functools
import importlib.util
import os
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any, Callable, Dict, List, Optional, Tuple

GPUS = [gpu for gpu in os.environ.get("KERNELFIT_BUILD_GPUS", "").split(";") if gpu]
PLANNED_LIST = os.environ.get("TORCH_CUDA_ARCH_LIST", "")


def capability(device: object = None) -> Tuple[int, int]:
    # A device is a number, "cuda:1", a torch.device that prints so, or nothing.
    number = str(device).rpartition(":")[2]
    major, minor = GPUS[int(number) if number.isdigit() else 0].split(".")
    return int(major), int(minor)


def name(device: object = None) -> str:
    return "NVIDIA GPU of compute capability {}.{}".format(*capability(device))


def properties(device: object = None) -> types.SimpleNamespace:
    major, minor = capability(device)
    return types.SimpleNamespace(name=name(device), major=major, minor=minor)


ANSWERS: Dict[str, Callable[..., Any]] = {
    "is_available": lambda: True,
    "device_count": lambda: len(GPUS),
    "current_device": lambda: 0,
    "get_arch_list": lambda: ["sm_" + gpu.replace(".", "") for gpu in GPUS],
    "get_device_capability": capability,
    "get_device_name": name,
    "get_device_properties": properties,
}


def for_the_project(true: Callable[..., Any], planned: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(true)
    def answer(*arguments: object, **keywords: object) -> object:
        caller = sys._getframe(1)
        folders = caller.f_code.co_filename.split(os.sep)
        is_torch = caller.f_globals.get("__name__", "").split(".")[0] == "torch"
        if is_torch or "site-packages" in folders or "dist-packages" in folders:
            return true(*arguments, **keywords)
        return planned(*arguments, **keywords)

    return answer


def change_cuda(module: types.ModuleType) -> None:
    for question, planned in ANSWERS.items():
        if hasattr(module, question):
            setattr(module, question, for_the_project(getattr(module, question), planned))


def change_extension_builder(module: types.ModuleType) -> None:
    """Where setup.py sets a TORCH_CUDA_ARCH_LIST that torch refuses, or clears it, the plan's is put back."""
    original = getattr(module, "_get_cuda_arch_flags", None)
    if original is None:
        return

    def flags(*arguments: object, **keywords: object) -> List[str]:
        try:
            return list(original(*arguments, **keywords))
        except (ValueError, IndexError, RuntimeError, AssertionError):
            os.environ["TORCH_CUDA_ARCH_LIST"] = PLANNED_LIST
            return list(original(*arguments, **keywords))

    vars(module)["_get_cuda_arch_flags"] = flags


class Finder:
    """Changes each module as soon as it is imported. Importing torch here would slow every run of pip."""

    def __init__(self) -> None:
        self.changes = {"torch.cuda": change_cuda, "torch.utils.cpp_extension": change_extension_builder}

    def find_spec(self, name: str, path: object = None, target: object = None) -> Optional[ModuleSpec]:
        # While it is taken out, the search below passes over this finder.
        change = self.changes.pop(name, None)
        if change is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.changes[name] = change
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_change(module: types.ModuleType) -> None:
            execute(module)
            change(module)

        loader.exec_module = execute_and_change
        return spec


if GPUS:
    sys.meta_path.insert(0, Finder())
