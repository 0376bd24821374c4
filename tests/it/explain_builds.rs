//! `explain` on the logs of failed builds. tools/e2e/build_errors_test.py has real compilers write such logs.

use crate::explain::{cause, explained};

const PIP: &str = "  error: subprocess-exited-with-error\n";
const MISMATCH: &str = "RuntimeError: The detected CUDA version (10.1) mismatches the version that was used to compile\nPyTorch (12.1).";

#[test]
fn the_first_real_error_decides_the_way_out() {
    let noise = "-- Performing Test HAVE_X - Failed\nwarning: unused variable\n".repeat(3000);
    let aftermath = "ninja: build stopped: subcommand failed.\nRuntimeError: Error compiling objects for extension";
    #[rustfmt::skip]
    let cases = [
        ("$ pip install -v ./ops\nnvcc fatal : Unsupported gpu architecture 'compute_89'\nCuda compilation tools, release 11.5\ntorch 1.11.0", "toolkit-lacks-arch nvcc", "export TORCH_CUDA_ARCH_LIST=8.6+PTX && pip install --no-build-isolation ./ops"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_37'\nCuda compilation tools, release 12.4", "toolkit-lacks-arch nvcc", "kernelfit build ."),
        ("The current installed version of g++ (13.2.0) is greater than the maximum required version by CUDA 11.8. Please make sure to use an adequate version of g++ (>=6.0.0, <12.0).", "host-compiler gcc", "CXX=g++-11"),
        (&format!("File \"/h/miniconda3/envs/a/lib/python3.9/site-packages/torch/utils/cpp_extension.py\"\n{MISMATCH}"), "toolkit-mismatch nvcc", "cuda-12.1.0 --prefix /h/miniconda3/envs/a"),
        (&format!("torch==2.4.1+cu121\n{MISMATCH}\nFailed building wheel for torch-scatter"), "toolkit-mismatch nvcc", "torch-2.4.0+cu121.html --only-binary torch-scatter"),
        (&format!("$ pip install .\nFile \"/tmp/pip-build-env-a/overlay/lib/python3.11/site-packages/torch/utils/cpp_extension.py\"\n{MISMATCH}"), "build-tool build isolation", "pip install --no-build-isolation ."),
        ("> pip install -r needs.txt -i https://mirror.test/simple\nModuleNotFoundError: No module named 'torch'", "build-tool build isolation", "--no-build-isolation -r needs.txt"),
        ("$ pip install --config-settings \"--build-option=--cuda_ext\" ./\ntorch 2.1.0\nKilled", "build-tool memory", "./ --config-settings=--build-option=--cuda_ext"),
        ("a.cu:7:10: fatal error: THC/THC.h: No such file or directory", "abi-mismatch THC/THC.h", "kernelfit build ."),
        ("Building wheel for flash-attn\nc++: fatal error: Killed signal terminated program cc1plus\na.cu(3): error: bad", "build-tool memory", "export MAX_JOBS=1 && pip install --no-build-isolation flash-attn"),
        ("Building wheel for mamba-ssm\nOSError: CUDA_HOME environment variable is not set.", "build-tool nvcc", "kernelfit build mamba-ssm"),
    ];
    for (log, expected, command) in cases {
        let answer = explained(format!("{PIP}{noise}{log}\n{aftermath}").as_bytes());
        assert_eq!(cause(&answer), expected, "{log}");
        let first = answer["findings"][0]["fixes"][0]["command"]
            .as_str()
            .unwrap();
        assert!(first.contains(command), "{log}: {first}");
    }
}

#[test]
fn no_command_asks_the_index_for_a_stranger_s_package() {
    for text in [
        "$ pip install other-thing\nBuilding wheel for apex\nKilled signal terminated program cc1plus",
        "Building wheel for my-ops\nModuleNotFoundError: No module named 'torch'",
        "torch 2.4.1\nsite-packages/detectron2/_C.so: undefined symbol: _ZN3c105ErrorC2E",
    ] {
        let answer = explained(text.as_bytes());
        let command = answer["findings"][0]["fixes"][0]["command"]
            .as_str()
            .unwrap();
        let names = ["other-thing", "apex", "my-ops", "detectron2"];
        assert!(
            names.iter().all(|name| !command.contains(name)),
            "{command}"
        );
    }
}

#[test]
fn a_module_that_a_program_lacks_is_no_failed_build() {
    let answer =
        explained(b"  File \"train.py\", line 1\nModuleNotFoundError: No module named 'yaml'");
    assert_eq!(cause(&answer), "need-more-info unknown");
}

#[test]
fn an_exception_beside_the_name_nvcc_is_no_failed_build() {
    for beside in [
        "nvidia-cuda-nvcc-cu12 12.9.86",
        "nvcc: NVIDIA (R) Cuda compiler driver",
    ] {
        let text = format!("AttributeError: 'int' object has no attribute 'x'\n{beside}");
        let answer = crate::explain::explained(text.as_bytes());
        assert_eq!(answer["findings"][0]["code"], "need-more-info", "{answer}");
    }
}
