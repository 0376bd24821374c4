"""A scratch machine to run the built program on, and small packages to give it."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import io
import json
import os
import resource
import signal
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("KERNELFIT", ROOT / "target/release/kernelfit")).resolve()
FIXTURES = ROOT / "tests/fixtures/bin"
TAGS = "py3-none-manylinux1_x86_64"
MB = 1 << 20


def fixture(name: str) -> bytes:
    return (FIXTURES / name).read_bytes()


@dataclass
class Outcome:
    code: int  # Negative after a signal.
    stdout: str
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout + self.stderr

    def json(self) -> Any:  # noqa: ANN401
        return json.loads(self.stdout)


class Sandbox:
    """A folder with a home and a cache of its own. The program sees only `env`, and an empty PATH."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.env = {
            "HOME": str(root / "home"),
            "PATH": str(root / "bin"),
            "TMPDIR": str(root / "tmp"),
            "KERNELFIT_CACHE_DIR": str(root / "cache"),
            "PIP_INDEX_URL": str(root / "no-index"),
        }
        self.started: list[subprocess.Popen[bytes]] = []
        for name in ("home", "bin", "tmp"):
            (root / name).mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        return self.root / name

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def script(self, name: str, body: str) -> Path:
        path = self.write(name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def wheel(self, package: Package, folder: str = ".") -> Path:
        return self.write(f"{folder}/{package.wheel_name}", package.wheel())

    def install(self, package: Package, site: str) -> None:
        for name, content in package.members().items():
            self.write(f"{site}/{name}", content)

    def start(
        self,
        *args: str | Path,
        stdin: int | IO[bytes] = subprocess.DEVNULL,
        stdout: int | IO[bytes] = subprocess.PIPE,
        env: Mapping[str, str] | None = None,
        memory: int | None = None,
        cpu: int | None = None,
        file_size: int | None = None,
    ) -> subprocess.Popen[bytes]:
        """Starts the program in its own process group. `memory` and `file_size` are bytes, `cpu` seconds."""
        caps = {
            resource.RLIMIT_CORE: 0,
            # Unlike RLIMIT_AS, this leaves out the address space that malloc reserves for each thread.
            resource.RLIMIT_DATA: memory,
            resource.RLIMIT_CPU: cpu,
            resource.RLIMIT_FSIZE: file_size,
        }

        def limit() -> None:
            for kind, cap in caps.items():
                if cap is not None:
                    resource.setrlimit(kind, (cap, cap))

        process = subprocess.Popen(
            [PROGRAM, *args],
            cwd=self.root,
            env={**self.env, **(env or {})},
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            preexec_fn=limit,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(
        self,
        *args: str | Path,
        stdin: str | bytes | IO[bytes] = b"",
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        memory: int | None = None,
        cpu: int | None = None,
        file_size: int | None = None,
    ) -> Outcome:
        source = stdin.encode() if isinstance(stdin, str) else stdin
        data, file = (source, subprocess.PIPE) if isinstance(source, bytes) else (None, source)
        process = self.start(*args, stdin=file, env=env, memory=memory, cpu=cpu, file_size=file_size)
        return finish(process, timeout, data)

    def close(self) -> None:
        for process in self.started:
            stop(process)


def finish(process: subprocess.Popen[bytes], timeout: float = 60, stdin: bytes | None = None) -> Outcome:
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    finally:
        stop(process)
    return Outcome(process.returncode, (stdout or b"").decode(), stderr.decode())


def stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Package:
    """Can be zipped into a wheel or installed. Without `files` it holds one library, the fixture `code`."""

    name: str = "demo"
    version: str = "1.0"
    files: Mapping[str, bytes] | None = None
    code: str = "cu12-86.so"
    requires: Sequence[str] = ()
    tags: str = TAGS

    @property
    def stem(self) -> str:
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def wheel_name(self) -> str:
        return f"{self.stem}-{self.tags}.whl"

    def members(self) -> dict[str, bytes]:
        """Every file, with a true RECORD. `files` may replace METADATA and WHEEL."""
        info = f"{self.stem}.dist-info"
        members = {f"{self.name}/lib.so": fixture(self.code)} if self.files is None else dict(self.files)
        metadata = f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
        metadata += "".join(f"Requires-Dist: {text}\n" for text in self.requires)
        wheel = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {self.tags}\n"
        members.setdefault(f"{info}/METADATA", metadata.encode())
        members.setdefault(f"{info}/WHEEL", wheel.encode())
        record = io.StringIO()
        rows = csv.writer(record, lineterminator="\n")
        for name, content in members.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={digest}", len(content)])
        rows.writerow([f"{info}/RECORD", "", ""])
        return {**members, f"{info}/RECORD": record.getvalue().encode()}

    def wheel(self) -> bytes:
        return zipped(self.members())


def zipped(members: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method, 1)
    return buffer.getvalue()
