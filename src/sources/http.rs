//! HTTP with time-outs and retries. Addresses leave this module only without their credentials.

mod body;
#[cfg(not(target_family = "wasm"))]
mod names;
mod proxy;

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use base64::Engine;
use percent_encoding::percent_decode_str;
use url::Url;

pub(crate) use self::body::{Body, is_trickle};
use crate::error::{Context, Error, ErrorKind, Result};
pub(crate) use crate::model::address::shown;

pub(crate) type Response = ureq::http::Response<ureq::Body>;

pub(crate) const ATTEMPTS: u32 = 4;
pub(crate) const WHERE_CREDENTIALS_GO: &str =
    "put the credentials in ~/.netrc, or in the index address: https://USER:TOKEN@HOST/simple";
const MAX_REDIRECTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(30);
const SHORT_WAIT: Duration = Duration::from_secs(3);

/// Reads an address or a local path.
pub(crate) fn parse_location(text: &str) -> Result<Url> {
    let is_address = text.contains("://") || text.starts_with("file:/");
    let at_home = text
        .strip_prefix("~/")
        .zip(std::env::home_dir())
        .map(|(rest, home)| home.join(rest));
    let path = at_home.unwrap_or_else(|| text.into());
    // USER:PASSWORD@HOST is an address without its scheme.
    let has_password = text
        .split_once('@')
        .is_some_and(|(before, _)| before.contains(':') && !before.contains(['/', '\\']));
    if !is_address && (!has_password || path.exists()) {
        let path = std::path::absolute(path).about(text)?;
        return file_address(&path).ok_or_else(|| Error::new(format!("{text}: not a usable path")));
    }
    // What does not parse cannot be split reliably, so everything up to the last @ is withheld.
    let tail = text
        .rsplit('@')
        .next()
        .unwrap_or_default()
        .split('?')
        .next()
        .unwrap_or_default();
    let url = Url::parse(text).about(format_args!("the address ending in {tail}"))?;
    match url.scheme() {
        // A slash in a password moves it into the path.
        _ if url.path().contains('@')
            && url.port().is_some()
            && url.username().is_empty()
            && text.matches(':').count() > 2 =>
        {
            Err(Error::new(format!(
                "the address ending in {tail}: special characters in a password must be percent-encoded"
            )))
        }
        "http" | "https" | "file" => Ok(url),
        _ => Err(Error::new(format!(
            "the address ending in {tail}: only http, https and file addresses are supported"
        ))),
    }
}

/// The address without credentials, query and fragment. A token in its path stays, so this is never shown.
pub(crate) fn cache_key(url: &Url) -> String {
    let origin = &url[url::Position::BeforeHost..url::Position::AfterPath];
    format!(
        "{}://{}",
        url.scheme(),
        percent_decode_str(origin).decode_utf8_lossy()
    )
}

pub(crate) fn pause(attempt: u32) {
    std::thread::sleep(Duration::from_millis(200 << attempt));
}

/// What pip's settings say about the way to a server.
#[derive(Clone)]
pub(crate) struct Network {
    /// Trusted beside the system's.
    pub certificates: Option<PathBuf>,
    pub proxy: Option<String>,
}

pub(crate) struct Client {
    pub offline: bool,
    pub attempts: u32,
    network: Network,
    netrc: Option<netrc::Netrc>,
    is_direct_on_loopback: bool,
    /// One for direct requests, and one for each proxy.
    agents: Mutex<HashMap<Option<String>, ureq::Agent>>,
}

impl Client {
    pub fn new(offline: bool, network: Network) -> Self {
        Self {
            offline,
            attempts: ATTEMPTS,
            network,
            netrc: netrc::Netrc::new().ok(),
            is_direct_on_loopback: false,
            agents: Mutex::default(),
        }
    }

    /// A registry's logins are kept elsewhere, and one for a loopback registry must not pass through a proxy.
    pub fn for_a_registry(self) -> Self {
        Self {
            netrc: None,
            is_direct_on_loopback: true,
            ..self
        }
    }

    /// Tries once, for a few seconds.
    pub fn impatient(self) -> Self {
        Self {
            attempts: 1,
            ..self
        }
    }

    #[cfg(target_family = "wasm")]
    fn agent(&self, _proxy: Option<&str>) -> Result<ureq::Agent> {
        Err(Error::new("the page has no network"))
    }

    #[cfg(not(target_family = "wasm"))]
    fn agent(&self, proxy: Option<&str>) -> Result<ureq::Agent> {
        use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
        let roots = match &self.network.certificates {
            Some(path) => {
                let pem = std::fs::read(path).about(path.display())?;
                let certificate = |item| {
                    if let Ok(PemItem::Certificate(certificate)) = item {
                        Some(certificate)
                    } else {
                        None
                    }
                };
                let system = rustls_native_certs::load_native_certs().certs;
                let system = system
                    .iter()
                    .map(|der| Certificate::from_der(der).to_owned());
                RootCerts::new_with_certs(
                    &ureq::tls::parse_pem(&pem)
                        .filter_map(certificate)
                        .chain(system)
                        .collect::<Vec<_>>(),
                )
            }
            None => RootCerts::PlatformVerifier,
        };
        #[allow(
            deprecated,
            reason = "the alternative, aws-lc, does not cross-compile for old glibc without CMake"
        )]
        let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(roots)
                    .unversioned_rustls_crypto_provider(provider)
                    .build(),
            )
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(
                proxy
                    .map(ureq::Proxy::new)
                    .transpose()
                    .map_err(|_| Error::new("the proxy's address is not valid"))?,
            )
            .user_agent(concat!("kernelfit/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections(32)
            .max_idle_connections_per_host(16)
            .timeout_global((self.attempts == 1).then_some(SHORT_WAIT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT));
        let connector = ureq::unversioned::transport::DefaultConnector::new();
        Ok(ureq::Agent::with_parts(
            config.build(),
            connector,
            names::Remembering,
        ))
    }

    /// One request, and those that it is redirected to. Credentials go to the first server alone.
    fn request(
        &self,
        first: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Result<Response, ureq::Error>> {
        let in_address = format!(
            "{}:{}",
            first.username(),
            first.password().unwrap_or_default()
        );
        let mut credentials = percent_decode_str(&in_address).collect::<Vec<_>>();
        if in_address == ":"
            && let Some(own) = self
                .netrc
                .as_ref()
                .zip(first.host_str())
                .and_then(|(netrc, host)| netrc.hosts.get(host).or(netrc.hosts.get("default")))
        {
            credentials = format!("{}:{}", own.login, own.password).into_bytes();
        }
        let encoded = base64::engine::general_purpose::STANDARD.encode(&credentials);
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let _ = (url.set_username(""), url.set_password(None));
            url.set_fragment(None);
            let proxy = match self.is_direct_on_loopback && is_loopback(&url) {
                true => None,
                false => proxy::choose(&url, self.network.proxy.as_deref()),
            };
            let agent = match self
                .agents
                .lock()
                .unwrap_or_else(std::sync::PoisonError::into_inner)
                .entry(proxy)
            {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => {
                    let agent = self.agent(place.key().as_deref())?;
                    place.insert(agent).clone()
                }
            };
            let is_upgrade = url.scheme() == "https"
                && url.host() == first.host()
                && url.port().or(first.port()).is_none();
            let is_the_first_server = url.origin() == first.origin() || is_upgrade;
            let mut request = agent.get(url.as_str());
            for (name, value) in headers {
                if is_the_first_server || *name != "Authorization" {
                    request = request.header(*name, *value);
                }
            }
            if credentials != b":" && is_the_first_server {
                request = request.header("Authorization", format!("Basic {encoded}"));
            }
            let response = request.call();
            let redirection = response
                .as_ref()
                .ok()
                .filter(|response| response.status().is_redirection());
            match redirection.and_then(|response| url.join(header(response, "location")?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Error::new(format!(
            "{}: more than {MAX_REDIRECTS} redirects",
            shown(first)
        )))
    }

    /// Retries what may pass. A status that will not change, such as 404, is returned as it is.
    pub fn get(&self, url: &Url, headers: &[(&str, &str)]) -> Result<Response> {
        if self.offline {
            return Err(Error::of_kind(
                ErrorKind::Offline,
                format!(
                    "{}: not in the cache, and --offline forbids the network",
                    shown(url)
                ),
            ));
        }
        log::debug!("{} is asked for", shown(url));
        let mut cause = String::new();
        for attempt in 0..self.attempts {
            if attempt > 0 {
                pause(attempt);
            }
            match self.request(url, headers)? {
                Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500..) => {
                    cause = format!("the server answered {}", response.status());
                    let asked =
                        header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                    std::thread::sleep(Duration::from_secs(
                        asked
                            .filter(|_| attempt + 1 < self.attempts)
                            .unwrap_or(0)
                            .min(10),
                    ));
                }
                Ok(response) => return Ok(response),
                // These quote the address, with its query.
                Err(ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_)) => {
                    cause = "a bad address".into()
                }
                Err(error) => cause = error.to_string(),
            }
        }
        Err(Error::of_kind(
            ErrorKind::Unreachable,
            format!("{}: {cause}, after {} attempts", shown(url), self.attempts),
        ))
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        _ => url.host_str() == Some("localhost"),
    }
}

/// Whether the server that was asked has answered, and not one that it has redirected to.
pub(crate) fn is_from(response: &Response, asked: &Url) -> bool {
    let answered = Url::parse(&ureq::ResponseExt::get_uri(response).to_string());
    answered.is_ok_and(|url| url.origin() == asked.origin())
}

pub(crate) fn refusal(url: &Url, response: &Response) -> Error {
    let error = Error::of_kind(
        ErrorKind::Network,
        format!("{}: the server answered {}", shown(url), response.status()),
    );
    match response.status().as_u16() {
        401 | 403 => error.with_hint(WHERE_CREDENTIALS_GO),
        _ => error,
    }
}

/// The path that a `file:` address names. A browser has none.
pub(crate) fn local_path(url: &Url) -> Option<PathBuf> {
    cfg_select! {
        target_family = "wasm" => { let _ = url; None }
        _ => url.to_file_path().ok().filter(|_| url.scheme() == "file"),
    }
}

pub(crate) fn file_address(path: &std::path::Path) -> Option<Url> {
    cfg_select! {
        target_family = "wasm" => { let _ = path; None }
        _ => Url::from_file_path(path).ok(),
    }
}
