//! What the calling thread is doing, for the memory history and the profiler. It is kept only while one is on.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Watcher {
    History = 1,
    Profiler = 2,
}

static WATCHERS: AtomicU8 = AtomicU8::new(0);

impl Watcher {
    #[inline]
    pub fn is_on(self) -> bool {
        WATCHERS.load(Relaxed) & self as u8 != 0
    }

    pub fn set(self, is_on: bool) {
        _ = if is_on {
            WATCHERS.fetch_or(self as u8, Relaxed)
        } else {
            WATCHERS.fetch_and(!(self as u8), Relaxed)
        };
    }
}

#[inline]
pub fn is_watched() -> bool {
    WATCHERS.load(Relaxed) != 0
}

/// The start of a name. It takes no memory of its own, so it can be noted when there is none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    bytes: [u8; 63],
    len: u8,
}

impl Name {
    const NONE: Self = Self { bytes: [0; 63], len: 0 };

    pub fn new(text: &str) -> Self {
        let mut name = Self::NONE;
        let len =
            (0..=text.len().min(name.bytes.len())).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
        name.bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self { len: len as u8, ..name }
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.bytes[..self.len.into()]).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Activity {
    /// The outermost operator that is running, or else the function of the C API.
    pub operation: &'static str,
    pub is_operator: bool,
    /// The node of a graph that the operator belongs to, if any.
    pub node: Name,
}

thread_local! {
    static CURRENT: Cell<Activity> = const { Cell::new(Activity::call("")) };
}

impl Activity {
    pub const fn call(function: &'static str) -> Self {
        Self { operation: function, is_operator: false, node: Name::NONE }
    }

    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Returns the activity that this one replaces.
    pub fn begin(self) -> Self {
        CURRENT.replace(self)
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node.as_str() {
            "" => f.write_str(self.operation),
            node if self.is_operator => write!(f, "{} in '{node}'", self.operation),
            node => write!(f, "{} '{node}'", self.operation),
        }
    }
}
