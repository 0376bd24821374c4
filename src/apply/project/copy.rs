//! A copy of a project for its tool to lock, in which paths such as `../library` still lead where they should.
//!
//! The copy has the project's whole path under a temporary folder. The project and its path sources are copied, so
//! that a build backend writes into the copy. Everything beside them, and whatever is large, is a link.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use tempfile::TempDir;

use crate::files::{self, children, name_of, without_dots};

/// Folders are copied level by level up to these limits. Data sets lie deeper than build files.
const MAX_FILES: usize = 5_000;
const MAX_FILE_LEN: u64 = 32 << 20;
const MAX_TOTAL_LEN: u64 = 512 << 20;

pub(crate) struct Copy {
    /// The real project.
    folder: PathBuf,
    /// The temporary folder, without any link in its path.
    base: PathBuf,
    _temporary: (TempDir, Option<File>),
}

impl Copy {
    /// `packages` are the folders of its members and its path sources.
    pub fn of(folder: &Path, packages: &[PathBuf]) -> io::Result<Self> {
        let temporary = files::temporary_folder()?;
        files::make_private(temporary.0.path())?;
        let base = if cfg!(windows) {
            temporary.0.path().to_owned()
        } else {
            temporary.0.path().canonicalize()?
        };
        let copy = Self {
            folder: folder.to_owned(),
            base,
            _temporary: temporary,
        };
        let mut roots: BTreeSet<_> = packages
            .iter()
            .filter(|path| path.is_dir())
            .cloned()
            .collect();
        roots.insert(folder.to_owned());
        for root in &roots {
            fs::create_dir_all(copy.inside(root))?;
        }
        // The inner ones first, so that each has its own share of files.
        for root in roots.iter().rev() {
            copy.fill(root)?;
        }
        let above: BTreeSet<_> = roots
            .iter()
            .flat_map(|root| root.ancestors().skip(1))
            .collect();
        for path in above.into_iter().flat_map(children) {
            link(&path, &copy.inside(&path));
        }
        Ok(copy)
    }

    /// The place of a real path in the copy.
    pub fn inside(&self, real: &Path) -> PathBuf {
        let mut path = self.base.clone();
        for part in without_dots(real).components() {
            match part {
                Component::Prefix(drive) => path.push(
                    drive
                        .as_os_str()
                        .to_string_lossy()
                        .replace([':', '\\', '?'], ""),
                ),
                Component::Normal(name) => path.push(name),
                _ => {}
            }
        }
        path
    }

    fn fill(&self, root: &Path) -> io::Result<()> {
        let mut pending = VecDeque::from([root.to_owned()]);
        let mut count = 0;
        let mut total = 0;
        while let Some(folder) = pending.pop_front() {
            for path in children(&folder) {
                let target = self.inside(&path);
                let Ok(own) = path.symlink_metadata() else {
                    continue;
                };
                let name = name_of(&path);
                // A backend would write into these, and no tool may find the real environment.
                let is_left_out = name.ends_with(".egg-info")
                    || name == "__pycache__"
                    || path.join("pyvenv.cfg").exists();
                let is_made = target.symlink_metadata().is_ok();
                if is_left_out
                    || path.starts_with(&self.base)
                    || is_made && (target.is_symlink() || !target.is_dir())
                {
                    continue;
                }
                count += 1;
                let has_room = count <= MAX_FILES && total <= MAX_TOTAL_LEN;
                if is_made || own.is_dir() && has_room && name != ".git" {
                    fs::create_dir_all(&target)?;
                    pending.push_back(path);
                } else if own.is_file()
                    && has_room
                    && own.len() <= MAX_FILE_LEN
                    && files::open(&path).is_ok()
                {
                    total += fs::copy(&path, &target)?;
                } else {
                    link(&path, &target);
                }
            }
        }
        Ok(())
    }

    /// Gives a file of the copy this text. A link in its place is not written through.
    pub fn write(&self, real: &Path, text: &str) -> io::Result<()> {
        let path = self.inside(real);
        let _ = fs::remove_file(&path);
        fs::write(path, text)
    }

    /// What the tool has written or said, as if it had run in the real project.
    pub fn as_at_home(&self, text: &str) -> String {
        static CLIMBING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""(\.\./[^"\n]*)""#).expect("the pattern is constant"));
        let slashed = |path: &Path| path.to_string_lossy().replace('\\', "/");
        let top = self.folder.ancestors().last().unwrap_or(&self.folder);
        let copied_top = format!("{}/", slashed(&self.inside(top)));
        let text = text
            .replace(&copied_top, &slashed(top))
            .replace(&copied_top.replace(' ', "%20"), &slashed(top));
        // A path that leaves the copy has been counted from the wrong folder.
        let corrected = |found: &Captures| {
            let target = without_dots(&self.inside(&self.folder).join(&found[1]));
            match pathdiff::diff_paths(&target, &self.folder)
                .filter(|_| !target.starts_with(&self.base))
            {
                Some(path) => format!("\"{}\"", slashed(&path)),
                None => found[0].to_owned(),
            }
        };
        CLIMBING.replace_all(&text, corrected).into_owned()
    }
}

/// Windows may not allow a link. The tool then says what it misses.
pub(crate) fn link(real: &Path, at: &Path) {
    let _ = cfg_select! {
        unix => std::os::unix::fs::symlink(real, at),
        _ => if real.is_dir() { std::os::windows::fs::symlink_dir(real, at) } else { std::os::windows::fs::symlink_file(real, at) },
    };
}
