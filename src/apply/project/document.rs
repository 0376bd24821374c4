//! Small edits to a TOML file that keep its layout and its comments.

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

/// One step of the way to an item: a key, or a place in a list.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    Place(usize),
}

pub(super) fn steps(keys: &[&str]) -> Vec<Step> {
    keys.iter()
        .map(|key| Step::Key((*key).to_owned()))
        .collect()
}

pub(super) fn parse(text: &str) -> Result<DocumentMut, String> {
    // The parser's full message quotes the line, which may hold a password.
    text.parse()
        .map_err(|error: toml_edit::TomlError| error.message().to_owned())
}

/// The document as text, with the line ends and the byte-order mark of `original`.
pub(super) fn text_like(document: &DocumentMut, original: &str) -> String {
    let mut text = document.to_string();
    if original.contains("\r\n") {
        text = text.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    if original.starts_with('\u{feff}') && !text.starts_with('\u{feff}') {
        text.insert(0, '\u{feff}');
    }
    text
}

pub(super) fn item<'d>(document: &'d mut DocumentMut, path: &[Step]) -> Option<&'d mut Item> {
    let mut item = document.as_item_mut();
    for step in path {
        item = match step {
            Step::Key(key) => item.as_table_like_mut()?.get_mut(key)?,
            Step::Place(place) => item.get_mut(*place)?,
        };
    }
    Some(item)
}

/// Puts a value in an item's place, between the same comments.
pub(super) fn replace(item: &mut Item, mut value: Value) {
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(value);
}

/// Sets a key of a table of either kind.
pub(super) fn set(table: &mut Item, key: &str, value: Value) {
    let Some(own) = table.as_table_like_mut() else {
        return;
    };
    match own.get_mut(key) {
        Some(item) => replace(item, value),
        None => {
            own.insert(key, Item::Value(value));
            if let Some(inline) = table.as_inline_table_mut() {
                inline.fmt();
            }
        }
    }
}

/// The table at `keys`, which is made if it is not there. Within an inline table, a new one is inline too.
pub(super) fn table<'d>(
    document: &'d mut DocumentMut,
    keys: &[&str],
) -> Result<&'d mut Item, String> {
    let mut item = document.as_item_mut();
    for key in keys {
        let new = if item.is_inline_table() {
            Item::Value(InlineTable::new().into())
        } else {
            let mut table = Table::new();
            table.set_implicit(true);
            Item::Table(table)
        };
        let own: &mut dyn TableLike = item
            .as_table_like_mut()
            .ok_or(format!("{key} is not in a table"))?;
        item = own.entry(key).or_insert(new);
    }
    if item.is_table_like() {
        Ok(item)
    } else {
        Err(format!("{} is not a table", keys.join(".")))
    }
}

/// Adds a value to the list at `key`, in the layout of its last one.
pub(super) fn append(table: &mut Item, key: &str, value: Value) -> Result<(), String> {
    if table.get(key).is_none() {
        set(table, key, Array::new().into());
    }
    let list = table
        .get_mut(key)
        .and_then(Item::as_array_mut)
        .ok_or(format!("{key} is not a list"))?;
    push(list, value);
    Ok(())
}

pub(super) fn push(list: &mut Array, value: Value) {
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str())
            .unwrap_or_default()
            .to_owned()
    };
    let count = list.len();
    let has_comma = list.trailing_comma();
    let mut after = text(Some(list.trailing()));
    let Some(last) = count.checked_sub(1).and_then(|place| list.get_mut(place)) else {
        return list.push(value);
    };
    let before = text(last.decor().prefix());
    let Some((_, indent)) = before.rsplit_once('\n') else {
        return list.push_formatted(value.decorated(" ", ""));
    };
    // A comment at the end of the last line stays on that line.
    if !has_comma {
        after = text(last.decor().suffix()) + &after;
        last.decor_mut().set_suffix("");
    }
    let (comment, closing) = after.split_at(after.rfind('\n').unwrap_or(0));
    list.push_formatted(
        value.decorated(format!("{}\n{indent}", comment.trim_end_matches('\r')), ""),
    );
    list.set_trailing(closing);
}

/// A list with one table on each line.
pub(super) fn list_of(tables: impl IntoIterator<Item = InlineTable>) -> Array {
    let mut list = Array::new();
    for mut table in tables {
        table.fmt();
        list.push_formatted(Value::from(table).decorated("\n    ", ""));
    }
    list.set_trailing_comma(true);
    list.set_trailing("\n");
    list
}

/// Adds a table to the list of tables at `key`, of whichever kind that is.
pub(super) fn append_table(table: &mut Item, key: &str, new: InlineTable) -> Result<(), String> {
    if table.is_inline_table() || table.get(key).is_some_and(Item::is_array) {
        return append(table, key, new.into());
    }
    let own = table
        .as_table_like_mut()
        .ok_or(format!("{key} is not in a table"))?;
    let list = own
        .entry(key)
        .or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    list.as_array_of_tables_mut()
        .ok_or(format!("{key} is not a list of tables"))?
        .push(new.into_table());
    Ok(())
}

/// Removes an item. A list that loses its last item goes too.
pub(super) fn remove(document: &mut DocumentMut, path: &[Step]) {
    let Some((last, above)) = path.split_last() else {
        return;
    };
    let Some(parent) = item(document, above) else {
        return;
    };
    match last {
        Step::Key(key) => {
            parent.as_table_like_mut().map(|table| table.remove(key));
        }
        Step::Place(place) => {
            if remove_from_list(parent, *place) == 0 {
                remove(document, above);
            }
        }
    }
}

/// Returns how many items are left. The comments of the others stay where they are.
pub(super) fn remove_from_list(item: &mut Item, place: usize) -> usize {
    if let Some(tables) = item.as_array_of_tables_mut() {
        tables.remove(place);
        return tables.len();
    }
    let Some(list) = item.as_array_mut() else {
        return 0;
    };
    let removed = list.remove(place);
    let raw = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str())
            .unwrap_or_default()
            .to_owned()
    };
    // What stands before an item holds the comment of the line above it.
    let before = raw(removed.decor().prefix());
    let above = &before[..before.rfind('\n').unwrap_or(0)];
    match list.get_mut(place) {
        Some(next) => {
            let own = raw(next.decor().prefix());
            next.decor_mut().set_prefix(if own.contains('\n') {
                format!("{above}{own}")
            } else {
                before.clone()
            });
        }
        None => {
            let closing = raw(removed.decor().suffix()) + &raw(Some(list.trailing()));
            let closing = if above.contains('#') && !closing.contains('\n') {
                "\n".to_owned()
            } else {
                closing
            };
            list.set_trailing(format!("{above}{closing}"));
        }
    }
    list.len()
}
