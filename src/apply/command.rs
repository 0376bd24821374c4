//! A plan as the installer's own command, for a person to run.

use super::FixPlan;
use crate::Fix;
use crate::model::address::{is_same_index, shown};
use crate::model::installation::Installer;
use crate::model::package_facts::IndexKind;
use crate::plan::print::Offered;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, Install};
use crate::sources::index::settings::{Settings, for_a_command};
use crate::words::{list, title};

/// A summary names this many packages.
const NAMED: usize = 3;

impl FixPlan<'_> {
    /// The plan as the first fix of a report. `None` if it has no changes that a command makes.
    pub(crate) fn offered(&self) -> Option<Offered> {
        if let Some(fix) = self.method.in_place_of_the_plan.clone() {
            return Some(Offered {
                fix,
                ..self.method.offered.clone()?
            });
        }
        let mut offered = self
            .method
            .offered
            .clone()
            .filter(|_| !self.repair.is_refused)?;
        if let Some(fix) = self.exact_fix() {
            offered.fix = fix;
        }
        Some(offered)
    }

    /// The command that installs the very wheels that `fix` would, where those are known.
    fn exact_fix(&self) -> Option<Fix> {
        let changes = &self.repair.changes;
        if changes.is_empty() || self.method.conda.is_some() || self.repair.is_on_paper {
            return None;
        }
        let command = self.command()?;
        let mut names = Vec::new();
        for change in changes
            .iter()
            .filter(|change| change.to.is_some() && !change.is_forced)
        {
            names.push(title(&change.name, change.to.as_ref()));
        }
        names.truncate(NAMED);
        if changes.len() > names.len() {
            names.push("what goes with that".to_owned());
        }
        let more = if self.repair.files.is_empty() {
            "can be undone"
        } else {
            "writes it into the project"
        };
        let names = list(names, "and");
        let summary = match self.method.search_path {
            Some(_) => format!(
                "Install {names}, and put the libraries on the search path. `kernelfit fix` needs no such path"
            ),
            None => format!("Install {names}. `kernelfit fix` does the same, and {more}"),
        };
        Some(Fix {
            breaks: self.method.casualties.clone(),
            ..Fix::new(Action::Install, summary, command)
        })
    }

    fn was_compiled(&self, name: &str) -> bool {
        let mut packages = self.before.packages.iter();
        packages.any(|own| {
            crate::model::known::normalise(&own.name) == name && !own.libraries.is_empty()
        })
    }

    fn command(&self) -> Option<String> {
        let printer = CommandPrinter::of(&self.before);
        let settings = Settings::load(&self.options).ok()?;
        let installer = if printer.installer == Installer::Uv {
            Installer::Uv
        } else {
            Installer::Pip
        };
        let mut printer = printer.using(installer);
        printer.interpreter.indexes.named.clear();
        printer.interpreter.indexes.bound.clear();
        let mut commands = Vec::new();
        // One command for each index, so that no package is looked for in another's.
        let mut installs: Vec<(Option<&url::Url>, Install)> = Vec::new();
        for change in &self.repair.changes {
            let Some(version) = &change.to else {
                commands.push(Command::Uninstall(change.name.clone()));
                continue;
            };
            let place = change.link.as_ref()?.found_at.as_ref();
            if installs.iter().all(|(own, _)| *own != place) {
                let mut install = Install {
                    no_deps: true,
                    ..Install::default()
                };
                let is_the_only_one = |place: &url::Url| {
                    matches!(&settings.usual_places()[..], [only] if is_same_index(only, place))
                        && !settings.is_named_by(&self.options, place)
                        && !settings.must_be_named(place, installer)
                        && self.project.is_none()
                };
                if let Some(place) =
                    place.filter(|place| change.index.is_some() && !is_the_only_one(place))
                {
                    install.no_index = settings.is_one_page(place);
                    let kind = if install.no_index {
                        IndexKind::FindLinks
                    } else {
                        IndexKind::IndexUrl
                    };
                    install.index = Some((kind, for_a_command(place)));
                }
                installs.push((place, install));
            }
            let (_, install) = installs.iter_mut().find(|(own, _)| *own == place)?;
            // An installer would prefer the release's compiled wheel to its pure-Python one.
            let link = change.link.as_ref()?;
            let loses_its_kernels = change.from == change.to
                && link.file_name().ends_with("-any.whl")
                && self.was_compiled(&change.name);
            if loses_its_kernels || change.follows_its_host {
                install
                    .requirements
                    .push(format!("{} @ {}", change.name, shown(&link.url)));
            } else {
                install
                    .requirements
                    .push(format!("{}=={version}", change.name));
            }
            // The installer would find the same release, or another build of it, good enough.
            if change
                .from
                .as_ref()
                .is_some_and(|from| from.split('+').next() == Some(version))
                || change.from == change.to
            {
                install.replace.push(change.name.clone());
            }
        }
        commands.extend(
            installs
                .into_iter()
                .map(|(_, install)| Command::Install(install)),
        );
        commands.extend(self.method.search_path.clone());
        Some(printer.print(&Command::Then(commands)))
    }
}
