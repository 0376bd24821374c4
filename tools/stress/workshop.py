"""Stand-in toolchains, a loopback index with faults to order, and the jobs that the fault tests disturb."""

from __future__ import annotations

import base64
import contextlib
import gzip
import hashlib
import io
import json
import platform
import random
import re
import shutil
import subprocess
import tarfile
import threading
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support import FIXTURES, Outcome, Package, Sandbox, fixture, zipped

K40_CODE = "cu11-35-60-ptx60.so"
K80_CODE = "cu11-37-70-lz4.so"
TOOLS = """sh env rm mkdir ln cp mv chmod cat sed tr grep cut dirname basename uname tar gzip curl sha256sum
    sleep git mktemp awk nproc"""
NVCC = f"""[ "$1" != --version ] || {{ echo "Cuda compilation tools, release 11.8, V11.8.0"; exit; }}
for word; do [ "$previous" != -o ] || cp "{FIXTURES / K40_CODE}" "$word" || exit 1; previous=$word; done"""
PTXAS = f"""#!/bin/sh
[ "$1" = --version ] || {{ sleep 0.05; cp "{FIXTURES / "cu12-90a.cubin"}" module.cubin; }}
"""
PYTHON = """case "$1 $2 $3" in
"-m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
"-m pip wheel") mkdir -p "$8" && DIST=$8 sh build.sh ;;
esac"""


def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def tarred(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), 1, mtime=0)


def tree(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hashes(folder: Path) -> dict[str, str]:
    return {name: sha256(content) for name, content in tree(folder).items()}


def leftovers(sandbox: Sandbox) -> list[str]:
    paths = [*sandbox.root.rglob(".kernelfit-part-*"), *sandbox.root.rglob("*.part")]
    return [str(path.relative_to(sandbox.root)) for path in [*paths, *sandbox.path("tmp").iterdir()]]


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    wait_before: float = 0
    wait_within: float = 0
    is_cut: bool = False
    is_trickle: bool = False


@dataclass
class Request:
    server: Server
    path: str
    span: tuple[int, int | None] | None
    number: int  # Of the earlier requests for this path.
    is_retry: bool

    def answer(self, content: bytes | None = None) -> Reply:
        """The right reply, or the one that would be right if the file held `content`."""
        content = self.server.files.get(self.path) if content is None else content
        if content is None:
            return Reply(404)
        headers = {"ETag": f'"{sha256(content)[:16]}"'}
        if self.path.endswith(("/", ".html")):
            headers["Content-Type"] = "text/html"
        if self.span is None:
            return Reply(200, content, headers)
        first, last = self.span
        body = content[first : None if last is None else last + 1]
        headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(content)}"
        return Reply(206, body, headers) if body else Reply(416)


def without_ranges(request: Request) -> Reply:
    return replace(request, span=None).answer()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_HEAD(self) -> None:
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()

    def do_GET(self) -> None:
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        span = (int(match[1]), int(match[2]) if match[2] else None) if match else None
        with self.server.lock:
            asked, key = self.server.asked, (self.path, span[1] if span else None)
            number = sum(path == self.path for path, _ in asked)
            reply = self.server.reply(Request(self.server, self.path, span, number, key in asked))
            asked.append(key)
        folder, user, password = self.server.login
        expected = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        if folder and self.path.startswith(folder) and self.headers.get("Authorization") != expected:
            reply = Reply(401)
        self.server.closed.wait(reply.wait_before)
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        while reply.is_trickle and len(reply.body) > 1 and not self.server.closed.wait(0.5):
            self.wfile.write(reply.body[:1])
            reply.body = reply.body[1:]
        half = len(reply.body) // 2
        self.wfile.write(reply.body[:half])
        self.server.closed.wait(reply.wait_within)
        self.close_connection = self.close_connection or reply.is_cut
        if not reply.is_cut:
            self.wfile.write(reply.body[half:])

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.login = ("", "", "")  # A folder that takes credentials, with its user and password.
        self.reply: Callable[[Request], Reply] = Request.answer
        self.asked: list[tuple[str, int | None]] = []  # Each path, with the end of its range.
        self.lock, self.closed = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.closed.set()
        self.shutdown()
        super().server_close()

    def offer(self, page: str, name: str, content: bytes) -> None:
        """Adds a file to a page of links."""
        self.files[page] = self.files.get(page, b"") + f'<a href="/files/{name}">{name}</a>'.encode()
        self.put(f"/files/{name}", content)

    def put(self, path: str, content: bytes) -> None:
        self.files[path] = self.files[path.replace("+", "%2B")] = content

    def offer_alone(self, project: str, name: str, content: bytes) -> str:
        """Returns the file's address, with its hash."""
        link = f"/{name}#sha256={sha256(content)}"
        self.files[f"/simple/{project}/"] = f'<html><a href="{link}">{name}</a></html>'.encode()
        self.files[f"/{name}"] = content
        return self.url + link


def ranged_wheel(code: str, name: str = "demo", version: str = "1.0") -> tuple[str, bytes]:
    """Too large for one request, and laid out alike whatever its code, so that only checksums tell."""
    files = {f"{name}/lib/lib{name}_cuda.so": fixture(code).ljust(40_000, b"\0")}
    files[f"{name}/weights.txt"] = noise(100_000)
    files[f"{name}/version.py"] = f"__version__ = '{version}'\ncuda = '11.8'\n".encode()
    package = Package(name, version, files)
    return package.wheel_name, zipped(package.members(), zipfile.ZIP_STORED)


class Job:
    """One command with its inputs, under `in` or on the server. What it makes lies in `out`."""

    def __init__(self, sandbox: Sandbox, server: Server, name: str) -> None:
        self.sandbox, self.server, self.out = sandbox, server, sandbox.path("out")
        sandbox.env["KERNELFIT_NVIDIA_MIRROR"] = server.url
        for tool in TOOLS.split():
            sandbox.path(f"bin/{tool}").symlink_to(shutil.which(tool) or tool)
        sandbox.script("bin/g++", "echo '#define __GNUC__ 11'")
        sandbox.script("bin/python3.11", PYTHON)
        self.args: list[str] = [*getattr(self, name)().split(), "--index-url", f"{server.url}/simple"]
        self.before, self.inputs = tree(self.out), hashes(sandbox.path("in"))

    def run(self, *more: str, timeout: float = 60) -> Outcome:
        return self.sandbox.run(*self.args, *more, timeout=timeout)

    def reset(self) -> None:
        """Empties folders instead of removing them, as they may be mounted."""
        for folder in ("out", "cache", "tmp"):
            for path in self.sandbox.path(folder).glob("*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, content in self.before.items():
            self.sandbox.write(f"out/{name}", content)

    def undisturbed(self) -> dict[str, str]:
        outcome = self.run()
        assert outcome.code == 0, outcome.text
        made = hashes(self.out)
        self.reset()
        return made

    def check_requirement(self) -> str:
        self.server.offer_alone("demo", *ranged_wheel(K40_CODE))
        return "check demo --gpu K40"

    def check_url(self) -> str:
        return f"check {self.server.offer_alone('demo', *ranged_wheel(K40_CODE))} --gpu K40"

    def resolve(self) -> str:
        """The release is newer than the catalog, so it has to be read."""
        self.server.offer_alone("torch", *ranged_wheel("cu12-86.so", "torch", "99.0.0"))
        return "resolve torch --gpu 3090 --python 3.12 --platform linux"

    def retarget(self) -> str:
        files = {"demo/lib.so": fixture(K80_CODE), "demo/weights.txt": noise(1 << 20)}
        return f"retarget in/{self.sandbox.wheel(Package(files=files), 'in').name} --gpu K40 -o out"

    def retarget_download(self) -> str:
        self.server.offer_alone("demo", *ranged_wheel(K80_CODE))
        return "retarget demo --gpu K40 -o out"

    def retarget_with_ptxas(self) -> str:
        files = {"nvidia/cuda_nvcc/bin/ptxas": PTXAS.encode(), "nvidia/libdevice.bc": noise(100_000)}
        nvcc = Package("nvidia-cuda-nvcc-cu12", "12.9.86", files, tags="py3-none-any")
        self.server.offer_alone(nvcc.name, nvcc.wheel_name, nvcc.wheel())
        self.sandbox.write("in/lib.so", fixture("cu12-ptx52.so"))
        return "retarget in/lib.so --gpu H100 --driver 535 -o out"

    def index(self) -> str:
        """An update, in which one wheel goes, one changes and one comes."""

        def put(name: str, size: int) -> Path:
            files = {"lib.so": fixture(K40_CODE), "weights.txt": noise(size)}
            return self.sandbox.wheel(Package(name, files=files), "in")

        gone, _ = put("gone", 10), put("changed", 10)
        assert self.sandbox.run("index", "in", "-o", "out", "--offline").code == 0
        gone.unlink()
        put("changed", 300_000)
        put("new", 300_000)
        return "index in -o out"

    def lint(self) -> str:
        for number in range(4):
            self.sandbox.write(f"out/{number}/Makefile", "all:\n\tnvcc -arch=sm_52 a.cu\n" + "#\n" * 2000)
            self.sandbox.write(f"out/{number}/make", "#!/bin/sh\nnvcc -arch=sm_52 a.cu\n" + "#\n" * 2000)
        return "lint out --gpu K40 --cuda 11.8 --fix"

    def project(self, folder: str = "in") -> None:
        """Its build compiles a kernel, and then "packs" a wheel that was made here."""
        package = Package(files={"demo/lib.so": fixture(K40_CODE), "demo/weights.txt": noise(200_000)})
        self.sandbox.write(f"{folder}/made.zip", package.wheel())
        self.sandbox.write(f"{folder}/setup.py", "setup(name='demo')")
        self.sandbox.write(f"{folder}/kernel.cu", "")
        script = f'set -e\nnvcc -c kernel.cu -o kernel.o\ncp made.zip "$DIST/{package.wheel_name}"\n'
        self.sandbox.write(f"{folder}/build.sh", script)

    def build(self) -> str:
        self.project()
        self.sandbox.script("cuda/bin/nvcc", NVCC)
        return "build in --gpu K40 --cuda-home cuda -o out"

    def build_sdist(self) -> str:
        line = self.build()
        self.sandbox.write("in/PKG-INFO", "Name: demo\nVersion: 1.0\n")
        files = {f"demo-1.0/{name}": content for name, content in tree(self.sandbox.path("in")).items()}
        self.server.offer_alone("demo", "demo-1.0.tar.gz", tarred(files))
        return line.replace(" in ", " demo ")

    def build_git(self) -> str:
        line, folder = self.build(), self.sandbox.path("in")
        script = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
        subprocess.run(script, shell=True, check=True, cwd=folder, env=self.sandbox.env)
        return line.replace(" in ", f" git+{folder.as_uri()} ")

    def build_with_toolkit(self) -> str:
        self.project()
        nvcc = f"#!/bin/sh\n{NVCC}\n".encode()
        archive = tarred({"top/bin/nvcc": nvcc, "top/lib/libcudart.so.11.0": noise(100_000)})
        path = f"cuda_nvcc/linux-{platform.machine().replace('aarch64', 'sbsa')}/nvcc.tar.xz"
        listing = {"cuda_nvcc": {"linux": {"relative_path": path, "sha256": sha256(archive)}}}
        self.server.files["/redist/redistrib_11.8.0.json"] = json.dumps(listing).encode()
        self.server.files[f"/redist/{path}"] = archive
        return "build in --gpu K40 --cuda 11.8 -o out"
