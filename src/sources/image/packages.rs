//! Finds the Python environments of an image, and the libraries and programs beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::manifest::Manifest;
use super::tree::Tree;
use super::view::ImageFiles;
use crate::Release;
use crate::error::Result;
use crate::model::installation::{Container, Installation, TargetKind};
use crate::model::inventory::Linkage;
use crate::model::known::{self, file_name};
use crate::model::package::Package;
use crate::rules::loads::is_library_package;
use crate::rules::package::Subject;
use crate::sources::bundle::Scanned;
use crate::sources::env::{self, Environment};
use crate::sources::file_tree::{FileTree, NamedFiles};

/// Package caches hold copies that nothing imports, and NVIDIA's tools and stubs are not what an image is
/// for.
const IGNORED: [&str; 8] = [
    "/pkgs/",
    "/.cache/",
    "/stubs/",
    "/compat/",
    "/nsight",
    "/compute-sanitizer/",
    "/extras/",
    "/samples/",
];
const SITES: [&str; 2] = ["/site-packages/", "/dist-packages/"];

fn is_ignored(path: &str) -> bool {
    IGNORED.iter().any(|part| format!("/{path}").contains(part))
}

/// The site-packages folder that a path lies in.
fn site_of(path: &str) -> Option<&str> {
    SITES
        .iter()
        .filter_map(|site| Some(&path[..path.find(site)? + site.len() - 1]))
        .min_by_key(|site| site.len())
}

/// The root and the Python of `ROOT/lib/python3.11/site-packages`.
fn environment_of(site: &str) -> (&str, Option<Release>) {
    let mut above = site.rsplitn(4, '/').skip(1);
    let python = above.next().and_then(env::release_in);
    let root = above.nth(1).unwrap_or_default();
    // Debian's Python reads /usr/local/lib first, and then /usr/lib.
    (
        if site.ends_with("dist-packages") {
            root.trim_end_matches("/local")
        } else {
            root
        },
        python,
    )
}

/// Nothing says which Python a container will run, so every site-packages folder counts.
fn environments(files: &Arc<ImageFiles>) -> Vec<Environment> {
    let sites: BTreeSet<_> = files
        .tree
        .under("")
        .filter_map(|(path, _)| site_of(path))
        .collect();
    let mut grouped: BTreeMap<_, Vec<PathBuf>> = BTreeMap::new();
    // In reverse order /usr/local comes before /usr/lib. Debian's lib/python3 serves whichever Python is
    // there.
    for site in sites.iter().rev().filter(|site| !is_ignored(site)) {
        let (root, python) = environment_of(site);
        let beside = grouped
            .keys()
            .find(|(other, _)| *other == root && python.is_none())
            .copied();
        grouped
            .entry(beside.unwrap_or((root, python)))
            .or_default()
            .push(format!("/{site}").into());
    }
    let mut environments = Vec::new();
    for ((root, python), sites) in grouped {
        let root = PathBuf::from(format!("/{root}"));
        let found = Environment::with_root(files.clone(), &root, python);
        let mut environment =
            found.unwrap_or_else(|| Environment::of_site(files.clone(), &sites[0]));
        // A folder in an unusual place is searched last.
        for site in sites {
            if !environment.sites.contains(&site) {
                environment.sites.push(site);
            }
        }
        environment.root = root;
        environments.push(environment);
    }
    environments
}

/// The files outside every environment, as one package for each folder and kind.
fn loose(files: &ImageFiles, environments: &[Environment]) -> Result<Vec<Package>> {
    // A folder on Python's path holds packages. What of it was not read is hidden by a namesake.
    let hidden: Vec<_> = environments
        .iter()
        .flat_map(Environment::hidden_folders)
        .collect();
    let mut folders: BTreeMap<_, NamedFiles> = BTreeMap::new();
    for (path, result) in files.tree.scanned() {
        let is_vendor = known::vendor(path).is_some();
        let has_kernels = match result {
            Ok((_, Some(library))) => {
                library.linkage == Linkage::Loaded && !library.groups.is_empty()
            }
            Ok((_, None)) => false,
            Err(_) => is_vendor,
        };
        let is_hidden = hidden
            .iter()
            .any(|folder| Path::new("/").join(path).starts_with(folder));
        if !has_kernels || is_hidden || site_of(path).is_some() || files.is_claimed(path) {
            continue;
        }
        let absolute = PathBuf::from(format!("/{path}"));
        let is_conda_s = environments
            .iter()
            .any(|own| own.installer.is_conda() && absolute.starts_with(&own.root));
        let is_of_the_toolkit = !is_vendor && path.starts_with("usr/local/cuda");
        if is_ignored(path) || is_vendor && is_conda_s || is_of_the_toolkit {
            log::debug!("/{path} is passed over: it is a tool, a stub or a spare copy");
            continue;
        }
        let folder = format!(
            "/{}",
            path[..path.len() - file_name(path).len()].trim_end_matches('/')
        );
        folders
            .entry((folder, is_vendor))
            .or_default()
            .push((format!("/{path}"), absolute));
    }
    let mut packages = Vec::new();
    for ((name, _), own) in folders {
        packages.push(files.inventory(
            Package {
                name,
                ..Package::default()
            },
            own,
        )?);
    }
    Ok(packages)
}

fn container(files: &ImageFiles, manifest: &Manifest) -> Container {
    if manifest.is_apptainer_s {
        return Container::default();
    }
    let switch = files
        .variable("NVIDIA_DISABLE_REQUIRE")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let mut requirements = Vec::new();
    if !["1", "t", "true"].contains(&switch.as_str()) {
        for (name, value) in &manifest.variables {
            let is_requirement =
                name.starts_with("NVIDIA_REQUIRE_") && !name.starts_with("NVIDIA_REQUIRE_JETPACK");
            if is_requirement && !value.trim().is_empty() {
                requirements.push((name.clone(), value.clone()));
            }
        }
    }
    let paths = files
        .tree
        .under("usr/local")
        .map(|(path, _)| path)
        .filter(|path| path.contains("/compat/"));
    let compat = paths
        .filter_map(|path| file_name(path).strip_prefix("libcuda.so.")?.parse().ok())
        .max();
    Container {
        requirements,
        compat,
    }
}

fn has_gpu_code(installation: &Installation) -> bool {
    let mut own = installation
        .packages
        .iter()
        .filter(|package| !is_library_package(package));
    own.any(|package| Subject::new(package, &[]).has_verdict())
}

/// One installation for each Python environment with GPU code, and one for the other programs.
pub(super) fn installations(
    tree: Tree<Scanned>,
    manifest: &Manifest,
    label: &str,
) -> Result<Vec<Installation>> {
    let files = Arc::new(ImageFiles::new(tree, manifest.variables.clone()));
    let environments = environments(&files);
    let mut all = Vec::new();
    for environment in &environments {
        all.push(environment.read(
            format!("{label}:{}", environment.root.display()),
            TargetKind::Image,
        )?);
    }
    let (system, programs): (Vec<_>, Vec<_>) = loose(&files, &environments)?
        .into_iter()
        .partition(is_library_package);
    all.push(Installation::new(label, TargetKind::Image, programs));
    if all.iter().any(has_gpu_code) {
        all.retain(has_gpu_code);
    } else {
        // What is left may still be NVIDIA's libraries, or packages that compile at run time.
        let mut packages: Vec<_> = all
            .into_iter()
            .flat_map(|installation| installation.packages)
            .collect();
        let mut seen = BTreeSet::new();
        packages.retain(|package| seen.insert(known::normalise(&package.name)));
        all = vec![Installation::new(label, TargetKind::Image, packages)];
    }
    let container = container(&files, manifest);
    for installation in &mut all {
        let known: BTreeSet<_> = installation
            .packages
            .iter()
            .map(|package| package.name.clone())
            .collect();
        installation.packages.extend(
            system
                .iter()
                .filter(|package| !known.contains(&package.name))
                .cloned(),
        );
        installation.container = Some(container.clone());
        installation.interpreter.platform = manifest.platform;
    }
    Ok(all)
}
