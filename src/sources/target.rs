//! What a command-line word names.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use kernelfit_fatbin::ReadAt;

use super::bundle::{self, Bundle};
use super::conda::{self, CondaPackage};
use super::env::Environment;
use super::http::parse_location;
use super::image::{Image, registry};
use super::remote::Link;
use super::wheel::Wheel;
use super::zip::LocalFile;
use crate::error::{Context, Error, Result};
use crate::model::requirement::{self, Requirement};
use crate::model::wheel_name::is_conda_name;
use crate::project::manifest::is_manifest_name;
use crate::{Options, files};

pub(crate) enum Target {
    File(PathBuf),
    Archive(PathBuf),
    Folder(PathBuf),
    Environment(Environment),
    Address(Link),
    Requirements(Vec<Requirement>),
    Manifest(PathBuf),
    Image(Image),
}

pub(super) fn is_archive_name(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".whl") || is_conda_name(name)
}

fn head_of(file: &File) -> std::io::Result<Vec<u8>> {
    let mut head = vec![0; file.size()?.min(bundle::HEAD_LEN) as usize];
    file.read_exact_at(&mut head, 0).map(|()| head)
}

/// A wheel or conda package, told apart by content.
pub(crate) fn archive_bundle<'a>(label: String, file: File) -> Result<Bundle<'a>> {
    if !conda::is_bzip2(&head_of(&file).about(&label)?) {
        let blob = file.try_clone().and_then(LocalFile::new).about(&label)?;
        let wheel = Wheel::open(label.clone(), Box::new(blob))?;
        if !wheel.is_conda_package() {
            return Ok(Bundle::Wheel(wheel));
        }
    }
    CondaPackage::open(label, file).map(Bundle::Conda)
}

impl Target {
    /// No word means the active environment. Requirements that follow each other are installed together.
    pub fn parse_all(words: &[impl AsRef<OsStr>], options: &Options) -> Result<Vec<Self>> {
        let mut targets = Vec::new();
        for word in words {
            match (Self::parse(word.as_ref())?, targets.last_mut()) {
                (Self::Requirements(more), Some(Self::Requirements(earlier)))
                    if !earlier
                        .iter()
                        .any(|other| more.iter().any(|new| new.name == other.name)) =>
                {
                    earlier.extend(more)
                }
                (target, _) => targets.push(target),
            }
        }
        if targets.is_empty() {
            targets.push(Self::Environment(Environment::active(options)?));
        }
        Ok(targets)
    }

    pub fn parse(word: &OsStr) -> Result<Self> {
        let path = Path::new(word);
        let text = word.to_string_lossy();
        if text == "-" {
            return Ok(Self::Image(Image::Piped));
        }
        if let Some(reference) = text.strip_prefix(registry::SCHEME) {
            return Ok(Self::Image(Image::Registry(registry::Reference::parse(
                reference,
            )?)));
        }
        if text
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic()))
        {
            let url = parse_location(&text)?;
            return match super::http::local_path(&url) {
                Some(path) => Self::at(&path),
                None => Ok(Self::Address(Link::new(url))),
            };
        }
        let suffixes = [
            ".txt", ".toml", ".lock", ".json", ".ptx", ".exe", ".zip", ".gz", ".tar", ".sif", ".a",
            ".o",
        ];
        let named_like_file = is_archive_name(&text)
            || bundle::is_named_like_code(&text)
            || suffixes.iter().any(|suffix| text.ends_with(suffix));
        if path.exists() || !text.contains('@') && (named_like_file || text.contains(['/', '\\'])) {
            return Self::at(path);
        }
        requirement::parse(&text).map(|requirement| Self::Requirements(vec![requirement]))
    }

    fn at(path: &Path) -> Result<Self> {
        let metadata = path.metadata().about(path.display())?;
        if let Some(image) = (metadata.is_dir() || metadata.is_file())
            .then(|| Image::at(path))
            .flatten()
        {
            return Ok(Self::Image(image));
        }
        if metadata.is_dir() {
            return Ok(Environment::in_folder(path)
                .map_or_else(|| Self::Folder(path.to_owned()), Self::Environment));
        }
        if !metadata.is_file() {
            return Err(Error::new(format!(
                "{}: not a regular file",
                path.display()
            )));
        }
        let name = files::name_of(path);
        if let Some(environment) = name
            .starts_with("python")
            .then(|| Environment::of_interpreter(path))
            .flatten()
        {
            return Ok(Self::Environment(environment));
        }
        let head = File::open(path)
            .and_then(|file| head_of(&file))
            .about(path.display())?;
        match kernelfit_fatbin::sniff(&head) {
            Some(_) => Ok(Self::File(path.to_owned())),
            None if head.starts_with(b"PK") || conda::is_bzip2(&head) || is_archive_name(&name) => {
                Ok(Self::Archive(path.to_owned()))
            }
            None if is_manifest_name(&name) => Ok(Self::Manifest(path.to_owned())),
            None if head.is_empty() => {
                Err(Error::new(format!("{}: the file is empty", path.display())))
            }
            None => {
                let hint = "lists of packages are read from requirements.txt, uv.lock and pylock.toml, and \
                            error messages by `kernelfit explain`";
                Err(Error::new(format!(
                    "{}: {}",
                    path.display(),
                    kernelfit_fatbin::Error::Unrecognised
                ))
                .with_hint(hint))
            }
        }
    }
}
