//! What stops a newer release, found by searching again without it.

use super::Resolver;
use super::resolution::{Barrier, Choice, Limit, SourceBuild};
use super::search::Lifted;
use crate::Fix;
use crate::check::offer;
use crate::rules::toolkit::newest_torch;
use crate::words::{driver_flag, gpu_flags, list};

const NONE: Lifted = Lifted::NOTHING;
/// Single changes come before combined ones.
const ATTEMPTS: [Lifted; 5] = [
    Lifted::PYTHON,
    Lifted { driver: true, ..NONE },
    Lifted { glibc: true, ..NONE },
    Lifted { companions: true, ..NONE },
    Lifted { python: true, driver: true, glibc: true, companions: false },
];

/// "3.7", or "3.10 to 3.14".
pub(super) fn python_range(choice: &Choice) -> String {
    let third: Vec<_> = choice.pythons.iter().filter(|python| python.major > 2).collect();
    match third[..] {
        [first, .., last] if third.len() > 2 => format!("{first} to {last}"),
        _ => list(&choice.pythons, "or"),
    }
}

impl Resolver<'_> {
    pub(super) fn limits(&self, choice: Option<&Choice>) -> Vec<Limit> {
        let mut limits: Vec<Limit> = Vec::new();
        for (attempt, lifted) in ATTEMPTS.into_iter().enumerate() {
            let is_combined = attempt + 1 == ATTEMPTS.len();
            let is_news = |gain: &Choice| {
                gain.is_newer_than(choice)
                    && (!is_combined
                        || limits.iter().all(|limit| gain.is_newer_than(limit.would_allow.as_ref())))
            };
            limits.extend(self.best(lifted).filter(is_news).map(|gain| self.limit(gain, lifted)));
        }
        let everything = Lifted { python: true, driver: true, glibc: true, companions: true };
        let reachable = self
            .search
            .best(|channel| self.is_at_home(channel), everything)
            .map(|found| &found.build.version);
        let mut at_home = self.search.builds().filter(|build| {
            self.is_at_home(build.channel) && self.search.is_within_bounds(build, everything)
        });
        if at_home.next().map(|newest| &newest.version) > reachable {
            let gpus = if self.gpus.iter().all(|gpu| gpu.cc == self.gpus[0].cc) {
                "this GPU"
            } else {
                "all of these GPUs"
            };
            let kind =
                if self.is_at_home(crate::Channel::CondaForge) { "conda package" } else { "official wheel" };
            let after = reachable.map(|version| format!(" after torch {version}")).unwrap_or_default();
            limits.insert(
                0,
                Limit {
                    by: vec![Barrier::Gpu],
                    message: format!("No {kind}{after} is known to run on {gpus}."),
                    would_allow: None,
                },
            );
        }
        limits
    }

    /// Names only the changes that `gain` really needs.
    fn limit(&self, gain: Choice, lifted: Lifted) -> Limit {
        let want = &self.search.installer.want;
        let has_too_old_a_driver =
            self.search.machines[0].iter().any(|machine| match (&machine.driver, &gain.oldest_driver) {
                (Some(driver), Some(oldest)) => !driver.meets(oldest),
                _ => machine.driver_cuda.is_some(),
            });
        let driver = gain
            .oldest_driver
            .as_ref()
            .map_or("a newer JetPack".to_owned(), |oldest| format!("driver {oldest} or newer"));
        let missing =
            self.search.wanted.iter().map(|(name, _)| name).filter(|name| !gain.packages.contains_key(*name));
        let changes = [
            (
                lifted.python && want.python.is_some_and(|python| !gain.pythons.contains(&python)),
                Barrier::Python,
                format!("Python {}", python_range(&gain)),
            ),
            (lifted.driver && has_too_old_a_driver, Barrier::Driver, driver),
            (
                lifted.glibc && want.glibc.is_some_and(|glibc| Some(glibc) < gain.glibc),
                Barrier::Glibc,
                format!("glibc {}", list(gain.glibc, "")),
            ),
            (lifted.companions, Barrier::Companion, format!("no {}", list(missing, "or"))),
        ];
        let (by, words): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .filter(|(needed, ..)| *needed)
            .map(|(_, barrier, words)| (barrier, words))
            .unzip();
        Limit {
            by,
            message: format!("With {} you could have {gain}.", list(words, "and")),
            would_allow: Some(gain),
        }
    }

    fn gpu_flags(&self) -> String {
        gpu_flags(self.gpus.iter().filter_map(|gpu| gpu.cc.last().copied()))
    }

    pub(super) fn by_retargeting(&self, choice: Option<&Choice>) -> Option<Fix> {
        let floor = choice.and_then(|choice| choice.packages["torch"].parse().ok());
        let (torch, methods) = self.search.retargetable(floor.as_ref())?;
        let driver = driver_flag(self.gpus.iter().filter_map(|gpu| gpu.driver.as_ref()));
        let declared =
            if torch.evidence == crate::Evidence::CatalogDeclared { " (declared, not measured)" } else { "" };
        Some(Fix {
            summary: format!(
                "Take {}{declared} and {}, which no GPU has confirmed yet",
                torch.title(),
                offer::in_words(&methods)
            ),
            command: Some(format!(
                "kernelfit retarget {}{}{driver}",
                offer::requirement(&torch)?,
                self.gpu_flags()
            )),
        })
    }

    pub(super) fn source_build(&self) -> Option<SourceBuild> {
        let mut gpus: Vec<_> = self.gpus.iter().filter_map(|gpu| gpu.cc.last().copied()).collect();
        gpus.sort();
        gpus.dedup();
        let (torch, cuda) = newest_torch(&gpus)?;
        Some(SourceBuild {
            command: format!("kernelfit build torch=={torch}{}", self.gpu_flags()),
            torch: torch.to_string(),
            cuda,
            arch_list: gpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(";"),
        })
    }
}
