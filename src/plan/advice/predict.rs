//! Applies an action on paper, and has the result judged.

use crate::model::installation::Installation;
use crate::model::known;
use crate::model::machine::Jit;
use crate::model::package::Package;
use crate::model::requirement::within;
use crate::report::action::Action;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::retarget::Means;
use crate::{Machine, Verdict};

/// An installation on some machines.
#[derive(Clone)]
pub(super) struct State {
    pub installation: Installation,
    pub machines: Vec<Machine>,
}

impl State {
    /// What the action leads to. `None` where that cannot be told without carrying it out.
    pub fn after(&self, action: &Action) -> Option<Self> {
        let mut state = self.clone();
        match action {
            Action::Unset => {
                for machine in &mut state.machines {
                    machine.jit = Jit::Allowed;
                }
            }
            Action::UpdateDriver(driver) => {
                for machine in &mut state.machines {
                    machine.set_driver(driver.clone());
                }
            }
            Action::Retarget { packages } => {
                let devices = Device::all(&self.machines);
                let means = Means {
                    devices: &devices,
                    installed: &[],
                };
                for name in packages {
                    state.put(
                        means
                            .predict(self.installation.package(name)?)
                            .0
                            .into_owned(),
                    );
                }
            }
            Action::Reinstall
            | Action::SearchPath
            | Action::Install
            | Action::InstallElsewhere
            | Action::Advice
            | Action::Build => return None,
        }
        Some(state)
    }

    /// A package takes the place of its namesake, so the places of all others stay.
    pub fn put(&mut self, package: Package) {
        let name = known::canonical(&package.name);
        let packages = &mut self.installation.packages;
        match packages.iter_mut().find(|other| other.is(&name)) {
            Some(other) => *other = package,
            None => packages.push(package),
        }
    }

    /// The verdict on the GPU code of the first package.
    pub fn verdict_of_code(&self) -> Verdict {
        let judge = Judge::new(&self.installation);
        let mut worst = Verdict::Runs;
        for machine in &self.machines {
            for gpu in &machine.gpus {
                worst = worst.max(judge.outcome(0, machine, gpu).of_code);
            }
        }
        worst
    }
}

/// A package that an installation of others would leave worse off.
pub(super) struct Casualty {
    pub name: String,
    /// What follows "it would break NAME".
    pub reason: String,
}

/// The packages that `after` leaves in place and that lose by it.
pub(super) fn casualties(before: &Judge, after: &State, replaced: &[Package]) -> Vec<Casualty> {
    let judge = Judge::new(&after.installation);
    let mut casualties = Vec::new();
    let names: Vec<_> = replaced
        .iter()
        .map(|package| known::canonical(&package.name))
        .collect();
    // Each replaced package as it was and as it will be.
    let mut changes = Vec::new();
    for (name, new) in names.iter().zip(replaced) {
        changes.extend(
            before
                .installation
                .package(name)
                .map(|old| (name, old, new)),
        );
    }
    for (place, subject) in before.subjects.iter().enumerate() {
        let package = subject.package;
        if names.contains(&known::canonical(&package.name)) {
            continue;
        }
        let mut reason = changes
            .iter()
            .find_map(|(name, old, new)| lost_dependency(package, name, old, new));
        if reason.is_none() && before.reported.binary_search(&place).is_ok() {
            let old = before.verdict_of(place, &after.machines);
            let new = judge.verdict_of(place, &after.machines);
            if before.mismatches[place].is_none() && judge.mismatches[place].is_some() {
                reason = Some("which is built with another CUDA".to_owned());
            } else if old.is_some_and(Verdict::runs) && !new.is_some_and(Verdict::runs) {
                reason = Some("which needs the libraries that are there".to_owned());
            }
        }
        casualties.extend(reason.map(|reason| Casualty {
            name: package.name.clone(),
            reason,
        }));
    }
    casualties
}

fn lost_dependency(package: &Package, name: &str, old: &Package, new: &Package) -> Option<String> {
    let bounds = package.dependency_on(name)?.bounds();
    let old = old.release()?;
    let new = new.release()?;
    if within(&bounds, &old) && !within(&bounds, &new) {
        return Some(format!("which needs {name}{bounds}"));
    }
    // A host's symbols change with each minor release.
    let is_compiled_here =
        !package.published && !package.libraries.is_empty() && known::host(name).is_some();
    if is_compiled_here && old.release().get(..2) != new.release().get(..2) {
        return Some(format!("until that is compiled again for the new {name}"));
    }
    None
}
