//! Stands in for `nvidia` in a browser, which can load no libraries.

use super::Attempt;

pub(super) fn nvml() -> Attempt {
    Ok(None)
}

pub(super) use nvml as driver_api;

pub(super) fn glibc() -> Option<crate::Release> {
    None
}

pub(super) fn try_to_start() -> Attempt {
    Ok(None)
}
