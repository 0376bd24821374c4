//! Makes an environment load its own libraries, where a package does not find them or finds other copies first.
//!
//! A hook belongs to no package, so it survives a sync and stays out of `pip freeze`. `sources::env::hooks` reads it.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::model::installation::Installation;
use crate::model::known::normalise;
use crate::sources::env::Environment;
use crate::sources::env::hooks::PREFIX;

/// The files of a hook for each of `packages` that the loader has found a cure for.
pub(super) fn files(
    environment: &Environment,
    installed: &Installation,
    packages: &[String],
) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    let Some(site) = environment.own_sites().into_iter().next() else {
        return files;
    };
    for package in installed
        .packages
        .iter()
        .filter(|own| packages.contains(&normalise(&own.name)))
    {
        let Some(preload) = package
            .loading
            .as_ref()
            .and_then(|loading| loading.preload.as_ref())
        else {
            continue;
        };
        // A relative path lets the environment be moved.
        let portable = |library: &String| match Path::new(library).starts_with(&environment.root) {
            true => pathdiff::diff_paths(library, site).unwrap_or(library.into()),
            false => std::path::absolute(library).unwrap_or(library.into()),
        };
        let libraries: Vec<_> = preload
            .libraries
            .iter()
            .map(|own| portable(own).display().to_string())
            .collect();
        let mut text = String::new();
        for line in include_str!("hook.py").lines() {
            text += &match line.split_once(" = ") {
                Some(("PACKAGE", _)) => format!("PACKAGE = {}", json!(package.name)),
                Some(("MODULES", _)) => format!("MODULES = {}", json!(preload.modules)),
                Some(("LIBRARIES", _)) => format!("LIBRARIES = {:#}", json!(libraries)),
                _ => line.to_owned(),
            };
            text.push('\n');
        }
        let name = normalise(&package.name).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let module = format!("{PREFIX}{name}");
        files.push((site.join(format!("{module}.py")), text));
        files.push((
            site.join(format!("{module}.pth")),
            format!("import {module}\n"),
        ));
    }
    files
}
