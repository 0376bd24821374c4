//! Whether code gets loaded. The libraries are compiled here, and the system's own loader is the judge.

use std::process::Command;

use proptest::prelude::*;

use crate::support::{Package, Sandbox, fixture, fixture_path, seeded};

pub const SITE: &str = "env/lib/python3.11/site-packages";
const CHECK: &str = "check env --gpu T4";

pub fn compile(sandbox: &Sandbox, source: &str, flags: &str) -> Vec<u8> {
    sandbox.write("cc/in.c", source);
    let mut cc = Command::new("cc");
    cc.current_dir(sandbox.path("cc"))
        .args(["in.c", "-o", "out", "-L.", "-Wl,--no-as-needed"]);
    assert!(
        cc.args(flags.split_whitespace())
            .status()
            .unwrap()
            .success()
    );
    std::fs::read(sandbox.path("cc/out")).unwrap()
}

/// A library with one function, which later ones can be linked against.
pub fn library(sandbox: &Sandbox, name: &str, function: &str) -> Vec<u8> {
    let bytes = compile(
        sandbox,
        &format!("void {function}(void) {{}}"),
        &format!("-shared -fPIC -Wl,-soname,{name}"),
    );
    sandbox.write(&format!("cc/{name}"), &bytes);
    bytes
}

/// A library with kernels for a T4 that calls `function`.
pub fn extension(sandbox: &Sandbox, function: &str, flags: &str) -> Vec<u8> {
    let fatbin = fixture_path("cu12-75-ptx75.fatbin");
    let kernels =
        format!(r#"__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"{fatbin}\"\n.text");"#);
    let source = format!("{kernels} void {function}(void); void run(void) {{ {function}(); }}");
    compile(sandbox, &source, &format!("-shared -fPIC {flags}"))
}

fn environment(packages: impl FnOnce(&Sandbox) -> Vec<Package>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("env/pyvenv.cfg", "version = 3.11.7\n");
    for package in packages(&sandbox) {
        package.install(&sandbox, SITE);
    }
    sandbox
}

/// Whether `dlopen` takes these files of site-packages, in this order.
fn really_loads(sandbox: &Sandbox, files: &[&str], library_path: &str) -> bool {
    let source = "#include <dlfcn.h>\nint main(int n, char **v) { while (*++v) if (!dlopen(*v, RTLD_NOW)) return 1; }";
    compile(sandbox, source, "-ldl");
    let files = files
        .iter()
        .map(|file| sandbox.path(&format!("{SITE}/{file}")));
    Command::new(sandbox.path("cc/out"))
        .args(files)
        .env("LD_LIBRARY_PATH", library_path)
        .status()
        .unwrap()
        .success()
}

/// The verdict, the first finding's code and culprit, and its first command.
fn answer(sandbox: &Sandbox, line: &str) -> String {
    let report = sandbox.json(line);
    let first = &report["findings"][0];
    let words = [
        &report["verdict"],
        &first["code"],
        &first["culprit"],
        &first["fixes"][0]["command"],
    ];
    words
        .iter()
        .filter_map(|word| word.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

const JIT_LINK: &str = "nvidia/nvjitlink/lib/libnvJitLink.so.12";

/// An extension that needs a function of nvJitLink 12.8, beside the given release of it.
fn with_jit_link(release: &str) -> Sandbox {
    environment(|sandbox| {
        let old = library(sandbox, "libnvJitLink.so.12", "__nvJitLinkCreate_12_1");
        let new = library(sandbox, "libnvJitLink.so.12", "__nvJitLinkCreate_12_8");
        sandbox.write("old/libnvJitLink.so.12", &old);
        let flags =
            "-l:libnvJitLink.so.12 -Wl,--enable-new-dtags,-rpath,$ORIGIN/../nvidia/nvjitlink/lib";
        let ops = Package::new("ops", "1").file(
            "ops/_C.so",
            extension(sandbox, "__nvJitLinkCreate_12_8", flags),
        );
        let wheel = Package::new("nvidia-nvjitlink-cu12", release)
            .file(JIT_LINK, if release == "12.8" { new } else { old });
        vec![ops.requires("nvidia-nvjitlink-cu12==12.8"), wheel]
    })
}

#[test]
#[cfg(unix)]
fn a_library_that_has_strayed_from_its_pin_is_the_culprit() {
    let sound = with_jit_link("12.8");
    assert!(really_loads(&sound, &["ops/_C.so"], ""));
    assert_eq!(answer(&sound, CHECK), "runs");

    let strayed = with_jit_link("12.1");
    assert!(!really_loads(&strayed, &["ops/_C.so"], ""));
    assert_eq!(
        answer(&strayed, CHECK),
        "fails abi-mismatch nvidia-nvjitlink-cu12 pip install nvidia-nvjitlink-cu12==12.8"
    );
    assert_eq!(
        strayed.json(CHECK)["findings"][0]["symptom"],
        "_C.so: undefined symbol: __nvJitLinkCreate_12_8"
    );
    // That needs no GPU to tell.
    assert_eq!(strayed.run("check env").code, 1);
}

#[test]
#[cfg(unix)]
fn a_copy_on_the_search_path_that_hides_a_sound_one() {
    let mut sandbox = with_jit_link("12.8");
    let old = sandbox.text_path("old");
    assert!(!really_loads(&sandbox, &["ops/_C.so"], &old));
    sandbox.set("LD_LIBRARY_PATH", &old);
    assert_eq!(
        answer(&sandbox, CHECK),
        "fails missing-library LD_LIBRARY_PATH unset LD_LIBRARY_PATH"
    );
}

#[test]
#[cfg(unix)]
fn a_library_that_is_gone_or_is_no_library() {
    for content in [None, Some("version https://git-lfs.github.com/spec/v1\n")] {
        let (sandbox, path) = (with_jit_link("12.8"), format!("{SITE}/{JIT_LINK}"));
        std::fs::remove_file(sandbox.path(&path)).unwrap();
        if let Some(content) = content {
            sandbox.write(&path, content);
        }
        assert!(!really_loads(&sandbox, &["ops/_C.so"], ""));
        assert!(answer(&sandbox, CHECK).starts_with(
            "fails missing-library nvidia-nvjitlink-cu12 pip install --force-reinstall"
        ));
    }
}

#[test]
#[cfg(unix)]
fn a_library_that_nothing_supplies_is_unknown_for_another_machine() {
    let sandbox = environment(|sandbox| {
        library(sandbox, "libcufft.so.11", "cufftPlan");
        vec![Package::new("ops", "1").file(
            "ops/_C.so",
            extension(sandbox, "cufftPlan", "-l:libcufft.so.11"),
        )]
    });
    assert!(answer(&sandbox, CHECK).starts_with(
        "fails missing-library libcufft.so.11 pip install nvidia-cufft-cu12 && export"
    ));
    sandbox.run("gpus --gpu T4 --save t4.json");
    assert_eq!(
        sandbox.summary("check env --machine t4.json"),
        "unknown missing-library"
    );

    let cufft = std::fs::read(sandbox.path("cc/libcufft.so.11")).unwrap();
    Package::new("nvidia-cufft-cu12", "11")
        .file("nvidia/cufft/lib/libcufft.so.11", cufft)
        .install(&sandbox, SITE);
    assert!(
        answer(&sandbox, CHECK)
            .starts_with("fails missing-library libcufft.so.11 export LD_LIBRARY_PATH=env/lib")
    );
    assert!(really_loads(
        &sandbox,
        &["ops/_C.so"],
        &sandbox.text_path(&format!("{SITE}/nvidia/cufft/lib"))
    ));
}

#[test]
#[cfg(unix)]
fn an_extension_is_bound_against_the_torch_that_is_there() {
    for (defined, expected) in [
        ("_ZN3c103newEv", "runs"),
        ("_ZN3c103oldEv", "fails abi-mismatch ops"),
    ] {
        let sandbox = environment(|sandbox| {
            let c10 = library(sandbox, "libc10.so", defined);
            let start = compile(
                sandbox,
                "",
                "-shared -fPIC -l:libc10.so -Wl,-rpath,$ORIGIN/lib",
            );
            let torch = Package::torch("2.5.1", "'12.4'", "cu12-75-ptx75-embedded.so");
            let ops = extension(sandbox, "_ZN3c103newEv", "-l:libc10.so");
            vec![
                torch
                    .file("torch/lib/libc10.so", c10)
                    .file("torch/_C.so", start),
                Package::new("ops", "1+cu12torch2.8").file("ops/_C.so", ops),
            ]
        });
        assert_eq!(
            really_loads(&sandbox, &["torch/_C.so", "ops/_C.so"], ""),
            expected == "runs"
        );
        assert!(answer(&sandbox, CHECK).starts_with(expected));
        assert_eq!(
            sandbox.run(CHECK).stdout.contains("built for torch 2.8"),
            expected != "runs"
        );
    }
}

#[test]
#[cfg(unix)]
fn a_side_library_that_does_not_load_is_a_note() {
    let sandbox = environment(|sandbox| {
        library(sandbox, "libabsent.so.1", "absent");
        let extra = extension(sandbox, "absent", "-l:libabsent.so.1");
        vec![
            Package::new("vllm", "1")
                .file("vllm/_C.so", extension(sandbox, "sync", ""))
                .file("vllm/extra.so", extra),
        ]
    });
    assert_eq!(
        sandbox.summary("check env --gpu 3090"),
        "runs-jit feature-unavailable"
    );
}

#[test]
fn a_cpu_twin_counts_when_it_is_alone_or_has_overwritten_the_gpu_build() {
    const STATE: &str = "onnxruntime/capi/onnxruntime_pybind11_state.so";
    let sandbox = environment(|_| vec![Package::new("onnxruntime", "1.22").code(STATE, "cpu.so")]);
    assert_eq!(sandbox.summary(CHECK), "no-cuda cpu-only-build");
    Package::new("ops", "1")
        .code("ops/k.so", "cu12-75-zstd.so")
        .install(&sandbox, SITE);
    assert_eq!(sandbox.summary(CHECK), "runs caveat");

    let gpu = Package::new("onnxruntime-gpu", "1.22").code(STATE, "opens-driver.so");
    gpu.code(
        "onnxruntime/capi/libonnxruntime_providers_cuda.so",
        "cu12-75-zstd.so",
    )
    .install(&sandbox, SITE);
    assert_eq!(sandbox.summary(CHECK), "runs");
    sandbox.write(&format!("{SITE}/{STATE}"), fixture("cpu.so"));
    assert!(
        answer(&sandbox, CHECK)
            .starts_with("no-cuda cpu-only-build onnxruntime pip install --force-reinstall")
    );
}

#[test]
fn a_plugin_must_have_the_release_of_its_host() {
    let sandbox = environment(|_| {
        vec![
            Package::new("jaxlib", "0.7.2").code("jaxlib/x.so", "cpu.so"),
            Package::new("jax-cuda12-pjrt", "0.6.2"),
            Package::new("jax-cuda12-plugin", "0.6.2").code("plugin/k.so", "cu12-75-zstd.so"),
        ]
    });
    assert_eq!(
        answer(&sandbox, CHECK),
        "fails abi-mismatch jax-cuda12-plugin pip install jax-cuda12-plugin==0.7.2"
    );
}

#[test]
fn bare_images_and_run_time_compilers_do_not_fail_their_neighbours() {
    let sandbox = environment(|_| vec![Package::new("triton", "3.4.0")]);
    assert_eq!(sandbox.summary(CHECK), "runs-jit");
    assert_eq!(
        sandbox.summary("check env --gpu 1080ti"),
        "fails gpu-too-old"
    );
    Package::new("data", "1")
        .code("data/k.cubin", "cu12-90a.cubin")
        .install(&sandbox, SITE);
    assert_eq!(sandbox.summary(CHECK), "unknown need-more-info");
    Package::new("ops", "1")
        .code("ops/k.so", "cu12-75-zstd.so")
        .install(&sandbox, SITE);
    assert_eq!(sandbox.summary(CHECK), "runs");
}

#[test]
fn an_application_s_folder_means_its_one_python() {
    let sandbox = Sandbox::new();
    sandbox.write("app/python_embeded/python.exe", "");
    Package::torch("2.5.1+cpu", "None", "cpu.so")
        .install(&sandbox, "app/python_embeded/Lib/site-packages");
    assert_eq!(
        sandbox.summary("check app --gpu T4 --offline"),
        "no-cuda cpu-only-build"
    );
}

#[test]
fn what_real_cards_and_systems_showed() {
    let sandbox = Sandbox::new();
    let check = |rest: &str| sandbox.summary(&format!("check --offline --python 3.10 {rest}"));
    assert_eq!(check("torch==2.0.1 --gpu 4090"), "runs feature-unavailable");
    assert_eq!(check("torch==2.0.1 --gpu 3090"), "runs");
    assert_eq!(
        check("torch==1.12.1 --gpu V100 --glibc 2.41"),
        "fails abi-mismatch"
    );
    assert_eq!(check("torch==1.12.1 --gpu V100 --glibc 2.39"), "runs");

    sandbox.run("gpus --gpu H100 --platform linux-x86_64 --save x86.json");
    sandbox.run("gpus --gpu H100 --platform linux-aarch64 --save arm.json");
    let mixed = sandbox
        .json("check --offline --python 3.10 torch==2.8.0 --machine x86.json --machine arm.json");
    let results = &mixed["packages"][0]["results"];
    assert_eq!(
        [&results[0]["verdict"], &results[1]["verdict"]],
        ["runs", "no-cuda"]
    );
}

#[test]
#[cfg(unix)]
fn a_driver_that_answers_and_cannot_start_cuda() {
    for (code, expected) in [
        (802, "fails driver-broken"),
        (804, "fails driver-broken"),
        (0, "runs"),
        (100, "fails driver-broken"),
        (999, "fails driver-broken"),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.cc("nvml.c", "lib/libnvidia-ml.so.1", "-shared -fPIC");
        sandbox.cc(
            "starts.c",
            "lib/libcuda.so.1",
            &format!("-shared -fPIC -DCODE={code}"),
        );
        sandbox.set("LD_LIBRARY_PATH", &sandbox.text_path("lib"));
        assert_eq!(sandbox.summary("check @cu12-86.so"), expected);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    /// RPATH, LD_LIBRARY_PATH and RUNPATH each offer a sound copy, one without the symbol, or none.
    #[test]
    #[cfg_attr(windows, ignore = "it asks Linux's loader")]
    fn the_search_order_is_the_loader_s(own in 0..3usize, on_path in 0..3usize, is_runpath: bool) {
        let mut sandbox = environment(|sandbox| {
            let copies = [library(sandbox, "libcufft.so.11", "cufftOld"), library(sandbox, "libcufft.so.11", "cufftNew")];
            let tags = if is_runpath { "enable" } else { "disable" };
            let flags = format!("-l:libcufft.so.11 -Wl,--{tags}-new-dtags,-rpath,$ORIGIN/lib");
            let mut ops = Package::new("ops", "1").file("ops/_C.so", extension(sandbox, "cufftNew", &flags));
            if let Some(copy) = copies.get(own) {
                ops = ops.file("ops/lib/libcufft.so.11", copy);
            }
            if let Some(copy) = copies.get(on_path) {
                sandbox.write("path/libcufft.so.11", copy);
            }
            vec![ops]
        });
        let path = sandbox.text_path("path");
        sandbox.set("LD_LIBRARY_PATH", &path);
        prop_assert_eq!(sandbox.run(CHECK).code == 0, really_loads(&sandbox, &["ops/_C.so"], &path));
    }
}

#[test]
#[cfg(unix)]
fn an_entry_whose_files_are_not_there_vouches_for_nothing() {
    for (file, expected) in [
        ("_C", "fails"),
        ("_C_stable", "fails"),
        ("_renamed", "unknown"),
    ] {
        let sandbox = environment(|sandbox| {
            library(sandbox, "libgone.so.1", "gone");
            let broken = extension(sandbox, "gone", "-l:libgone.so.1");
            let package =
                Package::new("torchvision", "0.99").file(&format!("torchvision/{file}.so"), broken);
            vec![package.code("torchvision/image.so", "cu11-37-70-lz4.so")]
        });
        assert_eq!(sandbox.json(CHECK)["verdict"], expected, "{file}");
    }
}

#[test]
fn a_package_that_shows_no_kernels_is_named() {
    let sandbox = environment(|_| {
        vec![
            Package::new("ops", "1").code("ops/k.so", "cu12-75-zstd.so"),
            Package::new("taichi", "1.7").code("taichi/core.so", "opens-driver.so"),
            Package::new("numba", "0.60"),
            Package::new("xformers", "0.0.36"),
        ]
    });
    let outcome = sandbox.run(CHECK);
    let is_named = |name: &str| outcome.stdout.contains(name);
    assert!(
        outcome.code == 0
            && ["taichi 1.7", "numba 0.60", "xformers 0.0.36"]
                .into_iter()
                .all(is_named),
        "{}",
        outcome.stdout
    );
}
