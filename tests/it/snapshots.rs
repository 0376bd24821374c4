//! The text and the JSON of whole commands, on a frozen catalog. `INSTA_UPDATE=always cargo test` rewrites them.

use crate::environments::{SITE, venv_with};
use crate::support::{Package, Sandbox};

fn snapshot(name: &str, mut sandbox: Sandbox, line: &str) {
    sandbox.set(
        "KERNELFIT_CATALOG",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/catalog"),
    );
    // `< FILE` must stay last.
    let (text, json) = (
        sandbox.run(&format!("--offline {line}")),
        sandbox.run(&format!("--offline --json {line}")),
    );
    let all = format!(
        "$ kernelfit {line}\nexit code {}\n\n{}{}\n{}",
        text.code, text.stdout, text.stderr, json.stdout
    );
    let missing = std::io::Error::from_raw_os_error(2).to_string();
    let all = all.replace(&missing, "No such file or directory (os error 2)");
    insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, all);
    });
}

macro_rules! snapshots {
    ($($name:ident: $sandbox:expr, $line:expr;)*) => {
        $(#[test] fn $name() { snapshot(stringify!($name), $sandbox, $line) })*
    };
}

/// It has code for 8.6 alone.
fn torch() -> Package {
    Package::torch("2.8.0", "'12.8'", "cu12-86.so")
}

fn extension(requirement: &str) -> Package {
    Package::new("ext", "1.0")
        .code("ext/_C.so", "cu12-ptx52.so")
        .requires(requirement)
}

fn with_file(sandbox: Sandbox, name: &str, bytes: impl AsRef<[u8]>) -> Sandbox {
    sandbox.write(name, bytes);
    sandbox
}

fn made_by_uv(sandbox: Sandbox) -> Sandbox {
    with_file(
        sandbox,
        ".venv/pyvenv.cfg",
        "uv = 0.9.0\nversion_info = 3.11.7\ninclude-system-site-packages = false\n",
    )
}

fn without(sandbox: Sandbox, name: &str) -> Sandbox {
    std::fs::remove_file(sandbox.path(&format!("{SITE}/{name}"))).unwrap();
    sandbox
}

fn text(text: &str) -> Sandbox {
    with_file(Sandbox::new(), "post.txt", text)
}

fn cluster() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, gpu, driver) in [
        ("old1", "K80", "470.256.02"),
        ("new1", "A100", "580.65.06"),
        ("mid1", "V100", "535.54.03"),
    ] {
        sandbox.run(&format!(
            "gpus --gpu {gpu} --driver {driver} --platform linux --save nodes/{name}.json"
        ));
    }
    sandbox
}

const K40_POST: &str =
    "Tesla K40c, torch 1.3.1, Python 3.7\nRuntimeError: CUDA error: no kernel image is available";

snapshots! {
    check_release_too_new: Sandbox::new(), "check torch==1.3.1 --gpu K40 --python 3.7 --platform linux";
    check_release_runs: Sandbox::new(), "check torch==2.8.0 torchvision --gpu 4090 --python 3.12 --platform linux";
    check_release_other_variant: Sandbox::new(), "check torch==2.8.0 --gpu 1080ti --python 3.12 --platform linux";
    check_release_old_driver: Sandbox::new(), "check torch==2.8.0 --gpu 3090 --driver 470.82 --python 3.12 --platform linux";
    check_release_on_windows: Sandbox::new(), "check torch==2.8.0 --gpu 3090 --python 3.12 --platform windows";
    check_release_nothing_published: Sandbox::new(), "check torch==2.0.1 --gpu K40 --python 3.11 --platform linux";
    check_file_relabel: Sandbox::new(), "check @cu11-37-70-lz4.so --gpu K40";
    check_file_ptx_too_new: Sandbox::new(), "check @cu12-ptx52.so --gpu 3090 --driver 525.60.13";
    check_file_ambiguous_gpu: Sandbox::new(), "check @cu11-35-60-ptx60.so --gpu 'GT 710'";
    check_file_dropped_driver: Sandbox::new(), "check @cu11-35-60-ptx60.so --gpu K40 --driver 535.54.03";
    check_file_without_gpu_code: Sandbox::new(), "check @cpu.so --gpu T4";
    check_environment_verbose: venv_with(&[torch(), extension("torch")]), "check -v --gpu 3090";
    check_environment_cpu_only: made_by_uv(venv_with(&[Package::torch("2.8.0+cpu", "None", "cpu.so")])), "check --gpu 3090";
    check_environment_pinned_torch: venv_with(&[torch(), extension("torch==2.8.0")]), "check --gpu 1080ti";
    check_environment_other_torch: venv_with(&[torch(), extension("torch<2.5")]), "check --gpu 3090";
    check_environment_lost_file: without(venv_with(&[torch(), extension("torch")]), "ext/_C.so"), "check --gpu 3090";
    check_environment_damaged_file:
        with_file(made_by_uv(venv_with(&[torch()])), &format!("{SITE}/torch/lib/libtorch_cuda.so"), [0; 99]),
        "check --gpu 3090";
    resolve_newest: Sandbox::new(), "resolve torch torchvision torchaudio --gpu 1080ti --python 3.12 --platform linux";
    resolve_old_card: Sandbox::new(), "resolve --gpu K40 --python 3.7 --platform linux";
    resolve_nothing_fits: Sandbox::new(), "resolve --gpu 3.0 --python 3.9 --platform linux";
    resolve_for_conda: Sandbox::new(), "resolve torch torchvision --gpu K80 --python 3.9 --platform windows --format conda";
    resolve_for_pyproject: Sandbox::new(), "resolve torch torchvision --gpu V100 --driver 470 --python 3.12 --platform linux --format pyproject";
    resolve_old_variant: Sandbox::new(), "resolve 'torch<2' torchaudio --gpu 3090 --python 3.9 --platform linux --format uv";
    explain_no_kernel_image: text(K40_POST), "explain post.txt";
    explain_whatever_pip_s_settings: with_file(text(K40_POST), "home/.config/pip/pip.conf", "[global\n="), "explain post.txt";
    explain_cpu_only: text("RTX 3060 on Windows 11, Python 3.12\nTorch not compiled with CUDA enabled"), "explain post.txt";
    explain_old_driver: text("RTX 3090, driver 470.82, torch 2.8.0\nCUDA driver version is insufficient"), "explain post.txt";
    explain_host_compiler: text("error: unsupported GNU version! gcc versions later than 11 are not"), "explain post.txt";
    fleet_of_three_kinds: cluster(), "fleet torch==2.8.0 --python 3.11 --machine nodes";
    diff_of_releases: Sandbox::new(), "diff torch==2.7.1 torch==2.8.0 --python 3.12 --platform linux --gpu 1080ti --gpu 5090";
    flags_for_two_gpus: Sandbox::new(), "flags --gpu K40 --gpu 3090 --cuda 11.8 --shell cmd";
    retarget_plan_refused: Sandbox::new(), "retarget @cu12-86.so --gpu 1080ti --plan";
    build_plan_refused: Sandbox::new(), "build torch==2.8.0 --gpu K40 --plan";
}
