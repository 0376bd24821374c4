//! Addresses as they may be printed and stored.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use url::Url;

/// Stands for a secret.
const HIDDEN: &str = "***";

/// The address of a file or page without user, password, query, fragment and any token in its path.
pub(crate) fn shown(url: &Url) -> String {
    let mut folders = private_folders(url);
    // The last part names the file or the project.
    let last = folders.pop().unwrap_or_default();
    let project = last.split('-').next().unwrap_or_default();
    let mut tokens = tokens_among(&folders);
    tokens.retain(|token| *token != project);
    without(url, &tokens)
}

/// The same for the address of an index, whose last folder may be a token too.
pub(crate) fn shown_index(url: &Url) -> String {
    without(url, &tokens_among(&private_folders(url)))
}

/// Whether [`shown_index`] has left out something that the server needs.
pub(crate) fn has_secret(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some() || has_token(url)
}

/// Whether an index's address holds a secret other than a user and a password.
pub(crate) fn has_token(url: &Url) -> bool {
    url.query().is_some() || !tokens_among(&private_folders(url)).is_empty()
}

/// Whether two addresses name the same index, whatever their credentials.
pub(crate) fn is_same_index(first: &Url, second: &Url) -> bool {
    let place = |url: &Url| {
        // Parsing takes out the `..` that a path may have.
        let url = Url::parse(url.as_str()).unwrap_or_else(|_| url.clone());
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        (
            url.host_str().map(str::to_owned),
            url.port(),
            path.trim_end_matches('/').to_owned(),
        )
    };
    place(first) == place(second)
}

/// `text` with the secrets taken out of every address in it. Addresses without one stay as they are.
pub(crate) fn without_secrets(text: &str) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u:[A-Za-z+]+)://[^ \t\r\n"`<>]*[^ \t\r\n"'`<>),;.\]}]"#)
            .expect("the pattern is constant")
    });
    if !text.contains("://") {
        return text.to_owned();
    }
    let replace = |found: &Captures| match Url::parse(&found[0]) {
        Ok(url) if url.path().contains('@') && url.port().is_some() => unreadable(&found[0]),
        Ok(url) if !has_secret(&url) => found[0].to_owned(),
        Ok(url) if url.path().ends_with(".whl") => shown(&url),
        Ok(url) => shown_index(&url),
        Err(_) => unreadable(&found[0]),
    };
    ADDRESS.replace_all(text, replace).into_owned()
}

/// What does not parse cannot be split reliably, so everything up to the last @ is withheld.
fn unreadable(address: &str) -> String {
    match address.rsplit_once('@') {
        Some((_, rest)) => format!("{HIDDEN}@{}", rest.split('?').next().unwrap_or_default()),
        None => address.to_owned(),
    }
}

fn without(url: &Url, tokens: &[&str]) -> String {
    let mut plain = url.clone();
    let _ = plain.set_username("");
    let _ = plain.set_password(None);
    plain.set_query(None);
    plain.set_fragment(None);
    if !tokens.is_empty() {
        let hide = |folder| {
            if tokens.contains(&folder) {
                HIDDEN
            } else {
                folder
            }
        };
        plain.set_path(
            &url.path()
                .split('/')
                .map(hide)
                .collect::<Vec<_>>()
                .join("/"),
        );
    }
    percent_decode_str(plain.as_str())
        .decode_utf8_lossy()
        .into_owned()
}

fn folders_of(url: &Url) -> Vec<&str> {
    if url.scheme() == "file" {
        return Vec::new();
    }
    url.path()
        .split('/')
        .filter(|part| !part.is_empty())
        .collect()
}

/// The folders of an address that could be secret. On these hosts they name owners and repositories.
fn private_folders(url: &Url) -> Vec<&str> {
    let is_a_forge = url
        .host_str()
        .is_some_and(|host| ["github.com", "huggingface.co"].contains(&host));
    if is_a_forge {
        Vec::new()
    } else {
        folders_of(url)
    }
}

/// The folders that may be tokens. Some indexes put one before the project's name.
fn tokens_among<'u>(folders: &[&'u str]) -> Vec<&'u str> {
    let mut tokens = Vec::new();
    let mut previous = "";
    for &folder in folders {
        // What follows this folder is a file's hash.
        if folder == "packages" {
            break;
        }
        if ["t", "token"].contains(&previous) || looks_like_a_token(folder) {
            tokens.push(folder);
        }
        previous = folder;
    }
    tokens
}

/// A long word is hidden even if it may be a name: that costs less than a token on the screen.
fn looks_like_a_token(folder: &str) -> bool {
    const USUAL_WORDS: [&str; 3] = ["repositories", "distribution", "distributions"];
    let has_digit = |word: &str| word.contains(|c: char| c.is_ascii_digit());
    let has_both_cases =
        |word: &str| word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric());
    let is_random = |word: &str| {
        is_word(word)
            && has_digit(word)
            && (word.len() >= 12 || word.len() >= 8 && has_both_cases(word))
    };
    folder.split(['-', '_']).any(is_random)
        || folder.len() >= 12 && is_word(folder) && !USUAL_WORDS.contains(&folder)
        || folder.len() >= 16 && has_both_cases(folder) && !folder.contains('.')
}

/// For the cache: a link of the page at `url`, with a number in place of each folder of that page. No guess is
/// needed at which of them is a token.
pub(crate) fn masked(link: &str, url: &Url) -> String {
    let folders = folders_of(url);
    let mask = |part: &str| match folders.iter().position(|folder| *folder == part) {
        Some(place) => format!("{HIDDEN}{place}"),
        None => part.to_owned(),
    };
    link.split('/').map(mask).collect::<Vec<_>>().join("/")
}

/// The reverse of [`masked`].
pub(crate) fn unmasked(link: &str, url: &Url) -> String {
    let folders = folders_of(url);
    let folder_for = |part: &str| {
        folders
            .get(part.strip_prefix(HIDDEN)?.parse::<usize>().ok()?)
            .copied()
    };
    link.split('/')
        .map(|part| folder_for(part).unwrap_or(part))
        .collect::<Vec<_>>()
        .join("/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_and_hashes_are_no_tokens() {
        for text in [
            "https://a.example/simple/nvidia-cuda-runtime-cu12/x.whl",
            "https://a.example/packages/ab/0123456789abcdef0123/x.whl",
        ] {
            assert_eq!(shown(&text.parse().unwrap()), text);
        }
    }

    #[test]
    fn only_secrets_are_taken_out_of_text() {
        for (text, expected) in [
            (
                r#"url = "https://me:pw@a.example/simple""#,
                r#"url = "https://a.example/simple""#,
            ),
            (
                "a @ git+https://me:pw@a.example/a@v1 ; os_name",
                "a @ git+https://a.example/a@v1 ; os_name",
            ),
            ("(`http://me:1/pw@a.example/x`).", "(`***@a.example/x`)."),
            (
                "see https://a.example/x#y, or not",
                "see https://a.example/x#y, or not",
            ),
        ] {
            assert_eq!(without_secrets(text), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_token_is_hidden(token in "[a-z]{12,20}|[a-zA-Z0-9]{12,40}") {
            let index: Url = format!("https://a.example/{token}").parse().unwrap();
            let page: Url = format!("{index}/simple/ops/").parse().unwrap();
            for text in [shown(&page), shown_index(&index), without_secrets(&format!("'{index}'"))] {
                prop_assert!(!text.contains(&token), "{}", text);
            }
        }

        #[test]
        fn any_folder_is_masked_and_can_be_put_back(token in "[A-Z0-9]{3,40}") {
            let page: Url = format!("https://a.example/{token}/simple/ops/").parse().unwrap();
            let link = format!("https://a.example/{token}/files/ops.whl");
            prop_assert!(!masked(&link, &page).contains(&token));
            prop_assert_eq!(unmasked(&masked(&link, &page), &page), link);
        }

        #[test]
        fn a_password_never_stays_in_text(password in "[A-Z][a-z0-9!$&*+=/:@'-]{0,12}Z") {
            let text = without_secrets(&format!("url = \"https://me:{password}@a.example/simple\""));
            prop_assert!(!text.contains(&password), "{}", text);
        }
    }
}
