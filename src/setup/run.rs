//! Carries a plan out. A part that cannot be built is named, and the rest is set up all the same.

use std::path::{Path, PathBuf};

use super::choose::Chooser;
use super::hooks::{self, Joins};
use super::install::{Site, Wheel};
use super::parts::{Kind, Part};
use super::{ProjectSetup, Work, bridges, lock, roots};
use crate::Verdict;
use crate::apply::{FixRequest, PackageChange, plan_fix};
use crate::error::{Context, Error, Result};
use crate::files::{self, name_of};
use crate::make::build::copy_tree;
use crate::model::known::normalise;
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;
use crate::project::needs::{Need, tables};
use crate::report::command::quote;
use crate::sources::index::Index;
use crate::sources::remote::Link;
use crate::sources::{http, metadata, wheel};

/// What has been built so far.
#[derive(Default)]
struct Built {
    wheels: Vec<Wheel>,
    joins: Joins,
    /// The modules of the project's own extensions, and of those that it takes from repositories.
    compiled: Vec<String>,
    /// What their wheels require, which may be more than their sources showed.
    needs: Vec<Need>,
}

impl Work<'_> {
    pub(super) fn run(&mut self, answer: &mut ProjectSetup) -> Result<()> {
        let options = self.options.clone();
        let index = roots::index_for(&mut self.parts, &options, &mut Vec::new())?;
        let mut site = Site::open(self, &index)?;
        site.remove_stale_libraries(|name| self.chosen.put(name).is_some())?;
        // These were about what was to come.
        answer
            .repair
            .notes
            .retain(|note| !answer.forecasts.contains(note));
        let mut built = Built::default();
        let mut tried = Vec::new();
        loop {
            site.install(&self.published_wheels(), &options)?;
            // A setup.py may need them too.
            let uses = self.bridges_in(&site.environment, &index);
            hooks::write_bridges(&site.packages, &uses)?;
            answer.bridges = bridges::remarks(&uses);
            for part in &self.parts.all {
                if !tried.contains(&part.label) {
                    self.build_or_name(part, &mut site, &mut built, answer);
                }
            }
            tried = self
                .parts
                .all
                .iter()
                .map(|part| part.label.clone())
                .collect();
            if !self.add_late_needs(std::mem::take(&mut built.needs), &index, answer)? {
                break;
            }
        }
        if let Some(compiler) = self.run_time_compiler() {
            match self.run_time_variables(&site) {
                Ok(variables) => {
                    built.joins.compiler.clone_from(&compiler.module);
                    built.joins.variables = variables;
                }
                Err(error) => answer.repair.obstacles.push(format!(
                    "The project has no compiler for its kernels, as {error}."
                )),
            }
        }
        hooks::write_joins(&site.packages, &built.joins)?;
        built.wheels.extend(self.published_wheels());
        lock::write(&self.environment, self.chosen.python, &built.wheels)?;
        answer.repair.applied = true;

        self.check(answer)?;
        self.prove(&site, &built.compiled, answer)?;
        if !answer.is_sound() {
            answer.repair.verdict = Some(Verdict::Fails);
        }
        let python = self.needs.shown(&site.python);
        let script = self
            .needs
            .code
            .first_script
            .as_ref()
            .map(|path| format!(" {}", quote(&self.needs.shown(path))));
        answer.next = Some(quote(&python) + &script.unwrap_or_default());
        Ok(())
    }

    fn published_wheels(&self) -> Vec<Wheel> {
        self.chosen
            .puts()
            .filter_map(|put| Some(Wheel::published(&put.name, put.offer.link()?)))
            .collect()
    }

    fn build_or_name(
        &self,
        part: &Part,
        site: &mut Site,
        built: &mut Built,
        answer: &mut ProjectSetup,
    ) {
        let name = &part.package.name;
        match self.build(part, site, built) {
            Ok(wheel) => {
                for change in answer
                    .repair
                    .changes
                    .iter_mut()
                    .filter(|own| own.name == *name)
                {
                    change.to = Some(wheel.version.to_string());
                }
            }
            Err(error) => {
                let mut words = format!("{name} is not installed: {error}.");
                words.extend(error.hint().map(|hint| format!(" {hint}.")));
                words += &format!(" To do without it, add --ignore {name}.");
                let is_optional = self
                    .chosen
                    .roots
                    .iter()
                    .any(|root| root.name() == name && root.need.is_optional);
                let repair = &mut answer.repair;
                repair.changes.retain(|own| own.name != *name);
                if is_optional {
                    &mut repair.notes
                } else {
                    &mut repair.obstacles
                }
                .push(words);
            }
        }
    }

    fn build(&self, part: &Part, site: &mut Site, built: &mut Built) -> Result<WheelName> {
        let key = self.key_of(part);
        let path = self.wheel_of(part, &key, site)?;
        let lost = || Error::new(format!("{}: not a wheel's name", path.display()));
        let name = WheelName::parse(&name_of(&path)).ok_or_else(lost)?;
        let wheel = Wheel {
            name: normalise(&name.name),
            link: Link::new(http::file_address(&path).ok_or_else(lost)?),
            key,
            is_published: part.kind == Kind::Sdist,
        };
        site.install(std::slice::from_ref(&wheel), &self.options)?;
        built.wheels.push(wheel);

        let contents = wheel::Wheel::at(&path)?;
        let markers = Want::new(&self.options, self.machines, Some(self.chosen.python)).markers();
        for need in metadata::package(&contents.info("METADATA")?.unwrap_or_default()).requires {
            let need = need
                .parsed()
                .filter(|own| own.evaluate_markers(&markers, &[]));
            built
                .needs
                .extend(need.map(|own| Need::of(own, &format!("the wheel of {}", name.name), 0)));
        }
        let members: Vec<_> = contents
            .members
            .iter()
            .map(|member| member.path.as_str())
            .collect();
        if part.kind != Kind::Sdist {
            built
                .compiled
                .extend(members.iter().filter_map(|path| compiled_module(path)));
        }
        if let Some(folder) = self.live_folder(part)? {
            join(&folder, &members, &mut built.joins);
            built
                .joins
                .folders
                .extend(part.is_editable.then_some(folder));
        }
        hooks::write_joins(&site.packages, &built.joins)?;
        Ok(name)
    }

    /// The folder whose Python files stay in use. As with pip, an editable repository gets one in the environment.
    fn live_folder(&self, part: &Part) -> Result<Option<PathBuf>> {
        if part.kind == Kind::Folder {
            return Ok(Some(part.package.folder.clone()));
        }
        if !part.is_editable {
            return Ok(None);
        }
        // The user may edit it, so each commit has a folder of its own, which is never written again.
        let name = format!(
            "{}-{}",
            part.package.name,
            crate::sources::cache::fingerprint(&part.label)
        );
        let folder = files::real_path(&self.environment)?.join("src").join(name);
        if !folder.exists() {
            let unfinished = folder.with_extension("part");
            copy_tree(&part.package.folder, &unfinished)?;
            std::fs::rename(&unfinished, &folder).about(folder.display())?;
        }
        Ok(Some(folder))
    }

    /// Plans again if a wheel needs a package that its source did not show. Returns whether that has added any.
    fn add_late_needs(
        &mut self,
        needs: Vec<Need>,
        index: &Index,
        answer: &mut ProjectSetup,
    ) -> Result<bool> {
        let count = self.parts.needs.len();
        for need in needs
            .into_iter()
            .filter(|need| self.chosen.put(need.name()).is_none())
        {
            self.parts.add_need(need);
        }
        if self.parts.needs.len() == count {
            return Ok(false);
        }
        let mut chooser = Chooser::new(&self.needs, self.date, self.machines, index)?;
        chooser.preferred = Some(self.chosen.python);
        chooser.near = self
            .chosen
            .plan
            .puts()
            .map(|put| (put.name.clone(), put.offer.version.clone()))
            .collect();
        let chosen = match chooser.choose_for(&mut self.parts)? {
            Ok(chosen) if chosen.python == self.chosen.python => chosen,
            _ => return Ok(false),
        };
        for put in chosen.puts() {
            let to = Some(put.offer.version.to_string());
            match answer
                .repair
                .changes
                .iter_mut()
                .find(|own| own.name == put.name)
            {
                Some(known) => known.to = to,
                None if self.chosen.put(&put.name).is_some() => {}
                None => answer.repair.changes.push(PackageChange::new(
                    &put.name,
                    None,
                    to,
                    "a built wheel needs it".to_owned(),
                )),
            }
        }
        self.chosen = chosen;
        Ok(true)
    }

    /// What `check` says. A package that only needs help to find its libraries gets that from `fix`.
    fn check(&self, answer: &mut ProjectSetup) -> Result<()> {
        let main = self.needs.framework().map(|(framework, _)| framework);
        let mut request = FixRequest::default();
        for put in self.chosen.puts().filter(|put| put.offer.link().is_some()) {
            if tables::framework(&put.name).is_some() && !main.is_some_and(|own| own.is(&put.name))
            {
                request.ignore.push(put.name.clone());
                answer.repair.notes.push(format!(
                    "{} is not the project's framework, and may not use the GPU.",
                    put.name
                ));
            }
        }
        let options = self.options_within();
        let report = crate::apply::report_on(self.machines, &options, &request)?;
        answer.repair.verdict = Some(report.verdict);
        if report.verdict.runs() || report.packages.is_empty() {
            return Ok(());
        }
        let mut plan = plan_fix(self.machines, &options, &request)?;
        if plan.repair.changes.is_empty() && !plan.repair.hooks.is_empty() {
            plan.prepare()?;
            let repair = plan.apply()?;
            answer.repair.hooks = repair.hooks;
            answer.repair.verdict = repair.verdict;
            answer.repair.obstacles.extend(repair.obstacles);
            return Ok(());
        }
        crate::apply::leave_to_the_user(&mut answer.repair, &report, |_| true);
        Ok(())
    }
}

/// `ops/_C.cpython-311-x86_64-linux-gnu.so` is `ops._C`.
fn compiled_module(path: &str) -> Option<String> {
    let (name, suffix) = path.split_once('.')?;
    let is_a_module = suffix.ends_with("pyd") || suffix.ends_with(".so") && !suffix.contains('/');
    is_a_module.then(|| name.replace('/', "."))
}

/// Finds where each top-level name of a wheel has its source.
fn join(folder: &Path, members: &[&str], joins: &mut Joins) {
    for member in members {
        // `build_ext --inplace` would have put it beside the setup.py.
        if let Some(module) = compiled_module(member).filter(|_| !member.contains('/')) {
            joins.sources.insert(module, folder.to_owned());
        }
        let top = member
            .split('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(".py");
        if top.contains('.') || joins.sources.contains_key(top) {
            continue;
        }
        let places = ["", "src", "python", "lib"]
            .map(|below| folder.join(below).components().collect::<PathBuf>());
        let has_it =
            |place: &PathBuf| place.join(top).is_dir() || place.join(format!("{top}.py")).is_file();
        // A setup.py inside a package builds into a folder of that package's name.
        let found = places
            .into_iter()
            .find(has_it)
            .or((name_of(folder) == top).then(|| folder.to_owned()));
        joins
            .sources
            .extend(found.map(|place| (top.to_owned(), place)));
    }
}
