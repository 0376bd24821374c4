//! What Linux knows without NVIDIA's libraries: PCI ids, the kernel module, and a Jetson's device tree.

use std::path::Path;

use super::{Card, Reading};
use crate::files::{self, children, name_of};
use crate::model::facts::{capability, pci_chip};
use crate::{CudaVersion, Gpu};

const NAME_LISTS: [&str; 2] = ["usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids"];
const TEGRAS: [(&str, &str); 6] = [
    ("124", "TK1"),
    ("210", "Tegra X1"),
    ("186", "TX2"),
    ("194", "Xavier"),
    ("234", "Orin"),
    ("264", "Thor"),
];

fn text(path: impl AsRef<Path>) -> String {
    files::read_text(path.as_ref())
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// NVIDIA's display and compute devices in bus order, each with the kernel driver that holds it.
fn devices(root: &Path) -> Vec<(Card, Option<String>)> {
    let device = |folder: &Path| {
        let id = u16::from_str_radix(text(folder.join("device")).strip_prefix("0x")?, 16).ok()?;
        let is_gpu = text(folder.join("vendor")) == "0x10de"
            && text(folder.join("class")).starts_with("0x03");
        let driver = folder
            .join("driver")
            .read_link()
            .ok()
            .map(|link| name_of(&link).into_owned());
        is_gpu.then(|| {
            (
                Card::new(&name(root, &name_of(folder), id), None, Some(id), ""),
                driver,
            )
        })
    };
    children(&root.join("sys/bus/pci/devices"))
        .iter()
        .filter_map(|folder| device(folder))
        .collect()
}

fn name(root: &Path, address: &str, id: u16) -> String {
    let information = text(
        root.join("proc/driver/nvidia/gpus")
            .join(address)
            .join("information"),
    );
    let model = information
        .lines()
        .find_map(|line| line.strip_prefix("Model:"))
        .map(str::trim)
        .filter(|model| *model != "Unknown");
    let listed = || {
        let list = NAME_LISTS
            .iter()
            .map(|list| text(root.join(list)))
            .find(|list| !list.is_empty())?;
        let mut lines = list
            .lines()
            .skip_while(|line| !line.starts_with("10de "))
            .skip(1)
            .take_while(|line| line.starts_with(['\t', '#']));
        let line = lines.find_map(|line| line.strip_prefix(&format!("\t{id:04x}  ")))?;
        Some(line.split(['[', ']']).nth(1).unwrap_or(line).to_owned())
    };
    model
        .map(str::to_owned)
        .or_else(listed)
        .unwrap_or_else(|| format!("NVIDIA {} [10de:{id:04x}]", pci_chip(id).unwrap_or("GPU")))
}

/// The GPUs on the bus when no tool of the driver found any, and the likeliest reason for that.
pub(super) fn pci(root: &Path, complaint: Option<String>) -> (Reading, Option<String>) {
    let devices = devices(root);
    let banner = text(root.join("proc/driver/nvidia/version"));
    let module = text(root.join("sys/module/nvidia/version"));
    let driver = module
        .split_whitespace()
        .chain(banner.split_whitespace())
        .filter(|word| word.contains('.'))
        .find_map(|word| word.parse().ok());
    let generation = |card: &Card| card.gpu.cc.first().and_then(|&cc| capability(cc));
    let is_open = banner.contains("Open Kernel Module");
    let problem = devices.first().map(|(card, holder)| match holder.as_deref() {
        Some(holder) if holder != "nvidia" => {
            format!("the {holder} driver holds it, and CUDA needs NVIDIA's")
        }
        _ if is_open && generation(card).is_some_and(|row| row.last_driver.is_some()) => {
            "the open kernel module is loaded, and GPUs before Turing need the proprietary one".to_owned()
        }
        _ if !banner.is_empty() && !is_open && generation(card).is_some_and(|row| row.cc.major >= 10) => {
            "the proprietary kernel module is loaded, and this GPU needs the open one".to_owned()
        }
        _ if let Some(complaint) = &complaint => complaint.clone(),
        Some(_) => "the driver's libraries are not here, as in a container that was started without GPU \
                    access"
            .to_owned(),
        None => "no NVIDIA driver is loaded".to_owned(),
    });
    (
        Reading {
            cards: devices.into_iter().map(|(card, _)| card).collect(),
            driver,
            ..Reading::default()
        },
        problem.or(complaint),
    )
}

/// An old driver gives only a name, which several chips may share. The bus shows which of them is here.
pub(super) fn settle_ambiguous(root: &Path, cards: &mut [Card]) {
    for card in cards
        .iter_mut()
        .filter(|card| card.gpu.cc.len() > 1 && card.device_id.is_none())
    {
        let present: Vec<_> = devices(root)
            .into_iter()
            .flat_map(|(card, _)| card.gpu.cc)
            .collect();
        if card.gpu.cc.iter().any(|cc| present.contains(cc)) {
            card.gpu.cc.retain(|cc| present.contains(cc));
        }
    }
}

pub(super) fn tegra(root: &Path) -> Option<Reading> {
    let compatible = text(root.join("proc/device-tree/compatible"));
    let (_, name) = TEGRAS
        .iter()
        .find(|(number, _)| compatible.contains(&format!("nvidia,tegra{number}")))?;
    // Releases that came with one CUDA version only.
    let release = text(root.join("etc/nv_tegra_release"));
    let cuda = match release.split_whitespace().nth(1) {
        Some("R32") => Some(CudaVersion::new(10, 2)),
        Some("R34" | "R35") => Some(CudaVersion::new(11, 4)),
        Some("R36")
            if ["REVISION: 4", "REVISION: 5"]
                .iter()
                .any(|late| release.contains(late)) =>
        {
            Some(CudaVersion::new(12, 6))
        }
        Some("R36") => Some(CudaVersion::new(12, 2)),
        _ => None,
    };
    Some(Reading {
        cards: vec![Card {
            gpu: Gpu::named(name).ok()?,
            uuid: String::new(),
            device_id: None,
        }],
        cuda,
        ..Reading::default()
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            files::write_atomically(&root.path().join(path), text.as_bytes()).unwrap();
        }
        root
    }

    fn add_device(root: &Path, address: &str, id: &str, class: &str, driver: Option<&str>) {
        let folder = root.join("sys/bus/pci/devices").join(address);
        for (file, text) in [("vendor", "0x10de\n"), ("device", id), ("class", class)] {
            files::write_atomically(&folder.join(file), text.as_bytes()).unwrap();
        }
        if let Some(driver) = driver {
            std::os::unix::fs::symlink(format!("../../drivers/{driver}"), folder.join("driver"))
                .unwrap();
        }
    }

    #[test]
    fn a_card_under_nouveau_is_known_by_its_pci_id() {
        let root = root_with(&[(
            "usr/share/misc/pci.ids",
            "10de  NVIDIA\n\t128b  GK208B [GeForce GT 710]\n10df  Other\n",
        )]);
        add_device(
            root.path(),
            "0000:01:00.0",
            "0x128b\n",
            "0x030000\n",
            Some("nouveau"),
        );
        add_device(root.path(), "0000:01:00.1", "0x0e0f\n", "0x040300\n", None);
        let (reading, problem) = pci(root.path(), None);
        let [card] = &reading.cards[..] else {
            panic!("{reading:?}")
        };
        assert_eq!(
            (
                card.gpu.name.as_str(),
                card.gpu.cc[0].to_string(),
                card.gpu.cc.len()
            ),
            ("GeForce GT 710", "3.5".into(), 1)
        );
        assert!(problem.unwrap().contains("nouveau"));

        let mut by_name = [Card::new("GeForce GT 710", None, None, "")];
        settle_ambiguous(root.path(), &mut by_name);
        assert_eq!(by_name[0].gpu.cc, card.gpu.cc);
    }

    #[test]
    fn the_wrong_kind_of_kernel_module_is_named() {
        let banner =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build\n";
        let root = root_with(&[("proc/driver/nvidia/version", banner)]);
        add_device(root.path(), "0000:01:00.0", "0x1b06\n", "0x030000\n", None);
        let (reading, problem) = pci(
            root.path(),
            Some("nvidia-smi says \"No devices were found\"".into()),
        );
        assert_eq!(reading.driver.unwrap().to_string(), "580.82.07");
        assert_eq!(reading.cards[0].gpu.name, "NVIDIA GP102 [10de:1b06]");
        assert!(problem.unwrap().contains("need the proprietary one"));
    }

    #[test]
    fn a_jetson_is_known_by_its_device_tree() {
        let root = root_with(&[
            (
                "proc/device-tree/compatible",
                "nvidia,p3737-0000\0nvidia,tegra234\0",
            ),
            ("etc/nv_tegra_release", "# R35 (release), REVISION: 4.1\n"),
        ]);
        let reading = tegra(root.path()).unwrap();
        assert_eq!(
            (
                reading.cards[0].gpu.cc[0].to_string(),
                reading.cuda.unwrap().to_string()
            ),
            ("8.7".into(), "11.4".into())
        );
    }
}
