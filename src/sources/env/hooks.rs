//! The hooks that `fix` has put into an environment, each of which loads one package's libraries before its import.
//!
//! A hook is `_kernelfit_NAME.py` with a `.pth` file that imports it. Its values are JSON, which Python reads too.

use std::path::{Path, PathBuf};

use crate::files::name_of;
use crate::sources::file_tree::FileTree;

pub(crate) const PREFIX: &str = "_kernelfit_";

pub(crate) struct Hook {
    pub path: PathBuf,
    pub package: String,
    /// In the order in which they are loaded.
    pub libraries: Vec<PathBuf>,
}

pub(super) fn all_in(tree: &dyn FileTree, sites: &[PathBuf]) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for path in sites.iter().flat_map(|site| tree.children(site)) {
        let name = name_of(&path);
        if name.starts_with(PREFIX) && name.ends_with(".pth") {
            let source = path.with_extension("py");
            let text = tree.bytes(&source).map(|bytes| crate::decode::text(&bytes));
            hooks.extend(text.and_then(|text| parse(&source, &text)));
        }
    }
    hooks
}

fn parse(path: &Path, text: &str) -> Option<Hook> {
    let folder = path.parent()?;
    let libraries: Vec<String> = value(text, "LIBRARIES")?;
    Some(Hook {
        path: path.to_owned(),
        package: value(text, "PACKAGE")?,
        libraries: libraries
            .iter()
            .map(|library| folder.join(library))
            .collect(),
    })
}

fn value<T: serde::de::DeserializeOwned>(text: &str, name: &str) -> Option<T> {
    let (_, rest) = text.split_once(&format!("\n{name} = "))?;
    serde_json::Deserializer::from_str(rest)
        .into_iter()
        .next()?
        .ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_names_are_read_back_and_a_cut_hook_is_none(package in "\\PC*", library in "[^/]\\PC*", cut in 1..4usize) {
            let [name, libraries] = [serde_json::json!(package), serde_json::json!([library])];
            let text = format!("#\nPACKAGE = {name}\nLIBRARIES = {libraries:#}");
            let hook = parse(Path::new("site/hook.py"), &text).unwrap();
            prop_assert_eq!((hook.package, hook.libraries), (package, vec![Path::new("site").join(library)]));
            prop_assert!(parse(Path::new("site/hook.py"), &text[..text.len() - cut]).is_none());
        }
    }
}
