//! HTTP with time-outs and retries. Addresses leave this module only without their credentials.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Context, Error, Result};

pub(crate) type Response = ureq::http::Response<ureq::Body>;

pub(crate) const ATTEMPTS: u32 = 4;
const TIMEOUT: Duration = Duration::from_secs(30);
const SHORT_WAIT: Duration = Duration::from_secs(3);

/// The address without user, password, query and fragment, any of which may be a secret.
pub(crate) fn shown(url: &Url) -> String {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
    percent_decode_str(url.as_str()).decode_utf8_lossy().into_owned()
}

/// Reads an address or a local path.
pub(crate) fn parse_location(text: &str) -> Result<Url> {
    if !text.contains("://") {
        let path = std::path::absolute(text).about(text)?;
        return file_address(&path).ok_or_else(|| Error::new(format!("{text}: not a usable path")));
    }
    // What does not parse cannot be split reliably, so everything up to the last @ is withheld.
    let tail = text.rsplit('@').next().unwrap_or_default().split('?').next().unwrap_or_default();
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
        _ => Err(Error::new(format!("{}: only http, https and file addresses are supported", shown(&url)))),
    }
}

pub(crate) fn pause(attempt: u32) {
    std::thread::sleep(Duration::from_millis(200 << attempt));
}

pub(crate) struct Client {
    pub offline: bool,
    pub attempts: u32,
    /// pip's `cert` setting, which replaces the system's certificates.
    certificates: Option<PathBuf>,
    agent: OnceLock<Result<ureq::Agent>>,
}

impl Client {
    pub fn new(offline: bool, certificates: Option<PathBuf>) -> Self {
        Self { offline, attempts: ATTEMPTS, certificates, agent: OnceLock::new() }
    }

    /// Tries once, for a few seconds.
    pub fn impatient(self) -> Self {
        Self { attempts: 1, ..self }
    }

    #[cfg(target_family = "wasm")]
    fn agent(&self) -> Result<ureq::Agent> {
        Err(Error::new("the page has no network"))
    }

    #[cfg(not(target_family = "wasm"))]
    fn agent(&self) -> Result<ureq::Agent> {
        use ureq::tls::{PemItem, RootCerts, TlsConfig};
        let roots = match &self.certificates {
            Some(path) => {
                let pem = std::fs::read(path).about(path.display())?;
                let certificate = |item| {
                    if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None }
                };
                RootCerts::new_with_certs(
                    &ureq::tls::parse_pem(&pem).filter_map(certificate).collect::<Vec<_>>(),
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
                TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build(),
            )
            .http_status_as_error(false)
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .user_agent(concat!("kernelfit/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections_per_host(8)
            .timeout_global((self.attempts == 1).then_some(SHORT_WAIT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT));
        Ok(config.build().into())
    }

    /// Retries what may pass. A status that will not change, such as 404, is returned as it is.
    pub fn get(&self, url: &Url, headers: &[(&str, &str)]) -> Result<Response> {
        if self.offline {
            return Err(Error::new(format!(
                "{}: not in the cache, and --offline forbids the network",
                shown(url)
            )));
        }
        let agent = self.agent.get_or_init(|| self.agent()).clone()?;
        let mut bare = url.clone();
        let _ = (bare.set_username(""), bare.set_password(None));
        bare.set_fragment(None);
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = base64::engine::general_purpose::STANDARD
            .encode(percent_decode_str(&credentials).collect::<Vec<_>>());

        let mut cause = String::new();
        for attempt in 0..self.attempts {
            if attempt > 0 {
                pause(attempt);
            }
            let mut request = headers
                .iter()
                .fold(agent.get(bare.as_str()), |request, (name, value)| request.header(*name, *value));
            if credentials != ":" {
                request = request.header("Authorization", format!("Basic {encoded}"));
            }
            match request.call() {
                Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500..) => {
                    cause = format!("the server answered {}", response.status());
                    let asked = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                    std::thread::sleep(Duration::from_secs(
                        asked.filter(|_| attempt + 1 < self.attempts).unwrap_or(0).min(10),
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
        Err(Error::new(format!("{}: {cause}, after {} attempts", shown(url), self.attempts)))
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn refusal(url: &Url, response: &Response) -> Error {
    let error = Error::new(format!("{}: the server answered {}", shown(url), response.status()));
    match response.status().as_u16() {
        401 | 403 => {
            error.with_hint("put the credentials in the index address: https://USER:TOKEN@HOST/simple")
        }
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
