//! Damaged and hostile input: a clear error or `unknown`, never `runs`.

use crate::support::{Package, Sandbox, fixture};

fn find(bytes: &[u8], needle: &[u8]) -> usize {
    bytes
        .windows(needle.len())
        .rposition(|window| window == needle)
        .unwrap()
}

const FATBIN_MAGIC: [u8; 4] = [0x50, 0xED, 0x55, 0xBA];

#[test]
fn a_damaged_file_is_an_error_that_names_it() {
    let sandbox = Sandbox::new();
    let whole = fixture("cu12-one-file-left-out.so");
    let last = find(&whole, &FATBIN_MAGIC);
    let changed = |at: usize, bytes: &[u8]| {
        let mut copy = whole.clone();
        copy[at..at + bytes.len()].copy_from_slice(bytes);
        copy
    };
    let last_len = 16 + u64::from_le_bytes(whole[last + 8..last + 16].try_into().unwrap()) as usize;
    for (name, bytes, cause) in [
        ("cut.so", whole[..whole.len() / 2].to_vec(), "truncated"),
        (
            "huge.so",
            changed(last + 8, &[0xff; 8]),
            "runs past its end",
        ),
        ("magic.so", changed(last, b"junk"), "should be a fatbin"),
        (
            "hole.so",
            changed(last, &vec![0; last_len]),
            "registers 2 fatbins and holds 1",
        ),
        ("empty.so", Vec::new(), "empty"),
        ("page.whl", b"<html>Not found</html>".to_vec(), "zip"),
        ("notes.md", b"hello".to_vec(), "not a library"),
    ] {
        sandbox.write(name, bytes);
        sandbox.assert_error(&format!("check {name} --gpu T4"), &[name, cause]);
        sandbox.assert_error(&format!("inspect {name}"), &[name, cause]);
    }
    sandbox.assert_error("missing.whl --gpu T4", &["missing.whl", "os error 2"]);
    assert!(sandbox.json("missing.whl --gpu T4")["error"].is_string());
}

#[test]
fn a_damaged_wheel_never_runs() {
    let sandbox = Sandbox::new();
    let wheel = Package::new("demo", "1")
        .code("demo/a.so", "cu12-86.so")
        .code("demo/b.so", "cu12-86.so")
        .wheel();
    sandbox.write("cut.whl", &wheel[..wheel.len() - 30]);
    sandbox.assert_error("cut.whl --gpu 3090", &["cut.whl", "truncated"]);

    let first_library_ends = find(&wheel[..wheel.len() / 2 + 200], b"demo/b.so") - 60;
    for place in (60..first_library_ends).step_by(211) {
        let mut damaged = wheel.clone();
        damaged[place] ^= 0x55;
        sandbox.write("flipped.whl", damaged);
        assert_eq!(
            sandbox.summary("flipped.whl --gpu 3090"),
            "unknown unreadable-file",
            "byte {place}"
        );
    }
}

#[test]
fn a_member_that_claims_to_inflate_without_end_is_refused() {
    let sandbox = Sandbox::new();
    let mut wheel = Package::new("demo", "1")
        .code("demo/a.so", "cu12-86.so")
        .wheel();
    let size_field = find(&wheel, b"demo/a.so") - 46 + 24;
    wheel[size_field..size_field + 4].copy_from_slice(&0xf000_0000u32.to_le_bytes());
    sandbox.write("bomb.whl", wheel);
    sandbox.assert_error("bomb.whl --gpu 3090", &["bomb.whl", "past a size limit"]);
}

#[test]
#[cfg(unix)]
fn link_loops_and_pipes_in_a_folder_are_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/a.so", fixture("cu12-86.so"));
    std::os::unix::fs::symlink(".", sandbox.path("folder/loop")).unwrap();
    std::os::unix::fs::symlink("a.so", sandbox.path("folder/a.so.1")).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(sandbox.path("folder/pipe"))
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        sandbox.json("inspect folder")["files"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn names_stay_text_in_the_terminal_and_in_commands() {
    let sandbox = Sandbox::new();
    let wheel = Package::new("x$(reboot)\u{1b}]0;title\u{7}", "1")
        .file("a\u{1b}[2J.so", &fixture("cu12-86.so")[..999])
        .wheel();
    sandbox.write("x.whl", wheel);
    let text = sandbox.run("x.whl --gpu 3090").stdout;
    assert!(
        text.contains("a\\u{1b}[2J.so") && !text.contains(['\u{1b}', '\u{7}']),
        "{text}"
    );
    assert!(text.contains(" 'x$(reboot)]0;title==1'\n"), "{text}");
}

#[test]
#[cfg(unix)]
fn a_path_that_is_not_utf_8_still_gives_json() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::new();
    let odd = sandbox
        .path("")
        .join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&odd).unwrap();
    std::fs::write(odd.join("make.sh"), "nvcc -arch=sm_86\n").unwrap();
    let library = crate::support::fixture_path("cu11-37-70-lz4.so");
    for (words, field) in [
        (&["lint", "--gpu", "T4"][..], "/edits/0/path"),
        (&["index", ".", "-o"], "/folder"),
        (
            &["retarget", &library, "--gpu", "K40", "-o"],
            "/retargeted/outputs/0",
        ),
        (&["inspect", &library, "--extract"], "/files/0/extracted/0"),
    ] {
        let output = sandbox
            .command()
            .args(words)
            .arg(&odd)
            .arg("--json")
            .output()
            .unwrap();
        let document: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(
            document
                .pointer(field)
                .unwrap()
                .as_str()
                .unwrap()
                .contains("caf\u{fffd}"),
            "{document}"
        );
    }
}
