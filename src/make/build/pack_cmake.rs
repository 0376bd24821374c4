//! Makes a wheel of a CMake project, which installs into the environment's `bin` and `lib`.

use std::path::Path;

use pep440_rs::Version;

use super::Setup;
use super::run::Runner;
use super::step::{Stage, Step, words};
use crate::Platform;
use crate::error::{Context, Error, Result};
use crate::files::{self, name_of};
use crate::make::repack::{self, with_local};
use crate::model::wheel_name::WheelName;
use crate::sources::{bundle, folder};

impl Setup {
    /// Packs what the project installs. Without install rules, its programs and libraries are taken.
    pub(super) fn pack_cmake(&self, runner: &mut Runner) -> Result<()> {
        let work = Path::new(&self.folder);
        let build = work.join("build");
        let installed = work.join("installed");
        let _ = std::fs::remove_dir_all(&installed);
        if !runner.step(
            &Step::run(
                Stage::Verify,
                "Pack the wheel",
                words(["cmake", "--install", &build.to_string_lossy()]),
                None,
            ),
            None,
        )? {
            return Err(Error::new(format!(
                "cmake --install failed: see {}",
                runner.log_path.display()
            )));
        }
        let mut members = if installed.is_dir() {
            folder::walk(&installed, &installed, |_| false)?
        } else {
            Vec::new()
        };
        if members.is_empty() {
            let products = folder::walk(&build, &build, |entry| entry.file_name() == "CMakeFiles")?;
            members.extend(
                products
                    .into_iter()
                    .filter_map(|(_, path)| Some((place_of(&path)?, path))),
            );
            members.sort();
            members.dedup_by(|a, b| a.0 == b.0);
        }
        members.retain(|(_, path)| path.is_file());
        let project = &self.inner.project;
        let platform = self.inner.platform;
        let name = WheelName {
            name: project.name.clone(),
            version: with_local(
                project.version.as_ref().unwrap_or(&Version::new([0])),
                &self.label,
            ),
            build: String::new(),
            python: "py3".into(),
            abi: "none".into(),
            platform: if platform == Platform::WindowsX86_64 {
                "win_amd64".into()
            } else {
                format!("linux_{}", platform.cpu())
            },
        };
        let path = work.join("dist").join(name.file_name());
        files::keep_as(
            repack::pack(&name, &members, &self.inner.record, &path)?,
            &path,
        )
        .about(path.display())
    }
}

fn place_of(product: &Path) -> Option<String> {
    use kernelfit_fatbin::Format;
    let name = name_of(product);
    let folder = match kernelfit_fatbin::sniff(
        &bundle::read_head(std::fs::File::open(product).ok()?).ok()?,
    )? {
        Format::Pe => "Scripts",
        Format::Elf if !bundle::is_named_like_code(&name) => "bin",
        Format::Elf | Format::Archive => "lib",
        _ => return None,
    };
    Some(format!("{folder}/{name}"))
}
