"""Has `fix` move real wheels from CUDA 12.8 to 12.6 for a GTX 1080 Ti, through a stand-in of PyTorch's index.

On the default index, torch 2.8.0 is a cu128 build and 2.7.1 a cu126 one. A loopback proxy answers for
PyTorch's index, and offers the 2.7.1 family under the names of the cu126 builds of 2.8.0.

Needs uv, pip, trustme, Python 3.11 to 3.13 on x86-64 Linux, and 20 GB in FOLDER.
Usage: variants_test.py KERNELFIT FOLDER
"""

import base64
import contextlib
import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

import trustme

HOST = "download.pytorch.org"
# Each package's real release, and the one that it stands in for.
RELEASES = {
    "torch": ("2.7.1", "2.8.0"),
    "torchvision": ("0.22.1", "0.23.0"),
    "torchaudio": ("2.7.1", "2.8.0"),
}
# torchaudio refuses to be imported beside a torch for another CUDA.
TRIAL = """
import torch, torchaudio, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
print(torch.version.cuda, torch.__version__, torchvision.__version__, torchaudio.__version__)
"""
XFORMERS_TRIAL = """
import xformers.ops, xformers._cpp_lib
assert xformers._cpp_lib._cpp_library_load_exception is None
"""


def expect(condition: bool, claim: str, evidence: object = "") -> None:
    if not condition:
        raise SystemExit(f"not so: {claim}\n{evidence}")
    print("ok:", claim, flush=True)


def relabel(wheel: Path, folder: Path) -> None:
    name = wheel.name.split("-")[0]
    old, release = RELEASES[name]
    new = f"{release}+cu126"
    old_stem, new_stem = f"{name}-{old}", f"{name}-{new}"
    record = f"{new_stem}.dist-info/RECORD"
    rows = [f"{record},,\n"]
    path = folder / wheel.name.replace(old_stem, new_stem)
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.infolist():
            member = entry.filename.replace(old_stem, new_stem)
            if member == record or entry.is_dir():
                continue
            content = source.read(entry)
            if member == f"{name}/version.py":
                content = content.replace(f"{old}+cu126".encode(), new.encode())
            if member == f"{new_stem}.dist-info/METADATA":
                text = content.decode().replace(f"\nVersion: {old}\n", f"\nVersion: {new}\n")
                content = re.sub(r"(Requires-Dist: torch ?\(?==)2\.7\.1", r"\g<1>2.8.0", text).encode()
            copy = zipfile.ZipInfo(member)
            copy.external_attr = entry.external_attr
            target.writestr(copy, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.append(f"{member},sha256={digest},{len(content)}\n")
        target.writestr(record, "".join(rows))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    (folder / name).mkdir()
    link = f'<a href="/whl/cu126/{quote(path.name)}#sha256={digest}">{path.name}</a>'
    (folder / name / "index.html").write_text(link)


class Index(ThreadingHTTPServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = folder / "index"
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority = trustme.CA()
        authority.issue_cert(HOST).configure_cert(self.tls)
        trusted = Path(ssl.get_default_verify_paths().cafile or os.devnull).read_bytes()
        (folder / "ca.pem").write_bytes(trusted + authority.cert_pem.bytes())
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Index

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_CONNECT(self) -> None:
        if self.path != f"{HOST}:443":
            self.send_error(502)
            return
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self) -> None:
        path = self.server.root / unquote(self.path).lstrip("/")
        if path.is_dir():
            path /= "index.html"
        if not path.is_file():
            # PyTorch's index answers 403 for what it does not have.
            self.send_error(403)
            return
        size = path.stat().st_size
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        first = int(span[1]) if span else 0
        end = min(int(span[2]) + 1, size) if span and span[2] else size
        self.send_response(206 if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {first}-{end - 1}/{size}")
        self.send_header("Content-Type", "text/html" if path.suffix == ".html" else "application/zip")
        self.send_header("Content-Length", str(end - first))
        self.end_headers()
        if self.command == "GET":
            with path.open("rb") as file:
                file.seek(first)
                for start in range(first, end, 1 << 20):
                    self.wfile.write(file.read(min(1 << 20, end - start)))

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


def stock(folder: Path) -> set[str]:
    """Fills the stand-in. Returns the hosts of the default index, as pip's log names them."""
    wheels, log, variant = folder / "wheels", folder / "pip.log", folder / "index/whl/cu126"
    pins = [f"{name}=={old}" for name, (old, _) in RELEASES.items()]
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-cache-dir"]
    subprocess.run([*download, "--log", str(log), "-d", str(wheels), *pins], check=True)
    variant.mkdir(parents=True)
    for wheel in wheels.iterdir():
        relabel(wheel, variant)
        wheel.unlink()
    return set(re.findall(r"https://([\w.-]+)", log.read_text())) - {HOST}


class Environment:
    def __init__(self, kernelfit: str, folder: Path, variables: dict[str, str]) -> None:
        self.kernelfit, self.folder, self.variables = kernelfit, folder, variables
        subprocess.run(["uv", "venv", "-q", "-p", sys.executable, folder], check=True)

    def install(self, *requirements: str) -> None:
        subprocess.run(["uv", "pip", "install", "-q", "-p", self.folder, *requirements], check=True)

    def run(self, *words: str) -> int:
        machine = [] if "--undo" in words else ["--gpu", "GTX 1080 Ti", "--driver", "570.133"]
        command = [self.kernelfit, *words, "--env", str(self.folder), *machine]
        return subprocess.run(command, env=self.variables, stdin=subprocess.DEVNULL).returncode

    def output_of(self, program: str) -> str:
        return subprocess.check_output([self.folder / "bin/python", "-B", "-c", program], text=True).strip()

    def state(self) -> dict[Path, int]:
        paths = [path for path in self.folder.rglob("*") if ".kernelfit" not in path.parts]
        return {path: path.stat().st_size for path in paths if path.is_file() and path.suffix != ".pyc"}

    def cycle(self, trial: str, expected: str) -> None:
        before = self.state()
        expect(self.run("check") == 1, "check fails")
        expect(self.run("fix", "--yes") == 0, "fix succeeds")
        found = self.output_of(trial)
        expect(found == expected, f"all import, as {expected}", found)
        mended = self.state()
        expect(self.run("fix", "--yes") == 0 and self.state() == mended, "a second fix changes nothing")
        expect(self.run("fix", "--undo") == 0 and self.state() == before, "undo restores the files")


def main(kernelfit: str, folder: Path) -> None:
    direct = stock(folder)
    with Index(folder) as index:
        variables = {
            **os.environ,
            **dict.fromkeys(["PIP_CERT", "SSL_CERT_FILE"], str(folder / "ca.pem")),
            **dict.fromkeys(["https_proxy", "HTTPS_PROXY"], f"http://127.0.0.1:{index.server_port}"),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(direct)),
            # The relabelled wheels must not stay in a cache that is used again.
            "KERNELFIT_CACHE_DIR": str(folder / "cache"),
            "UV_CACHE_DIR": str(folder / "uv-cache"),
        }
        environment = Environment(kernelfit, folder / "env", variables)
        environment.install("numpy", *(f"{name}=={new}" for name, (_, new) in RELEASES.items()))
        environment.cycle(TRIAL, "12.6 2.8.0+cu126 0.23.0+cu126 2.8.0+cu126")
        # The last xformers with code for this GPU is 0.0.30, which is made for torch 2.7.0.
        environment.install("xformers==0.0.32.post2")
        environment.cycle(TRIAL + XFORMERS_TRIAL, "12.6 2.7.0+cu126 0.22.0+cu126 2.7.0+cu126")


if __name__ == "__main__":
    scratch = Path(sys.argv[2]).resolve() / "variants"
    scratch.mkdir(parents=True)
    main(sys.argv[1], scratch)
    shutil.rmtree(scratch)
