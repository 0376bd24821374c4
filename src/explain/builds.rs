//! The ways out of a failed build: a published wheel, the same command with one thing changed, or `build`.

use pep440_rs::VersionSpecifiers;

use super::build_failure::{Failure, Kind};
use super::case::{Case, best};
use super::facts::{BuildKind, Fact};
use super::lines::is_a_build_option;
use super::projects;
use crate::model::facts::cell;
use crate::model::known;
use crate::model::package_facts::IndexKind;
use crate::model::prebuilt::row_of;
use crate::model::requirement::name_in;
use crate::model::wheel_tags::Want;
use crate::report::action::Action;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{CudaVersion, Finding, Fix};

/// The package that was being built, where the log names it.
fn package(case: &Case) -> Option<&str> {
    best!(case, Fact::Building(name) => name.as_str())
}

fn is_a_place(word: &str) -> bool {
    word.starts_with('.') || word.contains(['/', '\\'])
}

/// What to ask the installer for again. A name counts only where it is the one whose build has failed.
fn requested(case: &Case) -> Option<Vec<String>> {
    for found in &case.facts {
        let Fact::Requested(words) = &found.fact else {
            continue;
        };
        let is_the_package = |word: &String| {
            let name = known::normalise(name_in(word));
            package(case).or(case.suspect()) == Some(&name)
        };
        let (options, words): (Vec<_>, Vec<_>) = words
            .iter()
            .cloned()
            .partition(|word| is_a_build_option(word));
        if words
            .iter()
            .any(|word| word.starts_with('-') && word != "-r" && word != "-e")
        {
            continue;
        }
        if let Some(place) = words.iter().position(|word| word == "-r" || word == "-e") {
            return Some([words.get(place..place + 2)?, &options].concat());
        }
        if let Some(word) = words
            .into_iter()
            .find(|word| is_a_place(word) || is_the_package(word))
        {
            return Some([vec![word], options].concat());
        }
    }
    // The index's package of an unknown name may be a stranger's.
    let known = package(case)
        .and_then(projects::of_module)
        .filter(|own| own.is_on_the_index())?;
    Some(vec![known.name.to_owned()])
}

/// The command that builds it again, against what is installed.
fn again(case: &Case) -> Option<Command> {
    if case.is_a_build(BuildKind::AtRunTime) {
        return None;
    }
    let requirements = requested(case)?;
    let needs_the_host =
        case.host().is_some() || case.suspect().is_some_and(|name| case.is_extension(name));
    Some(Command::Install(Install {
        // What has failed in a folder has got past its setup.py, with what is installed.
        no_isolation: needs_the_host || requirements.iter().any(|word| word == "."),
        requirements,
        ..Install::default()
    }))
}

/// These steps, and then the build again if the text shows its command.
pub(super) fn and_again(case: &Case, mut steps: Vec<Command>) -> String {
    steps.extend(again(case));
    case.printer()
        .outside_the_project()
        .print(&Command::Then(steps))
}

/// The makers' own wheel for the reporter's host, which needs no compiler.
pub(super) fn published_wheel(case: &Case) -> Option<Fix> {
    let name = package(case).or(case.suspect())?;
    let row = row_of(name)?;
    let cuda = case.runtime().filter(|cuda| row.cudas.contains(cuda))?;
    let release = case.host_release().filter(|own| {
        row.host
            .is_some_and(|bounds| cell::<VersionSpecifiers>(bounds).contains(own))
    })?;
    let system = if case.is_on_windows() {
        "windows"
    } else {
        "linux"
    };
    if !row.systems.contains(system) || case.capabilities().iter().any(|cc| *cc < row.floor) {
        return None;
    }
    let want = Want::of(&case.destination().interpreter, &[case.machine()]);
    let mut install = Install::default();
    if row.kind == "file" {
        let version = case
            .version_of(name)
            .filter(|own| cell::<VersionSpecifiers>(row.releases).contains(own))?;
        want.python?;
        let address = row.address_of(&version.to_string(), Some(release.clone()), cuda, &want);
        install.requirements.push(format!("{name} @ {address}"));
    } else {
        install.requirements.push(name.to_owned());
        install.only_wheels.push(name.to_owned());
        install.index = Some((
            IndexKind::FindLinks,
            row.address_of("", Some(release.clone()), cuda, &want),
        ));
    }
    let host = case.host()?;
    let summary = format!(
        "Install its makers' prebuilt wheel for {host} {release} and CUDA {cuda}, which needs no compiler"
    );
    Some(Fix::new(
        Action::Advice,
        summary,
        case.print(&Command::Install(install)),
    ))
}

/// `build` for one package, or `setup` for a project's requirements. `what` is what that takes care of.
pub(super) fn by_kernelfit(case: &Case, what: &str) -> Option<Fix> {
    if case.is_on_windows() || case.is_a_build(BuildKind::AtRunTime) {
        return None;
    }
    let mut words = requested(case).unwrap_or_default();
    words.retain(|word| !is_a_build_option(word));
    let (summary, command) = match &words[..] {
        [option, _] if option == "-r" => (
            format!(
                "{what}. In the project's folder, this makes an environment that way, without root"
            ),
            Command::run("kernelfit setup ."),
        ),
        [.., source] => (
            format!("{what}. This builds it that way, without root, and says how to install it"),
            case.our_command("kernelfit build")
                .with_path(source.trim_start_matches("git+")),
        ),
        [] => (
            format!(
                "{what}. In the folder with its setup.py or CMakeLists.txt, this builds it that way, without root"
            ),
            case.our_command("kernelfit build ."),
        ),
    };
    Some(Fix::new(
        Action::Build,
        summary,
        case.print(&command.with_gpus(case.capabilities())),
    ))
}

/// A whole toolkit in the reporter's conda environment.
fn by_conda(case: &Case, cuda: CudaVersion) -> Option<Fix> {
    if !case.is_in_conda() || case.is_on_windows() || cuda < CudaVersion::new(11, 3) {
        return None;
    }
    // A channel of one release keeps every part of the toolkit at that release.
    let install = CondaInstall {
        specs: vec!["cuda-toolkit".to_owned()],
        channels: vec![format!("nvidia/label/cuda-{cuda}.0")],
        ..CondaInstall::default()
    };
    let steps = vec![
        Command::Conda(install),
        Command::set("CUDA_HOME", case.root()?),
    ];
    let summary = format!(
        "Install the whole toolkit of CUDA {cuda}, with its nvcc, into the conda environment, and point CUDA_HOME at it"
    );
    Some(Fix::new(Action::Advice, summary, and_again(case, steps)))
}

/// The ways to compile with the toolkit of `cuda`, or else of the host's CUDA. The surest comes first.
pub(super) fn add_toolkit_fixes(
    mut finding: Finding,
    case: &Case,
    cuda: Option<CudaVersion>,
) -> Finding {
    let toolkit = match (cuda, case.host()) {
        (Some(cuda), _) => format!("the toolkit of CUDA {cuda}"),
        (None, Some(host)) => format!("the CUDA toolkit of the version that {host} was built with"),
        (None, None) => "the CUDA toolkit".to_owned(),
    };
    let by_hand = if case.is_on_windows() {
        // NVIDIA's installer sets the variables itself, for the toolkit that was installed last.
        let command = cuda.map(|cuda| {
            let home = format!(r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{cuda}");
            and_again(
                case,
                vec![Command::Set {
                    paths: vec![("PATH".into(), format!(r"{home}\bin"))],
                    values: vec![("CUDA_HOME".into(), home)],
                }],
            )
        });
        Fix::new(
            Action::Advice,
            format!(
                "Install {toolkit} from NVIDIA, and build in a new prompt, with CUDA_HOME at it"
            ),
            command,
        )
    } else {
        let home = cuda.map_or("/usr/local/cuda".to_owned(), |cuda| {
            format!("/usr/local/cuda-{cuda}")
        });
        let set = Command::Set {
            paths: vec![("PATH".into(), format!("{home}/bin"))],
            values: vec![("CUDA_HOME".into(), home)],
        };
        let summary = format!(
            "Install {toolkit} if it is not there, and put its nvcc first on PATH, with CUDA_HOME at it"
        );
        Fix::new(Action::Advice, summary, and_again(case, vec![set]))
    };
    let is_there = match cuda {
        Some(cuda) => case.mentioned_cudas().contains(&cuda) && !case.is_in_conda(),
        None => case.is_a_build(BuildKind::WithToolkit) || case.toolkit().is_some(),
    };
    let mut fixes = Vec::from_iter(cuda.and_then(|cuda| by_conda(case, cuda)));
    fixes.extend(by_kernelfit(
        case,
        &format!("Compile with {toolkit}, whose nvcc CUDA_HOME has to name"),
    ));
    let is_a_package = case.is_a_build(BuildKind::Package) || case.host().is_some();
    fixes.insert(
        if is_there || !is_a_package {
            0
        } else {
            fixes.len()
        },
        by_hand,
    );
    // Nothing else can do without the host's CUDA, and an unpinned toolkit is the wrong one.
    if let (None, Some(host), 1, false) = (cuda, case.host(), fixes.len(), is_there) {
        let action =
            format!("Install the whole cuda-toolkit, in the version that {host} was built with");
        fixes.insert(0, super::releases::ask_for_version(&action, host, case));
    }
    finding.fixes.extend(published_wheel(case));
    finding.fixes.append(&mut fixes);
    finding
}

/// A build that had another host than the installed one, or none.
pub(super) fn isolated(case: &Case) -> Finding {
    let failure = Failure {
        kind: Kind::IsolatedBuild,
        culprit: String::new(),
    };
    diagnose(case, &failure)
}

pub(super) fn diagnose(case: &Case, failure: &Failure) -> Finding {
    let mut finding = failure.finding();
    finding.likely = !failure.is_specific();
    finding.fixes.extend(published_wheel(case));
    let culprit = &failure.culprit;
    let ported = |mut finding: Finding, edit: &str| {
        finding.fixes.extend(by_kernelfit(
            case,
            &format!("{edit}, or have headers stand in for the old names"),
        ));
        finding.fix(
            format!("{edit} in its source, or use a fork that has been ported, and build again"),
            None,
        )
    };
    match failure.kind {
        Kind::NoMemory => finding.fix(
            "Compile one file at a time, or add swap",
            and_again(case, vec![Command::set("MAX_JOBS", "1")]),
        ),
        Kind::IsolatedBuild => {
            let (requirements, place) = match requested(case) {
                Some(requirements) => (requirements, ""),
                None => (vec![".".to_owned()], ", in its folder"),
            };
            // Without isolation, nothing else installs what every setup.py needs.
            let tools = Install {
                requirements: vec!["setuptools".into(), "wheel".into()],
                ..Install::default()
            };
            let install = Install {
                requirements,
                no_isolation: true,
                ..Install::default()
            };
            let both = Command::Then(vec![Command::Install(tools), Command::Install(install)]);
            finding.fix(
                format!("With torch installed first, build with --no-build-isolation{place}"),
                case.printer().outside_the_project().print(&both),
            )
        }
        Kind::UsesGpu => {
            finding.fixes.extend(by_kernelfit(case, "Name the GPU to the build, as TORCH_CUDA_ARCH_LIST does"));
            finding.fix("Build it where a GPU is visible, which in `docker build` none is", None)
        }
        Kind::RemovedThc => ported(finding, "Replace THC's headers and calls with ATen's")
            .fix("Or use torch 1.10 or older, if that runs on the GPU", None),
        Kind::DispatchOnType => ported(finding, "Change .type() to .scalar_type() in the AT_DISPATCH calls"),
        Kind::OldStandard => {
            let edit = format!("Change the -std flag in setup.py to {}", culprit.to_lowercase());
            finding.fixes.extend(by_kernelfit(case, &edit));
            finding.fix(format!("{edit}, and use gcc 9 or newer"), None)
        }
        Kind::MissingInTorch if culprit == "AT_CHECK" => ported(finding, "Replace AT_CHECK with TORCH_CHECK"),
        Kind::MissingInTorch => finding
            .fix("Use a release or a fork of the project that is written for this torch", None)
            .fix(
                "Or, in the project's folder, make an environment with the nearest torch to its authors' that runs",
                "kernelfit setup .".to_owned(),
            ),
        Kind::MissingModule => finding.fix(
            format!("Install the package that has {culprit} first, and build with --no-build-isolation"),
            None,
        ),
        Kind::MissingHeader => finding
            .fix(
                format!("If {culprit} belongs to a submodule, fetch that in the project's folder"),
                "git submodule update --init --recursive".to_owned(),
            )
            .fix("Otherwise install the development package of the library that has it", None),
        Kind::SourceError | Kind::SetupError => {
            finding.fixes.extend(by_kernelfit(case, "Compile with a toolkit and a compiler that suit each other"));
            finding
        }
    }
}
