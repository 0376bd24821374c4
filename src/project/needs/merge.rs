//! Makes one list of all that a project states and imports.

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::imports::{Code, Outside};
use super::statement::{Context, Location, Standing, Statement, Subject};
use super::tables::{self, FACTS};
use super::{Need, Needs, Reader, Source};
use crate::catalog::family::Family;
use crate::catalog::lookup::is_ordinary;
use crate::error::Result;
use crate::model::known::normalise;
use crate::model::requirement::{self, Requirement, bears_on_gpus, bounds, is_pinned};

pub(super) fn needs(mut reader: Reader, code: Code) -> Result<Needs> {
    add_what_the_code_uses_of_the_tree(&mut reader, &code)?;
    let mut statements = std::mem::take(&mut reader.statements);
    statements.sort_by_key(|statement| statement.context.standing);
    let mut packages = declared(&statements);
    let mut sources = Vec::new();
    for statement in statements.iter().filter(|own| own.context.is_required()) {
        add_source(&mut sources, statement);
    }
    for (module, outside) in &code.outside {
        let is_in_the_tree = reader.tree.iter().any(|own| {
            own.modules.contains(module)
                && sources
                    .iter()
                    .any(|source: &Source| source.location == Location::Folder(own.folder.clone()))
        });
        if is_in_the_tree
            || packages
                .iter()
                .any(|need| tables::supplies(need.name(), module))
        {
            continue;
        }
        if sources
            .iter()
            .any(|source| may_supply(&source.location, module))
        {
            continue;
        }
        add_import(&mut packages, &mut sources, &statements, module, outside);
    }
    for need in &mut packages {
        add_a_version(need, &statements);
    }

    let python = statements
        .iter()
        .find_map(|statement| match &statement.subject {
            Subject::Python(python) if statement.context.standing <= Standing::Recipe => {
                Some((python.clone(), statement.place.clone()))
            }
            _ => None,
        });
    let mut files = if reader.files.is_empty() {
        reader.instructions
    } else {
        reader.files
    };
    files.sort();
    files.dedup();
    let mut needs = Needs {
        root: reader.root.to_owned(),
        packages,
        sources,
        python,
        locked: reader.locked,
        files,
        left_out: Vec::new(),
        code,
        tree: reader.tree,
    };
    needs.left_out = left_out(&needs, &statements);
    Ok(needs)
}

/// A package in the tree is installed if the main path imports a module of it, or runs a file beside its extension.
fn add_what_the_code_uses_of_the_tree(reader: &mut Reader, code: &Code) -> Result<()> {
    let root = reader.root;
    for package in reader.tree.clone().iter().filter(|own| own.folder != root) {
        let imported = package
            .modules
            .iter()
            .filter_map(|module| code.outside.get(module))
            .find(|own| own.is_main);
        let is_used = package.has_extension
            && code
                .main
                .iter()
                .any(|path| path.starts_with(&package.folder));
        if imported.is_some() || is_used {
            let place = imported.map_or(reader.place(&package.folder.join("setup.py"), 0), |own| {
                own.place.clone()
            });
            reader.add_folder(
                &package.folder,
                &[],
                place,
                &Context::of(Standing::Instructed),
            )?;
        }
    }
    Ok(())
}

/// The packages that are stated as required, each once for each marker.
pub(super) fn declared(statements: &[Statement]) -> Vec<Need> {
    let mut packages: Vec<Need> = Vec::new();
    for statement in statements.iter().filter(|own| own.context.is_required()) {
        let Some(need) = need_of(statement) else {
            continue;
        };
        let is_the_same = |own: &&mut Need| {
            own.name() == need.name() && own.requirement.marker == need.requirement.marker
        };
        match packages.iter_mut().find(is_the_same) {
            Some(known) => narrow(known, &need),
            None => packages.push(need),
        }
    }
    packages
}

fn need_of(statement: &Statement) -> Option<Need> {
    let Subject::Package(stated) = &statement.subject else {
        return None;
    };
    let mut requirement = Requirement::clone(stated);
    if let Some(meant) = FACTS.packages.renamed.get(stated.name.as_ref()) {
        requirement = requirement::parse(meant).ok()?;
    }
    Some(Need {
        requirement,
        place: statement.place.clone(),
        address: statement.context.address.clone(),
        imported_as: None,
        is_optional: false,
    })
}

/// Adds a later statement's bounds, unless they contradict the earlier one's.
fn narrow(known: &mut Need, later: &Need) {
    let own = bounds(&known.requirement);
    let other = bounds(&later.requirement);
    for extra in &later.requirement.extras {
        if !known.requirement.extras.contains(extra) {
            known.requirement.extras.push(extra.clone());
        }
    }
    let is_by_address =
        |need: &Need| matches!(need.requirement.version_or_url, Some(VersionOrUrl::Url(_)));
    if is_pinned(&own) || is_by_address(known) {
        return;
    }
    if is_by_address(later) || is_pinned(&other) && requirement::within(&own, other[0].version()) {
        known
            .requirement
            .version_or_url
            .clone_from(&later.requirement.version_or_url);
    } else if is_pinned(&other) || other.is_empty() {
        known.address = known.address.take().or(later.address.clone());
        return;
    } else {
        let both: VersionSpecifiers = own
            .iter()
            .chain(
                other
                    .iter()
                    .filter(|bound| !own.iter().any(|own| own == *bound)),
            )
            .cloned()
            .collect();
        known.requirement.version_or_url = Some(VersionOrUrl::VersionSpecifier(both));
    }
    if own.is_empty() || is_pinned(&other) {
        known.place = later.place.clone();
        known.imported_as = None;
    }
    known.address = later.address.clone().or(known.address.take());
}

/// A framework's release may stand in a sentence or in a Dockerfile alone, and another package's in a sentence.
fn add_a_version(need: &mut Need, statements: &[Statement]) {
    if tables::framework(need.name()).is_none() {
        for statement in statements
            .iter()
            .filter(|own| own.context.standing == Standing::Mentioned)
        {
            if let Some(later) = need_of(statement).filter(|later| later.name() == need.name())
                && bounds(&need.requirement).is_empty()
            {
                narrow(need, &later);
            }
        }
        return;
    }
    for statement in statements
        .iter()
        .filter(|own| [Standing::Mentioned, Standing::Recipe].contains(&own.context.standing))
    {
        let is_it =
            |later: &Need| tables::framework(later.name()).is_some_and(|own| own.is(need.name()));
        if let Some(later) = need_of(statement).filter(is_it) {
            narrow(need, &later);
        }
    }
}

pub(super) fn add_source(sources: &mut Vec<Source>, statement: &Statement) {
    let Subject::Source(location) = &statement.subject else {
        return;
    };
    match sources.iter_mut().find(|own| own.location == *location) {
        Some(known) => known.is_editable |= statement.context.is_editable,
        None => sources.push(Source {
            location: location.clone(),
            place: statement.place.clone(),
            is_editable: statement.context.is_editable,
        }),
    }
}

/// Whether a repository is named like the module. Its modules are known only once it is fetched.
fn may_supply(location: &Location, module: &str) -> bool {
    let Location::Git(repository) = location else {
        return false;
    };
    let subfolder = crate::files::name_of(&repository.subfolder);
    let names = [
        repository.name.as_deref().unwrap_or_default(),
        repository.folder_name(),
        &subfolder,
    ];
    names
        .iter()
        .any(|name| normalise(name) == normalise(module))
}

/// Finds what supplies a module that nothing required does: what the project mentions elsewhere, or else the table.
fn add_import(
    packages: &mut Vec<Need>,
    sources: &mut Vec<Source>,
    statements: &[Statement],
    module: &str,
    outside: &Outside,
) {
    let usable = || {
        statements.iter().filter(|own| {
            ![Standing::OtherSystem, Standing::Mentioned].contains(&own.context.standing)
        })
    };
    let repository = usable().find(
        |own| matches!(&own.subject, Subject::Source(location) if may_supply(location, module)),
    );
    if let Some(statement) = repository {
        if outside.is_main {
            add_source(sources, statement);
        }
        return;
    }
    let mut mentioned = None;
    for statement in usable() {
        if let Some(mut need) =
            need_of(statement).filter(|need| tables::supplies(need.name(), module))
        {
            // It is there for its module, and what its extras bring could move the project's own pins.
            if statement.context.standing == Standing::Optional {
                need.requirement.extras.clear();
            }
            // A list that nothing refers to may be years older than the code, and its pins would hold the rest back.
            if statement.context.standing == Standing::Optional
                && is_pinned(&bounds(&need.requirement))
                && need.address.is_none()
            {
                need.requirement.version_or_url = None;
            }
            mentioned = Some(need);
            break;
        }
    }
    let listed = || {
        Some(Need {
            requirement: requirement::parse(tables::package_with(module)?).ok()?,
            place: outside.place.clone(),
            address: None,
            imported_as: Some(module.to_owned()),
            is_optional: false,
        })
    };
    let Some(mut need) = mentioned.or_else(listed) else {
        return;
    };
    need.is_optional = !outside.is_main;
    // Side code is not worth a second framework. A stray script gets only what nearly everyone has.
    let name = need.name();
    let is_heavy = bears_on_gpus(name) || tables::framework(name).is_some();
    let is_worth_it =
        Family::of(name).is_some() || !is_heavy && (outside.is_in_the_library || is_ordinary(name));
    if outside.is_main || is_worth_it {
        packages.push(need);
    }
}

fn left_out(needs: &Needs, statements: &[Statement]) -> Vec<(String, super::Place, String)> {
    let mut left_out: Vec<(String, _, _)> = Vec::new();
    for statement in statements
        .iter()
        .filter(|own| own.context.standing != Standing::Mentioned)
    {
        let mut reason = match statement.context.standing {
            Standing::OtherSystem => "it is for another system",
            _ => "it is optional, and the main code does not import it",
        };
        let name = match &statement.subject {
            Subject::Package(own)
                if needs
                    .packages
                    .iter()
                    .all(|need| need.requirement.name != own.name)
                    && !statement.context.is_required() =>
            {
                own.name.to_string()
            }
            Subject::Source(location)
                if needs
                    .sources
                    .iter()
                    .all(|own| match (&own.location, location) {
                        (Location::Git(own), Location::Git(other)) => own.address != other.address,
                        (own, other) => own != other,
                    }) =>
            {
                match location {
                    Location::Folder(path) => needs.shown(path),
                    Location::Git(repository) => repository.to_string(),
                }
            }
            Subject::Unusable(text, why) if statement.context.is_required() => {
                reason = why;
                text.clone()
            }
            _ => continue,
        };
        if left_out.iter().all(|(known, ..)| *known != name) {
            left_out.push((name, statement.place.clone(), reason.to_owned()));
        }
    }
    left_out
}
