//! Fixes as values: whom they break, how they are spelled, and that they need no package's name in the code.

use serde_json::{Value, json};

use crate::environments::{SITE, venv_with};
use crate::support::{Package, Sandbox};

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/catalog");

/// Its torch has code for 8.6 alone.
fn beside_torch(version: &str, requirement: &str) -> Sandbox {
    let torch = Package::torch(version, "'12.8'", "cu12-86.so");
    let extension = Package::new("ext", "1.0")
        .code("ext/_C.so", "cu12-ptx52.so")
        .requires(requirement);
    let mut sandbox = venv_with(&[torch, extension]);
    sandbox.set("KERNELFIT_CATALOG", CATALOG);
    sandbox
}

fn first_fix(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.json(&format!("{line} --offline"))["findings"][0]["fixes"][0].clone()
}

#[test]
fn a_fix_keeps_the_pins_of_other_packages_or_says_whom_it_breaks() {
    for pin in ["torch", "torch==2.8.0", "torch<2.9", "torch~=2.8.0"] {
        let kept = first_fix(&beside_torch("2.8.0", pin), "check --gpu 1080ti");
        assert!(
            kept["command"]
                .as_str()
                .unwrap()
                .contains("torch==2.8.0+cu126"),
            "{pin}: {kept}"
        );
        assert_eq!(kept["breaks"], Value::Null);
    }

    let report = beside_torch("2.99.0", "torch==2.99.0").json("check --gpu 1080ti --offline");
    let fixes = report["findings"][0]["fixes"].as_array().unwrap();
    let install = fixes
        .iter()
        .find(|fix| {
            fix["command"]
                .as_str()
                .is_some_and(|own| own.contains("pip install"))
        })
        .unwrap();
    assert_eq!(install["breaks"], json!(["ext"]));
    assert!(
        install["summary"]
            .as_str()
            .unwrap()
            .contains("ext 1.0 stays as it is"),
        "{install}"
    );
}

#[test]
#[cfg_attr(windows, ignore = "it lays out folders as Linux has them")]
fn a_command_is_for_the_environment_s_installer_and_python_and_the_user_s_shell() {
    let mut sandbox = beside_torch("2.8.0", "torch");
    std::fs::remove_file(sandbox.path(&format!("{SITE}/ext/_C.so"))).unwrap();
    sandbox.write(".venv/bin/python", "");
    std::fs::rename(sandbox.path(".venv"), sandbox.path("my env")).unwrap();
    let command =
        |sandbox: &Sandbox| first_fix(sandbox, "check 'my env' --gpu 3090")["command"].clone();
    let rest = "install --force-reinstall --no-deps --no-cache-dir ext==1.0";
    assert_eq!(
        command(&sandbox),
        format!("\"my env/bin/python\" -m pip {rest}")
    );

    sandbox.set("KERNELFIT_SHELL", "powershell");
    assert_eq!(
        command(&sandbox),
        format!("& \"my env/bin/python\" -m pip {rest}")
    );

    sandbox.set("VIRTUAL_ENV", &sandbox.text_path("my env"));
    assert_eq!(command(&sandbox), format!("pip {rest}"));

    sandbox.write(
        "my env/conda-meta/history",
        "# cmd: /opt/bin/micromamba create -p x\n",
    );
    let info = format!(
        "{}/ext-1.0.dist-info/INSTALLER",
        SITE.replace(".venv", "my env")
    );
    sandbox.write(&info, "pip\n");
    assert_eq!(command(&sandbox), format!("pip {rest}"));
    sandbox.write(&info, "conda\n");
    assert_eq!(
        command(&sandbox),
        "$env:CONDA_OVERRIDE_CUDA = \"13.5\"; if ($?) { micromamba install --force-reinstall ext=1.0 -c conda-forge }"
    );
}

#[test]
fn a_second_family_is_only_rows() {
    let mut sandbox = Sandbox::new();
    let (mut measured, mut declared) = ("format 1\n".to_owned(), String::new());
    for (version, targets) in [("1.0", "50 60 70"), ("2.0", "75 80 90")] {
        let platform = "linux-x86_64";
        let listed = json!({"name": "flint", "version": version, "platform": platform, "tags": ["py3-none"]});
        measured += &format!("listed {listed}\n");
        declared += &format!(
            "flint\t{version}\tcu118\t{platform}\tdefault\tdefault\tplain\t{targets}\t-\t3.11\t-\tsourced\n"
        );
    }
    sandbox.write("catalog/measured.txt", measured);
    sandbox.write("catalog/declared.tsv", declared);
    sandbox.set("KERNELFIT_CATALOG", "catalog");

    let system = "--python 3.11 --platform linux";
    for (gpu, version) in [("1080ti", "1.0"), ("A100", "2.0")] {
        let resolution = sandbox.json(&format!("resolve flint --gpu {gpu} {system} --offline"));
        assert_eq!(resolution["choice"]["packages"], json!({"flint": version}));
    }
    let fix = first_fix(&sandbox, &format!("check flint==2.0 --gpu 1080ti {system}"));
    assert!(
        fix["command"].as_str().unwrap().ends_with("flint==1.0"),
        "{fix}"
    );
}

#[test]
fn vv_says_what_was_passed_over_and_changes_no_answer() {
    let sandbox = beside_torch("2.8.0", "torch");
    Package::new("plain", "1")
        .code("plain/here.so", "cpu.so")
        .file("plain/gone.so", [0; 50])
        .install(&sandbox, SITE);
    std::fs::remove_file(sandbox.path(&format!("{SITE}/plain/gone.so"))).unwrap();
    let [quiet, loud] =
        ["-v", "-vv"].map(|flag| sandbox.run(&format!("{flag} --gpu 1080ti --offline")));
    assert_eq!((quiet.stdout, quiet.stderr), (loud.stdout, String::new()));
    for reason in [
        "plain/gone.so of plain is passed over",
        "torch 2.8.0+cu129 is passed over",
    ] {
        assert!(loud.stderr.contains(reason), "{}", loud.stderr);
    }
}

#[test]
fn offline_every_command_has_the_plan_of_fix_as_its_first_fix() {
    let mut sandbox = beside_torch("2.8.0", "torch");
    sandbox.write("error.txt", "torch==2.8.0\ntorchvision\nCUDA error: no kernel image is available for execution on the device");
    for (gpu, expected) in [("1080ti", "2.8.0+cu126"), ("GTX970", "2.8.0+cu126")] {
        let line = format!("fix --dry-run --gpu {gpu} --offline");
        let repair = sandbox.json(&line);
        assert_eq!(repair["changes"][0]["to"], expected, "{repair}");
        assert!(repair["notes"].to_string().contains("catalog alone"));
        assert_eq!(sandbox.run(&line).code, 0);
        let planned = &repair["steps"][0]["command"];
        assert!(planned.as_str().unwrap().contains(expected), "{repair}");
        assert_eq!(
            &first_fix(&sandbox, &format!("check --gpu {gpu}"))["command"],
            planned
        );
        let explained = first_fix(
            &sandbox,
            &format!("explain error.txt --python 3.11 --gpu {gpu}"),
        );
        assert!(
            explained["command"].as_str().unwrap().contains(expected),
            "{explained}"
        );
    }
    // Nothing can be downloaded, so nothing is changed.
    sandbox.set("PATH", "");
    let refused = sandbox.run("fix --yes --gpu 1080ti --offline");
    assert!(
        refused.code == 1 && refused.stdout.contains("--offline forbids"),
        "{}",
        refused.stdout
    );
}

#[test]
fn if_only_another_python_has_a_build_that_is_the_plan_and_fix_leaves_it_to_the_user() {
    let sandbox = venv_with(&[Package::torch("2.8.0", "'12.8'", "cu12-86.so")]);
    let outcome = sandbox.run("fix --yes --gpu K40 --offline --json");
    let repair: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((outcome.code, &repair["changes"]), (1, &json!([])));
    let command = repair["steps"][0]["command"].as_str().unwrap();
    assert!(
        command.contains("3.7") && command.contains("venv") && command.contains("torch==1.3.0"),
        "{command}"
    );
    assert_eq!(first_fix(&sandbox, "check --gpu K40")["command"], command);
}

#[test]
fn explain_offers_only_what_runs_on_the_reporter_s_gpu() {
    let sandbox = Sandbox::new();
    for (text, wanted, unwanted) in [
        (
            "Tesla V100, ctranslate2 4.5.0\nCould not load library libcudnn_ops.so.9. Error: libcudnn_ops.so.9: cannot open shared object file",
            "nvidia-cudnn-cu12==9.10.2.21",
            "<10",
        ),
        (
            "Tesla K80, Driver Version: 470.82.01\nAn NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.",
            "kernelfit resolve",
            "pip install",
        ),
        (
            "Tesla V100, Python 3.11\nAn NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.",
            "nvidia-cudnn-cu12==9.10.2.21",
            "--upgrade",
        ),
        (
            "Tesla V100, bitsandbytes 0.45.0\nError no kernel image is available for execution on the device at line 167 in file /src/csrc/ops.cu",
            "bitsandbytes==",
            "--upgrade",
        ),
        (
            "RTX 5090\n    arch_list[-1] += '+PTX'\nIndexError: list index out of range",
            "TORCH_CUDA_ARCH_LIST=12.0",
            "8.6",
        ),
    ] {
        sandbox.write("error.txt", text);
        let fix = first_fix(&sandbox, "explain error.txt");
        let command = fix["command"].as_str().unwrap_or_default();
        assert!(
            command.contains(wanted) && !command.contains(unwanted),
            "{text}: {fix}"
        );
    }
}

#[test]
fn a_package_that_needs_the_system_s_cuda_is_judged_with_its_libraries() {
    let line = "tensorflow-gpu==1.15.0 --python 3.7 --platform linux --offline --gpu";
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.summary(&format!("{line} V100")), "runs");
    let outcome = sandbox.run(&format!("{line} 3090"));
    assert!(
        outcome.code == 3 && outcome.stdout.contains("CUDA 10.0"),
        "{}",
        outcome.stdout
    );
}
