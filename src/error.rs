//! The library's one error type.

use std::any::Any;
use std::{fmt, io};

/// Wrong usage, unreadable input or a failed operation. The message names the subject and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

/// What a caller may decide by. It never reads the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// Wrong usage or bad input.
    Input,
    /// There is no such file, package or release.
    NotFound,
    /// The answer needs the network, which is forbidden.
    Offline,
    /// A server refused.
    Network,
    /// A server did not answer, however often it was asked.
    Unreachable,
    /// A file on a server changed between two requests.
    ChangedWhileRead,
    DiskFull,
    /// A stored file was written by a later release.
    NewerFormat,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self::of_kind(ErrorKind::Input, message)
    }

    pub(crate) fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
        }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Refuses a stored file whose format is of a later release.
    pub(crate) fn if_newer(what: impl fmt::Display, found: Option<u64>, known: u32) -> Result<()> {
        match found {
            Some(version) if version > known.into() => {
                let message = format!("{what} of format {version}, which needs a newer kernelfit");
                Err(Self::of_kind(ErrorKind::NewerFormat, message))
            }
            _ => Ok(()),
        }
    }

    /// What the user could try instead.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl From<&io::Error> for ErrorKind {
    fn from(error: &io::Error) -> Self {
        // One of ours may have passed through a reader.
        if let Some(ours) = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<Error>())
        {
            return ours.kind;
        }
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Input,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Names the file or address that an error is about. Its kind and its hint stay.
    fn about(self, subject: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display + Any> Context<T> for Result<T, E> {
    fn about(self, subject: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let message = format!("{subject}: {cause}");
            let cause = &cause as &dyn Any;
            if let Some(ours) = cause.downcast_ref::<Error>() {
                return Error {
                    message,
                    ..ours.clone()
                };
            }
            Error::of_kind(
                cause
                    .downcast_ref::<io::Error>()
                    .map_or(ErrorKind::Input, ErrorKind::from),
                message,
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naming_the_subject_keeps_the_kind_and_the_hint() {
        let offline = Error::of_kind(ErrorKind::Offline, "no network").with_hint("go online");
        let named = Err::<(), _>(offline.clone()).about("a.whl").unwrap_err();
        assert_eq!(
            (named.kind(), named.hint()),
            (ErrorKind::Offline, Some("go online"))
        );
        let kind_of = |error: io::Error| Err::<(), _>(error).about("a.whl").unwrap_err().kind();
        assert_eq!(kind_of(io::Error::other(offline)), ErrorKind::Offline);
        assert_eq!(
            kind_of(io::ErrorKind::StorageFull.into()),
            ErrorKind::DiskFull
        );
    }
}
