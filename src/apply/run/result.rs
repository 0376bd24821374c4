//! Whether the changes that have just been made are better than what was there.

use crate::apply::prove::{self, Outcome, Prover, Trials};
use crate::apply::{FixPlan, Repair, plan};
use crate::error::{Error, Result};
use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::rules::installation::Judge;
use crate::words::list;
use crate::{Report, Verdict};
impl FixPlan<'_> {
    /// Judges and imports the result. Returns the harm that it has done, if any.
    pub(super) fn try_out(
        &self,
        repair: &mut Repair,
        prover: &Prover,
        trials_before: &Trials,
    ) -> Result<Option<String>> {
        self.options.report_step("Importing the packages", 0, 0);
        let after = crate::apply::read(
            &self.current_environment(),
            self.machines,
            &self.options,
            &self.request,
        )?;
        self.check_installed(&after)?;
        let judge = Judge::new(&after);
        let report =
            crate::plan::advice::advise(std::slice::from_ref(&after), self.machines, &mut |_| None);
        if let Some(harm) = self.harm_on_paper(&judge, &report) {
            return Ok(Some(harm));
        }
        let mut trials = prover.try_all(&judge, Some(trials_before));
        // Where an extension is known to break, so do its users.
        trials.retain(|_, trial| trial.has_gpu_code || self.method.casualties.is_empty());
        if let Some(harm) = prove::first_loss(trials_before, &trials) {
            return Ok(Some(harm));
        }
        repair.obstacles.clear();
        repair.steps.clear();
        repair.verdict = Some(report.verdict);
        plan::leave_to_the_user(repair, &report, |_| true);
        trials.retain(|_, trial| trial.has_gpu_code);
        for (module, trial) in &trials {
            let obstacle = match (&trial.import, &trial.operation) {
                (Outcome::Failed(error), _) => format!("`import {module}` fails: {error}"),
                (_, Some(Outcome::Failed(error))) => {
                    format!("{module} imports, and its operation on the GPU fails: {error}")
                }
                _ => continue,
            };
            repair.obstacles.push(obstacle);
            repair.verdict = Some(Verdict::Fails);
        }
        for (import, operation, words) in [
            (
                Outcome::Worked,
                Some(Outcome::Worked),
                "Ran an operation on the GPU with",
            ),
            (
                Outcome::Worked,
                None,
                "Imported, without running anything on a GPU:",
            ),
            (
                Outcome::NeedsTheDriver,
                None,
                "Cannot be imported on a machine without NVIDIA's driver:",
            ),
        ] {
            let alike = trials
                .iter()
                .filter(|(_, trial)| trial.import == import && trial.operation == operation);
            let modules: Vec<_> = alike.map(|(module, _)| module).collect();
            if !modules.is_empty() {
                repair
                    .notes
                    .push(format!("{words} {}.", list(modules, "and")));
            }
        }
        Ok(None)
    }

    /// What the rules see to be worse than before, or no better.
    fn harm_on_paper(&self, new: &Judge, report: &Report) -> Option<String> {
        let old = Judge::new(&self.before);
        for &place in &new.reported {
            let name = &new.installation.packages[place].name;
            let Some(former) = self
                .before
                .packages
                .iter()
                .position(|package| package.name == *name)
            else {
                continue;
            };
            let ran = old
                .verdict_of(former, self.machines)
                .is_some_and(Verdict::runs);
            let has_stopped = ran
                && new
                    .verdict_of(place, self.machines)
                    .is_some_and(Verdict::is_no);
            let loads_no_more = old.load_verdict(former).runs() && new.load_verdict(place).is_no();
            if (has_stopped || loads_no_more) && !self.method.casualties.contains(name) {
                return Some(format!("{name} no longer loaded"));
            }
        }
        let failing = |judge: &Judge| {
            let fails = |place: &&usize| {
                judge
                    .verdict_of(**place, self.machines)
                    .is_some_and(Verdict::is_no)
            };
            judge.reported.iter().filter(fails).count()
        };
        if report.verdict.is_no()
            && self.repair.verdict.is_some_and(Verdict::runs)
            && failing(new) >= failing(&old)
        {
            let cause = report
                .findings
                .first()
                .map_or("", |finding| finding.message.trim_end_matches('.'));
            return Some(format!("they did not help. {cause}"));
        }
        None
    }

    /// An installer may report success and have put a package where Python does not look first.
    fn check_installed(&self, after: &Installation) -> Result<()> {
        for change in self.repair.changes.iter().filter(|change| !change.by_conda) {
            let Some(to) = &change.to else { continue };
            let mut own = after
                .packages
                .iter()
                .filter(|package| normalise(&package.name) == change.name);
            if !own.any(|package| package.parsed_version() == change.new_version()) {
                let name = &change.name;
                return Err(Error::new(format!(
                    "{name} {to} was installed, and Python would not import that copy"
                )));
            }
        }
        Ok(())
    }
}
