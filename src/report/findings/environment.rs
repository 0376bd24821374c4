//! Words for what surrounds a package: its host, copies that hide it, and toolkits.

use super::package::Suspect;
use crate::model::installation::{Installation, InstalledCopy, Shadow, Shell, ToolkitPath};
use crate::model::known;
use crate::report::action::Fault;
use crate::report::command::{Command, CommandPrinter};
use crate::rules::installation::Judge;
use crate::rules::package::{CodeKind, cuda_of};
use crate::rules::pairing::{Mismatch, suits_host};
use crate::words::{list, title};
use crate::{Code, Finding, Severity, TargetKind};

/// Says what was left unread, or that nothing holds GPU code. `is_empty` says that no package has a verdict.
pub(crate) fn nothing_judged(installation: &Installation, is_empty: bool) -> Option<Finding> {
    const NAMED: usize = 4;
    let Installation { name, unread, .. } = installation;
    if !unread.is_empty() {
        let more = unread
            .len()
            .checked_sub(NAMED + 1)
            .map(|more| format!("{} more", more + 1));
        let names = list(unread.iter().take(NAMED).chain(&more), "and");
        let message = format!("There may be GPU code in what was not read: {names}.");
        let finding = Finding::new(Code::NeedMoreInfo, Severity::Error, name, message);
        return Some(finding.fix(
            "To settle it, install the packages and check that environment",
            None,
        ));
    }
    if !is_empty {
        return None;
    }
    let finding = Finding::new(
        Code::NoGpuCode,
        Severity::Error,
        name,
        format!("No package in {name} holds GPU code."),
    );
    if installation.kind == TargetKind::Environment {
        return Some(finding.fix(
            "If you meant another environment, activate it or pass --env PATH",
            None,
        ));
    }
    Some(finding)
}

/// A package that was built for another host than the one beside it.
pub(crate) fn mismatch(suspect: &Suspect) -> Option<Finding> {
    let package = suspect.package();
    let host = suspect.subject().host?;
    let finding = match suspect.judge.mismatches[suspect.place].as_ref()? {
        Mismatch::Cuda {
            ours,
            theirs,
            refuses_to_load,
        } => {
            let message = format!(
                "{} is built with CUDA {ours}, and {} with CUDA {theirs}.",
                package.title(),
                host.title()
            );
            let finding = Finding::new(
                Code::ToolkitMismatch,
                Severity::Warning,
                &package.name,
                message,
            );
            if *refuses_to_load {
                Finding {
                    severity: Severity::Error,
                    ..finding
                }
                .symptom(
                    &known::host(&host.name)?
                        .error_for_other_cuda
                        .replace("{package}", &package.name),
                )
                .caused_by(suspect.cause(Fault::OtherCudaThanHost))
            } else {
                finding.symptom("libcudart.so: cannot open shared object file")
            }
        }
        Mismatch::Pin { wanted } => {
            let name = known::canonical(&host.name);
            let wanted = wanted.to_string();
            let wanted = wanted.strip_prefix("==").unwrap_or(&wanted);
            let message = format!(
                "{} is built for {name} {wanted}, not {}.",
                package.title(),
                host.title()
            );
            Finding::new(
                Code::VersionMismatch,
                Severity::Warning,
                &package.name,
                message,
            )
            .symptom("undefined symbol")
        }
    };
    Some(finding.fix(
        format!(
            "Install the {} that was built for {}",
            package.name,
            host.title()
        ),
        None,
    ))
}

/// Findings about the installation as a whole.
pub(crate) fn setup(judge: &Judge, printer: &CommandPrinter) -> Vec<Finding> {
    let installation = judge.installation;
    let mut findings = Vec::new();
    for shadow in &installation.shadows {
        let name = known::canonical(&shadow.name);
        let mut own = judge
            .subjects
            .iter()
            .filter(|subject| subject.code_kind() == CodeKind::Kernels);
        if known::package(&name).is_some_and(|known| known.needs_gpu)
            || own.any(|subject| subject.package.is(&name))
        {
            findings.push(hidden_copy(shadow, printer));
        }
    }
    findings.extend(disagreeing_toolkits(&installation.toolkits, printer));
    findings
        .extend(known::hosts().filter_map(|(name, _)| compiler_against_host(installation, name)));
    findings.extend(
        installation
            .notes
            .iter()
            .map(|note| Finding::note(&installation.name, note)),
    );
    findings
}

fn hidden_copy(Shadow { name, seen, hidden }: &Shadow, printer: &CommandPrinter) -> Finding {
    let describe =
        |copy: &InstalledCopy| format!("{} in {}", title(name, copy.version.as_ref()), copy.folder);
    let message = format!(
        "Python imports {}, which hides {}. The verdict is for the first.",
        describe(seen),
        describe(hidden)
    );
    Finding::new(Code::ShadowedPackage, Severity::Warning, name, message).fix(
        "If you meant the second, uninstall the first or take its folder off the path",
        printer.print(&Command::Show(name.clone())),
    )
}

fn disagreeing_toolkits(toolkits: &[ToolkitPath], printer: &CommandPrinter) -> Option<Finding> {
    let first = toolkits.first()?;
    if toolkits.iter().all(|other| other.version == first.version) {
        return None;
    }
    let each = toolkits.iter().map(|path| {
        format!(
            "{} leads to CUDA {} ({})",
            path.variable, path.version, path.folder
        )
    });
    let message = format!(
        "{}. A build may mix their compilers and libraries.",
        list(each, "and")
    );
    let home = &first.folder;
    let mut paths = vec![("PATH".to_owned(), format!("{home}/bin"))];
    if printer.shell == Shell::Sh {
        paths.push(("LD_LIBRARY_PATH".to_owned(), format!("{home}/lib64")));
    }
    let command = Command::Set {
        values: vec![("CUDA_HOME".to_owned(), home.clone())],
        paths,
    };
    let finding = Finding::new(
        Code::ToolkitMismatch,
        Severity::Warning,
        &first.variable,
        message,
    );
    Some(finding.fix("Point them all at one toolkit", printer.print(&command)))
}

/// A host builds extensions with CUDA_HOME, or else with the nvcc on PATH.
fn compiler_against_host(installation: &Installation, name: &str) -> Option<Finding> {
    let nvcc = installation
        .toolkits
        .iter()
        .find(|toolkit| toolkit.gives_the_compiler())?;
    let host = installation.package(name)?;
    let cuda = cuda_of(host)?;
    if suits_host(nvcc.version, cuda) {
        return None;
    }
    let message = format!(
        "The nvcc that {} leads to is CUDA {}, and {} is built with CUDA {cuda}. That matters only when you \
         compile an extension.",
        nvcc.variable,
        nvcc.version,
        host.title()
    );
    let symptom = &known::host(name)?.error_for_other_nvcc;
    let symptom = symptom
        .replace("{nvcc}", &nvcc.version.to_string())
        .replace("{cuda}", &cuda.to_string());
    let finding =
        Finding::new(Code::ToolkitMismatch, Severity::Warning, "nvcc", message).symptom(&symptom);
    Some(finding.fix(
        format!("Before compiling one, point CUDA_HOME at a CUDA {cuda} toolkit"),
        None,
    ))
}
