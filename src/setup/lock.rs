//! The environment's pylock.toml, from which `uv pip install -r` or pip makes the same packages again.

use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};

use super::install::Wheel;
use crate::error::{Context, Result};
use crate::model::address::shown;
use crate::model::wheel_name::WheelName;
use crate::sources::{hashes, http};
use crate::{Release, files};

pub(super) fn write(environment: &Path, python: Release, wheels: &[Wheel]) -> Result<()> {
    let mut wheels: Vec<_> = wheels.iter().collect();
    wheels.sort_by_key(|wheel| &wheel.name);
    let mut packages = ArrayOfTables::new();
    for wheel in wheels {
        let link = &wheel.link;
        let mut file = InlineTable::from_iter([("name", link.file_name())]);
        let mut sums = link.other_hashes.clone();
        sums.extend(link.sha256.clone().map(|hash| ("sha256".to_owned(), hash)));
        match http::local_path(&link.url) {
            Some(path) => {
                let hash = files::open(&path)
                    .and_then(|file| hashes::of("sha256", file))
                    .about(path.display())?;
                sums = vec![("sha256".to_owned(), hash)];
                file.insert(
                    "path",
                    path.strip_prefix(environment)
                        .unwrap_or(&path)
                        .to_string_lossy()
                        .replace('\\', "/")
                        .into(),
                )
            }
            None => file.insert("url", shown(&link.url).into()),
        };
        file.insert("hashes", InlineTable::from_iter(sums).into());
        let mut package = Table::new();
        package["name"] = value(&wheel.name);
        if let Some(name) = WheelName::parse(&link.file_name()) {
            package["version"] = value(name.version.to_string());
        }
        package["wheels"] = value(Array::from_iter([file]));
        packages.push(package);
    }
    let mut lock = DocumentMut::new();
    lock["lock-version"] = value("1.0");
    lock["created-by"] = value("kernelfit");
    lock["requires-python"] = value(format!("=={python}.*"));
    lock["packages"] = if packages.is_empty() {
        value(Array::new())
    } else {
        Item::ArrayOfTables(packages)
    };
    let path = environment.join("pylock.toml");
    files::write_atomically(&path, lock.to_string().as_bytes()).about(path.display())
}
