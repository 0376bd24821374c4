//! The last steps of a plan: the wheel is made to stand alone, and then imported in a fresh environment.

use serde_json::json;

use super::Planner;
use super::setup::{Choices, Places};
use crate::make::build::companions;
use crate::make::build::project::Kind;
use crate::make::build::step::{Action, Stage, Step, words};

const STANDALONE: &str = include_str!("../standalone.py");
const TRIAL: &str = include_str!("../trial.py");

impl Planner<'_> {
    /// `libraries` are the folders beside the toolkit that the build takes libraries from.
    pub(super) fn verify_steps(
        &self,
        choices: &Choices,
        places: &Places,
        libraries: &[String],
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        if self.project.kind == Kind::Cmake {
            steps.push(Step::new(
                Stage::Verify,
                "Pack the wheel",
                Action::PackCmake,
            ));
        }
        if self.builder.is_windows() {
            return steps;
        }
        let mut add_script = |title: &str, name: &str, text: &str, arguments: Vec<String>| {
            let path = format!("{}/{name}", places.work);
            let start = words([&places.python, &path, &places.work, &self.builder.cache]);
            steps.push(Step::new(
                Stage::Verify,
                title,
                Action::Write {
                    path,
                    text: text.to_owned(),
                },
            ));
            steps.push(Step::run(
                Stage::Verify,
                title,
                [start, arguments].concat(),
                Some(&places.work),
            ));
        };
        let kind = if choices.torch.is_some() {
            "beside-torch"
        } else {
            "alone"
        };
        let toolkit = words([&choices.toolkit.version.to_string(), kind, &places.cuda]);
        add_script(
            "Make the wheel stand alone",
            "standalone.py",
            STANDALONE,
            [&toolkit, libraries].concat(),
        );
        add_script(
            "Import it in a fresh environment",
            "trial.py",
            TRIAL,
            self.trial_arguments(choices),
        );
        steps
    }

    fn trial_arguments(&self, choices: &Choices) -> Vec<String> {
        let Choices {
            torch,
            python,
            recipe,
            ..
        } = choices;
        let as_text =
            |folders: &[std::path::PathBuf]| words(folders.iter().map(|folder| folder.display()));
        // The user's torch may be on no index, so it is read where it is.
        let has_users_torch = torch.as_ref().is_some_and(|torch| torch.is_installed);
        let tried = self.companions_to_try(python.release);
        let sites = match &self.environment {
            Some(environment) if !tried.is_empty() => as_text(&environment.sites),
            _ => Vec::new(),
        };
        let programs: serde_json::Map<_, _> = tried
            .iter()
            .map(|companion| (companion.name.to_owned(), companion.program.into()))
            .collect();
        let settings = json!({
            "shared": if has_users_torch { as_text(&python.shared) } else { Vec::new() },
            "first": if torch.is_some() { "import torch; " } else { "" },
            "program": recipe.first_use,
            "companions": programs,
            "sites": sites,
        });
        let mut arguments = vec![settings.to_string()];
        if !has_users_torch {
            arguments.extend(recipe.companions.clone());
            arguments.extend(
                torch
                    .iter()
                    .flat_map(|torch| torch.requirement(self.builder.platform)),
            );
        }
        arguments
    }

    /// The user's packages that must go on working beside the torch that is being built.
    pub(super) fn companions_to_try(
        &self,
        python: crate::Release,
    ) -> Vec<&'static companions::Companion> {
        let Some(environment) = &self.environment else {
            return Vec::new();
        };
        if self.project.kind != Kind::Torch
            || !self.builder.is_here
            || environment.python != Some(python)
        {
            return Vec::new();
        }
        let installed = environment.installed();
        let is_installed = |name| installed.iter().any(|(package, _)| package.is(name));
        companions::ALL
            .iter()
            .filter(|companion| is_installed(companion.name))
            .collect()
    }
}
