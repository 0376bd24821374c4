//! Choosing versions, on an index in a folder.

use proptest::prelude::*;
use serde_json::Value;

use crate::support::{Package, Sandbox, seeded};

/// Kernels from capability 3.7 to 7.0, and for 8.6.
const OLD: &str = "cu11-37-70-lz4.so";
const NEW: &str = "cu12-86.so";
const SYSTEM: &str = "--python 3.11 --platform linux-x86_64";

fn ops(version: &str, kernels: &str) -> Package {
    Package::new("ops", version).code("ops/k.so", kernels)
}

fn publish(sandbox: &Sandbox, package: &Package) {
    let file = package.wheel_name("py3-none-manylinux1_x86_64");
    let project = file.split('-').next().unwrap().replace('_', "-");
    sandbox.write(&format!("no-index/{project}/{file}"), package.wheel());
}

fn index(packages: &[Package]) -> Sandbox {
    let sandbox = Sandbox::new();
    for package in packages {
        publish(&sandbox, package);
    }
    sandbox
}

fn resolve(sandbox: &Sandbox, words: &str) -> Value {
    sandbox.json(&format!("resolve {words} {SYSTEM}"))
}

fn judged(sandbox: &Sandbox, words: &str) -> Vec<String> {
    let report = sandbox.json(&format!("check {words} {SYSTEM}"));
    let packages = report["packages"]
        .as_array()
        .unwrap_or_else(|| panic!("{report}"));
    packages
        .iter()
        .map(|own| {
            format!(
                "{} {}",
                own["name"].as_str().unwrap(),
                own["version"].as_str().unwrap()
            )
        })
        .collect()
}

/// An application whose newer release needs a runtime that has dropped old GPUs.
fn application() -> Sandbox {
    let runtime =
        |version, kernels| Package::new("xformers", version).code("xformers/_C.so", kernels);
    let app = |version, need| Package::new("app", version).requires(need);
    index(&[
        runtime("1", OLD),
        runtime("2", NEW),
        app("1", "xformers<2"),
        app("2", "xformers>=2; extra == 'gpu'").requires("xformers>=2"),
    ])
}

#[test]
fn the_verdict_on_a_dependency_holds_its_user_back() {
    let sandbox = application();
    assert_eq!(
        resolve(&sandbox, "app --gpu 3090")["choice"]["command"],
        "pip install app==2 xformers==2"
    );
    let held = resolve(&sandbox, "app --gpu V100");
    assert_eq!(held["choice"]["command"], "pip install app==1 xformers==1");
    assert!(
        held["limits"][0]["message"]
            .as_str()
            .unwrap()
            .contains("xformers 2 starts at compute capability 8.6")
    );
}

#[test]
fn an_impossible_set_gets_the_reason() {
    let outcome = application().run(&format!("resolve app>=2 --gpu V100 {SYSTEM}"));
    assert_eq!(outcome.code, 1);
    assert!(
        outcome
            .stdout
            .contains("app 2 needs xformers>=2; app>=2 is asked for; xformers 2 starts at"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn one_release_may_break_what_the_one_before_had() {
    let sandbox = index(&[ops("1", NEW), ops("2", OLD)]);
    assert_eq!(
        resolve(&sandbox, "ops --gpu 3090")["choice"]["packages"]["ops"],
        "1"
    );
}

#[test]
fn check_follows_dependencies_and_constraints_as_pip_does() {
    let mut sandbox = application();
    assert_eq!(judged(&sandbox, "app --gpu V100"), ["xformers 2"]);
    sandbox.write("requirements.txt", "xformers\napp==1\nnowhere\n");
    assert_eq!(
        judged(&sandbox, "requirements.txt --gpu V100"),
        ["xformers 1"]
    );
    sandbox.write("limits.txt", "xformers<2\n");
    sandbox.set("PIP_CONSTRAINT", "limits.txt");
    assert_eq!(judged(&sandbox, "app --gpu V100"), ["xformers 1"]);
}

#[test]
fn projects_are_read_as_they_are_written() {
    let sandbox = application();
    sandbox.write(
        "a/pyproject.toml",
        "[project]\nname = 'a'\ndependencies = ['app<2']\n",
    );
    sandbox.write(
        "b/pyproject.toml",
        "[tool.poetry.dependencies]\npython = '^3.9'\napp = '^1'\n",
    );
    sandbox.write(
        "c/environment.yml",
        "dependencies:\n  - python=3.11\n  - pip:\n    - app==1\n",
    );
    for project in ["a", "a/pyproject.toml", "b", "c"] {
        assert_eq!(
            judged(&sandbox, &format!("{project} --gpu V100")),
            ["xformers 1"],
            "{project}"
        );
    }
    sandbox.write("Dockerfile", "FROM python\n");
    sandbox.assert_error("check Dockerfile --gpu V100", &["docker save"]);
}

#[test]
fn one_of_the_extras_that_exclude_each_other_is_enough() {
    let sandbox = application();
    let extras = "[project.optional-dependencies]\nold = ['app==1']\nnew = ['app==2']\n";
    sandbox.write(
        "pyproject.toml",
        format!("{extras}[tool.uv]\nconflicts = [[{{extra = 'old'}}, {{extra = 'new'}}]]\n"),
    );
    let code = |gpus: &str| {
        sandbox
            .run(&format!("check pyproject.toml {gpus} {SYSTEM}"))
            .code
    };
    assert_eq!([code("--gpu V100 --gpu 3090"), code("--gpu H100")], [0, 1]);
}

#[test]
fn an_extra_index_for_cpus_wins_as_it_does_in_pip() {
    let sandbox = Sandbox::new();
    for label in ["cpu", "rocm6.2"] {
        sandbox.write(
            "requirements.txt",
            format!("--extra-index-url https://download.pytorch.org/whl/{label}\ntorch==2.5.1\n"),
        );
        assert_eq!(
            judged(&sandbox, "requirements.txt --gpu T4 --offline"),
            [format!("torch 2.5.1+{label}")]
        );
    }
}

#[test]
fn what_has_only_a_source_distribution_comes_from_its_makers() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "no-index/llama-cpp-python/llama_cpp_python-0.3.9.tar.gz",
        "",
    );
    let command = |gpu: &str| {
        resolve(&sandbox, &format!("llama-cpp-python --gpu {gpu}"))["choice"]["command"].to_string()
    };
    assert!(
        command("1080ti").contains("/cu124 --only-binary") && command("5090").contains("/cu130")
    );
    assert_eq!(
        sandbox
            .run(&format!("resolve flash-attn --gpu V100 {SYSTEM}"))
            .code,
        1
    );
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn a_hundred_releases_cost_at_most_eight_wheels(last_that_runs in 1..100usize) {
        let releases: Vec<_> = (1..=100).map(|n| ops(&n.to_string(), if n <= last_that_runs { OLD } else { NEW })).collect();
        let outcome = index(&releases).run(&format!("resolve ops --gpu V100 {SYSTEM} -vv"));
        let pin = format!("ops=={last_that_runs}\n");
        prop_assert!(outcome.stdout.contains(&pin));
        prop_assert!((2..=8).contains(&outcome.stderr.matches("is read").count()));
    }
}

#[test]
fn without_an_index_the_catalog_answers_or_says_that_it_cannot() {
    let (mut sandbox, server) = (Sandbox::new(), crate::support::server::Server::start());
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    let answer = sandbox.json("resolve ctranslate2 --gpu 'GTX 950' --python 3.11 --offline");
    assert_eq!(
        answer["choice"]["command"],
        "pip install ctranslate2==3.24.0 nvidia-cublas-cu11==11.11.3.6 nvidia-cudnn-cu11==8.9.1.23"
    );
    sandbox.assert_error(
        "resolve xformers --gpu K40 --python 3.12 --offline",
        &["--offline"],
    );
}

#[test]
fn fix_takes_the_nearest_host_although_a_far_one_would_leave_a_dependency_alone() {
    let (server, tags) = (
        crate::support::server::Server::start(),
        "py3-none-manylinux1_x86_64",
    );
    let torch = |version, library| Package::torch(version, "'11.8'", library);
    let installed = [
        torch("0.9", "cu12-86.so").requires("helper==9"),
        Package::new("helper", "9"),
    ];
    let near = torch("0.8", "cu11-37-70-lz4.so").requires("helper==8");
    for package in installed.iter().chain(&[
        near,
        torch("0.7", "cu11-37-70-lz4.so"),
        Package::new("helper", "8"),
    ]) {
        server.publish("simple", package, tags, "");
    }
    let sandbox = crate::environments::venv_with(&installed);
    sandbox.write(".venv/bin/python", "");
    let repair = sandbox.json(&format!(
        "fix --dry-run --gpu V100 -i {}/simple",
        server.address
    ));
    let changes: Vec<_> = repair["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| &change["to"])
        .collect();
    assert_eq!(changes, ["8", "0.8"], "{repair:#}");
}

#[test]
fn cudnn_that_has_dropped_the_gpu_fails_by_itself_and_is_all_that_fix_moves() {
    let cudnn = |version, kernels| {
        Package::new("nvidia-cudnn-cu12", version)
            .code("nvidia/cudnn/lib/libcudnn_ops.so.9", kernels)
            .code("nvidia/cudnn/lib/libcudnn_engines_precompiled.so.9", OLD)
    };
    let server = crate::support::server::Server::start();
    for package in [
        cudnn("9.9.0", OLD),
        cudnn("9.10.0", OLD),
        cudnn("9.12.0", NEW),
    ] {
        server.publish("simple", &package, "py3-none-manylinux1_x86_64", "");
    }
    let index = format!("--gpu V100 -i {}/simple", server.address);
    assert_eq!(
        Sandbox::new()
            .run(&format!("check nvidia-cudnn-cu12 {index} {SYSTEM}"))
            .code,
        1
    );

    let torch = Package::torch("0.9", "'11.8'", OLD).requires("nvidia-cudnn-cu12");
    let sandbox = crate::environments::venv_with(&[torch, cudnn("9.12.0", NEW)]);
    sandbox.write(".venv/bin/python", "");
    let repair = sandbox.json(&format!("fix --dry-run {index}"));
    let changes: Vec<_> = repair["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| &change["to"])
        .collect();
    assert_eq!(changes, ["9.10.0"], "{repair:#}");
}

#[test]
fn a_release_that_has_lost_its_kernels_is_passed_over_beside_one_that_runs() {
    let whole = Package::new("xformers", "1").code("xformers/_C.so", OLD);
    let sandbox = index(&[
        ops("1", OLD),
        whole,
        Package::new("xformers", "2").file("xformers/__init__.py", ""),
    ]);
    assert_eq!(
        resolve(&sandbox, "ops xformers --gpu V100")["choice"]["packages"]["xformers"],
        "1"
    );
}

#[test]
fn every_compiled_dependency_is_read_and_what_is_not_is_no_yes() {
    let (mut sandbox, server) = (Sandbox::new(), crate::support::server::Server::start());
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    let tags = "py3-none-manylinux1_x86_64";
    server.publish(
        "simple",
        &Package::new("app", "2").requires("gadget"),
        "py3-none-any",
        "",
    );
    server.publish(
        "simple",
        &Package::new("gadget", "1").code("g/k.so", "cu11-37-70-lz4.so"),
        tags,
        "",
    );
    server.publish(
        "simple",
        &Package::new("gadget", "2").code("g/k.so", "cu12-86.so"),
        tags,
        "",
    );
    assert_eq!(sandbox.json("app --gpu V100")["verdict"], "fails");
    assert_eq!(
        sandbox.json("resolve app --gpu V100")["choice"]["command"],
        "pip install app==2 gadget==1"
    );

    sandbox.write(
        "needs.txt",
        "app\nother @ git+https://example.invalid/other\n",
    );
    assert_eq!(
        sandbox.summary("needs.txt --gpu 3090"),
        "unknown need-more-info"
    );
    let outcome = sandbox.run("resolve -r needs.txt --gpu 3090");
    assert!(
        outcome.code == 3 && outcome.stdout.contains("not read: other"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn a_damaged_release_is_judged_before_it_is_put_back() {
    let (server, tags) = (
        crate::support::server::Server::start(),
        "py3-none-manylinux1_x86_64",
    );
    let new = Package::new("ops", "3").code("ops/k.so", "cu12-86.so");
    server.publish("simple", &new, tags, "");
    server.publish(
        "simple",
        &Package::new("ops", "2").code("ops/k.so", "cu11-37-70-lz4.so"),
        tags,
        "",
    );
    let sandbox = crate::environments::venv_with(&[new]);
    sandbox.write(".venv/bin/python", "");
    let files = walkdir::WalkDir::new(sandbox.path(".venv"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    std::fs::remove_file(
        files
            .into_iter()
            .find(|path| path.ends_with("k.so"))
            .unwrap(),
    )
    .unwrap();
    for (gpu, expected) in [("V100", "2"), ("3090", "3")] {
        let repair = sandbox.json(&format!(
            "fix --dry-run --gpu {gpu} -i {}/simple",
            server.address
        ));
        assert_eq!(
            [&repair["changes"][0]["to"], &repair["verdict"]],
            [expected, "runs"],
            "{repair:#}"
        );
    }
}

#[test]
fn a_set_s_command_replaces_an_installed_build_for_cpus() {
    let (server, tags) = (
        crate::support::server::Server::start(),
        "py3-none-manylinux1_x86_64",
    );
    server.publish(
        "simple",
        &Package::torch("0.9", "'11.8'", "cu12-86.so"),
        tags,
        "",
    );
    server.publish("simple", &Package::new("bar", "1"), tags, "");
    let sandbox = crate::environments::venv_with(&[Package::torch("0.9+cpu", "None", "cpu.so")]);
    let answer = sandbox.json(&format!(
        "resolve torch bar --gpu 3090 -i {}/simple",
        server.address
    ));
    assert!(
        answer["choice"]["command"]
            .as_str()
            .unwrap()
            .contains("--force-reinstall"),
        "{answer:#}"
    );
}
