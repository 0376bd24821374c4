//! `resolve` for one package where no index can be asked, as on the page.

use super::any::Question;
use crate::catalog::lookup::measured_releases;
use crate::fixes::measured::newest_that_runs;
use crate::model::known;
use crate::model::requirement::{Requirement, bounds};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, Install};
use crate::rules::installation::Judge;
use crate::rules::package::cuda_of;
use crate::{Channel, Choice, Error, Machine, Resolution};

const ELSEWHERE: &str = "with the network, `kernelfit resolve` weighs every release";
const NOTE: &str = "This comes from the catalog alone, which has only some releases of the package. With the \
                    network, `kernelfit resolve` also weighs the others, and all that they depend on.";

impl Question<'_> {
    pub fn answer_from_the_catalog(&self, roots: &[Requirement]) -> Result<Resolution, Error> {
        let want = Want::of(&self.destination.interpreter, self.machines);
        let mut resolution = self.empty_answer()?;
        let mut is_known = false;
        for set in super::any::spellings(roots)? {
            let [root] = &set[..] else { break };
            let name = root.name.as_ref();
            if !root.extras.is_empty() || measured_releases(name, &want).is_empty() {
                continue;
            }
            is_known = true;
            resolution.choice = self.catalogued_choice(root);
            if resolution.choice.is_some() {
                break;
            }
        }
        if !is_known {
            return Err(Error::new(
                "the catalog cannot answer for that on this Python and platform",
            )
            .with_hint(ELSEWHERE));
        }
        // Another variant of a host, or a release that was not measured, may still run.
        if resolution.choice.is_none() {
            return Err(
                Error::new("the catalog alone shows no release that runs there")
                    .with_hint(ELSEWHERE),
            );
        }
        resolution.notes.push(NOTE.to_owned());
        Ok(resolution)
    }

    fn catalogued_choice(&self, root: &Requirement) -> Option<Choice> {
        let name = known::normalise(root.name.as_ref());
        let (version, installation) =
            newest_that_runs(&name, &bounds(root), self.destination, self.machines)?;
        let (judge, package) = (Judge::new(&installation), &installation.packages[0]);
        let targets: Vec<_> = self.machines.iter().map(Machine::as_target).collect();
        let capabilities = targets
            .iter()
            .flat_map(|machine| &machine.gpus)
            .flat_map(|gpu| &gpu.cc);
        let install = Command::Install(Install::of(&format!("{name}=={version}")));
        Some(Choice {
            packages: [(name.clone(), version.to_string())].into(),
            variant: cuda_of(package).map_or("default".to_owned(), |cuda| {
                Variant::built_with(Some(cuda)).to_string()
            }),
            command: CommandPrinter::of(self.destination).print(&install),
            channel: Channel::Default,
            third_party: false,
            verdict: judge.verdict(&targets),
            evidence: package.evidence,
            oldest_driver: capabilities
                .filter_map(|&cc| judge.oldest_driver(0, cc))
                .max(),
            pythons: self.destination.interpreter.release.into_iter().collect(),
            glibc: None,
            program: Vec::new(),
            order: vec![name],
            release: version.clone(),
            action: Action::Require,
            install: None,
            conda: None,
        })
    }
}
