"""Loads and launches each fixture, also retargeted, on this machine's first GPU.

Compares each outcome with the verdict, prints a Markdown table, and exits with 1 on any disagreement.
Usage: gpu_probe.py [KERNELFIT]
"""

import ctypes
import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
FATBIN_SIGNATURE = bytes.fromhex("50ed55ba0100")
KERNEL = b"_ZN4demo5saxpyEfPKfPf"
# Each holds one fatbin or image with that kernel.
FIXTURES = [
    "cu11-35-60-ptx60.so",
    "cu11-37-70-lz4.so",
    "cu12-75-zstd.so",
    "cu12-80-87-aarch64.so",
    "cu12-86.so",
    "cu12-ptx52.so",
    "cu13-90a-100f-120.so",
    "cu12-90a.cubin",
    "cu13-100f.cubin",
    "cu13-75.ptx",
]


def module_image(path: Path) -> bytes:
    data = path.read_bytes()
    start = data.find(FATBIN_SIGNATURE)
    if start < 0:
        return data + b"\0"
    (length,) = struct.unpack_from("<Q", data, start + 8)
    return data[start : start + 16 + length]


def launch(cuda: ctypes.CDLL, image: bytes) -> int:
    """Returns the driver's first error code, or 0."""
    module, function, memory = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    factor = ctypes.c_float(2)
    arguments = (ctypes.c_void_p * 3)(ctypes.addressof(factor), *[ctypes.addressof(memory)] * 2)
    return int(
        cuda.cuModuleLoadData(ctypes.byref(module), image)
        or cuda.cuModuleGetFunction(ctypes.byref(function), module, KERNEL)
        or cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4))
        or cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
        or cuda.cuCtxSynchronize()
    )


def ask(*arguments: str) -> dict[str, Any]:
    program = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "target/release/kernelfit")
    output = subprocess.run([program, *arguments, "--json"], capture_output=True, check=False).stdout
    return dict(json.loads(output))


def main() -> int:
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        raise SystemExit("the driver does not start")
    cuda.cuCtxSetCurrent(context)

    machine = ask("gpus")
    print(f"kernelfit: {machine['gpus']}, driver {machine['driver']}\n\nnvidia-smi: ", end="", flush=True)
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=False)
    print("\n| Fixture | Verdict | Driver's code | Agree |\n|---|---|---|---|")
    disagreements, folder = 0, tempfile.TemporaryDirectory()
    paths = [ROOT / "tests/fixtures/bin" / name for name in FIXTURES]
    for flag in ["--keep-all", "--slim"]:
        for path in paths[: len(FIXTURES)]:
            done = ask("retarget", str(path), flag, "-o", f"{folder.name}/{flag}").get("retargeted", {})
            paths += map(Path, done.get("outputs", []))
    for path in paths:
        name = path.name if path.is_relative_to(ROOT) else f"{path.name}, retargeted {path.parent.name}"
        verdict, code = ask("check", str(path))["verdict"], launch(cuda, module_image(path))
        agree = verdict.startswith("runs") == (code == 0)
        disagreements += not agree
        print(f"| {name} | {verdict} | {code} | {'yes' if agree else 'NO'} |")
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main())
