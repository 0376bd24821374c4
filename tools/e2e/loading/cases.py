"""The environments of the load check's suite. Python's own behaviour says which of them are broken."""

import random
from dataclasses import dataclass


@dataclass
class Case:
    name: str
    # uv pip commands, `resolve ARGUMENTS` for the command that it prints, `delete GLOB`,
    # or `shadow REQUIREMENT`, which goes on LD_LIBRARY_PATH.
    steps: list[str]
    wheels_on_path: bool = False
    conda: str = ""
    # The GPU that --fix mends it for. Every verdict is compared for an H100.
    gpu: str = "H100"


T25 = "install torch==2.5.1 torchvision==0.20.1 torchaudio==2.5.1"
T28 = "install torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0"
T214 = "install torch==2.14.0 torchvision"
# It cannot be imported beside NumPy 2.6, whatever the GPU.
TENSORFLOW = "tensorflow[and-cuda]==2.20.0 numpy<2.6"
TF = "install " + TENSORFLOW
JAX = "install jax[cuda12]==0.6.2"
ORT = "install onnxruntime-gpu[cuda,cudnn]==1.22.0"
CT44 = "install ctranslate2==4.4.0 setuptools<80 nvidia-cublas-cu12"
WHISPER = "install faster-whisper"
CONDA_CUPY = "cupy-core cuda-nvrtc cuda-cudart cuda-version=12.9"
ALONE = "install --no-deps"

FIXED = [
    Case("torch-2.5", [T25]),
    Case("torch-2.8", [T28]),
    Case("torch-2.14", [T214]),
    Case("torch-xformers", [T28 + " xformers==0.0.32.post2"]),
    Case("torch-bitsandbytes", [T28 + " bitsandbytes"]),
    Case("torch-2.5-bitsandbytes", [T25 + " bitsandbytes==0.45.0"]),
    Case("torch-newer-nvjitlink", [T25, f"{ALONE} nvidia-nvjitlink-cu12==12.8.93"]),
    Case("torch-without-triton", [T28, "uninstall triton"]),
    Case("torch-whisper", [T28 + " faster-whisper"]),
    Case("vllm", ["install vllm"]),
    Case("sglang", ["install --prerelease=allow sglang==0.5.9"]),
    Case("tensorflow", [TF]),
    Case("jax", [JAX]),
    Case("jax-and-tensorflow", [JAX + " " + TENSORFLOW]),
    Case("onnxruntime", [ORT]),
    Case("onnxruntime-on-path", [ORT], wheels_on_path=True),
    Case("onnxruntime-over-its-twin", ["install onnxruntime==1.22.0", ORT]),
    Case("ctranslate2-cudnn-8", [CT44 + " nvidia-cudnn-cu12<9"], wheels_on_path=True),
    Case("whisper-on-path", [WHISPER + " nvidia-cublas-cu12 nvidia-cudnn-cu12"], wheels_on_path=True),
    Case("cupy", ["install cupy-cuda12x nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"]),
    Case("cupy-beside-torch", [T28 + " cupy-cuda12x"]),
    Case("conda-cupy", [], conda=CONDA_CUPY),
    Case("conda-cupy-without-nvrtc", ["delete **/libnvrtc.so*"], conda=CONDA_CUPY),
    Case("old-nvjitlink", [T28, f"{ALONE} nvidia-nvjitlink-cu12==12.1.105"]),
    Case("shadowed-nvjitlink", [T25, "shadow nvidia-nvjitlink-cu12==12.1.105"]),
    Case("cudnn-gone", [T28, f"{ALONE} nvidia-cudnn-cu13", "uninstall nvidia-cudnn-cu13"]),
    Case("old-torchvision", [T28, f"{ALONE} torchvision==0.22.1"]),
    Case("old-torchaudio", [T28, f"{ALONE} torchaudio==2.7.1"]),
    Case("old-xformers", [T28, f"{ALONE} xformers==0.0.31"]),
    Case("new-torchvision", [T25, f"{ALONE} torchvision==0.23.0"]),
    Case("extension-deleted", [T28, "delete lib/*/site-packages/torchvision/_C.so"]),
    Case("onnxruntime-alone", ["install onnxruntime-gpu==1.22.0"]),
    Case("onnxruntime-13-beside-12", [ORT, "install onnxruntime-gpu==1.32.0"]),
    Case(
        "onnxruntime-13-with-curand-12",
        [ORT, "install onnxruntime-gpu==1.32.0 nvidia-cublas nvidia-cuda-runtime"],
    ),
    Case("onnxruntime-overwritten", [ORT, "install onnxruntime==1.22.0"]),
    Case("ctranslate2-cudnn-9", [CT44 + " nvidia-cudnn-cu12"], wheels_on_path=True),
    Case("whisper-alone", [WHISPER]),
    Case("whisper-off-path", [WHISPER + " nvidia-cublas-cu12"]),
    Case("tensorflow-alone", ["install tensorflow==2.20.0 numpy<2.6"]),
    Case("cupy-11-beside-12", ["install cupy-cuda11x nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"]),
    Case("jax-other-plugin", [JAX, "install jax==0.7.2 jaxlib==0.7.2"]),
    Case("resolved-tensorflow", ["resolve tensorflow[and-cuda] --gpu P40"]),
    Case("resolved-jax", ["resolve jax[cuda12] --gpu V100"]),
    Case("resolved-ctranslate2", ["resolve ctranslate2 --gpu GTX950"], wheels_on_path=True),
    Case("resolved-whisper", ["resolve faster-whisper --gpu T4"], wheels_on_path=True),
    Case("resolved-onnxruntime", ["resolve onnxruntime-gpu --gpu V100"]),
    Case("resolved-cupy", ["resolve cupy --gpu V100"]),
    Case("resolved-xformers", ["resolve torch xformers --gpu H100"]),
    Case("resolved-bitsandbytes", ["resolve bitsandbytes --gpu T4"]),
    Case("resolved-vllm", ["resolve vllm --gpu H100 --driver 535"]),
    Case("stack-v100", [T214], gpu="V100"),
    Case("stack-1080ti", [T28], gpu="1080ti"),
    Case("stack-5090", [T25 + " numpy==1.26.4 numba xformers bitsandbytes==0.45.0 datasets"], gpu="5090"),
    Case("stack-tensorflow-p40", [TF], gpu="P40"),
    Case("jax-cpu", ["install jax==0.6.2"]),
]

# Other releases of the libraries that these stacks bring.
OTHER_RELEASES = {
    "nvidia-cublas-cu12": ["12.1.3.1", "12.4.5.8", "12.8.4.1"],
    "nvidia-cuda-cupti-cu12": ["12.1.105", "12.4.127", "12.8.90"],
    "nvidia-cuda-runtime-cu12": ["12.1.105", "12.4.127", "12.8.90"],
    "nvidia-cudnn-cu12": ["8.9.7.29", "9.1.0.70", "9.10.2.21"],
    "nvidia-cufft-cu12": ["11.2.1.3", "11.3.3.83"],
    "nvidia-cusolver-cu12": ["11.6.1.9", "11.7.3.90"],
    "nvidia-cusparse-cu12": ["12.3.1.170", "12.5.8.93"],
    "nvidia-nccl-cu12": ["2.18.1", "2.21.5", "2.27.3"],
    "nvidia-nvjitlink-cu12": ["12.1.105", "12.4.127", "12.8.93"],
}


def all_cases(seed: int) -> list[Case]:
    """The fixed cases, then sixteen in which one library is swapped, removed or shadowed."""
    generator = random.Random(seed)
    cases = list(FIXED)
    for _ in range(16):
        stack, install = generator.choice([("torch-2.5", T25), ("torch-2.8", T28), ("tf", TF), ("jax", JAX)])
        name = generator.choice(sorted(OTHER_RELEASES))
        other = f"{name}=={generator.choice(OTHER_RELEASES[name])}"
        step = generator.choice([f"{ALONE} {other}", f"uninstall {name}", f"shadow {other}"])
        cases.append(Case(f"random {stack}: {step}", [install, step]))
    return cases
