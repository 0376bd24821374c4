//! A family: a package whose every build the catalog knows, and the companions that are published with it.

use std::sync::LazyLock;

use super::declared::DECLARED;
use crate::model::known;
use crate::model::package_facts::Publishing;

#[derive(Debug)]
pub(crate) struct Family {
    /// The package that leads it, then its companions.
    pub members: Vec<&'static str>,
}

pub(crate) static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let mut families: Vec<Family> = Vec::new();
    for row in DECLARED.iter() {
        let place = families
            .iter()
            .position(|family| family.lead() == row.name)
            .unwrap_or(families.len());
        if place == families.len() {
            families.push(Family {
                members: vec![row.name],
            });
        }
        for (companion, _) in &row.companions {
            if !families[place].members.contains(companion) {
                families[place].members.push(companion);
            }
        }
    }
    families
});

impl Family {
    /// The family that a package belongs to.
    pub fn of(name: &str) -> Option<&'static Self> {
        let name = known::canonical(name);
        FAMILIES
            .iter()
            .find(|family| family.members.contains(&name.as_str()))
    }

    pub fn lead(&self) -> &'static str {
        self.members[0]
    }

    pub fn companions(&self) -> &[&'static str] {
        &self.members[1..]
    }

    pub fn publishing(&self) -> &'static Publishing {
        known::publishing(self.lead())
    }
}
