//! The files of one package, wherever they lie, and their scan into an inventory.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kernelfit_fatbin::{Binary, Error as ScanError, Options as ScanOptions, ReadAt, Sampling};
use rayon::prelude::*;

use super::conda::CondaPackage;
use super::wheel::Wheel;
use crate::error::Result;
use crate::model::inventory::Library;
use crate::model::known;
use crate::model::package::{Damage, Package, Unreadable};

pub(crate) const HEAD_LEN: u64 = 4096;
/// Smaller than the shortest PTX file that defines a kernel.
const MIN_CODE_LEN: u64 = 40;
/// Source files are passed over unopened only below this size.
pub(crate) const LARGE_SOURCE_LEN: u64 = 256 << 10;
const SOURCE_SUFFIXES: [&str; 17] = [
    "py", "pyc", "pyi", "pyx", "pxd", "h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "c", "cc",
    "cpp", "cu", "cmake",
];

/// A package has thousands of source files, and each costs a request or a system call to look into.
pub(crate) fn worth_opening(path: &str, len: Option<u64>) -> bool {
    let is_source = path
        .rsplit_once('.')
        .is_some_and(|(_, suffix)| SOURCE_SUFFIXES.contains(&suffix));
    let floor = if is_source {
        LARGE_SOURCE_LEN
    } else {
        MIN_CODE_LEN
    };
    len.map_or(!is_source, |len| len >= floor) || is_named_like_code(path)
}

pub(crate) fn is_named_like_code(path: &str) -> bool {
    let name = known::file_name(path).to_ascii_lowercase();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    [".so", ".dll", ".pyd", ".cubin", ".fatbin"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

pub(crate) fn is_shared_library(path: &str) -> bool {
    is_named_like_code(path) && !path.ends_with(".cubin") && !path.ends_with(".fatbin")
}

pub(crate) fn read_head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_LEN as usize);
    reader.take(HEAD_LEN).read_to_end(&mut head)?;
    Ok(head)
}

/// Whether a file is of a format that holds GPU code. A library whose start is damaged must not pass for
/// data.
pub(crate) fn recognise(path: &str, head: &[u8]) -> Result<bool, ScanError> {
    // Linker scripts and links stored as text are named like libraries too, and so are those of macOS.
    let is_text = head.len() > 4
        && head
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let is_mach_o = matches!(
        head,
        [0xcf | 0xce, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..]
    );
    // NVIDIA's intermediate code for its linker, which nothing can load as it is.
    let is_lto_ir = head.starts_with(&[0xed, 0x43, 0x4e, 0x7f]);
    match kernelfit_fatbin::sniff(head) {
        None if is_named_like_code(path) && head.starts_with(b"version https://git-lfs") => Err(
            ScanError::Corrupt("it is a Git LFS pointer, not the file itself".into()),
        ),
        None if is_named_like_code(path) && !is_text && !is_mach_o && !is_lto_ir => {
            Err(ScanError::Corrupt(super::file_tree::NOT_A_LIBRARY.into()))
        }
        format => Ok(format.is_some()),
    }
}

/// The bytes of one recognised file.
pub(crate) enum Content<'a> {
    File(File),
    Stream {
        open: &'a dyn Fn() -> io::Result<Box<dyn Read + 'a>>,
        len: u64,
    },
}

impl Content<'_> {
    pub fn scan(&self, options: ScanOptions) -> Result<Binary, ScanError> {
        match self {
            Self::File(file) => kernelfit_fatbin::scan(file, options),
            Self::Stream { open, len } => kernelfit_fatbin::scan_stream(open, *len, options),
        }
    }

    /// Unpacks a stream into a temporary file, for work that reads images after the scan.
    pub fn seekable(self) -> io::Result<impl ReadAt + Sync + use<>> {
        match self {
            Self::File(file) => Ok(file),
            Self::Stream { open, .. } => spool(open()?),
        }
    }
}

pub(crate) fn spool(mut reader: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut reader, &mut file)?;
    Ok(file)
}

/// Called with the path and content of each file that can hold GPU code.
pub(crate) type Visitor<'v, T> = dyn Fn(&str, Content) -> Result<T, ScanError> + Sync + 'v;
pub(crate) type Visited<T> = Vec<(String, Result<T, ScanError>)>;

#[allow(clippy::large_enum_variant, reason = "few exist at a time")]
pub(crate) enum Bundle<'a> {
    /// Files on disk, each under its path within the package.
    Files {
        package: Package,
        files: Vec<(String, PathBuf)>,
    },
    Wheel(Wheel<'a>),
    Conda(CondaPackage),
}

impl Bundle<'_> {
    /// Returns what the package says about itself, and what `visitor` made of each file.
    pub fn visit<T: Send>(&self, visitor: &Visitor<T>) -> Result<(Package, Visited<T>)> {
        match self {
            Self::Files { package, files } => {
                let visit = |(name, path): &(String, PathBuf)| {
                    Some((name.clone(), visit_file(name, path, visitor).transpose()?))
                };
                Ok((
                    package.clone(),
                    files
                        .par_iter()
                        .with_max_len(16)
                        .filter_map(visit)
                        .collect(),
                ))
            }
            Self::Wheel(wheel) => Ok((wheel.describe()?, wheel.visit(visitor)?)),
            Self::Conda(conda) => conda.visit(visitor),
        }
    }

    /// With `count_kernels`, one image of every fatbin is unpacked.
    pub fn inventory(&self, count_kernels: bool) -> Result<Package> {
        let (mut package, files) =
            self.visit(&|path, content| scan(path, &content, count_kernels))?;
        for (path, scanned) in files {
            match scanned {
                Ok((native, library)) => {
                    package.native |= native;
                    package.libraries.extend(library);
                }
                Err(cause) => package.unreadable.push(unreadable(path, &cause)),
            }
        }
        package.libraries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(package)
    }
}

/// A file whose scan has failed.
pub(crate) fn unreadable(path: String, error: &ScanError) -> Unreadable {
    let damage = match error {
        ScanError::Corrupt(_) => Damage::Corrupt,
        ScanError::TooLarge(_) => Damage::TooLarge,
        ScanError::Io(error) => match error.kind() {
            io::ErrorKind::InvalidData => Damage::Corrupt,
            io::ErrorKind::FileTooLarge => Damage::TooLarge,
            io::ErrorKind::NotFound => Damage::Missing,
            io::ErrorKind::PermissionDenied => Damage::Denied,
            io::ErrorKind::NotSeekable => Damage::NeedsSecondPass,
            _ => Damage::Other,
        },
        _ => Damage::Other,
    };
    Unreadable {
        path,
        cause: error.to_string(),
        damage,
    }
}

/// Whether a file has compiled host code, and what it has to do with CUDA.
pub(crate) type Scanned = (bool, Option<Library>);

pub(crate) fn scan(
    path: &str,
    content: &Content,
    count_kernels: bool,
) -> Result<Scanned, ScanError> {
    let mut options = ScanOptions::default();
    options.sampling = if count_kernels {
        Sampling::All
    } else {
        Sampling::EachSet
    };
    let binary = content.scan(options)?;
    Ok((
        binary.cpu.is_some(),
        Library::of(path, &binary, count_kernels),
    ))
}

fn visit_file<T>(name: &str, path: &Path, visitor: &Visitor<T>) -> Result<Option<T>, ScanError> {
    // Opening a named pipe would wait for ever.
    let opened = path
        .metadata()
        .and_then(|metadata| metadata.is_file().then(|| File::open(path)).transpose());
    let file = match opened {
        Ok(Some(file)) => file,
        Err(error) if is_named_like_code(name) => return Err(error.into()),
        Err(error) => {
            log::debug!(
                "{} is passed over: it is not named like a library, and {error}",
                path.display()
            );
            return Ok(None);
        }
        Ok(None) => return Ok(None),
    };
    recognise(name, &read_head(&file)?)?
        .then(|| visitor(name, Content::File(file)))
        .transpose()
}
