//! Load errors as a kind. The name of a library or a symbol says who provides it, and which side is too old.

use super::case::Case;
use super::diagnose::error;
use super::facts::{Fact, Place, Symptom};
use super::projects::with_remedy;
use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::model::facts::rows;
use crate::model::known;
use crate::model::library_names::{self, LibraryName};
use crate::model::package_facts::IndexKind;
use crate::model::platform::Os;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{Code, Finding};

fn unset_search_path(case: &Case) -> String {
    case.print(&Command::Unset(vec!["LD_LIBRARY_PATH".to_owned()]))
}

/// `file` is empty where the message names none, and may be a bare word such as `cusparse`.
pub(super) fn missing_library(case: &Case, file: &str) -> Finding {
    // A library that fails for want of the driver's is not itself missing.
    let mut all = case
        .symptoms()
        .filter(|(kind, ..)| *kind == Symptom::MissingLibrary)
        .map(|(.., own)| own);
    let file = all
        .find(|own| known::is_driver_library(own) && own.ends_with(".so"))
        .unwrap_or(file)
        .trim_end_matches('.');
    // The text was read in lower case.
    let file = &file
        .replace("cublaslt", "cublasLt")
        .replace("cusparselt", "cusparseLt")
        .replace("nvjitlink", "nvJitLink");
    if known::is_driver_library(file) {
        return driver_library(case, file);
    }
    if known::host_with_library(file).is_some() {
        return other_host(case, "");
    }
    let user = case
        .suspect()
        .or(case.host().filter(|_| !file.contains("cudnn_")));
    if let Some([_, package]) = rows(include_str!("../../data/system-libraries.tsv"))
        .find(|[start, _]| file.starts_with(start))
    {
        let message = format!(
            "The system lacks {file}, which {} needs and no wheel brings.",
            user.unwrap_or("the program")
        );
        return error(Code::MissingLibrary, file, message).fix(
            "Install it. On Debian and Ubuntu",
            format!("sudo apt install {package}"),
        );
    }
    if !file.contains('.') {
        return unnamed_library(case, file);
    }
    if case.is_a_jetson() && known::vendor(file).is_some() {
        let who = user.unwrap_or("the program");
        let message = format!(
            "{who} was built for another JetPack, whose CUDA has {file}. A Jetson has its JetPack's CUDA and no other."
        );
        return error(Code::MissingLibrary, who, message).likely().fix(
            format!("Install the {who} that NVIDIA publishes for the installed JetPack"),
            None,
        );
    }
    // Some names serve several releases of CUDA, and the one to take is that of the package that asks.
    let cuda = super::releases::cuda_of_the_suspect(case)
        .or(case.runtime())
        .or(case.toolkit());
    let Some(row) = library_names::of_file(file, cuda)
        .or_else(|| library_names::of_release(&known::stem(file), case.runtime()?, None))
    else {
        return match case
            .host()
            .filter(|_| known::vendor(file).is_some() && case.suspect().is_none())
        {
            Some(host) => host_without_its_libraries(case, host, file),
            None => error(
                Code::MissingLibrary,
                file,
                format!("{file} is not installed, or not where the loader looks."),
            )
            .fix(
                format!(
                    "Install the package that has {file}, or add its folder to LD_LIBRARY_PATH"
                ),
                None,
            ),
        };
    };
    let is_extension = case.suspect().is_some_and(|name| case.is_extension(name));
    match (case.suspect(), case.host()) {
        // cuDNN opens its own parts by name, and then the host is not the one that asks.
        (None, Some(host))
            if row.wheel.is_some()
                && case.platform().os() == Os::Linux
                && !file.contains("cudnn_") =>
        {
            host_without_its_libraries(case, host, file)
        }
        (Some(name), Some(host)) if is_extension && known::stem(file).starts_with("cudart") => {
            let message = format!(
                "{name} was built for CUDA {}, and {host} brings another CUDA, so {file} is not there.",
                row.cuda.major
            );
            let finding = with_remedy(error(Code::AbiMismatch, name, message), case);
            supply(
                Finding {
                    code: Code::MissingLibrary,
                    ..finding
                },
                row,
                case,
            )
        }
        _ => {
            let who = user.unwrap_or("The program");
            let message = format!(
                "{who} needs {file}, of CUDA {}. That version is not installed, or not on the search path.",
                cuda_of(row)
            );
            let mut finding = supply(
                error(Code::MissingLibrary, user.unwrap_or(file), message),
                row,
                case,
            );
            // The remedies bring CUDA 12, which suits a package for that, and a system that has moved on to it.
            let has_moved_on = row.cuda.major < 12
                && case.toolkit().is_some_and(|cuda| cuda.major == 12)
                && case
                    .suspect()
                    .is_some_and(|name| case.version_of(name).is_none());
            if case.platform().os() == Os::Linux && (row.cuda.major == 12 || has_moved_on) {
                finding = with_remedy(finding, case);
            }
            Finding {
                culprit: file.to_owned(),
                ..finding
            }
        }
    }
}

/// A package with GPU code of its own sees no GPU, and says no more.
pub(super) fn no_gpu_in_a_library(case: &Case) -> Finding {
    let name = case.suspect().unwrap_or_default();
    let last = known::package(name).and_then(|known| known.last_for_windows.as_ref());
    let Some(last) = last.filter(|_| case.platform().os() == Os::Windows) else {
        return missing_library(case, "").likely();
    };
    let installed = case.version_of(name);
    if installed.as_ref().is_some_and(|version| {
        version.release()[..]
            .iter()
            .take(2)
            .le(last.release().iter())
    }) {
        return missing_library(case, "").likely();
    }
    let message = format!("{name} for Windows has had no CUDA in it since {last}.");
    let install = Command::Install(Install {
        requirements: vec![format!("{name}=={last}.*"), "numpy<2".into()],
        ..Install::default()
    });
    Finding { likely: installed.is_none(), ..error(Code::CpuOnlyBuild, name, message) }.fix(
        format!(
            "Use WSL 2, or go back to {name} {last}, which needs Python 3.10 or older, CUDA 11.2 and cuDNN 8"
        ),
        case.print(&install),
    )
}

/// Before 11, each release had its own libraries.
fn cuda_of(row: &LibraryName) -> String {
    if row.cuda.major < 11 {
        row.cuda.to_string()
    } else {
        row.cuda.major.to_string()
    }
}

/// Adds the fix that installs a library and has it found.
fn supply(finding: Finding, row: &LibraryName, case: &Case) -> Finding {
    let is_windows = case.platform().os() == Os::Windows;
    let (Some(wheel), Some(folder)) = (row.wheel, row.folder(is_windows)) else {
        let spec = if row.conda == "cudatoolkit" {
            format!("cudatoolkit={}", row.cuda)
        } else {
            format!("{}={}", row.conda, row.major().unwrap_or(7))
        };
        let install = CondaInstall {
            specs: vec![spec],
            channels: vec!["conda-forge".into()],
            ..CondaInstall::default()
        };
        let summary = format!(
            "Install the libraries of CUDA toolkit {}, from NVIDIA or with conda",
            row.cuda
        );
        return finding.fix(summary, case.print(&Command::Conda(install)));
    };
    let variable = if is_windows {
        "PATH"
    } else {
        "LD_LIBRARY_PATH"
    };
    let what = match known::vendor_of_wheel(wheel) {
        Some(vendor) => {
            format!(
                "{} {}",
                vendor.name,
                row.major()
                    .map(|major| major.to_string())
                    .unwrap_or_default()
            )
        }
        None => "it".to_owned(),
    };
    let summary = format!(
        "Install {what} for CUDA {}, and add the environment's site-packages/{folder} to {variable}",
        row.cuda.major
    );
    finding.with_fix(super::releases::install(
        &summary,
        &format!("{wheel}{}", row.bounds),
        false,
        case,
    ))
}

/// A host's own requirements bring its libraries, so they were left out or have been removed.
fn host_without_its_libraries(case: &Case, host: &str, file: &str) -> Finding {
    let message = format!(
        "{host} needs {file} from one of NVIDIA's wheels, which was left out or has been removed."
    );
    let need = case
        .host_release()
        .map_or(host.to_owned(), |release| format!("{host}=={release}"));
    let index = case
        .host_variant()
        .filter(|variant| variant.cuda().is_some())
        .and_then(|variant| known::publishing(host).index_of(variant));
    let install = Install {
        replace: vec![host.to_owned()],
        index: index.map(|index| (IndexKind::IndexUrl, index)),
        ..Install::of(&need)
    };
    let printer = case.printer().outside_the_project();
    error(Code::MissingLibrary, host, message).fix(
        format!("Install {host} again, with its dependencies"),
        printer.print(&Command::Install(install)),
    )
}

/// The package says that a library of CUDA did not load, and not which file.
fn unnamed_library(case: &Case, word: &str) -> Finding {
    let name = case.suspect().unwrap_or("CUDA libraries");
    let message = format!("{name} cannot load the CUDA or cuDNN libraries that it was built for.");
    let mut finding = error(Code::MissingLibrary, name, message);
    // A package that brings its own libraries fails on one of them where another copy comes first.
    if !word.is_empty() {
        finding = Finding {
            culprit: word.to_owned(),
            ..with_remedy(finding, case)
        }
        .likely();
        let summary = "Run it without LD_LIBRARY_PATH, on which a system CUDA may hide the wheels' own libraries";
        finding.fixes.insert(
            0,
            crate::Fix::new(Default::default(), summary, unset_search_path(case)),
        );
        return finding;
    }
    with_remedy(finding, case).fix("See which library it is", "kernelfit check".to_owned())
}

fn driver_library(case: &Case, file: &str) -> Finding {
    let finding = |message: &str| {
        error(
            Code::MissingLibrary,
            file,
            format!("{file} comes with NVIDIA's driver. {message}"),
        )
    };
    if case.has(&Fact::Place(Place::Wsl)) {
        let command = Command::Set {
            values: Vec::new(),
            paths: vec![("LD_LIBRARY_PATH".into(), "/usr/lib/wsl/lib".into())],
        };
        return finding("Under WSL it lies in a folder that is not searched for this name.")
            .fix("Put that folder on the path", case.print(&command));
    }
    if case.has(&Fact::Place(Place::Docker)) {
        return finding(
            "A container has it only when it is started with a GPU, and never during its build.",
        )
        .fix(
            "Start the container with --gpus all, which needs nvidia-container-toolkit",
            None,
        );
    }
    if file.ends_with(".so") {
        return finding(
            "The program asks for it without its version number, and only libcuda.so.1 is there.",
        )
        .fix(
            "Add a link named libcuda.so beside libcuda.so.1 (ln -s), and run ldconfig",
            None,
        );
    }
    let finding = finding("The driver is not installed, or out of the program's reach.");
    Finding {
        code: Code::DriverBroken,
        culprit: "driver".to_owned(),
        ..finding
    }
    .fix(
        "Install the NVIDIA driver, or run on a machine that has a GPU",
        "kernelfit gpus".to_owned(),
    )
}

/// `detail` is the symbol, after the file that wants it if the message names that.
pub(super) fn undefined_symbol(case: &Case, detail: &str) -> Finding {
    let (file, symbol) = detail.rsplit_once(' ').unwrap_or(("", detail));
    // The text is in lower case, and so has lost what tells the parts of a C++ name apart.
    let bare = symbol
        .strip_prefix("_z")
        .map(|rest| format!("_Z{}", rest.trim_start_matches(char::is_alphabetic)));
    let is_host_s =
        known::hosts().any(|(_, host)| host.has_symbol(bare.as_deref().unwrap_or(symbol)));
    if is_host_s && known::host_with_library(file).is_none() {
        return other_host(case, "");
    }
    let start = symbol.trim_start_matches('_');
    let stems = [
        "nvjitlink",
        "cublaslt",
        "cublas",
        "cusparse",
        "cudnn",
        "nccl",
        "cupti",
        "cuda",
    ];
    let provider = stems
        .into_iter()
        .find(|stem| start.starts_with(stem))
        .or_else(|| stems.into_iter().find(|stem| file.contains(stem)));
    let Some(provider) = provider.map(|stem| if stem == "cuda" { "cudart" } else { stem }) else {
        if is_host_s && let Some(host) = case.host() {
            let message = format!("Files of two different builds of {host} are mixed.");
            return error(Code::AbiMismatch, host, message).likely().fix(
                format!("Take any other lib{host} off LD_LIBRARY_PATH, or uninstall and reinstall {host}"),
                unset_search_path(case),
            );
        }
        let name = case
            .suspect()
            .unwrap_or(if file.is_empty() { symbol } else { file });
        let message = format!(
            "{name} was built against another version of a library than the one that is loaded, which lacks {symbol}."
        );
        return with_remedy(error(Code::AbiMismatch, name, message).likely(), case)
            .fix("See which library it is", "kernelfit check".to_owned());
    };
    let message = format!(
        "The {provider} that is loaded is older than, or does not match, the one that {} was built with.",
        if file.is_empty() { "the program" } else { file }
    );
    let again = case
        .host()
        .map(|host| host_without_its_libraries(case, host, file).fixes)
        .unwrap_or_default();
    let mut finding = error(Code::AbiMismatch, provider, message).fix(
        format!(
            "Run it without LD_LIBRARY_PATH, on which a system's {provider} hides the right one"
        ),
        unset_search_path(case),
    );
    // Few systems have an NCCL of their own, so there the wheel has been replaced.
    let place = if provider == "nccl" { 0 } else { 1 };
    finding.fixes.splice(place..place, again);
    finding
}

/// `version` is such as `glibc_2.32` or `glibcxx_3.4.30`.
pub(super) fn symbol_version(case: &Case, version: &str) -> Finding {
    let who = case.suspect().unwrap_or("The program");
    let wanted = version.to_ascii_uppercase();
    if !version.starts_with("glibc_") {
        let install = CondaInstall {
            specs: vec!["libstdcxx-ng".into()],
            channels: vec!["conda-forge".into()],
            ..CondaInstall::default()
        };
        return error(
            Code::AbiMismatch,
            "libstdc++",
            format!("{who} needs {wanted}, and the libstdc++ that is loaded is older."),
        )
        .fix(
            "Install a newer libstdc++. In a conda environment",
            case.print(&Command::Conda(install)),
        );
    }
    let message = format!(
        "{who} was built on a newer Linux: it needs {wanted}, and this system's glibc is older."
    );
    let finding = with_remedy(error(Code::MissingLibrary, who, message), case);
    Finding { code: Code::AbiMismatch, culprit: "glibc".to_owned(), ..finding }
        .fix("Build it from source on this machine, install an older release of it, or use a newer Linux or container", None)
}

/// Windows does not say which DLL or function is missing.
pub(super) fn dll_load(case: &Case, module: &str) -> Finding {
    match case.suspect() {
        Some(name) if case.is_extension(name) => other_host(case, name),
        Some(_) => unnamed_library(case, "").likely(),
        None => {
            let name = case
                .host()
                .unwrap_or(if module.is_empty() { "DLL" } else { module });
            error(
                Code::MissingLibrary,
                name,
                format!("A DLL that {name} needs is missing or too old, most often Microsoft's C++ runtime."),
            )
            .likely()
            .fix("Install the current Microsoft Visual C++ Redistributable, and reinstall the package", None)
        }
    }
}

/// A companion of the host whose version in the text never came out with the host's.
fn stray_companion(case: &Case) -> Option<&'static str> {
    let family = Family::of(case.host()?)?;
    let release = case.host_release()?;
    let own: Vec<_> = builds::of(family.lead())
        .filter(|build| build.version == release)
        .collect();
    family.members[1..].iter().copied().find(|name| {
        case.version_of(name).is_some_and(|version| {
            !own.is_empty()
                && own
                    .iter()
                    .all(|build| build.version_of(name).as_ref() != Some(&version))
        })
    })
}

/// An extension beside another host than the one it was built for.
pub(super) fn other_host(case: &Case, subject: &str) -> Finding {
    let named = Some(subject)
        .filter(|name| !name.is_empty())
        .or(case.suspect())
        .or_else(|| stray_companion(case));
    let host = case
        .host()
        .or_else(|| known::hosts().map(|(name, _)| name).next())
        .unwrap_or_default();
    let name = named.unwrap_or("an extension");
    let mut message =
        format!("{name} was built for another version or variant of {host} than the installed one");
    message += &case
        .host_version()
        .map_or(".".to_owned(), |version| format!(", {version}."));
    if let Some(release) = case.built_for() {
        message += &format!(" Its wheel's name says {host} {release}.");
    }
    let finding = error(Code::AbiMismatch, name, message);
    if Family::of(name).is_none() {
        return with_remedy(finding, case).fix(format!("Rebuild {name} against this {host}, after deleting its build folder, or reinstall its build for that"), None);
    }
    let release = case.host_release();
    let mut own = builds::of(host).filter(|build| {
        release
            .as_ref()
            .is_some_and(|release| build.version.release().starts_with(release.release()))
    });
    let index = case
        .host_variant()
        .filter(|variant| variant.cuda().is_some())
        .and_then(|variant| known::publishing(host).index_of(variant));
    let requirements = match own.find_map(|build| Some((build.version_of(name)?, build))) {
        Some((version, build)) => vec![
            format!("{host}=={}", build.version),
            format!("{name}=={version}"),
        ],
        None => vec![host.to_owned(), name.to_owned()],
    };
    let install = Install {
        requirements,
        replace: vec![name.to_owned()],
        index: index.map(|index| (IndexKind::IndexUrl, index)),
        ..Install::default()
    };
    finding.fix(
        format!("Reinstall {host} and {name} together, in matching versions from one index"),
        case.print(&Command::Install(install)),
    )
}
