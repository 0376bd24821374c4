//! Unpacks a source distribution, and nothing of it outside its folder.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::files;
use crate::sources::bundle;
use crate::sources::limits::{Budget, each_in_tar};
use crate::sources::zip::{self, LocalFile};

/// PyTorch's source with all its submodules is under 3 GB.
const MAX_UNPACKED_LEN: u64 = 8 << 30;

pub(super) fn unpack(archive: &Path, folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let file = File::open(archive)?;
    let head = bundle::read_head(File::open(archive)?)?;
    let budget = Budget::new(file.metadata()?.len(), MAX_UNPACKED_LEN);
    let reader: Box<dyn Read> = match head[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        [b'P', b'K', ..] => return unzip(&LocalFile::new(file)?, &budget, folder),
        _ => return Err(io::Error::other("not a .tar.gz, .tar.bz2 or .zip file")),
    };
    each_in_tar(reader, &budget, |entry| {
        // A read-only folder could not take its files. It is made along with the first of them.
        let is_closed =
            entry.header().entry_type().is_dir() && entry.header().mode()? & 0o700 != 0o700;
        // The tar crate keeps every entry inside the folder, links included. Its message leaves the cause
        // out.
        let with_cause = |error: io::Error| match std::error::Error::source(&error) {
            Some(cause) => io::Error::new(error.kind(), format!("{error}: {cause}")),
            None => error,
        };
        if is_closed {
            Ok(())
        } else {
            entry.unpack_in(folder).map(drop).map_err(with_cause)
        }
    })
}

fn unzip(blob: &LocalFile, budget: &Budget, folder: &Path) -> io::Result<()> {
    let members = zip::members(blob)?;
    members
        .iter()
        .try_for_each(|member| budget.spend(member.len))?;
    members
        .iter()
        .filter(|member| !member.path.ends_with('/'))
        .try_for_each(|member| {
            if !files::stays_inside(&member.path) {
                return Err(io::Error::other(format!(
                    "the path {} leads out of it",
                    member.path
                )));
            }
            let path = folder.join(&member.path);
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            io::copy(&mut member.open(blob)?, &mut File::create(path)?).map(drop)
        })
}
