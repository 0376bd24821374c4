"""Indexes on the loopback interface, an environment and a project, for the tests of `fix`.

`ops` 3 has dropped the V100, and `ops` 2 has not. The tools are the real pip, uv and Poetry.
"""

from __future__ import annotations

import hashlib
import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from support import PROGRAM, TAGS, Outcome, Package, fixture
from workshop import Server, sha256

OLD, NEW = "cu11-37-70-lz4.so", "cu12-86.so"
PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"

# A build backend that needs nothing, and leaves a mark wherever it runs.
BACKEND = """
import os, pathlib, tomllib, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    pathlib.Path("built.txt").write_text("")
    if "BACKEND_LOG" in os.environ:
        pathlib.Path(os.environ["BACKEND_LOG"]).write_text(os.getcwd())
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    stem = f"{project['name']}-{project.get('version', '0.1')}"
    head = f"Metadata-Version: 2.1\\nName: {project['name']}\\nVersion: {project.get('version', '0.1')}\\n"
    needs = "".join(f"Requires-Dist: {need}\\n" for need in project.get("dependencies", []))
    files = {
        f"{project['name']}.pth": os.getcwd() + "\\n",
        f"{stem}.dist-info/METADATA": head + needs,
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\\n" for path in [*files, record])
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{stem}-py3-none-any.whl"

build_wheel = build_editable
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def changes(repair: Any) -> dict[str, tuple[str | None, str | None]]:  # noqa: ANN401
    return {change["name"]: (change["from"], change["to"]) for change in repair["changes"]}


def tree(folder: Path) -> dict[Path, bytes | None]:
    """Each file's hash, and each folder. pip's own files are many, and never change."""
    paths = [path for path in folder.rglob("*") if "pip" not in path.relative_to(folder).parts]
    return {path: hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None for path in paths}


class Shop(Server):
    """The index `public` stands in for the default one. The environment is `project/.venv`."""

    def __init__(
        self, folder: Path, installer: str = "uv", *flags: str, python: str = sys.executable
    ) -> None:
        super().__init__()
        self.folder, self.project, self.gpu = folder, folder / "project", "V100"
        self.env = self.project / ".venv"
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "KERNELFIT_CACHE_DIR": str(folder / "cache"),
            "KERNELFIT_IGNORE_SYSTEM_CUDA": "1",
            "PIP_INDEX_URL": self.index("public"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": self.index("public"),
            "UV_HTTP_RETRIES": "0",
            "POETRY_KEYRING_ENABLED": "false",
            "PYTHONDONTWRITEBYTECODE": "1",
            # Nothing but the test's own server can be reached.
            "https_proxy": "http://127.0.0.1:1",
        }
        for name in ("home", "tmp", "project"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        make = ["uv", "venv", "-q", "-p", python] if installer == "uv" else [python, "-m", "venv"]
        self.tool(*make, *flags, self.env)

    @property
    def python(self) -> Path:
        return self.env / "bin/python"

    @property
    def site(self) -> Path:
        return next(self.env.glob("lib/*/site-packages"))

    def index(self, name: str) -> str:
        return f"{self.url}/{name}"

    def publish(
        self,
        name: str,
        version: str,
        kernels: str | None = None,
        requires: Sequence[str] = (),
        *,
        code: str = "",
        files: Mapping[str, bytes] | None = None,
        on: str | None = "public",
        link: str = "",
        hashed: str | None = None,
        tags: str | None = None,
    ) -> Path:
        """`link` holds further attributes of its link, and `hashed` replaces the link's true hash."""
        module = name.replace("-", "_")
        members = {f"{module}/__init__.py": f"ORIGIN = {os.path.basename(on or 'own')!r}\n{code}".encode()}
        members[f"{module}/only_in_{version.replace('.', '_').replace('+', '_')}.py"] = b""
        if kernels:
            members[f"{module}/k.so"] = fixture(kernels)
        tags = tags or (TAGS if kernels else "py3-none-any")
        package = Package(name, version, {**members, **(files or {})}, requires=requires, tags=tags)
        content, file = package.wheel(), package.wheel_name
        if on:
            address = f"/{on}/files/{file}"
            self.put(address, content)
            fragment = f"#sha256={sha256(content)}" if hashed is None else hashed
            page = f"/{on}/{name}/"
            self.files[page] = (
                self.files.get(page, b"") + f'<a href="{address}{fragment}" {link}>{file}</a>'.encode()
            )
        path = self.folder / "wheels" / (on or "own") / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def stock(self, code: str = "", fill: int = 0) -> Shop:
        """`user` pins `ops`, `ops` 2 needs `extra`, and `plain` is older than it could be."""

        def filler(version: str) -> dict[str, bytes]:
            return {f"ops/v{version}/m{number}.py": b"" for number in range(fill)}

        self.publish("ops", "1", OLD)
        self.publish("ops", "2", OLD, ["plain", "extra"], code=code, files=filler("2"))
        self.publish("ops", "3", NEW, ["plain"], files=filler("3"))
        self.publish("extra", "1")
        self.publish("plain", "1")
        self.publish("user", "2", requires=["ops==2"])
        self.publish("user", "3", requires=["ops==3"])
        return self

    def tool(self, *words: str | Path, **variables: str) -> str:
        """Runs a program in the project's folder. It has to succeed."""
        result = subprocess.run(
            words, cwd=self.project, env=self.variables | variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def install(self, *words: str | Path) -> Shop:
        self.tool("uv", "pip", "install", "-qn", "-p", self.python, *words)
        return self

    def run_python(self, program: str) -> str:
        return self.tool(self.python, "-c", program)

    def versions(self) -> dict[str, str]:
        stems = [path.name.removesuffix(".dist-info") for path in self.site.glob("*.dist-info")]
        return {stem.split("-")[0]: stem.split("-")[1] for stem in stems}

    def write(self, name: str, text: str) -> Path:
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def read(self, name: str = "pyproject.toml") -> str:
        return (self.project / name).read_bytes().decode()

    def package(self, folder: str, name: str, needs: str, more: str = "") -> None:
        """Writes the sources of a package that can be installed."""
        self.write(f"{folder}/pyproject.toml", f"{head(needs, name)}{more}{BUILD_SYSTEM}")
        self.write(f"{folder}/backend.py", BACKEND)
        self.write(f"{folder}/{name}/__init__.py", "ORIGIN = 'mine'")

    def uv_project(self, needs: str, more: str = "", *flags: str) -> Shop:
        self.write("pyproject.toml", head(needs) + more)
        self.tool("uv", "sync", *flags)
        return self

    def poetry_project(self, tables: str) -> Shop:
        source = f'[[tool.poetry.source]]\nname = "shop"\nurl = "{self.index("public")}"\n'
        self.write("pyproject.toml", f"[tool.poetry]\npackage-mode = false\n\n{tables}\n{source}")
        self.tool("poetry", "install")
        return self

    def command(self, *words: str | Path) -> list[str | Path]:
        return [PROGRAM, *words, "--env", self.env, *(["--gpu", self.gpu] if self.gpu else [])]

    def run(self, *words: str | Path, **variables: str) -> Outcome:
        """Runs kernelfit, from another folder than the project's."""
        result = subprocess.run(
            self.command(*words),
            cwd=self.folder / "home",
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return Outcome(result.returncode, result.stdout, result.stderr)

    def fix(self, *flags: str | Path, **variables: str) -> tuple[int, Any]:
        outcome = self.run("fix", "--json", *flags, **variables)
        return outcome.code, outcome.json()

    def mend(self, *flags: str | Path, **variables: str) -> Any:  # noqa: ANN401
        """A fix that has to succeed."""
        code, repair = self.fix("--yes", *flags, **variables)
        assert (code, repair.get("applied")) == (0, True), json.dumps(repair, indent=1)
        return repair

    def undo(self) -> Any:  # noqa: ANN401
        code, repair = self.fix("--undo")
        assert code == 0, repair
        return repair

    def refusal(self, *flags: str, **variables: str) -> str:
        """The words of a run that has to fail, and to change nothing."""
        before = self.state()
        code, answer = self.fix(*flags, **variables)
        assert code in (1, 2) and self.state() == before, answer
        return str(answer.get("error") or " ".join(answer["obstacles"]))

    def start(self, *flags: str, **variables: str) -> subprocess.Popen[bytes]:
        """Starts a fix in a process group of its own."""
        quiet = subprocess.DEVNULL
        command, env = self.command("fix", "--json", *flags), self.variables | variables
        return subprocess.Popen(command, stdout=quiet, stderr=quiet, env=env, start_new_session=True)

    def interrupt_the_import(self) -> None:
        """Presses Ctrl-C while a package with the code HANGS is imported."""
        mark = self.folder / "hanging"
        # A shell's background job ignores Ctrl-C, and would pass that on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        process = self.start("--yes", HANG=str(mark))
        deadline = time.monotonic() + 60
        while not mark.exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        process.wait()
        mark.unlink()

    def state(self) -> dict[Path, bytes | None]:
        return tree(self.project)

    def downloads(self) -> list[str]:
        """The wheels that were fetched whole."""
        return [path for path, end in self.asked if path.endswith(".whl") and end is None]


HANGS = "import os, time\nif 'HANG' in os.environ: open(os.environ['HANG'], 'w').close(); time.sleep(100)\n"


def head(needs: str, name: str = "app") -> str:
    python = f'requires-python = "=={PYTHON}.*"'
    return f'[project]\nname = "{name}"\nversion = "0.1"\n{python}\ndependencies = [{needs}]\n'


class Conversation:
    """A `fix` on a terminal."""

    def __init__(self, shop: Shop) -> None:
        self.terminal, other_end = pty.openpty()
        self.process = subprocess.Popen(
            shop.command("fix"), env=shop.variables, stdin=other_end, stdout=other_end, stderr=other_end
        )
        os.close(other_end)

    def read_until(self, words: str) -> str:
        """What is printed up to these words, or up to the program's end."""
        text = b""
        while words.encode() not in text and select.select([self.terminal], [], [], 60)[0]:
            try:
                text += os.read(self.terminal, 1 << 16)
            except OSError:
                break
        return " ".join(text.decode().split())

    def question(self) -> str:
        text = self.read_until("[y/N]")
        assert "[y/N]" in text, text
        return text

    def answer(self, word: str) -> None:
        os.write(self.terminal, f"{word}\n".encode())

    def end(self) -> tuple[int, str]:
        text = self.read_until("[y/N]")
        assert "[y/N]" not in text, text
        os.close(self.terminal)
        return self.process.wait(60), text
