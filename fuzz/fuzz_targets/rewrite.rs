//! The writer, on whatever the scanner accepts: new entries, and files that shrink, stay or grow.
#![no_main]

use kernelfit_fatbin::write::{self, Entry, Host};
use kernelfit_fatbin::{Fatbin, Options, scan};

/// A disk that is full after 16 MiB.
struct Small(std::io::Cursor<Vec<u8>>);

impl std::io::Write for Small {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.position() > 16 << 20 {
            Ok(0)
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl std::io::Seek for Small {
    fn seek(&mut self, place: std::io::SeekFrom) -> std::io::Result<u64> {
        self.0.seek(place)
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(binary) = scan(&data, Options::default()) else {
        return;
    };
    for image in binary
        .fatbins
        .iter()
        .flat_map(|fatbin| &fatbin.images)
        .filter(|image| image.len < 1 << 20)
    {
        let _ = (
            write::repacked(image, &data),
            write::relabelled(image, &data),
            write::ptxas_options(image, &data),
        );
        let _ = image
            .read(&data)
            .and_then(|cubin| write::assembled(image, &data, &cubin, image.arch));
    }
    let Ok(host) = Host::new(&data, &binary) else {
        return;
    };
    for (skipped, times) in [(1, 1), (0, 1), (0, 3)] {
        let entries = |fatbin: &Fatbin| {
            let images = std::iter::repeat_n(&fatbin.images, times)
                .flatten()
                .skip(skipped);
            images
                .map(|image| Entry::new(&data, image.entry.clone()))
                .collect()
        };
        let fatbins: Vec<_> = binary.fatbins.iter().map(entries).collect();
        let _ = host.write(&fatbins, skipped == 1, &mut Small(Default::default()));
    }
});
