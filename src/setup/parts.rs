//! What is built from source: folders of the project, repositories, and source distributions.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;

use jiff::Timestamp;

use super::{Remark, checkout};
use crate::Options;
use crate::error::Result;
use crate::make::build::unpack_sdist;
use crate::model::known::normalise;
use crate::model::requirement::{self, bounds};
use crate::model::wheel_tags::Want;
use crate::plan::Plan;
use crate::plan::releases::Source as Published;
use crate::project::needs::package::SourcePackage;
use crate::project::needs::{Location, Need, Needs, Source, tables};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Sdist,
    Repository,
    /// A folder of the project, whose Python files stay in use.
    Folder,
}

#[derive(Clone)]
pub(super) struct Part {
    pub kind: Kind,
    pub package: SourcePackage,
    /// The top of its checkout, which may lie above its own folder.
    pub checkout: PathBuf,
    /// The source in words.
    pub label: String,
    /// The line that asks for it.
    pub place: String,
    pub is_editable: bool,
}

#[derive(Default)]
pub(super) struct Parts {
    pub all: Vec<Part>,
    /// What comes from an index, for the project and for its parts.
    pub needs: Vec<Need>,
    /// The names that no index may supply, with those of parts that cannot be had.
    pub supplied: HashSet<String>,
    pub obstacles: Vec<String>,
    pub left_out: Vec<Remark>,
}

impl Parts {
    pub fn gather(
        project: &Needs,
        date: Timestamp,
        ignored: &[String],
        want: &Want,
        options: &Options,
    ) -> Result<Self> {
        let mut parts = Self {
            needs: project.packages.clone(),
            supplied: ignored.iter().cloned().collect(),
            ..Self::default()
        };
        let mut pending = VecDeque::from(project.sources.clone());
        pending
            .make_contiguous()
            .sort_by_key(|source| matches!(source.location, Location::Git(_)));
        let mut seen = Vec::new();
        while let Some(source) = pending.pop_front() {
            if seen.contains(&source.location) {
                continue;
            }
            seen.push(source.location.clone());
            let Some(part) = parts.locate(&source, project, date, ignored, options) else {
                continue;
            };
            if !parts.supplied.insert(part.package.name.clone()) {
                continue;
            }
            if part.kind == Kind::Repository {
                let (needs, sources) = Needs::of_package(&part.package, want)?;
                needs.into_iter().for_each(|need| parts.add_need(need));
                pending.extend(sources);
            }
            parts.all.push(part);
        }
        for name in ignored {
            parts
                .left_out
                .push(Remark::new(name, "", "--ignore says so"));
        }
        let modules: Vec<_> = parts
            .all
            .iter()
            .flat_map(|part| &part.package.modules)
            .collect();
        parts.needs.retain(|need| {
            !parts.supplied.contains(need.name())
                && need
                    .imported_as
                    .as_ref()
                    .is_none_or(|module| !modules.contains(&module))
        });
        Ok(parts)
    }

    /// `None` for one that cannot be had, which is noted.
    fn locate(
        &mut self,
        source: &Source,
        project: &Needs,
        date: Timestamp,
        ignored: &[String],
        options: &Options,
    ) -> Option<Part> {
        let place = source.place.to_string();
        let part = |kind, package, checkout, label| Part {
            kind,
            package,
            checkout,
            label,
            place: place.clone(),
            is_editable: source.is_editable,
        };
        let repository = match &source.location {
            Location::Folder(path) => {
                return Some(part(
                    Kind::Folder,
                    SourcePackage::at(path)?,
                    path.clone(),
                    project.shown(path),
                ));
            }
            Location::Git(repository) => repository,
        };
        let name = normalise(
            repository
                .name
                .as_deref()
                .unwrap_or(repository.folder_name()),
        );
        let is_known = self
            .all
            .iter()
            .any(|own| own.package.name == name && own.kind == Kind::Folder);
        if is_known || ignored.contains(&name) {
            return None;
        }
        let (folder, commit) = match checkout::fetch(repository, date, options) {
            Ok(found) => found,
            Err(error) => {
                let cause = error.to_string();
                self.obstacles.push(format!(
                    "{repository} ({place}) cannot be fetched: {}. To do without it, add --ignore {name}.",
                    cause.trim_end_matches('.')
                ));
                self.supplied.insert(name);
                return None;
            }
        };
        let Some(mut package) = SourcePackage::at(&folder.join(&repository.subfolder)) else {
            self.left_out.push(Remark::new(
                repository,
                &place,
                "it has nothing that pip could install",
            ));
            return None;
        };
        // Its folder in the cache has no name to go by.
        if package.name == normalise(&crate::files::name_of(&folder)) {
            package.name = name;
        }
        let label = format!("{repository} at {}", commit.get(..10).unwrap_or(&commit));
        Some(part(Kind::Repository, package, folder, label))
    }

    /// Leaves out a package that cannot be had.
    pub fn give_up(&mut self, need: &Need, reason: &str) {
        let name = need.name();
        self.needs.retain(|own| own.name() != name);
        self.supplied.insert(name.to_owned());
        if need.is_optional {
            self.left_out.push(Remark::new(name, &need.place, reason));
        } else {
            self.obstacles.push(format!(
                "{name} ({}) is left out: {reason}. To do without it, add --ignore {name}.",
                need.place
            ));
        }
    }

    /// The project's own word on a package stands.
    pub fn add_need(&mut self, need: Need) {
        match self.needs.iter_mut().find(|own| own.name() == need.name()) {
            Some(own)
                if own.requirement.version_or_url.is_none()
                    && !bounds(&need.requirement).is_empty() =>
            {
                *own = need
            }
            Some(own) => own.is_optional &= need.is_optional,
            None if self.supplied.contains(need.name()) => {}
            None => self.needs.push(need),
        }
    }

    /// Takes the plan's source distributions in. Returns whether they have changed the needs.
    pub fn add_sdists(&mut self, plan: &Plan, options: &Options) -> Result<bool> {
        self.all.retain(|part| part.kind != Kind::Sdist);
        let mut has_changed = false;
        for put in plan.puts() {
            let Published::Sdist(file) = &put.offer.source else {
                continue;
            };
            let folder = unpack_sdist(&file.link, options)?;
            let mut package =
                SourcePackage::at(&folder).unwrap_or_else(|| SourcePackage::plain(&folder));
            package.name.clone_from(&put.name);
            // Side code is not worth compiling for.
            let is_optional = |need: &Need| need.name() == put.name && need.is_optional;
            if let Some(place) = self
                .needs
                .iter()
                .position(is_optional)
                .filter(|_| package.has_extension)
            {
                let need = self.needs.remove(place);
                let reason = "only side code needs it, and it would have to be compiled";
                self.left_out
                    .push(Remark::new(&put.name, need.place, reason));
                has_changed = true;
                continue;
            }
            for (module, line) in &package.build_imports {
                let lacking = tables::package_with(module)
                    .filter(|name| plan.puts().all(|own| own.name != *name));
                let is_new = |name: &&str| {
                    self.needs.iter().all(|own| own.name() != *name)
                        && self.left_out.iter().all(|own| own.name != *name)
                        && !self.supplied.contains(*name)
                };
                if let Some(name) = lacking.filter(is_new) {
                    has_changed = true;
                    let mut need = Need::of(
                        requirement::parse(name)?,
                        &format!("{}/setup.py", put.name),
                        *line,
                    );
                    need.is_optional = true;
                    self.add_need(need);
                }
            }
            self.all.push(Part {
                kind: Kind::Sdist,
                package,
                checkout: folder,
                label: file.link.file_name(),
                place: String::new(),
                is_editable: false,
            });
        }
        // What others may need while they are built comes first.
        self.all
            .sort_by_key(|part| (part.kind, part.package.may_have_cuda));
        Ok(has_changed)
    }
}
