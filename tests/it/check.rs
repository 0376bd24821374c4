//! `check` on files, folders and wheels.

use crate::support::{Package, Sandbox, fixture, zip};

#[test]
fn files_get_the_verdict_that_cuda_s_rules_give() {
    let sandbox = Sandbox::new();
    for (file, machine, expected) in [
        ("cu11-35-60-ptx60.so", "K80", "runs"),
        ("cu11-35-60-ptx60.so", "'GTX 980'", "fails arch-missing"),
        ("cu11-35-60-ptx60.so", "4090", "runs-jit"),
        (
            "cu11-35-60-ptx60.so",
            "V100 --driver 470.256.02",
            "fails ptx-too-new",
        ),
        (
            "cu11-35-60-ptx60.so",
            "K40 --driver 440.33.01",
            "fails driver-too-old",
        ),
        (
            "cu11-35-60-ptx60.so",
            "K40 --driver 535.183.01",
            "fails driver-too-new",
        ),
        ("cu11-35-60-ptx60.so", "'GT 710'", "unknown need-more-info"),
        ("cu11-35-60-ptx60.so", "'GT 710' --driver 470.82", "runs"),
        ("cu11-37-70-lz4.so", "'GT 710'", "fails arch-missing"),
        ("cu12-86.so", "A100", "fails arch-missing"),
        ("cu12-86.so", "'Jetson Orin Nano'", "fails arch-missing"),
        ("cu12-80-87-aarch64.so", "'Jetson Orin Nano'", "runs"),
        ("cu12-ptx52.so", "5090", "runs-jit"),
        (
            "cu12-ptx52.so",
            "5090 --driver 550.54.14",
            "fails driver-too-old",
        ),
        (
            "cu12-75-zstd.so",
            "T4 --driver 535.183.01",
            "fails driver-too-old",
        ),
        ("cu12-75-zstd.so", "T4 --driver 550.54.14", "runs"),
        ("cu13-90a-100f-120.so", "B300", "runs"),
        ("cu13-90a-100f-120.so", "Thor", "fails arch-missing"),
        (
            "cu13-90a-100f-120.so",
            "H100 --driver 570.86",
            "fails driver-too-old",
        ),
        ("cu12-one-file-left-out.so", "T4", "partial arch-missing"),
        ("cu12-one-file-for-sm80.so", "T4", "runs"),
        ("cu12-one-file-without-kernels.so", "H100", "runs-jit"),
        ("cu12-70-rdc.so", "H100", "runs-jit"),
        ("cu12-70-rdc-inputs-discarded.so", "V100", "runs"),
        ("cu12-75-ptx75-embedded.so", "T4", "runs"),
        ("cu12-static.a", "A100", "runs"),
        ("cu12-80.o", "A100", "runs"),
        ("cu12-program", "A100", "runs"),
        ("cu12-90a.cubin", "B200", "fails arch-missing"),
        ("cu12-lto80.fatbin", "A100", "unknown need-more-info"),
        (
            "cu12-75-ptx75.dll",
            "T4 --driver 526.98",
            "fails driver-too-old",
        ),
        ("cu12-75-ptx75.dll", "T4 --driver 527.41", "runs"),
        ("cpu.so", "T4", "no-cuda no-gpu-code"),
        ("opens-driver.so", "T4", "unknown need-more-info"),
    ] {
        let line = format!("check @{file} --gpu {machine}");
        assert_eq!(sandbox.summary(&line), expected, "{line}");
        let code = [("runs", 0), ("unknown", 3)]
            .iter()
            .find(|(start, _)| expected.starts_with(start))
            .map_or(1, |(_, code)| *code);
        assert_eq!(sandbox.run(&line).code, code, "{line}");
    }
}

#[test]
fn a_healthy_answer_is_one_line() {
    let outcome = Sandbox::new().run("@cu12-86.so --gpu 4090 --gpu 4090");
    assert_eq!(
        outcome.stdout,
        "✓ cu12-86.so runs on GeForce RTX 4090 (8.9), driver 525.60.13+ [from the binaries]\n"
    );
    assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""));
}

#[test]
fn a_refusal_gives_the_answer_then_the_cause_then_the_fix() {
    let expected = "\
✗ cu12-86.so will not run on Tesla V100 (7.0)

  Its kernels are built for sm_86, and none of these runs on 7.0.
  You would see \"no kernel image is available for execution on the device\".

  Fix
  1. Rebuild it with CUDA 9.0 to 12.9 and the nvcc flag -gencode arch=compute_70,code=sm_70.

✓ cu12-86.so runs on A10 (8.6), driver 525.60.13+

Judged from the binaries. Nothing was run on a GPU.
";
    assert_eq!(
        Sandbox::new()
            .run("--gpu v100 --gpu a10 check @cu12-86.so")
            .stdout,
        expected
    );
}

#[test]
fn without_a_gpu_it_shows_what_is_supported() {
    let sandbox = Sandbox::new();
    sandbox.write("none.json", r#"{"schema": 1, "gpus": []}"#);
    let outcome = sandbox.run("@cu12-86.so --machine none.json");
    assert!(
        outcome
            .stdout
            .contains("runs on compute capability 8.6, 8.9\n")
            && outcome.stdout.contains("--gpu"),
        "{}",
        outcome.stdout
    );
    assert_eq!(outcome.code, 3);
    assert_eq!(
        sandbox.summary("@cpu.so --machine none.json"),
        "no-cuda no-gpu-code"
    );
}

#[test]
fn content_counts_and_suffixes_do_not() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/notes.py", fixture("cu12-86.so"));
    sandbox.write("folder/libtext.so", "INPUT(libother.so.1)\n");
    sandbox.write(
        "wheel.bin",
        Package::new("demo", "1.0")
            .code("demo/weights.dat", "cu12-86.so")
            .wheel(),
    );
    for target in ["folder", "folder/notes.py", "wheel.bin"] {
        assert_eq!(
            sandbox.summary(&format!("{target} --gpu 3090")),
            "runs",
            "{target}"
        );
    }
}

#[test]
fn a_published_wheel_is_too_old_too_new_or_has_a_gap() {
    let sandbox = Sandbox::new();
    let package = Package::new("demo", "1.0").code("demo/_C.so", "cu11-37-70-lz4.so");
    let name = package.wheel_name("cp38-cp38-manylinux1_x86_64");
    sandbox.write(&name, package.wheel());
    let summaries =
        ["K40", "P100", "A100"].map(|gpu| sandbox.summary(&format!("{name} --gpu {gpu}")));
    assert_eq!(
        summaries,
        [
            "fails gpu-too-old",
            "fails arch-missing",
            "fails gpu-too-new"
        ]
    );
    let report = sandbox.json(&format!("{name} --gpu K80 --gpu K40"));
    assert_eq!(
        (
            &report["packages"][0]["name"],
            &report["findings"][0]["culprit"]
        ),
        (&"demo".into(), &"demo".into())
    );
    assert_eq!(report["packages"][0]["results"][1]["verdict"], "fails");
    assert_eq!(report["findings"][0]["gpus"], serde_json::json!([1]));
}

#[test]
fn conda_packages_of_both_kinds_are_read() {
    let tar = |files: &[(&str, &[u8])]| {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, bytes) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, path, *bytes).unwrap();
        }
        archive.into_inner().unwrap()
    };
    let library = fixture("cu12-86.so");
    let (info, code) = (
        (
            "info/index.json",
            &br#"{"name": "demo", "version": "2.0"}"#[..],
        ),
        ("lib/libdemo.so", &library[..]),
    );
    let packed = |name: &str, file| {
        (
            name.to_owned(),
            zstd::encode_all(&tar(&[file])[..], 1).unwrap(),
        )
    };
    let mut bzip2 = Vec::new();
    std::io::copy(
        &mut bzip2::read::BzEncoder::new(&tar(&[code, info])[..], bzip2::Compression::fast()),
        &mut bzip2,
    )
    .unwrap();

    let sandbox = Sandbox::new();
    sandbox.write(
        "demo.conda",
        zip(&[
            packed("pkg-demo.tar.zst", code),
            packed("info-demo.tar.zst", info),
        ]),
    );
    sandbox.write("demo.tar.bz2", &bzip2);
    sandbox.write("cut.tar.bz2", &bzip2[..bzip2.len() - 20]);
    for name in ["demo.conda", "demo.tar.bz2"] {
        assert!(
            sandbox
                .run(&format!("{name} --gpu 3090"))
                .stdout
                .starts_with("✓ demo 2.0 runs on")
        );
        assert_eq!(
            sandbox.json(&format!("inspect {name}"))["files"][0]["path"],
            "lib/libdemo.so"
        );
    }
    sandbox.assert_error("cut.tar.bz2 --gpu 3090", &["cut.tar.bz2"]);
}

#[test]
fn json_also_carries_usage_errors_and_the_reason_for_native() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox.json("--python 310")["error"]
            .as_str()
            .unwrap()
            .contains("--python")
    );
    assert_eq!(
        sandbox.summary("@cu12-ptx52.so --require 8.6 --native"),
        "runs-jit arch-missing"
    );
    sandbox.assert_error("resolv torch --gpu T4 --offline", &["kernelfit resolve"]);
}

#[test]
fn help_lists_the_options_that_a_command_uses() {
    let help = |command: &str| Sandbox::new().run(&format!("{command} --help")).stdout;
    assert!(
        help("check").contains("--gpu <")
            && !help("index").contains("--gpu <")
            && help("index").contains("--json")
    );
    assert!(Sandbox::new().run("man").stdout.contains("keep\\-all"));
}
