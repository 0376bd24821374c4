//! The fatbin crate on every fixture, whole and damaged.

use kernelfit_fatbin::{Binary, Error, Options, Placement, Sampling, scan, scan_stream};
use proptest::prelude::*;

use crate::support::{fixture, fixture_path, seeded};

fn names() -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(fixture_path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn both_ways(bytes: &[u8]) -> [Result<Binary, Error>; 2] {
    let mut options = Options::default();
    options.sampling = Sampling::All;
    [
        scan(&bytes, options),
        scan_stream(|| Ok(bytes), bytes.len() as u64, options),
    ]
}

fn images(name: &str, placement: Placement) -> String {
    let binary = scan(&fixture(name).as_slice(), Options::default()).unwrap();
    let placed = binary
        .fatbins
        .iter()
        .filter(|fatbin| fatbin.placement == placement);
    let mut images: Vec<_> = placed
        .flat_map(|fatbin| &fatbin.images)
        .map(ToString::to_string)
        .collect();
    images.sort();
    images.join(" ")
}

#[test]
fn images_are_those_that_cuobjdump_lists() {
    let rows: Vec<_> = include_str!("../fixtures/cuobjdump.tsv")
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .collect();
    assert!(rows.len() >= 14);
    rows.iter().for_each(|(name, expected)| {
        assert_eq!(images(name, Placement::Main), *expected, "{name}")
    });
}

#[test]
fn other_formats_and_sections_are_read() {
    for (name, placement, expected) in [
        ("cu11-35.cubin", Placement::Main, "sm_35"),
        ("cu12-90a.cubin", Placement::Main, "sm_90a"),
        ("cu13-100f.cubin", Placement::Main, "sm_100f"),
        ("cu13-75.ptx", Placement::Main, "compute_75"),
        ("cu12-lto80.fatbin", Placement::Main, "lto_80"),
        ("cu12-75-ptx75.dll", Placement::Main, "compute_75 sm_75"),
        (
            "cu12-75-ptx75-embedded.so",
            Placement::Embedded,
            "compute_75 sm_75",
        ),
        ("cu12-70-rdc.so", Placement::Main, "sm_70"),
        ("cu12-70-rdc.so", Placement::Relocatable, "compute_70 sm_70"),
    ] {
        assert_eq!(images(name, placement), expected, "{name}");
    }
}

#[test]
fn the_toolkit_is_read_from_the_images() {
    for (name, toolkit) in [
        ("cu11-37-70-lz4.so", (11, 8)),
        ("cu12-75-zstd.so", (12, 9)),
        ("cu13-100f.cubin", (13, 5)),
        ("cu13-75.ptx", (13, 5)),
    ] {
        let [binary, _] = both_ways(&fixture(name));
        let sample = binary.unwrap().fatbins[0].sample.clone().unwrap();
        assert_eq!(
            (sample.toolkit, sample.kernels),
            (Some(toolkit), 2),
            "{name}"
        );
    }
}

#[test]
fn a_stream_gives_what_a_file_gives() {
    for name in names() {
        let [file, stream] = both_ways(&fixture(&name));
        assert_eq!(file.unwrap(), stream.unwrap(), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_cut_file_never_passes_for_a_shorter_one(name in prop::sample::select(names()), kept in 0.0..1.0) {
        // A text file or an archive may end between two of its parts and be whole.
        prop_assume!(!name.ends_with(".ptx") && !name.ends_with(".a"));
        let bytes = fixture(&name);
        let [whole, _] = both_ways(&bytes).map(Result::unwrap);
        for cut in both_ways(&bytes[..(bytes.len() as f64 * kept) as usize]).into_iter().flatten() {
            prop_assert_eq!(&cut, &whole);
        }
    }

    #[test]
    fn damage_never_panics_and_never_invents_bytes(
        name in prop::sample::select(names()),
        damage in prop::collection::vec((0.0..1.0, prop::sample::select(&[0u8, 1, 0x7f, 0x80, 0xff][..]), 1..9usize), 1..12),
    ) {
        let mut bytes = fixture(&name);
        let len = bytes.len();
        for (place, value, run) in damage {
            bytes.iter_mut().skip((len as f64 * place) as usize).take(run).for_each(|byte| *byte = value);
        }
        for binary in both_ways(&bytes).into_iter().flatten() {
            let mut images = binary.fatbins.iter().flat_map(|fatbin| &fatbin.images);
            prop_assert!(images.all(|image| image.offset + image.stored_len <= len as u64));
        }
    }
}
