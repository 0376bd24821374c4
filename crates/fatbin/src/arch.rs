//! The architecture that an image was compiled for.

use std::fmt;

/// How far beyond its own compute capability an image may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Suffix {
    /// No suffix: the ordinary compatibility rules hold.
    None,
    /// `f`: this capability and later members of its family.
    Family,
    /// `a`: this capability alone.
    Specific,
}

/// A compiler target such as `86`, `90a` or `120f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Arch {
    /// Ten times the major version plus the minor version.
    pub number: u16,
    /// The letter after the number.
    pub suffix: Suffix,
}

impl Arch {
    /// The target with this number and suffix.
    pub const fn new(number: u16, suffix: Suffix) -> Self {
        Self { number, suffix }
    }

    /// Reads what follows `sm_` or `compute_`.
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, suffix) = match (text.strip_suffix('a'), text.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Specific),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (text, Suffix::None),
        };
        let plausible =
            (2..=3).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        Some(Self::new(
            digits.parse().ok().filter(|_| plausible)?,
            suffix,
        ))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        write!(f, "{}{suffix}", self.number)
    }
}
