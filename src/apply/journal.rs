//! What takes a fix back: the files that it replaces, and a list of those that it brings.
//!
//! A journal is a numbered folder in the environment. It counts once its `journal.json` is there, which is before
//! anything is touched. `files/N` are the old files, and `project/N.before` and `project/N.after` the project's.
//! Those may hold passwords, so only the owner can read the folder.
//!
//! `guard` makes sure that a restore loses nothing that the user did later. `restore` puts the files back, and can
//! be cut short and begun again at any point. `first_format` reads the journals of format 1.

mod first_format;
mod guard;
mod restore;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub(super) use self::restore::Restoration;
use super::PackageChange;
use super::contents::{self, Stamp, is_there};
use super::project::Edit;
use super::retouch::Retouch;
use crate::error::{Context, Error, Result};
use crate::files::{self, children};
use crate::sources::env::journals::{self, FILE, FOLDER};
use crate::sources::env::{Environment, hooks};

const SCHEMA: u32 = 2;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    /// The environment may be half changed, in either direction.
    Unfinished,
    Applied,
}

/// Paths are relative to the environment where they can be, so that it can be moved.
#[derive(Serialize, Deserialize)]
struct Record {
    schema: u32,
    /// It stays the second field, where `check` looks for it.
    state: State,
    /// Whether the installer has ended, so that any file that is newer than the journal is the user's.
    is_installed: bool,
    /// Whether the fix has got as far as the project's files.
    has_written_the_project: bool,
    /// Where the environment was. Format 1 did not say.
    root: Option<PathBuf>,
    changes: Vec<PackageChange>,
    /// The file at place N is kept as `files/N`.
    saved: Vec<PathBuf>,
    /// The places in `saved` of files that the fix does not touch, each with its package. The project no longer
    /// needs that package, so its next sync removes it, and the old releases need it back.
    spares: BTreeMap<usize, String>,
    /// What the wheels bring, with its stamp where that is known.
    brought: Vec<(PathBuf, Option<Stamp>)>,
    /// The entries of site-packages before, to tell later packages and an installer's leftovers by.
    entries: BTreeSet<PathBuf>,
    /// The project's files. Editors write into a file, so these are kept as copies.
    project: Vec<PathBuf>,
    retouches: Vec<Retouch>,
}

pub(super) struct Journal {
    root: PathBuf,
    folder: PathBuf,
    record: Record,
    /// The texts of the project's files, in the order of the record.
    texts: Vec<Texts>,
}

pub(super) struct Texts {
    pub before: String,
    /// `None` for a lock file under format 1, whose fix left the locking to the user.
    pub after: Option<String>,
}

/// All that a fix is about to do.
pub(super) struct Intent<'a> {
    pub changes: &'a [PackageChange],
    pub brought: Vec<(PathBuf, Option<Stamp>)>,
    pub edits: &'a [Edit],
    /// The packages that the new lock file drops.
    pub dropped: &'a [String],
    pub retouches: Vec<Retouch>,
}

/// Waits for any other `fix` on this environment.
pub(super) fn lock(environment: &Environment) -> Result<File> {
    // A file that is there anyway leaves no trace. On Windows a lock would keep Python from reading it.
    let marks = ["pyvenv.cfg", "conda-meta/history"].map(|name| environment.root.join(name));
    let Some(path) = marks
        .into_iter()
        .chain(environment.program())
        .find(|path| cfg!(unix) && path.is_file())
    else {
        let path = environment.root.join(".kernelfit/lock");
        return files::lock(&path).about(path.display());
    };
    let file = files::open(&path).about(path.display())?;
    // Some clusters' file systems have no locks.
    let _ = file.lock();
    Ok(file)
}

/// Removes what a kill has left of a journal that never counted, or no longer does.
pub(super) fn sweep(environment: &Environment) -> Result<()> {
    for (_, folder) in journals::numbered(&environment.root) {
        if journals::counts(&folder) {
            // Format 1 was open to everyone.
            let _ = files::make_private(&folder.join(FILE));
        } else {
            fs::remove_dir_all(&folder).about(folder.display())?;
        }
    }
    for folder in environment.root.join(FOLDER).ancestors().take(2) {
        // Only an empty one goes.
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}

/// A second name costs no room and no time. Installers replace a file, and never write into it, but for
/// easy-install.pth.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.ends_with("easy-install.pth") || to.ends_with("easy-install.pth") {
        return fs::copy(from, to).map(drop);
    }
    match fs::hard_link(from, to) {
        #[cfg(unix)]
        Err(_) if from.is_symlink() => std::os::unix::fs::symlink(fs::read_link(from)?, to),
        Err(_) => fs::copy(from, to).map(drop),
        Ok(()) => Ok(()),
    }
}

fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = files::temporary_beside(path)?;
        files::make_private(file.path())?;
        file.write_all(bytes)?;
        files::keep_as(file, path)
    };
    write().about(path.display())
}

/// The entries of site-packages, of the folder of scripts and of conda's records.
fn listing(environment: &Environment) -> Vec<PathBuf> {
    let others = ["bin", "Scripts", "conda-meta"].map(|name| environment.root.join(name));
    environment
        .own_sites()
        .into_iter()
        .chain(&others)
        .flat_map(|folder| children(folder))
        .collect()
}

impl Journal {
    pub fn latest(environment: &Environment) -> Result<Option<Self>> {
        let Some(folder) = journals::latest(&environment.root) else {
            return Ok(None);
        };
        let path = folder.join(FILE);
        let document: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).about(path.display())?)
                .about(path.display())?;
        Error::if_newer(path.display(), document["schema"].as_u64(), SCHEMA)?;
        let root = environment.root.clone();
        if document["schema"] == 1 {
            let (record, texts) = first_format::read(document).about(path.display())?;
            return Ok(Some(Self {
                root,
                folder,
                record,
                texts,
            }));
        }
        let record: Record = serde_json::from_value(document).about(path.display())?;
        let mut texts = Vec::new();
        for place in 0..record.project.len() {
            let [before, after] = text_paths(&folder, place);
            let before = fs::read_to_string(&before).about(before.display())?;
            let after = if after.exists() {
                Some(fs::read_to_string(&after).about(after.display())?)
            } else {
                None
            };
            texts.push(Texts { before, after });
        }
        Ok(Some(Self {
            root,
            folder,
            record,
            texts,
        }))
    }

    /// Keeps all that the fix is going to remove or overwrite.
    pub fn begin(environment: &Environment, intent: Intent) -> Result<Self> {
        sweep(environment)?;
        let root = environment.root.clone();
        let number = journals::numbered(&root)
            .last()
            .map_or(1, |(last, _)| last + 1);
        let mut saved = contents::files_of(environment, intent.changes);
        saved.extend(contents::egg_links(environment, intent.changes));
        let mut overwritten: BTreeSet<_> = intent
            .brought
            .iter()
            .map(|(path, _)| path.clone())
            .collect();
        contents::add_compiled(&mut overwritten);
        saved.extend(overwritten.into_iter().filter(|path| is_there(path)));
        let mut all = Vec::from_iter(saved.iter().cloned());
        let mut spares = BTreeMap::new();
        for info in contents::infos(environment)
            .iter()
            .filter(|info| intent.dropped.contains(&info.name))
        {
            for path in info
                .files()
                .into_keys()
                .filter(|path| is_there(path) && environment.owns(path) && !saved.contains(path))
            {
                spares.insert(all.len(), info.name.clone());
                all.push(path);
            }
        }

        let relative = |path: &PathBuf| path.strip_prefix(&root).unwrap_or(path).to_owned();
        let from_root = |edit: &Edit| {
            pathdiff::diff_paths(&edit.path, &root).unwrap_or_else(|| edit.path.clone())
        };
        let record = Record {
            schema: SCHEMA,
            state: State::Unfinished,
            is_installed: false,
            has_written_the_project: false,
            root: Some(root.clone()),
            changes: intent.changes.to_vec(),
            saved: all.iter().map(relative).collect(),
            spares,
            brought: intent
                .brought
                .iter()
                .map(|(path, stamp)| (relative(path), *stamp))
                .collect(),
            entries: listing(environment).iter().map(relative).collect(),
            project: intent.edits.iter().map(from_root).collect(),
            retouches: intent.retouches,
        };
        let texts = intent.edits.iter().map(|edit| Texts {
            before: edit.before.clone(),
            after: Some(edit.after.clone()),
        });
        let folder = root.join(FOLDER).join(number.to_string());
        let journal = Self {
            folder,
            root,
            record,
            texts: texts.collect(),
        };
        if let Err(error) = journal.keep_files().and_then(|()| journal.write()) {
            journal.discard()?;
            return Err(error);
        }
        Ok(journal)
    }

    fn kept(&self, place: usize) -> PathBuf {
        self.folder.join("files").join(place.to_string())
    }

    fn keep_files(&self) -> Result<()> {
        fs::create_dir_all(self.folder.join("files")).about(self.folder.display())?;
        files::make_private(&self.folder).about(self.folder.display())?;
        for (place, path) in self.record.saved.iter().enumerate() {
            link_or_copy(&self.root.join(path), &self.kept(place))
                .about(self.kept(place).display())?;
        }
        Ok(())
    }

    fn write(&self) -> Result<()> {
        for (place, texts) in self.texts.iter().enumerate() {
            let paths = text_paths(&self.folder, place);
            for (path, text) in paths
                .iter()
                .zip([Some(&texts.before), texts.after.as_ref()])
            {
                if let Some(text) = text.filter(|_| !path.exists()) {
                    write_privately(path, text.as_bytes())?;
                }
            }
        }
        let path = self.folder.join(FILE);
        write_privately(
            &path,
            &serde_json::to_vec(&self.record).about(path.display())?,
        )
    }

    /// Removes the files that a wheel will overwrite, which the journal has kept. They may be linked into other
    /// environments, so no installer may write into them.
    pub fn clear_the_way(&self, targets: &[(PathBuf, Option<Stamp>)]) -> Result<()> {
        for (path, _) in targets.iter().filter(|(path, _)| is_there(path)) {
            fs::remove_file(path).about(path.display())?;
        }
        Ok(())
    }

    /// Writes one more file into the environment, in such a way that an undo takes it back.
    pub fn add_file(&mut self, path: &Path, text: &str) -> Result<()> {
        let relative = path.strip_prefix(&self.root).unwrap_or(path).to_owned();
        if is_there(path) {
            link_or_copy(path, &self.kept(self.record.saved.len())).about(path.display())?;
            self.record.saved.push(relative.clone());
        }
        self.record
            .brought
            .push((relative, Some(Stamp::of_bytes(text.as_bytes()))));
        self.write()?;
        files::write_atomically(path, text.as_bytes()).about(path.display())
    }

    /// The hooks that the fix has written.
    pub fn hooks(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self
            .record
            .brought
            .iter()
            .map(|(path, _)| self.root.join(path))
            .collect();
        paths.retain(|path| {
            files::name_of(path).starts_with(hooks::PREFIX) && files::name_of(path).ends_with(".py")
        });
        paths
    }

    /// Puts back those of these files that are gone.
    pub fn refill(&self, paths: &BTreeSet<PathBuf>) -> Result<()> {
        for (place, path) in self.record.saved.iter().enumerate() {
            let path = self.root.join(path);
            if paths.contains(&path) && !is_there(&path) {
                self.put_back(place, &path)?;
            }
        }
        Ok(())
    }

    fn put_back(&self, place: usize, path: &Path) -> Result<()> {
        let put = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            if is_there(path) {
                fs::remove_file(path)?;
            } else if path.is_dir() {
                // The new release had a folder there. The restoration has made sure that nothing else is in it.
                fs::remove_dir_all(path)?;
            }
            link_or_copy(&self.kept(place), path)
        };
        put().about(path.display())
    }

    pub fn is_unfinished(&self) -> bool {
        self.record.state == State::Unfinished
    }

    pub fn changes(&self) -> &[PackageChange] {
        &self.record.changes
    }

    pub fn retouches(&self) -> &[Retouch] {
        &self.record.retouches
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the environment was when it was fixed.
    pub fn first_root(&self) -> &Path {
        self.record.root.as_ref().unwrap_or(&self.root)
    }

    /// The project's files, each by its path from the environment.
    pub fn project_files(&self) -> Vec<(&PathBuf, &Texts)> {
        self.record
            .project
            .iter()
            .zip(&self.texts)
            .filter(|_| self.record.has_written_the_project)
            .collect()
    }

    /// When it was last written. Unless an undo was cut short, that is when the fix ended or stopped.
    pub fn ended(&self) -> Option<SystemTime> {
        contents::modified(&self.folder.join(FILE))
    }

    /// Returns the time by the file system's clock.
    pub fn note_installed(&mut self) -> Result<Option<SystemTime>> {
        self.record.is_installed = true;
        self.write()?;
        Ok(self.ended())
    }

    /// Takes the files that the fix has brought as they are now, where they were written since `time`.
    pub fn restamp_since(&mut self, time: Option<SystemTime>) {
        for (path, stamp) in &mut self.record.brought {
            let path = self.root.join(path);
            if contents::modified(&path) >= time
                && let Ok(now) = Stamp::of(&path)
            {
                *stamp = Some(now);
            }
        }
    }

    pub fn note_writing_the_project(&mut self) -> Result<()> {
        self.record.has_written_the_project = true;
        if self.record.project.is_empty() {
            Ok(())
        } else {
            self.write()
        }
    }

    /// The METADATA of each release that an undo brings back.
    pub fn old_metadata(&self) -> Vec<String> {
        let saved = self.record.saved.iter().enumerate();
        let own = saved.filter(|(place, path)| {
            path.ends_with("METADATA") && !self.record.spares.contains_key(place)
        });
        own.filter_map(|(place, _)| files::read_text(&self.kept(place)).ok())
            .collect()
    }

    /// Whether this entry of site-packages or of conda's records was there before the fix.
    pub fn was_there(&self, path: &Path) -> bool {
        self.record
            .entries
            .contains(path.strip_prefix(&self.root).unwrap_or(path))
    }

    /// The bytes that it keeps.
    pub fn size(&self) -> u64 {
        (0..self.record.saved.len())
            .filter_map(|place| self.kept(place).symlink_metadata().ok())
            .map(|own| own.len())
            .sum()
    }

    pub fn finish(&mut self) -> Result<()> {
        self.record.state = State::Applied;
        let written = self.write();
        if written.is_err() {
            self.record.state = State::Unfinished;
        }
        written
    }

    fn discard(&self) -> Result<()> {
        let _ = fs::remove_file(self.folder.join(FILE));
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder).about(self.folder.display())?;
        }
        for folder in self.folder.ancestors().skip(1).take(2) {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn text_paths(folder: &Path, place: usize) -> [PathBuf; 2] {
    ["before", "after"].map(|side| folder.join(format!("project/{place}.{side}")))
}
