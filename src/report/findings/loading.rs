//! Words for a package that does not get loaded.

use super::package::Suspect;
use crate::Machine;
use crate::model::known::{self, file_name};
use crate::model::load_facts::LoadFacts;
use crate::model::loading::{CxxAbi, Found, Lack, LoadFault, PathCure, Whereabouts};
use crate::model::package::Package;
use crate::report::action::Fault;
use crate::report::command::Command;
use crate::rules::blame::Blame;
use crate::rules::loading::{GlibcObstacle, Kind, Obstacle, Weight};
use crate::rules::package::cuda_of;
use crate::words::list;
use crate::{Code, Finding, Severity};

const MAX_NAMED: usize = 4;

/// The obstacles that decide the verdict. Where none does, one note stands for those that cost a feature.
pub(crate) fn findings(suspect: &Suspect) -> Vec<Finding> {
    let obstacles = &suspect.judge.obstacles[suspect.place];
    let mut findings = Vec::new();
    for (index, obstacle) in obstacles.iter().enumerate() {
        if index == 0
            || obstacle.weight == obstacles[0].weight && obstacle.weight != Weight::Optional
        {
            findings.push(finding(suspect, obstacle, index));
        }
    }
    if suspect.judge.load_verdict(suspect.place).runs() {
        findings.extend(on_request(suspect.package()));
    }
    let package = suspect.package();
    if let Some(hook) = package
        .loading
        .as_ref()
        .and_then(|loading| loading.hook.as_ref())
    {
        let message = format!(
            "{} gets some of its libraries through {hook}, which `kernelfit fix` has written.",
            package.title()
        );
        findings.push(Finding::note(&package.name, message));
    }
    findings
}

fn finding(suspect: &Suspect, obstacle: &Obstacle, index: usize) -> Finding {
    let package = suspect.package();
    let facts = LoadFacts::of(suspect.package());
    let error = |code, culprit: &str, message: String| {
        Finding::new(code, Severity::Error, culprit, message)
    };
    let mut finding = match &obstacle.kind {
        Kind::Loader {
            file,
            faults,
            blame,
        } => {
            let mut finding = of_loader(suspect, faults, blame);
            let is_the_runtime = |fault: &&LoadFault| {
                fault
                    .lack
                    .library()
                    .is_some_and(|name| known::stem(name).starts_with("cudart"))
            };
            if facts.needs_headers && faults.iter().any(is_the_runtime) {
                finding.message +=
                    " It compiles its kernels with the headers that come with CUDA's runtime.";
            }
            if obstacle.weight == Weight::Optional {
                let message = format!(
                    "{} of {} cannot be loaded, so whatever it serves is unavailable. {}",
                    file_name(file),
                    package.title(),
                    finding.message
                );
                let is_nvidia_s = |fault: &&LoadFault| {
                    fault
                        .lack
                        .library()
                        .is_none_or(|name| known::vendor(name).is_some())
                };
                return Finding {
                    is_an_aside: !faults.iter().any(is_nvidia_s),
                    ..Finding::new(
                        Code::FeatureUnavailable,
                        Severity::Note,
                        &package.name,
                        message,
                    )
                };
            }
            if obstacle.weight == Weight::Doubt {
                finding.message += doubt(suspect, faults[0]);
                let settle = format!(
                    "To settle it, import {} on the machine with the GPU",
                    package.name
                );
                finding = finding.fix(settle, None);
            }
            finding
        }
        Kind::HostFails(host) => {
            let message = format!("It imports {} first, which does not load.", host.title());
            // The cause and its culprit are the host's.
            let place = suspect
                .judge
                .subjects
                .iter()
                .position(|other| std::ptr::eq(other.package, *host));
            let own =
                place.and_then(|place| findings(&Suspect { place, ..*suspect }).into_iter().next());
            return match own {
                Some(own) => error(own.code, &own.culprit, message),
                None => error(Code::MissingLibrary, &host.name, message),
            };
        }
        Kind::Partner {
            name,
            installed: None,
        } => error(
            Code::MissingLibrary,
            name,
            format!("It needs {name} in the same release, which is not installed."),
        ),
        Kind::Partner {
            installed: Some(partner),
            ..
        } => {
            let message = format!(
                "It works only with {} of the same release, and that is {}.",
                partner.name,
                partner.title()
            );
            Finding {
                symptom: facts.error_for_other_release,
                ..error(Code::AbiMismatch, &package.name, message)
            }
        }
        Kind::OldCudnn { wanted, owner } => {
            let message = format!(
                "{} is built with cuDNN {wanted}, and finds the older {}.",
                package.title(),
                owner.title()
            );
            let severity = if obstacle.weight == Weight::Fatal {
                Severity::Error
            } else {
                Severity::Warning
            };
            Finding {
                severity,
                ..error(Code::MissingLibrary, &owner.name, message)
            }
        }
    };
    finding.cause = Some(suspect.cause(Fault::Load(index)));
    finding
}

fn doubt(suspect: &Suspect, fault: &LoadFault) -> &'static str {
    let is_out_of_view = matches!(
        fault.lack,
        Lack::Library {
            whereabouts: Whereabouts::OutOfView,
            ..
        }
    );
    if is_out_of_view || suspect.judge.installation.runs_elsewhere {
        " That holds on this machine. The one with the GPU may have other libraries."
    } else {
        " Its other libraries load, and it may do without this one."
    }
}

fn of_loader(suspect: &Suspect, faults: &[&LoadFault], blame: &Blame) -> Finding {
    let package = suspect.package();
    let fault = faults[0];
    let cure = package
        .loading
        .as_ref()
        .and_then(|loading| loading.path_cure.as_ref());
    let mut code = match fault.lack {
        Lack::Library { .. } | Lack::Damaged { .. } => Code::MissingLibrary,
        Lack::Version { .. } | Lack::Symbol { .. } => Code::AbiMismatch,
    };
    let mut message = evidence(suspect, faults);
    let culprit = match (blame, cure) {
        (Blame::SearchPath, Some(PathCure::Remove { winner, hidden, .. })) => {
            code = Code::MissingLibrary;
            let hidden = hidden
                .as_ref()
                .map(|file| format!(" in place of {}", described(suspect, file)));
            message = format!(
                "LD_LIBRARY_PATH makes it load {}{}. {message}",
                winner.path,
                hidden.unwrap_or_default()
            );
            "LD_LIBRARY_PATH"
        }
        (Blame::OtherHost(host), _) => {
            code = Code::AbiMismatch;
            message = format!("{} {message}", other_host(suspect, host, fault));
            &package.name
        }
        (Blame::OtherCuda, _) => {
            let host = package
                .host_name()
                .and_then(|name| suspect.judge.installation.package(name));
            if let (Some(ours), Some(host)) = (cuda_of(package), host)
                && let Some(theirs) = cuda_of(host)
            {
                message = format!(
                    "It is built with CUDA {ours}, and {} with CUDA {theirs}. {message}",
                    host.title()
                );
            }
            &package.name
        }
        (Blame::Version(name), _) => {
            let installation = suspect.judge.installation;
            if let Some(owner) = installation.named(name)
                && let Some(pin) = installation.broken_pin_on(owner)
            {
                message = format!(
                    "{} is installed, and {} asks for {name}{}. {message}",
                    owner.title(),
                    pin.by.name,
                    pin.bounds
                );
            }
            name
        }
        (Blame::Damaged(name) | Blame::NoHost(name) | Blame::System(name), _) => name,
        (
            Blame::Absent {
                required: Some(name),
            },
            _,
        ) => {
            message += &format!(" It comes with {name}, which is required and not installed.");
            name
        }
        (Blame::SearchPath | Blame::Absent { .. } | Blame::Itself, _) => {
            fault.lack.library().unwrap_or(&package.name)
        }
    };
    Finding::new(code, Severity::Error, culprit, message).symptom(&symptom(package, fault))
}

/// Which host the package wants, as far as its name, its requirements and its symbols tell.
fn other_host(suspect: &Suspect, name: &str, fault: &LoadFault) -> String {
    let package = suspect.package();
    let installation = suspect.judge.installation;
    let title = installation
        .named(name)
        .map_or_else(|| name.to_owned(), Package::title);
    if let Lack::Symbol {
        other_abi: Some(abi),
        ..
    } = &fault.lack
    {
        let flag = u8::from(*abi == CxxAbi::New);
        return format!(
            "It is built with another C++ ABI (_GLIBCXX_USE_CXX11_ABI={flag}) than {title}."
        );
    }
    let is_met = |wanted: &_| {
        let release = installation.named(name).and_then(Package::release);
        release.is_some_and(|release| crate::model::requirement::within(wanted, &release))
    };
    match package.wanted_host(name).filter(|wanted| !is_met(wanted)) {
        Some(wanted) => {
            let wanted = wanted.to_string();
            let wanted = wanted.trim_start_matches("==").trim_end_matches(".*");
            format!(
                "It is built for {} {wanted}, and {title} is installed.",
                known::canonical(name)
            )
        }
        None => format!(
            "It is built for another build of {} than {title}.",
            known::canonical(name)
        ),
    }
}

/// "libcusparse.so.12 of nvidia-cusparse-cu12 12.5.8.93", or the path of a file that no package owns.
fn described(suspect: &Suspect, file: &Found) -> String {
    match file
        .owner
        .as_ref()
        .and_then(|name| suspect.judge.installation.named(name))
    {
        Some(owner) if std::ptr::eq(owner, suspect.package()) => {
            format!("its {}", file_name(&file.path))
        }
        Some(owner) => format!("{} of {}", file_name(&file.path), owner.title()),
        None => file.path.clone(),
    }
}

fn sentence(text: String) -> String {
    text.strip_prefix("its ")
        .map_or(text.clone(), |rest| format!("Its {rest}"))
}

/// Which file wanted what, and what became of it.
fn evidence(suspect: &Suspect, faults: &[&LoadFault]) -> String {
    let wanting = described(suspect, &faults[0].wanted_by);
    sentence(match &faults[0].lack {
        Lack::Library {
            whereabouts: Whereabouts::Gone(file),
            ..
        } => {
            format!(
                "{} is gone from {}.",
                described(suspect, file),
                folder_of(file)
            )
        }
        Lack::Library {
            searched,
            whereabouts,
            is_opened,
            ..
        } => {
            let names: Vec<_> = faults
                .iter()
                .filter_map(|fault| fault.lack.library())
                .collect();
            let wanting = if *is_opened {
                "It opens".to_owned()
            } else {
                format!("{wanting} needs")
            };
            let verb = if names.len() == 1 { "is" } else { "are" };
            let mut places: Vec<_> = searched
                .iter()
                .take(MAX_NAMED)
                .map(|folder| shortened(folder))
                .collect();
            if searched.len() > MAX_NAMED {
                places.push(format!("{} more folders", searched.len() - MAX_NAMED));
            }
            places.push("the system's folders".to_owned());
            let there = match whereabouts {
                Whereabouts::OffPath(file) => {
                    format!(
                        " {} is installed in {}, which is not searched.",
                        names[0],
                        folder_of(file)
                    )
                }
                Whereabouts::OtherVersion(file) => {
                    format!(
                        " There is only another version, {}.",
                        described(suspect, file)
                    )
                }
                _ => String::new(),
            };
            format!(
                "{wanting} {}, which {verb} not in {}.{there}",
                list(&names, "and"),
                list(places, "or")
            )
        }
        Lack::Damaged { file, cause } => {
            format!("{} cannot be loaded: {cause}.", described(suspect, file))
        }
        Lack::Version { version, provider } => {
            format!(
                "{wanting} needs {version}, and {} is older.",
                described(suspect, provider)
            )
        }
        Lack::Symbol {
            provider: Some(provider),
            ..
        } if known::host_with_library(&provider.path).is_some() => {
            format!(
                "{wanting} uses a function that {} does not have.",
                provider.owner.as_ref().unwrap_or(&provider.path)
            )
        }
        Lack::Symbol {
            name,
            provider: Some(provider),
            ..
        } => {
            format!(
                "{wanting} uses {name}, which {} does not have.",
                described(suspect, provider)
            )
        }
        Lack::Symbol { name, .. } => format!("{wanting} uses {name}, which no loaded library has."),
    })
}

fn folder_of(file: &Found) -> &str {
    file.path
        .strip_suffix(file_name(&file.path))
        .unwrap_or_default()
        .trim_end_matches(['/', '\\'])
}

fn shortened(folder: &str) -> String {
    folder
        .find("site-packages")
        .map_or(folder, |at| &folder[at..])
        .to_owned()
}

/// The error that Python prints.
fn symptom(package: &Package, fault: &LoadFault) -> String {
    let wanting = file_name(&fault.wanted_by.path);
    let is_windows = [".dll", ".pyd"]
        .iter()
        .any(|suffix| wanting.to_ascii_lowercase().ends_with(suffix));
    let is_of_its_code = matches!(
        fault.lack,
        Lack::Library {
            is_opened: true,
            ..
        }
    ) || package.host_name().is_some();
    if is_of_its_code && let Some(error) = LoadFacts::of(package).error {
        return error.replace("{name}", fault.lack.library().unwrap_or_default());
    }
    match &fault.lack {
        Lack::Library { .. } if is_windows => "The specified module could not be found".to_owned(),
        Lack::Damaged { .. } if is_windows => "is not a valid Win32 application".to_owned(),
        _ if is_windows => "The specified procedure could not be found".to_owned(),
        Lack::Library { name, .. } => {
            format!("{name}: cannot open shared object file: No such file or directory")
        }
        Lack::Damaged { file, .. } => format!("{}: invalid ELF header", file_name(&file.path)),
        Lack::Version { version, provider } => {
            format!(
                "{}: version `{version}' not found",
                file_name(&provider.path)
            )
        }
        Lack::Symbol {
            name,
            version: Some(version),
            ..
        } => {
            format!("{wanting}: undefined symbol: {name}, version {version}")
        }
        Lack::Symbol { name, .. } => format!("{wanting}: undefined symbol: {name}"),
    }
}

fn on_request(package: &Package) -> Option<Finding> {
    let first = package.loading.as_ref()?.on_request.first()?;
    let call = LoadFacts::of(package).request?;
    let name = file_name(&first.path);
    let message = format!(
        "{} finds {name} and its like only if the program asks it to look in NVIDIA's wheels. Otherwise it uses the CPU.",
        package.title()
    );
    let finding = Finding::new(
        Code::MissingLibrary,
        Severity::Warning,
        &package.name,
        message,
    );
    let symptom = if name.ends_with(".dll") {
        "LoadLibrary failed with error 126".to_owned()
    } else {
        format!("{name}: cannot open shared object file")
    };
    Some(
        finding
            .symptom(&symptom)
            .fix(format!("Call {call} first"), None),
    )
}

/// What this machine's glibc has against the package.
pub(crate) fn glibc(suspect: &Suspect, machine: &Machine) -> Option<Finding> {
    let name = &suspect.package().name;
    Some(
        match suspect.judge.glibc_obstacle(suspect.place, machine)? {
            GlibcObstacle::TooOld { needs, has, file } => {
                let message = format!(
                    "Its {} needs glibc {needs}, and the machine has {has}.",
                    file_name(&file)
                );
                let command = Command::run("kernelfit resolve")
                    .with_package(name)
                    .with("--glibc")
                    .with(has.to_string());
                Finding::new(Code::AbiMismatch, Severity::Error, "glibc", message)
                    .symptom(&format!("version `GLIBC_{needs}' not found"))
                    .fix(
                        "Find a build for that glibc",
                        suspect.printer.print(&command),
                    )
                    .fix("Or run it in a container with a newer system", None)
            }
            GlibcObstacle::ExecutableStack { has, file } => {
                let message =
                    format!("Its {file} asks for an executable stack, which glibc {has} refuses.");
                let command = Command::set("GLIBC_TUNABLES", "glibc.rtld.execstack=2");
                Finding::new(Code::AbiMismatch, Severity::Error, name, message)
                .symptom("cannot enable executable stack as shared object requires: Invalid argument")
                .fix(
                    format!(
                        "Clear that flag with `patchelf --clear-execstack {file}`, or install a newer {name}"
                    ),
                    None,
                )
                .fix(
                    "Or allow it, which glibc 2.42 and patched builds of 2.41 can",
                    suspect.printer.print(&command),
                )
            }
        },
    )
}
