//! Answers as HTML. Text enters it through `tag` alone, which escapes it.

use kernelfit::{Channel, Diagnosis, Error, Explanation, Resolution};

/// `open` is an element's name with any attributes.
fn wrap(open: &str, html: impl IntoIterator<Item = String>) -> String {
    format!("<{open}>{}</{}>", html.into_iter().collect::<String>(), open.split(' ').next().unwrap_or(open))
}

fn tag(open: &str, text: impl ToString) -> String {
    wrap(open, [html_escape::encode_safe(&text.to_string()).into_owned()])
}

pub fn error(error: &Error) -> String {
    tag("p class=no", error) + &error.hint().map(|hint| tag("p", hint)).unwrap_or_default()
}

pub fn explanation(explanation: &Explanation) -> String {
    [&explanation.first].into_iter().chain(&explanation.others).map(diagnosis).collect()
}

fn diagnosis(diagnosis: &Diagnosis) -> String {
    let gpus: Vec<_> = diagnosis.gpus.iter().map(ToString::to_string).collect();
    let heading = tag(
        "h2",
        if gpus.is_empty() { "Diagnosis".to_owned() } else { format!("Diagnosis for {}", gpus.join(", ")) },
    );
    let findings = diagnosis.findings.iter().map(|finding| {
        let fixes = finding.fixes.iter().map(|fix| {
            wrap(
                "li",
                [tag("span", &fix.summary)]
                    .into_iter()
                    .chain(fix.command.iter().map(|command| tag("pre", command))),
            )
        });
        wrap("p", [tag("strong", format!("{}: ", finding.label())), tag("span", &finding.message)])
            + &wrap("ol", fixes)
    });
    let facts = diagnosis
        .facts
        .iter()
        .map(|clue| tag("li", format!("Line {}: {} (“{}”)", clue.line, clue.fact, clue.quote)));
    let evidence = wrap("details", [tag("summary", "What the text says"), wrap("ul", facts)]);
    wrap("section", [heading].into_iter().chain(findings).chain([evidence]))
}

pub fn resolution(resolution: &Resolution) -> String {
    let mut parts = vec![tag("h2", format!("PyTorch on {}", resolution.gpus[0]))];
    parts.push(match &resolution.choice {
        Some(choice) => {
            tag("p", format!("The newest official build is {choice}:")) + &tag("pre", &choice.command)
        }
        None => tag("p class=no", "No official build fits."),
    });
    let limits = resolution
        .limits
        .iter()
        .map(|limit| &limit.message)
        .chain(&resolution.notes)
        .map(|message| tag("li", message));
    let elsewhere = resolution.elsewhere.iter().map(|choice| {
        wrap("li", [tag("span", format!("{choice}, {}:", choice.channel)), tag("pre", &choice.command)])
    });
    let from_source = resolution.from_source.iter().map(|build| tag("li", format!("Build {build}.")));
    parts.push(wrap("ul", limits.chain(elsewhere).chain(from_source)));

    let wheels: Vec<_> = resolution
        .builds
        .iter()
        .flatten()
        .filter(|build| [Channel::Default, Channel::Pytorch].contains(&build.channel))
        .collect();
    let rows = wheels.chunk_by(|a, b| a.version == b.version).map(|release| {
        let plain = release.iter().find(|build| build.channel == Channel::Default);
        let others =
            release.iter().rev().filter(|build| plain.is_none_or(|plain| plain.variant != build.variant));
        let badge = |build: &&kernelfit::BuildVerdict| {
            tag(
                if build.verdict.runs() { "span class=yes" } else { "span class=no" },
                format!("{} {}", build.variant, build.verdict),
            )
        };
        wrap(
            "tr",
            [tag("th", &release[0].version), wrap("td", plain.map(badge)), wrap("td", others.map(badge))],
        )
    });
    let heading = wrap("tr", ["torch", "Plain pip install", "Other variants"].map(|title| tag("th", title)));
    parts.push(wrap("table", [heading].into_iter().chain(rows)));
    wrap("section", parts)
}
