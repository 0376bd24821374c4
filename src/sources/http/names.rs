//! Looks each server's name up once. ureq would do so for every request, even on a connection that is open, and a
//! solver makes hundreds. One lost answer from the name server costs five seconds.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

/// A program that uses the library may run for longer than an address is good.
const GOOD_FOR: std::time::Duration = std::time::Duration::from_secs(300);

type Addresses = BTreeMap<String, (std::time::Instant, ResolvedSocketAddrs)>;

#[derive(Debug)]
pub(super) struct Remembering;

impl Resolver for Remembering {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        static KNOWN: Mutex<Addresses> = Mutex::new(BTreeMap::new());
        let server = format!(
            "{:?} {:?} {:?}",
            uri.scheme_str(),
            uri.host(),
            uri.port_u16()
        );
        // The lock is held during a look-up, so that requests side by side share it.
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, addresses)) = known
            .get(&server)
            .filter(|(since, _)| since.elapsed() < GOOD_FOR)
        {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        known.insert(server, (std::time::Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
