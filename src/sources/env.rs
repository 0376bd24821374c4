//! Python environments, read from their files: none of their code runs.

mod distribution;
mod locate;
mod native;
mod path;

use std::path::PathBuf;

use rayon::prelude::*;

use self::distribution::Distribution;
pub(crate) use self::locate::release_in;
use super::bundle::{Bundle, is_named_like_code};
use crate::check::report::TargetKind;
use crate::check::scene::{Copy, Scene, Shadow};
use crate::error::Result;
use crate::model::inventory::Package;
use crate::model::known;
use crate::{InstallFormat, Release};

pub(crate) struct Environment {
    pub root: PathBuf,
    pub python: Option<Release>,
    /// Its own site-packages folders, then those that it shares, in the order that Python searches them.
    pub sites: Vec<PathBuf>,
    /// False for a bare site-packages folder, which `PYTHONPATH` has nothing to do with.
    has_interpreter: bool,
}

pub(crate) struct Contents {
    pub bundles: Vec<Bundle<'static>>,
    shadows: Vec<Shadow>,
}

impl Environment {
    /// The tool that made it, which is the one to install with.
    pub fn installer(&self) -> InstallFormat {
        let config = crate::files::read_text(&self.root.join("pyvenv.cfg")).unwrap_or_default();
        match () {
            () if self.root.join("conda-meta").is_dir() => InstallFormat::Conda,
            () if config.lines().any(|line| line.starts_with("uv =")) => InstallFormat::Uv,
            () => InstallFormat::Pip,
        }
    }

    pub fn interpreter(&self) -> Option<PathBuf> {
        let exact = self.python.map(|python| format!("bin/python{python}"));
        let names =
            exact.iter().map(String::as_str).chain(["bin/python", "Scripts/python.exe", "python.exe"]);
        names.map(|name| self.root.join(name)).find(|path| path.is_file())
    }

    /// The installed packages as they describe themselves, each with the folder that it is imported from.
    pub fn installed(&self) -> Vec<(Package, PathBuf)> {
        let folders = self.import_path();
        let all = folders.iter().flat_map(|folder| distribution::all_in(folder, self.sites.contains(folder)));
        all.map(|distribution| (distribution.package, distribution.folder)).collect()
    }

    /// What `import` would find, and the libraries that conda installed for it.
    pub fn contents(&self) -> Result<Contents> {
        let mut visible: Vec<Distribution> = Vec::new();
        let (mut shadows, mut places) = (Vec::new(), std::collections::HashMap::new());
        for found in self
            .import_path()
            .iter()
            .flat_map(|folder| distribution::all_in(folder, self.sites.contains(folder)))
        {
            let copy = |distribution: &Distribution| Copy {
                version: distribution.package.version.clone(),
                folder: distribution.folder.display().to_string(),
            };
            match visible.get(*places.entry(found.key.clone()).or_insert(visible.len())) {
                Some(seen) if seen.folder == found.folder => {}
                Some(seen) => shadows.push(Shadow {
                    name: found.package.name.clone(),
                    seen: copy(seen),
                    hidden: copy(&found),
                }),
                None => visible.push(found),
            }
        }
        let mut listed: Vec<_> = visible.into_par_iter().map(Distribution::list).collect();
        native::add_conda_libraries(&self.root, &mut listed);
        let bundle = |(package, mut files): (Package, Vec<_>)| {
            super::folder::drop_aliases(&mut files);
            Bundle::Files { package, files }
        };
        Ok(Contents { bundles: listed.into_iter().map(bundle).collect(), shadows })
    }

    pub fn scene(&self) -> Result<Scene> {
        let Contents { bundles, shadows } = self.contents()?;
        let mut packages =
            bundles.into_par_iter().with_max_len(1).map(inventory).collect::<Result<Vec<_>>>()?;
        if self.has_interpreter {
            let system =
                native::system_libraries(&packages).into_iter().map(inventory).collect::<Result<Vec<_>>>()?;
            packages.extend(system);
        }
        let mut scene = Scene::new(self.root.display().to_string(), TargetKind::Environment, packages);
        scene.shadows = shadows;
        scene.toolkits = if self.has_interpreter { crate::host::toolkits::sightings() } else { Vec::new() };
        Ok(scene)
    }
}

fn inventory(mut bundle: Bundle) -> Result<Package> {
    if let Bundle::Files { files, .. } = &mut bundle {
        // Static libraries are never loaded, and NVIDIA's compilers and profilers are large and hold no kernels.
        let is_static = |name: &str| name.ends_with(".a") || name.ends_with(".lib");
        files.retain(|(name, _)| {
            !is_static(name) && known::vendor(name).is_none_or(known::Vendor::has_kernels)
        });
    }
    let mut package = bundle.inventory(false)?;
    forgive_ordinary(&mut package);
    Ok(package)
}

/// An ordinary package may ship broken binaries as test data, or have lost files that nobody misses.
pub(crate) fn forgive_ordinary(package: &mut Package) {
    if package.libraries.is_empty() && known::package(&package.name).is_none() {
        let may_hide_kernels = |cause: &str| cause.contains("corrupt") || cause.contains("second pass");
        package.unreadable.retain(|file| is_named_like_code(&file.path) && may_hide_kernels(&file.cause));
    }
}
