//! The fixes for one cause that change no release: a setting, the driver, retargeting, or a build. All but the last are
//! tried on paper first.

use kernelfit_fatbin::ImageKind;

use super::loading::{self, reinstall};
use super::predict::State;
use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::model::source_builds;
use crate::model::wheel_name::is_conda_name;
use crate::plan::ways::retarget_command;
use crate::report::action::{Action, Cause, CodeObstacle, Fault, FileRole};
use crate::report::command::{Command, CommandPrinter};
use crate::report::findings::driver;
use crate::report::words::{methods_in_words, toolkit_range};
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::loading::Kind;
use crate::rules::retarget::Means;
use crate::rules::role::overwritten_twin;
use crate::rules::targets::gencode;
use crate::rules::toolkit::compiling;
use crate::{ComputeCapability, Fix, Machine, TargetKind, Verdict};

pub(super) fn for_cause(judge: &Judge, cause: &Cause, machines: &[Machine]) -> Vec<Fix> {
    let installation = judge.installation;
    let package = judge.subjects[cause.package].package;
    match &cause.fault {
        Fault::Code {
            machine,
            obstacle,
            owner,
            file,
        } => {
            let state = State {
                installation: judge.around(cause.package),
                machines: vec![machine.clone()],
            };
            let owner = state
                .installation
                .packages
                .iter()
                .find(|package| package.name == *owner)
                .unwrap_or(package);
            let printer = CommandPrinter::of(installation);
            let mender = Mender {
                installation,
                package,
                machine,
                before: state.verdict_of_code(),
                state: &state,
                printer,
            };
            mender.fixes(*obstacle, owner, *file)
        }
        Fault::Load(index) => match &judge.obstacles[cause.package][*index].kind {
            Kind::Loader { faults, blame, .. } => {
                loading::fixes(installation, package, faults, blame, machines)
            }
            Kind::Partner { name, installed } => Vec::from_iter(loading::same_release(
                installation,
                package,
                name,
                *installed,
            )),
            Kind::HostFails(_) | Kind::OldCudnn { .. } => Vec::new(),
        },
        Fault::Damaged => vec![reinstall(installation, package)],
        Fault::BuiltWithoutCuda if Family::of(&package.name).is_none() => {
            if let Some(twin) = overwritten_twin(installation, package) {
                let summary = format!("Install {} again, over it", twin.name);
                return vec![Fix {
                    summary,
                    ..reinstall(installation, twin)
                }];
            }
            let wanted =
                known::package(&package.name).and_then(|known| known.gpu_requirement.as_ref());
            let command =
                Command::run("kernelfit resolve").with_package(wanted.unwrap_or(&package.name));
            vec![Fix::new(
                Action::Advice,
                "Find a CUDA build to install",
                CommandPrinter::of(installation).print(&command),
            )]
        }
        Fault::BuiltWithoutCuda | Fault::OtherCudaThanHost => Vec::new(),
    }
}

/// A package whose GPU code does not load on one chip.
struct Mender<'a> {
    installation: &'a Installation,
    package: &'a Package,
    machine: &'a Machine,
    /// The package first, then what bears on it.
    state: &'a State,
    before: Verdict,
    printer: CommandPrinter,
}

impl Mender<'_> {
    fn fixes(&self, obstacle: CodeObstacle, owner: &Package, file: FileRole) -> Vec<Fix> {
        let mut fixes = Vec::new();
        if let CodeObstacle::Setting(variable) = obstacle {
            let unset = Command::Unset(vec![variable.to_owned(), variable.replace("_PTX", "")]);
            return vec![Fix::new(
                Action::Unset,
                "Remove the setting",
                self.printer.print(&unset),
            )];
        }
        if matches!(obstacle, CodeObstacle::Image | CodeObstacle::Runtime) {
            fixes.extend(self.update_driver());
        }
        fixes.extend(self.retarget());
        fixes.extend(self.look_further(owner, obstacle));
        if obstacle != CodeObstacle::Runtime && file != FileRole::Nvidia {
            fixes.extend(self.build(owner, file));
        }
        fixes
    }

    fn cc(&self) -> ComputeCapability {
        self.machine.gpus[0].cc[0]
    }

    fn verdict_after(&self, action: &Action) -> Verdict {
        self.state
            .after(action)
            .map_or(self.before, |state| state.verdict_of_code())
    }

    fn update_driver(&self) -> Option<Fix> {
        let oldest = Judge::new(&self.state.installation).oldest_driver(0, self.cc());
        let fix = driver::update(oldest, &[self.cc()]);
        (self.verdict_after(&fix.action) < self.before).then_some(fix)
    }

    /// The package alone, or else with the libraries that it loads.
    fn retarget(&self) -> Option<Fix> {
        let Installation { name, kind, .. } = self.installation;
        if !self.before.is_no() || *kind == TargetKind::Archive && is_conda_name(name) {
            return None;
        }
        let devices = Device::all(&self.state.machines);
        let means = Means {
            devices: &devices,
            installed: &[],
        };
        let mut packages = Vec::new();
        let mut methods = Vec::new();
        let all = &self.state.installation.packages;
        for (group, with_dependencies) in [(&all[..1], false), (&all[1..], true)] {
            let known = packages.len();
            for package in group {
                // Its host is a package of its own, and no dependency that `retarget` would rewrite.
                let own = if with_dependencies && known::host(&package.name).is_some() {
                    Vec::new()
                } else {
                    means.predict(package).1
                };
                if !own.is_empty() {
                    packages.push(known::canonical(&package.name));
                    methods.extend(own);
                }
            }
            let action = Action::Retarget {
                packages: packages.clone(),
            };
            if packages.len() > known && self.verdict_after(&action).runs() {
                methods.sort();
                let summary = format!(
                    "Keep this version and {}, which no GPU has confirmed yet",
                    methods_in_words(&methods)
                );
                return Some(Fix::new(
                    action,
                    summary,
                    self.printer
                        .print(&self.retarget_command(with_dependencies)),
                ));
            }
        }
        None
    }

    fn retarget_command(&self, with_dependencies: bool) -> Command {
        let bare = Command::run("kernelfit retarget");
        let command = match self.installation.kind {
            TargetKind::Archive | TargetKind::File => bare.with_path(&self.installation.name),
            _ => retarget_command(self.package).unwrap_or(bare.with("WHEEL_OR_LIBRARY")),
        };
        let command = command
            .with_gpus([self.cc()])
            .with_driver(&self.machine.driver);
        if with_dependencies {
            command.with("--with-deps")
        } else {
            command
        }
    }

    /// For a published package whose builds the catalog does not know.
    fn look_further(&self, owner: &Package, obstacle: CodeObstacle) -> Option<Fix> {
        if !owner.published || owner.version.is_none() || Family::of(&self.package.name).is_some() {
            return None;
        }
        let which = if obstacle == CodeObstacle::GpuTooNew {
            "a newer"
        } else {
            "an older"
        };
        let mut summary = format!("Look for {which} build");
        if matches!(obstacle, CodeObstacle::GpuTooOld | CodeObstacle::GpuTooNew)
            && let Some(range) = toolkit_range(&[self.cc()])
        {
            summary += &format!(", made with {range}");
        }
        let command = Command::run("kernelfit resolve")
            .with_package(&owner.name)
            .with_gpus([self.cc()]);
        Some(Fix::new(
            Action::Advice,
            summary,
            self.printer.print(&command),
        ))
    }

    fn build(&self, owner: &Package, file: FileRole) -> Option<Fix> {
        let cc = self.cc();
        let name = known::canonical(&owner.name);
        let toolkits = toolkit_range(&[cc])?;
        let command = |source: &str| {
            self.printer
                .print(&Command::run("kernelfit build").with(source).with_gpus([cc]))
        };
        if let Some(release) = owner.release()
            && source_builds::era(&name, &release).is_some()
        {
            let cuda = compiling(&name, &release, &[cc]).last()?.version;
            let summary = format!(
                "Keep this version and build it from source with CUDA {cuda}, which takes hours"
            );
            return Some(Fix::new(
                Action::Build,
                summary,
                command(&format!("{name}=={release}")),
            ));
        }
        // A published companion follows its lead.
        if owner.published && Family::of(&name).is_some() {
            return None;
        }
        if owner.release().is_some() && owner.host_name().is_some() {
            return Some(Fix::new(
                Action::Build,
                format!("Rebuild it with {toolkits}, in its source folder"),
                command("."),
            ));
        }
        let verb = if file == FileRole::BareImage {
            "Compile"
        } else {
            "Rebuild"
        };
        let summary = format!(
            "{verb} it with {toolkits} and the nvcc flag -gencode {}",
            gencode(cc, ImageKind::Cubin)
        );
        Some(Fix::new(Action::Build, summary, None))
    }
}
