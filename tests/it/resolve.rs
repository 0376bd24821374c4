//! `resolve`, and `check` as it answers from the catalog.

use serde_json::{Value, json};

use crate::environments::{SITE, venv_with};
use crate::support::server::Server;
use crate::support::{Package, Sandbox};

fn pick(sandbox: &Sandbox, line: &str) -> String {
    let choice = &sandbox.json(&format!("resolve {line}"))["choice"];
    let words =
        [&choice["packages"]["torch"], &choice["variant"]].map(|word| word.as_str().unwrap_or("-"));
    words.join(" ")
}

fn messages(resolution: &Value) -> String {
    resolution["limits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|limit| limit["message"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn the_pick_is_the_newest_build_that_runs() {
    let sandbox = Sandbox::new();
    for (line, expected) in [
        ("--gpu K40 --python 3.7", "1.3.0 cu101"),
        ("--gpu K40 --python 3.7 --driver 410.79", "1.3.0 cu100"),
        ("--gpu K40 --python 3.11", "- -"),
        ("--gpu 'GT 710' --python 3.7", "1.3.0 cu101"),
        ("--gpu K4200 --python 3.7", "- -"),
        ("--gpu K80 --python 3.11", "2.3.1 cu118"),
        (
            "--gpu 1080ti --python 3.12 --driver 580.82.07",
            "2.14.1 cu126",
        ),
        ("--gpu V100 --gpu H100 --python 3.12", "2.14.1 cu126"),
        ("--gpu V100 --gpu 5090 --python 3.12", "2.10.0 cu128"),
        (
            "--gpu 3090 --python 3.12 --driver 535.183.01",
            "2.14.1 cu126",
        ),
        ("--gpu 3090 --python 3.12 --glibc 2.17", "2.6.0 cu124"),
        ("--gpu 3090 --python 3.9 'torch<2'", "1.13.1 cu117"),
        ("--gpu 5090 --python 3.12 'torch<2.8'", "2.7.1 cu128"),
        ("--gpu 5090 --python 3.8", "- -"),
    ] {
        assert_eq!(
            pick(&sandbox, &format!("{line} --platform linux-x86_64")),
            expected,
            "{line}"
        );
    }
    assert_eq!(
        pick(&sandbox, "--gpu 5090 --python 3.8 --platform windows"),
        "- -"
    );
    assert_eq!(
        pick(&sandbox, "--gpu 5090 --python 3.12 --platform windows"),
        "2.16.0 cu132"
    );
}

#[test]
fn commands_name_the_build_so_that_a_wrong_one_is_replaced() {
    let sandbox = Sandbox::new();
    let index = "https://download.pytorch.org/whl";
    for (line, expected) in [
        (
            "torch torchvision --gpu K40 --python 3.7 --platform linux",
            "pip install --force-reinstall torch==1.3.0 torchvision==0.4.1 \"numpy<2\" \"pillow<7\"".into(),
        ),
        (
            "--gpu K40 --python 3.7 --platform linux --format uv",
            "uv pip install --reinstall-package torch torch==1.3.0 \"numpy<2\"".into(),
        ),
        ("--gpu K40 --python 3.7 --platform linux --format requirements", "torch===1.3.0\nnumpy<2".into()),
        (
            "torch torchaudio --gpu V100 --python 3.12 --platform linux",
            format!("pip install torch==2.14.1+cu126 torchaudio==2.11.0+cu126 --index-url {index}/cu126"),
        ),
        (
            "torch==2.5.1 --gpu 4090 --python 3.12 --platform windows",
            format!("pip install torch==2.5.1+cu124 --index-url {index}/cu124"),
        ),
    ] {
        assert_eq!(sandbox.json(&format!("resolve {line}"))["choice"]["command"], expected, "{line}");
    }
    let text = sandbox.json("resolve --gpu V100 --python 3.12 --platform linux --format pyproject")
        ["choice"]["command"]
        .clone();
    let project: toml::Table = text.as_str().unwrap().parse().unwrap();
    assert_eq!(
        project["tool"]["uv"]["sources"]["torch"]["index"],
        project["tool"]["uv"]["index"][0]["name"]
    );
}

#[test]
fn it_says_what_stops_anything_newer() {
    let sandbox = Sandbox::new();
    let kepler = sandbox.json("resolve --gpu K40 --python 3.11 --platform linux");
    assert!(
        messages(&kepler).contains("With Python 3.5 to 3.7 you could have torch 1.3.0"),
        "{kepler}"
    );
    let channels: Vec<_> = kepler["elsewhere"]
        .as_array()
        .unwrap()
        .iter()
        .map(|choice| &choice["channel"])
        .collect();
    assert_eq!(channels, ["conda-forge", "community"]);
    assert_eq!(
        sandbox
            .run("resolve --gpu K40 --python 3.11 --platform linux")
            .code,
        1
    );

    let old_driver =
        sandbox.json("resolve --gpu 3090 --python 3.12 --driver 470.82 --platform linux");
    assert!(
        messages(&old_driver).starts_with("With driver 580 or newer you could have"),
        "{old_driver}"
    );
    let unserved = sandbox.json("resolve --gpu K4200 --python 3.7 --platform linux");
    assert_eq!(
        unserved["from_source"],
        json!({"name": "torch", "torch": "1.10.2", "cuda": "10.2", "arch_list": "3.0", "command": "kernelfit build torch==1.10.2 --gpu 3.0"})
    );
    assert!(
        sandbox.json("resolve --gpu 'GT 710' --python 3.7")["notes"][0]
            .as_str()
            .unwrap()
            .contains("lspci")
    );
}

#[test]
fn what_cannot_be_resolved_gets_a_clear_message() {
    let sandbox = Sandbox::new();
    sandbox.assert_error("resolve troch --gpu T4", &["did you mean torch?"]);
    sandbox.assert_error(
        "resolve 'torch>99' --gpu T4",
        &["no CUDA build", "torch>99"],
    );
    sandbox.assert_error(
        "resolve torch==2.5.1 torchvision==0.15.2 --gpu T4",
        &["goes with one torch"],
    );
    sandbox.write("none.json", r#"{"schema": 1, "gpus": []}"#);
    sandbox.assert_error("resolve --machine none.json", &["no NVIDIA GPU", "--gpu"]);
}

#[test]
fn check_answers_from_the_catalog_and_says_so() {
    let sandbox = Sandbox::new();
    for (line, expected, evidence) in [
        (
            "torch==1.3.1 --gpu K40 --python 3.7 --platform linux",
            "fails gpu-too-old",
            "catalog",
        ),
        (
            "torch==1.3.1 --gpu K80 --python 3.7 --platform linux",
            "runs",
            "catalog",
        ),
        (
            "torch==1.3.1 --gpu K80 --platform linux --env .venv",
            "runs caveat",
            "catalog",
        ),
        (
            "torch==2.8.0 --gpu T4 --python 3.12 --platform linux",
            "runs feature-unavailable",
            "catalog",
        ),
        (
            "torch==2.14.1 --gpu T4 --python 3.12 --platform linux --no-deps",
            "runs feature-unavailable",
            "catalog",
        ),
        (
            "torch==2.5.0 --gpu 5090 --python 3.12 --platform linux",
            "fails gpu-too-new",
            "catalog-declared",
        ),
        (
            "torch==2.7.1+cu118 --gpu K80 --python 3.12 --platform linux",
            "partial gpu-too-old",
            "catalog-declared",
        ),
        (
            "torch==2.5.1 --gpu 4090 --python 3.12 --platform windows",
            "no-cuda cpu-only-build",
            "catalog-declared",
        ),
        (
            "torch --gpu V100 --python 3.12 --platform linux -i https://download.pytorch.org/whl/cu126",
            "runs",
            "catalog-declared",
        ),
    ] {
        sandbox.write(".venv/pyvenv.cfg", "version = 3.11.7");
        sandbox.write(&format!("{SITE}/empty.py"), "");
        let line = format!("check --offline {line}");
        assert_eq!(sandbox.summary(&line), expected, "{line}");
        assert_eq!(
            sandbox.json(&line)["packages"][0]["evidence"],
            evidence,
            "{line}"
        );
        assert!(sandbox.run(&line).stdout.contains("the catalog"));
    }
    sandbox.assert_error(
        "torch==1.3.1 --gpu K40 --measure",
        &["neither a file here nor a package"],
    );
}

#[test]
fn the_fix_for_a_wrong_torch_is_resolve_s_command_for_that_release() {
    for torch in [
        Package::torch("2.8.0+cpu", "None", "cpu.so"),
        Package::torch("2.8.0", "'12.9'", "cu12-86.so"),
    ] {
        let sandbox = venv_with(&[torch]);
        let command = &sandbox.json("resolve torch==2.8.0 --gpu 1080ti")["choice"]["command"];
        assert!(command.is_string());
        assert_eq!(
            &sandbox.json("--gpu 1080ti")["findings"][0]["fixes"][0]["command"],
            command
        );
    }
}

#[test]
fn a_release_newer_than_the_catalog_is_measured_once() {
    let (mut sandbox, server) = (Sandbox::new(), Server::start());
    server.publish(
        "simple",
        &Package::torch("99.0.0", "'12.9'", "cu12-86.so"),
        "cp312-cp312-manylinux_2_28_x86_64",
        "",
    );
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    assert_eq!(
        pick(&sandbox, "--gpu V100 --python 3.12 --platform linux"),
        "2.14.1 cu126"
    );
    assert_eq!(server.state().wheel_bytes_sent, 0);
    assert_eq!(
        pick(&sandbox, "--gpu 3090 --python 3.12 --platform linux"),
        "99.0.0 cu129"
    );
    server.state().files.clear();
    // Offline, a plan comes from the catalog whatever the cache holds. A verdict is for what pip would take.
    assert_eq!(
        pick(
            &sandbox,
            "--gpu 3090 --python 3.12 --platform linux --offline"
        ),
        "2.16.0 cu132"
    );
    assert_eq!(
        sandbox.summary("torch --gpu T4 --python 3.12 --platform linux --offline"),
        "fails gpu-too-old"
    );
}

#[test]
fn an_index_laid_out_like_pytorch_s_can_be_measured_and_the_run_resumes() {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    server.publish(
        "whl/cu126",
        &Package::torch("2.14.1+cu126", "'12.6'", "cu12-86.so"),
        "cp312-cp312-manylinux_2_28_x86_64",
        "",
    );
    let line = format!(
        "catalog rows.txt torch==2.14.1 --index-url {}/whl/cu126",
        server.address
    );
    assert_eq!(
        sandbox.run(&line).stderr,
        "Measuring torch-2.14.1+cu126-cp312-cp312-manylinux_2_28_x86_64.whl\n"
    );
    let rows = std::fs::read_to_string(sandbox.path("rows.txt")).unwrap();
    assert!(
        rows.contains(r#""channel":"cu126""#)
            && rows.contains(r#"group {"images":["sm_86"],"fatbins":1"#),
        "{rows}"
    );
    assert_eq!(sandbox.run(&line).stderr, "");
    assert_eq!(
        std::fs::read_to_string(sandbox.path("rows.txt")).unwrap(),
        rows
    );
}

#[test]
#[cfg(unix)]
fn install_asks_first_and_checks_the_result() {
    let sandbox = venv_with(&[Package::torch("2.8.0+cpu", "None", "cpu.so")]);
    Package::torch("2.14.1+cu126", "'12.6'", "cu12-one-file-for-sm80.so").install(&sandbox, "good");
    sandbox.script(
        ".venv/bin/python",
        &format!("echo \"$@\" >asked; /bin/cp -r good/. {SITE}"),
    );
    let declined = sandbox.run("resolve --gpu V100 --install");
    assert!(
        declined.code == 1 && declined.stderr.contains("[y/N]") && !sandbox.path("asked").exists()
    );
    let outcome = sandbox.run("resolve --gpu V100 --install --yes");
    assert!(
        outcome.code == 0
            && outcome
                .stdout
                .contains("✓ torch 2.14.1+cu126 runs on Tesla V100"),
        "{}",
        outcome.stdout
    );
    assert!(
        std::fs::read_to_string(sandbox.path("asked"))
            .unwrap()
            .starts_with("-m pip install torch==2.14.1+cu126")
    );
}

#[test]
fn another_variant_of_the_same_release_comes_before_a_source_build() {
    let report =
        Sandbox::new().json("torch==2.7.1 --gpu 5090 --python 3.12 --platform linux --offline");
    let fixes = report["findings"][0]["fixes"].to_string();
    assert!(
        fixes.contains("torch==2.7.1+cu128") && !fixes.contains("kernelfit build"),
        "{fixes}"
    );
}

#[test]
fn what_packages_check_for_themselves_decides_their_verdict() {
    let sandbox = Sandbox::new();
    for (line, expected) in [
        // torchaudio compared the minor release of CUDA too, up to 2.11.0.
        ("torch==2.8.0+cu126 torchaudio==2.8.0 --gpu 4090", "fails"),
        ("torch==2.16.0 torchaudio==2.11.0 --gpu 4090", "fails"),
        ("torch==2.16.0 torchaudio==2.11.1 --gpu 4090", "runs"),
        ("torch==2.8.0+cu126 torchvision==0.23.0 --gpu 4090", "runs"),
        // bitsandbytes takes the nearest of its libraries.
        ("torch==2.8.0+cu129 bitsandbytes==0.51.0 --gpu 4090", "runs"),
    ] {
        let report = sandbox.json(&format!("{line} --python 3.12 --platform linux --offline"));
        assert_eq!(report["verdict"], expected, "{line}");
    }
}

#[test]
fn a_companion_does_not_run_where_its_lead_does_not() {
    let line =
        "torch==2.8.0 torchaudio==2.8.0 --gpu 1080ti --python 3.12 --platform linux --offline";
    let torch = Package::torch("2.8.0", "'12.8'", "cu12-86.so");
    let vision = Package::new("torchvision", "0.23.0").code("torchvision/_C.so", "cu12-ptx52.so");
    for report in [
        Sandbox::new().json(line),
        venv_with(&[torch, vision]).json("--gpu 1080ti --offline"),
    ] {
        assert_eq!(
            report["packages"][1]["results"][0]["verdict"], "fails",
            "{report}"
        );
    }
}

#[test]
fn commands_are_for_the_wheels_and_the_machine_as_they_are() {
    let sandbox = Sandbox::new();
    for (line, expected) in [
        (
            "torch==2.9.1 torchvision --gpu GB10 --python 3.12 --platform linux-aarch64",
            " torchvision==0.24.1 ",
        ),
        (
            "--gpu 1080ti --python 3.13 --platform linux --format conda",
            "CONDA_OVERRIDE_CUDA=13.0",
        ),
    ] {
        let command = &sandbox.json(&format!("resolve {line} --offline"))["choice"]["command"];
        assert!(command.as_str().unwrap().contains(expected), "{command}");
    }
}

#[test]
fn offline_a_family_beside_other_packages_keeps_what_was_asked_for() {
    let sandbox = Sandbox::new();
    let system = "--python 3.10 --platform linux --offline";
    for (line, expected) in [
        ("torch numpy --gpu 1080ti", "--extra-index-url"),
        ("torch==2.1.0 numpy==1.24.4 --gpu 3090", "numpy==1.24.4"),
        ("torch numpy --gpu 3090 --format conda", "conda install"),
        ("'torch<2' --gpu 4090", "torch==1.13.1"),
    ] {
        let command = &sandbox.json(&format!("resolve {line} {system}"))["choice"]["command"];
        assert!(
            command.as_str().is_some_and(|own| own.contains(expected)),
            "{line}: {command}"
        );
    }
    for line in [
        "torch==2.1.0 'numpy>=2' --gpu 3090",
        "torch unheard-of --gpu 3090",
    ] {
        assert_ne!(
            sandbox.run(&format!("resolve {line} {system}")).code,
            0,
            "{line}"
        );
    }
    let refused = sandbox.json(&format!("resolve torch==2.1.0 numpy --gpu 5090 {system}"));
    assert!(messages(&refused).contains("With other pins"), "{refused}");
    assert_eq!(refused["from_source"], Value::Null);
}
