//! The page's two calls: the script writes the form's fields into `buffer`, and `answer` returns HTML.

mod html;

use std::cell::RefCell;

use kernelfit::{Error, Gpu, Machine, Options, Release, ResolveRequest};

thread_local! {
    /// The fields on the way in, and the HTML on the way out.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Makes room for `len` bytes and returns their address. After `answer`, that is where the HTML lies.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(len: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(len, 0);
        buffer.as_mut_ptr()
    })
}

/// Reads the GPU, driver, Python, platform and packages, one to a line, and then the pasted text. Returns the HTML's
/// length.
#[unsafe(no_mangle)]
pub extern "C" fn answer() -> usize {
    BUFFER.with_borrow_mut(|buffer| {
        *buffer = page(&String::from_utf8_lossy(buffer))
            .unwrap_or_else(|error| html::error(&error))
            .into_bytes();
        buffer.len()
    })
}

fn optional<T>(field: &str, read: impl Fn(&str) -> Result<T, Error>) -> Result<Option<T>, Error> {
    (!field.is_empty()).then(|| read(field)).transpose()
}

fn page(form: &str) -> Result<String, Error> {
    let mut fields = form.splitn(6, '\n');
    let [gpu, driver, python, platform, packages] =
        std::array::from_fn(|_| fields.next().unwrap_or_default().trim());
    let text = fields.next().unwrap_or_default();

    let mut machine = Machine::new(
        optional(gpu, Gpu::named)?.into_iter().collect(),
        optional(driver, str::parse)?,
    );
    let mut options = Options::default();
    options.offline = true;
    options.python = optional(python, Release::of_python)?;
    options.platform = optional(platform, str::parse)?;

    let mut page = String::new();
    if !text.trim().is_empty() {
        let explanation = kernelfit::explain_with(text.as_bytes(), Some(&machine), &options)?;
        page += &html::explanation(&explanation);
        // What follows is about the same machine.
        let first = explanation.first;
        (machine, options.python, options.platform) =
            (first.machine, first.python, Some(first.platform));
    }
    if !machine.gpus.is_empty() {
        let mut request = ResolveRequest::default();
        request.all = true;
        let packages: Vec<_> = packages.split_whitespace().collect();
        page += &match kernelfit::resolve(&packages, &[machine], &options, &request) {
            Ok(resolution) => html::resolution(&resolution),
            Err(error) => html::error(&error),
        };
    }
    Ok(page)
}
