//! Reading text as people save it, and writing without ever leaving half a file.

use std::io::{self, Read, Write};
use std::path::Path;

/// Settings, metadata and snapshots are far smaller. The largest are conda's file lists, at about 20 MB.
pub(crate) const MAX_TEXT_LEN: u64 = 128 << 20;

const TEMPORARY_PREFIX: &str = ".kernelfit-part-";

/// How to read the code units of a text that starts like UTF-16.
pub(crate) fn utf16_order(head: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match head {
        [0xff, 0xfe, ..] | [1..=0x7f, 0] | [1..=0x7f, 0, 1..=0xff, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f] | [0, 1..=0x7f, 0, 1..=0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// Decodes UTF-8, UTF-16 or Latin-1, with or without a byte-order mark, and ends every line with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let text = match (utf16_order(bytes), std::str::from_utf8(bytes)) {
        (Some(unit), _) => {
            String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
        }
        (None, Ok(text)) => text.to_owned(),
        (None, Err(_)) => bytes.iter().map(|&byte| char::from(byte)).collect(),
    };
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() }
}

pub(crate) fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_TEXT_LEN + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_LEN {
        Err(io::Error::other("past a size limit: more than 128 MiB of text"))
    } else {
        Ok(bytes)
    }
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode(&read_limited(std::fs::File::open(path)?)?))
}

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Renaming over /dev/stdout or a link would replace it.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, bytes);
    }
    let mut file = temporary_beside(path)?;
    file.write_all(bytes)?;
    keep_as(file, path)
}

/// A file that is removed unless [`keep_as`] gives it its name.
pub(crate) fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = builder.tempfile_in(folder)?;
    // The lock tells it from the leftover of a killed run.
    let _ = file.as_file().try_lock();
    Ok(file)
}

/// A file that it replaces passes its permissions on.
pub(crate) fn keep_as(file: tempfile::NamedTempFile, path: &Path) -> io::Result<()> {
    if let Ok(replaced) = path.metadata() {
        file.as_file().set_permissions(replaced.permissions())?;
    }
    file.persist(path)?;
    Ok(())
}

/// Removes the temporary files that killed runs left in a folder.
pub(crate) fn sweep(folder: &Path) {
    for path in children(folder).iter().filter(|path| name_of(path).starts_with(TEMPORARY_PREFIX)) {
        let is_abandoned =
            |file: std::fs::File| file.try_lock().is_ok() && file.metadata().is_ok_and(|data| data.len() > 0);
        if std::fs::File::open(path).is_ok_and(is_abandoned) {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Waits until no other process holds this file's lock, which lasts as long as the result.
pub(crate) fn lock(path: &Path) -> io::Result<std::fs::File> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let file = std::fs::File::options().read(true).append(true).create(true).open(path)?;
    // Some clusters' file systems have no locks, and one run at a time is still the usual case there.
    let _ = file.lock();
    Ok(file)
}

/// Whether a name from an archive or a state file stays inside the folder that it is joined to.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)))
}

/// The entries of a folder in name order, or none if it cannot be read.
pub(crate) fn children(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
}

/// An environment variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folders in a variable such as `PATH`.
pub(crate) fn folders_in(name: &str) -> Vec<std::path::PathBuf> {
    let Some(value) = std::env::var_os(name) else { return Vec::new() };
    std::env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// Every program of this name on `PATH`, in order.
pub fn programs(name: &str) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    folders_in("PATH").into_iter().map(move |folder| folder.join(&file)).filter(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_same_text(text in "[a-z][a-zé \n]{0,30}") {
            let windows = text.replace('\n', "\r\n");
            let marked = format!("\u{feff}{windows}");
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
            let latin: Vec<u8> = text.chars().map(|c| c as u8).collect();
            for bytes in [marked.as_bytes(), &little, &big, &latin] {
                prop_assert_eq!(&decode(bytes), &text);
            }
        }
    }
}
