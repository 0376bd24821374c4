//! Which images an archive or layout holds: their layers, variables and platform.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Platform;
use crate::error::{Context, Error, Result};
use crate::sources::cache::hex;

/// Indexes nest once or twice.
const MAX_DOCUMENTS: usize = 256;

/// Docker allows 127.
const MAX_LAYERS: usize = 500;

pub(super) struct Manifest {
    pub name: String,
    /// From the lowest up, each with the digest of its unpacked content.
    pub layers: Vec<(String, String)>,
    pub variables: Vec<(String, String)>,
    pub platform: Option<Platform>,
    /// Apptainer passes the driver on without NVIDIA's runtime, which checks an image's demands and uses its own driver.
    pub is_apptainer_s: bool,
}

type Documents<'a> = dyn Fn(&str) -> Option<Vec<u8>> + 'a;

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn blob(descriptor: &Value) -> String {
    format!(
        "blobs/{}",
        descriptor["digest"]
            .as_str()
            .unwrap_or_default()
            .replace(':', "/")
    )
}

fn read(documents: &Documents, name: &str) -> Result<Value> {
    let bytes = documents(name).ok_or_else(|| Error::new(format!("{name} is missing")))?;
    let stem = crate::model::known::file_name(name).trim_end_matches(".json");
    if stem.len() == 64 && hex(&Sha256::digest(&bytes)) != stem {
        return Err(Error::new(format!(
            "{name} is corrupt: it does not match its digest"
        )));
    }
    serde_json::from_slice(&bytes).about(name)
}

impl Manifest {
    pub fn new(
        documents: &Documents,
        name: Option<&str>,
        config: &str,
        layers: Vec<String>,
    ) -> Result<Self> {
        let settings = read(documents, config)?;
        let digests: Vec<_> = texts(&settings["rootfs"]["diff_ids"])
            .map(str::to_owned)
            .collect();
        if layers.len() > MAX_LAYERS {
            return Err(Error::new(format!(
                "past a size limit: more than {MAX_LAYERS} layers"
            )));
        }
        if digests.len() != layers.len() {
            return Err(Error::new(format!(
                "{config} lists {} layers, and its manifest {}",
                digests.len(),
                layers.len()
            )));
        }
        let variables =
            texts(&settings["config"]["Env"]).filter_map(|variable| variable.split_once('='));
        let [os, cpu] =
            ["os", "architecture"].map(|key| settings[key].as_str().unwrap_or_default());
        Ok(Self {
            name: name.unwrap_or(config).to_owned(),
            layers: layers.into_iter().zip(digests).collect(),
            variables: variables
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            platform: format!("{os}-{}", cpu.replace("amd64", "x86_64"))
                .parse()
                .ok(),
            is_apptainer_s: false,
        })
    }
}

/// Of several images, those for `platform` are taken if there are any.
pub(super) fn all(documents: &Documents, platform: Platform) -> Result<Vec<Manifest>> {
    let mut manifests = match (documents("manifest.json"), documents("index.json")) {
        // `skopeo copy` into a folder writes one OCI manifest, with its blobs beside it.
        (Some(_), _)
            if let Some(manifest) =
                Some(read(documents, "manifest.json")?).filter(Value::is_object) =>
        {
            let name = |descriptor: &Value| {
                blob(descriptor)
                    .rsplit('/')
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            };
            let layers = manifest["layers"]
                .as_array()
                .into_iter()
                .flatten()
                .map(name)
                .collect();
            vec![Manifest::new(
                documents,
                None,
                &name(&manifest["config"]),
                layers,
            )?]
        }
        (Some(_), _) => {
            let image = |image: &Value| {
                let layers = texts(&image["Layers"]).map(str::to_owned).collect();
                Manifest::new(
                    documents,
                    texts(&image["RepoTags"]).next(),
                    image["Config"].as_str().unwrap_or_default(),
                    layers,
                )
            };
            read(documents, "manifest.json")?
                .as_array()
                .into_iter()
                .flatten()
                .take(MAX_DOCUMENTS)
                .map(image)
                .collect::<Result<_>>()?
        }
        (_, Some(_)) => of_index(documents)?,
        _ => Vec::new(),
    };
    if manifests
        .iter()
        .any(|manifest| manifest.platform == Some(platform))
    {
        manifests.retain(|manifest| manifest.platform == Some(platform));
    }
    // One image may have several tags.
    manifests.sort_by(|a, b| (&a.layers, &a.variables).cmp(&(&b.layers, &b.variables)));
    manifests.dedup_by(|a, b| (&a.layers, &a.variables) == (&b.layers, &b.variables));
    if manifests.is_empty() {
        return Err(Error::new(
            "not a whole container image: it has no manifest.json or index.json that lists one",
        ));
    }
    Ok(manifests)
}

fn of_index(documents: &Documents) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    let mut waiting = vec![("index.json".to_owned(), None::<String>)];
    for _ in 0..MAX_DOCUMENTS {
        let Some((path, name)) = waiting.pop() else {
            return Ok(manifests);
        };
        let document = read(documents, &path)?;
        if let Some(layers) = document["layers"].as_array() {
            manifests.push(Manifest::new(
                documents,
                name.as_deref(),
                &blob(&document["config"]),
                layers.iter().map(blob).collect(),
            )?);
        }
        for entry in document["manifests"].as_array().into_iter().flatten() {
            // Attestations are for the platform "unknown", and a pull leaves out the platforms that it did
            // not need.
            let is_absent = !entry["platform"].is_null()
                && (entry["platform"]["os"] == "unknown" || documents(&blob(entry)).is_none());
            let tag = entry["annotations"]["org.opencontainers.image.ref.name"]
                .as_str()
                .map(str::to_owned);
            waiting.extend((!is_absent).then(|| (blob(entry), tag.or_else(|| name.clone()))));
        }
    }
    Err(Error::new(format!(
        "past a size limit: more than {MAX_DOCUMENTS} manifests"
    )))
}
