"""Has `explain` mend an environment from what a person would paste: Python's output, and `pip list`."""

import json
import subprocess
from pathlib import Path

HERE = Path(__file__).parent

# What a user of each package runs. The oracle's own words would tell `explain` nothing that a user could.
PROGRAMS = {
    "torchvision": "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)",
    "xformers": "import xformers.ops",
    "tensorflow": "import tensorflow as tf;"
    "print('Num GPUs Available:', len(tf.config.list_physical_devices('GPU')))",
    "jax": "import jax; jax.devices('cuda')",
    "onnxruntime": "import onnxruntime as o, onnxruntime.datasets as d; o.preload_dlls();"
    "o.InferenceSession(d.get_example('mul_1.onnx'), providers=['CUDAExecutionProvider'])",
}


def first_command(kernelfit: str, env: Path, package: str, variables: dict[str, str]) -> str:
    """`package` is the one that fails."""
    python = str(env / "bin/python")
    program = ["-c", PROGRAMS[package]] if package in PROGRAMS else [str(HERE / "oracle.py"), package]
    text = ""
    for words in (program, ["-m", "pip", "list"]):
        result = subprocess.run([python, *words], capture_output=True, text=True, env=variables, check=False)
        text += result.stdout + result.stderr
    (env.parent / "pasted.txt").write_text(text)
    answer = subprocess.run(
        [kernelfit, "explain", "--json"], input=text, capture_output=True, text=True, check=False
    )
    fixes = json.loads(answer.stdout)["findings"][0]["fixes"]
    return str(fixes[0]["command"] or "true") if fixes else "true"


def run_in(env: Path, command: str, variables: dict[str, str]) -> dict[str, str]:
    """Runs it in a shell with the environment activated, and returns that shell's variables afterwards."""
    script = f'. "$0/bin/activate"; {{ {command}; }} >&2; env -0'
    result = subprocess.run(
        ["bash", "-c", script, env], capture_output=True, text=True, env=variables, check=False
    )
    return dict(entry.split("=", 1) for entry in result.stdout.split("\0") if "=" in entry)
