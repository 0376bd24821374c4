//! `verify` against a stand-in for the driver's library.
#![cfg(target_os = "linux")]

use crate::support::{Package, Sandbox};

fn with_gpu(cc: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.cc("driver.c", "lib/libcuda.so.1", "-shared -fPIC");
    sandbox.set("LD_LIBRARY_PATH", &sandbox.text_path("lib"));
    sandbox.set("CC", cc);
    sandbox
}

fn outcome(sandbox: &Sandbox, target: &str) -> String {
    let result = sandbox.json(&format!("verify {target}"));
    format!(
        "loads {} agrees {} loaded {}",
        result["loads"], result["agrees"], result["files"][0]["loaded"]
    )
}

#[test]
fn a_wheel_fails_before_retargeting_and_loads_after() {
    let sandbox = with_gpu("35");
    sandbox.write(
        "x-1-py3-none-any.whl",
        Package::new("x", "1")
            .code("x.so", "cu11-37-two-files.so")
            .wheel(),
    );
    let before = sandbox.run("verify x-1-py3-none-any.whl");
    assert!(
        before.code == 1
            && before.stdout.contains(
                "2 with sm_37 sm_50 sm_70 compute_50 failed: CUDA_ERROR_NO_BINARY_FOR_GPU (209)"
            ),
        "{}",
        before.stdout
    );
    assert_eq!(
        sandbox.run("retarget x-1-py3-none-any.whl --gpu K40").code,
        0
    );
    assert_eq!(
        outcome(&sandbox, "dist/x-1+sm35-py3-none-any.whl"),
        "loads true agrees true loaded 2"
    );
}

#[test]
fn code_for_other_gpus_may_fail_and_a_surprise_is_reported() {
    let mut sandbox = with_gpu("70");
    assert_eq!(
        outcome(&sandbox, "@cu12-one-file-for-sm80.so"),
        "loads true agrees true loaded 1"
    );
    assert_eq!(
        outcome(&sandbox, "@cu12-one-file-left-out.so"),
        "loads false agrees true loaded 1"
    );
    sandbox.set("TAKES_ALL", "1");
    assert_eq!(
        outcome(&sandbox, "@cu12-86.so"),
        "loads true agrees false loaded 1"
    );
    sandbox.set("REFUSES", "1");
    assert_eq!(
        outcome(&sandbox, "@cu12-ptx52.so"),
        "loads false agrees false loaded 0"
    );
    sandbox.set("CC", "86");
    assert_eq!(
        sandbox.json("verify @cu12-70-rdc.so")["files"][0]["untested"],
        1
    );
    sandbox.assert_error("verify @cpu.so", &["no loadable GPU code"]);
    sandbox.set("CC", "0");
    sandbox.assert_error("verify @cu12-86.so", &["sees no GPU"]);
}

#[test]
fn a_full_gpu_is_not_held_against_the_binary() {
    let mut sandbox = with_gpu("86");
    sandbox.set("IS_FULL", "1");
    sandbox.assert_error("verify @cu12-86.so", &["needs a working GPU"]);
}
