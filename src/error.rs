//! The library's one error type.

use std::fmt;

/// Wrong usage, unreadable input or a failed operation. The message names the subject and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    hint: Option<String>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Refuses a stored file whose format is of a later release.
    pub(crate) fn if_newer(what: impl fmt::Display, found: Option<u64>, known: u32) -> Result<()> {
        let newer = found.filter(|version| *version > known.into());
        newer.map_or(Ok(()), |version| {
            Err(Self::new(format!("{what} of format {version}, which needs a newer kernelfit")))
        })
    }

    /// What the user could try instead.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Names the file or address that an error is about.
    fn about(self, subject: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn about(self, subject: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{subject}: {cause}")))
    }
}
