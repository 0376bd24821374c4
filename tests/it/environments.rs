//! Python environments of every layout, and what can be wrong in them.

use crate::support::{Package, Sandbox, fixture};

pub const SITE: &str = ".venv/lib/python3.11/site-packages";

pub fn venv_with(packages: &[Package]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        ".venv/pyvenv.cfg",
        "home = /nowhere/bin\ninclude-system-site-packages = false\nversion = 3.11.7\n",
    );
    Package::new("numpy", "2.0")
        .code("numpy/core.so", "cpu.so")
        .install(&sandbox, SITE);
    packages
        .iter()
        .for_each(|package| package.install(&sandbox, SITE));
    sandbox
}

fn torch() -> Package {
    Package::torch("2.8.0", "'12.9'", "cu12-one-file-for-sm80.so")
}

fn package_names(sandbox: &Sandbox, line: &str) -> Vec<String> {
    sandbox.json(line)["packages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|package| package["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_bare_command_checks_the_active_environment_and_names_it() {
    let sandbox = venv_with(&[
        torch(),
        Package::new("pynvml", "1").code("pynvml/x.so", "opens-driver.so"),
    ]);
    assert_eq!(
        sandbox.run("--gpu 4090").stdout,
        "✓ torch 2.8.0 runs on GeForce RTX 4090 (8.9), driver 525.60.13+ [from the binaries in .venv]\n"
    );
    assert_eq!(venv_with(&[]).summary("--gpu 4090"), "no-cuda no-gpu-code");
    Sandbox::new().assert_error("--gpu 4090", &["no Python environment"]);
}

#[test]
#[cfg_attr(windows, ignore = "it lays out folders as Linux has them")]
fn the_active_environment_is_chosen_in_the_stated_order() {
    let mut sandbox = venv_with(&[Package::new("dot", "1").code("dot.so", "cu12-86.so")]);
    for (root, python) in [
        ("virtual", "3.9"),
        ("conda", "3.9"),
        ("system", "2.7"),
        ("pipx/venvs/kernelfit", "3.9"),
    ] {
        let name = root.split('/').next().unwrap();
        Package::new(name, "1").code("x.so", "cu12-86.so").install(
            &sandbox,
            &format!("{root}/lib/python{python}/site-packages"),
        );
        sandbox.write(&format!("{root}/bin/python"), "");
    }
    Package::new("kernelfit", "1")
        .install(&sandbox, "pipx/venvs/kernelfit/lib/python3.9/site-packages");
    sandbox.set(
        "PATH",
        &format!(
            "{}:{}",
            sandbox.text_path("pipx/venvs/kernelfit/bin"),
            sandbox.text_path("system/bin")
        ),
    );
    sandbox.set("CONDA_PREFIX", "conda");
    sandbox.set("VIRTUAL_ENV", "virtual");
    assert_eq!(
        package_names(&sandbox, "--gpu 3090 --env system/bin/python"),
        ["system"]
    );
    for (expected, then_unset) in [
        ("virtual", "VIRTUAL_ENV"),
        ("conda", "CONDA_PREFIX"),
        ("dot", ""),
    ] {
        assert_eq!(package_names(&sandbox, "--gpu 3090"), [expected]);
        sandbox.set(then_unset, "");
    }
    std::fs::remove_dir_all(sandbox.path(".venv")).unwrap();
    assert_eq!(package_names(&sandbox, "--gpu 3090"), ["system"]);
}

#[test]
fn a_cpu_only_torch_is_found() {
    let sandbox = venv_with(&[Package::torch("2.8.0+cpu", "None", "opens-driver.so")]);
    assert_eq!(sandbox.summary("--gpu 4090"), "no-cuda cpu-only-build");
    assert!(
        sandbox
            .run("--gpu 4090")
            .stdout
            .contains("Torch not compiled with CUDA enabled")
    );
}

#[test]
fn a_library_is_credited_to_its_package_and_counts_only_if_loaded() {
    let cudnn = || {
        Package::new("nvidia-cudnn-cu12", "9.11")
            .code("nvidia/cudnn/lib/libcudnn_ops.so.9", "cu12-86.so")
    };
    assert_eq!(venv_with(&[torch(), cudnn()]).summary("--gpu V100"), "runs");

    let sandbox = venv_with(&[torch().requires("nvidia-cudnn-cu12==9.11"), cudnn()]);
    assert_eq!(sandbox.summary("--gpu V100"), "partial gpu-too-old");
    assert_eq!(
        sandbox.json("--gpu V100")["findings"][0]["culprit"],
        "nvidia-cudnn-cu12"
    );

    let sparse = Package::new("nvidia-cusparselt-cu12", "0.7")
        .code("nvidia/libcusparseLt.so.0", "cu12-86.so");
    let sandbox = venv_with(&[
        torch().requires("nvidia-cusparselt-cu12"),
        sparse,
        Package::new("triton", "3.4.0"),
    ]);
    assert_eq!(sandbox.summary("--gpu T4"), "runs feature-unavailable");
    assert_eq!(sandbox.summary("--gpu 3090"), "runs");
}

#[test]
fn one_bad_file_does_not_hide_the_others() {
    let broken = Package::new("broken", "1").file("broken/_C.so", &fixture("cu12-86.so")[..3000]);
    let report = venv_with(&[torch(), broken]).json("--gpu 4090");
    let verdicts: Vec<_> = (0..2)
        .map(|index| &report["packages"][index]["results"][0]["verdict"])
        .collect();
    assert_eq!(verdicts, ["unknown", "runs"]);
    assert!(
        report["findings"][0]["message"]
            .as_str()
            .unwrap()
            .starts_with("broken/_C.so: truncated")
    );
}

#[test]
#[cfg_attr(windows, ignore = "it lays out folders as Linux has them")]
fn the_copy_that_python_imports_is_judged_and_the_hidden_one_is_named() {
    let mut sandbox = venv_with(&[torch()]);
    Package::torch("1.13.1", "'11.8'", "cu11-37-70-lz4.so")
        .install(&sandbox, "home/.local/lib/python3.11/site-packages");
    assert_eq!(sandbox.summary("--gpu 4090"), "runs");
    sandbox.write(
        ".venv/pyvenv.cfg",
        "include-system-site-packages = true\r\nversion_info = 3.11.7.final.0\r\n",
    );
    assert_eq!(sandbox.summary("--gpu 4090"), "runs shadowed-package");
    sandbox.set(
        "PYTHONPATH",
        &sandbox.text_path("home/.local/lib/python3.11/site-packages"),
    );
    assert_eq!(
        sandbox.summary("--gpu 4090"),
        "fails gpu-too-new shadowed-package"
    );
}

#[test]
fn editable_and_unrecorded_packages_are_found() {
    let sandbox = venv_with(&[]);
    let source = |name: &str| {
        sandbox.write(&format!("work/{name}/{name}/_C.so"), fixture("cu12-86.so"));
        sandbox.write(
            &format!("work/{name}/build/old.so"),
            fixture("cu11-37-70-lz4.so"),
        );
        sandbox.text_path(&format!("work/{name}"))
    };
    Package::new("by_path", "1")
        .file("__editable__.by_path.pth", source("by_path"))
        .install(&sandbox, SITE);
    let finder = format!(
        "import sys\nMAPPING: dict[str, str] = {{'by_finder': '{}/by_finder'}}\n",
        source("by_finder")
    );
    Package::new("by_finder", "1")
        .file("__editable___by_finder_finder.py", finder)
        .install(&sandbox, SITE);
    sandbox.write(
        &format!("{SITE}/easy-install.pth"),
        format!("import os; os.abort()\n{}\n", source("by_egg")),
    );
    sandbox.write(
        "work/by_egg/by_egg.egg-info/PKG-INFO",
        "Name: by_egg\nVersion: 1\n",
    );
    sandbox.write(
        &format!("{SITE}/copied.cpython-311-x86_64-linux-gnu.so"),
        fixture("cu12-86.so"),
    );
    assert_eq!(
        package_names(&sandbox, "--gpu 3090"),
        ["by_finder", "by_path", "copied", "by_egg"]
    );
    assert_eq!(sandbox.summary("--gpu 3090"), "runs");
}

#[test]
fn conda_s_libtorch_belongs_to_torch() {
    let sandbox = Sandbox::new();
    let python_part = Package::new("torch", "2.5.1")
        .file("torch/version.py", "cuda = '12.9'")
        .requires("nvidia-cudnn");
    python_part.install(&sandbox, "env/lib/python3.12/site-packages");
    for (name, file, code) in [
        (
            "libtorch",
            "lib/libtorch_cuda.so",
            "cu12-one-file-for-sm80.so",
        ),
        ("cudnn", "lib/libcudnn_ops.so.9.1", "cu12-86.so"),
    ] {
        sandbox.write(&format!("env/{file}"), fixture(code));
        sandbox.write(
            &format!("env/conda-meta/{name}.json"),
            format!(r#"{{"name": "{name}", "version": "2.5.1", "files": ["{file}"]}}"#),
        );
    }
    assert_eq!(sandbox.summary("env --gpu 3090"), "runs");
    assert_eq!(
        sandbox.json("env --gpu V100")["findings"][0]["culprit"],
        "cudnn"
    );
}

#[test]
fn conda_s_own_list_says_whether_a_file_is_lost() {
    let site = "lib/python3.12/site-packages";
    for (listed, summary) in [
        ("lib/libops.so".to_owned(), "runs"),
        (format!("{site}/ops/moved.so"), "unknown unreadable-file"),
    ] {
        let sandbox = Sandbox::new();
        let package = Package::new("ops", "1")
            .code("ops/k.so", "cu12-86.so")
            .code("ops/moved.so", "cpu.so");
        package.install(&sandbox, &format!("env/{site}"));
        sandbox.write(&format!("env/{site}/ops-1.dist-info/INSTALLER"), "conda");
        std::fs::rename(
            sandbox.path(&format!("env/{site}/ops/moved.so")),
            sandbox.path("env/lib/libops.so"),
        )
        .unwrap();
        sandbox.write(
            "env/conda-meta/ops.json",
            format!(r#"{{"name": "ops", "version": "1", "files": ["{listed}"]}}"#),
        );
        assert_eq!(sandbox.summary("env --offline --gpu 3090"), summary);
    }
}

#[test]
fn parts_built_for_different_cuda_releases_are_found() {
    let with = |name| {
        venv_with(&[
            torch(),
            Package::new(name, "1")
                .requires("torch")
                .code("x/_C.so", "cu11-35-60-ptx60.so"),
        ])
    };
    assert_eq!(
        with("torchvision").summary("--gpu P100"),
        "fails toolkit-mismatch"
    );
    assert_eq!(
        with("extension").summary("--gpu P100"),
        "runs toolkit-mismatch"
    );
    let pinned = Package::new("extension", "1")
        .requires("torch (==2.7.0)")
        .code("x/_C.so", "cu12-86.so");
    assert_eq!(
        venv_with(&[torch(), pinned]).summary("--gpu 3090"),
        "runs version-mismatch"
    );
}

#[test]
#[cfg(unix)]
fn toolkits_that_disagree_are_found() {
    let mut sandbox = venv_with(&[torch()]);
    let culprits = |sandbox: &Sandbox| {
        sandbox.json("--gpu 3090")["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["culprit"].clone())
            .collect::<Vec<_>>()
    };
    sandbox.write(
        "cuda-12.4/version.json",
        r#"{"cuda": {"version": "12.4.1"}}"#,
    );
    sandbox.write("cuda-12.4/lib64/libcudart.so.12", "");
    sandbox.set("CUDA_HOME", &sandbox.text_path("cuda-12.4"));
    sandbox.set("LD_LIBRARY_PATH", &sandbox.text_path("cuda-12.4/lib64"));
    assert!(culprits(&sandbox).is_empty());
    sandbox.script(
        "bin/nvcc",
        "echo 'Cuda compilation tools, release 11.8, V11.8.89'",
    );
    assert_eq!(culprits(&sandbox), ["CUDA_HOME"]);
    sandbox.set("CUDA_HOME", "");
    sandbox.set("LD_LIBRARY_PATH", "");
    assert_eq!(culprits(&sandbox), ["nvcc"]);
}

#[test]
fn conda_s_other_cuda_libraries_are_judged() {
    let sandbox = Sandbox::new();
    Package::new("cuml", "25.8.0").install(&sandbox, "env/lib/python3.12/site-packages");
    for (name, version, depends) in [
        ("libcuml", "25.08.00", "x"),
        ("llama.cpp", "7880", "cuda-version >=12"),
    ] {
        sandbox.write(&format!("env/lib/{name}.so"), fixture("cu12-86.so"));
        let record = format!(
            r#"{{"name": "{name}", "version": "{version}", "depends": ["{depends}"], "files": ["lib/{name}.so"]}}"#
        );
        sandbox.write(&format!("env/conda-meta/{name}.json"), record);
    }
    assert_eq!(
        package_names(&sandbox, "env --gpu 3090"),
        ["cuml", "llama.cpp"]
    );
}

#[test]
fn meson_python_s_editable_install_is_found() {
    let sandbox = venv_with(&[]);
    let loader = format!(
        "sys.meta_path.insert(0, MesonpyMetaFinder('demo', {{'demo'}}, '{}', ['ninja']))",
        sandbox.text_path("work/cp311")
    );
    Package::new("demo", "1")
        .file("_demo_editable_loader.py", loader)
        .install(&sandbox, SITE);
    sandbox.write("work/cp311/demo.so", fixture("cu12-86.so"));
    assert_eq!(package_names(&sandbox, "--gpu 3090"), ["demo"]);
}
