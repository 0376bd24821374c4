//! Which files belong to which package: those that are installed, and those that a wheel will bring.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use serde::{Deserialize, Serialize};

use super::PackageChange;
use crate::error::Result;
use crate::files::{self, children, name_of, without_dots};
use crate::model::known::normalise;
use crate::model::requirement::name_in;
use crate::sources::cache::digest;
use crate::sources::env::Environment;
use crate::sources::metadata::recorded_hashes;
use crate::sources::wheel::Wheel;

/// A file's length and CRC-32. A wheel lists both for each of its files, so they are known before it is installed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp(pub u64, pub u32);

impl Stamp {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        Self(bytes.len() as u64, crc.sum())
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        let mut reader = flate2::CrcReader::new(files::open(path)?);
        let len = io::copy(
            &mut io::BufReader::with_capacity(1 << 17, &mut reader),
            &mut io::sink(),
        )?;
        Ok(Self(len, reader.crc().sum()))
    }
}

/// The `.dist-info` or `.egg-info` of a package in the environment's own folders.
pub(crate) struct Info {
    pub name: String,
    pub version: Option<pep440_rs::Version>,
    pub path: PathBuf,
}

pub(crate) fn infos(environment: &Environment) -> Vec<Info> {
    let mut all = Vec::new();
    for path in environment
        .own_sites()
        .into_iter()
        .flat_map(|site| children(site))
    {
        let file = name_of(&path).into_owned();
        let Some(stem) = file
            .strip_suffix(".dist-info")
            .or(file.strip_suffix(".egg-info"))
        else {
            continue;
        };
        let mut parts = stem.split('-');
        let name = normalise(parts.next().unwrap_or_default());
        // pip sets aside what it removes under a name that starts with ~.
        if !name.starts_with('~') {
            all.push(Info {
                name,
                version: parts.next().and_then(|version| version.parse().ok()),
                path,
            });
        }
    }
    all
}

impl Info {
    pub fn text(&self, name: &str) -> String {
        files::read_text(&self.path.join(name)).unwrap_or_default()
    }

    pub fn is_changed_by(&self, changes: &[PackageChange]) -> bool {
        changes
            .iter()
            .any(|change| !change.by_conda && change.name == self.name)
    }

    /// Its files, each with its recorded hash. That is empty where none was recorded.
    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        let site = self.path.with_file_name("");
        let mut all = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&self.path).into_iter().flatten() {
            all.insert(entry.into_path(), String::new());
        }
        for path in self.text("installed-files.txt").lines() {
            all.insert(without_dots(&self.path.join(path)), String::new());
        }
        for (path, hash) in recorded_hashes(&self.text("RECORD")) {
            all.insert(without_dots(&site.join(path)), hash);
        }
        all
    }
}

/// Whether it is a file or a link.
pub(super) fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|own| !own.is_dir())
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|own| own.modified()).ok()
}

/// A file's hash as a RECORD file has it.
pub(super) fn record_hash(content: impl io::Read) -> io::Result<String> {
    let (_, sum) = digest(content, io::sink())?;
    Ok(format!(
        "sha256={}",
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(sum)
    ))
}

pub(super) fn has_hash(path: &Path, recorded: &str) -> bool {
    files::open(path)
        .and_then(record_hash)
        .is_ok_and(|found| found == recorded)
}

/// Every file that the installed packages of these names have in the environment, with what Python has compiled
/// from them.
pub(super) fn files_of(environment: &Environment, changes: &[PackageChange]) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for info in infos(environment)
        .iter()
        .filter(|info| info.is_changed_by(changes))
    {
        paths.extend(info.files().into_keys());
    }
    for change in changes {
        paths.extend(conda_files(environment, change));
    }
    add_compiled(&mut paths);
    paths.retain(|path| environment.owns(path) && is_there(path));
    paths
}

/// What `setup.py develop` has left of these packages. An uninstall may take that along.
pub(super) fn egg_links(environment: &Environment, changes: &[PackageChange]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for path in environment
        .own_sites()
        .into_iter()
        .flat_map(|site| children(site))
    {
        let name = name_of(&path).strip_suffix(".egg-link").map(normalise);
        if changes
            .iter()
            .any(|change| Some(&change.name) == name.as_ref())
        {
            paths.extend([path.with_file_name("easy-install.pth"), path]);
        }
    }
    paths.retain(|path| is_there(path));
    paths
}

/// The file `conda-meta/NAME-VERSION-BUILD.json` of one of conda's packages, and that version.
pub(super) fn conda_record(
    environment: &Environment,
    change: &PackageChange,
) -> Option<(PathBuf, String)> {
    let records = if change.by_conda {
        children(&environment.root.join("conda-meta"))
    } else {
        Vec::new()
    };
    records.into_iter().find_map(|path| {
        let file = name_of(&path).into_owned();
        let (name, version) = file
            .strip_suffix(".json")?
            .rsplit_once('-')?
            .0
            .rsplit_once('-')?;
        (name == change.name).then(|| (path, version.to_owned()))
    })
}

/// One list of one of conda's records, such as `files` or `depends`.
pub(super) fn conda_list(record: &Path, key: &str) -> Vec<String> {
    let document: serde_json::Value =
        serde_json::from_slice(&std::fs::read(record).unwrap_or_default()).unwrap_or_default();
    let listed = document[key].as_array().into_iter().flatten();
    listed
        .filter_map(|item| item.as_str())
        .map(str::to_owned)
        .collect()
}

fn conda_files(environment: &Environment, change: &PackageChange) -> Vec<PathBuf> {
    let Some((record, _)) = conda_record(environment, change) else {
        return Vec::new();
    };
    let listed = conda_list(&record, "files")
        .into_iter()
        .filter(|path| files::stays_inside(path));
    listed
        .map(|path| environment.root.join(path))
        .chain([record])
        .collect()
}

pub(super) fn add_compiled(paths: &mut BTreeSet<PathBuf>) {
    let sources = paths
        .iter()
        .filter(|path| path.extension().is_some_and(|suffix| suffix == "py"));
    let folders: BTreeSet<_> = sources
        .filter_map(|path| path.parent().map(Path::to_owned))
        .collect();
    for folder in folders {
        for compiled in children(&folder.join("__pycache__")) {
            let source = format!(
                "{}.py",
                name_of(&compiled).split('.').next().unwrap_or_default()
            );
            if paths.contains(&folder.join(source)) {
                paths.insert(compiled);
            }
        }
    }
}

/// A file of a package that stays, which a package that changes lists too.
pub(super) struct Shared {
    pub path: PathBuf,
    /// The package that stays, and the hash that it has recorded.
    owner: (String, String),
    other: String,
}

pub(super) fn shared_files(environment: &Environment, changes: &[PackageChange]) -> Vec<Shared> {
    let (going, staying): (Vec<_>, Vec<_>) = infos(environment)
        .into_iter()
        .partition(|info| info.is_changed_by(changes));
    let mut claims = BTreeMap::new();
    for info in &going {
        claims.extend(info.files().into_keys().map(|path| (path, &info.name)));
    }
    let mut shared = Vec::new();
    for info in staying.iter().filter(|_| !claims.is_empty()) {
        for (path, hash) in info.files() {
            if let Some(other) = claims.get(&path).filter(|_| is_there(&path)) {
                shared.push(Shared {
                    path,
                    owner: (info.name.clone(), hash),
                    other: (*other).clone(),
                });
            }
        }
    }
    shared
}

/// The packages that stay and have lost a file to one that is removed, each with the name of that one.
pub(super) fn overwritten_by_removals(
    environment: &Environment,
    changes: &[PackageChange],
) -> BTreeMap<String, String> {
    let is_removed = |name: &str| {
        changes
            .iter()
            .any(|change| change.name == name && change.to.is_none())
    };
    let mut found = BTreeMap::new();
    if changes.iter().all(|change| change.to.is_some()) {
        return found;
    }
    for Shared {
        path,
        owner: (owner, hash),
        other,
    } in shared_files(environment, changes)
    {
        // Many of NVIDIA's wheels have the same empty nvidia/__init__.py, which is simply kept.
        let is_its_own = || {
            is_compiled(&path)
                || path.metadata().is_ok_and(|own| own.len() == 0)
                || has_hash(&path, &hash)
        };
        if is_removed(&other) && !found.contains_key(&owner) && !is_its_own() {
            found.insert(owner, other);
        }
    }
    found
}

pub(super) fn is_compiled(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| suffix == "pyc")
}

/// The packages that pip was given by name, and those in a requirements.txt beside the environment. uv marks
/// every package as requested, so its marks say nothing.
pub(super) fn asked_for_by_name(environment: &Environment) -> HashSet<String> {
    let mut names = HashSet::new();
    for info in infos(environment) {
        if info.path.join("REQUESTED").exists() && info.text("INSTALLER").trim() == "pip" {
            names.insert(info.name);
        }
    }
    let listed =
        files::read_text(&environment.root.with_file_name("requirements.txt")).unwrap_or_default();
    names.extend(listed.lines().map(|line| normalise(name_in(line))));
    names
}

/// Where a wheel's files will lie, each with its stamp. An installer rewrites scripts, so they have none.
pub(super) fn targets_of(
    environment: &Environment,
    wheel: &Path,
) -> Result<Vec<(PathBuf, Option<Stamp>)>> {
    let wheel = Wheel::at(wheel)?;
    let mut prefixes = BTreeSet::from([environment.root.as_path()]);
    // The user's own site-packages is PREFIX/lib/python3.11/site-packages, or on Windows PREFIX/site-packages.
    for site in environment
        .own_sites()
        .into_iter()
        .filter(|site| !site.starts_with(&environment.root))
    {
        prefixes.extend(site.ancestors().nth(if cfg!(windows) { 1 } else { 3 }));
    }
    let scripts: Vec<_> = prefixes
        .iter()
        .map(|prefix| prefix.join(if cfg!(windows) { "Scripts" } else { "bin" }))
        .collect();
    let mut targets = Vec::new();
    for member in wheel
        .members
        .iter()
        .filter(|member| !member.path.ends_with('/') && files::stays_inside(&member.path))
    {
        let stamp = Some(Stamp(member.len, member.crc));
        let (scheme, path) = match member.path.splitn(3, '/').collect::<Vec<_>>()[..] {
            [top, scheme, rest] if top.ends_with(".data") => (scheme, rest),
            _ => ("purelib", member.path.as_str()),
        };
        match scheme {
            "scripts" => targets.extend(scripts.iter().map(|folder| (folder.join(path), None))),
            "data" => targets.extend(prefixes.iter().map(|prefix| (prefix.join(path), stamp))),
            // Headers go to a folder of the package's own.
            "headers" => {}
            _ => targets.extend(
                environment
                    .own_sites()
                    .into_iter()
                    .map(|site| (site.join(path), stamp)),
            ),
        }
    }
    let entry_points =
        ini::Ini::load_from_str_noescape(&wheel.info("entry_points.txt")?.unwrap_or_default())
            .unwrap_or_default();
    for section in ["console_scripts", "gui_scripts"]
        .into_iter()
        .filter_map(|name| entry_points.section(Some(name)))
    {
        for (name, _) in section.iter().filter(|(name, _)| files::stays_inside(name)) {
            let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
            targets.extend(scripts.iter().map(|folder| (folder.join(&file), None)));
        }
    }
    Ok(targets)
}

/// The installed packages, and the files that a plan replaces, each with its length and its time.
#[derive(Default)]
pub(super) struct Snapshot(BTreeMap<PathBuf, Option<(u64, SystemTime)>>);

impl Snapshot {
    pub fn of(environment: &Environment, changes: &[PackageChange]) -> Self {
        let mut paths = files_of(environment, changes);
        paths.retain(|path| !is_compiled(path));
        let state = |path: &Path| {
            path.symlink_metadata()
                .ok()
                .and_then(|own| Some((own.len(), own.modified().ok()?)))
        };
        let mut all: BTreeMap<_, _> = paths
            .into_iter()
            .map(|path| (path.clone(), state(&path)))
            .collect();
        all.extend(infos(environment).into_iter().map(|info| (info.path, None)));
        Self(all)
    }

    /// A path that has come, gone or changed since.
    pub fn first_difference(&self, now: &Self) -> Option<PathBuf> {
        self.0
            .keys()
            .chain(now.0.keys())
            .find(|path| self.0.get(*path) != now.0.get(*path))
            .cloned()
    }
}
