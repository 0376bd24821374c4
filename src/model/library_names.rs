//! The file names of NVIDIA's libraries in each CUDA release, and the packages that ship them.

use std::sync::LazyLock;

use super::facts::{cell, rows};
use super::known;
use super::platform::Os;
use super::version::CudaVersion;

/// One library of one CUDA release.
pub(crate) struct LibraryName {
    pub cuda: CudaVersion,
    linux: &'static str,
    windows: Option<&'static str>,
    pub wheel: Option<&'static str>,
    /// The versions of that wheel that hold this library.
    pub bounds: &'static str,
    pub conda: &'static str,
    stem: String,
}

static NAMES: LazyLock<Vec<LibraryName>> = LazyLock::new(|| {
    let given = |text: &'static str| (text != "-").then_some(text);
    rows(include_str!("../../data/library-names.tsv"))
        .map(|[cuda, linux, windows, wheel, bounds, conda]| LibraryName {
            cuda: cell(cuda),
            linux,
            windows: given(windows),
            wheel: given(wheel),
            bounds: given(bounds).unwrap_or_default(),
            conda,
            stem: known::stem(linux),
        })
        .collect()
});

impl LibraryName {
    pub fn on(&self, os: Os) -> Option<&'static str> {
        if os == Os::Windows {
            self.windows
        } else {
            Some(self.linux)
        }
    }

    /// Where its wheel puts it, within site-packages.
    pub fn folder(&self, is_windows: bool) -> Option<String> {
        let name = self.wheel?.strip_prefix("nvidia-")?;
        // From CUDA 13 on, the toolkit's own wheels have no suffix and share one folder.
        Some(match (name.rsplit_once("-cu"), is_windows) {
            (Some((name, _)), false) => format!("nvidia/{}/lib", name.replace('-', "_")),
            (Some((name, _)), true) => format!("nvidia\\{}\\bin", name.replace('-', "_")),
            (None, false) => format!("nvidia/cu{}/lib", self.cuda.major),
            (None, true) => format!("nvidia\\cu{}\\bin\\x86_64", self.cuda.major),
        })
    }

    pub fn major(&self) -> Option<u16> {
        known::file_version(self.linux).first().copied()
    }
}

/// The library with this stem that goes with a CUDA release. cuDNN has several, told apart by `major`.
pub(crate) fn of_release(
    stem: &str,
    cuda: CudaVersion,
    major: Option<u16>,
) -> Option<&'static LibraryName> {
    let fitting = NAMES.iter().filter(|row| {
        row.stem == stem
            && row.cuda.major == cuda.major
            && row.cuda <= cuda
            && (major.is_none() || row.major() == major)
    });
    // A version that gives only its major, as 11.0 may, most likely stands for a later release.
    let of_major = || {
        NAMES
            .iter()
            .rfind(|row| row.stem == stem && row.cuda.major == cuda.major && major.is_none())
    };
    if cuda.major >= 11 && cuda.minor == 0 && major.is_none() {
        return of_major();
    }
    fitting.max_by_key(|row| row.cuda)
}

/// The library that a file is part of. Where several CUDA releases share its name, `cuda` decides.
pub(crate) fn of_file(name: &str, cuda: Option<CudaVersion>) -> Option<&'static LibraryName> {
    let stem = known::stem(name);
    let version = known::file_version(name);
    let os = if name.to_ascii_lowercase().ends_with(".dll") {
        Os::Windows
    } else {
        Os::Linux
    };
    let longest = NAMES
        .iter()
        .filter(|row| stem.starts_with(&row.stem))
        .map(|row| row.stem.len())
        .max()?;
    let fitting = NAMES.iter().filter(|row| {
        let has_version = |own: &str| {
            let own_version = known::file_version(own);
            own.eq_ignore_ascii_case(name)
                || !own_version.is_empty() && version.starts_with(&own_version)
        };
        row.stem.len() == longest
            && stem.starts_with(&row.stem)
            && row.on(os).is_some_and(has_version)
    });
    // `libcublas.so.10.0` also starts like `libcublas.so.10`.
    let is_exact = |row: &&LibraryName| {
        row.on(os)
            .is_some_and(|own| known::file_version(own) == version)
    };
    let has_exact = fitting.clone().any(|row| is_exact(&row));
    let mut fitting = fitting.filter(|row| !has_exact || is_exact(row));
    let same_cuda = fitting
        .clone()
        .rfind(|row| Some(row.cuda.major) == cuda.map(|cuda| cuda.major));
    same_cuda.or_else(|| fitting.next_back())
}

/// A file's name without what tells its version: `cublaslt` for `libcublasLt.so.12` and `cublasLt64_12.dll`.
pub(crate) fn without_version(name: &str) -> String {
    let stem = known::stem(name);
    stem.split("64_").next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_leads_back_to_a_row_of_its_cuda() {
        for row in NAMES.iter() {
            for name in [Os::Linux, Os::Windows]
                .into_iter()
                .filter_map(|os| row.on(os))
            {
                let found = of_file(name, Some(row.cuda)).unwrap_or_else(|| panic!("{name}"));
                assert_eq!((found.linux, found.cuda.major), (row.linux, row.cuda.major));
                assert!(known::vendor(name).is_some(), "{name}");
            }
            assert!(row.bounds.parse::<pep440_rs::VersionSpecifiers>().is_ok());
        }
    }

    #[test]
    fn a_part_of_a_library_comes_with_that_library() {
        let wheel =
            |name, major| of_file(name, Some(CudaVersion::new(major, 0))).and_then(|row| row.wheel);
        assert_eq!(wheel("libcublasLt.so.12", 13), Some("nvidia-cublas-cu12"));
        assert_eq!(
            wheel("libcudnn_ops_infer.so.8", 11),
            Some("nvidia-cudnn-cu11")
        );
        assert_eq!(wheel("cudnn_ops64_9.dll", 12), Some("nvidia-cudnn-cu12"));
        assert_eq!(
            wheel("libcusparseLt.so.0", 12),
            Some("nvidia-cusparselt-cu12")
        );
        assert_eq!(wheel("libcufft.so.11", 11), Some("nvidia-cufft-cu12"));
        assert_eq!(wheel("libcublas.so.99", 12), None);
    }
}
