//! Version numbers, as types that sort by number: 10.0 comes after 8.6.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Stores a type as the text that it displays and parses.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
pub(crate) use stored_as_text;

macro_rules! major_minor {
    ($(#[$doc:meta])* $visibility:vis $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        $visibility struct $name {
            /// The number before the dot.
            pub major: u16,
            /// The number after it.
            pub minor: u16,
        }

        impl $name {
            pub(crate) const fn new(major: u16, minor: u16) -> Self {
                Self { major, minor }
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match numbers(text.trim()).as_deref() {
                    Some(&[major, minor, ..]) if major < 1000 && minor < 1000 => Ok(Self::new(major as u16, minor as u16)),
                    _ => Err(Error::new(format!("\"{text}\" is not {}", $what))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}.{}", self.major, self.minor)
            }
        }

        stored_as_text!($name);
    };
}

major_minor!(
    /// A GPU's compute capability, such as 8.6.
    pub ComputeCapability, "a compute capability such as 8.6"
);
major_minor!(
    /// A CUDA release, such as 12.4.
    pub CudaVersion, "a CUDA version such as 12.4"
);
major_minor!(pub(crate) PtxVersion, "a PTX version such as 8.4");
major_minor!(
    /// The release of Python or glibc, such as 3.11 or 2.17.
    pub Release, "a version such as 3.11"
);

impl Release {
    /// Every Python that a wheel may be for, the oldest first.
    pub(crate) fn pythons() -> Vec<Self> {
        let third = (5..20).map(|minor| Self::new(3, minor));
        [Self::new(2, 7)].into_iter().chain(third).collect()
    }

    /// Reads the release of a Python.
    #[doc(hidden)]
    pub fn of_python(text: &str) -> Result<Self, Error> {
        let python = text
            .parse()
            .ok()
            .filter(|python: &Self| (2..=3).contains(&python.major) && python.minor < 100);
        python.ok_or_else(|| Error::new(format!("\"{text}\" is not a Python version such as 3.11")))
    }
}

impl ComputeCapability {
    /// From the number in `sm_86`.
    pub(crate) const fn from_number(number: u16) -> Self {
        Self::new(number / 10, number % 10)
    }

    pub(crate) const fn number(self) -> u16 {
        self.major * 10 + self.minor
    }
}

impl CudaVersion {
    /// From the digits in `cu118` or `cuda92`.
    pub(crate) fn from_tag(digits: &str) -> Option<Self> {
        let number: u16 = digits.parse().ok()?;
        Some(Self::new(number / 10, number % 10)).filter(|version| (7..30).contains(&version.major))
    }

    /// From the driver API's form: 12040 is 12.4.
    pub(crate) fn from_api(number: i32) -> Option<Self> {
        (1000..100_000)
            .contains(&number)
            .then(|| Self::new((number / 1000) as u16, (number % 1000 / 10) as u16))
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    text.split('.')
        .map(|part| part.parse().ok().filter(|_| !part.starts_with('+')))
        .collect()
}

/// An NVIDIA driver's version, such as 535.183.01, or a whole branch, such as 535.
#[derive(Clone, Debug)]
pub struct DriverVersion {
    /// Kept because NVIDIA writes leading zeros.
    text: String,
    parts: Vec<u32>,
}

impl DriverVersion {
    pub(crate) fn of_branch(branch: u32) -> Self {
        Self {
            text: branch.to_string(),
            parts: vec![branch],
        }
    }

    pub(crate) fn branch(&self) -> u32 {
        self.parts[0]
    }

    /// A bare branch stands for its latest build.
    pub(crate) fn meets(&self, floor: &Self) -> bool {
        self.parts[..] >= floor.parts[..floor.parts.len().min(self.parts.len())]
    }
}

impl FromStr for DriverVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.trim().trim_start_matches(['R', 'r', 'v']);
        match numbers(bare) {
            // Windows shows 621.01 as 32.0.16.2101.
            Some(parts) if parts.len() == 4 && parts[0] < 100 && parts[2] >= 10 && parts[3] < 10_000 => {
                let digits = parts[2] % 10 * 10_000 + parts[3];
                format!("{}.{:02}", digits / 100, digits % 100).parse()
            }
            Some(parts) if (100..1000).contains(&parts[0]) && parts.len() <= 3 => {
                Ok(Self { text: bare.into(), parts })
            }
            _ => Err(Error::new(format!("\"{text}\" is not a driver version such as 535.183.01")).with_hint(
                "nvidia-smi prints it as \"Driver Version\" or \"KMD Version\", not \"CUDA Version\"",
            )),
        }
    }
}

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Ord for DriverVersion {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts.cmp(&other.parts)
    }
}

impl PartialOrd for DriverVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DriverVersion {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Eq for DriverVersion {}

impl std::hash::Hash for DriverVersion {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.parts.hash(state);
    }
}

stored_as_text!(DriverVersion);

#[cfg(test)]
mod tests {
    use super::*;

    fn driver(text: &str) -> DriverVersion {
        text.parse().unwrap()
    }

    #[test]
    fn drivers_compare_by_number_and_keep_their_spelling() {
        assert!(driver("535.183.01") > driver("535.54.03"));
        assert_eq!(driver(" 535.183.01\r").to_string(), "535.183.01");
        assert_eq!(driver("32.0.16.2101").to_string(), "621.01");
        assert!(driver("450").meets(&driver("450.80.02")));
        assert!(!driver("450.51").meets(&driver("450.80.02")));
        assert!(driver("580.65.06").meets(&driver("580")));
    }

    #[test]
    fn a_cuda_version_is_no_driver_version() {
        for text in ["12.4", "", "535.", "latest", "-535"] {
            assert!(text.parse::<DriverVersion>().is_err(), "{text}");
        }
    }
}
