//! The page's two calls: the script writes a request into `buffer`, and `answer` leaves the reply there.
//!
//! A request's first line is its verb:
//!
//! - `read` takes a pasted text, and replies with its facts for the address.
//! - `follow` takes such facts in place of a text.
//! - `show` takes the form's other fields, and replies with HTML.
//! - `packages` replies with the names that the page knows.

mod form;
mod html;

use std::cell::RefCell;

use kernelfit::{Error, Reading, ResolveRequest};

use self::form::{Form, Mistake};

thread_local! {
    /// The request on the way in, and the reply on the way out.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    /// What the text or the link says. A long log is read once, however often the other fields change.
    static READING: RefCell<Option<Result<Reading, Error>>> = const { RefCell::new(None) };
}

/// Makes room for `len` bytes and returns their address. After `answer`, that is where the reply lies.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(len: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(len, 0);
        buffer.as_mut_ptr()
    })
}

/// Returns the reply's length.
#[unsafe(no_mangle)]
pub extern "C" fn answer() -> usize {
    BUFFER.with_borrow_mut(|buffer| {
        *buffer = reply(&String::from_utf8_lossy(buffer)).into_bytes();
        buffer.len()
    })
}

fn reply(request: &str) -> String {
    let (verb, body) = request.split_once('\n').unwrap_or((request, ""));
    let reading = match verb {
        "packages" => return kernelfit::package_names().join(" "),
        "show" => return READING.with_borrow(|reading| page(body, reading.as_ref())),
        _ if body.trim().is_empty() => None,
        "read" => Some(Reading::of(body.as_bytes())),
        _ => Some(Reading::of_link(body)),
    };
    let link = match &reading {
        Some(Ok(reading)) => reading.to_link(),
        _ => String::new(),
    };
    READING.set(reading);
    link
}

fn page(fields: &str, reading: Option<&Result<Reading, Error>>) -> String {
    let Form {
        mut machine,
        mut options,
        browser,
        packages,
    } = match Form::read(fields) {
        Ok(form) => form,
        Err(mistakes) => return html::mistakes(&mistakes),
    };
    let mut page = String::new();
    match reading {
        Some(Err(error)) => return html::mistakes(&[Mistake::of("Error message", error)]),
        Some(Ok(reading)) => {
            let explanation = reading.explain(Some(&machine), &options, browser);
            page += &html::explanation(&explanation);
            // The diagnosis has its own plan, and a second one for other packages could conflict with it.
            if packages.is_empty() {
                return page;
            }
            machine = explanation.first.machine;
            options.python = explanation.first.python;
            options.platform = Some(explanation.first.platform);
        }
        None => {
            options.platform = options
                .platform
                .or(kernelfit::platform_of(&machine.gpus))
                .or(browser)
        }
    }
    if !machine.gpus.is_empty() {
        let mut request = ResolveRequest::default();
        request.all = true;
        page += &match kernelfit::resolve(&packages, &[machine], &options, &request) {
            Ok(resolution) => html::resolution(&resolution),
            Err(error) => html::mistakes(&[Mistake::of("Packages", &error)]),
        };
    } else if !packages.is_empty() {
        let message = "name your card, to see which releases run on it".to_owned();
        page += &html::mistakes(&[Mistake {
            field: "GPU",
            message,
        }]);
    }
    page
}
