//! Conda packages: `.conda` (a zip of two zstd tar files) and `.tar.bz2`.

use std::fs::File;
use std::io::{self, BufReader, Read};

use serde::Deserialize;

use super::bundle::{self, Content, Visited, Visitor};
use super::limits::{Budget, MAX_TOTAL_LEN, each_in_tar};
use super::metadata;
use super::zip::{self, Blob, LocalFile};
use crate::error::{Context, Error, Result};
use crate::model::address::without_secrets;
use crate::model::known;
use crate::model::package::Package;
use crate::model::requirement::Dependency;
use crate::{Channel, files};

/// A package's `info/index.json`, and its record in an environment's `conda-meta`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub name: String,
    pub version: String,
    pub depends: Vec<Dependency>,
    pub files: Vec<String>,
    /// A name, or an address that may end in the platform.
    channel: Option<String>,
    subdir: Option<String>,
}

impl Record {
    /// Its channel, as `-c` takes it. The well-known ones go by name, which conda's settings lead to any mirror.
    pub fn channel(&self) -> Option<String> {
        let whole = self.channel.as_deref()?.trim_end_matches('/');
        let platform = format!("/{}", self.subdir.as_deref().unwrap_or("noarch"));
        let address = whole.strip_suffix(&platform).unwrap_or(whole);
        let name = address.rsplit('/').next().unwrap_or(address);
        if Channel::of_conda(name).is_some() {
            return Some(name.to_owned());
        }
        if address.ends_with("pkgs/main") {
            return Some("defaults".to_owned());
        }
        (!address.starts_with(['<', '-']) && !address.is_empty()).then(|| without_secrets(address))
    }

    /// Its libraries outside site-packages.
    pub fn libraries(&self) -> impl Iterator<Item = &String> {
        self.files.iter().filter(|file| {
            bundle::is_named_like_code(file)
                && !file.contains("site-packages")
                && !file.contains("/stubs/")
        })
    }

    /// conda may split the libraries of `NAME` off into `libNAME`.
    pub fn is_part_of(&self, package: &Package) -> bool {
        let name = known::canonical(self.name.strip_prefix("lib").unwrap_or(&self.name));
        // RAPIDS writes 25.08.00 here and 25.8.0 there.
        let release = |version: &str| {
            version
                .parse::<pep440_rs::Version>()
                .ok()
                .map(|version| version.release().to_vec())
        };
        let is_same = |version: &String| {
            version.starts_with(&self.version)
                || release(version).is_some_and(|own| Some(own) == release(&self.version))
        };
        package.is(&name) && package.version.as_ref().is_none_or(is_same)
    }

    /// The libraries that count where it is no part of a Python package: NVIDIA's, and those of a CUDA
    /// program.
    pub fn own_libraries(&self) -> impl Iterator<Item = &String> {
        let is_cuda = |need: &Dependency| {
            ["__cuda", "cuda-version", "cuda-cudart", "cudatoolkit"].contains(&need.name())
        };
        let is_toolkit = ["cuda", "nsight", "libnvvm"]
            .iter()
            .any(|start| self.name.starts_with(start))
            || self.libraries().any(|name| known::vendor(name).is_some());
        let is_program = !is_toolkit && self.depends.iter().any(is_cuda);
        self.libraries()
            .filter(move |name| is_program || known::vendor(name).is_some())
    }

    pub fn package(&self) -> Package {
        let name = self.name.clone();
        let version = Some(self.version.clone());
        Package {
            name,
            version,
            published: true,
            requires: self.depends.clone(),
            conda_channel: self.channel(),
            ..Package::default()
        }
    }
}

pub(crate) fn is_bzip2(head: &[u8]) -> bool {
    matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', ..])
}

pub(crate) struct CondaPackage {
    label: String,
    file: LocalFile,
}

struct Contents<T> {
    record: Option<Record>,
    version_file: String,
    visited: Visited<T>,
}

impl CondaPackage {
    pub fn open(label: String, file: File) -> Result<Self> {
        Ok(Self {
            file: LocalFile::new(file).about(&label)?,
            label,
        })
    }

    pub fn visit<T: Send>(&self, visitor: &Visitor<T>) -> Result<(Package, Visited<T>)> {
        let mut contents = Contents {
            record: None,
            version_file: String::new(),
            visited: Vec::new(),
        };
        self.read(visitor, &mut contents).about(&self.label)?;
        let Some(record) = contents.record else {
            return Err(Error::new(format!(
                "{}: not a conda package: it has no info/index.json",
                self.label
            )));
        };
        let mut package = record.package();
        if metadata::version_file(&package).is_some() {
            metadata::apply_version_file(&mut package, &contents.version_file);
            package.version = Some(record.version);
        }
        Ok((package, contents.visited))
    }

    fn read<T>(&self, visitor: &Visitor<T>, contents: &mut Contents<T>) -> io::Result<()> {
        let whole = || self.file.open(0..self.file.len());
        let budget = Budget::new(self.file.len(), MAX_TOTAL_LEN);
        if is_bzip2(&bundle::read_head(whole()?)?) {
            return read_tar(
                bzip2::bufread::MultiBzDecoder::new(BufReader::new(whole()?)),
                &budget,
                visitor,
                contents,
            );
        }
        for member in zip::members(&self.file)?
            .iter()
            .filter(|member| member.path.ends_with(".tar.zst"))
        {
            read_tar(
                zstd::Decoder::new(member.open(&self.file)?)?,
                &budget,
                visitor,
                contents,
            )?;
        }
        Ok(())
    }
}

fn read_tar<T>(
    reader: impl Read,
    budget: &Budget,
    visitor: &Visitor<T>,
    contents: &mut Contents<T>,
) -> io::Result<()> {
    each_in_tar(reader, budget, |entry| {
        let path = String::from_utf8_lossy(&entry.path_bytes())
            .trim_start_matches("./")
            .to_owned();
        if path == "info/index.json" {
            contents.record = Some(serde_json::from_slice(&files::read_limited(entry)?)?);
        } else if path.contains("site-packages/") && metadata::is_version_file(&path) {
            contents.version_file = crate::decode::text(&files::read_limited(entry)?);
        } else if entry.header().entry_type().is_file()
            && !path.starts_with("info/")
            && bundle::worth_opening(&path, Some(entry.size()))
        {
            let head = bundle::read_head(&mut *entry)?;
            // A tar stream cannot be started again in the middle, so the file goes to disk for its scan.
            let result = match bundle::recognise(&path, &head) {
                Ok(false) => return Ok(()),
                Ok(true) => visitor(
                    &path,
                    Content::File(bundle::spool(head.as_slice().chain(entry))?),
                ),
                Err(error) => Err(error),
            };
            contents.visited.push((path, result));
        }
        Ok(())
    })
}
