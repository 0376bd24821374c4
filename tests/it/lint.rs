#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use crate::support::Sandbox;

#[test]
#[cfg(unix)]
fn findings_point_at_the_line_and_fix_settles_them() {
    let sandbox = Sandbox::new();
    sandbox.script("project/make", "cd src\nnvcc -c a.cu -arch=sm_52");
    sandbox.write(
        "project/lib/Makefile",
        "all:\r\n\tnvcc -gencode arch=compute_30,code=sm_30 a.cu\r\n",
    );
    sandbox.write("project/README.md", "nvcc -arch=sm_20");
    sandbox.write("project/.venv/pyvenv.cfg", "");
    sandbox.write("project/.venv/setup.py", "['-arch=sm_20']");
    let lint = "lint project --gpu K40 --cuda 11.8";

    let report = sandbox.json(lint);
    let places = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| {
            format!(
                "{}:{} {}",
                finding["path"], finding["line"], finding["code"]
            )
            .replace('"', "")
        });
    assert_eq!(
        places.collect::<Vec<_>>(),
        [
            "project/lib/Makefile:2 toolkit-lacks-arch",
            "project/make:3 arch-missing"
        ]
    );

    let diff = sandbox.run(&format!("{lint} --diff"));
    assert_eq!(diff.code, 1);
    assert!(
        diff.stdout.contains("--- a/lib/Makefile\n")
            && diff
                .stdout
                .contains("+\tnvcc -gencode arch=compute_35,code=sm_35 a.cu\r\n")
    );
    assert!(sandbox.read("project/lib/Makefile").contains("sm_30"));

    assert_eq!(sandbox.run(&format!("{lint} --fix")).code, 0);
    assert_eq!(
        sandbox.read("project/lib/Makefile"),
        "all:\r\n\tnvcc -gencode arch=compute_35,code=sm_35 a.cu\r\n"
    );
    assert_eq!(
        sandbox
            .path("project/make")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o755
    );
    assert_eq!(
        sandbox.json(&format!("{lint} --fix"))["edits"],
        serde_json::json!([])
    );
    assert_eq!(sandbox.run(lint).code, 0);
}

#[test]
fn nothing_is_edited_for_a_toolkit_that_cannot_serve() {
    let sandbox = Sandbox::new();
    sandbox.write("project/make.sh", "nvcc -arch=sm_35 \x1b[31m a.cu\n");
    let outcome = sandbox.run("lint project --gpu K40 --cuda 12.4 --fix");
    assert_eq!(outcome.code, 1);
    assert!(
        outcome.stdout.contains("CUDA 11.8 or older") && outcome.stdout.contains("\\u{1b}[31m"),
        "{}",
        outcome.stdout
    );
    assert!(sandbox.read("project/make.sh").contains("sm_35"));
    assert_eq!(sandbox.run("lint project --cuda 12.4").code, 1);
    sandbox.write(
        "image/Dockerfile",
        "FROM nvidia/cuda:10.2-devel\nENV TORCH_CUDA_ARCH_LIST=6.1\n",
    );
    assert!(
        sandbox
            .run("lint image --gpu 3090 --fix")
            .stdout
            .contains("CUDA 10.2 cannot compile")
            && !sandbox.read("image/Dockerfile").contains("8.6")
    );
    sandbox.assert_error("lint project", &["no NVIDIA GPU"]);
    sandbox.assert_error("lint nowhere --gpu K40", &["nowhere"]);
}

#[test]
fn a_list_that_hardly_a_toolkit_for_the_gpu_accepts_is_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "setup.py",
        "os.environ['TORCH_CUDA_ARCH_LIST'] = '3.7+PTX;5.0;7.5'\n",
    );
    for (flags, code, phrase) in [
        ("--gpu H100", 3, "only CUDA 11.8"),
        ("--gpu 5090", 3, "No toolkit that knows"),
        ("--gpu H100 --cuda 11.8", 0, "only PTX"),
        ("--gpu H100 --cuda 12.4", 1, "rejects sm_37"),
        ("--gpu T4", 0, "No hard-coded target fails"),
    ] {
        let outcome = sandbox.run(&format!("lint {flags}"));
        assert!(
            outcome.code == code && outcome.stdout.contains(phrase),
            "{flags}: {}",
            outcome.stdout
        );
    }
}

#[test]
fn a_folder_without_build_files_is_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("project/CMakePresets.json", "{}");
    sandbox.write("project/make.sh", "# Builds it\rnvcc -arch=sm_86 a.cu\r");
    let outcome = sandbox.run("lint project --gpu T4");
    assert!(
        outcome.code == 3 && outcome.stdout.contains("carriage returns"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn an_image_s_toolkit_is_read_in_every_spelling() {
    let sandbox = Sandbox::new();
    for from in [
        "FROM nvidia/cuda:12.4.0-devel AS cuda-base",
        "from\t--platform=linux/amd64 nvidia/cuda:12.4.0-devel",
    ] {
        sandbox.write(
            "Dockerfile",
            format!("{from}\nENV TORCH_CUDA_ARCH_LIST=7.5\n"),
        );
        assert_eq!(
            sandbox.json("lint --gpu K40")["findings"][0]["code"],
            "toolkit-lacks-arch",
            "{from}"
        );
    }
}

#[test]
fn every_list_of_a_long_file_is_mended() {
    let sandbox = Sandbox::new();
    sandbox.write("all.sh", "nvcc -arch=sm_35 a.cu\n".repeat(700));
    assert_eq!(sandbox.run("lint --gpu 3090 --cuda 12.4 --fix").code, 0);
    assert_eq!(
        sandbox.read("all.sh"),
        "nvcc -arch=sm_86 a.cu\n".repeat(700)
    );
}

#[test]
#[cfg(unix)]
fn what_was_not_read_is_never_a_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("project/make.sh", "nvcc -arch=sm_75 a.cu\n");
    assert_eq!(sandbox.run("lint project --gpu T4").code, 0);
    std::os::unix::fs::symlink("gone", sandbox.path("project/Makefile")).unwrap();
    let outcome = sandbox.run("lint project --gpu T4");
    assert!(
        outcome.code == 3 && !outcome.stdout.contains('✓'),
        "{}",
        outcome.stdout
    );

    // A link out of the project is read, and not edited.
    sandbox.write("project/gone", "F = -arch=sm_86\n");
    assert_eq!(sandbox.run("lint project --gpu T4 --fix").code, 1);
    assert_eq!(sandbox.read("project/gone"), "F = -arch=sm_86\n");

    let presets =
        r#"{"configurePresets": [{"cacheVariables": {"CMAKE_CUDA_ARCHITECTURES": "80;90"}}]}"#;
    sandbox.write("presets/CMakePresets.json", presets);
    assert_eq!(sandbox.run("lint presets --gpu T4 --fix").code, 3);
    assert_eq!(sandbox.read("presets/CMakePresets.json"), presets);
}

#[test]
#[cfg(unix)]
fn an_edited_file_keeps_its_owner_and_its_other_names() {
    use std::os::unix::fs::MetadataExt;
    let sandbox = Sandbox::new();
    for name in ["linked.sh", "single.sh"] {
        sandbox.write(
            name,
            "nvcc -gencode arch=compute_30,code=sm_30 -arch=sm_75\n",
        );
        // Only root can give a file away. For anyone else the owner is compared all the same.
        let _ = std::os::unix::fs::chown(sandbox.path(name), Some(1234), Some(1234));
    }
    std::fs::hard_link(sandbox.path("linked.sh"), sandbox.path("twin.sh")).unwrap();
    let owner = |name| {
        sandbox
            .path(name)
            .metadata()
            .map(|data| (data.uid(), data.gid(), data.nlink()))
            .unwrap()
    };
    let before = [owner("linked.sh"), owner("single.sh")];
    assert_eq!(sandbox.run("lint --gpu T4 --cuda 12.4 --fix").code, 0);
    assert_eq!([owner("linked.sh"), owner("single.sh")], before);
    for name in ["linked.sh", "twin.sh", "single.sh"] {
        assert_eq!(sandbox.read(name), "nvcc -arch=sm_75\n");
    }
}

#[test]
fn a_file_that_does_not_decode_whole_is_reported_and_never_written() {
    let sandbox = Sandbox::new();
    let units = "\u{feff}nvcc -arch=sm_86 a.cu\n# "
        .encode_utf16()
        .chain([0xd800]);
    let file: Vec<_> = units.flat_map(u16::to_le_bytes).collect();
    sandbox.write("a.sh", &file);
    let lint = sandbox.json("lint a.sh --gpu K40 --cuda 11.8 --fix");
    assert_eq!(
        (
            &lint["findings"][0]["code"],
            &lint["findings"][0]["fixable"]
        ),
        (&"arch-missing".into(), &false.into())
    );
    assert_eq!(std::fs::read(sandbox.path("a.sh")).unwrap(), file);
}
