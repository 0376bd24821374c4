//! Lists the fatbins of the files named on the command line.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1) {
        let binary = kernelfit_fatbin::scan(&std::fs::File::open(&path)?, Default::default())?;
        for fatbin in &binary.fatbins {
            let images: Vec<String> = fatbin.images.iter().map(ToString::to_string).collect();
            println!(
                "{path}\t{:?}\t{}\t{:?}",
                fatbin.placement,
                images.join(" "),
                fatbin.sample
            );
        }
    }
    Ok(())
}
