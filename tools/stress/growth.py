"""Prints processor time and peak memory at a usual size of each input, and at ten times that.

Usage: [KERNELFIT=PROGRAM] python tools/stress/growth.py [WORD...]. Words choose rows. It needs GNU time.
"""

from __future__ import annotations

import functools
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support import PROGRAM, Package, Sandbox, fixture

ERROR = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
GPUS = [("Tesla K40m", "3.5"), ("Tesla V100", "7.0"), ("Tesla T4", "7.5"), ("NVIDIA A10", "8.6")]
SOURCE = b"import os\n" * 20


def environment(box: Sandbox, size: int, files: int = 20, record: bool = True, gpu: int = 20) -> str:
    box.write("env/pyvenv.cfg", "version = 3.11.0\n")
    site = "env/lib/python3.11/site-packages"
    for number in range(size):
        name = f"p{number}"
        members = {f"{name}/m{file}.py": SOURCE for file in range(files)}
        members[f"{name}/lib.so"] = fixture("cpu.so" if number % gpu else "cu12-86.so")
        box.install(Package(name, files=members), site)
        if not record:
            box.path(f"{site}/{name}-1.0.dist-info/RECORD").unlink()
    return "check env --gpu T4"


def repair(box: Sandbox, size: int) -> str:
    """Each package needs the three before it, and one has left the GPU behind."""
    box.write("env/pyvenv.cfg", "version = 3.11.0\n")
    site = "env/lib/python3.11/site-packages"
    for number in range(size):
        needs = [f"p{other}" for other in range(max(0, number - 3), number)]
        box.install(Package(f"p{number}", files={f"p{number}/__init__.py": b""}, requires=needs), site)
    box.install(Package("ops", "3"), site)
    for package in (Package("ops", "3"), Package("ops", "2", code="cu11-37-70-lz4.so")):
        box.wheel(package, "index/ops")
    return "fix --dry-run --env env --gpu V100 --index-url index"


def requirements(box: Sandbox, size: int) -> str:
    box.wheel(Package("ops"), "index/ops")
    box.write("requirements.txt", "ops\n" + "".join(f"p{number}>=1\n" for number in range(size)))
    return "check requirements.txt --gpu V100 --index-url index"


def two_environments(box: Sandbox, size: int) -> str:
    environment(box, size, 1, gpu=1)
    return "diff env env"


def members(box: Sandbox, size: int) -> str:
    files = {f"demo/m{number}.{'py' if number % 2 else 'txt'}": SOURCE for number in range(size)}
    return f"check {box.wheel(Package(files={**files, 'demo/lib.so': fixture('cu12-86.so')}))} --gpu T4"


def libraries(box: Sandbox, size: int, command: str) -> str:
    files = {f"demo/lib{number}.so": fixture("cu11-37-70-lz4.so") for number in range(size)}
    return f"{command} {box.wheel(Package(files=files))} --gpu K40"


def fatbins(box: Sandbox, size: int, command: str) -> str:
    library = fixture("cu11-37-70-lz4.so")
    start = library.index(b"\x50\xed\x55\xba")
    one = library[start : start + 16 + int.from_bytes(library[start + 8 : start + 16], "little")]
    return f"{command} {box.wheel(Package(files={'demo/all.fatbin': one * size}))} --gpu K40"


def log(box: Sandbox, size: int, line: str) -> str:
    box.write("log.txt", "Tesla K40m, torch 2.5.1\n" + "".join(line.format(n) for n in range(size)) + ERROR)
    return "explain log.txt"


def index(box: Sandbox, size: int) -> str:
    for number in range(size):
        box.wheel(Package(f"p{number % 10}", f"1.{number}"), "wheels")
    return "index wheels -o site"


def listing(box: Sandbox, size: int) -> str:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    names = [Package(version=f"0.{number}").wheel_name for number in range(size)]
    names.append(box.wheel(Package(), "simple/demo").name)
    box.write("simple/demo/index.html", "".join(f'<a href="{name}">{name}</a><br>\n' for name in names))
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=str(box.root)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"check demo --gpu A10 --index-url http://127.0.0.1:{server.server_port}/simple"


def nodes(box: Sandbox, size: int) -> str:
    kinds = ["k40", "v100", "t4", "a10"]
    lines = (f"n{n}|idle|gpu:{kinds[n % 4]}:4|{kinds[n % 4]},rack{n // 40}|gpu\n" for n in range(size))
    box.script("bin/sinfo", f"{shutil.which('cat')} {box.write('sinfo.txt', ''.join(lines))}")
    return "fleet torch==2.5.1 --python 3.11"


def snapshots(box: Sandbox, size: int, drivers: int = 3) -> str:
    for number in range(size):
        name, cc = GPUS[number % 4]
        machine = {"schema": 1, "gpus": [{"name": name, "cc": [cc]}], "driver": f"470.{number % drivers}.02"}
        box.write(f"nodes/n{number}.json", json.dumps(machine))
    return "fleet torch==2.5.1 --python 3.11 --machine nodes"


def tree(box: Sandbox, size: int) -> str:
    for number in range(size):
        box.write(f"p/d{number}/CMakeLists.txt", "add_library(a a.cu)\n" * 40 + "set(CUDA_ARCHS 35 60)\n")
        box.write(f"p/d{number}/a.cu", SOURCE)
    return "lint p --gpu T4 --cuda 12.4"


def build_file(box: Sandbox, size: int) -> str:
    box.write("p/Makefile", "".join(f"a{n}.o: a{n}.cu\n\tnvcc -arch=sm_35 -c $<\n" for n in range(size)))
    return "lint p --gpu T4 --cuda 12.4"


def long_line(box: Sandbox, size: int) -> str:
    box.write("p/build.sh", "TORCH_CUDA_ARCH_LIST=" + "${A:-" * size + "3.5" + "}" * size)
    return "lint p --gpu T4 --cuda 12.4"


# Each maker writes its input and returns the command line.
ROWS: list[tuple[str, int, Callable[[Sandbox, int], str]]] = [
    ("Environment: packages", 200, environment),
    ("Environment: packages without RECORD", 200, lambda box, n: environment(box, n, 1, record=False)),
    ("Environment: GPU packages", 50, lambda box, n: environment(box, n, 1, gpu=1)),
    ("Environment: packages, fix --dry-run", 300, repair),
    ("Requirements: lines", 10_000, requirements),
    ("Wheel: members", 10_000, members),
    ("Wheel: libraries", 100, lambda box, n: libraries(box, n, "check")),
    ("Wheel: libraries, retarget", 30, lambda box, n: libraries(box, n, "retarget")),
    ("Wheel: fatbins", 2000, lambda box, n: fatbins(box, n, "check")),
    ("Wheel: fatbins, inspect --kernels", 2000, lambda box, n: fatbins(box, n, "inspect --kernels")),
    ("Wheel: fatbins, retarget", 2000, lambda box, n: fatbins(box, n, "retarget")),
    ("Log: lines", 50_000, lambda box, n: log(box, n, "[rank0] step {} loss 0.25 on cuda:0\n")),
    ("Log: words in one line", 50_000, lambda box, n: log(box, n, "step {} loss 0.25 on cuda:0 ")),
    ("Log: repeated errors", 10_000, lambda box, n: log(box, n, "Tesla K40m sm_35 {} " + ERROR)),
    ("Index: wheels", 200, index),
    ("Index: links in a listing", 5000, listing),
    ("Fleet: Slurm nodes", 2000, nodes),
    ("Fleet: snapshots", 500, snapshots),
    ("Diff: GPU packages", 100, two_environments),
    ("Fleet: snapshots that all differ", 20, lambda box, n: snapshots(box, n, drivers=n)),
    ("Lint: folders", 200, tree),
    ("Lint: findings in one file", 50, build_file),
    ("Lint: defaults in one line", 5000, long_line),
]


def processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(make: Callable[[Sandbox, int], str], size: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        words = make(box, size).split()
        words += [] if "--index-url" in words else ["--offline"]
        # A child's peak starts at the size of its parent, so a small program has to stand in between.
        command = ["/usr/bin/time", "--format=%M", "--output=peak", str(PROGRAM), *words]
        before = processor_time()
        done = subprocess.run(command, cwd=folder, env=box.env, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"{' '.join(words)}: exit code {done.returncode}\n{done.stderr}{done.stdout[:1000]}")
        return processor_time() - before, int(box.path("peak").read_text().split()[-1]) / 1024


def main() -> None:
    print("| Input | Size | Time | At 10× | Ratio | Memory | At 10× | Ratio |\n|---|" + "--:|" * 7)
    for title, size, make in ROWS:
        if all(word.lower() in title.lower() for word in sys.argv[1:]):
            time, memory = min(measure(make, size) for _ in range(3))
            more_time, more_memory = min(measure(make, 10 * size) for _ in range(3))
            times = f"{time:.3f} s | {more_time:.3f} s | {more_time / time:.1f}"
            memories = f"{memory:.0f} MB | {more_memory:.0f} MB | {more_memory / memory:.1f}"
            print(f"| {title} | {size:,} | {times} | {memories} |", flush=True)


if __name__ == "__main__":
    main()
