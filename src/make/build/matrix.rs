//! `build --matrix`: a TOML file that asks for every combination of some sources, Pythons and toolkits.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::{BuildPlan, BuildRequest, plan_build};
use crate::error::{Context, Error, Result};
use crate::{Gpu, Machine, Options, files};

/// Every later release must still read this one.
const VERSION: u32 = 1;
const MAX_BUILDS: usize = 1000;

/// One text or a list of them. Numbers are refused, as TOML would read Python 3.10 as 3.1.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a text in quotes, or a list of them")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    fn all(texts: Option<&Self>) -> Vec<Option<&str>> {
        match texts {
            Some(Self::One(text)) => vec![Some(text.trim())],
            Some(Self::Many(texts)) if !texts.is_empty() => {
                texts.iter().map(|text| Some(text.trim())).collect()
            }
            _ => vec![None],
        }
    }
}

/// The top of the file holds what its `[[build]]` tables leave out.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    schema: Option<u32>,
    source: Option<Texts>,
    python: Option<Texts>,
    torch: Option<Texts>,
    cuda: Option<Texts>,
    /// All of them go into each wheel.
    gpu: Option<Texts>,
    set: BTreeMap<String, String>,
    build: Vec<Table>,
}

/// Plans every build that a matrix file asks for. What the file leaves out comes from the other arguments.
pub fn plan_matrix(
    file: &Path,
    machines: &[Machine],
    options: &Options,
    request: &BuildRequest,
) -> Result<Vec<BuildPlan>> {
    let text = files::read_named_text(file).about(file.display())?;
    let top: Table = files::parse_toml(&text).about(file.display())?;
    Error::if_newer(
        format_args!("{}: a matrix", file.display()),
        top.schema.map(u64::from),
        VERSION,
    )?;
    let mut plans = Vec::new();
    for table in if top.build.is_empty() {
        std::slice::from_ref(&top)
    } else {
        &top.build
    } {
        let values = |field: fn(&Table) -> &Option<Texts>| {
            Texts::all(field(table).as_ref().or(field(&top).as_ref()))
        };
        let gpus = values(|table| &table.gpu)
            .into_iter()
            .flatten()
            .map(Gpu::named)
            .collect::<Result<Vec<_>>>()
            .about(file.display())?;
        let named = [Machine::new(
            gpus,
            machines.first().and_then(|machine| {
                machine
                    .driver
                    .clone()
                    .filter(|_| machine.found_by.is_none())
            }),
        )];
        let machines = if named[0].gpus.is_empty() {
            machines
        } else {
            &named
        };
        let axes = [
            values(|table| &table.source),
            values(|table| &table.python),
            values(|table| &table.torch),
            values(|table| &table.cuda),
        ];
        let count = axes
            .iter()
            .fold(1usize, |count, axis| count.saturating_mul(axis.len()));
        if count.saturating_add(plans.len()) > MAX_BUILDS {
            return Err(Error::new(format!(
                "{}: more than {MAX_BUILDS} builds",
                file.display()
            )));
        }
        for number in 0..count {
            let pick = |axis: usize| {
                axes[axis][number / axes[axis + 1..].iter().map(Vec::len).product::<usize>()
                    % axes[axis].len()]
            };
            let source = pick(0)
                .ok_or_else(|| Error::new(format!("{}: a build has no source", file.display())))?;
            let beside = Some(file.with_file_name(source))
                .filter(|path| path.exists())
                .map(|path| path.display().to_string());
            let mut options = options.clone();
            let mut request = request.clone();
            options.python = pick(1)
                .map(str::parse)
                .transpose()
                .about(file.display())?
                .or(options.python);
            request.compiler.torch = pick(2).map(str::to_owned).or(request.compiler.torch);
            request.compiler.cuda = pick(3)
                .map(str::parse)
                .transpose()
                .about(file.display())?
                .or(request.compiler.cuda);
            request
                .settings
                .extend(top.set.clone().into_iter().chain(table.set.clone()));
            plans.push(plan_build(
                beside.as_deref().unwrap_or(source),
                machines,
                &options,
                &request,
            )?);
        }
    }
    Ok(plans)
}
