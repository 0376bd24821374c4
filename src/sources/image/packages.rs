//! Finds the Python environments of an image, their packages, and the libraries and programs beside them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::layer::Node;
use super::manifest::Manifest;
use super::tree::Tree;
use crate::Release;
use crate::check::report::TargetKind;
use crate::check::scene::Scene;
use crate::model::inventory::{Library, Linkage, Package, Unreadable};
use crate::model::known::{self, file_name};
use crate::rules::container::Container;
use crate::rules::loads::is_library_package;
use crate::rules::package::Subject;
use crate::sources::bundle::{Scanned, is_named_like_code};
use crate::sources::conda::Record;
use crate::sources::{env, metadata};

/// Package caches hold copies that nothing imports, and NVIDIA's tools and stubs are not what an image is for.
const IGNORED: [&str; 8] =
    ["/pkgs/", "/.cache/", "/stubs/", "/compat/", "/nsight", "/compute-sanitizer/", "/extras/", "/samples/"];
const SITES: [&str; 2] = ["/site-packages/", "/dist-packages/"];

type Files = Tree<Scanned>;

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
    (if site.ends_with("dist-packages") { root.trim_end_matches("/local") } else { root }, python)
}

struct Finder<'a> {
    tree: &'a Files,
    /// The files that a package accounts for.
    claimed: HashSet<&'a String>,
}

impl<'a> Finder<'a> {
    /// Adds the file at `path` to a package, under `name`.
    fn claim(&mut self, package: &mut Package, path: &str, name: &str) {
        let Some((real, Node::Scanned(result))) = self.tree.resolve(path) else { return };
        // Links give one library several names.
        if !self.claimed.insert(real)
            && is_named_like_code(name)
            && package.libraries.iter().any(|library| known::stem(&library.path) == known::stem(name))
        {
            return;
        }
        match result {
            Ok((native, library)) => {
                package.native |= native;
                package
                    .libraries
                    .extend(library.clone().map(|library| Library { path: name.to_owned(), ..library }));
            }
            Err(cause) => package.unreadable.push(Unreadable { path: name.to_owned(), cause: cause.clone() }),
        }
    }

    fn distribution(&mut self, site: &str, info: &str, description: &str) -> Package {
        let tree = self.tree;
        let text = |name: &str| tree.text(&format!("{site}/{info}/{name}")).unwrap_or_default().to_owned();
        let mut package = metadata::installed(description, text);
        let record = text("RECORD");
        metadata::recorded(&record)
            .for_each(|(name, _)| self.claim(&mut package, &format!("{site}/{name}"), name));
        if package.is("torch") {
            metadata::apply_torch_version(
                &mut package,
                tree.text(&format!("{site}/torch/version.py")).unwrap_or_default(),
            );
        }
        package
    }

    fn site(&mut self, site: &str) -> Vec<Package> {
        let (tree, mut packages) = (self.tree, Vec::new());
        for (path, _) in tree
            .under(site)
            .filter(|(path, _)| path.ends_with("-info/METADATA") || path.ends_with("-info/PKG-INFO"))
        {
            if let ([info, _], Some(description)) =
                (&path[site.len() + 1..].split('/').collect::<Vec<_>>()[..], tree.text(path))
            {
                packages.push(self.distribution(site, info, description));
            }
        }
        // What no RECORD lists belongs to the package of its folder's name.
        let rest: Vec<_> = tree
            .under(site)
            .filter(|(path, node)| matches!(node, Node::Scanned(_)) && !self.claimed.contains(path))
            .collect();
        for (path, _) in rest {
            let name = &path[site.len() + 1..];
            let module = name.split(['/', '.', '-']).next().unwrap_or(name);
            let place = packages
                .iter()
                .position(|package| package.is(&known::canonical(module)))
                .unwrap_or_else(|| {
                    packages.push(Package { name: module.to_owned(), ..Package::default() });
                    packages.len() - 1
                });
            self.claim(&mut packages[place], path, name);
        }
        packages
    }

    fn add_conda_libraries(&mut self, root: &str, packages: &mut Vec<Package>) {
        let tree = self.tree;
        let records = tree
            .under(&format!("{root}/conda-meta"))
            .filter_map(|(path, _)| serde_json::from_str::<Record>(tree.text(path)?).ok());
        for record in records {
            let place =
                packages.iter().position(|package| record.is_part_of(package)).unwrap_or(packages.len());
            let is_own = place == packages.len();
            packages.extend(is_own.then(|| record.package()));
            packages[place].published = true;
            let names: Vec<_> =
                if is_own { record.own_libraries().collect() } else { record.libraries().collect() };
            names
                .into_iter()
                .for_each(|name| self.claim(&mut packages[place], &format!("{root}/{name}"), name));
        }
    }

    /// The files outside every environment, as one package for each folder and kind.
    fn loose(&mut self, environments: &[&str]) -> Vec<Package> {
        let mut packages: BTreeMap<_, Package> = BTreeMap::new();
        for (path, result) in
            self.tree.scanned().filter(|(path, _)| !is_ignored(path) && site_of(path).is_none())
        {
            let is_vendor = known::vendor(path).is_some();
            let has_kernels = result.as_ref().map_or(is_vendor, |(_, library)| {
                library
                    .as_ref()
                    .is_some_and(|library| library.linkage == Linkage::Loaded && !library.groups.is_empty())
            });
            let is_managed =
                environments.iter().any(|root| path.starts_with(&format!("{root}/")) && is_vendor);
            if has_kernels
                && !is_managed
                && !self.claimed.contains(path)
                && (is_vendor || !path.starts_with("usr/local/cuda"))
            {
                let folder = format!("/{}", path[..path.len() - file_name(path).len()].trim_end_matches('/'));
                let package = packages
                    .entry((folder.clone(), is_vendor))
                    .or_insert_with(|| Package { name: folder, ..Package::default() });
                self.claim(package, path, &format!("/{path}"));
            }
        }
        packages.into_values().collect()
    }
}

fn container(tree: &Files, manifest: &Manifest) -> Container {
    let is_off = manifest.variables.iter().any(|(name, value)| {
        name == "NVIDIA_DISABLE_REQUIRE" && ["1", "t", "true"].contains(&value.to_ascii_lowercase().as_str())
    });
    let is_requirement = |(name, value): &&(String, String)| {
        name.starts_with("NVIDIA_REQUIRE_")
            && !name.starts_with("NVIDIA_REQUIRE_JETPACK")
            && !value.trim().is_empty()
    };
    let compat = tree
        .under("usr/local")
        .filter(|(path, _)| path.contains("/compat/"))
        .filter_map(|(path, _)| file_name(path).strip_prefix("libcuda.so.")?.parse().ok());
    Container {
        requirements: manifest.variables.iter().filter(is_requirement).filter(|_| !is_off).cloned().collect(),
        compat: compat.max(),
        python: None,
        platform: manifest.platform,
    }
}

pub(super) fn scenes(tree: &Files, manifest: &Manifest, label: &str) -> Vec<Scene> {
    let sites: BTreeSet<_> =
        tree.under("").filter_map(|(path, _)| site_of(path)).filter(|site| !is_ignored(site)).collect();
    let mut environments: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    // In reverse order /usr/local comes before /usr/lib. Debian's lib/python3 serves whichever Python is there.
    for site in sites.iter().rev() {
        let (root, python) = environment_of(site);
        let key = environments
            .keys()
            .find(|(other, _)| *other == root && python.is_none())
            .copied()
            .unwrap_or((root, python));
        environments.entry(key).or_default().push(site);
    }
    let mut finder = Finder { tree, claimed: HashSet::new() };
    let mut found: Vec<_> = environments
        .iter()
        .map(|(&(root, python), sites)| {
            let mut packages: Vec<_> = sites.iter().flat_map(|site| finder.site(site)).collect();
            finder.add_conda_libraries(root, &mut packages);
            (root, python, packages)
        })
        .collect();
    for place in 0..found.len() {
        let settings =
            tree.text(&format!("{}/pyvenv.cfg", found[place].0)).unwrap_or_default().replace(' ', "");
        let home = settings
            .lines()
            .find_map(|line| line.strip_prefix("home=/"))
            .filter(|_| settings.contains("include-system-site-packages=true"));
        let shared = found
            .iter()
            .find(|(root, python, _)| home == Some(&format!("{root}/bin")) && *python == found[place].1)
            .map(|(.., packages)| packages.clone());
        found[place].2.extend(shared.unwrap_or_default());
    }
    let conda_roots: Vec<_> = environments
        .keys()
        .map(|(root, _)| *root)
        .filter(|root| tree.under(&format!("{root}/conda-meta")).next().is_some())
        .collect();
    let (system, programs): (Vec<_>, Vec<_>) =
        finder.loose(&conda_roots).into_iter().partition(is_library_package);

    let scene = |name: String, python, mut packages: Vec<Package>| {
        // The first copy on the path hides the others.
        let mut seen = HashSet::new();
        packages.retain(|package| seen.insert(known::normalise(&package.name)));
        packages.iter_mut().for_each(env::forgive_ordinary);
        let has_gpu_code = packages
            .iter()
            .any(|package| !is_library_package(package) && Subject::new(package, &[]).has_verdict());
        packages.extend(system.iter().cloned());
        let container = Some(Container { python, ..container(tree, manifest) });
        (has_gpu_code, Scene { container, ..Scene::new(name, TargetKind::Image, packages) })
    };
    let environments =
        found.into_iter().map(|(root, python, packages)| scene(format!("{label}:/{root}"), python, packages));
    let (with, without): (Vec<_>, Vec<_>) = environments
        .chain([scene(label.to_owned(), None, programs)])
        .partition(|(has_gpu_code, _)| *has_gpu_code);
    if !with.is_empty() {
        return with.into_iter().map(|(_, scene)| scene).collect();
    }
    // What is left may still be NVIDIA's libraries, or packages that compile at run time.
    vec![
        scene(
            label.to_owned(),
            None,
            without
                .into_iter()
                .flat_map(|(_, scene)| scene.packages)
                .filter(|package| !system.contains(package))
                .collect(),
        )
        .1,
    ]
}
