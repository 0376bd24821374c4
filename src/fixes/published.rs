//! Fixes that install another published build of a family. They come from the catalog, and never cost a
//! download.

use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};

use super::predict::{State, casualties};
use crate::catalog::dependencies::nothing_else;
use crate::catalog::family::Family;
use crate::choose::{Chooser, JETSON_WHEELS, Wanted};
use crate::model::installation::Installation;
use crate::model::requirement::within;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter};
use crate::rules::installation::Judge;
use crate::{Choice, Fix, Machine, Resolution};

/// The fixes for all causes in one family of one installation.
pub(super) struct Offer {
    pub fixes: Vec<Fix>,
    /// Whether one of them is the installed release in another variant.
    pub keeps_the_release: bool,
}

pub(super) fn for_installation(
    judge: &Judge,
    family: &'static Family,
    machines: &[Machine],
) -> Offer {
    let installation = judge.installation;
    let is_reported = |name: &&&str| {
        judge
            .reported
            .iter()
            .any(|&place| judge.subjects[place].package.is(name))
    };
    let names: Vec<_> = family.members.iter().filter(is_reported).copied().collect();
    let open: Wanted = names
        .iter()
        .map(|name| (name.to_string(), VersionSpecifiers::empty()))
        .collect();
    let Ok(mut chooser) = Chooser::new(family, open.clone(), installation, machines, &nothing_else)
    else {
        return Offer {
            fixes: vec![ask_there(&names, installation)],
            keeps_the_release: false,
        };
    };
    let mut fixes = newest(&mut chooser);

    // The searches that follow only narrow the first, and reuse its verdicts.
    let mut keeps_the_release = false;
    let pins = pins_on(installation, family, &names);
    if let Some(release) = installation
        .package(family.lead())
        .and_then(|lead| lead.release())
    {
        let accepted = nearest(&mut chooser, &release, &[open.clone(), pins].concat());
        for choice in nearest(&mut chooser, &release, &open)
            .into_iter()
            .chain(accepted)
        {
            let is_the_same = choice.release.release() == release.release();
            keeps_the_release |= is_the_same;
            let summary = if is_the_same {
                format!("Keep this version and install its {} build", choice.variant)
            } else {
                format!("Install the nearest build that runs, {choice}")
            };
            fixes.insert(0, choice.fix(summary));
        }
    }

    let state = State {
        installation: installation.clone(),
        machines: machines.iter().map(Machine::as_target).collect(),
    };
    let mut distinct: Vec<Fix> = Vec::new();
    for fix in fixes {
        if fix.command.is_none() || distinct.iter().all(|other| other.command != fix.command) {
            distinct.push(flagged(fix, judge, &state));
        }
    }
    if distinct
        .iter()
        .any(|fix| matches!(fix.action, Action::Install(_)) && fix.breaks.is_empty())
    {
        distinct.retain(|fix| fix.breaks.is_empty());
    }
    Offer {
        fixes: distinct,
        keeps_the_release,
    }
}

/// The build that runs and is the fewest releases away from the installed one. Of two, it is the newer.
fn nearest(chooser: &mut Chooser, installed: &Version, wanted: &Wanted) -> Option<Choice> {
    let mut releases: Vec<_> = chooser
        .search
        .builds()
        .map(|build| build.version.clone())
        .collect();
    releases.push(installed.clone());
    releases.sort_by(|first, second| second.cmp(first));
    releases.dedup();
    let own = releases.iter().position(|release| release == installed)?;
    let mut places: Vec<_> = (0..releases.len()).collect();
    places.sort_by_key(|place| place.abs_diff(own));
    for place in places {
        let exactly = VersionSpecifier::equals_version(releases[place].clone()).into();
        chooser.search.wanted = [
            wanted.clone(),
            vec![(chooser.search.family.lead().to_owned(), exactly)],
        ]
        .concat();
        if let Some(choice) = chooser.pick_again() {
            return Some(choice);
        }
    }
    None
}

/// The bounds that other packages put on the family's members, and that hold today.
fn pins_on(installation: &Installation, family: &Family, names: &[&str]) -> Wanted {
    let mut pins = Vec::new();
    for name in names {
        let Some(release) = installation
            .package(name)
            .and_then(|package| package.release())
        else {
            continue;
        };
        for package in &installation.packages {
            let Some(need) = package.dependency_on(name) else {
                continue;
            };
            let bounds = need.bounds();
            if !bounds.is_empty()
                && within(&bounds, &release)
                && !family.members.iter().any(|member| package.is(member))
            {
                pins.push((name.to_string(), bounds));
            }
        }
    }
    pins
}

/// Names the packages that the fix would break.
fn flagged(mut fix: Fix, judge: &Judge, state: &State) -> Fix {
    const NAMED: usize = 3;
    let (Action::Install(replaced), Some(after)) = (&fix.action, state.after(&fix.action)) else {
        return fix;
    };
    let casualties = casualties(judge, &after, replaced);
    let mut words: Vec<_> = casualties
        .iter()
        .take(NAMED)
        .map(|own| format!("{}, {}", own.name, own.reason))
        .collect();
    if casualties.len() > NAMED {
        words.push(format!("{} more", casualties.len() - NAMED));
    }
    if !words.is_empty() {
        fix.summary += &format!(". That breaks {}", words.join(", and "));
    }
    fix.breaks = casualties
        .into_iter()
        .map(|casualty| casualty.name)
        .collect();
    fix
}

/// The same for a package that is known by its name alone, and perhaps by its family's `release`.
pub(crate) fn for_name(
    name: &str,
    release: Option<Version>,
    with_companions: bool,
    destination: &Installation,
    machines: &[Machine],
) -> Vec<Fix> {
    let Some(family) = Family::of(name) else {
        return Vec::new();
    };
    let members = if with_companions {
        &family.members[..]
    } else {
        &family.members[..1]
    };
    let wanted: Wanted = members
        .iter()
        .map(|name| (name.to_string(), VersionSpecifiers::empty()))
        .collect();
    let Ok(mut chooser) =
        Chooser::new(family, wanted.clone(), destination, machines, &nothing_else)
    else {
        return vec![ask_there(&[family.lead()], destination)];
    };
    let mut fixes = newest(&mut chooser);
    if !with_companions {
        // An old card's owner may well prefer a newer release from elsewhere.
        for choice in &chooser.resolution(false).elsewhere {
            let fix = choice.fix(format!("Or install {choice}, {}", choice.channel));
            fixes.extend(
                fixes
                    .iter()
                    .all(|other| other.command != fix.command)
                    .then_some(fix),
            );
        }
    }
    if let Some(bound) = release
        .and_then(|release| VersionSpecifier::from_version(Operator::EqualStar, release).ok())
    {
        chooser.search.wanted = [wanted, vec![(family.lead().to_owned(), bound.into())]].concat();
        if let Some(choice) = chooser.pick().filter(|choice| {
            fixes
                .iter()
                .all(|fix| fix.command.as_ref() != Some(&choice.command))
        }) {
            fixes.insert(
                0,
                choice.fix(format!(
                    "Keep this version and install its {} build",
                    choice.variant
                )),
            );
        }
    }
    fixes
}

/// Without a known GPU nothing can be chosen.
fn ask_there(names: &[&str], installation: &Installation) -> Fix {
    let command = Command::run(&format!("kernelfit resolve {}", names.join(" ")));
    let summary = "Get the command for your GPU, on that machine";
    Fix::new(
        Action::InstallElsewhere,
        summary,
        CommandPrinter::of(installation).print(&command),
    )
}

fn newest(chooser: &mut Chooser) -> Vec<Fix> {
    let Some(choice) = chooser.pick() else {
        return without_a_pick(&chooser.resolution(false), chooser.is_for_a_jetson());
    };
    let mut summary = format!("Install the newest build that runs, {choice}");
    if chooser.search.want.python.is_none() {
        summary += &format!(", for Python {}", choice.python_range());
    }
    vec![choice.fix(summary)]
}

/// The ways that are left where no official build runs.
pub(crate) fn without_a_pick(resolution: &Resolution, is_for_a_jetson: bool) -> Vec<Fix> {
    let mut fixes = Vec::new();
    if is_for_a_jetson {
        fixes.push(Fix::new(Action::InstallElsewhere, JETSON_WHEELS, None));
    }
    for limit in &resolution.limits {
        fixes.extend(
            limit
                .would_allow
                .as_ref()
                .map(|gain| gain.fix(limit.message.trim_end_matches('.'))),
        );
    }
    for choice in &resolution.elsewhere {
        fixes.push(choice.fix(format!("Install {choice}, {}", choice.channel)));
    }
    fixes.extend(resolution.by_retargeting.clone());
    if fixes.is_empty()
        && let Some(build) = &resolution.from_source
    {
        fixes.push(Fix::new(
            Action::Build,
            format!("Build {build}, which takes hours"),
            build.command.clone(),
        ));
    }
    fixes
}
