//! nvcc's flags: `-gencode`, `-arch` and `-code`, in every spelling.

use std::ops::Range;

use kernelfit_fatbin::ImageKind;
use regex::bytes::Captures;

use super::{Item, both};
use crate::make::lint::text::Text;
use crate::model::inventory::Image;

/// What stands between a flag and its value, in a command line or in Python's strings.
const GLUE: &str = r#"(=|;|["'],\s*["']|["']\)\s*[\w.]+\(["']|[\s\\]+)"#;
const CODE: &str = concat!(
    r#"(\[[\w, ]+\]|\\"[\w,]+\\"|"[\w,]+"|\\?'[\w,]+\\?'"#,
    r"|(?:sm|compute|lto)_\d+[af]?(?:,(?:sm|compute|lto)_\d+[af]?)*\b)"
);
pattern!(
    GENCODE,
    r"(?:--?gencode|--generate-code)",
    GLUE,
    r#"(["']?)arch=(compute_\d+[af]?), ?code="#,
    CODE
);
pattern!(
    ARCH,
    r"(?:\B--?arch|--gpu-architecture)",
    GLUE,
    r#"(["']?)((?:sm|compute)_\d+[af]?|native|all-major|all)\b"#
);
pattern!(CODE_FLAG, r"(?:\B--?code|--gpu-code)", GLUE, CODE);
pattern!(BARE_GENCODE, r"\barch=(compute_\d+[af]?), ?code=", CODE);

fn images_in(names: &str) -> Vec<Image> {
    names
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter_map(|name| name.parse().ok())
        .collect()
}

/// Every flag of the file, in order. One flag may span two of Python's statements.
pub(super) fn all(text: &Text) -> Vec<Item> {
    let mask = text.mask.as_bytes();
    let group = |captures: &Captures, index| {
        captures
            .get(index)
            .map_or("", |found| &text.mask[found.range()])
    };
    let item = |span: Range<usize>, quote: &str, virtual_arch: &str, images: Vec<Image>| {
        let closes = !quote.is_empty() && text.mask[span.end..].starts_with(quote);
        let needs = images
            .iter()
            .copied()
            .chain(images_in(virtual_arch))
            .map(Image::cc)
            .collect();
        let is_inverted = images_in(virtual_arch)
            .iter()
            .any(|from| images.iter().any(|to| to.cc() < from.cc()));
        Item {
            span: span.start..span.end + usize::from(closes),
            images,
            needs,
            is_inverted,
            guarded: false,
            is_optional: false,
            is_part: false,
            statement: 0..0,
            glue: None,
            is_whole: true,
        }
    };
    let whole = |captures: &Captures| captures.get(0).map_or(0..0, |found| found.range());
    let mut items: Vec<_> = GENCODE
        .captures_iter(mask)
        .map(|found| Item {
            glue: found.get(1).map(|glue| glue.range()),
            ..item(
                whole(&found),
                group(&found, 2),
                group(&found, 3),
                images_in(group(&found, 4)),
            )
        })
        .collect();
    for found in BARE_GENCODE.captures_iter(mask) {
        if items
            .binary_search_by(|item| item.span.start.cmp(&whole(&found).start))
            .is_err_and(|next| next == 0 || items[next - 1].span.end <= whole(&found).start)
        {
            let place = items.partition_point(|item| item.span.start < whole(&found).start);
            items.insert(
                place,
                Item {
                    is_whole: false,
                    ..item(
                        whole(&found),
                        "",
                        group(&found, 1),
                        images_in(group(&found, 2)),
                    )
                },
            );
        }
    }
    for found in ARCH.captures_iter(mask) {
        let span = whole(&found);
        let name = group(&found, 3);
        let named = images_in(name)
            .first()
            .map(|image| both(image.arch, image.kind == ImageKind::Cubin, true))
            .unwrap_or_default();
        // With -code beside it, -arch only names the virtual architecture.
        let line = text.line(span.start);
        let reach = line.start..line.end.max(span.end + 80).min(mask.len());
        let is_next = |code: &Range<usize>| {
            code.start > span.end
                && text.mask[span.end..code.start]
                    .chars()
                    .all(|c| " \t\r\n\\\"',".contains(c))
        };
        let mut codes = CODE_FLAG
            .captures_iter(&mask[reach.clone()])
            .map(|code| (whole(&code), images_in(&String::from_utf8_lossy(&code[2]))));
        let beside = codes.find_map(|(code, images)| {
            let code = code.start + reach.start..code.end + reach.start;
            (is_next(&code) || code.end <= line.end).then_some((code, images))
        });
        items.push(match beside {
            Some((code, images)) if is_next(&code) => item(span.start..code.end, "", name, images),
            Some((_, images)) => Item {
                is_whole: false,
                ..item(span, group(&found, 2), name, images)
            },
            None => item(span, group(&found, 2), name, named),
        });
    }
    items.sort_by_key(|item| std::cmp::Reverse(item.span.start));
    items
}
