//! A package index on the loopback interface, with faults to order.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use sha2::{Digest, Sha256};

use super::Package;

#[derive(Default)]
pub struct State {
    pub files: HashMap<String, Vec<u8>>,
    pub ignores_ranges: bool,
    /// The Authorization header that it demands.
    pub credentials: Option<String>,
    /// How many of the next requests get status 503.
    pub refusals: usize,
    /// How many of the next large replies break off half way.
    pub cuts: usize,
    /// The address that it sends every request on to.
    pub moved_to: Option<String>,
    pub wheel_bytes_sent: usize,
}

pub struct Server {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = server.state.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(answer(stream, &state)))
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a wheel and lists it as PEP 503 asks, under `/INDEX/PROJECT/`.
    pub fn publish(&self, index: &str, package: &Package, tags: &str, attributes: &str) {
        let (name, bytes) = (package.wheel_name(tags), package.wheel());
        let digest: String = Sha256::digest(&bytes)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let link = format!(
            "<a href=\"../{}#sha256={digest}\" {attributes}>{name}</a><br/>\n",
            name.replace('+', "%2B")
        );
        let mut state = self.state();
        state
            .files
            .entry(format!("/{index}/{}/", package.name))
            .or_default()
            .extend(link.bytes());
        state.files.insert(format!("/{index}/{name}"), bytes);
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |name: &str| {
        lines
            .iter()
            .find_map(|line| {
                line.split_once(": ")
                    .filter(|(key, _)| key.eq_ignore_ascii_case(name))
            })
            .map(|(_, value)| value)
    };
    let path = lines
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default()
        .replace("%2B", "+");
    let state = &mut *state.lock().unwrap();
    let take = |count: &mut usize| std::mem::replace(count, count.saturating_sub(1)) > 0;
    let range = header("range")
        .filter(|_| !state.ignores_ranges)
        .and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));

    let (status, extra, body) = match (state.files.get(&path), range) {
        _ if take(&mut state.refusals) => (503, String::new(), &[][..]),
        _ if state
            .credentials
            .as_deref()
            .is_some_and(|wanted| header("authorization") != Some(wanted)) =>
        {
            (401, String::new(), &[][..])
        }
        _ if let Some(address) = &state.moved_to => {
            (302, format!("Location: {address}{path}\r\n"), &[][..])
        }
        (None, _) => (404, String::new(), &[][..]),
        (Some(file), None) => (200, String::new(), &file[..]),
        (Some(file), Some((first, last))) => {
            let extra = format!("Content-Range: bytes {first}-{last}/{}\r\n", file.len());
            (
                206,
                extra,
                &file[first.parse().unwrap()..=last.parse().unwrap()],
            )
        }
    };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nConnection: close\r\n{extra}Content-Length: {}\r\n\r\n",
        body.len()
    )?;
    let body = if body.len() > 2000 && take(&mut state.cuts) {
        &body[..body.len() / 2]
    } else {
        body
    };
    state.wheel_bytes_sent += if path.ends_with(".whl") {
        body.len()
    } else {
        0
    };
    stream.write_all(body)
}
