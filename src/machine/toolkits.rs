//! The CUDA toolkits that this shell's variables lead to.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::command;
use crate::CudaVersion;
use crate::files::{self, children, name_of, variable};
use crate::model::installation::ToolkitPath;
use crate::model::inventory::runtime_version;

/// The toolkits that have a compiler: those that the variables lead to, then those in the usual places.
pub(crate) fn installed() -> Vec<(CudaVersion, PathBuf)> {
    let named = on_paths()
        .into_iter()
        .map(|toolkit| PathBuf::from(toolkit.folder));
    let usual = children(Path::new("/usr/local"))
        .into_iter()
        .filter(|path| name_of(path).starts_with("cuda") && files::uses_system_cuda());
    let on_windows =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CUDA_PATH_V"));
    let roots = named
        .chain(usual)
        .chain(on_windows.map(|(_, folder)| folder.into()));
    roots
        .filter(|root| nvcc_in(root).is_file())
        .filter_map(|root| Some((version_of(&root)?, root)))
        .collect()
}

/// The release of the nvcc that a build would pick up.
pub(crate) fn in_use() -> Option<CudaVersion> {
    on_paths()
        .into_iter()
        .find(ToolkitPath::gives_the_compiler)
        .map(|toolkit| toolkit.version)
}

pub(crate) fn nvcc_in(root: &Path) -> PathBuf {
    root.join("bin")
        .join(format!("nvcc{}", std::env::consts::EXE_SUFFIX))
}

/// In the order in which build systems consult them.
pub(crate) fn on_paths() -> Vec<ToolkitPath> {
    let toolkit_at = |variable: &str, root: &Path| {
        Some(ToolkitPath {
            variable: variable.into(),
            folder: root.display().to_string(),
            version: version_of(root)?,
        })
    };
    let home = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .find_map(|name| toolkit_at(name, Path::new(&variable(name)?)));
    let nvcc = files::programs("nvcc")
        .next()
        .and_then(|nvcc| toolkit_at("PATH", nvcc.canonicalize().ok()?.parent()?.parent()?));
    let runtime = files::folders_in("LD_LIBRARY_PATH")
        .into_iter()
        .find_map(|folder| {
            let versions = children(&folder)
                .into_iter()
                .map(|path| name_of(&path).into_owned())
                .filter(|name| name.starts_with("libcudart.so."));
            // Only the longest name has the minor version.
            let name = versions.max_by_key(String::len)?;
            let mut version = runtime_version(&name)?;
            if name.matches('.').count() < 4 {
                let same_major = [&home, &nvcc]
                    .into_iter()
                    .flatten()
                    .map(|other| other.version)
                    .find(|other| other.major == version.major);
                version = folder
                    .parent()
                    .and_then(version_of)
                    .or(same_major.filter(|_| version.major >= 11))
                    .unwrap_or(version);
            }
            Some(ToolkitPath {
                variable: "LD_LIBRARY_PATH".into(),
                folder: folder.display().to_string(),
                version,
            })
        });
    [home, nvcc, runtime].into_iter().flatten().collect()
}

pub(crate) fn version_of(root: &Path) -> Option<CudaVersion> {
    let after = |text: &str, phrase: &str| {
        text.split_once(phrase)?
            .1
            .trim_start()
            .split([',', '\n', ' '])
            .next()
            .map(str::to_owned)
    };
    let read = |name: &str| files::read_text(&root.join(name)).ok();
    let in_json = || {
        serde_json::from_str::<serde_json::Value>(&read("version.json")?).ok()?["cuda"]["version"]
            .as_str()?
            .parse()
            .ok()
    };
    let in_text = || after(&read("version.txt")?, "CUDA Version")?.parse().ok();
    let from_nvcc = || {
        after(
            &command::run(Command::new(nvcc_in(root)).arg("--version"))
                .ok()?
                .text,
            "release",
        )?
        .parse()
        .ok()
    };
    in_json().or_else(in_text).or_else(from_nvcc)
}
