//! Opens targets: as installations to judge, or as files to look into.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::Path;

use super::bundle::Bundle;
use super::env::Environment;
use super::expand::Expander;
use super::file_tree::{Disk, drop_aliases};
use super::folder;
use super::http::shown;
use super::index::Index;
use super::index::settings::Settings;
use super::target::{Target, archive_bundle, is_archive_name};
use crate::catalog::declared::add_system_libraries;
use crate::error::{Context, Error, Result};
use crate::model::installation::{Installation, Installer, TargetKind};
use crate::model::package::Package;
use crate::model::requirement::{Requirement, bears_on_gpus, bounds};
use crate::model::variant::Variant;
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;
use crate::project::manifest::Manifest;
use crate::rules::package::Subject;
use crate::{Machine, Options, Platform, files, machine};

/// Requirements that are installed together.
pub(crate) struct Listed<'a> {
    pub roots: &'a [Requirement],
    pub constraints: &'a [Requirement],
    pub overridden: &'a HashSet<String>,
    /// Whether the user named each, as opposed to a file that lists them.
    pub are_named: bool,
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
        Self {
            options,
            machines,
            index: OnceCell::new(),
            environment: OnceCell::new(),
        }
    }

    pub fn index(&self) -> Result<&Index<'a>> {
        self.index
            .get_or_init(|| Index::new(self.options))
            .as_ref()
            .map_err(Error::clone)
    }

    /// Having no active environment is an error only if the user named one.
    pub fn environment(&self) -> Result<Option<&Environment>> {
        if self.options.is_about_another_python() {
            return Ok(None);
        }
        match self
            .environment
            .get_or_init(|| Environment::active(self.options))
        {
            Err(error) if self.options.env.is_some() => Err(error.clone()),
            found => Ok(found.as_ref().ok()),
        }
    }

    fn want(&self) -> Result<Want> {
        let environment = self.environment()?;
        let mut want = Want::new(
            self.options,
            self.machines,
            environment.and_then(|own| own.python),
        );
        if let Some(environment) = environment.filter(|own| own.python == want.python) {
            want.build = environment.build;
        }
        Ok(want)
    }

    /// The same for a project's file, which may ask for another Python than the one at hand.
    pub fn want_for(&self, path: &Path) -> Result<Want> {
        let mut want = self.want()?;
        let stated = self
            .options
            .python
            .or(crate::project::manifest::python_of(path, want.python));
        if stated.is_some() && stated != want.python {
            want = Want::new(
                &Options {
                    python: stated,
                    ..self.options.clone()
                },
                self.machines,
                None,
            );
        }
        Ok(want)
    }

    pub fn expander(&self) -> Result<Expander<'_>> {
        Ok(Expander {
            want: self.want()?,
            index: self.index()?,
            pins: Vec::new(),
        })
    }

    /// The packages in a target, unread.
    pub fn bundles(&self, target: &Target) -> Result<Vec<Bundle<'_>>> {
        let named = |path: &Path, files| Bundle::Files {
            package: Package {
                name: path.display().to_string(),
                ..Package::default()
            },
            files,
        };
        let archive = |path: &Path| {
            archive_bundle(
                path.display().to_string(),
                files::open(path).about(path.display())?,
            )
        };
        match target {
            Target::File(path) => Ok(vec![named(
                path,
                vec![(path.display().to_string(), path.clone())],
            )]),
            Target::Archive(path) => Ok(vec![archive(path)?]),
            Target::Folder(path) => {
                let mut files = folder::walk(path, path, |_| false)?;
                drop_aliases(&Disk, &mut files);
                let (archives, files): (Vec<_>, Vec<_>) = files
                    .into_iter()
                    .partition(|(name, _)| is_archive_name(name));
                [Ok(named(path, files))]
                    .into_iter()
                    .chain(archives.iter().map(|(_, path)| archive(path)))
                    .collect()
            }
            Target::Environment(environment) => Ok(environment.bundles()),
            Target::Manifest(path) => Err(Error::new(format!(
                "{}: inspect takes packages, not a list of them",
                path.display()
            ))),
            Target::Image(_) => Err(Error::new(
                "a container image can be checked and inspected, and nothing else",
            )),
            Target::Address(link) => Ok(vec![self.index()?.fetcher.bundle(link)?]),
            Target::Requirements(requirements) => {
                let expander = self.expander()?;
                let fetcher = &self.index()?.fetcher;
                requirements
                    .iter()
                    .map(|requirement| fetcher.bundle(&expander.locate(requirement)?.0))
                    .collect()
            }
        }
    }

    /// What these words stand for, read.
    pub fn read_all(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Result<Vec<Installation>> {
        let mut all = Vec::new();
        for target in Target::parse_all(words, self.options)? {
            all.extend(self.installations(&target)?);
        }
        Ok(all)
    }

    /// What a target stands for, read. Most are one installation, and each wheel in a folder is its own.
    pub fn installations(&self, target: &Target) -> Result<Vec<Installation>> {
        let mut installations = match target {
            Target::Environment(environment) => vec![environment.installation()?],
            Target::Requirements(roots) => {
                let expander = self.expander()?;
                let constraints = Manifest::of_settings(self.options, &expander.want)?.constraints;
                let list = Listed {
                    roots,
                    constraints: &constraints,
                    overridden: &HashSet::new(),
                    are_named: true,
                };
                vec![solved(&expander, &list, roots)?.0]
            }
            Target::Address(link) => {
                let package = self.index()?.fetcher.inventory(link)?;
                vec![Installation::new(
                    shown(&link.url),
                    TargetKind::Archive,
                    vec![package],
                )]
            }
            Target::Manifest(path) => self.of_manifest(path)?,
            Target::Image(image) => return image.installations(self.options),
            Target::File(path) => self.of_files(target, path, TargetKind::File)?,
            Target::Archive(path) => self.of_files(target, path, TargetKind::Archive)?,
            Target::Folder(path) => {
                let own = self.of_files(target, path, TargetKind::Folder)?;
                let has_binaries = own.iter().flat_map(|own| &own.packages).any(is_gpu_package);
                match has_binaries {
                    true => own,
                    false => self.of_project(path)?.unwrap_or(own),
                }
            }
        };
        let wheel = match target {
            Target::Archive(path) => WheelName::parse(&files::name_of(path)),
            Target::Address(link) => WheelName::parse(&link.file_name()),
            _ => None,
        };
        for installation in &mut installations {
            installation.runs_elsewhere = self.options.elsewhere;
            if let Some(wheel) = &wheel {
                installation.interpreter.release = wheel.only_python();
                installation.interpreter.platform = wheel.platform();
            }
            let is_a_package = installation
                .packages
                .first()
                .is_some_and(|package| package.version.is_some());
            let is_placed = installation.kind == TargetKind::Environment
                || installation.interpreter.release.is_some();
            // What is not installed yet is meant for the active environment.
            let destination = if is_a_package && !is_placed {
                self.environment()?
            } else {
                None
            };
            self.set_destination(installation, destination);
        }
        Ok(installations)
    }

    /// Says which Python the installation is for. What the user has stated beats what was found.
    pub fn set_destination(
        &self,
        installation: &mut Installation,
        environment: Option<&Environment>,
    ) {
        let found_platform = installation.interpreter.platform;
        if let Some(environment) =
            environment.filter(|_| found_platform.is_none_or(|own| own == Platform::host()))
        {
            (installation.interpreter, installation.installer) =
                (environment.interpreter(), environment.installer);
        }
        let interpreter = &mut installation.interpreter;
        if self
            .options
            .python
            .is_some_and(|stated| Some(stated) != interpreter.release)
        {
            interpreter.release = self.options.python;
            interpreter.build = Default::default();
        }
        let installed_in = interpreter.root.as_deref().and_then(Environment::at);
        // Settings that cannot be read are an error only where an index is needed.
        interpreter.indexes =
            Settings::for_commands(self.options, installed_in.as_ref()).unwrap_or_default();
        interpreter.glibc = self.options.glibc;
        let of_machines = self.machines.iter().find_map(|machine| machine.platform);
        interpreter.platform = self.options.platform.or(found_platform).or(of_machines);
        installation.shell =
            machine::shell::in_use(interpreter.platform.unwrap_or(Platform::host()));
    }

    /// `None` for a folder that asks for nothing.
    fn of_project(&self, folder: &Path) -> Result<Option<Vec<Installation>>> {
        let file = crate::project::manifest::of_project(folder);
        let survey = crate::project::survey::of(folder, file.as_deref(), &self.want()?)?;
        let mut installations = match file {
            _ if !survey.roots.is_empty() => {
                // No one Python may have all of an old project's releases, and their GPU code is the same for each.
                let mut expander = self.expander()?;
                expander.want = expander.want.eased();
                let mut relevant = survey.roots;
                relevant.retain(|root| bears_on_gpus(root.name.as_ref()));
                let mut installation = expander.installation(&relevant)?;
                add_system_libraries(&mut installation.packages, expander.want.platform);
                installation.name = folder.display().to_string();
                installation.unread.extend(survey.unread);
                vec![installation]
            }
            Some(file) => self.of_manifest(&file)?,
            None => return Ok(None),
        };
        installations[0].notes.extend(survey.notes);
        Ok(Some(installations))
    }

    /// One installation for each set of extras that can be installed together.
    fn of_manifest(&self, path: &Path) -> Result<Vec<Installation>> {
        let want = self.want_for(path)?;
        let stated = want
            .python
            .filter(|python| self.want().is_ok_and(|local| local.python != Some(*python)));
        let mut installations = Vec::new();
        for manifest in Manifest::read(path, self.options, &want)? {
            let index = Index::new(&manifest.options)?;
            let expander = Expander {
                index: &index,
                want: want.clone(),
                pins: manifest.pins.clone(),
            };
            let mut sets = manifest.installations();
            if sets.is_empty() {
                sets.push(Vec::new());
            }
            // pip finds conda's packages installed.
            let is_conda_s = |need: &Requirement| {
                manifest
                    .builds
                    .iter()
                    .any(|build| build.name() == need.name.as_ref())
            };
            let mut roots = manifest.roots.clone();
            roots.retain(|root| !is_conda_s(root));
            for set in &mut sets {
                set.retain(|need| !is_conda_s(need));
            }
            for (place, relevant) in sets.iter().enumerate() {
                // A lock file has been solved already.
                let list = Listed {
                    roots: &roots,
                    constraints: &manifest.constraints,
                    overridden: &manifest.overridden,
                    are_named: false,
                };
                let (mut installation, is_solved) = solved(&expander, &list, relevant)?;
                installation.name = path.display().to_string();
                installation.choice = manifest
                    .choice
                    .clone()
                    .or_else(|| variant_among(&sets, relevant));
                if !is_solved {
                    installation.unread = if place == 0 {
                        manifest.unread.clone()
                    } else {
                        Vec::new()
                    };
                } else {
                    // The solver has read every requirement that it was given.
                    let given: HashSet<&str> =
                        roots.iter().map(|root| root.name.as_ref()).collect();
                    installation.unread.extend(
                        manifest
                            .unread
                            .iter()
                            .filter(|name| !given.contains(name.as_str()))
                            .cloned(),
                    );
                }
                for build in &manifest.builds {
                    let companions = manifest.companions.iter().map(String::as_str);
                    for name in companions.rev().chain([build.name()]) {
                        if let Some(package) = build.package(name) {
                            installation.packages.retain(|own| !own.is(name));
                            installation.packages.insert(0, package);
                            installation.named += 1;
                        }
                    }
                    installation.installer = Installer::Conda;
                }
                if stated.is_some() {
                    installation.interpreter.release = stated;
                }
                installations.push(installation);
            }
        }
        Ok(installations)
    }

    fn of_files(
        &self,
        target: &Target,
        path: &Path,
        kind: TargetKind,
    ) -> Result<Vec<Installation>> {
        let mut packages = self
            .bundles(target)?
            .iter()
            .map(|bundle| bundle.inventory(false))
            .collect::<Result<Vec<_>>>()?;
        if let (TargetKind::File, Some(file)) = (kind, packages[0].unreadable.first()) {
            return Err(Error::new(format!("{}: {}", file.path, file.cause)));
        }
        if packages.len() > 1
            && packages[0].libraries.is_empty()
            && packages[0].unreadable.is_empty()
        {
            packages.remove(0);
        }
        // Ordinary wheels in a wheelhouse are as ordinary packages in an environment.
        if packages.iter().any(is_gpu_package) {
            packages.retain(is_gpu_package);
        }
        Ok(packages
            .into_iter()
            .map(|package| Installation::new(path.display().to_string(), kind, vec![package]))
            .collect())
    }
}

fn is_gpu_package(package: &Package) -> bool {
    Subject::new(package, &[]).has_verdict()
}

/// What the solver makes of `list`, or else what the catalog and the index make of `relevant`, one by one. Also
/// says whether it was the solver.
fn solved(
    expander: &Expander,
    list: &Listed,
    relevant: &[Requirement],
) -> Result<(Installation, bool)> {
    let solution =
        super::as_installer::installation(list, expander.index.fetcher.options, &expander.want)?;
    let is_solved = solution.is_ok();
    let mut installation = match solution {
        Ok(installation) => installation,
        Err(note) => {
            let mut installation = expander.installation(relevant)?;
            installation
                .notes
                .extend(Some(note).filter(|note| !note.is_empty()));
            installation
        }
    };
    expander.apply_cpu_index(&mut installation, list.roots);
    if !expander.index.fetcher.options.no_deps {
        add_system_libraries(&mut installation.packages, expander.want.platform);
    }
    Ok((installation, is_solved))
}

/// What tells one of a lock file's alternative sets from the others.
fn variant_among(sets: &[Vec<Requirement>], own: &[Requirement]) -> Option<String> {
    let variant = own
        .iter()
        .find_map(|requirement| Variant::pinned_by(&bounds(requirement)));
    (sets.len() > 1).then(|| variant.map_or("default".to_owned(), |variant| variant.to_string()))
}
