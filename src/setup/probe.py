"""Runs a setup.py up to its setup() call, as if a GPU and a toolkit were there.

It exits with 10 if the package compiles no CUDA code. Its .cu files may be behind a switch, and are then
not worth a toolkit.
"""

import os
import runpy
import sys

import setuptools  # type: ignore[import-untyped]

WITHOUT_CUDA = 10


def setup(**arguments: "list[setuptools.Extension]") -> None:
    # An extension without sources is built by some other tool, which may well call nvcc.
    sources = [
        list(map(str, extension.sources)) or [".cu"] for extension in arguments.get("ext_modules") or []
    ]
    has_cuda = any(name.endswith(".cu") for names in sources for name in names)
    os._exit(1 if has_cuda else WITHOUT_CUDA)


__import__("kernelfit_planned_gpus")
for module in (setuptools, __import__("distutils.core").core):
    vars(module)["setup"] = setup
sys.argv = ["setup.py", "bdist_wheel"]
sys.path.insert(0, os.getcwd())
runpy.run_path("setup.py", run_name="__main__")
