//! The CUDA toolkits that this shell's variables lead to.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::command;
use crate::CudaVersion;
use crate::check::scene::Sighting;
use crate::files::{self, children, name_of, variable};
use crate::model::inventory::runtime_version;

/// In the order in which build systems consult them.
pub(crate) fn sightings() -> Vec<Sighting> {
    let sighting = |variable: &str, root: &Path| {
        Some(Sighting {
            variable: variable.into(),
            folder: root.display().to_string(),
            version: version_of(root)?,
        })
    };
    let home =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(|name| sighting(name, Path::new(&variable(name)?)));
    let nvcc = files::programs("nvcc")
        .next()
        .and_then(|nvcc| sighting("PATH", nvcc.canonicalize().ok()?.parent()?.parent()?));
    let runtime = files::folders_in("LD_LIBRARY_PATH").into_iter().find_map(|folder| {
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
        Some(Sighting { variable: "LD_LIBRARY_PATH".into(), folder: folder.display().to_string(), version })
    });
    [home, nvcc, runtime].into_iter().flatten().collect()
}

fn version_of(root: &Path) -> Option<CudaVersion> {
    let after = |text: &str, phrase: &str| {
        text.split_once(phrase)?.1.trim_start().split([',', '\n', ' ']).next().map(str::to_owned)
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
        let nvcc: PathBuf = root.join("bin").join(format!("nvcc{}", std::env::consts::EXE_SUFFIX));
        after(&command::run(Command::new(nvcc).arg("--version")).ok()?.text, "release")?.parse().ok()
    };
    in_json().or_else(in_text).or_else(from_nvcc)
}
