//! ELF, PE, ar, fatbin, cubin and PTX files. A stream must find the images that a file does.
#![no_main]

use kernelfit_fatbin::{Binary, Options, Placement, Sampling, scan, scan_stream};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // What the loader reads of it.
    if let Ok(links) = kernelfit_fatbin::links::Links::read(&data) {
        for import in &links.imports {
            assert!(
                import
                    .origin
                    .is_none_or(|place| usize::from(place) < links.origins.len())
            );
            links.defines(import);
        }
    }
    let mut options = Options::default();
    (options.always_search_data, options.sampling) = (true, Sampling::All);
    let streamed = scan_stream(|| Ok(data), data.len() as u64, options);
    let Ok(binary) = scan(&data, options) else {
        return;
    };
    for image in binary.fatbins.iter().flat_map(|fatbin| &fatbin.images) {
        assert!(image.offset + image.stored_len <= data.len() as u64);
        let _ = image
            .read(&data)
            .and_then(|bytes| image.kernel_names(&bytes));
    }
    let registered = |binary: Binary| {
        let fatbins = binary
            .fatbins
            .into_iter()
            .filter(|fatbin| fatbin.placement != Placement::Embedded);
        fatbins.map(|fatbin| fatbin.images).collect::<Vec<_>>()
    };
    if let Ok(streamed) = streamed {
        assert_eq!(registered(streamed), registered(binary));
    }
});
