//! The one error type, and the `Type: text` message that callers see.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an invalid-argument error with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::error::Error::invalid(format!($($message)+)))
    };
}

/// Returns an invalid-argument error with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            bail!($($message)+);
        }
    };
}

/// What went wrong, for a caller that decides how to recover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OutOfMemory,
    InvalidArgument,
    InvalidHandle,
    DeviceUnavailable,
    DeviceLost,
    Io,
    BadFile,
    NotImplemented,
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {}", .0.exception, .0.cause)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: Kind,
    /// The message's first word, from which the Python frontend picks its exception class.
    exception: &'static str,
    cause: Cause,
    deferred: bool,
}

/// `subject` is what was being done, such as an operator and its input shapes.
#[derive(Clone, Debug, thiserror::Error)]
enum Cause {
    #[error("{}{text}", Clause("", subject, ": "))]
    Text { subject: Option<String>, text: String },
    #[error(
        "out of memory on {place}: {} needs {bytes}{}. {state}",
        subject.as_deref().unwrap_or("the call"),
        Clause(" for ", purpose, "")
    )]
    Shortage {
        subject: Option<String>,
        place: String,
        bytes: ByteCount,
        purpose: Option<String>,
        state: String,
    },
}

/// Prints its text between two others, or nothing if it has none.
struct Clause<'a>(&'a str, &'a Option<String>, &'a str);

impl fmt::Display for Clause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.iter().try_for_each(|text| write!(f, "{}{text}{}", self.0, self.2))
    }
}

impl Error {
    #[cold]
    pub fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self::caused(kind, Cause::Text { subject: None, text: text.into() })
    }

    fn caused(kind: Kind, cause: Cause) -> Self {
        let exception = match kind {
            Kind::OutOfMemory => "OutOfMemoryError",
            Kind::NotImplemented => "NotImplementedError",
            Kind::Internal => "InternalError",
            _ => "MXNetError",
        };
        Self(Box::new(Details { kind, exception, cause, deferred: false }))
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(Kind::InvalidArgument, text)
    }

    pub fn not_implemented(text: impl Into<String>) -> Self {
        Self::new(Kind::NotImplemented, text)
    }

    pub fn bad_file(text: impl Into<String>) -> Self {
        Self::new(Kind::BadFile, text)
    }

    /// A broken invariant: a bug in this library, not in the caller.
    pub fn internal(text: impl Into<String>) -> Self {
        Self::new(Kind::Internal, text)
    }

    /// `place` could not give `bytes`; `state` says why, in whole sentences.
    pub fn out_of_memory(place: impl fmt::Display, bytes: u128, state: impl Into<String>) -> Self {
        let (place, bytes, state) = (place.to_string(), ByteCount(bytes), state.into());
        Self::caused(Kind::OutOfMemory, Cause::Shortage { subject: None, place, bytes, purpose: None, state })
    }

    /// Makes Python raise `exception` (such as `IndexError`), for the cases where MXNet 1.9.1 does.
    pub fn raised_as(mut self, exception: &'static str) -> Self {
        self.0.exception = exception;
        self
    }

    /// Marks a failure that MXNet 1.9.1 reports late, such as an index out of range. The operator's
    /// call succeeds, and the error is raised when one of its outputs is read.
    pub fn deferred(mut self) -> Self {
        self.0.deferred = true;
        self
    }

    /// Says what was being done. An outer subject goes before an inner one.
    pub fn during(mut self, subject: impl fmt::Display) -> Self {
        let (Cause::Text { subject: own, .. } | Cause::Shortage { subject: own, .. }) = &mut self.0.cause;
        *own = Some(format!("{subject}{}", Clause(": ", own, "")));
        self
    }

    /// Says what the memory was for, if this is an out-of-memory error that doesn't say yet.
    pub fn wanted_for(mut self, purpose: impl fmt::Display) -> Self {
        if let Cause::Shortage { purpose: own, .. } = &mut self.0.cause {
            own.get_or_insert_with(|| purpose.to_string());
        }
        self
    }

    /// Assures the reader of an out-of-memory error that the call's arrays are as they were.
    pub fn changed_nothing(mut self) -> Self {
        if let Cause::Shortage { state, .. } = &mut self.0.cause {
            state.push_str(" Nothing was changed.");
        }
        self
    }

    /// Reclassifies an invalid argument as a bad file, for values that were read from one.
    pub fn in_file(mut self) -> Self {
        if self.0.kind == Kind::InvalidArgument {
            self.0.kind = Kind::BadFile;
        }
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn is_deferred(&self) -> bool {
        self.0.deferred
    }
}

/// A size that prints in binary units, such as `37.3 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct ByteCount(pub u128);

impl From<usize> for ByteCount {
    fn from(bytes: usize) -> Self {
        Self(bytes as u128)
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        if self.0 < 1024 {
            return write!(f, "{} B", self.0);
        }
        let power = (self.0.ilog2() as usize / 10).min(UNITS.len());
        write!(f, "{:.1} {}", self.0 as f64 / 1024f64.powi(power as i32), UNITS[power - 1])
    }
}

/// Joins items as prose does: `a`, `a and b`, `a, b and c`. A long list is cut short.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const MAX: usize = 12;
    let mut items = items.into_iter();
    let mut words: Vec<String> = items.by_ref().take(MAX).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        rest => words.push(format!("{rest} more")),
    }
    match words.split_last() {
        None => "nothing".to_owned(),
        Some((only, [])) => only.clone(),
        Some((last, first)) => format!("{} and {last}", first.join(", ")),
    }
}

/// Quotes a caller's text for a message, cut short so that the message's size is bounded.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("'{}...'", &text[..end]),
        None => format!("'{text}'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_out_of_memory_message_names_subject_size_and_purpose() {
        let error = Error::out_of_memory("gpu(0)", 40_000_000_000, "Limit 15.0 GiB.")
            .wanted_for("its result")
            .wanted_for("scratch")
            .during("dot");
        assert_eq!(
            error.to_string(),
            "OutOfMemoryError: out of memory on gpu(0): dot needs 37.3 GiB for its result. Limit 15.0 GiB."
        );
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(listed([1]), "1");
        assert_eq!(listed([1, 2, 3]), "1, 2 and 3");
        assert!(listed(0..100).ends_with("11 and 88 more"));
    }
}
