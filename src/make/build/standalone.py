"""Rewrites a freshly built wheel so that it needs nothing from the toolchain or the build's folder.

Each library that the wheel links to is then found in one of five places: the wheel itself, the torch beside
it, one of NVIDIA's wheels, which it now requires, a copy that it now carries, or the system (glibc, GCC's
runtime and the driver). Emitted scripts run this file too, on Python 3.6 and later.

Usage: standalone.py WORK CACHE CUDA_RELEASE KIND [TOOLKIT_FOLDER...]
"""

import base64
import csv
import hashlib
import io
import os
import posixpath
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Set

SYSTEM = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|gcc_s|cuda|nvidia-.*|nvcuvid))\.so\b.*"
)
CXX_RUNTIME = "libstdc++.so.6"
# A library's wheel, and the header and macros that state its version. Without those it has the toolkit's.
NVIDIA = {
    "libcudart": ("nvidia-cuda-runtime", "", ""),
    "libnvrtc": ("nvidia-cuda-nvrtc", "", ""),
    "libcupti": ("nvidia-cuda-cupti", "", ""),
    "libnvToolsExt": ("nvidia-nvtx", "", ""),
    "libnvJitLink": ("nvidia-nvjitlink", "", ""),
    "libcublas": ("nvidia-cublas", "cublas_api.h", "CUBLAS_VER"),
    "libcublasLt": ("nvidia-cublas", "cublas_api.h", "CUBLAS_VER"),
    "libcufft": ("nvidia-cufft", "cufft.h", "CUFFT_VER"),
    "libcurand": ("nvidia-curand", "curand.h", "CURAND_VER"),
    "libcusolver": ("nvidia-cusolver", "cusolver_common.h", "CUSOLVER_VER"),
    "libcusparse": ("nvidia-cusparse", "cusparse.h", "CUSPARSE_VER"),
    "libnvjpeg": ("nvidia-nvjpeg", "nvjpeg.h", "NVJPEG_VER"),
    "libcudnn": ("nvidia-cudnn", "cudnn_version.h", "CUDNN"),
    "libnccl": ("nvidia-nccl", "nccl.h", "NCCL"),
}
# These open parts of their own by name, so a carried copy needs them beside it.
PARTS = {"libcudnn": "libcudnn_*.so.{major}", "libnvrtc": "libnvrtc-builtins.so.*"}
# A wheel of programs serves every Python, and so must look into the site-packages of each.
PYTHON_MINORS = range(6, 21)


class Provider(NamedTuple):
    """Where a library is once the wheel is installed: a folder of site-packages, and its name there."""

    folder: str
    name: str


def run(*command: object, **variables: str) -> str:
    environment = dict(os.environ, LC_ALL="C", **variables)
    words = [str(word) for word in command]
    return subprocess.check_output(words, env=environment, universal_newlines=True)


def needed_by(path: Path) -> Optional[List[str]]:
    """None for a file that the loader never sees, such as a cubin or a static program."""
    done = subprocess.run(
        ["patchelf", "--print-needed", str(path)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return done.stdout.decode().split() if done.returncode == 0 and done.stdout else None


def ldd(path: Path, search: str) -> str:
    environment = dict(os.environ, LC_ALL="C", LD_LIBRARY_PATH=search)
    command = ["ldd", str(path)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return os.fsdecode(done.stdout)


def installed_folder(member: str) -> str:
    """From site-packages, or with a leading slash from the environment's root."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return posixpath.dirname(member)
    scheme, _, rest = rest.partition("/")
    prefix = {"scripts": "/bin/", "data": "/"}.get(scheme, "")
    return posixpath.dirname(prefix + rest)


def from_origin(start: str, goal: str) -> List[str]:
    """The search paths that lead from one installed folder to another."""
    paths = []
    for minor in PYTHON_MINORS:
        site = "/lib/python3.{}/site-packages".format(minor)
        path = posixpath.relpath(posixpath.join(site, goal), posixpath.join(site, start))
        paths.append("$ORIGIN" if path == "." else "$ORIGIN/" + path)
    return list(dict.fromkeys(paths))


class Mender:
    def __init__(
        self, wheel: Path, work: Path, cache: str, cuda: str, kind: str, toolkits: List[Path]
    ) -> None:
        self.wheel, self.work, self.cache, self.cuda, self.toolkits = wheel, work, cache, cuda, toolkits
        self.tree = work / "standalone"
        self.shelf = wheel.name.split("-")[0] + ".libs"
        self.torch = Path(sysconfig.get_paths()["platlib"]) / "torch/lib"
        self.is_beside_torch = kind == "beside-torch"
        if self.is_beside_torch:
            program = "import importlib.util as u; print(u.find_spec('torch').origin)"
            self.torch = Path(run(sys.executable, "-c", program).strip()).parent / "lib"
        self.providers: Dict[str, Provider] = {}
        # The folders that a provided library needs in turn.
        self.further: Dict[str, List[str]] = {}
        self.requirements: Set[str] = set()
        self.changed: List[str] = []

    def unpack(self) -> List[str]:
        """Extracts the members that the loader will see, and returns their names."""
        shutil.rmtree(str(self.tree), ignore_errors=True)
        members = []
        with zipfile.ZipFile(str(self.wheel)) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    is_elf = file.read(4) == b"\x7fELF"
                if is_elf and needed_by(Path(archive.extract(member, str(self.tree)))) is not None:
                    members.append(member)
        for member in members:
            name = posixpath.basename(member)
            self.providers.setdefault(name, Provider(installed_folder(member), name))
        return members

    def locate(self, name: str, user: Path) -> Optional[Path]:
        """The file that the build linked to."""
        folders = [folder / lib for folder in self.toolkits for lib in ["lib64", "lib", "extras/CUPTI/lib64"]]
        found = re.search(r"^\s*{} => (/.*) \(0x".format(re.escape(name)), ldd(user, ""), re.MULTILINE)
        linked = [Path(found.group(1))] if found else []
        in_toolkit = [folder / name for folder in folders]
        # A toolkit of this machine may be on the loader's path, and is not the one that was used.
        candidates = in_toolkit + linked if name.split(".")[0] in NVIDIA else linked + in_toolkit
        for candidate in candidates:
            if candidate.is_file():
                return candidate
        # The compiler's own libraries, such as libgomp.
        own = Path(run(os.environ.get("CXX", "g++"), "-print-file-name=" + name).strip())
        return own if own.is_absolute() and own.is_file() else None

    def version_of(self, header: str, macro: str) -> Optional[str]:
        if not header:
            return self.cuda
        for folder in self.toolkits:
            if (folder / "include" / header).is_file():
                text = (folder / "include" / header).read_text(errors="replace")
                numbers = dict(re.findall(r"#define\s+{}_(MAJOR|MINOR|PATCH)\w*\s+(\d+)".format(macro), text))
                if len(numbers) == 3:
                    return "{MAJOR}.{MINOR}.{PATCH}".format(**numbers)
        return None

    def require(self, name: str) -> Optional[Provider]:
        """Requires NVIDIA's wheel of this library, if the index has the release that was built against."""
        major = int(self.cuda.split(".")[0])
        package, header, macro = NVIDIA.get(name.split(".")[0], ("", "", ""))
        version = self.version_of(header, macro)
        if not package or not version or major < 11:
            return None
        if major < 13 or package in ["nvidia-cudnn", "nvidia-nccl"]:
            package += "-cu{}".format(major)
        # The torch beside an extension has a pin of its own, which must go on holding.
        bound = version.split(".")[0] if self.is_beside_torch else version
        requirement = "{}=={}.*".format(package, bound)
        folder = self.work / "wheels"
        download = ["download", "--no-deps", "--only-binary", ":all:", "--dest", str(folder)]
        if subprocess.call([sys.executable, "-m", "pip"] + download + [requirement]) != 0:
            return None
        for wheel in folder.glob("{}-{}.*.whl".format(package.replace("-", "_"), bound)):
            with zipfile.ZipFile(str(wheel)) as archive:
                for member in archive.namelist():
                    if posixpath.basename(member) == name:
                        self.requirements.add(requirement)
                        return Provider(posixpath.dirname(member), name)
        return None

    def carry(self, name: str, source: Path) -> Provider:
        """Copies a library into the wheel. Under a new name, it cannot clash with another package's."""
        stem = name.split(".")[0]
        new_name = name
        if stem not in NVIDIA:
            digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
            new_name = name.replace(".so", "-{}.so".format(digest), 1)
        pattern = PARTS.get(stem, "").format(major=name.split(".")[-1])
        parts = sorted(source.parent.glob(pattern)) if pattern else []
        (self.tree / self.shelf).mkdir(exist_ok=True)
        for original, copy in [(source, new_name)] + [(part, part.name) for part in parts]:
            shutil.copyfile(str(original), str(self.tree / self.shelf / copy))
            self.changed.append(self.shelf + "/" + copy)
        print("carries", new_name)
        return Provider(self.shelf, new_name)

    def provide(self, name: str, user: Path) -> Optional[Provider]:
        """None for a library that is left to the system, or that cannot be found."""
        if name in self.providers:
            return self.providers[name]
        if SYSTEM.fullmatch(name) or name == CXX_RUNTIME:
            return None
        if self.is_beside_torch and (self.torch / name).is_file():
            return Provider("torch/lib", name)
        source = self.locate(name, user)
        if source is None:
            return None
        provider = self.providers[name] = self.require(name) or self.carry(name, source)
        if name.split(".")[0] in NVIDIA:
            # NVIDIA's libraries stay as they are, and inherit the search path of what loads them.
            others = [
                self.provide(other, source)
                for other in needed_by(source) or []
                if other.split(".")[0] in NVIDIA
            ]
            self.further[name] = [other.folder for other in others if other]
        else:
            run("patchelf", "--set-soname", provider.name, self.tree / self.shelf / provider.name)
            self.relink(self.shelf + "/" + provider.name, source)
        return provider

    def relink(self, member: str, original: Path) -> None:
        """Points one file at its providers. `original` still has the search path that it was built with."""
        path, folder = self.tree / member, installed_folder(member)
        old = run("patchelf", "--print-rpath", path).strip().split(":")
        is_carried = folder == self.shelf
        search = [entry for entry in old if "ORIGIN" in entry and not is_carried]
        edits = []
        for name in needed_by(path) or []:
            # A module gets Python's symbols from the interpreter, which may have no such library.
            if name.startswith("libpython") and ".so" in path.name:
                edits.append(["--remove-needed", name])
                continue
            provider = self.provide(name, original)
            if provider is None:
                continue
            if provider.name != name:
                edits.append(["--replace-needed", name, provider.name])
            for goal in [provider.folder] + self.further.get(name, []):
                search += from_origin(folder, goal)
        search = list(dict.fromkeys(search))
        if not edits and search == [entry for entry in old if entry]:
            return
        for edit in edits:
            run("patchelf", *edit, path)
        # RPATH, unlike RUNPATH, is inherited, and wins over LD_LIBRARY_PATH. An empty one would mean ".".
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(search) or "$ORIGIN", path)
        self.changed.append(member)

    def carry_cxx_runtime_if_newer(self, members: List[str]) -> None:
        """A fetched compiler's libstdc++ may have symbols that the system's lacks."""
        source = Path(run(os.environ.get("CXX", "g++"), "-print-file-name=" + CXX_RUNTIME).strip())
        if not source.is_file() or not os.path.realpath(str(source)).startswith(os.path.realpath(self.cache)):
            return
        if any(CXX_RUNTIME + ": version" in ldd(self.tree / member, "") for member in members):
            provider = self.providers[CXX_RUNTIME] = self.carry(CXX_RUNTIME, source)
            run("patchelf", "--set-soname", provider.name, self.tree / self.shelf / provider.name)
            for member in members:
                self.relink(member, self.tree / member)

    def mended_text(self, member: str, data: bytes) -> bytes:
        if member.endswith(".dist-info/METADATA") and self.requirements:
            first, rest = data.split(b"\n", 1)
            lines = ["Requires-Dist: " + requirement for requirement in sorted(self.requirements)]
            return b"\n".join([first] + [line.encode() for line in lines] + [rest])
        if member.endswith(".cmake"):
            # Projects that build against this wheel have their own toolkit, and need none of the rest.
            data = data.replace(os.fsencode(str(self.work / "cuda")), b"${CUDA_TOOLKIT_ROOT_DIR}")
            return re.sub(re.escape(os.fsencode(self.cache)) + rb'/[^;"\n>]*;?', b"", data)
        return data

    def repack(self) -> None:
        part = self.wheel.with_suffix(".part")
        rows = io.StringIO()
        record = csv.writer(rows, lineterminator="\n")
        with zipfile.ZipFile(str(self.wheel)) as old, zipfile.ZipFile(str(part), "w") as new:
            members = {info.filename: info for info in old.infolist() if not info.filename.endswith("/")}
            for name in self.changed:
                if name not in members:
                    members[name] = zipfile.ZipInfo(name)
                    members[name].external_attr = 0o100755 << 16
            (record_name,) = [name for name in members if re.fullmatch(r"[^/]*\.dist-info/RECORD", name)]
            for name, info in members.items():
                if name == record_name:
                    continue
                is_changed = name in self.changed
                data = (
                    (self.tree / name).read_bytes() if is_changed else self.mended_text(name, old.read(name))
                )
                new.writestr(info, data, zipfile.ZIP_DEFLATED)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
                record.writerow([name, "sha256=" + digest, len(data)])
            record.writerow([record_name, "", ""])
            new.writestr(members[record_name], rows.getvalue(), zipfile.ZIP_DEFLATED)
        part.replace(self.wheel)

    def mend(self) -> None:
        members = self.unpack()
        for member in members:
            self.relink(member, self.tree / member)
        self.carry_cxx_runtime_if_newer(list(dict.fromkeys(members + self.changed)))
        for requirement in sorted(self.requirements):
            print("requires", requirement)
        if self.changed:
            self.repack()
        shutil.rmtree(str(self.tree), ignore_errors=True)


def main() -> None:
    work, cache, cuda, kind = sys.argv[1:5]
    for wheel in Path(work, "dist").glob("*.whl"):
        Mender(wheel, Path(work), cache, cuda, kind, [Path(folder) for folder in sys.argv[5:]]).mend()


if __name__ == "__main__":
    main()
