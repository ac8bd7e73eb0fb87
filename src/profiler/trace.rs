//! Events, and their file in the Trace Event Format, which Perfetto and Chrome read. The file grows in place, and
//! is whole JSON after each write.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::{Label, now};
use crate::activity::Name;
use crate::device::Device;
use crate::error::Result;
use crate::json::Escaped;
use crate::memory::heap;
use crate::sys::signals::with_write_signals_blocked;
use crate::{files, fork};

/// The most events that wait in memory.
const MAX_WAITING: usize = 1 << 20;

pub enum Mark {
    /// The library's own work, which nests within its thread.
    Span {
        start: Duration,
        node: Name,
        device: Option<Device>,
    },
    /// A program's own duration, which may overlap any other.
    Scope {
        start: Duration,
    },
    Count(i64),
    Memory {
        device: Device,
        live: usize,
    },
    Instant {
        scope: char,
    },
}

pub struct Event {
    pub category: Label,
    pub name: Label,
    pub mark: Mark,
    pub time: Duration,
    thread: u32,
}

impl Event {
    pub fn new(category: Label, name: Label, mark: Mark) -> Self {
        static THREADS: AtomicU32 = AtomicU32::new(1);
        thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));
        Self { category, name, mark, time: now(), thread: THREAD.with(|thread| *thread) }
    }

    /// `number` is unique in the file.
    fn write(&self, out: &mut dyn Write, process: u32, number: u64) -> io::Result<()> {
        let (category, name) = (Escaped(self.category.as_str()), Escaped(self.name.as_str()));
        let mut line = |name: &dyn fmt::Display, phase: char, time: Duration, rest: fmt::Arguments| {
            let (time, thread) = (Microseconds(time), self.thread);
            write!(out, ",\n{{\"name\": {name}, \"cat\": {category}, \"ph\": \"{phase}\", \"ts\": {time}, ")?;
            write!(out, "\"pid\": {process}, \"tid\": {thread}, {rest}}}")
        };
        match &self.mark {
            &Mark::Span { start, ref node, device } => {
                let (length, node) = (Microseconds(self.time - start), Escaped(node.as_str()));
                let details =
                    device.map(|device| format!(r#", "args": {{"device": "{device}", "node": {node}}}"#));
                line(&name, 'X', start, format_args!(r#""dur": {length}{}"#, details.unwrap_or_default()))
            }
            &Mark::Scope { start } => {
                line(&name, 'b', start, format_args!(r#""id2": {{"local": {number}}}"#))?;
                line(&name, 'e', self.time, format_args!(r#""id2": {{"local": {number}}}"#))
            }
            Mark::Count(value) => line(&name, 'C', self.time, format_args!(r#""args": {{{name}: {value}}}"#)),
            Mark::Memory { device, live } => {
                let name = format_args!("\"{}\"", MemoryName(*device));
                line(&name, 'C', self.time, format_args!(r#""args": {{"bytes": {live}}}"#))
            }
            Mark::Instant { scope } => line(&name, 'i', self.time, format_args!(r#""s": "{scope}""#)),
        }
    }
}

struct Microseconds(Duration);

impl fmt::Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.as_micros(), self.0.subsec_nanos() % 1000)
    }
}

/// 1.9.1's name for a device's counter.
pub struct MemoryName(pub Device);

impl fmt::Display for MemoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory: {}/{}", if self.0.is_gpu() { "gpu" } else { "cpu" }, self.0.id)
    }
}

struct TraceFile {
    file: File,
    /// Where the next event goes.
    end: u64,
    /// What follows that place.
    trailer: String,
}

pub struct Trace {
    waiting: Vec<Event>,
    dropped: u64,
    written: u64,
    file: Option<TraceFile>,
    last_attempt: Duration,
    /// Which process of a line of forks the events and the file belong to.
    owner: Option<u32>,
}

impl Trace {
    pub const fn new() -> Self {
        Self {
            waiting: Vec::new(),
            dropped: 0,
            written: 0,
            file: None,
            last_attempt: Duration::ZERO,
            owner: None,
        }
    }

    /// A forked child, such as a data loader, writes nothing unless it is asked to.
    fn is_inherited(&self) -> bool {
        self.owner.is_some_and(|owner| owner != fork::generation())
    }

    pub fn push(&mut self, event: Event) {
        if self.owner.is_none() {
            (self.owner, self.last_attempt) = (Some(fork::generation()), event.time);
        }
        if self.waiting.len() < MAX_WAITING && heap::grants(|| self.waiting.try_reserve(1)) {
            self.waiting.push(event);
        } else {
            self.dropped += 1;
        }
    }

    pub fn has_own_events(&self) -> bool {
        !self.waiting.is_empty() && !self.is_inherited()
    }

    pub fn is_due(&self, period: Duration) -> bool {
        self.has_own_events()
            && self.waiting.last().is_some_and(|last| last.time >= self.last_attempt.saturating_add(period))
    }

    /// The next write starts a new file.
    pub fn close(&mut self) {
        (self.file, self.dropped) = (None, 0);
    }

    pub fn write(&mut self, path: &Path) -> Result<()> {
        if self.is_inherited() {
            (self.file, self.owner) = (None, Some(fork::generation()));
        }
        let outcome = with_write_signals_blocked(|| self.append(path));
        self.last_attempt = now();
        outcome
    }

    /// If it fails, the file is as it was.
    fn append(&mut self, path: &Path) -> Result<()> {
        let failed = |error| files::failure("write", path, error);
        let dropped = self.dropped;
        let trailer =
            format!("\n], \"displayTimeUnit\": \"ms\", \"otherData\": {{\"dropped_events\": {dropped}}}}}\n");
        // Opening a pipe must not wait, since every thread that records waits for this one.
        let open = || crate::sys::file::open_without_waiting(path).map_err(failed);
        let write_at = |file: &File, start| {
            let mut out = BufWriter::new(file);
            out.seek(SeekFrom::Start(start))?;
            self.print(&mut out, start == 0, &trailer)?;
            out.stream_position()
        };
        let (file, length) = match &self.file {
            Some(old) => {
                let length = write_at(&old.file, old.end).inspect_err(|_| {
                    _ = old.file.set_len(old.end + old.trailer.len() as u64);
                    _ = old.file.write_all_at(old.trailer.as_bytes(), old.end);
                });
                (None, length.map_err(failed)?)
            }
            None => {
                let is_stream = files::is_stream(path);
                if !is_stream {
                    files::save_with(path, &|out| self.print(out, true, &trailer).map_err(failed))?;
                }
                let mut file = open()?;
                let length = if is_stream { write_at(&file, 0) } else { file.seek(SeekFrom::End(0)) };
                (Some(file), length.map_err(failed)?)
            }
        };
        let end = length.saturating_sub(trailer.len() as u64);
        self.file =
            file.or(self.file.take().map(|old| old.file)).map(|file| TraceFile { file, end, trailer });
        self.written += std::mem::take(&mut self.waiting).len() as u64;
        Ok(())
    }

    fn print(&self, out: &mut dyn Write, is_first: bool, trailer: &str) -> io::Result<()> {
        let process = std::process::id();
        if is_first {
            writeln!(out, "{{\"traceEvents\": [")?;
            write!(
                out,
                r#"{{"name": "process_name", "ph": "M", "pid": {process}, "args": {{"name": "mxkeel"}}}}"#
            )?;
        }
        let mut events = self.waiting.iter().zip(self.written..);
        events.try_for_each(|(event, number)| event.write(out, process, number))?;
        out.write_all(trailer.as_bytes())
    }
}
