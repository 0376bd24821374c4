//! Turns what the loader found in an environment into constraints. Faults of kernels need none: the solver
//! sees those by itself.

use std::collections::BTreeMap;

use pubgrub::Ranges;

use crate::catalog::dependencies::nothing_else;
use crate::catalog::family::Family;
use crate::choose::Chooser;
use crate::error::Result;
use crate::fixes::loading::{bounds_for, finds_wheels, missing_libraries};
use crate::model::known::{self, normalise};
use crate::model::loading::LoadFault;
use crate::model::package::{Damage, Package};
use crate::model::requirement::{self, Requirement, within};
use crate::report::command::CondaInstall;
use crate::rules::blame::Blame;
use crate::rules::installation::Judge;
use crate::rules::loading::{Kind, Weight};
use crate::rules::role::overwritten_twin;
use crate::solve::Solver;
use crate::{Barrier, Machine, Verdict};

#[derive(Default)]
pub(super) struct Demands<'a> {
    /// What an installed release needs from now on.
    needs: Vec<(&'a Package, String)>,
    /// Installed releases that have to go, each with whether all older ones are as bad.
    bans: Vec<(&'a Package, bool)>,
    roots: Vec<String>,
    /// Packages whose own files have to be put back.
    pub reinstalls: Vec<String>,
    /// For each package in question, why.
    pub reasons: BTreeMap<String, String>,
    /// Whether something is left that no installer can do.
    pub needs_the_user: bool,
}

impl<'a> Demands<'a> {
    pub fn of(judge: &Judge<'a>, machines: &[Machine]) -> Self {
        let (mut demands, installation) = (Self::default(), judge.installation);
        for &place in &judge.reported {
            let (subject, package) = (&judge.subjects[place], judge.subjects[place].package);
            let is_lost = |owner: &&Package| {
                owner
                    .unreadable
                    .iter()
                    .any(|file| matches!(file.damage, Damage::Corrupt | Damage::Missing))
            };
            for damaged in subject
                .neighbours()
                .into_iter()
                .chain([package])
                .filter(is_lost)
            {
                demands.reinstall(&damaged.name, "a file of it is damaged or gone");
            }
            if let Some(twin) = overwritten_twin(installation, package) {
                demands.reinstall(&twin.name, &format!("{} has overwritten it", package.name));
            } else if subject.is_cpu_twin() {
                demands.roots.extend(
                    known::package(&package.name).and_then(|known| known.gpu_requirement.clone()),
                );
            }
            for obstacle in judge.obstacles[place]
                .iter()
                .filter(|obstacle| obstacle.weight != Weight::Optional)
            {
                match &obstacle.kind {
                    Kind::Loader { faults, blame, .. } => {
                        demands.add_blame(judge, package, faults, blame, machines)
                    }
                    Kind::Partner { name, .. } => {
                        demands.needs.extend(
                            package
                                .release()
                                .map(|release| (package, format!("{name}=={release}"))),
                        );
                        demands.reasons.insert(
                            normalise(&package.name),
                            format!("it must have the release of {name}"),
                        );
                    }
                    Kind::HostFails(_) | Kind::OldCudnn { .. } => {}
                }
            }
            // What it loads today must not be taken away as unused.
            let lenders = package.loading.iter().flat_map(|loading| &loading.lenders);
            for lender in lenders
                .filter_map(|name| installation.named(name))
                .filter(|lender| lender.name != package.name)
            {
                if lender.parsed_version().is_some() && package.host_name().is_none() {
                    demands.needs.push((package, lender.name.clone()));
                }
            }
        }
        demands
    }

    fn reinstall(&mut self, name: &str, reason: &str) {
        if !self.reinstalls.contains(&normalise(name)) {
            self.reinstalls.push(normalise(name));
            self.reasons.insert(normalise(name), reason.to_owned());
        }
    }

    fn add_blame(
        &mut self,
        judge: &Judge<'a>,
        package: &'a Package,
        faults: &[&LoadFault],
        blame: &Blame,
        machines: &[Machine],
    ) {
        let installation = judge.installation;
        match blame {
            Blame::Damaged(name) => self.reinstall(name, "a file of it is damaged or gone"),
            Blame::Itself => self.reinstall(&package.name, "it does not load"),
            Blame::SearchPath | Blame::System(_) => self.needs_the_user = true,
            Blame::Absent { .. } => {
                let rows = missing_libraries(package, faults);
                self.needs_the_user |=
                    rows.is_empty() || !finds_wheels(package) && package.host_name().is_none();
                for row in rows {
                    let Some(wheel) = row.wheel else {
                        self.needs_the_user = true;
                        continue;
                    };
                    self.needs.push((
                        package,
                        format!(
                            "{wheel}{}",
                            bounds_for(installation, package, wheel, row.bounds, machines)
                        ),
                    ));
                    self.reasons.insert(
                        wheel.to_owned(),
                        format!("{} needs its library", package.name),
                    );
                }
            }
            Blame::Version(name) => {
                let Some(owner) = installation.named(name) else {
                    return;
                };
                match installation.broken_pin_on(owner) {
                    Some(pin) => {
                        self.reasons.insert(
                            normalise(name),
                            format!("{} asks for {}", pin.by.name, pin.bounds),
                        );
                        self.needs.push((package, format!("{name}{}", pin.bounds)));
                    }
                    None => {
                        self.reasons.insert(
                            normalise(name),
                            format!("it lacks a function that {} needs", package.name),
                        );
                        self.bans.push((owner, true));
                    }
                }
            }
            Blame::NoHost(name) => self.needs.push((
                package,
                format!(
                    "{name}{}",
                    package
                        .wanted_host(name)
                        .map(|bounds| bounds.to_string())
                        .unwrap_or_default()
                ),
            )),
            Blame::OtherHost(_) | Blame::OtherCuda => {
                let name = if let Blame::OtherHost(name) = blame {
                    Some(name.as_str())
                } else {
                    package.host_name()
                };
                let Some(host) =
                    name.and_then(|name| installation.package(&known::canonical(name)))
                else {
                    return;
                };
                self.reasons.insert(
                    normalise(&package.name),
                    format!("it is not built for {}", host.title()),
                );
                let is_other = |wanted: &_| {
                    host.release()
                        .is_some_and(|release| !within(wanted, &release))
                };
                // Where it is known which host it wants, either of the two may move.
                match package.wanted_host(&host.name).filter(is_other) {
                    Some(wanted) => self.needs.push((package, format!("{}{wanted}", host.name))),
                    None => self.bans.push((package, false)),
                }
            }
        }
    }

    /// What conda has to do, where the packages at fault are its own, and why.
    pub fn for_conda(
        &self,
        judge: &Judge,
        machines: &[Machine],
        keep: &[String],
    ) -> Option<(CondaInstall, String)> {
        let installation = judge.installation;
        let is_conda_s = |package: &&Package| {
            installation.installer_of(package).is_conda()
                && !keep.iter().any(|kept| package.is(&known::canonical(kept)))
        };
        let mut install = CondaInstall {
            channels: vec!["conda-forge".to_owned()],
            ..CondaInstall::default()
        };
        let damaged = installation
            .packages
            .iter()
            .filter(|package| self.reinstalls.contains(&normalise(&package.name)));
        for package in damaged.filter(is_conda_s) {
            let name = known::publishing(&package.name)
                .conda_names
                .first()
                .unwrap_or(&package.name);
            install.specs.extend(
                package.version.iter().map(|version| {
                    format!("{name}={}", version.split('+').next().unwrap_or(version))
                }),
            );
        }
        if !install.specs.is_empty() {
            return Some((
                CondaInstall {
                    reinstall: true,
                    ..install
                },
                "a file is damaged or gone".to_owned(),
            ));
        }
        for &place in &judge.reported {
            let Some(package) = Some(judge.subjects[place].package).filter(is_conda_s) else {
                continue;
            };
            for obstacle in judge.obstacles[place]
                .iter()
                .filter(|obstacle| obstacle.weight == Weight::Fatal)
            {
                if let Kind::Loader {
                    faults,
                    blame: Blame::Absent { .. },
                    ..
                } = &obstacle.kind
                {
                    for row in missing_libraries(package, faults) {
                        install.specs.extend([
                            row.conda.to_owned(),
                            format!("cuda-version={}", row.cuda.major),
                        ]);
                    }
                }
            }
            if !install.specs.is_empty() {
                return Some((install, format!("{} needs it", package.name)));
            }
            // The catalog knows conda's builds of a family.
            if judge
                .verdict_of(place, machines)
                .is_some_and(Verdict::is_no)
                && let Some(family) = Family::of(&package.name)
            {
                let members = family
                    .members
                    .iter()
                    .filter(|name| installation.package(name).is_some());
                let wanted = members
                    .map(|name| (name.to_string(), pep440_rs::VersionSpecifiers::empty()))
                    .collect();
                let choice = Chooser::new(family, wanted, installation, machines, &nothing_else)
                    .ok()?
                    .pick()?;
                return Some((
                    choice.conda.filter(|own| own.create.is_none())?,
                    format!("{} does not run", package.title()),
                ));
            }
        }
        None
    }

    pub fn roots(&self) -> Result<Vec<Requirement>> {
        self.roots
            .iter()
            .map(|text| requirement::parse(text))
            .collect()
    }

    pub fn impose_on(&self, solver: &Solver) -> Result<()> {
        for (package, need) in &self.needs {
            if let Some(version) = package.parsed_version() {
                solver.require(
                    &normalise(&package.name),
                    &version,
                    requirement::parse(need)?,
                );
            }
        }
        for &(package, with_older) in &self.bans {
            let (name, Some(version)) = (normalise(&package.name), package.parsed_version()) else {
                continue;
            };
            let versions = if with_older {
                Ranges::lower_than(version)
            } else {
                Ranges::singleton(version)
            };
            let reason = self
                .reasons
                .get(&name)
                .map_or("it does not load", String::as_str);
            solver.ban(
                &name,
                versions,
                Barrier::Companion,
                format!("{} has to go, as {reason}", package.title()),
            );
        }
        Ok(())
    }
}
