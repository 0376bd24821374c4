//! Turns a plan's choices into its folder, variables, list of steps and record.

use std::collections::BTreeMap;

use serde_json::json;

use super::Planner;
use crate::make::build::host_compiler::toolset;
use crate::make::build::project::Kind;
use crate::make::build::provision::{Provision, helper_path};
use crate::make::build::python::{Python, Torch};
use crate::make::build::recipe::Recipe;

use crate::make::build::step::{Action, Stage, Step, shown, variable};
use crate::make::build::toolkit::Located;
use crate::make::build::{Inner, Setup, Tool, estimate};
use crate::make::repack::{RECORD_VERSION, with_local};
use crate::model::facts::Toolkit;
use crate::model::variant::Variant;
use crate::rules::targets::Targets;
use crate::sources::cache::fingerprint;

/// Raise it when the layout of a build's folder changes.
const ROOM: &str = "builds-v1";

pub(super) struct Choices {
    pub toolkit: &'static Toolkit,
    pub cuda: Located,
    pub host: Located,
    pub python: Python,
    pub torch: Option<Torch>,
    pub targets: Targets,
    pub recipe: Recipe,
}

/// Where things lie in a build's folder.
pub(super) struct Places {
    pub work: String,
    pub source: String,
    /// What the project gets as CUDA_HOME.
    pub cuda: String,
    pub programs: String,
    pub python: String,
    pub helper: String,
}

impl Planner<'_> {
    pub(super) fn setup(&self, choices: &Choices) -> Setup {
        let Choices {
            toolkit,
            cuda,
            host,
            python,
            torch,
            targets,
            recipe,
        } = choices;
        let builder = &self.builder;
        let windows = self.builder.is_windows();
        // Builds for several torches lie side by side only if their versions differ.
        let stated_torch = torch.as_ref().filter(|_| {
            self.request.compiler.torch.is_some() && self.project.kind == Kind::Extension
        });
        let for_torch = stated_torch
            .map(|torch| format!(".torch{}", pep440_rs::Version::new(torch.version.release())));
        let label = format!(
            "{}.{}{}",
            Variant::Cuda(toolkit.version),
            targets.label(),
            for_torch.unwrap_or_default()
        );
        let mut about = json!({
            "source": self.source.label(),
            "cuda": toolkit.version,
            "flags": targets.nvcc().join(" "),
            "python": (self.project.kind != Kind::Cmake).then_some(python.release),
            "torch": torch.as_ref().map(|torch| torch.version.to_string()),
            "platform": builder.platform,
            "settings": self.request.settings,
        });
        // Only where it is set, so that the folders of other builds keep their names.
        if self.request.lean {
            about["lean"] = true.into();
        }
        let key = fingerprint(&(&about, &self.source.identity));
        let place = fingerprint(&(
            &key,
            &self.source.files,
            &cuda.path,
            &host.path,
            &python.interpreter,
            &python.shared,
        ));
        let work = format!(
            "{}/{ROOM}/{}-{}",
            builder.cache,
            self.project.name,
            if builder.is_here { &place } else { &key }
        );
        let programs = format!("{work}/python/{}", if windows { "Scripts" } else { "bin" });
        let places = Places {
            source: format!("{work}/source"),
            cuda: if windows {
                cuda.path.clone()
            } else {
                format!("{work}/cuda")
            },
            python: format!("{programs}/python"),
            helper: helper_path(builder),
            programs,
            work,
        };
        let jobs = self
            .request
            .jobs
            .or_else(|| builder.is_here.then(|| builder.jobs(recipe.gb_per_job)));
        let wants_cudnn = !["USE_CUDNN", "CUDNN_ROOT"]
            .iter()
            .any(|name| self.request.settings.contains_key(*name));
        let cudnn = recipe
            .cudnn
            .filter(|_| wants_cudnn)
            .and_then(|wheel| Provision::from_wheel(builder, wheel, &places.python));
        let blas = self.blas(recipe, &places);
        let ccache = builder
            .program("ccache")
            .map(|path| path.display().to_string());
        let fetched_ccache = ccache
            .is_none()
            .then(|| Provision::from_conda(builder, "ccache", None))
            .flatten();
        let ccache = ccache.or_else(|| {
            fetched_ccache
                .as_ref()
                .map(|provision| format!("{}/bin/ccache", provision.folder))
        });

        let mut tools = vec![cuda.tool.clone(), host.tool.clone()];
        tools.push(Tool::new(
            "Python",
            python.release,
            python
                .provision
                .as_ref()
                .map_or(python.interpreter.clone(), Provision::origin),
        ));
        tools.extend(torch.as_ref().map(|torch| {
            Tool::new(
                "torch",
                &torch.version,
                if torch.is_installed {
                    "the environment's"
                } else {
                    "to be installed for the build"
                },
            )
        }));
        tools.extend(cudnn.as_ref().map(|cudnn| {
            Tool::new(
                "cuDNN",
                recipe
                    .cudnn
                    .unwrap_or_default()
                    .rsplit("-cu")
                    .next()
                    .map_or("", |tail| tail[2..].trim_start_matches("==")),
                cudnn.origin(),
            )
        }));
        tools.extend(blas.as_ref().map(|blas| blas.tool.clone()));
        tools.extend(recipe.tools.iter().find_map(|tool| {
            Some(Tool::new(
                "CMake",
                tool.strip_prefix("cmake")?,
                "to be installed for the build",
            ))
        }));
        tools.extend(ccache.as_ref().filter(|_| !windows).map(|path| {
            Tool::new(
                "ccache",
                "",
                fetched_ccache
                    .as_ref()
                    .map_or(path.clone(), Provision::origin),
            )
        }));

        let fill = self.filler(choices, &places, &label, jobs);
        let mut steps: Vec<_> = [&cuda.provision, &host.provision, &python.provision]
            .into_iter()
            .flatten()
            .filter_map(|provision| provision.step(Stage::Provision))
            .collect();
        steps.extend(
            fetched_ccache
                .and_then(|provision| provision.step(Stage::Provision))
                .map(|step| Step {
                    optional: true,
                    ..step
                }),
        );
        steps.extend(self.preflight(choices, &places, ccache.as_deref().unwrap_or("ccache")));
        steps.extend(self.source_steps(&places));
        steps.extend(windows.then(|| {
            Step::new(
                Stage::Prepare,
                "Correct the copy's flags",
                Action::Lint {
                    folder: places.source.clone(),
                    cuda: toolkit.version,
                },
            )
        }));
        steps.extend(self.python_steps(choices, &places));
        steps.extend(cudnn.as_ref().and_then(|cudnn| cudnn.step(Stage::Prepare)));
        steps.extend(
            blas.as_ref()
                .and_then(|blas| blas.provision.step(Stage::Prepare)),
        );
        let definitions = self
            .request
            .settings
            .iter()
            .filter(|_| self.project.kind == Kind::Cmake)
            .map(|(name, value)| format!("-D{name}={value}"));
        let configure: Vec<_> = recipe
            .configure
            .iter()
            .map(|word| fill(word))
            .chain(definitions)
            .collect();
        let own_folder = self
            .project
            .subfolder
            .iter()
            .map(|part| format!("/{}", part.display()));
        let own_folder = places.source.clone() + &own_folder.collect::<String>();
        if !configure.is_empty() {
            steps.push(Step::run(
                Stage::Configure,
                "Configure",
                configure,
                Some(&own_folder),
            ));
        }
        steps.push(Step::run(
            Stage::Compile,
            "Compile",
            recipe.compile.iter().map(|word| fill(word)).collect(),
            Some(&own_folder),
        ));
        let mut libraries: Vec<_> = self
            .request
            .settings
            .get("CUDNN_ROOT")
            .into_iter()
            .cloned()
            .collect();
        libraries.extend(
            cudnn
                .iter()
                .chain(blas.as_ref().map(|blas| &blas.provision))
                .map(|provision| provision.folder.clone()),
        );
        steps.extend(self.verify_steps(choices, &places, &libraries));

        let mut variables: BTreeMap<_, _> = recipe
            .variables
            .iter()
            .map(|(name, value)| (name.clone(), fill(value)))
            .collect();
        variables.extend(self.toolchain_variables(choices, &places, cudnn.as_ref()));
        variables.extend(blas.iter().flat_map(|blas| blas.variables.clone()));
        variables.extend(
            self.project
                .force_build
                .iter()
                .map(|name| (name.clone(), "TRUE".to_owned())),
        );
        variables.extend(self.request.settings.clone());

        let mut record = about;
        record["key"] = key.into();
        record["revision"] = self.source.identity.clone().into();
        record["compiler"] = format!("{} {}", host.tool.name, host.tool.version).into();
        let to_fetch = |provision: &Option<Provision>, gb| {
            if provision
                .as_ref()
                .is_some_and(|provision| !provision.is_done())
            {
                gb
            } else {
                0
            }
        };
        Setup {
            recipe: recipe.title.to_owned(),
            capabilities: targets.real.clone(),
            label,
            tools,
            jobs,
            disk_gb: recipe.disk_gb
                + to_fetch(
                    &cuda.provision,
                    if self.project.needs_libraries { 6 } else { 2 },
                )
                + torch
                    .as_ref()
                    .map_or(0, |torch| if torch.is_installed { 0 } else { 6 }),
            minutes: jobs
                .map(|jobs| estimate::minutes(recipe, &self.project, targets.real.len(), jobs)),
            left_out: self.left_out(recipe, blas.is_some()),
            folder: shown(&places.work),
            variables,
            steps,
            inner: Inner {
                source: self.word.to_owned(),
                request: self.request.clone(),
                machines: self.machines.to_vec(),
                platform: builder.platform,
                project: self.project.clone(),
                source_folder: self.local_source().map(|(folder, _)| folder),
                record: json!({"schema": RECORD_VERSION, "kernelfit": env!("CARGO_PKG_VERSION"), "build": record}),
                helper: places.helper.clone(),
                work: places.work.clone(),
                gb_per_job: recipe.gb_per_job,
                toolset: toolset(toolkit),
            },
        }
    }

    /// What the wheel will lack, but for what the user has asked for with `--set`.
    fn left_out(&self, recipe: &Recipe, has_blas: bool) -> Vec<String> {
        let is_asked_for = |name: &str| {
            self.request
                .settings
                .get(name)
                .is_some_and(|value| value != "0")
        };
        let lacking = recipe
            .leaves_out
            .iter()
            .filter(|(name, _)| !is_asked_for(name));
        let mut left_out: Vec<_> = lacking.map(|(_, feature)| feature.clone()).collect();
        if self.project.kind == Kind::Torch && !has_blas && !is_asked_for("BLAS") {
            left_out.push(
                "LAPACK, which torch.linalg needs on the CPU, unless the machine has one".into(),
            );
        }
        left_out
    }

    /// Fills the placeholders of the recipe's words.
    fn filler(
        &self,
        choices: &Choices,
        places: &Places,
        label: &str,
        jobs: Option<usize>,
    ) -> impl Fn(&str) -> String + use<> {
        let Choices {
            toolkit,
            torch,
            targets,
            ..
        } = choices;
        // Where the extension builder takes no list that serves, it gets one that it takes, and nvcc gets the
        // real flags.
        let torch_list = torch.as_ref().map_or_else(
            || targets.dotted(),
            |torch| {
                crate::make::flags::extension_list(&self.demand, toolkit, &torch.version)
                    .unwrap_or_else(|| "7.5".into())
            },
        );
        let numbers: Vec<_> = targets
            .real
            .iter()
            .map(|cc| cc.number().to_string())
            .collect();
        let values = [
            ("{python}", places.python.clone()),
            ("{dist}", format!("{}/dist", places.work)),
            ("{work}", places.work.clone()),
            ("{cuda}", places.cuda.clone()),
            (
                "{version}",
                self.project
                    .version
                    .as_ref()
                    .map(|version| with_local(version, label).to_string())
                    .unwrap_or_default(),
            ),
            (
                "{jobs}",
                jobs.map_or_else(|| variable("jobs"), |jobs| jobs.to_string()),
            ),
            ("{torch_list}", torch_list),
            ("{cmake_list}", targets.cmake()),
            ("{numbers}", numbers.join(";")),
            ("{nvcc_flags}", targets.nvcc().join(" ")),
        ];
        move |word| {
            values.iter().fold(word.to_owned(), |word, (name, value)| {
                word.replace(name, value)
            })
        }
    }

    fn toolchain_variables(
        &self,
        choices: &Choices,
        places: &Places,
        cudnn: Option<&Provision>,
    ) -> BTreeMap<String, String> {
        let cuda = &places.cuda;
        let windows = self.builder.is_windows();
        let separator = if windows { ";" } else { ":" };
        let mut variables = vec![
            (
                "PATH",
                [
                    format!("{cuda}/bin"),
                    places.programs.clone(),
                    variable("PATH"),
                ]
                .join(separator),
            ),
            (
                "CUDACXX",
                format!("{cuda}/bin/nvcc{}", if windows { ".exe" } else { "" }),
            ),
        ];
        if !windows {
            let cxx = format!("{cuda}/bin/g++");
            variables.extend([
                ("CC", format!("{cuda}/bin/gcc")),
                ("CXX", cxx.clone()),
                ("CUDAHOSTCXX", cxx),
            ]);
            variables.push(("CCACHE_DIR", format!("{}/ccache", self.builder.cache)));
            variables.push(("CCACHE_BASEDIR", places.work.clone()));
            variables.push(("CPATH", format!("{}/include", places.work)));
            variables.push(("LIBRARY_PATH", format!("{}/lib64/stubs", choices.cuda.path)));
        }
        variables.extend(self.old_extension_variables(choices, places));
        variables.extend(cudnn.map(|cudnn| ("CUDNN_ROOT", cudnn.folder.clone())));
        variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }
}
