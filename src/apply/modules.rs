//! `fix` never writes into a cluster's module. It offers a virtual environment over it.

use std::path::Path;

use super::FixPlan;
use crate::model::known::normalise;
use crate::report::action::Action;
use crate::report::command::{Command, quote};
use crate::words::list;
use crate::{Fix, files};

const FOLDER: &str = ".venv";

impl FixPlan<'_> {
    /// Takes the changes back if they would go into a module, or would stay hidden behind one.
    pub(super) fn object_to_a_module(&mut self, verdict: crate::Verdict) {
        if !self.repair.has_work() {
            return;
        }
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
        if !is_a_module && hiding.is_empty() {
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

        let mut steps = Vec::new();
        let mut root = environment.root.display().to_string();
        // A .pth file keeps these folders in view, but behind the environment's own.
        let mut folders = files::folders_in("PYTHONPATH");
        let has_a_search_path = !folders.is_empty();
        if is_a_module || !environment.is_virtual() {
            let mut names = (1..).map(|number| {
                if number == 1 {
                    FOLDER.to_owned()
                } else {
                    format!("{FOLDER}{number}")
                }
            });
            root = names
                .find(|name| !Path::new(name).exists())
                .unwrap_or_default();
            let venv = Command::Run(vec![python.display().to_string()])
                .with("-m")
                .with("venv");
            steps.push(venv.with("--system-site-packages").with(&root).to_string());
            if environment.is_virtual() {
                folders.extend(environment.own_sites().into_iter().cloned());
            }
        }
        if !folders.is_empty() {
            let mut print = Command::run("printf").with(r"%s\n");
            for folder in folders
                .iter()
                .filter_map(|folder| std::path::absolute(folder).ok())
            {
                print = print.with(folder.display().to_string());
            }
            let file = quote(&format!(
                "{root}/lib/python{release}/site-packages/modules.pth"
            ));
            steps.push(format!("{print} >> {file}"));
        }
        if has_a_search_path {
            steps.push(Command::Unset(vec!["PYTHONPATH".into()]).to_string());
        }
        steps.push(self.this_command().with("--env").with(root).to_string());

        let summary = "Mend a virtual environment that lies over the module. In each job, load the module, unset PYTHONPATH \
                       and use that environment's Python";
        let fix = Fix::new(Action::InstallElsewhere, summary, steps.join(" && "));
        self.repair.refuse(obstacle, verdict);
        self.repair.steps = vec![fix.clone()];
        self.method.in_place_of_the_plan = Some(fix);
    }

    /// The command that has led to this plan, without its environment.
    fn this_command(&self) -> Command {
        let mut command = match self.request.wanted() {
            Some(install) => install.requirements.iter().fold(
                Command::run("kernelfit resolve --install"),
                |command, need| command.with_package(need),
            ),
            None => Command::run("kernelfit fix"),
        };
        for (flag, names) in [
            ("--keep", &self.request.keep),
            ("--ignore", &self.request.ignore),
        ] {
            for name in names {
                command = command.with(flag).with_package(name);
            }
        }
        if self
            .machines
            .iter()
            .all(|machine| machine.found_by.is_some())
        {
            return command;
        }
        let gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
        let drivers = self
            .machines
            .iter()
            .filter_map(|machine| machine.driver.as_ref());
        command
            .with_gpus(gpus.filter_map(|gpu| gpu.cc.last().copied()))
            .with_driver(drivers)
    }
}
