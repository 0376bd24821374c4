//! Apptainer's images, written here byte by byte. tools/e2e/test-images.sh has Apptainer itself make them.

use std::io::Cursor;

use backhand::{FilesystemWriter, NodeHeader};
use proptest::prelude::*;

use crate::support::{Package, Sandbox, seeded};

const TABLE: usize = 128;
const DATA: usize = 1024;

/// torch 2.5.0 is on the PYTHONPATH that the image sets, and hides 2.4.0.
fn files() -> Vec<(String, Vec<u8>)> {
    let mut files = vec![(
        ".singularity.d/env/90-environment.sh".to_owned(),
        b"export APP=/app\nexport PYTHONPATH=\"${PYTHONPATH:-\"$APP/lib\"}\"\nexport NVIDIA_REQUIRE_CUDA=\"cuda>=99.0\"\n".to_vec(),
    )];
    for (folder, package) in [
        (
            "usr/local/lib/python3.10/site-packages",
            Package::torch("2.4.0", "'11.8'", "cu11-37-70-lz4.so"),
        ),
        ("app/lib", Package::torch("2.5.0", "'12.4'", "cu12-86.so")),
    ] {
        files.extend(
            package
                .all_files()
                .into_iter()
                .map(|(path, bytes)| (format!("{folder}/{path}"), bytes)),
        );
    }
    files
}

fn squashfs() -> Vec<u8> {
    let mut writer = FilesystemWriter::default();
    let header = NodeHeader::new(0o755, 0, 0, 0);
    for (path, bytes) in files() {
        writer
            .push_dir_all(path.rsplit_once('/').unwrap().0, header)
            .unwrap();
        writer.push_file(Cursor::new(bytes), path, header).unwrap();
    }
    let mut image = Cursor::new(Vec::new());
    writer.write(&mut image).unwrap();
    image.into_inner()
}

/// `system` is the kind of file system in its one partition.
fn sif(system: u32) -> Vec<u8> {
    let files = squashfs();
    let mut image = vec![0; DATA];
    for (at, bytes) in [
        (0, &b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0"[..]),
        (88, &1u64.to_le_bytes()),
        (96, &(TABLE as u64).to_le_bytes()),
        (TABLE, &[4, 0x40, 0, 0, 1]),
        (TABLE + 17, &(DATA as u64).to_le_bytes()),
        (TABLE + 25, &(files.len() as u64).to_le_bytes()),
        (TABLE + 201, &system.to_le_bytes()),
        (TABLE + 205, b"\x02\0\0\x0002"),
    ] {
        image[at..at + bytes.len()].copy_from_slice(bytes);
    }
    [image, files].concat()
}

#[test]
fn every_form_gives_the_answer_that_its_variables_lead_to() {
    let sandbox = Sandbox::new();
    sandbox.write("image.sif", sif(1));
    sandbox.write("image.sqsh", squashfs());
    for (path, bytes) in files() {
        sandbox.write(&format!("folder/{path}"), bytes);
    }
    for target in ["image.sif", "image.sqsh", "folder"] {
        let report = sandbox.json(&format!("check {target} --offline --gpu A10 --gpu V100"));
        let package = &report["packages"][0];
        assert_eq!(
            [
                &package["version"],
                &package["results"][0]["verdict"],
                &package["results"][1]["verdict"]
            ],
            ["2.5.0", "runs", "fails"],
            "{target}"
        );
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("secret.sif", sif(5));
    sandbox.write("cut.sif", &sif(1)[..DATA + 500]);
    sandbox.write("page.sif", "<html>".repeat(100));
    sandbox.assert_error("secret.sif --gpu T4", &["secret.sif", "encrypted"]);
    sandbox.assert_error("cut.sif --gpu T4", &["cut.sif", "cut short"]);
    sandbox.assert_error("page.sif --gpu T4", &["page.sif", "damaged"]);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_damaged_image_gives_an_answer_or_an_error(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..3), 1..4),
    ) {
        let mut image = sif(1);
        let len = image.len();
        for (place, byte, part) in changes {
            // The headers and the tables are small, and would seldom be hit.
            let range = [0..400, DATA..DATA + 96, DATA..len][part as usize].clone();
            image[range.start + place.index(range.len())] = byte;
        }
        let sandbox = Sandbox::new();
        sandbox.write("image.sif", image);
        let outcome = sandbox.run("image.sif --offline --gpu V100");
        prop_assert!((0..=3).contains(&outcome.code) && !outcome.stderr.contains("panic"), "{}", outcome.stderr);
        prop_assert!(outcome.code != 2 || outcome.stderr.contains("image.sif"), "{}", outcome.stderr);
    }
}
