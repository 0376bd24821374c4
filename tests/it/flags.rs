use crate::support::{Package, Sandbox};

#[test]
fn each_form_is_one_bare_line() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--format torch", "3.5;8.6"),
        ("--format cmake", "35-real;86-real"),
        (
            "--format nvcc",
            "-gencode arch=compute_35,code=sm_35 -gencode arch=compute_86,code=sm_86",
        ),
        ("--ptx", "3.5;8.6+PTX"),
        ("--ptx --format cmake", "35-real;86"),
        ("--shell sh", "export TORCH_CUDA_ARCH_LIST=\"3.5;8.6\""),
        ("--shell cmd", "set \"TORCH_CUDA_ARCH_LIST=3.5;8.6\""),
        (
            "--shell powershell --format cmake",
            "$env:CUDAARCHS = \"35-real;86-real\"",
        ),
    ];
    for (flags, value) in cases {
        let outcome = sandbox.run(&format!(
            "flags --gpu 3090 --gpu 'Tesla K40' --gpu A10 {flags}"
        ));
        assert_eq!((outcome.code, outcome.stdout), (0, format!("{value}\n")));
    }
}

#[test]
fn targets_suit_the_toolkit_and_torch() {
    let sandbox = Sandbox::new();
    let value = |line: &str| {
        sandbox
            .run(&format!("flags {line}"))
            .stdout
            .trim()
            .to_owned()
    };
    assert_eq!(value("--gpu 4090 --cuda 11.7"), "8.6");
    assert_eq!(value("--gpu 4090 --cuda 11.8"), "8.9");
    assert_eq!(value("--gpu 4090 --cuda 11.8 --torch 1.13.1"), "8.6");
    assert_eq!(value("--gpu 11.0 --cuda 12.9"), "10.1");
    assert_eq!(value("--gpu 11.0 --cuda 13.0"), "11.0");
    assert_eq!(value("--gpu 'GT 710'"), "3.5");
    assert_eq!(value("--gpu 2.1 --format cmake"), "20-real");
    assert_eq!(value("--gpu 3.0"), "3.0");
    Package::torch("1.10.2", "'10.2'", "cu11-37-70-lz4.so").install(&sandbox, "site");
    assert_eq!(
        value("--gpu 3.0 --env site"),
        "-gencode arch=compute_30,code=sm_30"
    );
}

#[test]
#[cfg(unix)]
fn a_toolkit_that_cannot_serve_prints_no_value() {
    let mut sandbox = Sandbox::new();
    sandbox.toolkit("cuda", "12.4");
    let cases = [
        ("--gpu K40 --cuda 12.1", "CUDA 11.8 or older"),
        ("--gpu 5090 --cuda 11.8", "CUDA 12.8 or newer"),
        ("--gpu K40 --gpu 5090", "No single toolkit"),
    ];
    let refuses = |sandbox: &Sandbox, (line, phrase): (&str, &str)| {
        let outcome = sandbox.run(&format!("flags {line}"));
        assert_eq!((outcome.code, outcome.stdout.as_str()), (1, ""));
        assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
    };
    cases.into_iter().for_each(|case| refuses(&sandbox, case));
    sandbox.set("CUDA_HOME", &sandbox.text_path("cuda"));
    refuses(&sandbox, ("--gpu K40", "CUDA 12.4 cannot compile"));
    assert_eq!(
        sandbox.json("flags --gpu 8.6 --driver 470")["findings"][0]["code"],
        "driver-too-old"
    );
    assert_eq!(
        sandbox.json("flags --gpu 1080ti --torch 2.9.0+cu130")["findings"][0]["code"],
        "toolkit-mismatch"
    );
    sandbox.assert_error("flags --gpu K40 --cuda 12.7", &["no known toolkit"]);
    sandbox.assert_error("flags", &["no NVIDIA GPU"]);
}
