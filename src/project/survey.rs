//! What `check DIR` and `resolve DIR` take from the reader of `setup`: the requirements that stand outside the usual
//! files, and the extensions.

use std::path::Path;

use crate::error::Result;
use crate::model::requirement::Requirement;
use crate::model::wheel_tags::Want;

#[derive(Default)]
pub(crate) struct Survey {
    /// All that it needs from an index. It is empty where `file` alone says as much about the framework.
    pub roots: Vec<Requirement>,
    /// What would have to be built before it can be judged.
    pub unread: Vec<String>,
    pub notes: Vec<String>,
}

/// The page has no folders.
#[cfg(target_family = "wasm")]
pub(crate) fn of(_: &Path, _: Option<&Path>, _: &Want) -> Result<Survey> {
    Ok(Survey::default())
}

/// `file` is the one that would be read otherwise.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn of(folder: &Path, file: Option<&Path>, want: &Want) -> Result<Survey> {
    use super::needs::{Location, Needs};
    use crate::model::requirement::title;

    let needs = match Needs::read(folder, want) {
        // That file's own reader gives its errors, and the rest is no reason to fail.
        Err(_) if file.is_some() => return Ok(Survey::default()),
        needs => needs?,
    };
    let mut survey = Survey::default();
    let with_cuda = needs.tree.iter().filter(|own| own.may_have_cuda);
    let folders: Vec<_> = with_cuda
        .map(|own| needs.shown(&own.folder.join("setup.py")))
        .collect();
    if !folders.is_empty() {
        survey.notes.push(format!(
            "The project has a CUDA extension, in {}. It runs on the GPUs that it is compiled for, and `kernelfit setup` compiles it.",
            crate::words::list(folders, "and")
        ));
    }
    let Some((_, framework)) = needs.framework() else {
        return Ok(survey);
    };
    let name = file.map(crate::files::name_of).unwrap_or_default();
    if framework.place.file == name
        || name.contains("lock")
        || framework.imported_as.is_some() && name == "pyproject.toml"
    {
        return Ok(survey);
    }
    survey.notes.push(format!(
        "{} comes from {}.",
        title(&framework.requirement),
        framework.place
    ));
    let markers = want.markers();
    for need in needs.packages.iter().filter(|need| !need.is_optional) {
        survey.roots.extend(
            need.requirement
                .evaluate_markers(&markers, &[])
                .then(|| need.requirement.clone()),
        );
    }
    for source in &needs.sources {
        if let Location::Git(repository) = &source.location {
            survey.unread.push(repository.to_string());
        }
    }
    Ok(survey)
}
