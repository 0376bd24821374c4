//! The steps that prove the toolchain, get the source and make the build's Python.

use std::path::PathBuf;

use serde_json::json;

use super::Planner;
use super::setup::{Choices, Places};
use crate::make::build::host_compiler::c_compiler;
use crate::make::build::project::Kind;
use crate::make::build::source::{Origin, checkout, lock_of, shown_repository};
use crate::make::build::step::{Action, Stage, Step, variable, words};
use crate::sources::cache::fingerprint;
use crate::sources::http;

/// It includes the headers that a wrong host compiler trips over.
const PROBE: &str = "#include <cmath>
#include <functional>
#include <string>
__global__ void probe(float *x) { x[threadIdx.x] = sinf(*x) + cospif(*x) + rsqrtf(*x); }
int main() { probe<<<1, 1>>>(nullptr); return cudaDeviceSynchronize(); }
";
/// Windows has no shell to run the preflight's own test with. The log holds this command, so the message is
/// not spelled out: `explain` would take it for the cause of any failure.
const HAS_HEADERS: &str = "import os, sys, sysconfig; \
                           os.path.exists(os.path.join(sysconfig.get_paths()['include'], 'Python.h')) or \
                           sys.exit('Python.h: ' + os.strerror(2))";

impl Planner<'_> {
    pub(super) fn preflight(&self, choices: &Choices, places: &Places, ccache: &str) -> Vec<Step> {
        let (
            Choices {
                cuda,
                host,
                targets,
                recipe,
                ..
            },
            work,
        ) = (choices, &places.work);
        let title = "Compile and link a tiny kernel";
        let arrange = words([
            "sh",
            &places.helper,
            "arrange",
            &places.cuda,
            &cuda.path,
            &c_compiler(&host.path),
            &host.path,
            ccache,
            &targets.nvcc().join(" "),
        ]);
        let mut compile = words([
            &format!("{}/bin/nvcc", places.cuda),
            "probe.cu",
            "-o",
            "probe.exe",
        ]);
        match self.builder.is_windows() {
            true => compile.extend(targets.nvcc()),
            // CUDA 8 stops at C++11.
            false => compile.push(format!(
                "-std=c++{}",
                if choices.toolkit.version.major < 9 {
                    11
                } else {
                    recipe.standard
                }
            )),
        }
        let probe = Action::Write {
            path: format!("{work}/probe.cu"),
            text: PROBE.into(),
        };
        let mut steps = vec![Step::new(Stage::Preflight, title, probe)];
        if !self.builder.is_windows() {
            steps.push(Step::run(Stage::Preflight, title, arrange, None));
        }
        steps.push(Step::run(Stage::Preflight, title, compile, Some(work)).testing_compiler());
        if !self.builder.is_windows() && self.project.kind != Kind::Cmake {
            let title = "Compile Python.h";
            let find = words([
                "sh",
                &places.helper,
                "python_headers",
                work,
                &choices.python.interpreter,
            ]);
            steps.push(Step::run(Stage::Preflight, title, find, None));
            let compile = words([
                &format!("{}/bin/g++", places.cuda),
                "-fsyntax-only",
                "probe.cpp",
            ]);
            steps.push(Step::run(Stage::Preflight, title, compile, Some(work)).testing_compiler());
        }
        steps
    }

    /// The folder of a source on this machine, and the file in it if it is an archive.
    pub(super) fn local_source(&self) -> Option<(PathBuf, Option<String>)> {
        match &self.source.origin {
            Origin::Folder(folder) => Some((self.project.tree_around(folder), None)),
            Origin::Sdist(link) => Some((
                http::local_path(&link.url)?.parent()?.to_owned(),
                Some(link.file_name()),
            )),
            Origin::Git { .. } => None,
        }
    }

    pub(super) fn source_steps(&self, places: &Places) -> Vec<Step> {
        let title = "Get the source";
        let to = &places.source;
        let once = |name: &str, command, folder| {
            Step::run(Stage::Prepare, title, command, folder)
                .once(format!("{}/{name}.done", places.work))
        };
        let mut steps = match (&self.source.files, &self.source.origin) {
            (Some(from), origin) if self.builder.is_here => {
                let guard = matches!(origin, Origin::Git { .. }).then(|| lock_of(from));
                vec![Step::new(
                    Stage::Prepare,
                    title,
                    Action::Copy {
                        from: self.project.tree_around(from),
                        to: to.clone(),
                        guard,
                    },
                )]
            }
            (_, Origin::Git { address, revision }) => {
                let commands = checkout(
                    &shown_repository(address),
                    self.source.identity.as_ref().unwrap_or(revision),
                );
                (1..)
                    .zip(commands)
                    .map(|(number, command)| once(&format!("git-{number}"), command, Some(to)))
                    .collect()
            }
            (_, Origin::Sdist(link)) => {
                let file = self.local_source().and_then(|(_, file)| file);
                let from = file.map_or_else(
                    || http::shown(&link.url),
                    |file| format!("{}/{file}", variable("source")),
                );
                match self.builder.is_windows() {
                    true => {
                        let (archive, is_local) =
                            (format!("{}/sdist", places.work), !from.contains("://"));
                        let fetch = (!is_local).then(|| {
                            once(
                                "download",
                                words([
                                    "curl",
                                    "--fail",
                                    "--location",
                                    "--output",
                                    &archive,
                                    &from,
                                ]),
                                None,
                            )
                        });
                        let unpack = words([
                            "tar",
                            "-xf",
                            if is_local { &from } else { &archive },
                            "--strip-components",
                            "1",
                        ]);
                        fetch
                            .into_iter()
                            .chain([once("source", unpack, Some(to))])
                            .collect()
                    }
                    false => vec![once(
                        "source",
                        words([
                            "sh",
                            &places.helper,
                            "unpack",
                            to,
                            &from,
                            link.sha256.as_deref().unwrap_or("-"),
                        ]),
                        None,
                    )],
                }
            }
            (_, Origin::Folder(_)) => {
                let (copy, from) = match self.builder.is_windows() {
                    true => (words(["xcopy", "/e", "/h", "/y", "/q"]), variable("source")),
                    false => (
                        words(["sh", &places.helper, "copy_source"]),
                        variable("source"),
                    ),
                };
                vec![Step::run(
                    Stage::Prepare,
                    title,
                    [copy, words([&from, "."])].concat(),
                    Some(to),
                )]
            }
        };
        let has_submodules = self
            .source
            .files
            .as_ref()
            .is_none_or(|files| files.join(".gitmodules").exists());
        if matches!(self.source.origin, Origin::Git { .. }) && has_submodules {
            steps.push(once(
                "submodules",
                words([
                    "git",
                    "submodule",
                    "update",
                    "--init",
                    "--recursive",
                    "--depth",
                    "1",
                    "--force",
                ]),
                Some(to),
            ));
        }
        steps
    }

    pub(super) fn python_steps(&self, choices: &Choices, places: &Places) -> Vec<Step> {
        let (
            Choices {
                python,
                torch,
                recipe,
                ..
            },
            title,
        ) = (choices, "Install the build tools");
        let once = |command: Vec<String>| {
            let marker = format!("{}/python-{}.done", places.work, fingerprint(&command));
            Step::run(Stage::Prepare, title, command, None).once(marker)
        };
        let install = |requirements: Vec<String>| {
            once(
                [
                    words([&places.python, "-m", "pip", "install"]),
                    requirements,
                ]
                .concat(),
            )
        };
        let mut steps = vec![once(words([
            &python.interpreter,
            "-m",
            "venv",
            &format!("{}/python", places.work),
        ]))];
        // The tools come before the user's packages are visible: pip would take theirs for installed,
        // programs and all.
        steps.push(install(words(["--upgrade", "pip"])));
        steps.push(install(
            [words(["--upgrade"]), recipe.tools.clone()].concat(),
        ));
        let library = if self.builder.is_windows() {
            "Lib".to_owned()
        } else {
            format!("lib/python{}", python.release)
        };
        let own_site = format!("{}/python/{library}/site-packages", places.work);
        if !python.shared.is_empty() {
            let text = python
                .shared
                .iter()
                .map(|site| {
                    format!(
                        "import site; site.addsitedir({})\n",
                        json!(site.to_string_lossy())
                    )
                })
                .collect();
            steps.push(Step::new(
                Stage::Prepare,
                title,
                Action::Write {
                    path: format!("{own_site}/user.pth"),
                    text,
                },
            ));
        }
        let own_torch = torch
            .iter()
            .filter(|torch| !torch.is_installed)
            .map(|torch| torch.requirement(self.builder.platform));
        let rest = own_torch.chain([self.project.requires.clone(), recipe.companions.clone()]);
        steps.extend(
            rest.filter(|requirements| !requirements.is_empty())
                .map(install),
        );
        steps.extend(self.old_extension_steps(title, &own_site, places));
        if self.project.kind != Kind::Cmake {
            let imports = if torch.is_some() {
                "; import torch.utils.cpp_extension"
            } else {
                ""
            };
            steps.push(Step::run(
                Stage::Prepare,
                title,
                words([&places.python, "-c", &format!("{HAS_HEADERS}{imports}")]),
                Some(&places.work),
            ));
        }
        steps
    }
}
