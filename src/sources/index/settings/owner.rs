//! Which tool's settings count for an environment.

use super::{Layer, Policy, pip, poetry, uv};
use crate::Options;
use crate::error::Result;
use crate::model::installation::{Installer, ProjectTool};
use crate::model::wheel_tags::Want;
use crate::project::Project;
use crate::sources::env::Environment;
use std::path::{Path, PathBuf};

/// Whose settings count, and where they are looked for.
pub(super) struct Owner<'a> {
    pub environment: Option<&'a Environment>,
    pub project: Option<Project>,
    /// Where uv's search for its files starts.
    pub folder: Option<PathBuf>,
}

impl<'a> Owner<'a> {
    pub fn of(environment: Option<&'a Environment>, options: &Options) -> Self {
        let project = environment
            .and_then(Project::of)
            .filter(|project| project.tool.is_some());
        let has_own_folder = |own: &&Environment| options.env.is_some() || own.is_virtual();
        let folder = match (&project, environment.filter(has_own_folder)) {
            (Some(project), _) => Some(project.folder.clone()),
            (None, Some(environment)) => environment.root.parent().map(Path::to_owned),
            (None, None) => std::env::current_dir().ok(),
        };
        Self {
            environment,
            project,
            folder,
        }
    }

    /// Where it asks, whose settings say so, and its policy.
    pub fn read(&self) -> Result<(Layer, Installer, Policy)> {
        let pip = pip::Files::read(self.environment.map(|own| &*own.root))?;
        let uv = uv::Files::read(self.folder.as_deref())?;
        let way = pip::variables().or(pip.layer());
        let way = Layer {
            certificates: way.certificates,
            proxy: way.proxy,
            ..Layer::default()
        };
        let Some(environment) = self.environment else {
            let layer = pip::variables()
                .or(uv::variables())
                .or(pip.layer())
                .or(uv.layer(false));
            return Ok((
                layer,
                Installer::Pip,
                with_constraints_of(pip.policy(), uv.policy(false)),
            ));
        };
        if let Some(project) = &self.project {
            let want = Want::of(&environment.interpreter(), &[]);
            if project.tool == Some(ProjectTool::Poetry) {
                return Ok((
                    poetry::layer(project, &want)?.or(way),
                    Installer::Pip,
                    Policy::default(),
                ));
            }
            let layer = uv::variables()
                .and(uv.layer(true))
                .or(uv::sources(project, &want)?);
            return Ok((layer.or(way), Installer::Uv, uv.policy(true)));
        }
        let of_pip = (
            pip::variables().or(pip.layer()),
            Installer::Pip,
            pip.policy(),
        );
        let of_uv = (
            uv::variables().and(uv.layer(false)),
            Installer::Uv,
            uv.policy(false),
        );
        let (own, other) = if environment.installer == Installer::Uv {
            (of_uv, of_pip)
        } else {
            (of_pip, of_uv)
        };
        let policy = with_constraints_of(own.2, other.2);
        if own.0.names_a_place() || !other.0.names_a_place() {
            return Ok((own.0.or(way), own.1, policy));
        }
        Ok((other.0.or(way), other.1, policy))
    }
}

/// The other installer's files of constraints count where this one has none.
fn with_constraints_of(mut own: Policy, other: Policy) -> Policy {
    if own.constraints.is_empty() {
        own.constraints = other.constraints;
    }
    own
}
