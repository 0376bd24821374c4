//! Symbols that do not bind, and extensions that were built for another host. A symbol's name says who provides it.

use super::case::Case;
use super::diagnose::error;
use super::libraries::{host_without_its_libraries, unnamed_library, unset_search_path};
use super::remedies::with_remedy;
use super::{installed, releases};
use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::model::known;
use crate::model::package_facts::IndexKind;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{Code, Finding};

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
        "cusolver",
        "cufft",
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
    let place = if provider == "nccl" && !installed::lists_libraries(case) {
        0
    } else {
        1
    };
    finding.fixes.splice(place..place, again);
    // Wheels of one library for two releases of CUDA overwrite each other's files.
    let mut twins = case
        .listed()
        .filter(|(name, _)| name.starts_with(&format!("nvidia-{provider}-cu")));
    let has_twins = twins.next().is_some() && twins.next().is_some();
    let own = case
        .listed()
        .find(|(name, _)| name.contains(provider) && installed::is_asked_for(case, name));
    let reinstall = own
        .filter(|_| has_twins)
        .and_then(|(name, _)| installed::reinstall(case, name));
    finding
        .fixes
        .splice(0..0, installed::unmet_needs(case, provider).or(reinstall));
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
    match case.suspect().or_else(|| stray_companion(case)) {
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

/// Whether a wheel's name or address says that it is for another release of the host than the installed one.
pub(super) fn is_built_for_another_host(case: &Case) -> bool {
    let (Some(wanted), Some(release)) = (case.built_for(), case.host_release()) else {
        return false;
    };
    !release
        .release()
        .starts_with(&[wanted.major.into(), wanted.minor.into()])
}

/// An extension beside another host than the one it was built for.
pub(super) fn other_host(case: &Case, subject: &str) -> Finding {
    let named = Some(subject)
        .filter(|name| !name.is_empty())
        .or(case.suspect())
        .or(case.last_extension())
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
    add_matching_companion(finding, name, case)
}

/// Adds the fix that installs the builds of the companions that came out with the installed host, and leaves that alone.
pub(super) fn add_matching_companion(finding: Finding, name: &str, case: &Case) -> Finding {
    let Some(family) = Family::of(name) else {
        return finding;
    };
    let host = family.lead();
    let action =
        format!("Reinstall {name} in the version that matches {host}, from the same CUDA index");
    let variant = case
        .host_variant()
        .filter(|variant| variant.cuda().is_some());
    let release = case.host_release();
    let build = builds::of(host).find(|build| {
        let is_the_release = release
            .as_ref()
            .is_some_and(|own| build.version.release().starts_with(own.release()));
        is_the_release && build.channel.is_official_wheel() && build.version_of(name).is_some()
    });
    // On Windows a release without a label could be any build.
    let Some(build) = build.filter(|_| variant.is_some() || !case.is_on_windows()) else {
        return finding
            .with_fix(releases::ask_for_version(&action, host, case))
            .fix(
                "Or have it looked up and done, in that environment",
                case.print(&case.our_command("kernelfit fix")),
            );
    };
    let mut install = Install {
        no_deps: true,
        index: variant
            .and_then(|own| known::publishing(host).index_of(own))
            .map(|index| (IndexKind::IndexUrl, index)),
        ..Install::default()
    };
    for companion in family.companions() {
        let Some(version) = build.version_of(companion) else {
            continue;
        };
        if *companion == name || case.version_of(companion).is_some_and(|own| own != version) {
            install.requirements.push(format!("{companion}=={version}"));
            install.replace.push(companion.to_string());
        }
    }
    finding.fix(action, case.print(&Command::Install(install)))
}
