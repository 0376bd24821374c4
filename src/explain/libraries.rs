//! Libraries that are not found. A library's name says which CUDA it is of, and who provides it.

use super::case::Case;
use super::diagnose::error;
use super::facts::{Fact, Place, Symptom};
use super::installed;
use super::loading::other_host;
use super::projects;
use super::remedies::with_remedy;
use crate::model::facts::rows;
use crate::model::known;
use crate::model::library_names::{self, LibraryName};
use crate::model::package_facts::IndexKind;
use crate::model::platform::Os;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{Code, Finding};

pub(super) fn unset_search_path(case: &Case) -> String {
    case.print(&Command::Unset(vec!["LD_LIBRARY_PATH".to_owned()]))
}

/// `file` is empty where the message names none, and may be a bare word such as `cusparse`.
pub(super) fn missing_library(case: &Case, file: &str) -> Finding {
    let mut finding = by_its_name(case, file);
    let is_nvidia_s =
        !file.contains('.') || known::vendor(file).is_some() && !known::is_driver_library(file);
    if !is_nvidia_s {
        return finding;
    }
    // A list of the installed packages says more than the message does.
    let row = library_names::of_file(file, installed::listed_cuda(case));
    let wheel = row.and_then(|row| {
        Some((
            row.wheel?,
            row.bounds.parse::<pep440_rs::VersionSpecifiers>().ok()?,
        ))
    });
    let should_be_there = wheel.filter(|(wheel, bounds)| {
        installed::is_asked_for(case, wheel)
            && installed::listed_version(case, wheel).is_some_and(|own| bounds.contains(&own))
    });
    let stem = known::stem(file);
    let fix = installed::unmet_needs(case, &stem)
        // These two load nvJitLink, and fail in its place.
        .or_else(|| {
            if !["cusolver", "cusparse"].contains(&&*stem) {
                return None;
            }
            installed::unmet_needs(case, "nvjitlink")
        })
        .or_else(|| installed::reinstall(case, should_be_there?.0));
    finding.fixes.splice(0..0, fix);
    finding
}

/// `versions` are those of the cuDNN that is loaded and of the one that is wanted, if the message has them.
pub(super) fn stale_cudnn(case: &Case, versions: &str) -> Finding {
    let message = "Another cuDNN is loaded than the one that the package was built with.";
    let mut finding = error(Code::MissingLibrary, "cudnn", message);
    finding.fixes.extend(installed::unmet_needs(case, "cudnn"));
    let unset = |finding: Finding| {
        finding.fix(
            "Take the system's cuDNN off LD_LIBRARY_PATH, so that the package's own is loaded",
            unset_search_path(case),
        )
    };
    let wanted = versions
        .split_once(' ')
        .and_then(|(_, wanted)| wanted.parse::<crate::Release>().ok());
    // A host brings its own cuDNN, and so does a package whose wheels are listed.
    let Some(wanted) =
        wanted.filter(|_| !installed::lists_libraries(case) && !case.is_on_windows())
    else {
        return unset(finding);
    };
    let bounds = format!(">={wanted},<{}", wanted.major + 1);
    let usual = if wanted < crate::Release::new(8, 9) {
        11
    } else {
        12
    };
    let cuda = case.runtime().map_or(usual, |cuda| cuda.major);
    let by_pip = Command::Install(Install::of(&format!("nvidia-cudnn-cu{cuda}{bounds}")));
    let by_conda = Command::Conda(CondaInstall {
        specs: vec![format!("cudnn{bounds}")],
        channels: vec!["conda-forge".into()],
        ..CondaInstall::default()
    });
    let summary = format!("Upgrade cuDNN to {wanted} or a later {}.x", wanted.major);
    let command =
        if case.is_in(Place::Conda) || case.is_in_conda() && case.is_in(Place::CondaEnvironment) {
            by_conda
        } else {
            by_pip
        };
    unset(finding.fix(summary, case.print(&command)))
}

fn by_its_name(case: &Case, file: &str) -> Finding {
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
    if let Some(vendor) =
        known::vendor(file).filter(|own| case.is_a_jetson() && own.serves.is_some())
    {
        let message = format!(
            "{} needs {file}, and JetPack does not bring {}.",
            user.unwrap_or("The program"),
            vendor.name
        );
        return error(Code::MissingLibrary, file, message).fix(
            format!(
                "Install NVIDIA's {} for Jetson, in its build for this JetPack's CUDA",
                vendor.name
            ),
            None,
        );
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
        .or(installed::listed_cuda(case))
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
            let mut finding = with_remedy(error(Code::AbiMismatch, name, message), case);
            // The host has builds for older CUDA too, and its usual one is for CUDA 12 or later.
            let has_a_build = |own: crate::CudaVersion| {
                own.major > row.cuda.major || own.major < 12 && row.cuda.major == 12
            };
            if case.runtime().is_some_and(has_a_build)
                && row.wheel.is_some()
                && super::driver::may_accept(case, row.cuda)
            {
                let ceiling = crate::CudaVersion::new(row.cuda.major, 9);
                finding = super::releases::add_narrowed_fixes(finding, host, case, |request| {
                    request.machines[0].set_driver(None);
                    request.machines[0].driver_cuda = Some(ceiling);
                });
            } else if !super::driver::may_accept(case, row.cuda) {
                let summary = format!("Install a {name} for the CUDA that this driver allows");
                finding
                    .fixes
                    .insert(0, super::releases::install(&summary, name, true, case));
            }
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
                && case
                    .toolkit()
                    .map_or(row.cuda.major == 11, |cuda| cuda.major == 12)
                && case
                    .suspect()
                    .is_some_and(|name| case.version_of(name).is_none());
            // An older cuDNN would take the place of the one that the host needs.
            let displaces_the_host_s = row.conda == "cudnn"
                && row.major() == Some(8)
                && case.mentioned_host().is_some()
                && case
                    .host_release()
                    .is_none_or(|release| release.release() >= &[2, 4][..]);
            if displaces_the_host_s
                && let Some(name) = case.suspect().filter(|name| !case.is_extension(name))
            {
                let summary = format!(
                    "Upgrade {name} to a release for cuDNN 9, which is the one that is installed"
                );
                finding
                    .fixes
                    .insert(0, super::releases::install(&summary, name, true, case));
            } else if !case.is_on_windows()
                && (row.cuda.major >= 12 || has_moved_on)
                && !case.has(&Fact::FromSource)
            {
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
    // cuDNN's wheel brings cuBLAS's, which has to be found too.
    let blas = library_names::of_release("cublas", row.cuda, None).filter(|_| row.conda == "cudnn");
    let folders = [Some(folder), blas.and_then(|blas| blas.folder(is_windows))];
    let separator = if is_windows { '\\' } else { '/' };
    let in_site = |site: &str| {
        let paths: Vec<_> = folders
            .iter()
            .flatten()
            .map(|folder| format!("{site}{separator}{folder}"))
            .collect();
        case.print(&case.printer().add_to_search_path(&paths))
    };
    let search = match case.site() {
        Some(site) => Some(in_site(site)),
        None if is_windows => None,
        None => {
            let paths: Vec<_> = folders
                .iter()
                .flatten()
                .map(|folder| format!("$site/{folder}"))
                .collect();
            let site =
                r#"site=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")"#;
            Some(format!(
                r#"{site} && export {variable}="{}:${variable}""#,
                paths.join(":")
            ))
        }
    };
    let mut fix =
        super::releases::install(&summary, &format!("{wheel}{}", row.bounds), false, case);
    if let (Some(command), Some(search)) = (&mut fix.command, search) {
        *command += &format!(" && {search}");
    }
    finding.with_fix(fix)
}

/// A host's own requirements bring its libraries, so they were left out or have been removed.
pub(super) fn host_without_its_libraries(case: &Case, host: &str, file: &str) -> Finding {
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
        // By force, a bare name would bring the newest release.
        replace: Vec::from_iter(case.host_release().map(|_| host.to_owned())),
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
pub(super) fn unnamed_library(case: &Case, word: &str) -> Finding {
    let speaker = case.symptoms().find(|(kind, subject, _)| {
        *kind == Symptom::MissingLibrary && projects::of_module(subject).is_some()
    });
    let name = speaker.map(|(_, subject, _)| subject).or(case.suspect());
    let message = format!(
        "{} cannot load the CUDA or cuDNN libraries that it was built for.",
        name.unwrap_or("The program")
    );
    let mut finding = error(
        Code::MissingLibrary,
        name.unwrap_or("CUDA libraries"),
        message,
    );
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
