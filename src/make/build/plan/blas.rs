//! The BLAS and LAPACK that a torch is built with. Without them, `torch.linalg` raises errors on the CPU.

use super::Planner;
use super::setup::Places;
use crate::make::build::Tool;
use crate::make::build::provision::Provision;
use crate::make::build::recipe::Recipe;

pub(super) struct Blas {
    pub tool: Tool,
    pub provision: Provision,
    /// What makes torch's build find it, and stop if it does not.
    pub variables: Vec<(String, String)>,
}

impl Planner<'_> {
    /// `None` where the project needs none, the user has named one, or none can be fetched.
    pub(super) fn blas(&self, recipe: &Recipe, places: &Places) -> Option<Blas> {
        if self.request.settings.contains_key("BLAS") {
            return None;
        }
        let (name, version, provision) = match recipe.mkl {
            Some(release) => (
                "MKL",
                release,
                Provision::mkl(&self.builder, release, &places.python)?,
            ),
            None if recipe.openblas => (
                "OpenBLAS",
                "",
                Provision::from_conda(&self.builder, "openblas", None)?,
            ),
            None => return None,
        };
        let variables = vec![
            ("BLAS".to_owned(), name.to_owned()),
            (
                "CMAKE_INCLUDE_PATH".to_owned(),
                format!("{}/include", provision.folder),
            ),
            (
                "CMAKE_LIBRARY_PATH".to_owned(),
                format!("{}/lib", provision.folder),
            ),
        ];
        Some(Blas {
            tool: Tool::new(name, version, provision.origin()),
            provision,
            variables,
        })
    }
}
