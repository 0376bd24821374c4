//! What `resolve` is asked for: requirements, and the files that list them.

use std::collections::HashSet;
use std::path::Path;

use crate::error::{Error, Result};
use crate::model::requirement::{self, Requirement};
use crate::model::wheel_tags::Want;
use crate::project::manifest::{self, Manifest};
use crate::sources::open::Sources;
use crate::{Machine, Options};

pub(super) struct Asked {
    pub roots: Vec<Requirement>,
    /// The caller's options, with the indexes and the Python that the files name.
    pub options: Options,
    pub constraints: Vec<Requirement>,
    pub overridden: HashSet<String>,
    /// What the files ask for and no solver can choose, such as a git requirement.
    pub unread: Vec<String>,
}

pub(super) fn read(
    words: &[impl AsRef<str>],
    machines: &[Machine],
    options: &Options,
) -> Result<Asked> {
    let mut asked = Asked {
        roots: Vec::new(),
        options: options.clone(),
        constraints: Vec::new(),
        overridden: HashSet::new(),
        unread: Vec::new(),
    };
    for word in words.iter().map(AsRef::as_ref) {
        let path = Path::new(word);
        // A folder or file that is named like a package, as a checkout of it is, does not take the package's place.
        let is_a_list = path.is_file() && manifest::is_manifest_name(word) && word.contains('.');
        match requirement::parse(word) {
            Ok(root) if !is_a_list => asked.roots.push(root),
            _ if path.exists() => asked.add_file(path, machines)?,
            _ => {
                let name = requirement::name_in(requirement::EXAMPLE);
                let message = format!(
                    "\"{word}\" is not a package with bounds, such as {name} or \"{name}<2\", nor a file"
                );
                return Err(Error::new(message));
            }
        }
    }
    Ok(asked)
}

impl Asked {
    fn add_file(&mut self, path: &Path, machines: &[Machine]) -> Result<()> {
        let mut path = path.to_owned();
        if path.is_dir() {
            let file = manifest::unlocked_of_project(&path);
            let want = Want::new(&self.options, machines, None);
            let mut survey = crate::project::survey::of(&path, file.as_deref(), &want)?;
            if !survey.roots.is_empty() {
                self.roots.append(&mut survey.roots);
                self.unread.append(&mut survey.unread);
                return Ok(());
            }
            let none = Error::new(format!(
                "{}: it has no pyproject.toml or requirements.txt with dependencies",
                path.display()
            ));
            path = file.ok_or(none)?;
        }
        let want = Sources::new(&self.options, machines).want_for(&path)?;
        let mut manifests = Manifest::read(&path, &self.options, &want)?;
        let choices = crate::words::list(
            manifests.iter().filter_map(|own| own.choice.as_ref()),
            "and",
        );
        let refuse = |cause: String, hint: &str| {
            Err(Error::new(format!("{}: {cause}", path.display())).with_hint(hint))
        };
        let (Some(manifest), true) = (manifests.pop(), manifests.is_empty()) else {
            return refuse(
                format!("its extras {choices} each install other packages"),
                "`kernelfit check` says which of them runs",
            );
        };
        if manifest.roots.is_empty() || !manifest.builds.is_empty() {
            return refuse(
                "it lists no requirements for pip or uv to choose among".to_owned(),
                "`kernelfit check` judges a lock file or a conda file as it is",
            );
        }
        let local = Sources::new(&self.options, machines)
            .environment()?
            .and_then(|environment| environment.python);
        let given: HashSet<&str> = manifest
            .roots
            .iter()
            .map(|root| root.name.as_ref())
            .collect();
        self.unread.extend(
            manifest
                .unread
                .iter()
                .filter(|name| !given.contains(name.as_str()))
                .cloned(),
        );
        self.options = manifest.options;
        if want.python != local {
            self.options.python = want.python;
        }
        self.roots.extend(manifest.roots);
        self.constraints.extend(manifest.constraints);
        self.overridden.extend(manifest.overridden);
        Ok(())
    }
}
