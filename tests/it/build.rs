//! `build` with stand-ins for the compilers. tools/e2e/test-build.sh does the same with real ones.

use sha2::{Digest, Sha256};

use crate::support::server::Server;
use crate::support::{Package, Sandbox, fixture_path, toolchain};

const WHEEL: &str = "dist/demo-1.2+cu118.sm35-py3-none-linux_x86_64.whl";

/// A Python project whose build calls nvcc with flags of its own, and then "packs" a wheel around `fixture`.
fn project(sandbox: &Sandbox, fixture: &str, extra: &str) {
    let package = Package::new("demo", "1.2")
        .code("demo.so", fixture)
        .requires("torch")
        .requires("einops>=0.3");
    sandbox.write("demo/made.zip", package.wheel());
    sandbox.write("demo/setup.py", "setup(name='demo')");
    sandbox.write("demo/kernel.cu", "");
    let name = package.wheel_name("py3-none-linux_x86_64");
    sandbox.write("demo/build.sh", format!("{extra}\nnvcc -arch sm_70 -gencode=arch=compute_75,code=sm_75 -ccbin=cc -c kernel.cu -o kernel.o\ncp made.zip $DIST/{name}\n"));
}

fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        archive
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[test]
fn a_build_ends_with_a_checked_and_labelled_wheel() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(
        &sandbox,
        "cu11-35-60-ptx60.so",
        "test ! -e build/CMakeCache.txt && test \"$MINE\" = 'a b' || exit 1",
    );
    sandbox.write("demo/build/CMakeCache.txt", "stale");
    let built = &sandbox.json("build demo --gpu K40 --cuda-home cuda --set 'MINE=a b'")["built"];
    assert_eq!(
        (built["wheel"].as_str(), &built["report"]["verdict"]),
        (Some(WHEEL), &"runs".into()),
        "{built}"
    );
    assert_eq!(
        built["install"],
        format!("pip install \"einops>=0.3\" && pip install --force-reinstall --no-deps {WHEEL}")
    );
    assert!(
        sandbox
            .read("home/nvcc.log")
            .ends_with("-gencode arch=compute_35,code=sm_35 -c kernel.cu -o kernel.o\n")
    );
    assert!(!sandbox.path("demo/kernel.o").exists());

    let members = sandbox.sound_wheel(WHEEL);
    let info = |name| {
        String::from_utf8_lossy(&members[&format!("demo-1.2+cu118.sm35.dist-info/{name}")])
            .into_owned()
    };
    assert!(info("METADATA").contains("Version: 1.2+cu118.sm35\n"));
    let record: serde_json::Value = serde_json::from_str(&info("kernelfit.json")).unwrap();
    assert_eq!(
        (
            &record["schema"],
            &record["build"]["compiler"],
            &record["build"]["source"]
        ),
        (&1.into(), &"g++ 11".into(), &"demo".into())
    );
}

#[test]
fn a_cmake_project_without_install_rules_becomes_a_wheel() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    sandbox.write(
        "tool/CMakeLists.txt",
        "project(My_Tool VERSION 0.3 LANGUAGES CUDA)",
    );
    sandbox.write(
        "tool/build.sh",
        "nvcc -arch=sm_90a a.cu -o /dev/null; nvcc a.cu -o $BUILD/libtool.so",
    );
    assert_eq!(
        sandbox
            .run("build tool --gpu K40 --cuda-home cuda --set X=1")
            .code,
        0
    );
    let members = sandbox.sound_wheel(&format!(
        "dist/my_tool-0.3+cu118.sm35-py3-none-linux_{}.whl",
        toolchain::processor()
    ));
    assert!(members.contains_key("my_tool-0.3+cu118.sm35.data/data/lib/libtool.so"));
    assert!(
        sandbox
            .read("home/python.log")
            .contains("-DCMAKE_CUDA_ARCHITECTURES=35-real")
            && sandbox.read("home/python.log").contains("-DX=1")
    );
    assert!(
        sandbox
            .read("home/nvcc.log")
            .contains("-Wno-deprecated-gpu-targets -arch=sm_90a a.cu")
    );
}

#[test]
fn a_failure_is_explained_and_the_next_run_resumes() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    let complaint =
        "#error -- unsupported GNU version! gcc versions later than 11 are not supported!";
    project(
        &sandbox,
        "cu11-35-60-ptx60.so",
        &format!("[ -e half-done ] || {{ : >half-done; echo 'error: {complaint}'; exit 1; }}"),
    );
    let line = "build demo --gpu K40 --cuda-home cuda";
    let built = &sandbox.json(line)["built"];
    assert_eq!(
        (&built["failed"], &built["findings"][0]["code"]),
        (&"Compile".into(), &"host-compiler".into())
    );
    assert!(!sandbox.path(WHEEL).exists());
    assert_eq!(sandbox.run(line).code, 0);
    assert_eq!(
        sandbox.read("home/python.log").matches("-m venv").count(),
        1
    );
}

#[test]
fn a_release_that_the_log_names_is_not_blamed_for_a_failure() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(
        &sandbox,
        "cu11-35-60-ptx60.so",
        "echo 'Building wheel torch-1.13.1'; echo 'fatal error: a.h'; exit 1",
    );
    let built = &sandbox.json("build demo --gpu K40 --cuda-home cuda")["built"];
    assert_eq!(
        (&built["errors"][0], &built["findings"]),
        (&"fatal error: a.h".into(), &serde_json::json!([]))
    );
}

#[test]
fn a_build_for_the_wrong_gpu_is_stopped_early_or_withheld() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(
        &sandbox,
        "cu12-86.so",
        &format!("cp {} own.o; sleep 600", fixture_path("cu12-80.o")),
    );
    let outcome = sandbox.run("build demo --gpu K40 --cuda-home cuda");
    assert!(
        outcome.code == 2 && outcome.stdout.contains("stopped early, as own.o"),
        "{}",
        outcome.stdout
    );

    project(&sandbox, "cu12-86.so", "rm own.o");
    let outcome = sandbox.run("build demo --gpu K40 --cuda-home cuda");
    assert!(
        outcome.code == 2 && outcome.stdout.contains("its verdict is fails"),
        "{}",
        outcome.stdout
    );
    assert!(!sandbox.path(WHEEL).exists());

    let outcome = sandbox.run("build demo --gpu 5.0 --cuda-home cuda");
    assert!(
        outcome.code == 2 && outcome.stdout.contains("Preflight"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn plans_choose_a_toolchain_that_fits_and_refuse_the_impossible() {
    let sandbox = Sandbox::workshop();
    sandbox.script("bin/micromamba", "exit 1");
    sandbox.write(
        "ext/setup.py",
        "from torch.utils.cpp_extension import CUDAExtension",
    );
    Package::torch("2.7.1+cu126", "'12.6'", "cu12-86.so").install(&sandbox, "site");
    let chosen = |line: &str| {
        let setup = &sandbox.json(&format!("build --plan --offline {line}"))["setup"];
        let [cuda, gcc] = [0, 1].map(|tool| {
            setup["tools"][tool]["version"]
                .as_str()
                .unwrap_or_else(|| panic!("{line}"))
        });
        format!(
            "{cuda} gcc{gcc} {} {}",
            setup["label"], setup["variables"]["TORCH_CUDA_ARCH_LIST"]
        )
        .replace('"', "")
    };
    assert_eq!(
        chosen("torch==1.13.1 --gpu K40"),
        "11.8 gcc11 cu118.sm35 3.5"
    );
    assert_eq!(
        chosen("torch==1.10.2 --gpu 3.0"),
        "10.2 gcc8 cu102.sm30 3.0"
    );
    assert_eq!(
        chosen("torch==2.7.1 --gpu 1080ti --driver 470"),
        "11.8 gcc11 cu118.sm61 6.1"
    );
    assert_eq!(
        chosen("ext --gpu 1080ti --gpu 3090 --env site"),
        "12.6 gcc11 cu126.sm61.sm86 6.1;8.6"
    );
    assert_eq!(
        chosen("ext --gpu 3.0 --torch 1.10.2"),
        "10.2 gcc8 cu102.sm30.torch1.10.2 7.5"
    );

    // The default wheel has CUDA 10.2, so the cu115 build is taken.
    assert_eq!(
        chosen("ext --gpu 4090 --torch 1.11.0"),
        "11.5 gcc10 cu115.sm86.torch1.11.0 8.6"
    );

    let refusals = [
        (
            "torch==1.13.1 --gpu 3.0 --cuda 11.8",
            "Use CUDA 10.2 or older",
        ),
        (
            "torch==2.0.1 --gpu 3.0 --cuda 11.8",
            "kernelfit build torch==1.10.2 --gpu 3.0",
        ),
        (
            "torch==2.8.0 --gpu K40",
            "kernelfit build torch==2.7.1 --gpu 3.5",
        ),
        (
            "torch==1.13.1 --gpu 5090",
            "kernelfit build torch==2.7.0 --gpu 12.0",
        ),
        (
            "torch==1.13.1 --gpu K40 --driver 418.87",
            "kernelfit build torch==1.9.1 --gpu 3.5",
        ),
        ("ext --gpu 3090 --torch 2.7.1+cpu", "built without CUDA"),
        ("torch --gpu 2.1", "No release of torch"),
        (
            "torch==2.8.0 --gpu 3090 --driver 470",
            "Update the NVIDIA driver to 525.60.13",
        ),
        ("torch==1.13.1 --gpu K40 --python 3.12", "not 3.12"),
        ("ext --gpu K40 --env site", "--torch 2.0.1"),
        (
            "ext --gpu 3090 --env site --cuda 11.8",
            "needs extensions to match",
        ),
        ("ext --gpu K40", "the environment has none"),
        ("torch==1.10.2 --gpu 3.0 --host-compiler g++", "is gcc 11"),
    ];
    for (line, phrase) in refusals {
        let outcome = sandbox.run(&format!("build --offline {line}"));
        assert!(
            outcome.code == 1 && outcome.stdout.contains(phrase),
            "{line}: {}{}",
            outcome.stdout,
            outcome.stderr
        );
    }
    sandbox.write("plain/setup.py", "setup()");
    sandbox.assert_error("build plain --gpu K40", &["no .cu file"]);
    sandbox.assert_error("build bin --gpu K40", &["no setup.py"]);
    sandbox.assert_error(
        "build ext --gpu K40 --set 'A;B=1'",
        &["not the name of a variable"],
    );
}

#[test]
fn sources_come_from_an_index_an_archive_or_git() {
    let (mut sandbox, server) = (Sandbox::workshop(), Server::start());
    let sdist = tar(&[
        ("demo-1.2/PKG-INFO", "Name: demo\nVersion: 1.2\n"),
        ("demo-1.2/setup.py", "cuda"),
    ]);
    let link = format!(
        "<a href='../demo-1.2.tar.gz#sha256={}'>x</a><a href='../demo-2.0.tar.gz'>x</a>",
        sha256(&sdist)
    );
    server.state().files.extend([
        ("/simple/demo/".into(), link.into()),
        ("/simple/demo-1.2.tar.gz".into(), sdist.clone()),
    ]);
    sandbox.set("PIP_INDEX_URL", &format!("{}/simple", server.address));
    sandbox.write("demo-1.2.tar.gz", &sdist);
    sandbox.write("repo/setup.py", "setup(name='demo') # cuda");
    let git = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t && git tag v1";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", git])
            .current_dir(sandbox.path("repo"))
            .status()
            .unwrap()
            .success()
    );
    let sources = [
        ("'demo<2'", "demo 1.2"),
        ("demo-1.2.tar.gz", "demo 1.2"),
        (
            &format!("git+file://{}@v1", sandbox.text_path("repo")),
            "demo",
        ),
    ];
    for (source, project) in sources {
        assert_eq!(
            sandbox.json(&format!("build {source} --gpu K40 --plan"))["project"],
            project
        );
    }
    sandbox.write("cut.tar.gz", &sdist[..60]);
    sandbox.assert_error("build cut.tar.gz --gpu K40", &["cut.tar.gz"]);
    sandbox.write(
        "evil.zip",
        crate::support::zip(&[("a/setup.py".into(), Vec::new())])
            .iter()
            .map(|&byte| if byte == b'a' { b'/' } else { byte })
            .collect::<Vec<_>>(),
    );
    sandbox.assert_error("build evil.zip --gpu K40", &["leads out"]);
    sandbox.assert_error(
        &format!(
            "build git+file://{}@v2 --gpu K40",
            sandbox.text_path("repo")
        ),
        &["v2"],
    );
}

#[test]
fn a_toolkit_is_fetched_from_nvidias_archives_and_checked() {
    let (mut sandbox, server) = (Sandbox::workshop(), Server::start());
    sandbox.set("KERNELFIT_NVIDIA_MIRROR", &server.address);
    project(&sandbox, "cu11-35-60-ptx60.so", "");
    let archive = tar(&[
        (
            "top/bin/nvcc",
            &format!("#!/bin/sh\n{}", toolchain::nvcc("11.8")),
        ),
        ("top/lib/libcudart.so.11.0", ""),
    ]);
    let path = format!(
        "cuda_nvcc/linux-{}/nvcc.tar.xz",
        toolchain::processor().replace("aarch64", "sbsa")
    );
    let list = serde_json::json!({"cuda_nvcc": {"other": {"relative_path": "cuda_nvcc/other/x"}, "ours": {"relative_path": path, "sha256": sha256(&archive)}}});
    server.state().files.extend([
        (
            "/redist/redistrib_11.8.0.json".into(),
            format!("{list:#}").into(),
        ),
        (format!("/redist/{path}"), b"other".into()),
    ]);
    let outcome = sandbox.run("build demo --gpu K40");
    assert!(
        outcome.code == 2 && outcome.stdout.contains("expected SHA-256"),
        "{}",
        outcome.stdout
    );
    sandbox.assert_error("build demo --gpu K40 --offline", &["--offline"]);

    server
        .state()
        .files
        .insert(format!("/redist/{path}"), archive);
    assert_eq!(sandbox.run("build demo --gpu K40").code, 0);
    assert!(
        sandbox
            .path("cache/toolchains-v1/cuda-11.8/lib64/libcudart.so")
            .exists()
    );
    assert_eq!(sandbox.run("build demo --gpu K40 --offline").code, 0);
}

#[test]
fn a_runfile_is_run_only_with_its_hash() {
    let (sandbox, server) = (Sandbox::workshop(), Server::start());
    let installer = "for word; do case $word in --driver) exit 1 ;; --installpath=*) to=${word#*=} ;; esac; done\n\
        mkdir -p $to/bin $to/lib64 && : >$to/bin/nvcc && chmod +x $to/bin/nvcc";
    server
        .state()
        .files
        .insert("/cuda.run".into(), installer.into());
    let fetch = |hash: &str| {
        let mut command = std::process::Command::new("sh");
        command.args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/src/make/build/toolchain.sh"),
            "from_runfile",
            &sandbox.text_path("cuda"),
            "cuda.run",
            hash,
        ]);
        let status = command
            .env_clear()
            .env("PATH", sandbox.path("bin"))
            .env("KERNELFIT_NVIDIA_MIRROR", &server.address)
            .output()
            .unwrap()
            .status;
        (status.success(), sandbox.path("cuda/bin/nvcc").exists())
    };
    assert_eq!(fetch(&sha256(b"other")), (false, false));
    assert_eq!(fetch(&sha256(installer.as_bytes())), (true, true));
}

#[test]
fn a_matrix_skips_what_is_done_and_spreads_the_rest() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(&sandbox, "cu11-35-60-ptx60.so", "");
    sandbox.write("one.toml", "source = 'demo'\ngpu = ['Tesla K40']\n");
    assert_eq!(
        sandbox.json("build --matrix one.toml --cuda-home cuda")["plans"][0]["built"]["wheel"],
        WHEEL
    );
    assert!(
        sandbox
            .run("build --matrix one.toml --cuda-home cuda")
            .stdout
            .contains("is built already")
    );

    sandbox.write("many.toml", "gpu = 'K40'\n[[build]]\nsource = 'demo'\n[[build]]\nsource = ['torch==1.12.1', 'torch==1.13.1']\npython = ['3.9', '3.10']\n");
    assert!(
        sandbox
            .run("build --matrix many.toml --emit slurm")
            .stdout
            .contains("#SBATCH --array=0-3\n")
    );
    assert!(
        sandbox
            .run("build --matrix many.toml --emit github")
            .stdout
            .contains("number: [0, 1, 2, 3]\n")
    );
    sandbox.write("bad.toml", "source = 'demo'\npython = [3.10]\n");
    sandbox.assert_error(
        "build --matrix bad.toml --gpu K40",
        &["bad.toml: line 2", "in quotes"],
    );
}

#[test]
fn written_plans_are_valid_scripts_that_rely_on_nothing_here() {
    let sandbox = Sandbox::workshop();
    for form in ["script", "slurm", "dockerfile", "github"] {
        let script = sandbox
            .run(&format!(
                "build torch==1.13.1 --gpu K40 --set 'X=$(a) \"b' --emit {form}"
            ))
            .stdout;
        assert!(
            script.contains("export TORCH_CUDA_ARCH_LIST=3.5\n")
                && script.contains("export X='$(a) \"b'\n"),
            "{script}"
        );
        assert!(
            script.contains("PYTORCH_BUILD_VERSION=1.13.1+cu118.sm35")
                && !script.contains("cache/home")
                && !script.contains('\u{1}')
        );
        sandbox.write(form, &script);
        let syntax = std::process::Command::new("sh")
            .arg("-n")
            .arg(sandbox.path(form))
            .output()
            .unwrap();
        assert!(syntax.status.success() || form == "github");
    }
    let batch = sandbox
        .run("build torch==1.13.1 --gpu 'GT 710' --platform windows-x86_64 --emit script")
        .stdout;
    for line in [
        "x64 -vcvars_ver=14.29",
        "set \"TORCH_CUDA_ARCH_LIST=3.5\"\r\n",
        "set \"CMAKE_GENERATOR=Ninja\"",
        "set \"DISTUTILS_USE_SDK=1\"",
    ] {
        assert!(batch.contains(line), "{batch}");
    }
    sandbox.assert_error(
        "build torch==1.13.1 --gpu K40 --platform windows-x86_64",
        &["--emit script"],
    );
}

#[test]
fn a_compiler_that_fails_the_preflight_gives_way_to_the_next() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(&sandbox, "cu11-35-60-ptx60.so", "");
    let refuses_python_h =
        "[ \"$1\" != -fsyntax-only ] || { echo 'fatal error: pyconfig.h'; exit 1; }";
    sandbox.script(
        "bin/g++",
        &format!("{refuses_python_h}\necho '#define __GNUC__ 11'"),
    );
    let line = "build demo --gpu K40 --cuda-home cuda";
    assert_eq!(sandbox.json(line)["built"]["failed"], "Compile Python.h");

    sandbox.script("bin/g++-9", "echo '#define __GNUC__ 9'");
    let document = sandbox.json(line);
    assert_eq!(
        (
            &document["setup"]["tools"][1]["version"],
            &document["built"]["wheel"]
        ),
        (&"9".into(), &WHEEL.into())
    );
    assert_eq!(
        sandbox.json(&format!("{line} --host-compiler g++"))["built"]["failed"],
        "Compile Python.h"
    );
}

#[test]
fn the_trial_s_outcome_is_reported_and_a_failing_companion_is_built() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    project(&sandbox, "cu11-35-60-ptx60.so", "");
    let outcome = r#"{"imported": ["demo"], "warnings": ["import x fails"], "failing_companions": ["torchaudio"]}"#;
    sandbox.write("home/trial.json", outcome);
    let text = sandbox.run("build demo --gpu K40 --cuda-home cuda");
    assert_eq!(text.code, 0);
    for phrase in [
        "`import demo` works in a fresh",
        "import x fails",
        "kernelfit build torchaudio --gpu 3.5",
    ] {
        assert!(text.stdout.contains(phrase), "{}", text.stdout);
    }
}

#[test]
fn a_torch_is_planned_to_fit_beside_published_packages_and_says_what_it_lacks() {
    let sandbox = Sandbox::workshop();
    sandbox.script("bin/micromamba", "exit 1");
    let plan = |line: &str| sandbox.json(&format!("build --plan --offline --jobs 4 {line}"));
    let variables = |line: &str, names: &[&str]| {
        let setup = &plan(line)["setup"];
        names
            .iter()
            .map(|name| setup["variables"][name].as_str().unwrap_or("-").to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let names = [
        "BLAS",
        "_GLIBCXX_USE_CXX11_ABI",
        "BUILD_SPLIT_CUDA",
        "USE_CUFILE",
        "USE_MKLDNN",
    ];
    assert_eq!(variables("torch==1.13.1 --gpu K40", &names), "MKL 0 1 0 -");
    assert_eq!(
        variables("torch==2.5.1 --gpu K40 --lean", &names),
        "MKL 0 - 0 0"
    );
    assert_eq!(
        variables("torch==2.8.0 --gpu 1080ti --set BLAS=Eigen", &names),
        "Eigen - - 0 -"
    );

    let [whole, lean, two] = ["", "--lean", "--gpu 1080ti"]
        .map(|flags| plan(&format!("torch==1.13.1 --gpu K40 {flags}")));
    let minutes = |plan: &serde_json::Value| plan["setup"]["minutes"].as_u64().unwrap();
    assert!(minutes(&lean) < minutes(&whole) && minutes(&whole) < minutes(&two));
    let lacks =
        |plan: &serde_json::Value, feature| plan["setup"]["left_out"].to_string().contains(feature);
    assert!(lacks(&whole, "MAGMA") && !lacks(&whole, "oneDNN") && lacks(&lean, "oneDNN"));
    assert!(!lacks(
        &plan("torch==1.13.1 --gpu K40 --lean --set USE_MKLDNN=1"),
        "oneDNN"
    ));
    assert_eq!(plan("torch --gpu 3.0")["project"], "torch 1.10.2");
    assert_eq!(
        plan("torchaudio --torch 1.13.1 --gpu K40")["project"],
        "torchaudio 0.13.1"
    );
}

#[test]
fn a_plan_warns_of_cuda_that_is_off_and_copies_what_the_project_reaches_for() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    sandbox.write(
        "tool/CMakeLists.txt",
        "project(tool)\noption(WITH_CUDA \"GPU code\" OFF)\noption(CUDA_DEBUG \"\" OFF)",
    );
    let warnings = |flags| {
        sandbox
            .run(&format!(
                "build tool --gpu K40 --cuda-home cuda --plan {flags}"
            ))
            .stdout
    };
    assert!(
        warnings("").contains("--set WITH_CUDA=ON")
            && !warnings("--set WITH_CUDA=ON").contains("warning")
    );

    project(
        &sandbox,
        "cu11-35-60-ptx60.so",
        "test -e ../common/kernel.cu || exit 1",
    );
    sandbox.write(
        "demo/setup.py",
        "setup(name='demo', sources=[os.path.join('..', 'common', 'kernel.cu')])",
    );
    sandbox.write("work/common/kernel.cu", "");
    std::fs::rename(sandbox.path("demo"), sandbox.path("work/demo")).unwrap();
    assert_eq!(
        sandbox.json("build work/demo --gpu K40 --cuda-home cuda")["built"]["wheel"],
        WHEEL
    );
}

/// `project` as a torch extension, with the command that builds it.
fn extension(sandbox: &Sandbox, extra: &str) -> &'static str {
    sandbox.toolkit("cuda", "11.8");
    project(sandbox, "cu11-35-60-ptx60.so", extra);
    sandbox.write(
        "demo/setup.py",
        "import torch, pkg_resources, Cython # no pybind11\nsetup(name='demo')",
    );
    "build demo --gpu K40 --cuda-home cuda --torch 2.0.1"
}

#[test]
fn an_old_extension_gets_headers_a_newer_standard_and_the_tools_that_it_imports() {
    let sandbox = Sandbox::workshop();
    let line = extension(
        &sandbox,
        "test -e $KERNELFIT_BUILD_HEADERS/THC/THC.h && test $KERNELFIT_BUILD_GPUS = 3.5 || exit 1\n\
         nvcc -std=c++11 --std c++14 -Xcompiler -O2,-std=gnu++0x,-g -std=c++20 a.cu\n\
         g++ -std=c++14 a.cpp; gcc -std=c11 a.c",
    );
    let compiler = "echo \"$@\" >>\"$HOME/gcc.log\"; echo '#define __GNUC__ 11'";
    sandbox.script("bin/g++", compiler);
    sandbox.script("bin/gcc", compiler);
    let outcome = sandbox.run(line);
    assert_eq!(outcome.code, 0, "{}", outcome.stdout);
    let logs = ["nvcc", "gcc", "python"]
        .map(|name| sandbox.read(&format!("home/{name}.log")))
        .concat();
    for words in [
        "-std=c++17 --std c++17 -Xcompiler -O2,-std=gnu++17,-g -std=c++20 a.cu",
        "/old-torch -std=c++17 a.cpp",
        "-std=c11 a.c",
        "-include cfloat -include cstdint",
        "--upgrade cython ninja",
        "setuptools<80",
    ] {
        assert!(logs.contains(words), "{words}: {logs}");
    }
    assert!(!logs.contains("pybind11"));

    let script = sandbox
        .run("build demo --gpu K40 --torch 2.0.1 --emit script")
        .stdout;
    for words in [
        "export KERNELFIT_BUILD_STANDARD=17",
        "#define AT_CHECK",
        "kernelfit_planned_gpus.pth",
    ] {
        assert!(script.contains(words), "{words}");
    }
}

#[test]
fn a_failure_names_its_cause_and_a_way_on() {
    let sandbox = Sandbox::workshop();
    for (complaint, cause, way_on) in [
        (
            "a.cu:1:10: fatal error: THC/THCTensor.h: No such file",
            "THC/THCTensor.h",
            "--torch 1.10.2",
        ),
        (
            "g++: fatal error: Killed signal terminated program cc1plus",
            "out of memory",
            "--jobs 2",
        ),
        (
            "$PWD/a.cu(3): error: expected a name",
            "rejects a.cu(3)",
            "Change that line",
        ),
    ] {
        let line = extension(&sandbox, &format!("echo \"{complaint}\"; exit 1"));
        let built = &sandbox.json(&format!("{line} --jobs 4"))["built"];
        let findings = built["findings"].to_string();
        assert!(
            findings.contains(cause) && findings.contains(way_on),
            "{findings}"
        );
        let explained = sandbox.run(&format!("explain {}", built["log"].as_str().unwrap()));
        assert!(
            !explained.stdout.contains("Python's headers"),
            "{}",
            explained.stdout
        );
    }
}

#[test]
fn an_extension_below_the_root_is_found() {
    let sandbox = Sandbox::workshop();
    sandbox.toolkit("cuda", "11.8");
    let line = "build paper --gpu K40 --cuda-home cuda --plan";
    sandbox.write("paper/models/ops/setup.py", "setup(name='ops')");
    sandbox.write("paper/models/ops/src/kernel.cu", "");
    sandbox.write("paper/tools/setup.py", "setup(name='tools')");
    assert_eq!(sandbox.json(line)["project"], "ops");

    // One at the root that compiles nothing is passed over, and one that may compile is not.
    sandbox.write("paper/setup.py", "setup(name='paper')");
    assert!(sandbox.run(line).stdout.contains("models/ops"));
    sandbox.write("paper/setup.py", "setup(name='paper', ext_modules=all)");
    assert_eq!(sandbox.json(line)["project"], "paper");

    sandbox.write("paper/setup.py", "setup(name='paper')");
    sandbox.write("paper/tools/kernel.cu", "");
    sandbox.assert_error(line, &["paper/models/ops and paper/tools"]);
}
