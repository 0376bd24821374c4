//! What `check` can say of a package that was asked for by name and has no wheel to read.

use crate::model::installation::Installation;
use crate::model::requirement::Requirement;
use crate::model::troubles::TROUBLES;
use crate::report::command::{Command, CommandPrinter};
use crate::sources::prebuilt;
use crate::{Code, Finding, Machine, Report, Severity, Verdict};

pub(super) fn add_findings(
    report: &mut Report,
    roots: &[Requirement],
    installation: &Installation,
    machines: &[Machine],
) {
    for root in roots {
        let name = root.name.as_ref();
        if !installation.unread.contains(&Installation::source_of(name)) {
            continue;
        }
        // Its makers' word on the oldest GPU holds for any build.
        if let Some(reason) = prebuilt::refusal(std::slice::from_ref(root), machines) {
            let message = format!("{reason}.");
            let mut finding = Finding::new(Code::GpuTooOld, Severity::Error, name, message);
            for trouble in TROUBLES.iter().filter(|own| own.package == name) {
                finding = finding.fix(trouble.way_round, None);
            }
            let is_the_doubt =
                |own: &Finding| own.code == Code::NeedMoreInfo && own.culprit == name;
            report.findings.retain(|own| !is_the_doubt(own));
            report.findings.insert(0, finding);
            report.verdict = Verdict::Fails;
            continue;
        }
        let gpus = machines.iter().flat_map(|machine| &machine.gpus);
        let capabilities: Vec<_> = gpus.filter_map(|gpu| gpu.cc.last().copied()).collect();
        let command = Command::run("kernelfit resolve")
            .with_package(name)
            .with_gpus(capabilities);
        let message = format!(
            "The index has {name} as source alone, so it runs on the GPUs that it is compiled for."
        );
        report.findings.push(Finding::note(name, message).fix(
            "Look for a wheel from its makers, or else for the way to compile it",
            CommandPrinter::of(installation).print(&command),
        ));
    }
}
