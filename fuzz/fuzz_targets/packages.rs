//! What archives and environments hold. The files are packed here, so that no checksum stops a changed one.
#![no_main]

use std::io::Write;

use kernelfit::internal;
use kernelfit_fuzz::{lay_out, members};
use serde_json::json;
use sha2::{Digest, Sha256};

type Files<'a> = [(&'a str, &'a [u8])];

const WHEEL: &str = "input/demo-1-py3-none-any.whl";

fn zip(files: &Files) -> Option<Vec<u8>> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in files {
        let (mut entry, config) = archive.new_file(*name).start().ok()?;
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).ok()?;
        let (_, descriptor) = writer.finish().ok()?;
        entry.finish(descriptor).ok()?;
    }
    archive.finish().ok()
}

/// A file that starts with `>` is a symbolic link, and one that starts with `=` a hard link.
fn tar(files: &Files) -> Option<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header
            .as_old_mut()
            .name
            .get_mut(..name.len())?
            .copy_from_slice(name.as_bytes());
        let content = match bytes {
            [kind @ (b'>' | b'='), target @ ..] => {
                header.set_entry_type(if *kind == b'>' {
                    tar::EntryType::Symlink
                } else {
                    tar::EntryType::Link
                });
                header.set_link_name_literal(target).ok()?;
                &[][..]
            }
            _ => bytes,
        };
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).ok()?;
    }
    archive.into_inner().ok()
}

/// Two layers. The first file holds the image's variables.
fn image(files: &Files) -> Option<Vec<u8>> {
    let variables = String::from_utf8_lossy(files.first()?.1);
    let (lower, upper) = files.split_at(files.len() * 2 / 3);
    let layers = [tar(lower)?, tar(upper)?];
    let digests = layers.each_ref().map(|layer| {
        Sha256::digest(layer)
            .iter()
            .fold("sha256:".to_owned(), |text, byte| {
                format!("{text}{byte:02x}")
            })
    });
    let config = json!({"rootfs": {"diff_ids": digests}, "config": {"Env": variables.lines().collect::<Vec<_>>()}});
    let manifest = br#"[{"Config": "c.json", "Layers": ["0.tar", "1.tar"]}]"#;
    let config = config.to_string();
    tar(&[
        ("0.tar", &layers[0]),
        ("1.tar", &layers[1]),
        ("c.json", config.as_bytes()),
        ("manifest.json", manifest),
    ])
}

fn run(files: &Files) -> Option<()> {
    match files.split_first()? {
        (("wheel", _), files) => {
            let scratch = lay_out(&[(&WHEEL["input/".len()..], &zip(files)?)]);
            scratch.check(WHEEL);
            let (machines, options) = (&scratch.machines[..1], &scratch.options);
            let _ = kernelfit::inspect(&[WHEEL], machines, options, &Default::default());
            let plan =
                internal::plan_retarget(WHEEL.as_ref(), machines, options, &Default::default())
                    .ok()?;
            plan.run("input/out".as_ref(), options).ok()?;
        }
        (("conda", _), files) => {
            let packed = zstd::bulk::compress(&tar(files)?, 1).ok()?;
            lay_out(&[("a.conda", &zip(&[("pkg-a.tar.zst", &packed)])?)]).check("input/a.conda");
        }
        (("image", _), _) => lay_out(&[("a.tar", &image(files)?)]).check("input/a.tar"),
        (_, files) => lay_out(files).check("input"),
    }
    None
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    run(&members(data));
});
