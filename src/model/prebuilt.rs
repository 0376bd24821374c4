//! Packages whose makers publish their wheels outside the default index, from `data/prebuilt.tsv`.

use pep440_rs::Version;

use super::facts::{cell, rows};
use super::variant::Variant;
use super::version::{ComputeCapability, CudaVersion, Release};
use super::wheel_tags::Want;

#[derive(Clone)]
pub(crate) struct Row {
    pub floor: ComputeCapability,
    pub releases: &'static str,
    pub host: Option<&'static str>,
    pub cudas: Vec<CudaVersion>,
    pub systems: &'static str,
    pub kind: &'static str,
    pub address: &'static str,
}

pub(crate) fn row_of(name: &str) -> Option<Row> {
    let [_, floor, releases, host, cudas, systems, kind, address] =
        rows(include_str!("../../data/prebuilt.tsv")).find(|row: &[&str; 8]| row[0] == name)?;
    let cudas = cudas.split(' ').map(cell).collect();
    Some(Row {
        floor: cell(floor),
        releases,
        host: (host != "-").then_some(host),
        cudas,
        systems,
        kind,
        address,
    })
}

impl Row {
    /// Where the wheels of `version` for this release of the host are.
    pub fn address_of(
        &self,
        version: &str,
        host: Option<Version>,
        cuda: CudaVersion,
        want: &Want,
    ) -> String {
        let release = host
            .map(|release| release.release().to_vec())
            .unwrap_or_default();
        let minor = release
            .iter()
            .take(2)
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join(".");
        // The new C++ ABI came with 2.7, and with the CUDA 12.6 build of 2.6.
        let has_new_abi = release[..] >= [2, 7][..] || cuda >= CudaVersion::new(12, 6);
        let python = want.python.unwrap_or(Release::new(3, 12));
        let values = [
            ("{version}", version.to_owned()),
            ("{host}", format!("{minor}.0")),
            ("{host_minor}", minor),
            ("{cuda}", Variant::built_with(Some(cuda)).to_string()),
            ("{cuda_major}", cuda.major.to_string()),
            ("{python}", format!("cp{}{}", python.major, python.minor)),
            (
                "{abi}",
                if has_new_abi { "TRUE" } else { "FALSE" }.to_owned(),
            ),
            ("{cpu}", want.platform.cpu().to_owned()),
        ];
        values
            .iter()
            .fold(self.address.to_owned(), |address, (name, value)| {
                address.replace(name, value)
            })
    }
}
