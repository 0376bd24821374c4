//! Which proxy serves an address, as pip decides it. The HTTP client's own choice ignores the scheme.

use std::net::Ipv4Addr;

use url::Url;

use crate::files::variable;

/// `setting` is pip's `proxy`, which holds for every address.
pub(super) fn choose(url: &Url, setting: Option<&str>) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_ascii_uppercase()));
    let from_variables = || {
        let proxy =
            either_case(&format!("{}_proxy", url.scheme())).or_else(|| either_case("all_proxy"));
        proxy.filter(|_| !either_case("no_proxy").is_some_and(|list| is_exempt(url, &list)))
    };
    setting.map(str::to_owned).or_else(from_variables)
}

fn is_exempt(url: &Url, list: &str) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let in_network = |entry: &str| {
        let (network, bits) = entry.split_once('/')?;
        let different =
            network.parse::<Ipv4Addr>().ok()?.to_bits() ^ host.parse::<Ipv4Addr>().ok()?.to_bits();
        Some(different.leading_zeros() >= bits.parse().ok()?)
    };
    let names = [
        host.to_owned(),
        format!("{host}:{}", url.port_or_known_default().unwrap_or_default()),
    ];
    list.to_ascii_lowercase()
        .split(',')
        .map(str::trim)
        .any(|entry| {
            let domain = format!(".{}", entry.trim_start_matches(['*', '.']));
            entry == "*"
                || in_network(entry) == Some(true)
                || names
                    .iter()
                    .any(|name| format!(".{name}").ends_with(&domain))
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_takes_domains_ports_and_networks() {
        let list = "Corp.example, 10.1.0.0/16 ,.lab.test,box:8080,";
        for (host, exempt) in [
            ("corp.example", true),
            ("a.corp.example", true),
            ("acorp.example", false),
            ("10.1.2.3", true),
            ("10.2.2.3", false),
            ("x.lab.test", true),
            ("box:8080", true),
            ("box", false),
        ] {
            assert_eq!(
                super::is_exempt(&format!("http://{host}/").parse().unwrap(), list),
                exempt,
                "{host}"
            );
        }
    }
}
