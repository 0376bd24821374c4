//! A plan in the terms of its answer: where each package comes from, what is built, and what differs or is left.

use super::interpreter::{self, Pythons};
use super::parts::{Kind, Part};
use super::{ProjectSetup, Remark, Work, bridges};
use crate::apply::PackageChange;
use crate::make::build::{BuildRequest, plan_build};
use crate::model::known::normalise;
use crate::plan::Put;
use crate::plan::releases::Source;
use crate::project::needs::tables;
use crate::report::assemble;
use crate::sources::index::Index;
use crate::sources::index::settings::{for_a_command, is_default};
use crate::words::list;
use crate::{Options, Severity, Verdict};

impl Work<'_> {
    pub(super) fn describe(&self, answer: &mut ProjectSetup, index: &Index) {
        let chosen = &self.chosen;
        self.describe_the_python(answer);
        answer.repair.changes = chosen
            .puts()
            .map(|put| self.change_of(put, index))
            .collect();
        answer.asked_for = chosen
            .roots
            .iter()
            .filter(|root| !root.is_a_tool)
            .map(|root| root.name().to_owned())
            .collect();
        for (root, used) in chosen.moved() {
            if chosen.stand_in_for(root.name()).is_some() {
                continue;
            }
            // Their own installer would have held it back too.
            if !root.is_pinned
                && Some(used) < root.authors.as_ref()
                && tables::framework(root.name()).is_none()
            {
                continue;
            }
            let authors = root
                .authors
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default();
            let how = if root.is_pinned {
                "the stated"
            } else {
                "that date's"
            };
            answer.differences.push(Remark::new(
                root.name(),
                &root.need.place,
                format!("{used} in place of {how} {authors}"),
            ));
        }
        for part in &self.parts.all {
            self.describe_a_build(part, answer);
        }
        if self.run_time_compiler().is_some() {
            let note = "The project compiles CUDA code while it runs, so a toolkit is fetched and the environment is pointed at it.";
            answer.repair.notes.push(note.to_owned());
        }
        self.describe_what_is_left(answer);
        answer.bridges = bridges::remarks(&self.bridges_in_sources(index));
        answer.repair.notes.extend(self.cautions(index));
        answer.repair.notes.extend_from_slice(&chosen.notes);
        let targets: Vec<_> = self
            .machines
            .iter()
            .map(crate::Machine::as_target)
            .collect();
        for finding in assemble::judge(std::slice::from_ref(&chosen.plan.after), &targets).findings
        {
            if finding.severity != Severity::Error
                && !finding.is_an_aside
                && finding.symptom.is_some()
            {
                answer.repair.notes.push(finding.message);
            }
        }
        if chosen.plan.puts().all(|put| put.offer.uploaded().is_none()) {
            answer.repair.notes.push(
                "The index gives no upload times, so what is not pinned is the newest release."
                    .to_owned(),
            );
        }
        // What comes as source is built for these GPUs, and judged then.
        let mut published = chosen.plan.after.clone();
        published.unread.clear();
        let verdict = crate::rules::installation::Judge::new(&published).verdict(&targets);
        if let Some((_, need)) = self.needs.framework().filter(|_| verdict.is_no()) {
            let words = format!(
                "As the project asks for it ({}), {} does not use this GPU.",
                need.place,
                need.name()
            );
            answer.repair.obstacles.push(words);
        }
        answer.repair.verdict = Some(if answer.is_sound() {
            verdict
        } else {
            Verdict::Fails
        });
    }

    fn describe_the_python(&self, answer: &mut ProjectSetup) {
        let python = self.chosen.python;
        let wanted = Pythons::for_project(&self.needs, self.date, &self.options).wanted;
        let place = self
            .needs
            .python
            .as_ref()
            .map(|(_, place)| place.to_string());
        let why = match &place {
            _ if self.options.python.is_some() => "as --python says".to_owned(),
            Some(place) if python == wanted => format!("as {place} allows"),
            None if python == wanted => "which was usual at that date".to_owned(),
            _ => format!("the nearest to {wanted} that serves"),
        };
        answer.python = Some(python);
        answer.python_reason = format!("{why}. {}", interpreter::origin(python));
        let release = pep440_rs::Version::new([python.major, python.minor].map(u64::from));
        let is_allowed = self
            .needs
            .python
            .as_ref()
            .is_some_and(|(bounds, _)| bounds.contains(&release));
        if let Some(place) = place.filter(|_| python != wanted && !is_allowed) {
            answer.differences.push(Remark::new(
                "python",
                place,
                format!("{python} in place of {wanted}"),
            ));
        }
    }

    fn change_of(&self, put: &Put, index: &Index) -> PackageChange {
        let reason = match self
            .chosen
            .roots
            .iter()
            .find(|root| root.name() == put.name)
        {
            Some(root) if root.is_a_tool => "every environment gets it".to_owned(),
            Some(root) if root.need.imported_as.is_some() => {
                format!("imported at {}", root.need.place)
            }
            Some(root) => root.need.place.to_string(),
            None => put.reason.clone(),
        };
        let mut change =
            PackageChange::new(&put.name, None, Some(put.offer.version.to_string()), reason);
        if let Source::Wheel(file) | Source::Sdist(file) = &put.offer.source {
            change.bytes = file.size.or_else(|| index.fetcher.size(&file.link));
            let place = file
                .link
                .found_at
                .as_ref()
                .filter(|place| !is_default(place.as_str()));
            change.index = place.map(for_a_command);
        }
        change
    }

    fn describe_a_build(&self, part: &Part, answer: &mut ProjectSetup) {
        let name = &part.package.name;
        let mut text = format!("from {}", part.label);
        if part.package.may_have_cuda {
            text += ", with any CUDA code compiled for this GPU";
            let options = Options {
                python: Some(self.chosen.python),
                ..self.options.clone()
            };
            let mut request = BuildRequest::default();
            request.compiler.torch = self.host().map(|put| put.offer.version.to_string());
            // Whether it has to be compiled at all shows only when its setup.py runs.
            let plan = plan_build(
                &part.package.folder.to_string_lossy(),
                self.machines,
                &options,
                &request,
            );
            if let Some(setup) = plan.ok().and_then(|plan| plan.setup) {
                answer.minutes += setup.minutes.unwrap_or_default();
                let toolkit = &setup.tools[0];
                let note = format!(
                    "Compiling takes {} {}: {}.",
                    toolkit.name, toolkit.version, toolkit.origin
                );
                answer.forecast(note);
            }
        }
        if part.kind != Kind::Sdist {
            let reason = format!("built from {}", part.label);
            answer.repair.changes.push(PackageChange::new(
                name,
                None,
                Some("source".to_owned()),
                reason,
            ));
        }
        answer.builds.push(Remark::new(name, &part.place, text));
    }

    fn describe_what_is_left(&self, answer: &mut ProjectSetup) {
        let chosen = &self.chosen;
        answer
            .repair
            .obstacles
            .extend_from_slice(&self.parts.obstacles);
        answer.left_out.extend_from_slice(&self.parts.left_out);
        for (root, reason) in chosen.dropped.iter().filter(|(root, _)| !root.is_a_tool) {
            let name = root.name();
            if root.need.is_optional {
                answer.left_out.push(Remark::new(
                    name,
                    &root.need.place,
                    format!("only side code needs it, and {reason}"),
                ));
            } else {
                answer.repair.obstacles.push(format!(
                    "{name} ({}) is left out: {reason}. To do without it, add --ignore {name}.",
                    root.need.place
                ));
            }
        }
        for put in chosen.plan.puts() {
            if let Some(other) = chosen.stand_in_for(&put.name) {
                answer.left_out.push(Remark::new(
                    &put.name,
                    "",
                    format!("{other} has the same modules"),
                ));
            }
        }
        for (name, place, reason) in &self.needs.left_out {
            if chosen.put(name).is_none() && !self.parts.supplied.contains(name) {
                answer.left_out.push(Remark::new(name, place, reason));
            }
        }
        let mut unknown = Vec::new();
        for (module, outside) in &self.needs.code.outside {
            if self.seems_supplied(module) || self.parts.supplied.contains(&normalise(module)) {
                continue;
            }
            if outside.is_main && tables::package_with(module).is_none() {
                unknown.push(format!("{module} ({})", outside.place));
            } else if !outside.is_main {
                answer.left_out.push(Remark::new(
                    module,
                    &outside.place,
                    "only side code imports it",
                ));
            }
        }
        if !unknown.is_empty() {
            answer.forecast(format!(
                "The project imports {}. No package is known to have that, and none is guessed. The proof will show whether a declared one has it.",
                list(unknown, "and")
            ));
        }
    }

    /// Whether the names show a package that has this top-level module.
    pub(super) fn seems_supplied(&self, module: &str) -> bool {
        let is_its_own = |part: &Part| {
            part.package.modules.iter().any(|own| own == module)
                || part.package.name == normalise(module)
                || part.is_editable && part.package.folder.join(module).is_dir()
        };
        self.chosen
            .plan
            .puts()
            .any(|put| tables::supplies(&put.name, module))
            || self.parts.all.iter().any(is_its_own)
    }

    /// The package that extensions are compiled against.
    pub(super) fn host(&self) -> Option<&Put> {
        self.chosen
            .puts()
            .find(|put| crate::model::known::host(&put.name).is_some())
    }
}
