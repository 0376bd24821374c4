"""Installs a freshly built wheel into a fresh environment, and imports it while the loader keeps a log.

It fails if a library is missing, a symbol is undefined, or anything comes from the cache. An import that
fails for another reason, such as the lack of a GPU, shows nothing either way and becomes a warning. The
outcome is written to WORK/trial.json. Emitted scripts run this file too, on Python 3.6 and later.

Usage: trial.py WORK CACHE SETTINGS_AS_JSON [ARGUMENT_FOR_PIP...]
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Dict, List, Tuple

DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid)\.so")
LOADER_ERRORS = [
    "undefined symbol",
    "cannot open shared object",
    "' not found (required by",
    "executable stack",
]


class Trial:
    def __init__(self, work: Path, cache: str, shared: List[str]) -> None:
        self.work, self.folder = work, work / "trial"
        self.python = str(self.folder / "bin/python")
        self.cache = os.path.realpath(cache) + "/"
        self.shared = shared
        # A Python that was fetched has its own libraries in the cache, which are not the wheel's.
        self.allowed = tuple(
            os.path.realpath(path) + "/" for path in [str(self.folder), sys.base_prefix] + shared
        )
        hidden = ("LD_", "CUDA_HOME", "CUDA_PATH", "CUDNN_", "PYTHONPATH")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        folders = os.environ.get("PATH", "").split(":")
        self.variables["PATH"] = ":".join(folder for folder in folders if not self.is_in_cache(folder))
        self.errors: List[str] = []
        self.warnings: List[str] = []

    def is_in_cache(self, path: str) -> bool:
        real = os.path.realpath(path)
        return real.startswith(self.cache) and not real.startswith(self.allowed)

    def run(self, command: List[str], **variables: str) -> Tuple[bool, str]:
        environment = dict(self.variables, LC_ALL="C", **variables)
        done = subprocess.run(
            command, cwd=str(self.folder), env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        return done.returncode == 0, done.stdout.decode(errors="replace")

    def install(self, wheel: Path, arguments: List[str]) -> bool:
        """Returns whether what the wheel requires was installed too."""
        shutil.rmtree(str(self.folder), ignore_errors=True)
        subprocess.check_call([sys.executable, "-m", "venv", str(self.folder)])
        pip = [self.python, "-m", "pip", "install", "--no-compile"]
        subprocess.call(pip + ["--quiet", "--upgrade", "pip"])
        (site,) = self.folder.glob("lib/python*/site-packages")
        lines = ["import site; site.addsitedir({!a})\n".format(folder) for folder in self.shared]
        (site / "user.pth").write_text("".join(lines))
        subprocess.check_call(pip + ["--no-deps", "--ignore-installed", str(wheel)])
        (self.work / "wheels").mkdir(exist_ok=True)
        return subprocess.call(pip + ["--find-links", str(self.work / "wheels"), str(wheel)] + arguments) == 0

    def link_shared_libraries(self, site: Path) -> None:
        """The wheel looks for torch's and NVIDIA's libraries beside itself, as they will be for the user."""
        for shared in map(Path, self.shared):
            for folder in list(shared.glob("torch/lib")) + list(shared.glob("nvidia/*/lib")):
                link = site / folder.relative_to(shared)
                if not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(folder)

    def check_links(self, path: Path) -> None:
        """Also covers the libraries that are opened only later, and programs."""
        for name, found in re.findall(
            r"^\s*(\S+) => (not found|/.*(?= \(0x))", self.run(["ldd", str(path)])[1], re.M
        ):
            if found == "not found" and not DRIVER.match(name):
                self.errors.append("{} needs {}, which is not found".format(path.name, name))
            elif found != "not found" and self.is_in_cache(found):
                self.errors.append("{} takes {} from the cache".format(path.name, found))

    def check_program(self, title: str, program: str) -> bool:
        log = self.folder / "loader"
        worked, output = self.run([self.python, "-c", program], LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(log))
        for file in self.folder.glob("loader.*"):
            for path in re.findall(r"calling init: (/.*)", file.read_text(errors="replace")):
                if self.is_in_cache(path):
                    self.errors.append("{} takes {} from the cache".format(title, path))
            file.unlink()
        if not worked:
            print(output)
            last = (output.strip().splitlines() or ["it crashed"])[-1]
            is_ours = any(sign in last for sign in LOADER_ERRORS) and not DRIVER.search(last)
            (self.errors if is_ours else self.warnings).append("{} fails: {}".format(title, last))
        return worked

    def works_with(self, sites: List[str], program: str) -> bool:
        """Whether a package of the user's works beside the wheel, which comes first on the path."""
        worked, output = self.run(
            [self.python, "-c", "import sys; sys.path += {!a}; {}".format(sites, program)]
        )
        print(output)
        return worked


def modules_of(members: List[str]) -> List[str]:
    names = set()
    for member in members:
        found = re.fullmatch(r"([A-Za-z_]\w*)(/__init__\.py|\.(cpython[\w-]*|abi3)\.so)", member)
        if found and found.group(1) not in ["test", "tests", "examples", "docs", "benchmarks"]:
            names.add(found.group(1))
    return sorted(names)


def compiled_modules_of(archive: zipfile.ZipFile) -> List[str]:
    """Those inside packages, which importing the package may not load."""
    names = []
    for member in archive.namelist():
        found = re.fullmatch(r"((?:[A-Za-z_]\w*/)+)(\w+)\.(cpython[\w-]*|abi3)\.so", member)
        # A library of operators is named like a module, and is none.
        if found and b"PyInit_" + found.group(2).encode() in archive.read(member):
            names.append(found.group(1).replace("/", ".") + found.group(2))
    return sorted(names)


def main() -> int:
    work, cache, settings = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    (wheel,) = (work / "dist").glob("*.whl")
    with zipfile.ZipFile(str(wheel)) as archive:
        members = archive.namelist()
        modules = modules_of(members) + compiled_modules_of(archive)
    trial = Trial(work, cache, settings["shared"])
    imported, failing = [], []
    if trial.install(wheel, sys.argv[4:]):
        (site,) = trial.folder.glob("lib/python*/site-packages")
        trial.link_shared_libraries(site)
        for member in members:
            inside = re.sub(r"^[^/]*\.data/(data/|purelib/|platlib/)?", "", member).replace(
                "scripts/", "bin/", 1
            )
            for path in {site / member, site / inside, trial.folder / inside}:
                if path.is_file() and (".so" in path.name or os.access(str(path), os.X_OK)):
                    trial.check_links(path)
        for module in modules:
            if trial.check_program("import " + module, settings["first"] + "import " + module):
                imported.append(module)
        if (
            settings["program"]
            and not trial.errors
            and not trial.check_program("a first use", settings["program"])
        ):
            trial.errors.append("the wheel does not compute")
        companions: Dict[str, str] = settings["companions"]
        failing = [
            name for name, program in companions.items() if not trial.works_with(settings["sites"], program)
        ]
    else:
        trial.warnings.append("pip could not install what it requires, so it was not imported")
    outcome = {"imported": imported, "warnings": trial.warnings, "failing_companions": failing}
    (work / "trial.json").write_text(json.dumps(outcome))
    for warning in trial.warnings:
        print("warning:", warning)
    for error in dict.fromkeys(trial.errors):
        print("error:", error)
    # Companions are built against the torch in it.
    if not trial.errors and not failing:
        shutil.rmtree(str(trial.folder), ignore_errors=True)
    return 1 if trial.errors else 0


if __name__ == "__main__":
    sys.exit(main())
