"""Runs the fuzz targets one after the other, and prints a table of what each has done.

Needs cargo-fuzz.   Usage: python tools/stress/fuzz.py SECONDS [TARGET...]
Seeds are made from the tests and fixtures. The corpus and any failing input stay under target/fuzz.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from os import environ
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures/bin"
Files = dict[str, bytes]


def text_of(*names: str) -> str:
    return "".join((ROOT / name).read_text() for name in names)


def literals(source: str) -> list[str]:
    found = re.findall(r'"((?:[^"\\\n]|\\.)+)"', source)
    return [
        text.replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"').replace("\\\\", "\\")
        for text in found
    ]


def joined(files: Files) -> bytes:
    return b"\n@@@".join(name.encode() + b"\n" + content for name, content in files.items())


def zipped(files: Files, method: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files: Files) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def package(name: str, fixture: str, prefix: str = "") -> Files:
    info = f"{name}-1.dist-info"
    files = {
        f"{info}/METADATA": f"Name: {name}\nVersion: 1\nRequires-Dist: torch==1; os_name=='nt'\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nTag: py3-none-manylinux1_x86_64\n",
        f"{info}/RECORD": f"{name}/libx_cuda118.so,,9999\na.pth,,1\n".encode(),
        f"{info}/kernelfit.json": b'{"retarget": [{"files": [{"changes": [{"method": "slim"}]}]}]}',
        f"{name}/version.py": b"__version__ = '1.13.1+cu117'\ncuda = '11.7'\n",
        f"{name}/libx_cuda118.so": (FIXTURES / fixture).read_bytes(),
    }
    return {prefix + path: content for path, content in files.items()}


CONDA_RECORD = (
    b'{"name": "pytorch", "version": "1", "depends": ["cudnn >=9"], "files": ["lib/libcudnn.so.9"]}'
)


def package_seeds() -> Iterable[bytes]:
    for name, fixture in [("demo", "cu11-37-70-lz4.so"), ("torch", "cu11-35.cubin"), ("demo", "cu13-75.ptx")]:
        installed = package(name, fixture, "lib/python3.10/site-packages/")
        around = {"pyvenv.cfg": b"home = /usr/bin\nversion = 3.10.1\n", "conda-meta/a.json": CONDA_RECORD}
        links = {
            "usr/local/cuda/compat/libcuda.so.550.54": b">../a",
            "lib/libcudnn.so.9": b"=a",
            "lib/.wh.a": b"",
        }
        yield joined({"wheel": b"", **package(name, fixture)})
        yield joined({"conda": b"", "info/index.json": CONDA_RECORD, **installed})
        yield joined(
            {
                "image": b"NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver>=470",
                **installed,
                **around,
                **links,
            }
        )
        yield joined({"environment": b"", **installed, **around})


def archive_seeds() -> Iterable[bytes]:
    files = package("demo", "cu13-75.ptx")
    for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]:
        yield zipped(files, method)
    plain = tarred({"info/index.json": CONDA_RECORD, "setup.py": b"cuda", **files}).rstrip(b"\0") + bytes(
        1536
    )
    stored_zstd = b"\x28\xb5\x2f\xfd\x00\x58" + (len(plain) << 3 | 1).to_bytes(3, "little") + plain
    yield zipped({"pkg-a.tar.zst": stored_zstd}, zipfile.ZIP_STORED)
    yield gzip.compress(plain, 0)
    digest = "sha256:" + hashlib.sha256(plain).hexdigest()
    parts = {
        "blobs/a/config": json.dumps({"rootfs": {"diff_ids": [digest]}}).encode(),
        "blobs/a/layer": plain,
    }
    yield tarred({"manifest.json": b'[{"Config": "blobs/a/config", "Layers": ["blobs/a/layer"]}]', **parts})
    manifest = b'{"config": {"digest": "a:config"}, "layers": [{"digest": "a:layer"}]}'
    yield tarred({"index.json": b'{"manifests": [{"digest": "a:list"}]}', "blobs/a/list": manifest, **parts})


def explain_seeds() -> Iterable[bytes]:
    for text in literals(text_of("tests/it/explain.rs")):
        yield text.replace("{}", "no kernel image is available").encode()
    packed = "".join(text_of("tests/snapshots/report-v1.txt").split("kernelfit-report-v1")[1].split()[:-1])
    yield zlib.decompress(base64.b64decode(packed + "=="))


def lint_seeds() -> Iterable[bytes]:
    for line in text_of("src/make/lint/tests.rs").splitlines():
        name, *rest = literals(re.sub(r"G(\d+)", r"arch=compute_\1,code=sm_\1", line)) or [""]
        yield from (f"{name}\n{text}".encode() for text in rest if "\n" in text)


def binaries() -> list[bytes]:
    return [path.read_bytes() for path in FIXTURES.iterdir()]


def sources(*folders: str) -> list[str]:
    return [str(path) for folder in folders for path in sorted((ROOT / "src").glob(f"{folder}/**/*.rs"))]


def targets() -> dict[str, tuple[Iterable[bytes], list[str]]]:
    """Each target's seeds, and the files whose words make its dictionary."""
    products = text_of("data/products.tsv").replace("\t", " ").splitlines()
    return {
        "fatbin": (binaries(), []),
        "rewrite": (binaries(), []),
        "archives": (archive_seeds(), []),
        "packages": (package_seeds(), ["data/known.toml", *sources("sources")]),
        "explain": (explain_seeds(), ["data/messages.tsv", *sources("explain")]),
        "names": ((row[4:40].encode() for row in products), ["data/products.tsv", "src/model/gpu_name.rs"]),
        "lint": (lint_seeds(), sources("lint")),
        "documents": (
            (text.encode() for text in text_of("fuzz/seeds/documents.txt").split("====\n")),
            sources("sources", "fleet"),
        ),
    }


def fuzz(target: str, seeds: Iterable[bytes], vocabulary: list[str], seconds: str) -> bool:
    folder = ROOT / "target/fuzz" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"corpus/seed-{number}").write_bytes(seed)
    text = "".join(
        f"{word}\n"
        for name in vocabulary
        for word in (literals(text_of(name)) if name.endswith(".rs") else [text_of(name)])
    )
    words = {"cuda", *re.findall(r"[A-Za-z-][\w .=:+/-]{1,38}", text, re.ASCII)}
    (folder / "words").write_text("".join(f'"{word}"\n' for word in sorted(words)))
    # No sanitizer: the parsers are safe Rust, and their overflows panic under debug assertions.
    command = [
        "cargo",
        "fuzz",
        "run",
        "--sanitizer=none",
        "--release",
        "--debug-assertions",
        "--codegen-units=16",
    ]
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-entropic=0"]
    places = [f"-dict={folder}/words", f"-artifact_prefix={folder}/"]
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        arguments = [*command, target, str(folder / "corpus"), "--", *limits, *places]
        # Optimising each target as a whole would take longer than fuzzing it.
        variables = {
            **environ,
            "TMPDIR": scratch,
            "RUSTC_WRAPPER": str(ROOT / "fuzz/rustc.sh"),
        }
        run = subprocess.run(arguments, cwd=ROOT, env=variables, stdin=subprocess.DEVNULL, stderr=log)
    output = (folder / "log").read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", output)
    print(
        f"| {target} | {int(done[1]):,} | {int(done[2]):,} |"
        if done
        else f"{target} failed: see {folder}/log",
        flush=True,
    )
    return run.returncode == 0


if __name__ == "__main__":
    print("| Target | Inputs | Edges reached |\n|---|---|---|")
    known = targets()
    sys.exit(not all([fuzz(name, *known[name], sys.argv[1]) for name in sys.argv[2:] or known]))
