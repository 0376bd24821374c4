//! An image in a registry, by the OCI distribution protocol. Layers are scanned as they stream past, and never stored.
//!
//! A login goes only to the registry and to the HTTPS token service that it names. The client drops the
//! `Authorization` header at a redirect to another server.

use std::io::{self, Read};
use std::sync::{LazyLock, Mutex, PoisonError};

use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use super::login;
use super::manifest::Manifest;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::sources::cache::hex;
use crate::sources::http::{self, Body, Client, Network, Response, is_loopback};
use crate::{Options, Platform, files};

pub(crate) const SCHEME: &str = "docker://";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// Lists of manifests nest once or twice.
const MAX_NESTING: usize = 4;

#[derive(Debug, PartialEq)]
pub(crate) struct Reference {
    /// With any port.
    host: String,
    name: String,
    /// A tag or a digest.
    version: String,
}

impl Reference {
    /// Reads what follows `docker://`.
    pub fn parse(text: &str) -> Result<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let source = concat!(
                r"^(localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|[A-Za-z0-9.-]+:[0-9]+|\[[0-9a-f:]+\](?::[0-9]+)?)",
                r"/([a-z0-9]+(?:[._/-]+[a-z0-9]+)*)(?::([A-Za-z0-9_][A-Za-z0-9_.-]*))?(?:@(sha256:[0-9a-f]{64}))?$"
            );
            Regex::new(source).expect("the pattern is constant")
        });
        // The text is not repeated, as it may hold a password.
        let found = FORM
            .captures(text)
            .filter(|found| !found[2].contains(".."))
            .ok_or_else(|| {
                Error::new("not the address of an image in a registry").with_hint(
                    "write docker://REGISTRY/NAME:TAG, with the host name of the registry's API",
                )
            })?;
        let version = found
            .get(4)
            .or(found.get(3))
            .map_or("latest", |version| version.as_str());
        Ok(Self {
            host: found[1].to_owned(),
            name: found[2].to_owned(),
            version: version.to_owned(),
        })
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.version.contains(':') { '@' } else { ':' };
        write!(
            f,
            "{SCHEME}{}/{}{sign}{}",
            self.host, self.name, self.version
        )
    }
}

pub(super) struct Registry<'a> {
    reference: &'a Reference,
    client: Client,
    /// Ends in `/v2/NAME/`.
    base: Url,
    authorization: Mutex<Option<String>>,
}

impl<'a> Registry<'a> {
    pub fn open(reference: &'a Reference, options: &Options) -> Result<Self> {
        let network = Network {
            certificates: files::variable("SSL_CERT_FILE").map(Into::into),
            proxy: None,
        };
        let client = || Client::new(options.offline, network.clone()).for_a_registry();
        let address = |scheme: &str| {
            Url::parse(&format!(
                "{scheme}://{}/v2/{}/",
                reference.host, reference.name
            ))
        };
        let mut base = address("https").about(reference)?;
        if is_loopback(&base) && client().impatient().get(&base, &[]).is_err() {
            base = address("http").about(reference)?;
        }
        Ok(Self {
            reference,
            client: client(),
            base,
            authorization: Mutex::default(),
        })
    }

    fn get(&self, path: &str) -> Result<Response> {
        let url = self.base.join(path).about(path)?;
        let ask = |authorization: Option<&str>| {
            let mut headers = vec![("Accept", MANIFEST_TYPES)];
            headers.extend(authorization.map(|value| ("Authorization", value)));
            self.client.get(&url, &headers)
        };
        let known = self
            .authorization
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let mut response = ask(known.as_deref())?;
        // A token lasts a few minutes, so any request may be challenged. A store that it was sent on to may not ask.
        if response.status() == 401 && http::is_from(&response, &url) {
            let fresh =
                self.answer(http::header(&response, "www-authenticate").unwrap_or_default())?;
            response = ask(fresh.as_deref())?;
            *self
                .authorization
                .lock()
                .unwrap_or_else(PoisonError::into_inner) = fresh;
        }
        match response.status().as_u16() {
            200 => Ok(response),
            401 | 403 => Err(self.refusal()),
            404 => Err(Error::of_kind(
                ErrorKind::NotFound,
                format!("the registry has no {}", path.replacen("s/", " ", 1)),
            )),
            _ => Err(http::refusal(&url, &response)),
        }
    }

    fn refusal(&self) -> Error {
        Error::of_kind(
            ErrorKind::Network,
            "the registry refuses it: there is no such image, or it takes a login",
        )
        .with_hint(format!(
            "log in with `docker login {}`",
            self.reference.host
        ))
    }

    /// The `Authorization` header that meets a challenge.
    fn answer(&self, challenge: &str) -> Result<Option<String>> {
        let login = login::saved_for(&self.reference.host, &self.reference.name);
        if !challenge.to_ascii_lowercase().starts_with("bearer ") {
            return Ok(login);
        }
        let value_of = |name: &str| {
            Some(
                challenge
                    .split_once(&format!("{name}=\""))?
                    .1
                    .split_once('"')?
                    .0,
            )
        };
        let realm = value_of("realm").and_then(|realm| Url::parse(realm).ok());
        let mut url = realm.ok_or_else(|| {
            Error::new("the registry asks for a token, and names no service for it")
        })?;
        let is_secure = url.scheme() == "https";
        let is_local = is_loopback(&url) && is_loopback(&self.base);
        if !is_secure && !is_local {
            return Err(Error::new(
                "the registry names a token service that does not use HTTPS",
            ));
        }
        let mut query = url.query_pairs_mut();
        query.extend_pairs(value_of("service").map(|service| ("service", service)));
        query.append_pair("scope", &format!("repository:{}:pull", self.reference.name));
        drop(query);
        let login = login.filter(|_| is_secure || url.origin() == self.base.origin());
        let headers = Vec::from_iter(login.as_deref().map(|value| ("Authorization", value)));
        let response = self.client.get(&url, &headers)?;
        if response.status() != 200 {
            return Err(self.refusal());
        }
        let answer: Value =
            serde_json::from_slice(&document(response)?).about("the token service's answer")?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.map(|token| format!("Bearer {token}")))
    }

    /// A manifest or a configuration. One that is asked for by its digest has to match it.
    fn checked(&self, kind: &str, version: &str) -> Result<Vec<u8>> {
        let bytes = document(self.get(&format!("{kind}/{version}"))?)?;
        if version.contains(':') && version != format!("sha256:{}", hex(&Sha256::digest(&bytes))) {
            return Err(Error::new(format!(
                "{version} is corrupt: it does not match its digest"
            )));
        }
        Ok(bytes)
    }

    /// The image for this platform, with the packed size of each layer.
    pub fn manifest(&self, platform: Platform) -> Result<(Manifest, Vec<u64>)> {
        let mut version = self.reference.version.clone();
        for _ in 0..MAX_NESTING {
            let manifest: Value = serde_json::from_slice(&self.checked("manifests", &version)?)
                .about("its manifest")?;
            if let Some(entries) = manifest["manifests"].as_array() {
                version = for_platform(entries, platform)?;
                continue;
            }
            let layers = manifest["layers"]
                .as_array()
                .ok_or_else(|| Error::new("its manifest lists no layers"))?;
            let digests = layers.iter().map(digest_of).collect::<Result<_>>()?;
            let sizes = layers
                .iter()
                .map(|layer| layer["size"].as_u64().unwrap_or_default())
                .collect();
            let config = self.checked("blobs", &digest_of(&manifest["config"])?)?;
            let manifest = Manifest::new(
                &|_| Some(config.clone()),
                None,
                "its configuration",
                digests,
            )?;
            return Ok((manifest, sizes));
        }
        Err(Error::new("its lists of manifests nest too deeply"))
    }

    /// A layer's packed bytes. The last read fails if they do not match the digest.
    pub fn layer(&self, digest: &str) -> io::Result<impl Read + use<>> {
        let response = self
            .get(&format!("blobs/{digest}"))
            .map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error.to_string()))?;
        Ok(Checked {
            body: Body::of(response),
            hash: Sha256::new(),
            digest: digest.to_owned(),
        })
    }
}

struct Checked {
    body: Body,
    hash: Sha256,
    digest: String,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.body.read(buffer)?;
        self.hash.update(&buffer[..len]);
        if len == 0
            && !buffer.is_empty()
            && self.digest != format!("sha256:{}", hex(&self.hash.clone().finalize()))
        {
            return Err(io::Error::other("it does not match its digest"));
        }
        Ok(len)
    }
}

fn document(response: Response) -> Result<Vec<u8>> {
    files::read_limited(Body::of(response).take(super::MAX_DOCUMENT_LEN))
        .about("the registry's answer")
}

/// It becomes part of an address.
fn digest_of(descriptor: &Value) -> Result<String> {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    match digest.strip_prefix("sha256:") {
        Some(sum) if sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Ok(digest.to_owned())
        }
        _ => Err(Error::new("its manifest has a digest that is no SHA-256")),
    }
}

fn for_platform(entries: &[Value], platform: Platform) -> Result<String> {
    let mut others = Vec::new();
    for entry in entries {
        let [os, cpu] =
            ["os", "architecture"].map(|key| entry["platform"][key].as_str().unwrap_or("unknown"));
        let name = format!(
            "{os}-{}",
            cpu.replace("amd64", "x86_64").replace("arm64", "aarch64")
        );
        // Containers on Windows are Linux's, under WSL.
        if name == format!("linux-{}", platform.cpu())
            || entries.len() == 1 && entry["platform"].is_null()
        {
            return digest_of(entry);
        }
        if os != "unknown" {
            others.push(name);
        }
    }
    let error = Error::new(format!(
        "it has no image for linux-{}, only for {}",
        platform.cpu(),
        crate::words::list(others, "and")
    ));
    Err(error.with_hint("choose with --platform"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_reference_is_printed_as_it_is_read(text in "(localhost|a\\.b|a:5000)/[a-z]{1,4}(/[a-z]{1,4})?:[a-z0-9][a-z0-9.]{0,5}") {
            prop_assert_eq!(Reference::parse(&text).unwrap().to_string(), format!("{SCHEME}{text}"));
        }

        #[test]
        fn no_reference_leaves_its_repository(text in "a\\.b/[a/.:@?#%]{0,10}") {
            if let Ok(reference) = Reference::parse(&text) {
                let url = Url::parse(&format!("https://a.b/v2/{}/manifests/{}", reference.name, reference.version)).unwrap();
                prop_assert!(url.path().starts_with("/v2/a") && url.query().is_none() && url.fragment().is_none());
            }
        }
    }
}
