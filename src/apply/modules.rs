//! `fix` never writes into a cluster's module. It offers a virtual environment over it.

use super::FixPlan;
use crate::Fix;
use crate::model::known::normalise;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, quote};
use crate::words::list;

const FOLDER: &str = ".venv";

impl FixPlan<'_> {
    /// Takes the changes back if they would go into a module, or would stay hidden behind one.
    pub(super) fn object_to_a_module(&mut self, verdict: crate::Verdict) {
        let environment = &self.environment;
        let mut hiding = Vec::new();
        for (package, folder) in environment.installed() {
            let is_changed = self
                .repair
                .changes
                .iter()
                .any(|change| normalise(&change.name) == normalise(&package.name));
            if is_changed && environment.is_ahead_of_the_installer(&folder) {
                hiding.push(package.title());
            }
        }
        let is_a_module = environment.is_a_module();
        if !self.repair.has_work() || !is_a_module && hiding.is_empty() {
            return;
        }
        let (Some(python), Some(release)) = (environment.program(), environment.python) else {
            return;
        };
        let obstacle = match is_a_module {
            true => format!(
                "{} belongs to a module, which `fix` never changes.",
                environment.root.display()
            ),
            false => format!(
                "PYTHONPATH supplies {}, as a loaded module does, and would hide any other release.",
                list(hiding, "and")
            ),
        };

        let printer = CommandPrinter::default();
        let mut steps = Vec::new();
        let mut root = environment.root.display().to_string();
        if !environment.is_virtual() {
            root = FOLDER.to_owned();
            let venv = Command::Run(vec![python.display().to_string()])
                .with("-m")
                .with("venv");
            steps.push(printer.print(&venv.with("--system-site-packages").with(FOLDER)));
        }
        // A .pth file keeps those folders in view, but behind the environment's own.
        if crate::files::variable("PYTHONPATH").is_some() {
            let file = quote(&format!(
                "{root}/lib/python{release}/site-packages/modules.pth"
            ));
            steps.push(format!(r#"echo "$PYTHONPATH" | tr : '\n' >> {file}"#));
            steps.push(printer.print(&Command::Unset(vec!["PYTHONPATH".into()])));
        }
        let mut again = Command::run("kernelfit fix --env").with(root);
        if self
            .machines
            .iter()
            .any(|machine| machine.found_by.is_none())
        {
            let gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
            again = again
                .with_gpus(gpus.filter_map(|gpu| gpu.cc.last().copied()))
                .with_driver(
                    self.machines
                        .iter()
                        .filter_map(|machine| machine.driver.as_ref()),
                );
        }
        steps.push(printer.print(&again));
        let summary = "Mend a virtual environment that lies over the module. In each job, load the module, unset PYTHONPATH \
                       and use that environment's Python";
        self.repair.refuse(obstacle, verdict);
        self.repair.steps = vec![Fix::new(
            Action::InstallElsewhere,
            summary,
            steps.join(" && "),
        )];
    }
}
