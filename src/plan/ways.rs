//! What stops a better plan, and the ways round it. Each is found by planning again with one constraint lifted.

use super::catalog::{self, Catalog};
use super::{NoPlan, Outcome, Plan, Planner, Request, Step, survey};
use crate::catalog::family::Family;
use crate::model::installation::Installer;
use crate::model::package::Package;
use crate::model::requirement::{self, bounds, is_pinned};
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter};
use crate::report::words::methods_in_words;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::retarget::Means;
use crate::rules::toolkit::newest_buildable;
use crate::words::list;
use crate::{Barrier, Channel, Choice, Evidence, Fix, InstallFormat, Limit, Release, SourceBuild};

pub(crate) const JETSON_WHEELS: &str = "Up to JetPack 6, a Jetson needs the wheels that NVIDIA publishes \
                                        for it. The ordinary ones need JetPack 7";

const OTHER_SYSTEM: [Barrier; 3] = [Barrier::Python, Barrier::Driver, Barrier::Glibc];

/// The first of `preferred` that is among `accepted`, or else the newest of those.
pub(crate) fn python_among(
    accepted: &[Release],
    preferred: impl IntoIterator<Item = Release>,
) -> Option<Release> {
    let mut preferred = preferred.into_iter();
    preferred
        .find(|python| accepted.contains(python))
        .or(accepted.last().copied())
}

/// A plan for whichever Python has the best one. If that is not the user's, it starts with a new environment.
fn for_any_python(request: &Request, planner: &Planner) -> Option<Plan> {
    let own = request.want().python;
    let mut plan = planner(&request.without(&[Barrier::Python])).ok()?;
    let names: Vec<_> = plan
        .puts()
        .filter(|put| put.offer.build().is_some())
        .map(|put| put.name.as_str())
        .collect();
    let python = match plan
        .lead_build()
        .filter(|_| plan.is_from_the_catalog && request.family().is_some())
    {
        Some(build) => python_among(&build.pythons(&names), own)?,
        // The wheels that were found may each be for another Python, so one Python has to be seen to take them all.
        None => {
            let mut pinned = request.clone();
            for put in plan.puts().filter(|put| put.is_principal) {
                let pin = requirement::parse(&format!("{}=={}", put.name, put.offer.version));
                pinned.project.constraints.extend(pin.ok());
            }
            let mut pythons = Release::pythons();
            pythons.sort_by_key(|python| {
                (
                    own.map(|own| (own.major != python.major, own.minor.abs_diff(python.minor))),
                    std::cmp::Reverse(*python),
                )
            });
            let python;
            (python, plan) = pythons.into_iter().find_map(|python| {
                pinned.base.interpreter.release = Some(python);
                Some((python, planner(&pinned).ok()?))
            })?;
            python
        }
    };
    if own.is_some_and(|own| own != python) {
        plan.steps.insert(0, Step::CreateEnvironment(python));
    }
    Some(plan)
}

/// A plan for this environment, or else for a new one, if only another Python has builds that run.
/// The request that comes back is the one to print it with.
pub(crate) fn here_or_elsewhere(request: Request, planner: &Planner) -> (Request, Outcome) {
    let outcome = planner(&request);
    if !matches!(outcome, Err(NoPlan::Conflict(_))) || request.want().python.is_none() {
        return (request, outcome);
    }
    let judge = Judge::new(&request.base);
    let reported: Vec<_> = judge
        .reported
        .iter()
        .map(|&place| judge.subjects[place].package)
        .collect();
    let anew = request.anew(&reported);
    if reported
        .iter()
        .all(|package| package.published && package.version.is_some())
        && matches!(planner(&anew), Err(NoPlan::Conflict(_)))
        && let Some(plan) = for_any_python(&anew, planner)
        && plan.verdict.runs()
        && plan.other_python().is_some()
    {
        return (anew, Ok(plan));
    }
    (request, outcome)
}

/// The search for what else could be had.
pub(crate) struct Ways<'a> {
    pub request: &'a Request,
    pub planner: &'a Planner<'a>,
    pub format: Option<InstallFormat>,
    /// What can be had as things are.
    pub pick: Option<&'a Choice>,
}

/// What could be had, and the same as a fix.
pub(crate) type Gain = (Choice, Fix);

impl Ways<'_> {
    fn gain(&self, request: &Request, planner: &Planner, lifted: &[Barrier]) -> Option<Gain> {
        let plan = if lifted.contains(&Barrier::Python) {
            let others: Vec<_> = lifted
                .iter()
                .copied()
                .filter(|own| *own != Barrier::Python)
                .collect();
            for_any_python(&request.without(&others), planner)?
        } else {
            planner(&request.without(lifted)).ok()?
        };
        let choice = plan.choice(request, self.format);
        (plan.verdict.runs() && choice.is_newer_than(self.pick))
            .then(|| (choice, plan.fix(request)))
    }

    /// Each change to the system or to the request that would gain something, with the fix that it allows.
    pub fn limits(&self) -> Vec<(Limit, Fix)> {
        let request = self.request;
        let want = request.want();
        let has_a_driver = request
            .machines
            .iter()
            .any(|own| own.driver.is_some() || own.driver_cuda.is_some());
        let has_companions =
            request.without(&[Barrier::Companion]).wanted.len() < request.wanted.len();
        let mut barriers = Vec::new();
        barriers.extend(want.python.map(|_| Barrier::Python));
        barriers.extend(has_a_driver.then_some(Barrier::Driver));
        barriers.extend(want.glibc.map(|_| Barrier::Glibc));
        let is_several = barriers.len() > 1;
        barriers.extend(has_companions.then_some(Barrier::Companion));

        let mut limits = Vec::new();
        for barrier in barriers {
            if let Some(gain) = self.gain(request, self.planner, &[barrier]) {
                limits.push(self.limit(gain, &[barrier]));
            }
        }
        // Several changes are worth naming only if they gain more than each one alone.
        if is_several
            && let Some(gain) = self.gain(request, self.planner, &OTHER_SYSTEM)
            && limits
                .iter()
                .all(|(limit, _)| gain.0.is_newer_than(limit.would_allow.as_ref()))
        {
            limits.push(self.limit(gain, &OTHER_SYSTEM));
        }
        if self.pick.is_none() {
            limits.splice(0..0, self.without_the_pins());
        }
        limits
    }

    /// The nearest releases that run, where the pinned ones do not.
    fn without_the_pins(&self) -> Option<(Limit, Fix)> {
        let mut request = self.request.clone();
        let mut near = Vec::new();
        for root in request
            .wanted
            .iter_mut()
            .filter(|root| is_pinned(&bounds(root)))
        {
            near.push((root.name.to_string(), bounds(root)[0].version().clone()));
            root.version_or_url = None;
        }
        if near.is_empty() {
            return None;
        }
        let request = request.staying_near(near);
        let here = self.gain(&request, self.planner, &[]);
        let mut by = vec![Barrier::Gpu];
        by.extend(here.is_none().then_some(Barrier::Python));
        let (choice, fix) =
            here.or_else(|| self.gain(&request, self.planner, &[Barrier::Python]))?;
        let python = if by.len() > 1 {
            format!(" and Python {}", choice.python_range())
        } else {
            String::new()
        };
        let limit = Limit {
            by,
            message: format!(
                "With other pins{python} you could have {choice}, the nearest that runs."
            ),
            would_allow: Some(choice),
        };
        Some((limit, fix))
    }

    /// Names only the changes that the gain really needs.
    fn limit(&self, (gain, fix): Gain, lifted: &[Barrier]) -> (Limit, Fix) {
        let want = self.request.want();
        let has_too_old_a_driver = self.request.targets().iter().any(|machine| {
            match (&machine.driver, &gain.oldest_driver) {
                (Some(driver), Some(oldest)) => !driver.meets(oldest),
                _ => machine.driver_cuda.is_some(),
            }
        });
        let mut by = Vec::new();
        let mut words = Vec::new();
        for &barrier in lifted {
            words.push(match barrier {
                Barrier::Python if want.python.is_some_and(|own| !gain.pythons.contains(&own)) => {
                    format!("Python {}", gain.python_range())
                }
                Barrier::Driver if has_too_old_a_driver => match &gain.oldest_driver {
                    Some(oldest) => format!("driver {oldest} or newer"),
                    None => "a newer JetPack".to_owned(),
                },
                Barrier::Glibc if gain.glibc.is_none() && lifted.len() == 1 => {
                    "a newer glibc".to_owned()
                }
                Barrier::Glibc if want.glibc.is_some() && want.glibc < gain.glibc => {
                    format!("glibc {}", list(gain.glibc, ""))
                }
                Barrier::Companion => {
                    let mut names: Vec<_> = self
                        .request
                        .wanted
                        .iter()
                        .map(|root| root.name.to_string())
                        .collect();
                    names.retain(|name| !gain.packages.contains_key(name));
                    format!("no {}", list(names, "or"))
                }
                _ => continue,
            });
            by.push(barrier);
        }
        let summary = format!("With {} you could have {gain}", list(words, "and"));
        let limit = Limit {
            by,
            message: format!("{summary}."),
            would_allow: Some(gain),
        };
        let action = Action::InstallElsewhere;
        (
            limit,
            Fix {
                summary,
                action,
                ..fix
            },
        )
    }

    /// Says so if the family's newest release has no build for the GPUs, whatever else is changed.
    pub fn gpu_limit(&self, family: &Family, is_conda: bool) -> Option<Limit> {
        let free = self
            .request
            .without(&OTHER_SYSTEM)
            .without(&[Barrier::Companion]);
        let reachable = (self.planner)(&free)
            .ok()
            .and_then(|plan| plan.lead_build());
        let is_in_question = |channel: Channel| {
            if is_conda {
                channel.is_conda()
            } else {
                channel.is_official_wheel()
            }
        };
        let builds = survey::within_bounds(family, &free);
        let newest = builds.iter().find(|build| is_in_question(build.channel))?;
        if reachable.is_some_and(|build| build.version >= newest.version) {
            return None;
        }
        let gpus = if free.capabilities().len() == 1 {
            "this GPU"
        } else {
            "all of these GPUs"
        };
        let kind = if is_conda {
            "conda package in the catalog"
        } else {
            "official wheel"
        };
        let after = reachable.map(|build| format!(" after {} {}", build.name(), build.version));
        let is_bounded = free.wanted.iter().any(|root| !bounds(root).is_empty());
        let after = after.or(is_bounded.then(|| " within those bounds".to_owned()));
        Some(Limit {
            by: vec![Barrier::Gpu],
            message: format!(
                "No {kind}{} is known to run on {gpus}.",
                after.unwrap_or_default()
            ),
            would_allow: None,
        })
    }

    /// The best build of a family from each other kind of source, if it is newer than the pick.
    pub fn elsewhere(&self, is_conda: bool) -> Vec<Gain> {
        let community = |request: &Request| super::plan(request, &Catalog(&[Channel::Community]));
        let here_first = |planner: &Planner| {
            let lifted: &[Barrier] = if planner(self.request).is_ok() {
                &[]
            } else {
                &[Barrier::Python]
            };
            self.gain(self.request, planner, lifted)
        };
        let mut gains = Vec::new();
        if is_conda {
            gains.extend(here_first(&catalog::among_wheels));
        } else {
            // conda brings its own Python along, so the user's is no limit there.
            let mut request = self.request.clone();
            if request.base.installer.is_conda() {
                request.base.installer = Installer::Pip;
            }
            gains.extend(self.gain(&request, &catalog::among_conda_s, &[Barrier::Python]));
        }
        gains.extend(here_first(&community));
        for (choice, fix) in &mut gains {
            fix.summary = format!("Install {choice}, {}", choice.channel);
            fix.action = Action::InstallElsewhere;
        }
        gains
    }

    /// The newest official lead that runs once it is retargeted, beside companions that run as they are.
    pub fn by_retargeting(&self, family: &Family) -> Option<Fix> {
        let request = self.request;
        let want = request.want();
        let targets = request.targets();
        let means = Means {
            devices: &Device::all(&targets),
            installed: &[],
        };
        for build in survey::within_bounds(family, request) {
            if self.pick.is_some_and(|pick| build.version <= pick.release) {
                break;
            }
            let Some(mut packages) = survey::wanted_of(build, request, &want) else {
                continue;
            };
            let lead = packages[0].clone();
            let (predicted, methods) = means.predict(&lead);
            packages[0] = predicted.into_owned();
            if methods.is_empty()
                || !Judge::new(&survey::installed(packages, &want))
                    .verdict(&targets)
                    .runs()
            {
                continue;
            }
            let drivers = request
                .machines
                .iter()
                .filter_map(|machine| machine.driver.as_ref());
            let command = retarget_command(&lead)?
                .with_gpus(request.capabilities())
                .with_driver(drivers);
            let declared = if lead.evidence == Evidence::CatalogDeclared {
                " (declared, not measured)"
            } else {
                ""
            };
            let summary = format!(
                "Take {}{declared} and {}, which no GPU has confirmed yet",
                lead.title(),
                methods_in_words(&methods)
            );
            let command = CommandPrinter::of(&request.base).print(&command);
            return Some(Fix::new(Action::InstallElsewhere, summary, command));
        }
        None
    }

    pub fn source_build(&self, family: &Family) -> Option<SourceBuild> {
        let name = family.lead();
        let gpus = self.request.capabilities();
        let (release, cuda) = newest_buildable(name, &gpus)?;
        let mut own = self
            .request
            .wanted
            .iter()
            .filter(|root| root.name.as_ref() == name);
        if own.any(|root| !requirement::within(&bounds(root), &release)) {
            return None;
        }
        let arch_list: Vec<_> = gpus.iter().map(ToString::to_string).collect();
        let command = Command::run("kernelfit build")
            .with(format!("{name}=={release}"))
            .with_gpus(gpus);
        Some(SourceBuild {
            name: name.to_owned(),
            torch: release.to_string(),
            cuda,
            arch_list: arch_list.join(";"),
            command: CommandPrinter::of(&self.request.base).print(&command),
        })
    }
}

/// The fixes that are left where the catalog has no official build of a family that runs.
pub(crate) fn without_a_plan(request: &Request, family: &Family) -> Vec<Fix> {
    let ways = Ways {
        request,
        planner: &catalog::among_wheels,
        format: None,
        pick: None,
    };
    // Builds from elsewhere are few, and their newest is the one worth having.
    let newest = Request {
        goal: super::Goal::Newest,
        ..request.clone()
    };
    let mut fixes = Vec::new();
    if request.is_for_a_jetson() {
        fixes.push(Fix::new(Action::InstallElsewhere, JETSON_WHEELS, None));
    }
    fixes.extend(ways.limits().into_iter().map(|(_, fix)| fix));
    let elsewhere = Ways {
        request: &newest,
        ..ways
    }
    .elsewhere(false);
    fixes.extend(elsewhere.into_iter().map(|(_, fix)| fix));
    fixes.extend(ways.by_retargeting(family));
    if fixes.is_empty()
        && let Some(build) = ways.source_build(family)
    {
        let summary = format!("Build {build}, which takes hours");
        fixes.push(Fix::new(Action::Build, summary, build.command));
    }
    fixes
}

/// `retarget` for a published package, with the index that holds its variant.
pub(super) fn retarget_command(package: &Package) -> Option<Command> {
    if !package.published {
        return None;
    }
    let pin = format!("{}=={}", package.name, package.version.as_ref()?);
    let command = Command::run("kernelfit retarget").with_package(&pin);
    if let Some(family) = Family::of(&package.name)
        && let Some(variant) = package.variant().filter(|variant| variant.cuda().is_some())
        && let Some(index) = family.publishing().index_of(variant)
    {
        return Some(command.with("--extra-index-url").with(index));
    }
    Some(command)
}
