//! What a command-line word names, and the evidence in it.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use kernelfit_fatbin::ReadAt;

use super::bundle::{self, Bundle};
use super::conda::{self, CondaPackage};
use super::env::Environment;
use super::folder;
use super::http::{parse_location, shown};
use super::image::Image;
use super::index::Index;
use super::index::tags::Want;
use super::installer::Installer;
use super::manifest::{Manifest, is_manifest_name};
use super::metadata::WheelName;
use super::remote::Link;
use super::requirements::{self, Requirement};
use super::wheel::Wheel;
use super::zip::LocalFile;
use crate::check::report::TargetKind;
use crate::check::scene::Scene;
use crate::error::{Context, Error, Result};
use crate::model::inventory::Package;
use crate::resolve::advise::Destination;
use crate::{Machine, Options, files};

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

pub(crate) fn is_conda_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".conda") || name.ends_with(".tar.bz2")
}

fn is_archive_name(name: &str) -> bool {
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
                    if !earlier.iter().any(|other| more.iter().any(|new| new.name == other.name)) =>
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

    pub fn destination(&self) -> Destination {
        let wheel = match self {
            Self::Environment(environment) => {
                return Destination { environment: Some(environment.root.clone()), ..Destination::default() };
            }
            Self::Archive(path) => WheelName::parse(&files::name_of(path)),
            Self::Address(link) => WheelName::parse(&link.file_name()),
            _ => None,
        };
        wheel.map_or_else(Destination::default, |wheel| Destination {
            environment: None,
            python: wheel.only_python(),
            platform: wheel.platform(),
        })
    }

    pub fn parse(word: &OsStr) -> Result<Self> {
        let (path, text) = (Path::new(word), word.to_string_lossy());
        if text == "-" {
            return Ok(Self::Image(Image::Piped));
        }
        if text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic())) {
            let url = parse_location(&text)?;
            return match super::http::local_path(&url) {
                Some(path) => Self::at(&path),
                None => Ok(Self::Address(Link::new(url))),
            };
        }
        let suffixes = [".txt", ".toml", ".lock", ".json", ".ptx", ".exe", ".zip", ".gz", ".tar", ".a", ".o"];
        let named_like_file = is_archive_name(&text)
            || bundle::is_named_like_code(&text)
            || suffixes.iter().any(|suffix| text.ends_with(suffix));
        if path.exists() || !text.contains('@') && (named_like_file || text.contains(['/', '\\'])) {
            return Self::at(path);
        }
        requirements::parse(&text).map(|requirement| Self::Requirements(vec![requirement]))
    }

    fn at(path: &Path) -> Result<Self> {
        let metadata = path.metadata().about(path.display())?;
        if let Some(image) = (metadata.is_dir() || metadata.is_file()).then(|| Image::at(path)).flatten() {
            return Ok(Self::Image(image));
        }
        if metadata.is_dir() {
            return Ok(Environment::at(path).map_or_else(|| Self::Folder(path.to_owned()), Self::Environment));
        }
        if !metadata.is_file() {
            return Err(Error::new(format!("{}: not a regular file", path.display())));
        }
        let name = files::name_of(path);
        if let Some(environment) =
            name.starts_with("python").then(|| Environment::of_interpreter(path)).flatten()
        {
            return Ok(Self::Environment(environment));
        }
        let head = File::open(path).and_then(|file| head_of(&file)).about(path.display())?;
        match kernelfit_fatbin::sniff(&head) {
            Some(_) => Ok(Self::File(path.to_owned())),
            None if head.starts_with(b"PK") || conda::is_bzip2(&head) || is_archive_name(&name) => {
                Ok(Self::Archive(path.to_owned()))
            }
            None if is_manifest_name(&name) => Ok(Self::Manifest(path.to_owned())),
            None if head.is_empty() => Err(Error::new(format!("{}: the file is empty", path.display()))),
            None => Err(Error::new(format!("{}: {}", path.display(), kernelfit_fatbin::Error::Unrecognised)).with_hint("lists of packages are read from requirements.txt, uv.lock and pylock.toml, and error messages by `kernelfit explain`")),
        }
    }
}

/// Opens targets, and reads the index settings only if one needs them.
pub(crate) struct Sources<'a> {
    options: &'a Options,
    machines: &'a [Machine],
    index: OnceCell<Result<Index<'a>>>,
    environment: OnceCell<Result<Environment>>,
}

impl<'a> Sources<'a> {
    pub fn new(options: &'a Options, machines: &'a [Machine]) -> Self {
        Self { options, machines, index: OnceCell::new(), environment: OnceCell::new() }
    }

    pub fn index(&self) -> Result<&Index<'a>> {
        self.index.get_or_init(|| Index::new(self.options)).as_ref().map_err(Error::clone)
    }

    /// Having no active environment is an error only if the user named one.
    pub fn environment(&self) -> Result<Option<&Environment>> {
        // Stating a Python or platform means that the question is about some other environment than this one.
        if self.options.env.is_none() && (self.options.python.is_some() || self.options.platform.is_some()) {
            return Ok(None);
        }
        match self.environment.get_or_init(|| Environment::active(self.options)) {
            Err(error) if self.options.env.is_some() => Err(error.clone()),
            found => Ok(found.as_ref().ok()),
        }
    }

    pub fn installer(&self) -> Result<Installer<'_>> {
        let environment = self.environment()?;
        let want =
            Want::new(self.options, self.machines, environment.and_then(|environment| environment.python));
        Ok(Installer { index: self.index()?, want, pins: Vec::new() })
    }

    fn manifest_scenes(&self, path: &Path) -> Result<Vec<Scene>> {
        let want = self.installer()?.want;
        let manifest = Manifest::read(path, self.options, &want)?;
        let installer =
            Installer { index: &Index::new(&manifest.options)?, want, pins: manifest.pins.clone() };
        let mut scenes = manifest
            .installations()
            .iter()
            .map(|requirements| installer.scene(requirements))
            .collect::<Result<Vec<_>>>()?;
        if scenes.is_empty() {
            scenes.push(Scene::new("", TargetKind::Requirements, Vec::new()));
        }
        scenes.iter_mut().for_each(|scene| scene.name = path.display().to_string());
        scenes[0].unread = manifest.unread;
        Ok(scenes)
    }

    /// The packages in a target, unread.
    pub fn bundles(&self, target: &Target) -> Result<Vec<Bundle<'_>>> {
        let named = |path: &Path, files| Bundle::Files {
            package: Package { name: path.display().to_string(), ..Package::default() },
            files,
        };
        let archive = |path: &Path| {
            archive_bundle(path.display().to_string(), files::open(path).about(path.display())?)
        };
        match target {
            Target::File(path) => Ok(vec![named(path, vec![(path.display().to_string(), path.clone())])]),
            Target::Archive(path) => Ok(vec![archive(path)?]),
            Target::Folder(path) => {
                let mut files = folder::walk(path, path, |_| false)?;
                folder::drop_aliases(&mut files);
                let (archives, files): (Vec<_>, Vec<_>) =
                    files.into_iter().partition(|(name, _)| is_archive_name(name));
                [Ok(named(path, files))]
                    .into_iter()
                    .chain(archives.iter().map(|(_, path)| archive(path)))
                    .collect()
            }
            Target::Environment(environment) => Ok(environment.contents()?.bundles),
            Target::Manifest(path) => {
                Err(Error::new(format!("{}: inspect takes packages, not a list of them", path.display())))
            }
            Target::Image(_) => {
                Err(Error::new("a container image can be checked and inspected, and nothing else"))
            }
            Target::Address(link) => Ok(vec![self.index()?.fetcher.bundle(link)?]),
            Target::Requirements(requirements) => {
                let (installer, fetcher) = (self.installer()?, &self.index()?.fetcher);
                requirements
                    .iter()
                    .map(|requirement| fetcher.bundle(&installer.locate(requirement)?.0))
                    .collect()
            }
        }
    }

    /// Most targets are one scene. Each wheel in a folder is judged alone.
    pub fn scenes(&self, target: &Target) -> Result<Vec<Scene>> {
        let (path, kind) = match target {
            Target::Environment(environment) => return Ok(vec![environment.scene()?]),
            Target::Requirements(requirements) => return Ok(vec![self.installer()?.scene(requirements)?]),
            Target::Address(link) => {
                return Ok(vec![Scene::new(
                    shown(&link.url),
                    TargetKind::Archive,
                    vec![self.index()?.fetcher.inventory(link)?],
                )]);
            }
            Target::Manifest(path) => return self.manifest_scenes(path),
            Target::Image(image) => return image.scenes(self.options),
            Target::File(path) => (path, TargetKind::File),
            Target::Archive(path) => (path, TargetKind::Archive),
            Target::Folder(path) => (path, TargetKind::Folder),
        };
        let mut packages =
            self.bundles(target)?.iter().map(|bundle| bundle.inventory(false)).collect::<Result<Vec<_>>>()?;
        if let (TargetKind::File, Some(file)) = (kind, packages[0].unreadable.first()) {
            return Err(Error::new(format!("{}: {}", file.path, file.cause)));
        }
        if packages.len() > 1 && packages[0].libraries.is_empty() && packages[0].unreadable.is_empty() {
            packages.remove(0);
        }
        // Ordinary wheels in a wheelhouse are as ordinary packages in an environment.
        let is_gpu_package =
            |package: &Package| crate::rules::package::Subject::new(package, &[]).has_verdict();
        if packages.iter().any(is_gpu_package) {
            packages.retain(is_gpu_package);
        }
        Ok(packages
            .into_iter()
            .map(|package| Scene::new(path.display().to_string(), kind, vec![package]))
            .collect())
    }
}
