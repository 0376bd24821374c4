//! The login that `docker login`, `podman login` or `apptainer registry login` has saved for a registry.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use serde_json::Value;

use crate::files;

fn settings_files() -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(files::variable("REGISTRY_AUTH_FILE").map(PathBuf::from));
    let home = std::env::home_dir();
    let docker = files::variable("DOCKER_CONFIG").map(PathBuf::from);
    paths.extend(
        docker
            .or(home.as_ref().map(|home| home.join(".docker")))
            .map(|folder| folder.join("config.json")),
    );
    paths.extend(
        files::variable("XDG_RUNTIME_DIR")
            .map(|folder| PathBuf::from(folder).join("containers/auth.json")),
    );
    paths.extend(home.map(|home| home.join(".apptainer/docker-config.json")));
    paths
}

/// A key is a host, which a namespace may follow, or an address that starts with a host.
fn place_in(key: &str) -> String {
    let place = match key.split_once("://") {
        Some((_, rest)) => rest.split('/').next().unwrap_or_default(),
        None => key,
    };
    format!("{}/", place.trim_end_matches('/')).replacen(":443/", "/", 1)
}

/// The value of an `Authorization` header for the image `name` in `registry`.
pub(super) fn saved_for(registry: &str, name: &str) -> Option<String> {
    let image = place_in(&format!("{registry}/{name}"));
    let is_its_key = |key: &&String| image.starts_with(&place_in(key));
    for path in settings_files() {
        let Some(settings) = files::read_text(&path)
            .ok()
            .and_then(|text| serde_json::from_str::<Value>(&text).ok())
        else {
            continue;
        };
        let key = settings["auths"].as_object().and_then(|all| {
            all.keys()
                .filter(is_its_key)
                .max_by_key(|key| place_in(key).len())
        });
        let helper = settings["credHelpers"][registry]
            .as_str()
            .or(key.and(settings["credsStore"].as_str()));
        let from_a_helper =
            helper.and_then(|helper| ask(helper, key.map_or(registry, String::as_str)));
        let in_the_file = key.and_then(|key| settings["auths"][key]["auth"].as_str());
        if let Some(login) = from_a_helper.or(in_the_file.map(str::to_owned)) {
            return Some(format!("Basic {login}"));
        }
    }
    None
}

/// Asks the program that keeps Docker's logins in the system's key ring.
fn ask(helper: &str, key: &str) -> Option<String> {
    let mut child = Command::new(files::programs(&format!("docker-credential-{helper}")).next()?)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    // One that does not read it fails below.
    let _ = child.stdin.take()?.write_all(key.as_bytes());
    let answer: Value = serde_json::from_slice(&child.wait_with_output().ok()?.stdout).ok()?;
    let login = format!(
        "{}:{}",
        answer["Username"].as_str()?,
        answer["Secret"].as_str()?
    );
    Some(base64::engine::general_purpose::STANDARD.encode(login))
}
