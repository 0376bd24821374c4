//! Finds by halving the releases at which a package gains or loses GPUs, or moves to another CUDA.

use pep440_rs::Version;

use super::{Surveyor, pin};
use crate::error::Result;
use crate::model::requirement::{Requirement, bounds};
use crate::rules::package::{Subject, cuda_of};
use crate::sources::freshness::listed;
use crate::{ComputeCapability, Platform};

/// The capabilities that a release runs on, and the major version of its CUDA.
type Support = (Vec<ComputeCapability>, Option<u16>);

impl Surveyor<'_> {
    /// Releases between two that agree are left unread. They may differ all the same, so rows only guide a search.
    pub(super) fn measure_changes(&mut self, wanted: &Requirement) -> Result<()> {
        let name = wanted.name.as_ref();
        let wheels = self.index.wheels(wanted.name.as_ref())?;
        let mut versions: Vec<_> = wheels
            .iter()
            .map(|wheel| wheel.name.version.clone())
            .collect();
        versions.sort();
        versions.dedup();
        versions.retain(|version| {
            !version.any_prerelease()
                && bounds(wanted).contains(version)
                && listed(&wheels, version, Platform::LinuxX86_64).is_some()
        });
        let mut spans: Vec<_> = versions
            .len()
            .checked_sub(1)
            .map(|last| (0, last))
            .into_iter()
            .collect();
        while let Some((low, high)) = spans.pop() {
            if self.support(name, &versions[high])? != self.support(name, &versions[low])?
                && high - low > 1
            {
                spans.extend([(low, (low + high) / 2), ((low + high) / 2, high)]);
            }
        }
        Ok(())
    }

    fn support(&mut self, name: &str, version: &Version) -> Result<Support> {
        let is_it = |row: &&super::Row| {
            let listed = &row.origin.listed;
            listed.name == name
                && listed.version == *version
                && listed.platform == Platform::LinuxX86_64
        };
        if !self.store.rows.iter().any(|row| is_it(&row)) {
            self.measure(&pin(name, version)?, Platform::LinuxX86_64, false)?;
        }
        let Some(package) = self.store.rows.iter().find(is_it).map(super::Row::package) else {
            return Ok(Support::default());
        };
        let running = Subject::new(package, &[])
            .survey()
            .into_iter()
            .filter(|(_, verdict)| verdict.runs());
        Ok((
            running.map(|(cc, _)| cc).collect(),
            cuda_of(package).map(|cuda| cuda.major),
        ))
    }
}
