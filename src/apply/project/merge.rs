//! Takes a fix's edits out of a pyproject.toml that the user has changed since, and leaves those changes alone.
//!
//! It goes by the file's structure and not by its lines, so a list that `uv add` has laid out anew is no obstacle.

use toml_edit::{Item, TableLike};

use super::document;
use crate::model::known::normalise;
use crate::model::requirement::name_in;

/// `current` without what turned `before` into `after`. The error names the key that both have changed.
pub(super) fn taken_back(current: &str, after: &str, before: &str) -> Result<String, String> {
    let mut merged = document::parse(current)?;
    let after = document::parse(after)?;
    let before = document::parse(before)?;
    revert_table(
        merged.as_table_mut(),
        Some(after.as_table()),
        Some(before.as_table()),
    )?;
    Ok(document::text_like(&merged, current))
}

/// What an item means, whatever its layout.
fn meaning(item: Option<&Item>) -> Option<toml::Value> {
    let item = item?;
    if let Some(table) = item.as_table_like() {
        let pairs = table
            .iter()
            .filter_map(|(key, item)| Some((key.to_owned(), meaning(Some(item))?)));
        return Some(toml::Value::Table(pairs.collect()));
    }
    if item.is_array() || item.is_array_of_tables() {
        return Some(toml::Value::Array(
            elements(Some(item))
                .into_iter()
                .filter_map(|item| meaning(Some(item)))
                .collect(),
        ));
    }
    match item.as_str() {
        Some(text) => Some(text.into()),
        None => Some(
            item.as_value()?
                .clone()
                .decorated("", "")
                .to_string()
                .into(),
        ),
    }
}

fn is_same(first: Option<&Item>, second: Option<&Item>) -> bool {
    meaning(first) == meaning(second)
}

fn elements(list: Option<&Item>) -> Vec<&Item> {
    (0..).map_while(|place| list?.get(place)).collect()
}

fn revert_table(
    current: &mut dyn TableLike,
    after: Option<&dyn TableLike>,
    before: Option<&dyn TableLike>,
) -> Result<(), String> {
    let mut keys: Vec<_> = after
        .into_iter()
        .chain(before)
        .flat_map(TableLike::iter)
        .map(|(key, _)| key)
        .collect();
    keys.sort();
    keys.dedup();
    for key in keys {
        let new = after.and_then(|table| table.get(key));
        let old = before.and_then(|table| table.get(key));
        if is_same(new, old) || is_same(current.get(key), old) {
            continue;
        }
        let Some(item) = current.get_mut(key) else {
            match (new, old) {
                (None, Some(old)) => current.insert(key, old.clone()),
                // The user has removed it since.
                _ => continue,
            };
            continue;
        };
        let is_table = |item: Option<&Item>| item.is_none_or(Item::is_table_like);
        let is_list = |item: Option<&Item>| {
            item.is_none_or(|item| item.is_array() || item.is_array_of_tables())
        };
        // Going into a table or a list keeps the comments that the user has added there.
        let is_empty = if let Some(table) = item
            .as_table_like_mut()
            .filter(|_| is_table(new) && is_table(old))
        {
            revert_table(
                table,
                new.and_then(Item::as_table_like),
                old.and_then(Item::as_table_like),
            )
            .map_err(|inner| format!("{key}.{inner}"))?;
            table.is_empty()
        } else if is_list(Some(item)) && is_list(new) && is_list(old) {
            revert_list(item, &elements(new), &elements(old)).map_err(|()| key.to_owned())?;
            elements(Some(item)).is_empty()
        } else if is_same(Some(item), new) {
            if let Some(old) = old {
                put(item, old);
            }
            true
        } else {
            return Err(key.to_owned());
        };
        if is_empty && old.is_none() {
            current.remove(key);
        }
    }
    Ok(())
}

fn put(item: &mut Item, old: &Item) {
    match old.clone().into_value() {
        Ok(value) if item.is_value() => document::replace(item, value),
        _ => *item = old.clone(),
    }
}

/// What stays the same when an element is edited: a requirement's package and marker, or a table's conditions.
fn identity(element: &Item) -> String {
    if let Some(line) = element.as_str() {
        let marker = line.split_once(';').map_or("", |(_, marker)| marker);
        return format!(
            "{};{}",
            normalise(name_in(line)),
            marker.replace([' ', '\'', '"'], "")
        );
    }
    let keys = [
        "name", "marker", "markers", "platform", "python", "extra", "group",
    ];
    keys.map(|key| element.get(key).and_then(Item::as_str).unwrap_or_default())
        .join(";")
}

fn revert_list(current: &mut Item, after: &[&Item], before: &[&Item]) -> Result<(), ()> {
    let lacks =
        |list: &[&Item], element: &Item| !list.iter().any(|own| is_same(Some(own), Some(element)));
    let mut gone: Vec<_> = before
        .iter()
        .copied()
        .filter(|old| lacks(after, old))
        .collect();
    for new in after.iter().filter(|new| lacks(before, new)) {
        let old = gone
            .iter()
            .position(|old| identity(old) == identity(new))
            .map(|place| gone.remove(place));
        let now = elements(Some(current));
        let Some(place) = now.iter().position(|own| is_same(Some(own), Some(new))) else {
            // The user has removed it, put it back already, or changed it.
            let is_changed =
                |own: &&Item| identity(own) == identity(new) && !is_same(Some(own), old);
            if now.iter().any(is_changed) {
                return Err(());
            }
            continue;
        };
        match (old, current.get_mut(place)) {
            (Some(old), Some(item)) => put(item, old),
            _ => drop(document::remove_from_list(current, place)),
        }
    }
    for old in gone {
        if !lacks(&elements(Some(current)), old) {
            continue;
        }
        if let (Some(list), Ok(value)) = (current.as_array_mut(), old.clone().into_value()) {
            document::push(list, value);
        } else if let (Some(list), Ok(table)) =
            (current.as_array_of_tables_mut(), old.clone().into_table())
        {
            list.push(table);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_table_that_the_user_has_come_to_use_stays() {
        let before = "[project]\ndependencies = [\"ops\"]\n";
        let after = "[project]\ndependencies = [\"ops==2\"]\n\n[tool.uv]\nconstraint-dependencies = [\"dnn==2\"]\n";
        let current = format!("{after}package = false # mine\n");
        assert_eq!(
            taken_back(&current, after, before).unwrap(),
            format!("{before}\n[tool.uv]\npackage = false # mine\n")
        );
        assert_eq!(
            taken_back(&after.replace("ops==2", "ops==1"), after, before).unwrap_err(),
            "project.dependencies"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Each package is the user's from the start, pinned by the fix, added by the fix, or added later.
        #[test]
        fn the_user_s_entries_and_comments_stay(kinds in prop::collection::vec(0..4u8, 1..7), has_comma: bool) {
            let file = |has_fix: bool, is_later: bool| {
                let mut lines = Vec::new();
                for (place, kind) in kinds.iter().enumerate() {
                    match kind {
                        1 if has_fix => lines.push((format!("p{place}==2"), format!(" # c{place}"))),
                        0 | 1 => lines.push((format!("p{place}>=1"), format!(" # c{place}"))),
                        2 if has_fix => lines.push((format!("p{place}==2"), String::new())),
                        3 if is_later => lines.push((format!("p{place}"), format!(" # c{place}"))),
                        _ => {}
                    }
                }
                let mut text = "[project]\ndependencies = [\n".to_owned();
                for (place, (need, comment)) in lines.iter().enumerate() {
                    let comma = if has_comma || place + 1 < lines.len() { "," } else { "" };
                    text += &format!("  \"{need}\"{comma}{comment}\n");
                }
                text + "]\n"
            };
            let merged = taken_back(&file(true, true), &file(true, false), &file(false, false)).unwrap();
            prop_assert_eq!(merged.replace(',', ""), file(false, true).replace(',', ""));
            prop_assert!(document::parse(&merged).is_ok());
        }
    }
}
