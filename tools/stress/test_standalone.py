"""The two scripts that make a built wheel stand alone and prove it, on real shared libraries."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "src/make/build"
LOADER = "import ctypes, os\nanswer = ctypes.CDLL(os.path.dirname(__file__) + '/lib/libdemo.so').demo()\n"


def library(path, code, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, f"-Wl,-soname,{path.name}", *flags]
    subprocess.run(command, input=code, text=True, check=True)
    return path


def wheel(folder, name, version, files):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files |= {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in files.items():
            archive.writestr(member, data)
    return path


class Build:
    """A wheel whose library needs cuBLAS and a helper, which needs another. All three lie in the cache."""

    def __init__(self, root, published):
        self.root, self.cache, self.work = root, root / "cache", root / "cache/work"
        self.toolkit, others = self.work / "cuda", self.cache / "others"
        cublas = library(self.toolkit / "lib64/libcublas.so.12", "int blas() { return 40; }")
        (self.toolkit / "include").mkdir()
        macros = "#define CUBLAS_VER_MAJOR 12\n#define CUBLAS_VER_MINOR 4\n#define CUBLAS_VER_PATCH 5\n"
        (self.toolkit / "include/cublas_api.h").write_text(macros)
        inner = library(others / "libinner.so.1", "int inner() { return 2; }")
        rpath = f"-Wl,-rpath,{others}:{cublas.parent}"
        outer = library(
            others / "libouter.so.3", "int inner(); int outer() { return inner(); }", inner, rpath
        )
        code = "int blas(); int outer(); int demo() { return blas() + outer(); }"
        demo = library(root / "libdemo.so", code, cublas, outer, rpath)
        files = {
            "demo/__init__.py": LOADER,
            "demo/lib/libdemo.so": demo.read_bytes(),
            "demo/demo.cmake": f'"{self.toolkit}/lib64/libcudart.so;{others}/libmkl.a;dl"',
        }
        self.wheel = wheel(self.work / "dist", "demo", "1", files)
        member = {"nvidia/cublas/lib/libcublas.so.12": cublas.read_bytes()}
        wheel(root / "index", "nvidia_cublas_cu12", published, member)
        self.variables = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(root / "index")}

    def script(self, name, *arguments):
        command = [sys.executable, SCRIPTS / name, self.work, self.cache, *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True)

    def trial(self, **settings):
        usual = {"shared": [], "first": "", "program": "", "companions": {}, "sites": []}
        return self.script("trial.py", json.dumps(usual | settings))


@pytest.mark.parametrize("published, is_required", [("12.4.5.8", True), ("12.6.0.1", False)])
def test_a_wheel_works_once_the_cache_is_gone(tmp_path, published, is_required):
    build = Build(tmp_path, published)
    done = build.script("standalone.py", "12.4", "alone", build.toolkit)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(build.wheel) as archive:
        assert not any(os.fsencode(build.cache) in archive.read(name) for name in archive.namelist())
        assert archive.read("demo/demo.cmake") == b'"${CUDA_TOOLKIT_ROOT_DIR}/lib64/libcudart.so;dl"'
        metadata = archive.read("demo-1.dist-info/METADATA").decode()
        assert ("Requires-Dist: nvidia-cublas-cu12==12.4.5.*" in metadata) == is_required
        assert ("demo.libs/libcublas.so.12" in archive.namelist()) != is_required
    for folder in [build.toolkit, build.cache / "others"]:
        shutil.rmtree(folder)
    companions = {"good": "import demo", "bad": "import nothing_of_this_name"}
    done = build.trial(program="import demo; assert demo.answer == 42", companions=companions)
    assert done.returncode == 0, done.stdout
    outcome = json.loads((build.work / "trial.json").read_text())
    assert outcome == {"imported": ["demo"], "warnings": [], "failing_companions": ["bad"]}


def test_the_trial_refuses_a_wheel_that_leans_on_the_cache(tmp_path):
    done = Build(tmp_path, "12.4.5.8").trial()
    assert done.returncode == 1
    assert "error: import demo takes" in done.stdout and "error: libdemo.so takes" in done.stdout
