//! Wheel tags: which wheels a Python on a platform accepts, and which it prefers.

use std::fmt;

use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder};

use crate::model::installation::{Interpreter, PythonBuild};
use crate::model::platform::Os;
use crate::model::wheel_name::WheelName;
use crate::{Machine, Options, Platform, Release};

/// Stands for "any Python" where a marker needs one.
const CURRENT_PYTHON: Release = Release::new(3, 13);

/// The system that wheels are chosen for. What is `None` rules nothing out.
#[derive(Clone, Debug)]
pub(crate) struct Want {
    pub python: Option<Release>,
    pub glibc: Option<Release>,
    pub platform: Platform,
    pub build: PythonBuild,
    /// What the user stated, as opposed to what was found here.
    stated: (Option<Release>, Option<Release>),
}

/// The oldest glibc that a platform tag promises to run on, if it is for this platform at all.
pub(crate) fn glibc_floor(tag: &str, platform: Platform) -> Option<Release> {
    const NONE: Release = Release::new(0, 0);
    if tag == "any" || platform.os() == Os::Windows {
        return ["any", "win_amd64"].contains(&tag).then_some(NONE);
    }
    match tag.strip_suffix(platform.cpu())?.strip_suffix('_')? {
        "linux" => Some(NONE),
        "manylinux1" => Some(Release::new(2, 5)),
        "manylinux2010" => Some(Release::new(2, 12)),
        "manylinux2014" => Some(Release::new(2, 17)),
        other => other
            .strip_prefix("manylinux_")?
            .replace('_', ".")
            .parse()
            .ok(),
    }
}

/// The release in `cp311` or `py27`. `py3` gives 3.0.
fn python_of(tag: &str) -> Option<Release> {
    let (major, minor) = tag
        .strip_prefix("cp")
        .or_else(|| tag.strip_prefix("py"))?
        .split_at_checked(1)?;
    Some(Release::new(
        major.parse().ok()?,
        if minor.is_empty() {
            0
        } else {
            minor.parse().ok()?
        },
    ))
}

/// Where the patch level is not known, the latest is assumed.
fn full_version(python: Release, build: PythonBuild) -> Version {
    Version::new([python.major, python.minor, build.patch.unwrap_or(99)].map(u64::from))
}

/// The newest Python that a wheel was built for and that serves `python`.
pub(crate) fn python_rank(
    tags: &str,
    abi: &str,
    python: Option<Release>,
    build: PythonBuild,
    requires: Option<&VersionSpecifiers>,
) -> Option<Release> {
    // A free-threaded Python has an ABI of its own, such as cp313t, and does not take abi3.
    let mut abis: Vec<_> = abi.split('.').collect();
    abis.retain(|abi| *abi == "none" || abi.ends_with('t') == build.is_free_threaded);
    let accepts = |(tag, built): &(&str, Release)| {
        python.is_none_or(|python| {
            let serves_later =
                tag.starts_with("py") || abis.iter().any(|abi| abi.starts_with("abi3"));
            *built == python || serves_later && built.major == python.major && *built < python
        })
    };
    let built = tags
        .split('.')
        .filter_map(|tag| Some((tag, python_of(tag)?)))
        .filter(accepts)
        .map(|(_, built)| built)
        .max()?;
    let allowed = python
        .zip(requires)
        .is_none_or(|(python, bounds)| bounds.contains(&full_version(python, build)));
    (allowed && !abis.is_empty()).then_some(built)
}

impl Want {
    pub fn new(options: &Options, machines: &[Machine], python_here: Option<Release>) -> Self {
        let platform = options
            .platform
            .or_else(|| machines.iter().find_map(|machine| machine.platform))
            .unwrap_or(Platform::host());
        let glibc = options
            .glibc
            .or_else(|| machines.iter().filter_map(|machine| machine.glibc).min());
        Self {
            python: options.python.or(python_here),
            glibc,
            platform,
            build: PythonBuild::default(),
            stated: (options.python, options.glibc),
        }
    }

    /// For installing into this Python.
    pub fn of(interpreter: &Interpreter, machines: &[Machine]) -> Self {
        let options = Options {
            platform: interpreter.platform,
            glibc: interpreter.glibc,
            ..Options::default()
        };
        Self {
            build: interpreter.build,
            ..Self::new(&options, machines, interpreter.release)
        }
    }

    /// The glibc that counts on one machine of several.
    pub fn glibc_on(&self, machine: &Machine) -> Option<Release> {
        self.stated.1.or(machine.glibc)
    }

    /// Without what was only found here: a release's GPU code is the same for every Python.
    pub fn eased(&self) -> Self {
        Self {
            python: self.stated.0,
            glibc: self.stated.1,
            build: PythonBuild::default(),
            ..self.clone()
        }
    }

    /// Whether the Python is within a `Requires-Python`.
    pub fn meets(&self, requires_python: Option<&VersionSpecifiers>) -> bool {
        python_rank("py2.py3", "none", self.python, self.build, requires_python).is_some()
    }

    /// `None` if the wheel does not install. Otherwise, greater is better.
    pub fn rank(
        &self,
        wheel: &WheelName,
        requires_python: Option<&VersionSpecifiers>,
    ) -> Option<impl Ord + Copy + use<>> {
        let floors = wheel
            .platform
            .split('.')
            .filter_map(|tag| glibc_floor(tag, self.platform));
        let floor = floors
            .filter(|floor| self.glibc.is_none_or(|glibc| *floor <= glibc))
            .max()?;
        let python = python_rank(
            &wheel.python,
            &wheel.abi,
            self.python,
            self.build,
            requires_python,
        )?;
        // The narrower the tag, the more pip prefers it. Without a Python, the newest one's wheel stands for
        // all.
        let abi = self
            .python
            .map(|_| (wheel.abi.starts_with("cp"), wheel.abi != "none"));
        Some((wheel.platform != "any", abi, python, floor))
    }

    pub fn markers(&self) -> MarkerEnvironment {
        let python = self.python.unwrap_or(CURRENT_PYTHON);
        let short = python.to_string();
        let full = full_version(python, self.build).to_string();
        let (os_name, platform_system, sys_platform, platform_machine) = match self.platform.os() {
            Os::Windows => ("nt", "Windows", "win32", "AMD64"),
            Os::Linux => ("posix", "Linux", "linux", self.platform.cpu()),
        };
        let builder = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &full,
            os_name,
            platform_machine,
            platform_python_implementation: "CPython",
            // A current one: few markers ask, and those for "at least".
            platform_release: if self.platform.os() == Os::Windows {
                "10"
            } else {
                "6.8.0"
            },
            platform_system,
            platform_version: "",
            python_full_version: &full,
            python_version: &short,
            sys_platform,
        };
        builder
            .try_into()
            .expect("numbers joined by dots are versions")
    }
}

impl fmt::Display for Want {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.platform)?;
        self.python
            .map_or(Ok(()), |python| write!(f, " with Python {python}"))?;
        self.glibc
            .filter(|_| self.platform.os() == Os::Linux)
            .map_or(Ok(()), |glibc| write!(f, " and glibc {glibc}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_matched_as_pip_matches_them() {
        let options = Options {
            python: "3.11".parse().ok(),
            glibc: "2.17".parse().ok(),
            platform: Some(Platform::LinuxX86_64),
            ..Options::default()
        };
        let want = Want::new(&options, &[], None);
        for (tags, accepted) in [
            ("cp311-cp311-manylinux1_x86_64", true),
            ("cp311-cp311-manylinux_2_28_x86_64", false),
            (
                "cp311-cp311-manylinux_2_17_x86_64.manylinux_2_28_x86_64",
                true,
            ),
            ("cp311-cp311-manylinux2014_aarch64", false),
            ("cp311-cp311-musllinux_1_2_x86_64", false),
            ("cp39-abi3-linux_x86_64", true),
            ("cp312-abi3-linux_x86_64", false),
            ("cp310-cp310-linux_x86_64", false),
            ("py2.py3-none-any", true),
            ("py2-none-any", false),
            ("cp311-cp311-win_amd64", false),
        ] {
            let wheel = WheelName::parse(&format!("a-1.0-{tags}.whl")).unwrap();
            assert_eq!(want.rank(&wheel, None).is_some(), accepted, "{tags}");
        }
    }

    #[test]
    fn the_patch_level_and_free_threading_decide_too() {
        let build = PythonBuild {
            patch: Some(2),
            is_free_threaded: true,
        };
        let want = Want::of(
            &Interpreter {
                release: "3.13".parse().ok(),
                build,
                ..Default::default()
            },
            &[],
        );
        for (tags, requires, accepted) in [
            ("cp313-cp313t", ">=3.13.2", true),
            ("cp313-cp313t", ">=3.13.3", false),
            ("cp313-cp313", ">=3", false),
            ("cp39-abi3", ">=3", false),
            ("py3-none", "<3.13.3", true),
        ] {
            let wheel = WheelName::parse(&format!("a-1.0-{tags}-any.whl")).unwrap();
            assert_eq!(
                want.rank(&wheel, requires.parse().ok().as_ref()).is_some(),
                accepted,
                "{tags}"
            );
        }
        assert_eq!(want.markers().python_full_version().to_string(), "3.13.2");
    }
}
