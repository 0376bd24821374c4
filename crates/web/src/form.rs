//! The page's fields, read as people type them.

use kernelfit::{Error, Gpu, Machine, Options, Platform, Release};

/// A field that cannot be read.
pub struct Mistake {
    pub field: &'static str,
    pub message: String,
}

pub struct Form {
    pub machine: Machine,
    pub options: Options,
    /// The platform of the browser that the link was made in.
    pub browser: Option<Platform>,
    pub packages: Vec<String>,
}

impl Mistake {
    pub fn of(field: &'static str, error: &Error) -> Self {
        // The page has a field for one GPU, where the command line has a flag.
        let message = match error.hint() {
            Some(hint) if hint.contains("--gpu T4") => format!("{error}: give one GPU at a time"),
            Some(hint) => format!("{error}: {}", hint.replace("--gpu ", "")),
            None => error.to_string(),
        };
        Self { field, message }
    }
}

fn optional<T>(
    field: &'static str,
    text: &str,
    read: impl Fn(&str) -> Result<T, Error>,
    mistakes: &mut Vec<Mistake>,
) -> Option<T> {
    if text.is_empty() {
        return None;
    }
    read(text)
        .map_err(|error| mistakes.push(Mistake::of(field, &error)))
        .ok()
}

impl Form {
    /// `lines` has the GPU, the driver, the Python, the platform, the browser's platform and the packages.
    pub fn read(lines: &str) -> Result<Self, Vec<Mistake>> {
        let mut lines = lines.lines();
        let [gpu, driver, python, platform, browser, packages] =
            std::array::from_fn(|_| lines.next().unwrap_or_default().trim());
        let mut mistakes = Vec::new();
        let gpu = optional("GPU", gpu, Gpu::named, &mut mistakes);
        let driver = optional("Driver", driver, str::parse, &mut mistakes);
        let mut options = Options::default();
        options.offline = true;
        options.python = optional("Python", python, Release::of_python, &mut mistakes);
        options.platform = optional("Platform", platform, str::parse, &mut mistakes);
        let packages = requirements(packages);
        mistakes.extend(
            packages
                .iter()
                .filter_map(|requirement| unknown(requirement)),
        );
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        Ok(Self {
            machine: Machine::new(Vec::from_iter(gpu), driver),
            options,
            browser: browser.parse().ok(),
            packages,
        })
    }
}

/// Splits `pip install torch >= 2, <3, jax[a, b]` into `torch>=2,<3` and `jax[a,b]`.
fn requirements(text: &str) -> Vec<String> {
    let text = text
        .to_lowercase()
        .replace(['"', '\''], "")
        .replace(',', " , ");
    let mut all: Vec<String> = Vec::new();
    let mut follows_a_comma = false;
    for word in text.split_whitespace() {
        let is_a_bound = word.starts_with(['<', '>', '=', '!', '~']);
        match all.last_mut() {
            _ if ["pip", "pip3", "install", "and", ","].contains(&word) => {}
            Some(last) if is_a_bound || last.matches('[').count() > last.matches(']').count() => {
                if follows_a_comma {
                    last.push(',');
                }
                *last += word;
            }
            Some(last) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                if last.ends_with(['<', '>', '=']) {
                    *last += word;
                } else {
                    // "torch 2.8" is any 2.8.x.
                    *last += &format!(
                        "=={word}{}",
                        if word.matches('.').count() < 2 {
                            ".*"
                        } else {
                            ""
                        }
                    );
                }
            }
            _ => all.push(word.to_owned()),
        }
        follows_a_comma = word == ",";
    }
    all
}

fn unknown(requirement: &str) -> Option<Mistake> {
    let name = requirement
        .split(['<', '>', '=', '!', '~', '['])
        .next()?
        .replace('_', "-");
    let known = kernelfit::package_names();
    if known.contains(&name.as_str()) || name == "pytorch" {
        return None;
    }
    let near = known
        .iter()
        .find(|own| strsim::damerau_levenshtein(own, &name) == 1);
    let way_on = match near {
        Some(near) => format!("Did you mean {near}?"),
        None => format!("On your machine, `kernelfit resolve {name}` looks it up."),
    };
    Some(Mistake {
        field: "Packages",
        message: format!("this page does not know {name}. {way_on}"),
    })
}
