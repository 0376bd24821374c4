//! What NVIDIA's container runtime demands of a host, and when an image's own driver library takes over.

use super::Verdict;
use super::driver::{self, Device};
use super::package::Subject;
use crate::model::facts::driver_support;
use crate::model::installation::Container;
use crate::{DriverVersion, Gpu};

/// The branches under which forward compatibility works, for an image that does not list its own.
const LONG_TERM_BRANCHES: [u32; 6] = [418, 440, 450, 470, 535, 580];
/// Capabilities that only data-centre GPUs have.
const DATA_CENTRE_ONLY: [u16; 6] = [37, 80, 90, 100, 103, 107];
const DATA_CENTRE: [&str; 2] = ["tesla", "nvidia"];

/// One way that things may be, where the GPU's name does not tell its brand.
pub(crate) struct Start<'a> {
    /// The variable that forbids the start, or leaves it in doubt.
    pub refusal: Option<(&'a (String, String), Certainty)>,
    /// The device as the code inside sees it.
    pub device: Device,
    pub uses_compat: bool,
    /// Whether the libraries may get loaded on a GPU that they refuse.
    pub compat_misleads: bool,
}

/// How a container changes the answer for one package on one capability of a GPU.
pub(crate) struct Entry<'a> {
    /// The start that gives the verdict.
    pub start: Start<'a>,
    /// The device as it is outside.
    pub host: Device,
    pub verdict: Verdict,
    /// Whether the GPU's possible brands disagree.
    pub depends_on_brand: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Certainty {
    Sure,
    Doubt,
}

/// The brands that NVML may report for it.
fn brands(gpu: &Gpu, device: &Device) -> &'static [&'static str] {
    let name = gpu.name.to_ascii_lowercase();
    let by_name: [(&[&str], &[&str]); 5] = [
        (&["titan"], &["titan", "geforce"]),
        (&["geforce", "gtx", "gt "], &["geforce"]),
        (&["tesla"], &["tesla"]),
        (&["quadro"], &["quadro", "quadrortx"]),
        (&["rtx"], &["nvidiartx", "geforce"]),
    ];
    for (words, brands) in by_name {
        if words.iter().any(|word| name.contains(word)) {
            return brands;
        }
    }
    if name.starts_with("sm_") && !DATA_CENTRE_ONLY.contains(&device.cc.number()) {
        return &["tesla", "geforce"];
    }
    &DATA_CENTRE
}

/// `None` where the condition or the host's value is not known.
fn holds(condition: &str, device: &Device, brand: &str) -> Option<bool> {
    let (key, rest) = condition.split_at(condition.find(['<', '>', '=', '!'])?);
    let (operator, wanted) = rest.split_at(rest.find(|c| !"<>=!".contains(c))?);
    let numbers = |text: &str| {
        let mut parts = text
            .split('.')
            .map(|part| part.parse::<u32>().ok())
            .collect::<Option<Vec<_>>>()?;
        parts.resize(3, 0);
        Some(parts)
    };
    let order = match key.to_ascii_lowercase().as_str() {
        "brand" => brand.cmp(&wanted.to_ascii_lowercase()),
        "cuda" => numbers(&device.cuda.to_string())?.cmp(&numbers(wanted)?),
        "arch" => numbers(&device.cc.to_string())?.cmp(&numbers(wanted)?),
        // A bare branch stands for its latest build.
        "driver" => numbers(&format!(
            "{}{}",
            device.version.as_ref()?,
            if device.version.as_ref()?.to_string().contains('.') {
                ""
            } else {
                ".9999"
            }
        ))?
        .cmp(&numbers(wanted)?),
        _ => return None,
    };
    Some(match operator {
        "=" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => return None,
    })
}

/// Spaces separate alternatives, and commas conditions that must all hold.
fn is_met(requirement: &str, device: &Device, brand: &str) -> Option<bool> {
    let any = |outcomes: Vec<Option<bool>>, decisive| {
        if outcomes.contains(&Some(decisive)) {
            Some(decisive)
        } else {
            outcomes.iter().all(Option::is_some).then_some(!decisive)
        }
    };
    let alternative = |conditions: &str| {
        any(
            conditions
                .split(',')
                .map(|condition| holds(condition, device, brand))
                .collect(),
            false,
        )
    };
    any(
        requirement.split_whitespace().map(alternative).collect(),
        true,
    )
}

impl Container {
    /// The oldest driver from which on it starts, whatever the GPU's brand.
    pub fn oldest_driver(&self, cc: crate::ComputeCapability) -> Option<DriverVersion> {
        let starts = |device: &Device| {
            self.requirements
                .iter()
                .all(|(_, value)| is_met(value, device, "") != Some(false))
        };
        driver::oldest(cc, crate::model::platform::Os::Linux, starts)
            .filter(|_| !self.requirements.is_empty())
    }

    /// Tries each brand that the GPU may have.
    pub fn enter(&self, subject: &Subject, gpu: &Gpu, host: Device) -> Entry<'_> {
        let mut starts = Vec::new();
        for brand in brands(gpu, &host) {
            let start = self.start(&host, brand);
            let verdict = match start.refusal {
                // Only some container runtimes enforce the variable.
                Some(_) => subject.assess(&start.device).verdict.max(Verdict::Unknown),
                None => subject.assess(&start.device).verdict,
            };
            starts.push((verdict, start));
        }
        starts.sort_by_key(|(verdict, _)| *verdict);
        let verdict = Verdict::either(starts.iter().map(|(verdict, _)| *verdict));
        let place = starts.iter().position(|(own, _)| *own == verdict);
        Entry {
            start: starts.swap_remove(place.unwrap_or(0)).1,
            host,
            verdict,
            depends_on_brand: place.is_none(),
        }
    }

    fn start(&self, host: &Device, brand: &str) -> Start<'_> {
        let with = |outcome| {
            self.requirements
                .iter()
                .find(|(_, value)| is_met(value, host, brand) == outcome)
        };
        let refusal = with(Some(false))
            .map(|variable| (variable, Certainty::Sure))
            .or_else(|| Some((with(None)?, Certainty::Doubt)));
        let newer = self
            .compat
            .as_ref()
            .map(|compat| (compat, Device::with_driver(host.cc, compat)))
            .filter(|(_, device)| device.cuda > host.cuda);
        let branch = host.version.as_ref().map(DriverVersion::branch);
        let is_listed = |branch: u32| {
            LONG_TERM_BRANCHES.contains(&branch)
                || self
                    .requirements
                    .iter()
                    .any(|(_, value)| value.contains(&format!("driver>={branch},")))
        };
        let compat_misleads = newer.is_some() && !DATA_CENTRE.contains(&brand);
        // It cannot bring back a GPU that its own branch has dropped.
        let compat = newer.filter(|(compat, _)| {
            !compat_misleads
                && branch.is_some_and(is_listed)
                && driver_support(host.cc, compat).is_eq()
        });
        Start {
            refusal,
            uses_compat: compat.is_some(),
            compat_misleads,
            device: compat.map_or_else(|| host.clone(), |(_, device)| device),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn requirements_follow_the_runtime_s_grammar() {
        let met = |requirement, driver: &str, brand| {
            is_met(
                requirement,
                &Device::with_driver("7.5".parse().unwrap(), &driver.parse().unwrap()),
                brand,
            )
        };
        let usual =
            "cuda>=12.4 brand=tesla,driver>=470,driver<471 brand=unknown,driver>=535,driver<536";
        assert_eq!(met(usual, "550.54.14", "geforce"), Some(true));
        assert_eq!(met(usual, "470.223.02", "tesla"), Some(true));
        assert_eq!(met(usual, "470", "tesla"), Some(true));
        assert_eq!(met(usual, "470.223.02", "geforce"), Some(false));
        assert_eq!(met(usual, "535.183.01", "tesla"), Some(false));
        assert_eq!(met("arch>=8.0,mystery=1", "550", "tesla"), Some(false));
        assert_eq!(met("arch>=7.5,mystery=1", "550", "tesla"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_true_alternative_settles_any_text(text in "[a-z<>=!,.0-9é ]{0,24}") {
            prop_assert_eq!(is_met(&format!("{text} cuda>=9"), &Device::newest("8.6".parse().unwrap()), "tesla"), Some(true));
        }
    }
}
