//! Writes wheels: a relabelled copy of one, with some members replaced, or a new one from files.

pub(crate) mod install;
mod writer;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use tempfile::NamedTempFile;

pub(crate) use self::writer::Packed;
use self::writer::Writer;
use crate::error::{Context, Error, Result};
use crate::model::known;
use crate::model::wheel_name::WheelName;
pub(crate) use crate::sources::metadata::RECORD_NAME;
use crate::sources::wheel::{Wheel, info_name};

/// The version of the record of what was done. Every later release must still read this one.
pub(crate) const RECORD_VERSION: u32 = 1;

pub(crate) fn name_of(wheel: &Wheel) -> Result<WheelName> {
    WheelName::parse(known::file_name(&wheel.label)).ok_or_else(|| {
        Error::new(format!(
            "{}: not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
            wheel.label
        ))
    })
}

pub(crate) fn with_local(version: &Version, local: &str) -> Version {
    format!("{}+{local}", version.clone().without_local())
        .parse()
        .expect("labels are letters, digits and dots")
}

/// Sets a header of a METADATA or WHEEL file, and leaves every other byte.
fn with_header(text: &[u8], name: &str, value: &str) -> Vec<u8> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let end = lines
        .iter()
        .position(|line| line.trim_ascii().is_empty() && line.len() <= 2)
        .unwrap_or(lines.len());
    let prefix = format!("{name}:");
    let is_it = |line: &&[u8]| {
        line.get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let header = format!("{prefix} {value}\n");
    match lines[..end].iter().position(is_it) {
        Some(place) => lines[place] = header.as_bytes(),
        None => lines.insert(end.min(1), header.as_bytes()),
    }
    lines.concat()
}

/// Writes `wheel` as `name` into a temporary file beside `path`. Members that stay are copied as they are
/// stored.
pub(crate) fn relabel(
    wheel: &Wheel,
    name: &WheelName,
    mut replaced: HashMap<String, Packed>,
    record: &serde_json::Value,
    path: &Path,
) -> Result<NamedTempFile> {
    let mut writer = Writer::new(path, name).about(path.display())?;
    // Installers expect the metadata last.
    let (info, rest): (Vec<_>, Vec<_>) = wheel
        .members
        .iter()
        .partition(|member| info_name(&member.path).is_some());
    for member in rest
        .into_iter()
        .chain(info)
        .filter(|member| !member.path.ends_with('/'))
    {
        let renamed = match member.path.split_once('/') {
            Some((top, rest)) if top.ends_with(".dist-info") => {
                format!("{}.dist-info/{rest}", name.stem())
            }
            Some((top, rest)) if top.ends_with(".data") && top.contains('-') => {
                format!("{}.data/{rest}", name.stem())
            }
            _ => member.path.clone(),
        };
        let edited = |header, value: &str| {
            let text = crate::files::read_limited(member.open(&*wheel.blob)?)?;
            Packed::of_bytes(&with_header(&text, header, value))
        };
        let content = match info_name(&member.path) {
            Some("RECORD" | "RECORD.jws" | "RECORD.p7s" | RECORD_NAME) => continue,
            Some("METADATA") => Some(edited("Version", &name.version.to_string())),
            Some("WHEEL") if !name.build.is_empty() => Some(edited("Build", &name.build)),
            _ => replaced.remove(&member.path).map(Ok),
        };
        let written = match content {
            Some(content) => {
                content.and_then(|content| writer.add(&renamed, member.permissions, content))
            }
            None => writer.copy(&renamed, member, &*wheel.blob),
        };
        written.about(format_args!(
            "copying {} from {} to {}",
            member.path,
            wheel.label,
            path.display()
        ))?;
    }
    writer.finish(record).about(path.display())
}

/// Likewise, a wheel that installs `files` under the environment's prefix, as `bin/tool` or `lib/libx.so`.
pub(crate) fn pack(
    name: &WheelName,
    files: &[(String, PathBuf)],
    record: &serde_json::Value,
    path: &Path,
) -> Result<NamedTempFile> {
    let stem = name.stem();
    let mut writer = Writer::new(path, name).about(path.display())?;
    for (member, source) in files {
        let added = File::open(source).and_then(|file| {
            let permissions = permissions(&file.metadata()?);
            writer.add(
                &format!("{stem}.data/data/{member}"),
                permissions,
                Packed::of(file, tempfile::tempfile()?)?,
            )
        });
        added.about(source.display())?;
    }
    let metadata = format!(
        "Metadata-Version: 2.1\nName: {}\nVersion: {}\n",
        name.name, name.version
    );
    let tag = format!("{}-{}-{}", name.python, name.abi, name.platform);
    let about =
        format!("Wheel-Version: 1.0\nGenerator: kernelfit\nRoot-Is-Purelib: false\nTag: {tag}\n");
    let described = [("METADATA", metadata), ("WHEEL", about)]
        .iter()
        .try_for_each(|(file, text)| writer.add_info(file, text));
    described
        .and_then(|()| writer.finish(record))
        .about(path.display())
}

fn permissions(metadata: &std::fs::Metadata) -> u32 {
    cfg_select! {
        unix => std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()),
        _ => { let _ = metadata; 0o644 }
    }
}

#[cfg(test)]
mod tests {
    use super::with_header;

    #[test]
    fn a_header_is_set_and_the_description_is_left() {
        let text = b"Name: x\r\nversion: 1\r\n\r\nVersion: prose \xe9";
        assert_eq!(
            with_header(text, "Version", "1+a"),
            b"Name: x\r\nVersion: 1+a\n\r\nVersion: prose \xe9"
        );
        assert_eq!(
            with_header(b"Wheel-Version: 1.0\nTag: t", "Build", "1"),
            b"Wheel-Version: 1.0\nBuild: 1\nTag: t"
        );
    }
}
