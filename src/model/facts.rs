//! The embedded tables of capabilities, drivers and toolkits. Tests read every row.

use std::cmp::Ordering;
use std::str::FromStr;
use std::sync::LazyLock;

use super::platform::Os;
use super::version::{ComputeCapability, CudaVersion, DriverVersion, PtxVersion};

pub(crate) fn rows<const N: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; N]> {
    table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let cells: Vec<_> = line.split('\t').collect();
            cells
                .try_into()
                .unwrap_or_else(|_| panic!("embedded row has the wrong width: {line}"))
        })
}

pub(crate) fn cell<T: FromStr>(text: &str) -> T {
    text.parse()
        .unwrap_or_else(|_| panic!("embedded table holds a bad value: {text}"))
}

pub(crate) struct Capability {
    pub cc: ComputeCapability,
    pub generation: &'static str,
    pub tegra: bool,
    pub first_driver: Option<u32>,
    pub last_driver: Option<u32>,
    /// GPUs that people know.
    pub examples: Option<&'static str>,
    chips: &'static str,
}

pub(crate) static CAPABILITIES: LazyLock<Vec<Capability>> = LazyLock::new(|| {
    rows(include_str!("../../data/capabilities.tsv"))
        .map(
            |[cc, generation, kind, first, last, chips, examples]| Capability {
                examples: Some(examples).filter(|examples| *examples != "-"),
                cc: cell(cc),
                generation,
                tegra: kind == "tegra",
                first_driver: first.parse().ok(),
                last_driver: last.parse().ok(),
                chips,
            },
        )
        .collect()
});

pub(crate) fn capability(cc: ComputeCapability) -> Option<&'static Capability> {
    CAPABILITIES.iter().find(|row| row.cc == cc)
}

/// Thor was 10.1 in CUDA 12 and is 11.0 since.
pub(crate) fn renamed(cc: ComputeCapability) -> ComputeCapability {
    if cc.number() == 101 {
        ComputeCapability::new(11, 0)
    } else {
        cc
    }
}

/// The capabilities that code may meet. A Jetson's matter to Arm code alone.
pub(crate) fn capabilities(on_arm: bool) -> impl Iterator<Item = &'static Capability> {
    CAPABILITIES.iter().filter(move |row| on_arm || !row.tegra)
}

pub(crate) fn is_tegra(cc: ComputeCapability) -> bool {
    capability(cc).is_some_and(|row| row.tegra)
}

/// The capability of a chip, named with or without the suffixes that lspci adds (GK110BGL, GP107M).
pub(crate) fn chip_capability(word: &str) -> Option<ComputeCapability> {
    let word = word.to_ascii_uppercase();
    let chips = CAPABILITIES
        .iter()
        .flat_map(|row| row.chips.split(' ').map(|chip| (chip, row.cc)));
    let named = |chip: &str| {
        word.strip_prefix(chip)
            .is_some_and(|rest| rest.bytes().all(|byte| b"BCGLM".contains(&byte)))
    };
    chips
        .filter(|(chip, _)| named(chip))
        .max_by_key(|(chip, _)| chip.len())
        .map(|(_, cc)| cc)
}

pub(crate) fn pci_chip(device: u16) -> Option<&'static str> {
    let id = |hex| u16::from_str_radix(hex, 16).expect("embedded PCI ids are hexadecimal");
    rows(include_str!("../../data/pci.tsv"))
        .find(|[first, last, _]| (id(first)..=id(last)).contains(&device))
        .map(|[_, _, chip]| chip)
}

pub(crate) struct Branch {
    pub number: u32,
    pub cuda: CudaVersion,
    pub ptx: PtxVersion,
}

pub(crate) static BRANCHES: LazyLock<Vec<Branch>> = LazyLock::new(|| {
    rows(include_str!("../../data/drivers.tsv"))
        .map(|[number, cuda, ptx]| Branch {
            number: cell(number),
            cuda: cell(cuda),
            ptx: cell(ptx),
        })
        .collect()
});

pub(crate) fn newest_branch() -> &'static Branch {
    &BRANCHES[BRANCHES.len() - 1]
}

/// The newest branch that passes `test`, or else the oldest.
pub(crate) fn last_branch(test: impl Fn(&Branch) -> bool) -> &'static Branch {
    BRANCHES
        .iter()
        .rfind(|branch| test(branch))
        .unwrap_or(&BRANCHES[0])
}

/// The branch that a driver belongs to. Windows builds of a branch run past its number: 474 is of branch 470.
pub(crate) fn branch_of(driver: &DriverVersion) -> &'static Branch {
    last_branch(|branch| branch.number <= driver.branch())
}

/// Whether `driver` is too old for the GPU (`Less`), has dropped it (`Greater`), or supports it.
pub(crate) fn driver_support(cc: ComputeCapability, driver: &DriverVersion) -> Ordering {
    let Some(row) = capability(cc).filter(|row| !row.tegra) else {
        return Ordering::Equal;
    };
    match (row.first_driver, row.last_driver) {
        (Some(first), _) if driver.branch() < first => Ordering::Less,
        (_, Some(last)) if branch_of(driver).number > last => Ordering::Greater,
        _ => Ordering::Equal,
    }
}

pub(crate) struct Toolkit {
    pub version: CudaVersion,
    linux_driver: DriverVersion,
    windows_driver: DriverVersion,
    pub targets: Vec<ComputeCapability>,
    pub ptx: PtxVersion,
    pub newest_gcc: u16,
    pub msvc: std::ops::RangeInclusive<u16>,
}

impl Toolkit {
    pub fn oldest_driver(&self, os: Os) -> &DriverVersion {
        match os {
            Os::Linux => &self.linux_driver,
            Os::Windows => &self.windows_driver,
        }
    }
}

pub(crate) static TOOLKITS: LazyLock<Vec<Toolkit>> = LazyLock::new(|| {
    rows(include_str!("../../data/toolkits.tsv"))
        .map(
            |[version, linux, windows, targets, gcc, msvc, ptx]| Toolkit {
                ptx: cell(ptx),
                msvc: cell(&msvc[..4])..=cell(&msvc[5..]),
                newest_gcc: cell(gcc),
                version: cell(version),
                linux_driver: cell(linux),
                windows_driver: cell(windows),
                targets: targets
                    .split(' ')
                    .map(|number| ComputeCapability::from_number(cell(number)))
                    .collect(),
            },
        )
        .collect()
});

pub(crate) fn newest_toolkit() -> &'static Toolkit {
    &TOOLKITS[TOOLKITS.len() - 1]
}

/// The toolkit of this version, or the nearest older one of the same major version.
pub(crate) fn toolkit(version: CudaVersion) -> Option<&'static Toolkit> {
    TOOLKITS
        .iter()
        .rfind(|toolkit| toolkit.version <= version && toolkit.version.major == version.major)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_sorted_and_agree_with_each_other() {
        assert!(CAPABILITIES.is_sorted_by_key(|row| row.cc));
        assert!(
            BRANCHES.is_sorted_by_key(|row| row.number)
                && BRANCHES.is_sorted_by_key(|row| (row.cuda, row.ptx))
        );
        assert!(TOOLKITS.is_sorted_by_key(|row| row.version));
        for toolkit in TOOLKITS.iter() {
            let floor = toolkit.oldest_driver(Os::Linux).branch();
            assert_eq!(
                last_branch(|branch| branch.number <= floor).cuda.major,
                toolkit.version.major
            );
            // 10.1 is what CUDA 12 called Thor.
            assert!(
                toolkit
                    .targets
                    .iter()
                    .all(|&cc| capability(cc).is_some() || cc.number() == 101)
            );
        }
        for [first, last, chip] in rows(include_str!("../../data/pci.tsv")) {
            assert!(first <= last && chip_capability(chip).is_some(), "{chip}");
        }
    }

    #[test]
    fn chips_are_found_by_their_longest_name() {
        let cc = |word| chip_capability(word).map(|cc| cc.to_string());
        assert_eq!(cc("GK110BGL").unwrap(), "3.5");
        assert_eq!(cc("GB10B").unwrap(), "11.0");
        assert_eq!(cc("gb10").unwrap(), "12.1");
        assert_eq!(cc("GB200"), None);
        assert_eq!(
            (pci_chip(0x104d), pci_chip(0x128b), pci_chip(0xffff)),
            (Some("GF119"), Some("GK208B"), None)
        );
    }
}
