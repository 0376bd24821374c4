//! The embedded catalog is well formed, and what is declared agrees with what was measured.

use kernelfit_fatbin::ImageKind;

use super::builds;
use super::family::FAMILIES;
use super::store::{MEASURED, Store};
use crate::rules::library::Plan;
use crate::rules::package::cuda_of;
use crate::{Channel, Evidence};

#[test]
fn every_row_reads_and_is_written_back_as_it_stands() {
    MEASURED.validate().unwrap();
    let text = include_str!("../../data/catalog/measured.txt");
    crate::testing::assert_current(
        "data/catalog/measured.txt",
        &Store::parse(text).unwrap().render(),
    );
    assert!(MEASURED.rows.iter().all(|row| {
        row.origin
            .sha256
            .as_ref()
            .is_some_and(|digest| digest.len() == 64)
    }));
    assert!(text.len() + include_str!("../../data/catalog/declared.tsv").len() < 2_000_000);
}

#[test]
fn every_build_has_an_inventory_for_each_of_its_packages() {
    for build in FAMILIES.iter().flat_map(|family| builds::of(family.lead())) {
        for name in &build.family.members {
            assert_eq!(
                build.package(name).is_some(),
                build.version_of(name).is_some(),
                "{name} of {}",
                build.version
            );
        }
    }
}

#[test]
fn declared_targets_are_the_measured_ones() {
    let mut compared = 0;
    let mut differences = Vec::new();
    for build in builds::of("torch").filter(|build| build.channel == Channel::Default) {
        let (Some(declared), Some(torch)) = (
            build.declared,
            build
                .package("torch")
                .filter(|torch| torch.evidence == Evidence::Catalog),
        ) else {
            continue;
        };
        let own = torch
            .libraries
            .iter()
            .filter(|library| crate::model::known::vendor(&library.path).is_none());
        let main = own
            .filter_map(|library| Plan::new(library, true))
            .max_by_key(Plan::fatbins)
            .unwrap();
        let targets = |kind| {
            let numbers: Vec<_> = main
                .principal()
                .images
                .iter()
                .filter(|image| image.kind == kind)
                .map(|image| image.arch.to_string())
                .collect();
            if numbers.is_empty() {
                "-".to_owned()
            } else {
                numbers.join(" ")
            }
        };
        let measured = (
            targets(ImageKind::Cubin),
            targets(ImageKind::Ptx),
            cuda_of(&torch),
        );
        if measured
            != (
                declared.sm.to_owned(),
                declared.ptx.to_owned(),
                Some(declared.cuda),
            )
        {
            differences.push(format!(
                "{} on {}: {measured:?}",
                build.version, build.platform
            ));
        }
        compared += 1;
    }
    assert_eq!(differences, [""; 0]);
    assert!(compared > 30, "{compared}");
}
