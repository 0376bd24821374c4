//! The releases of packages other than the host, as far as the text gives them and the catalog knows them.

use super::case::Case;
use crate::catalog::lookup::measured_releases;
use crate::fixes::measured::newest_that_runs;
use crate::model::installation::Installation;
use crate::model::wheel_tags::Want;
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::rules::installation::Judge;
use crate::{Finding, Fix, Machine, Platform};

/// Makes a finding about a package's kernels certain where its very release is measured and fails, and puts
/// first the newest release that runs.
pub(super) fn with_measurements(mut finding: Finding, case: &Case) -> Finding {
    let (name, destination, machines) = (
        finding.culprit.clone(),
        case.destination(),
        [case.machine()],
    );
    let installed = case.version_of(&name);
    for (version, package) in
        measured_releases(&name, &Want::of(&destination.interpreter, &machines))
    {
        let installation = Installation {
            named: 1,
            packages: vec![package],
            ..destination.clone()
        };
        if installed.as_ref() == Some(version)
            && Judge::new(&installation).verdict(&machines).is_no()
        {
            finding.likely = false;
        }
    }
    // Another release of an extension would bring another host along, so there it comes second.
    let place = usize::from(case.is_extension(&name)).min(finding.fixes.len());
    if let Some((version, installation)) =
        newest_that_runs(&name, &pep440_rs::VersionSpecifiers::empty(), &destination, &machines)
        && installed.as_ref() != Some(version)
// PTX alone is what has just failed.
&& Judge::new(&installation).verdict(&machines) == crate::Verdict::Runs
    {
        let command = case.print(&Command::Install(Install::of(&format!(
            "{name}=={version}"
        ))));
        let summary = format!(
            "Install {name} {version}, the newest release that is known to have code for this GPU"
        );
        finding
            .fixes
            .retain(|fix| fix.command.as_ref() != Some(&command));
        finding.fixes.insert(
            place.min(finding.fixes.len()),
            Fix::new(Action::Advice, summary, command),
        );
    }
    finding
}

/// The CUDA that a package with GPU code of its own is built for: that of the nearest measured release.
pub(super) fn cuda_of_the_suspect(case: &Case) -> Option<crate::CudaVersion> {
    let name = case.suspect().filter(|name| !case.is_extension(name))?;
    let (installed, want) = (
        case.version_of(name),
        Want::of(
            &Default::default(),
            &[Machine {
                platform: Some(Platform::LinuxX86_64),
                ..Machine::default()
            }],
        ),
    );
    let mut releases = measured_releases(name, &want);
    releases.retain(|(version, _)| {
        installed
            .as_ref()
            .is_none_or(|installed| *version <= installed)
    });
    // Without a version, only what all recent releases agree on is known.
    let cudas: Vec<_> = releases
        .iter()
        .filter_map(|(_, package)| crate::rules::package::cuda_of(package))
        .collect();
    cudas.first().copied().filter(|first| {
        installed.is_some() || cudas.iter().take(3).all(|other| other.major == first.major)
    })
}
