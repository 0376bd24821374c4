//! GPU names, detection through stand-ins for NVIDIA's tools, and snapshots.

use kernelfit::{Gpu, Machine};
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Sandbox, seeded};

const NAMES: [(&str, &str); 44] = [
    ("1080ti", "6.1"),
    ("gtx1080Ti", "6.1"),
    ("GeForce GT 710", "2.1 3.5"),
    ("GK208B [GeForce GT 710]", "3.5"),
    ("a100-sxm4-80gb", "8.0"),
    ("8xA100", "8.0"),
    ("2x RTX 3090 24GB", "8.6"),
    ("24GB 4090", "8.9"),
    ("8.6", "8.6"),
    ("sm_86", "8.6"),
    ("compute_120a", "12.0"),
    ("sm_101", "11.0"),
    ("k40m", "3.5"),
    ("nvidia-tesla-t4", "7.5"),
    ("Titan X", "5.2 6.1"),
    ("GTX Titan X", "5.2"),
    ("titanxp", "6.1"),
    ("Titan X Pascal", "6.1"),
    ("Titan RTX", "7.5"),
    ("RTX 6000", "7.5 8.9 12.0"),
    ("Quadro 6000", "2.0"),
    ("Quadro RTX 6000 Ada", "8.9"),
    ("rtx_pro_6000", "12.0"),
    ("NVIDIA RTXA6000-48Q", "8.6"),
    ("A6000", "8.6"),
    ("GTX 960M", "5.0"),
    ("GTX 960", "5.2"),
    ("GTX 750 v2", "5.0 5.2"),
    ("GTX 670MX", "3.0"),
    ("GTX 670M", "2.1"),
    ("Quadro K620M", "5.0"),
    ("MX 250", "6.1"),
    ("RTX 4070TiSuper", "8.9"),
    ("RTX 3050 A Laptop GPU", "8.9"),
    ("ASUS ROG Strix RTX 3080 OC", "8.6"),
    ("A100-SXM4-40GB MIG 1g.5gb", "8.0"),
    ("Jetson Nano", "5.3"),
    ("Jetson Orin Nano 8GB", "8.7"),
    ("Jetson TX2", "6.2"),
    ("DGX Spark", "12.1"),
    ("GB200 NVL72", "10.0"),
    ("GH200", "9.0"),
    ("GeForce 8800 GTX", "1.0"),
    ("“Tesla V100S”", "7.0"),
];

fn capabilities(name: &str) -> String {
    let gpu = Gpu::named(name).unwrap_or_else(|error| panic!("{error}"));
    gpu.cc
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn names_are_understood_as_people_write_them() {
    NAMES
        .iter()
        .for_each(|(name, expected)| assert_eq!(capabilities(name), *expected, "{name}"));
}

#[test]
fn every_listed_product_finds_itself() {
    let rows = include_str!("../../data/products.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'));
    for [cc, line, models] in
        rows.map(|line| <[&str; 3]>::try_from(line.split('\t').collect::<Vec<_>>()).unwrap())
    {
        for name in models.split(", ").map(|model| format!("{line} {model}")) {
            assert!(
                capabilities(&name).split(' ').any(|found| found == cc),
                "{name}"
            );
        }
    }
}

#[test]
fn an_unknown_name_is_never_guessed() {
    let sandbox = Sandbox::new();
    sandbox.assert_error(
        "gpus --gpu 'RTX 4009'",
        &["did you mean", "GeForce RTX 4090"],
    );
    sandbox.assert_error("gpus --gpu 'RTX 1080'", &["GeForce GTX 1080"]);
    sandbox.assert_error("gpus --gpu 'Radeon RX 580'", &["not an NVIDIA GPU"]);
    sandbox.assert_error(
        "gpus --gpu 'NVIDIA Graphics Device'",
        &["compute capability"],
    );
    sandbox.assert_error("gpus --gpu 8.5", &["no NVIDIA GPU has"]);
    sandbox.assert_error("gpus --gpu T4 --driver 12.4", &["not \"CUDA Version\""]);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn letter_case_and_separators_change_nothing(index in 0..NAMES.len(), upper: bool, separator in "( |  |-|_|\t|\u{a0})") {
        let (name, expected) = NAMES[index];
        let written = format!(" {}\r\n", name.replace(' ', &separator));
        prop_assert_eq!(capabilities(&if upper { written.to_uppercase() } else { written.to_lowercase() }), expected);
    }

    #[test]
    fn any_text_is_a_gpu_or_an_error(text in "(\\PC{0,4}|gtx|ti|titan|sm_|x|gb| |[0-9]{1,7}){0,6}") {
        prop_assert!(Gpu::named(&text).map_or_else(|error| error.to_string().len(), |gpu| gpu.cc.len()) > 0);
    }
}

/// Hides a real driver, so that these tests also hold on a machine with a GPU.
fn sandbox_with_nvml(source: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("lib/nvml.c", source);
    for name in ["libnvidia-ml.so.1", "libcuda.so.1"] {
        let mut compiler = std::process::Command::new(crate::support::c_compiler());
        assert!(
            compiler
                .args(["-shared", "-fPIC", "nvml.c", "-o", name])
                .current_dir(sandbox.path("lib"))
                .status()
                .unwrap()
                .success()
        );
    }
    sandbox.set("LD_LIBRARY_PATH", &sandbox.text_path("lib"));
    sandbox
}

#[test]
#[cfg(unix)]
fn nvml_is_asked_first_and_visible_devices_are_honoured() {
    let mut sandbox = sandbox_with_nvml(
        r#"#include <string.h>
        int nvmlInit_v2(void) { return 0; }
        int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
        int nvmlSystemGetDriverVersion(char *text, unsigned len) { strcpy(text, "580.82.07"); return 0; }
        int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return 0; }
        int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index; return 0; }
        int nvmlDeviceGetName(long device, char *text, unsigned len) { strcpy(text, device ? "Graphics Device" : "Old"); return 0; }
        int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) { *major = device ? 8 : 6; *minor = device ? 9 : 1; return 0; }"#,
    );
    let machine = sandbox.json("gpus");
    assert_eq!(
        machine["gpus"],
        json!([{"name": "Old", "cc": ["6.1"]}, {"name": "Graphics Device", "cc": ["8.9"]}])
    );
    assert_eq!(
        [
            &machine["driver"],
            &machine["driver_cuda"],
            &machine["found_by"]
        ],
        ["580.82.07", "13.0", "NVML"]
    );
    assert_eq!(sandbox.summary("@cu12-86.so"), "fails arch-missing");

    sandbox.set("CUDA_VISIBLE_DEVICES", "1");
    assert_eq!(sandbox.summary("@cu12-86.so"), "runs");
    sandbox.set("CUDA_DISABLE_PTX_JIT", "1");
    assert_eq!(sandbox.summary("@cu12-ptx52.so"), "fails jit-setting");
    sandbox.set("CUDA_VISIBLE_DEVICES", "-1");
    assert_eq!(
        sandbox.json("@cu12-86.so")["findings"][0]["culprit"],
        "CUDA_VISIBLE_DEVICES"
    );
}

#[test]
#[cfg(unix)]
fn an_old_nvidia_smi_is_asked_again_without_compute_cap() {
    let sandbox = sandbox_with_nvml("");
    sandbox.script(
        "bin/nvidia-smi",
        r#"case "$1" in
        *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;;
        *) printf 'GeForce GT 710, GPU-1, 390.157, 0x104D10DE\r\nTesla K40c, GPU-2, 390.157, [N/A]\r\n';;
        esac"#,
    );
    let machine = sandbox.json("gpus");
    assert_eq!(
        machine["gpus"],
        json!([{"name": "GeForce GT 710", "cc": ["2.1"]}, {"name": "Tesla K40c", "cc": ["3.5"]}])
    );
    assert_eq!(
        [&machine["driver"], &machine["found_by"]],
        ["390.157", "nvidia-smi"]
    );
}

#[test]
#[cfg(unix)]
fn a_broken_driver_is_named() {
    let sandbox = sandbox_with_nvml("int nvmlInit_v2(void) { return 18; }");
    let finding = &sandbox.json("@cu12-86.so")["findings"][0];
    assert_eq!(finding["code"], "driver-broken");
    assert!(
        finding["message"]
            .as_str()
            .unwrap()
            .contains("differ in version")
    );
}

#[test]
fn a_snapshot_stands_for_its_machine() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run("gpus --gpu V100 --driver 470.256.02 --save node.json")
            .code,
        0
    );
    assert_eq!(
        sandbox.summary("@cu11-35-60-ptx60.so --machine node.json"),
        "fails ptx-too-new"
    );

    let saved = std::fs::read_to_string(sandbox.path("node.json")).unwrap();
    let from_powershell: Vec<u8> = format!("\u{feff}{}", saved.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    sandbox.write("windows.json", from_powershell);
    assert_eq!(
        sandbox.run("gpus --machine windows.json --json").stdout,
        saved
    );

    sandbox.write("cut.json", &saved[..40]);
    sandbox.assert_error(
        "gpus --machine cut.json",
        &["cut.json", "not a machine snapshot"],
    );
    sandbox.write("later.json", r#"{"schema": 2}"#);
    sandbox.assert_error("gpus --machine later.json", &["newer kernelfit"]);
}

#[test]
fn the_first_snapshot_format_opens_whole() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/snapshots/machine-v1.json"
    );
    let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let (stored, reloaded) = (
        value(&std::fs::read_to_string(path).unwrap()),
        value(&Machine::load(path.as_ref()).unwrap().to_json()),
    );
    stored
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, content)| assert_eq!(&reloaded[field], content, "{field}"));
}

#[test]
fn two_gpus_in_one_name_are_refused() {
    for text in [
        "7.5,6.1",
        "7.5 8.6",
        "sm_75;sm_86",
        "T4,1080ti",
        "T4/1080ti",
        "T4 1080ti",
        "Tesla T4\nGeForce GTX 1080 Ti",
        "T4, 8.6",
    ] {
        assert!(
            Gpu::named(text).is_err_and(|error| error.to_string().contains("several")),
            "{text}"
        );
    }
    for (text, expected) in [
        ("6,1", "6.1"),
        ("GM107 [GeForce GTX 750 Ti] (rev a2)", "5.0"),
        ("Tesla T4, 470.82.01, 15109 MiB", "7.5"),
        ("RTX 4090 450W", "8.9"),
        ("RTX 3090 driver 550", "8.6"),
        ("GeForce GTX 960/PCIe/SSE2", "5.2"),
        ("1080 Ti, 11264 MiB", "6.1"),
        ("Tesla T4, 7.5", "7.5"),
        ("V100 PCIe 3.0", "7.0"),
        ("Tesla V100 32", "7.0"),
    ] {
        assert_eq!(capabilities(text), expected, "{text}");
    }
}

#[test]
fn a_misspelt_field_of_a_snapshot_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", r#"{"schema": 1, "gpus": [], "Driver": "470"}"#);
    sandbox.assert_error("gpus --machine a.json", &["a.json", "Driver"]);
}

#[test]
#[cfg(target_os = "linux")]
fn nvml_without_libcuda_is_a_broken_driver() {
    let mut sandbox = Sandbox::new();
    sandbox.cc("nvml.c", "lib/libnvidia-ml.so.1", "-shared -fPIC");
    sandbox.set("LD_LIBRARY_PATH", &sandbox.text_path("lib"));
    assert_eq!(sandbox.summary("@cu12-86.so"), "fails driver-broken");
}
