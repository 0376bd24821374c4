//! The bytes of wheels, conda packages, container images and source distributions.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let scratch = kernelfit_fuzz::lay_out(&[("archive.zip", data)]);
    scratch.check("input/archive.zip");
    let _ = kernelfit::internal::plan_build(
        "input/archive.zip",
        &scratch.machines,
        &scratch.options,
        &Default::default(),
    );
});
