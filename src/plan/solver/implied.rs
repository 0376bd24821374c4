//! What a release needs although its metadata does not say so.

use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::model::inventory::Linkage;
use crate::model::library_names::{self, LibraryName};
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::{known, requirement};
use crate::rules::loads::is_library_package;
use crate::rules::package::{Subject, cuda_of};
use crate::{Channel, Platform};

/// As requirements. `others` are the packages beside it.
pub(super) fn needs(package: &Package, others: &[Package], platform: Platform) -> Vec<String> {
    let name = known::canonical(&package.name);
    let mut needs = Vec::new();
    if Family::of(&name).is_some() {
        let is_it = |build: &&builds::Build| {
            let variant = package
                .variant()
                .map_or(build.channel == Channel::Default, |own| {
                    own == build.variant
                });
            variant
                && build.platform == platform
                && Some(build.version.clone()) == package.release()
        };
        let Some(facts) = builds::of(&name).find(is_it).map(builds::Build::facts) else {
            return needs;
        };
        for (companion, pin) in facts.pins_with {
            if others.iter().any(|other| other.is(&companion)) {
                needs.push(pin);
            }
        }
        return [facts.pins, needs].concat();
    }
    // A wheel such as 2.8.3+cu12torch2.8 names its host.
    for (host, _) in known::hosts().filter(|_| {
        package
            .version
            .as_ref()
            .is_some_and(|version| version.contains('+'))
    }) {
        needs.extend(
            package
                .wanted_host(host)
                .map(|bounds| format!("{host}{bounds}")),
        );
    }
    let facts = LoadFacts::of(package);
    needs.extend_from_slice(&facts.pins);
    for other in others.iter().filter(|other| {
        facts
            .same_release_as
            .contains(&known::canonical(&other.name))
    }) {
        needs.extend(
            package
                .release()
                .map(|release| format!("{}=={release}", other.name)),
        );
    }
    // A host lends its extensions the libraries that they need.
    if package.host_name().is_none() && !is_library_package(package) {
        for row in libraries(package, &facts) {
            let Some(wheel) = row.wheel else { continue };
            let own = package
                .requires
                .iter()
                .find(|need| known::normalise(requirement::name_in(need.name())) == wheel);
            let bounds = own.map_or(row.bounds.to_owned(), |need| need.bounds().to_string());
            needs.push(format!("{wheel}{bounds}"));
        }
    }
    needs
}

/// NVIDIA's libraries that it is linked against or opens, and does not hold itself.
fn libraries(package: &Package, facts: &LoadFacts) -> Vec<&'static LibraryName> {
    let (subject, Some(cuda)) = (Subject::new(package, &[]), cuda_of(package)) else {
        return Vec::new();
    };
    if subject.builds.len() != 1 {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for stem in &facts.opens {
        rows.extend(library_names::of_release(
            stem,
            cuda,
            facts.cudnn.filter(|_| known::cudnn().stems.contains(stem)),
        ));
    }
    let main = known::package(&package.name).map_or(&[][..], |known| &known.main);
    let own = package
        .libraries
        .iter()
        .filter(|library| library.linkage == Linkage::Loaded && !library.groups.is_empty());
    for library in
        own.filter(|library| main.is_empty() || main.contains(&known::stem(&library.path)))
    {
        for name in &library.needed {
            let Some(vendor) = known::vendor(name) else {
                continue;
            };
            let mut copies = package.libraries.iter().filter(|own| {
                known::vendor(&own.path).is_some_and(|other| other.name == vendor.name)
            });
            // A renamed copy of cuDNN's first file still opens its parts under their own names.
            let is_held = if vendor.general_parts.is_empty() {
                name.contains('-') || copies.next().is_some()
            } else {
                copies.any(|own| !own.groups.is_empty())
            };
            if !is_held {
                rows.extend(library_names::of_file(name, Some(cuda)));
            }
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_undeclared_bound_holds_only_for_the_releases_that_need_it() {
        for (version, pins) in [("2.19.0", vec![]), ("2.22.1", vec!["numpy<2.6"])] {
            let package = Package {
                name: "tensorflow".into(),
                version: Some(version.into()),
                ..Package::default()
            };
            assert_eq!(needs(&package, &[], Platform::LinuxX86_64), pins);
        }
    }
}
