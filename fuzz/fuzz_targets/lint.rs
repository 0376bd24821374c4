//! Build files. After one `--fix`, a second has nothing to change.
#![no_main]

use kernelfit::internal::{Compiler, lint};
use kernelfit_fuzz::{lay_out, members};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let scratch = lay_out(&members(data));
    for (machines, cuda) in [
        (&scratch.machines[..], "11.8"),
        (&scratch.machines[1..], "13.0"),
    ] {
        let mut compiler = Compiler::default();
        compiler.cuda = cuda.parse().ok();
        let Ok(first) = lint("input".as_ref(), machines, &compiler) else {
            return;
        };
        if !first.edits.is_empty() {
            first.apply().unwrap();
            assert!(
                lint("input".as_ref(), machines, &compiler)
                    .unwrap()
                    .edits
                    .is_empty()
            );
        }
    }
});
