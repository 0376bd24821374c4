//! `explain` and `report`, on texts that were written for these tests.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::environments::venv_with;
use crate::support::{Package, Sandbox, seeded};

pub const NO_IMAGE: &str =
    "RuntimeError: CUDA error: no kernel image is available for execution on the device";

/// The text, then the first finding's code and culprit, then words that the answer must hold.
const REPORTS: &[(&str, &str, &[&str])] = &[
    (
        r#"File "D:\app\runtime\Lib\site-packages\torch\cuda\x.py", RTX 3060: Torch not compiled with CUDA enabled"#,
        "cpu-only-build torch",
        &["runtime", "python.exe -m pip install"],
    ),
    (
        "uv sync on Windows, RTX 4070: Torch not compiled with CUDA enabled",
        "cpu-only-build torch",
        &["uv add"],
    ),
    (
        "torch 2.8.0+cu128\nflash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so: undefined symbol: _ZN3c105ErrorC2E",
        "abi-mismatch flash-attn",
        &["--no-build-isolation"],
    ),
    (
        "xFormers can't load C++/CUDA extensions. PyTorch 2.3.0+cu121 with CUDA 1201 (you have 2.3.0+cpu)",
        "cpu-only-build torch",
        &["+cu121"],
    ),
    (
        "faster-whisper: Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}",
        "missing-library libcudnn_ops.so.9.1.0",
        &["nvidia-cudnn-cu12>=9"],
    ),
    (
        "cudart_stub.cc:31] Could not find cuda drivers on your machine, GPU will not be used.\ngpu_device.cc:2342] Cannot dlopen some GPU libraries.\nPackage Version\n------- -----\ntensorflow 2.20.0",
        "missing-library tensorflow",
        &["tensorflow[and-cuda]"],
    ),
    (
        "WARNING: onnxruntime is not built with CUDA 12.x support.\nonnxruntime 1.22.0\nonnxruntime-gpu 1.22.0",
        "cpu-only-build onnxruntime-gpu",
        &["uninstall -y onnxruntime", "onnxruntime-gpu==1.22.0"],
    ),
    (
        "WSL: Could not load library libcudnn_cnn.so.9. Error: libcuda.so: cannot open shared object file",
        "missing-library libcuda.so",
        &["/usr/lib/wsl/lib"],
    ),
    (
        "libstdc++.so.6: version `GLIBCXX_3.4.30' not found",
        "abi-mismatch libstdc++",
        &["libstdcxx-ng"],
    ),
    (
        "Windows 11, tensorflow 2.15.0, RTX 3060. Num GPUs Available: 0",
        "cpu-only-build tensorflow",
        &["WSL", "tensorflow==2.10.*"],
    ),
    (
        "Ubuntu, tensorflow 2.3.1 with CUDA 11.2 does not see my GPU",
        "missing-library tensorflow",
        &["cudatoolkit=10.1"],
    ),
    (
        "onnxruntime on a V100: CUDNN_STATUS_EXECUTION_FAILED",
        "gpu-too-old cudnn",
        &["nvidia-cudnn-cu12==9.10.2.21"],
    ),
    (
        "RTX 5080 with CUDA capability sm_120 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_37 sm_86 compute_37.",
        "gpu-too-new torch",
        &[],
    ),
    (
        "Failed to initialize NVML: Driver/library version mismatch\nforward compatibility was attempted",
        "driver-broken driver",
        &["reboot"],
    ),
    (
        "Bfloat16 is only supported on GPUs with compute capability of at least 8.0",
        "feature-unavailable bfloat16",
        &["--dtype half"],
    ),
    (
        "K40c. It worked with PyTorch 1.2, but I upgraded to the latest version (1.4):\n{}",
        "gpu-too-old torch",
        &["torch 1.4.0"],
    ),
    (
        "K4200 with pytorch 1.5.0, installed from source as the README says:\n{}",
        "arch-missing torch",
        &["hides it"],
    ),
    (
        "Jetson Orin Nano, JetPack 6: Torch not compiled with CUDA enabled",
        "cpu-only-build torch",
        &["NVIDIA publishes"],
    ),
    (
        "FlashAttention only supports Ampere GPUs or newer. (2080 Ti, torch 2.3.0)",
        "gpu-too-old flash-attn",
        &[],
    ),
    (
        "All was well on our Tesla K40 until I upgraded from pytorch 1.2 to 1.3.1 (python 3.7).\n{}",
        "gpu-too-old torch",
        &["torch==1.3.0", "from source"],
    ),
    (
        "Windows 10, GeForce GT 710.\npytorch   1.3.1   py3.7_cuda101_cudnn7_0   pytorch\n{}\nWith Visual Studio 2019:\nThe C compiler\n  \"cl.exe\"\n  is not able to compile a simple test program.",
        "gpu-too-old torch",
        &["conda", "pytorch=1.3.0", "x64 Native Tools"],
    ),
    (
        "Two Quadro K4200, CUDA 10.2, driver 440.33. I built PyTorch from source and edited cpp_extension.py. Still:\n{}",
        "arch-missing torch",
        &[
            "kernelfit check",
            "TORCH_CUDA_ARCH_LIST=3.0",
            "1.10.2 with CUDA 10.2",
            "cpp_extension.py",
        ],
    ),
    (
        "torch 0.3 on a Quadro M1200 (compute capability 6.1). I ran the project's make.sh.\ncudaCheckError() failed : no kernel image is available",
        "arch-missing the project's own code",
        &["code=sm_50", "5.0, not 6.1"],
    ),
    (
        "Titan Xp with pytorch. I have both CUDA 9.0 and CUDA 10.0. The repo's custom kernels say\n{}",
        "arch-missing the project's own code",
        &["code=sm_61", "9.0 and 10.0", "kernelfit check"],
    ),
    (
        "GT 650M on CentOS 7 with CUDA 10.1 and the official pytorch binaries:\n{}",
        "gpu-too-old torch",
        &[
            "torch 1.10.2 from source",
            "kernelfit build torch==1.10.2 --gpu 3.0",
        ],
    ),
    (
        "AssertionError: Torch not compiled with CUDA enabled\nDevice 0: \"GeForce GT 710\"\n  CUDA Driver Version / Runtime Version   9.0 / 9.0\n  CUDA Capability Major/Minor version number:    3.5",
        "cpu-only-build torch",
        &["torch 1.1.0 (cu90)"],
    ),
    (
        "my 1080ti, torch==2.8.0, is_available() is True but\n{}",
        "gpu-too-old torch",
        &["+cu126"],
    ),
    (
        "It ran fine on the RTX 3090, but with the new 5090 and torch 2.5.1+cu124:\n{}",
        "gpu-too-new torch",
        &["cu13"],
    ),
    (
        "torch 2.4.1+cu121 on an H100\n  File \"/x/site-packages/fastops/nms.py\", line 9\n{}",
        "arch-missing fastops",
        &["code=sm_90"],
    ),
    (
        "01:00.0 VGA compatible controller: NVIDIA Corporation GF119 [GeForce GT 710] (rev a1)\npytorch 1.3.0\n{}",
        "gpu-too-old torch",
        &["(2.1)"],
    ),
    (
        "NVIDIA GB10 with CUDA capability sm_121 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_80 sm_90 sm_120.",
        "not-compatibility torch",
        &["false alarm"],
    ),
    (
        "The NVIDIA driver on your system is too old (found version 11040).\nA100, torch 2.5.1+cu124, python 3.10",
        "driver-too-old torch",
        &["+cu118", "525.60.13"],
    ),
    (
        "ptxas fatal : Unsupported .version 8.1; current version is '7.8'",
        "ptx-too-new driver",
        &["530"],
    ),
    (
        "nvcc fatal : Unsupported gpu architecture 'compute_30'\nCuda compilation tools, release 11.8, V11.8.89\nGPU: RTX 2060",
        "toolkit-lacks-arch nvcc",
        &["code=sm_75"],
    ),
    (
        "#error -- unsupported GNU version! gcc versions later than 11 are not supported!",
        "host-compiler gcc",
        &["g++-11"],
    ),
    (
        "OSError: CUDA_HOME environment variable is not set.",
        "build-tool nvcc",
        &[],
    ),
    (
        "Detected that PyTorch and torchvision were compiled with different CUDA major versions.",
        "toolkit-mismatch torchvision",
        &[],
    ),
    (
        "Failed to initialize NVML: Driver/library version mismatch\nno CUDA-capable device is detected",
        "driver-broken driver",
        &["reboot"],
    ),
    (
        "Tesla T4, torch 2.1.2\nCUDA error: device-side assert triggered\nCUBLAS_STATUS_EXECUTION_FAILED",
        "not-compatibility the program",
        &[],
    ),
    (
        "Windows 11, RTX 3060, torch 2.5.1: torch.cuda.is_available() is False",
        "cpu-only-build torch",
        &["torch==2.5.1+cu12"],
    ),
    (
        "Ubuntu, RTX 3090, driver 550.54, torch 2.11.0: torch.cuda.is_available() is False",
        "driver-too-old torch",
        &["torch==2.11.0+cu12"],
    ),
    (
        "RTX 4090, torch 2.9.0+cu130\n  File \"/x/site-packages/vllm/a.py\"\nlibcudart.so.12: cannot open shared object file",
        "missing-library vllm",
        &["its cu12"],
    ),
    (
        "RTX 4090, torch 2.0.1+cu117: cuFFT error: CUFFT_INTERNAL_ERROR",
        "gpu-too-new torch",
        &["torch==2.0.1+cu118"],
    ),
    (
        "torch 2.1.0: Detected that PyTorch and torch_scatter were compiled with different CUDA versions. PyTorch has CUDA version 11.8",
        "toolkit-mismatch torch-scatter",
        &["--no-deps torch-scatter", "torch-2.1.0+cu118"],
    ),
    (
        "JetPack 5, import torch: libcurand.so.10: cannot open shared object file",
        "missing-library torch",
        &["another JetPack"],
    ),
    (
        "Windows, RTX 5090, pytorch:\n{}",
        "gpu-too-new torch",
        &["torch==2.7.1+cu128"],
    ),
    (
        "/h/.local/lib/python3.10/site-packages/torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN2at4_ops\n\"/h/miniconda3/envs/a/lib/python3.10/site-packages/torch/_ops.py\"",
        "abi-mismatch torchaudio",
        &["PYTHONNOUSERSITE=1"],
    ),
    ("{}", "need-more-info unknown", &["kernelfit report"]),
    (
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "need-more-info unknown",
        &["nvidia-smi"],
    ),
    (
        "Epoch 1080 took 4090 ms, loss 0.3",
        "need-more-info unknown",
        &["\"gpus\":[]"],
    ),
];

pub fn explained(bytes: &[u8]) -> Value {
    serde_json::to_value(kernelfit::explain(bytes, None).unwrap()).unwrap()
}

pub fn cause(diagnosis: &Value) -> String {
    ["code", "culprit"]
        .map(|field| diagnosis["findings"][0][field].as_str().unwrap())
        .join(" ")
}

#[test]
fn the_evidence_decides_the_cause() {
    for &(text, expected, phrases) in REPORTS {
        let answer = explained(text.replace("{}", NO_IMAGE).as_bytes());
        assert_eq!(cause(&answer), expected, "{text}\n{answer:#}");
        phrases.iter().for_each(|phrase| {
            assert!(
                answer.to_string().contains(phrase),
                "no {phrase} in {answer:#}"
            )
        });
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_way_of_pasting_changes_nothing(
        index in 0..REPORTS.len(),
        prefix in prop::sample::select(&["", "> ", "> > ", "[rank0]: ", "2026-01-02T03:04:05.678Z ", "\u{1b}[31m", "web_1  | ", "(Worker pid=42) "][..]),
        ending in prop::sample::select(&["\n", "\r\n", "\r", "\n\n"][..]),
        is_wrapped: bool,
        is_utf16: bool,
    ) {
        let (text, expected, _) = REPORTS[index];
        let text = text.replace("{}", NO_IMAGE).replace('\'', "’").replace(" with ", if is_wrapped { "\nwith " } else { "\u{a0} with " });
        let text = format!("```\n{}```", text.lines().map(|line| format!("{prefix}{line}{ending}")).collect::<String>());
        let bytes = if is_utf16 { format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect() } else { text.into_bytes() };
        prop_assert_eq!(cause(&explained(&bytes)), expected);
    }

    #[test]
    fn scrambled_reports_never_panic(picks in prop::collection::vec((0..REPORTS.len(), 0..200usize, 0..90usize), 1..12)) {
        let piece = |(index, skip, take): (usize, usize, usize)| REPORTS[index].0.replace("{}", NO_IMAGE).chars().skip(skip).take(take).collect::<String>();
        let text = format!("x {}", picks.into_iter().map(piece).collect::<String>());
        prop_assert!(explained(text.as_bytes())["findings"][0]["code"].is_string());
    }
}

#[test]
fn each_machine_in_a_thread_gets_its_own_diagnosis() {
    let thread = format!(
        "first wrote:\nTesla K40 and pytorch 1.4.0 give\n{NO_IMAGE}\n\nsecond wrote:\nYour card is 3.0. Try pytorch 1.2.0 on a V100.\n\n\
         third wrote:\nSame problem with an RTX 5090 and torch 2.5.1+cu121."
    );
    let answer = explained(thread.as_bytes());
    assert_eq!(
        (cause(&answer), cause(&answer["others"][0])),
        ("gpu-too-old torch".into(), "gpu-too-new torch".into())
    );
    assert_eq!(
        (
            &answer["gpus"][0]["cc"],
            answer["others"].as_array().unwrap().len()
        ),
        (&json!(["3.5"]), 1)
    );
    assert!(
        answer["findings"][1]["message"]
            .as_str()
            .unwrap()
            .contains("3.5, not 3.0")
    );
}

#[test]
fn numbered_posts_are_told_apart_and_a_card_in_passing_is_no_machine() {
    let thread = format!(
        "1\n\nGTX 1080, torch 2.8.0\n{NO_IMAGE}\n\n2\n\nSame error on my RTX 5070 with torch 2.4.1\n\n3\n\nA T4 is 7.5."
    );
    let answer = explained(thread.as_bytes());
    assert_eq!(cause(&answer), "gpu-too-old torch");
    assert_eq!(
        answer["others"]
            .as_array()
            .unwrap()
            .iter()
            .map(cause)
            .collect::<Vec<_>>(),
        ["gpu-too-new torch"]
    );
}

#[test]
fn flags_fill_gaps_and_say_when_they_overrule_the_text() {
    let sandbox = Sandbox::new();
    sandbox.write("post.txt", "RTX 3060: Torch not compiled with CUDA enabled");
    let answer = sandbox.json("explain post.txt --platform windows-x86_64 --python 3.8 --gpu T4");
    assert!(
        answer["findings"][0]["fixes"][0]["command"]
            .as_str()
            .unwrap()
            .contains("torch==2.4.1+cu"),
        "{answer:#}"
    );
    assert!(
        answer["findings"][1]["message"]
            .as_str()
            .unwrap()
            .contains("names a GeForce RTX 3060")
    );
    sandbox.assert_error("explain post.txt --python 31.0", &["not a Python version"]);
    sandbox.assert_error(
        "explain post.txt --driver 1572.16",
        &["not a driver version"],
    );
}

#[test]
fn evidence_deep_in_a_long_log_keeps_its_line() {
    let log = format!(
        "torch 2.5.1+cu124\n{}GPU 0: NVIDIA GeForce RTX 5080\n{NO_IMAGE}",
        "step done, loss 0.25\n".repeat(40_000)
    );
    let answer = explained(log.as_bytes());
    assert_eq!(cause(&answer), "gpu-too-new torch");
    assert_eq!(
        answer["facts"][2],
        json!({"fact": "GPU GeForce RTX 5080", "line": 40_002, "quote": "geforce rtx 5080"})
    );
}

#[test]
fn exit_codes_and_unusable_input() {
    let sandbox = Sandbox::new();
    sandbox.write("post.txt", format!("pytorch 2.8.0\n{NO_IMAGE}"));
    assert_eq!(
        [
            sandbox.run("explain post.txt").code,
            sandbox.run("explain post.txt --gpu 1080ti").code
        ],
        [3, 0]
    );
    assert!(
        sandbox
            .run("explain post.txt --gpu 1080ti --format markdown")
            .stdout
            .starts_with("**Likely:** torch 2.8.0 does not run on")
    );
    sandbox.assert_error("explain", &["no text"]);
    sandbox.assert_error("explain @cpu.so", &["cpu.so", "binary"]);
}

#[test]
fn a_report_is_read_without_loss_and_holds_no_user_name() {
    let cudnn = Package::new("nvidia-cudnn-cu12", "9.11")
        .code("x/home/someone/libcudnn_ops.so.9", "cu12-86.so");
    let sandbox = venv_with(&[
        Package::torch("2.8.0", "'12.9'", "cu12-one-file-for-sm80.so")
            .requires("nvidia-cudnn-cu12"),
        cudnn,
    ]);
    let report = sandbox.run("report --gpu V100 --driver 580.82.07").stdout;
    sandbox.write(
        "post.txt",
        format!("Help!\n\n> {}", report.replace('\n', "\r\n> ")),
    );
    let (explained, checked) = (
        sandbox.json("explain post.txt"),
        sandbox.json("check --gpu V100 --driver 580.82.07"),
    );
    assert_eq!(
        (cause(&explained), &explained["gpus"]),
        (cause(&checked), &checked["gpus"])
    );

    let packed: String = report
        .lines()
        .skip_while(|line| !line.starts_with("kernelfit-report"))
        .filter(|line| !line.contains('-'))
        .collect();
    let packed =
        base64::Engine::decode(&base64::engine::general_purpose::STANDARD_NO_PAD, packed).unwrap();
    let unpacked = std::io::read_to_string(flate2::read::ZlibDecoder::new(&packed[..])).unwrap();
    assert!(
        unpacked.contains("libcudnn_ops") && !unpacked.contains("someone"),
        "{unpacked}"
    );

    sandbox.write("cut.txt", &report[..report.len() - 60]);
    sandbox.assert_error("explain cut.txt", &["cut short"]);
}

#[test]
fn the_first_report_format_still_reads() {
    assert_eq!(
        cause(&explained(include_bytes!("../snapshots/report-v1.txt"))),
        "gpu-too-old torch"
    );
}

#[test]
fn a_report_is_read_behind_a_log_s_prefixes_and_a_later_format_is_named() {
    let report = include_str!("../snapshots/report-v1.txt");
    for prefix in [
        "0: ",
        "[rank0]: ",
        "2026-01-02T03:04:05.1234567Z ",
        "web-1  | ",
        "Jan 02 03:04:05 node1 python[77]: ",
    ] {
        let log: String = report
            .lines()
            .map(|line| format!("{prefix}{line}\n"))
            .collect();
        assert_eq!(
            cause(&explained(log.as_bytes())),
            "gpu-too-old torch",
            "{prefix}"
        );
    }
    for wrapped in [
        report.replace('\n', "<br />\n"),
        json!({"log": report}).to_string(),
    ] {
        assert_eq!(cause(&explained(wrapped.as_bytes())), "gpu-too-old torch");
    }
    let later = kernelfit::explain(report.replace("report-v1", "report-v2").as_bytes(), None);
    assert!(later.unwrap_err().to_string().contains("newer kernelfit"));
}

#[test]
fn tools_output_counts_after_a_rule_and_in_any_encoding() {
    let start = format!("On my GTX 1080 Ti:\n{NO_IMAGE}\n---\n");
    let rest =
        "name, driver_version\nGeForce GTX 1080 Ti, 580.82.07\ntorch     2.8.0\ntqdm      4.67.1\n";
    let appended = start
        .bytes()
        .chain(rest.encode_utf16().flat_map(u16::to_le_bytes))
        .collect();
    let continued = start
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .chain(rest.bytes())
        .collect();
    for text in [(start.clone() + rest).into_bytes(), appended, continued] {
        let explanation = explained(&text);
        assert_eq!(
            (cause(&explanation), &explanation["gpus"][0]["driver"]),
            ("gpu-too-old torch".into(), &json!("580.82.07"))
        );
    }
}

#[test]
fn the_rows_of_nvidia_smi_s_csv_are_read() {
    for (rows, driver) in [
        ("Tesla K40m, 470.223.02, 3.5", Some("470.223.02")),
        (
            "name;driver_version\nTesla K40m;470.223.02",
            Some("470.223.02"),
        ),
        ("compute_cap\n3.5", None),
    ] {
        let sandbox = crate::support::Sandbox::new();
        sandbox.write(
            "log.txt",
            format!(
                "CUDA error: no kernel image is available for execution on the device\n{rows}\n"
            ),
        );
        let gpu = &sandbox.json("explain log.txt")["gpus"][0];
        assert_eq!(
            (gpu["cc"][0].as_str(), gpu["driver"].as_str()),
            (Some("3.5"), driver),
            "{rows}"
        );
    }
}
