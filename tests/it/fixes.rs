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
            .contains("That breaks ext"),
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
        "micromamba install --force-reinstall ext=1.0"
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
        "torch 2.14.1 cu130 is passed over",
    ] {
        assert!(loud.stderr.contains(reason), "{}", loud.stderr);
    }
}
