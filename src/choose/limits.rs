//! What stops a newer release, found by searching again without it, and the ways around it.

use super::Chooser;
use super::search::Relaxed;
use crate::catalog::family::Family;
use crate::model::package::Package;
use crate::report::action::Action;
use crate::report::command::Command;
use crate::report::words::methods_in_words;
use crate::rules::toolkit::newest_buildable;
use crate::words::list;
use crate::{Barrier, Channel, Choice, ComputeCapability, Evidence, Fix, Limit, SourceBuild};

const SINGLE_CHANGES: [Relaxed; 4] = [
    Relaxed::PYTHON,
    Relaxed {
        driver: true,
        ..Relaxed::NOTHING
    },
    Relaxed {
        glibc: true,
        ..Relaxed::NOTHING
    },
    Relaxed {
        companions: true,
        ..Relaxed::NOTHING
    },
];
const OTHER_SYSTEM: Relaxed = Relaxed {
    python: true,
    driver: true,
    glibc: true,
    companions: false,
};
const EVERYTHING: Relaxed = Relaxed {
    companions: true,
    ..OTHER_SYSTEM
};

/// `retarget` for a published package, with the index that holds its variant.
pub(crate) fn retarget_command(package: &Package) -> Option<Command> {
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

impl Chooser<'_> {
    pub(super) fn limits(&self, pick: Option<&Choice>) -> Vec<Limit> {
        let mut limits = Vec::new();
        for relaxed in SINGLE_CHANGES {
            if let Some(gain) = self.best(relaxed).filter(|gain| gain.is_newer_than(pick)) {
                limits.push(self.limit(gain, relaxed));
            }
        }
        // Several changes are worth naming only if they gain more than each one alone.
        if let Some(gain) = self.best(OTHER_SYSTEM)
            && gain.is_newer_than(pick)
            && limits
                .iter()
                .all(|limit| gain.is_newer_than(limit.would_allow.as_ref()))
        {
            limits.push(self.limit(gain, OTHER_SYSTEM));
        }
        limits.splice(0..0, self.gpu_limit());
        limits
    }

    fn gpu_limit(&self) -> Option<Limit> {
        let search = &self.search;
        let reachable = search
            .best(|channel| self.is_preferred(channel), EVERYTHING)
            .map(|found| &found.build.version);
        let newest = search.builds().find(|build| {
            self.is_preferred(build.channel) && search.is_within_bounds(build, EVERYTHING)
        })?;
        if Some(&newest.version) <= reachable {
            return None;
        }
        let gpus = if self.gpus.iter().all(|gpu| gpu.cc == self.gpus[0].cc) {
            "this GPU"
        } else {
            "all of these GPUs"
        };
        let kind = if self.is_preferred(Channel::CondaForge) {
            "conda package"
        } else {
            "official wheel"
        };
        let after = reachable
            .map(|version| format!(" after {} {version}", newest.name()))
            .unwrap_or_default();
        let message = format!("No {kind}{after} is known to run on {gpus}.");
        Some(Limit {
            by: vec![Barrier::Gpu],
            message,
            would_allow: None,
        })
    }

    /// Names only the changes that `gain` really needs.
    fn limit(&self, gain: Choice, relaxed: Relaxed) -> Limit {
        let (want, mut changes) = (&self.search.want, Vec::new());
        if relaxed.python
            && want
                .python
                .is_some_and(|python| !gain.pythons.contains(&python))
        {
            changes.push((Barrier::Python, format!("Python {}", gain.python_range())));
        }
        let has_too_old_a_driver = self.search.machines.iter().any(|machine| {
            match (&machine.driver, &gain.oldest_driver) {
                (Some(driver), Some(oldest)) => !driver.meets(oldest),
                _ => machine.driver_cuda.is_some(),
            }
        });
        if relaxed.driver && has_too_old_a_driver {
            let driver = gain
                .oldest_driver
                .as_ref()
                .map(|oldest| format!("driver {oldest} or newer"));
            changes.push((
                Barrier::Driver,
                driver.unwrap_or("a newer JetPack".to_owned()),
            ));
        }
        if relaxed.glibc && want.glibc.is_some_and(|glibc| Some(glibc) < gain.glibc) {
            changes.push((Barrier::Glibc, format!("glibc {}", list(gain.glibc, ""))));
        }
        if relaxed.companions {
            let missing = self
                .search
                .wanted
                .iter()
                .map(|(name, _)| name)
                .filter(|name| !gain.packages.contains_key(*name));
            changes.push((Barrier::Companion, format!("no {}", list(missing, "or"))));
        }
        let (by, words): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        Limit {
            by,
            message: format!("With {} you could have {gain}.", list(words, "and")),
            would_allow: Some(gain),
        }
    }

    /// The GPUs' usual capabilities, ascending.
    pub(super) fn capabilities(&self) -> Vec<ComputeCapability> {
        let mut all: Vec<_> = self
            .gpus
            .iter()
            .filter_map(|gpu| gpu.cc.last().copied())
            .collect();
        all.sort();
        all.dedup();
        all
    }

    pub(super) fn by_retargeting(&self, pick: Option<&Choice>) -> Option<Fix> {
        let (lead, methods) = self.search.retargetable(pick.map(|pick| &pick.release))?;
        let drivers = self.gpus.iter().filter_map(|gpu| gpu.driver.as_ref());
        let command = retarget_command(&lead)?
            .with_gpus(self.capabilities())
            .with_driver(drivers);
        let declared = if lead.evidence == Evidence::CatalogDeclared {
            " (declared, not measured)"
        } else {
            ""
        };
        let (title, methods) = (lead.title(), methods_in_words(&methods));
        let summary =
            format!("Take {title}{declared} and {methods}, which no GPU has confirmed yet");
        Some(Fix::new(
            Action::InstallElsewhere,
            summary,
            self.printer.print(&command),
        ))
    }

    pub(super) fn source_build(&self) -> Option<SourceBuild> {
        let (name, gpus) = (self.search.family.lead(), self.capabilities());
        let (release, cuda) = newest_buildable(name, &gpus)?;
        let command = Command::run("kernelfit build")
            .with(format!("{name}=={release}"))
            .with_gpus(gpus.clone());
        Some(SourceBuild {
            name: name.to_owned(),
            torch: release.to_string(),
            cuda,
            arch_list: gpus
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(";"),
            command: self.printer.print(&command),
        })
    }
}
