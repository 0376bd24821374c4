//! The rules on inventories written by hand, against nvJitLink, and under random inputs.

use proptest::prelude::*;

use super::Verdict::{self, *};
use super::driver::Device;
use super::image::{self, Load, Obstacle};
use super::package::Subject;
use crate::model::facts::{self, BRANCHES, CAPABILITIES};
use crate::model::inventory::{Group, Image, Library};
use crate::model::package::Package;
use crate::{ComputeCapability, DriverVersion};

fn images(text: &str) -> Vec<Image> {
    let full = |word: &str| {
        if word.contains('_') {
            word.to_owned()
        } else {
            format!("sm_{word}")
        }
    };
    text.split_whitespace()
        .map(|word| full(word).parse().unwrap())
        .collect()
}

fn device(cc: &str) -> Device {
    Device::newest(cc.parse().unwrap())
}

/// Groups in link order, each as its number of fatbins, its images and a kernel's name.
fn library(path: &str, needed: &[&str], groups: &[(u64, &str, &str)]) -> Library {
    let group = |&(fatbins, set, hint): &(u64, &str, &str)| Group {
        fatbins,
        images: images(set),
        hint: hint.into(),
        ..Group::default()
    };
    let needed = needed.iter().map(|name| name.to_string()).collect();
    Library {
        path: path.into(),
        needed,
        groups: groups.iter().map(group).collect(),
        ..Library::default()
    }
}

fn package(name: &str, libraries: Vec<Library>) -> Package {
    Package {
        name: name.into(),
        native: true,
        libraries,
        ..Package::default()
    }
}

fn verdict(all: &[Package], cc: &str) -> Verdict {
    Subject::new(&all[0], all).assess(&device(cc)).verdict
}

fn verdict_of(groups: &[(u64, &str, &str)], cc: &str) -> Verdict {
    verdict(
        &[package("demo", vec![library("demo.so", &[], groups)])],
        cc,
    )
}

/// Where the linker is known to differ from the driver. docs/verdicts.md gives the reasons.
fn linker_differs(release: &str, image: Image, gpu: ComputeCapability) -> bool {
    let is_cubin = image.name().starts_with("sm_");
    let later_blackwell =
        image.cc().major == gpu.major && gpu.major >= 10 && image.cc() < gpu && gpu.number() != 101;
    match release {
        "12" => is_cubin && later_blackwell || image.name() == "compute_103" && gpu.number() == 101,
        _ => {
            is_cubin
                && (gpu.number() == 107 && later_blackwell
                    || facts::is_tegra(gpu)
                    || facts::is_tegra(image.cc()))
        }
    }
}

#[test]
fn the_image_rule_agrees_with_nvjitlink_but_for_the_known_differences() {
    let mut pairs = 0;
    let mut differences = 0;
    for [release, name, accepted, refused] in
        facts::rows(include_str!("../../tests/fixtures/nvjitlink.tsv"))
    {
        let image: Image = name.parse().unwrap();
        for (gpus, linker_accepts) in [(accepted, true), (refused, false)] {
            for gpu in gpus
                .split_whitespace()
                .map(|number| ComputeCapability::from_number(number.parse().unwrap()))
            {
                pairs += 1;
                if image::fits(image, gpu) != linker_accepts {
                    differences += 1;
                    assert!(
                        linker_differs(release, image, gpu),
                        "nvJitLink {release}: {name} on {gpu}"
                    );
                }
            }
        }
    }
    assert_eq!((pairs, differences), (1816, 16));
}

#[test]
fn the_driver_limits_ptx_and_zstd() {
    let load = |set, cc: &str, driver: &str| {
        image::load(
            &images(set),
            None,
            &Device::with_driver(cc.parse().unwrap(), &driver.parse().unwrap()),
        )
    };
    assert_eq!(load("compute_52@8.4", "8.6", "550.54.14"), Load::Jit);
    assert_eq!(
        load("compute_52@8.4", "8.6", "535.183.01"),
        Load::Blocked(Obstacle::PtxTooNew("8.4".parse().unwrap()))
    );
    assert_eq!(
        load("sm_80 compute_52@8.4", "8.6", "535.183.01"),
        Load::Native
    );
    assert_eq!(
        load("sm_86+zstd", "8.6", "535.183.01"),
        Load::Blocked(Obstacle::Zstd)
    );
    assert_eq!(load("compute_75@9.9", "8.6", "700.10"), Load::Jit);
    assert_eq!(load("lto_80", "8.6", "580"), Load::Unknown);
}

#[test]
fn orin_takes_server_code_from_cuda_13_2() {
    let load = |toolkit: &str| image::load(&images("80"), toolkit.parse().ok(), &device("8.7"));
    assert_eq!(
        [load("12.6"), load("13.0"), load("13.2")],
        [
            Load::Blocked(Obstacle::NoImage),
            Load::Unknown,
            Load::Native
        ]
    );
}

#[test]
fn own_code_decides_whatever_the_vendor_code_does() {
    let with_static_cublas = [
        (1, "86", "mine"),
        (200, "50 60 70 80 90", "cublasDot"),
        (9, "70", "volta_sgemm"),
    ];
    assert_eq!(verdict_of(&with_static_cublas, "7.5"), Fails);
    assert_eq!(verdict_of(&with_static_cublas, "8.9"), Runs);

    let by_jit = [
        (30, "37 50 60 70 compute_37@6.4", "mine"),
        (20, "35 50 60 70", "cublasDot"),
    ];
    assert_eq!(
        ["3.5", "7.5", "8.6"].map(|cc| verdict_of(&by_jit, cc)),
        [Fails, Runs, Partial]
    );
}

#[test]
fn a_narrow_group_is_excused_only_on_evidence() {
    let broad = (10, "60 70 80 90", "general");
    assert_eq!(verdict_of(&[broad, (1, "80", "anything")], "7.5"), Partial);
    assert_eq!(verdict_of(&[(1, "80", "anything"), broad], "7.5"), Partial);
    assert_eq!(verdict_of(&[broad, (1, "80", "prism80")], "7.5"), Partial);
    assert_eq!(
        verdict_of(
            &[
                broad,
                (
                    1,
                    "80",
                    "_ZN3cub16_V_300200_SM_8006detail11EmptyKernelIvEEv"
                )
            ],
            "7.5"
        ),
        Partial
    );
    assert_eq!(
        verdict_of(&[broad, (1, "80", "_ZN4arch4Sm80E")], "7.5"),
        Runs
    );
    assert_eq!(verdict_of(&[(40, "90a", "anything"), broad], "7.5"), Runs);
    assert_eq!(
        verdict_of(
            &[broad, (1, "70", "a"), (1, "80 90", "b"), (1, "90", "c")],
            "6.1"
        ),
        Runs
    );
    assert_eq!(
        verdict_of(&[(1, "75", "a"), (1, "86", "b")], "8.6"),
        Partial
    );
    assert_eq!(
        verdict_of(&[(1, "90a", "a"), (1, "100a", "b")], "10.0"),
        Runs
    );
}

#[test]
fn only_core_libraries_that_are_loaded_count() {
    let user = |needed| {
        package(
            "demo",
            vec![library("demo.so", needed, &[(5, "70 80", "")])],
        )
    };
    let vendor = |name, file, set| package(name, vec![library(file, &[], &[(5, set, "")])]);
    let cudnn = || vendor("nvidia-cudnn-cu12", "libcudnn_ops.so.9", "75 80");
    assert_eq!(
        verdict(&[user(&["libcudnn.so.9"]), cudnn()], "7.0"),
        Partial
    );
    assert_eq!(verdict(&[user(&["libcudnn.so.9"]), cudnn()], "7.5"), Runs);
    assert_eq!(verdict(&[user(&["libcudnn.so.8"]), cudnn()], "7.0"), Runs);
    assert_eq!(verdict(&[user(&[]), cudnn()], "7.0"), Runs);
    assert_eq!(
        verdict(
            &[
                user(&["libcusparseLt.so.0"]),
                vendor("nvidia-cusparselt-cu12", "libcusparseLt.so.0", "80")
            ],
            "7.0"
        ),
        Runs
    );
}

#[test]
fn torch_selects_among_one_library_per_cuda_release() {
    let alternatives = || {
        let files = [
            ("libx_cuda118.so", "50 80"),
            ("libx_cuda128.so", "70 80 120"),
        ];
        Package {
            requires: vec![crate::model::requirement::Dependency::new("torch>=2")],
            ..package(
                "x",
                files
                    .map(|(path, set)| library(path, &[], &[(1, set, "")]))
                    .to_vec(),
            )
        }
    };
    let torch = |cuda: &str| Package {
        declared_cuda: cuda.parse().ok(),
        ..package("torch", Vec::new())
    };
    assert_eq!(
        ["5.2", "12.0"].map(|cc| verdict(&[alternatives()], cc)),
        [Runs, Runs]
    );
    assert_eq!(
        ["11.8", "12.8", "12.9"].map(|cuda| verdict(&[alternatives(), torch(cuda)], "12.0")),
        [Fails, Runs, Unknown]
    );
}

fn any_group() -> impl Strategy<Value = Group> {
    let names = [
        "35",
        "50",
        "61",
        "70",
        "75",
        "80",
        "86",
        "90a",
        "100f",
        "120",
        "sm_89+zstd",
        "compute_50@7.0",
        "compute_80@8.7",
        "lto_80",
    ];
    let hints = prop::sample::select(&["plain", "volta_gemm", "cublas"][..]);
    (
        prop::sample::subsequence(names.to_vec(), 1..6),
        1..40u64,
        hints,
    )
        .prop_map(|(set, fatbins, hint)| {
            library("", &[], &[(fatbins, &set.join(" "), hint)])
                .groups
                .remove(0)
        })
}

fn any_capability() -> impl Strategy<Value = ComputeCapability> {
    prop::sample::select(CAPABILITIES.iter().map(|row| row.cc).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_verdict_lies_between_its_best_and_worst_fatbin(groups in prop::collection::vec(any_group(), 1..7), cc in any_capability()) {
        let device = Device::newest(cc);
        let loads: Vec<_> = groups.iter().map(|group| image::load(&group.images, None, &device).verdict()).collect();
        let all = [package("demo", vec![Library { groups, ..library("demo.so", &[], &[]) }])];
        let verdict = Subject::new(&all[0], &all).assess(&device).verdict;
        prop_assert!(loads.iter().min() <= Some(&verdict) && Some(&verdict) <= loads.iter().max(), "{loads:?} gave {verdict}");
    }

    #[test]
    fn a_newer_driver_never_loads_less(group in any_group(), cc in any_capability()) {
        let runs = |branch| image::load(&group.images, None, &Device::with_driver(cc, &DriverVersion::of_branch(branch))).verdict().runs();
        prop_assert!(BRANCHES.iter().map(|branch| runs(branch.number)).is_sorted());
    }

    #[test]
    fn images_survive_being_stored(group in any_group()) {
        prop_assert_eq!(&serde_json::from_str::<Group>(&serde_json::to_string(&group).unwrap()).unwrap(), &group);
    }
}
