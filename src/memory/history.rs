//! An optional record of the pools: who made each live block and when, the latest changes, and the last failure.
//!
//! Recording never fails a call. A block that there is no room to note is left out.

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use super::heap::{self, Text};
use super::pool::Statistics;
use super::{Block, pool};
use crate::activity::{Activity, Name, Watcher};
use crate::device::Device;
use crate::error::{ByteCount, Result, listed, quoted};
use crate::fork;
use crate::json::{Escaped, Listed};
use crate::shape::Spec;
use crate::sync::Lock;

const VARIABLE: &str = "MXKEEL_MEMORY_HISTORY";
const MAX_EVENTS: usize = 1 << 24;
/// How many blocks a failure remembers, and how many holders its message names.
const KEPT_BLOCKS: usize = 100;
const NAMED_HOLDERS: usize = 5;

/// It is taken after a pool's lock.
static HISTORY: Lock<Option<History>> = Lock::new(None);

struct History {
    start: Instant,
    /// It never grows.
    events: VecDeque<Event>,
    capacity: usize,
    forgotten: u64,
    live: HashMap<(Device, usize), Record>,
    failure: Option<Failure>,
}

struct Event {
    seconds: f64,
    device: Device,
    change: i64,
    /// The pool's live bytes afterwards.
    live: usize,
    activity: Activity,
}

#[derive(Clone)]
struct Record {
    seconds: f64,
    device: Device,
    bytes: usize,
    activity: Activity,
    /// Nothing for scratch.
    spec: Option<Spec>,
}

struct Failure {
    request: Record,
    statistics: Statistics,
    /// The largest that were live then. Most are gone by the time that anyone looks.
    blocks: Vec<Record>,
}

/// Starts afresh with room for this many events, or stops if that is 0.
pub fn keep(capacity: usize) -> Result<()> {
    ensure!(capacity <= MAX_EVENTS, "the memory history holds at most {MAX_EVENTS} events, not {capacity}");
    let (start, events, live) = (Instant::now(), heap::with_capacity(capacity)?.into(), HashMap::new());
    let history =
        (capacity > 0).then_some(History { start, events, capacity, forgotten: 0, live, failure: None });
    let mut kept = HISTORY.lock();
    Watcher::History.set(history.is_some());
    *kept = history;
    Ok(())
}

pub fn keep_as_environment_says() -> Result<()> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(()),
        text => match text.parse() {
            Ok(capacity) => keep(capacity).map_err(|error| error.during(VARIABLE)),
            Err(_) => bail!("{VARIABLE}: {} is not a number of events", quoted(text)),
        },
    }
}

impl History {
    fn record(&self, device: Device, bytes: usize) -> Record {
        Record {
            seconds: self.start.elapsed().as_secs_f64(),
            device,
            bytes,
            activity: Activity::current(),
            spec: None,
        }
    }

    fn note(&mut self, &Record { device, activity, .. }: &Record, change: i64, live: usize) {
        if self.events.len() == self.capacity {
            self.events.pop_front();
            self.forgotten += 1;
        }
        self.events.push_back(Event {
            seconds: self.start.elapsed().as_secs_f64(),
            device,
            change,
            live,
            activity,
        });
    }

    fn blocks(&self, on: impl Fn(Device) -> bool) -> Option<Vec<&Record>> {
        let mut blocks = Vec::new();
        heap::grants(|| blocks.try_reserve_exact(self.live.len())).then_some(())?;
        blocks.extend(self.live.values().filter(|record| on(record.device)));
        blocks.sort_unstable_by(|a, b| b.bytes.cmp(&a.bytes).then(a.seconds.total_cmp(&b.seconds)));
        Some(blocks)
    }
}

#[cold]
pub(super) fn allocated(device: Device, address: usize, bytes: usize, live: usize) {
    let Some(history) = &mut *HISTORY.lock() else { return };
    let record = history.record(device, bytes);
    history.note(&record, bytes as i64, live);
    if heap::grants(|| history.live.try_reserve(1)) {
        history.live.insert((device, address), record);
    }
}

#[cold]
pub(super) fn freed(device: Device, address: usize, bytes: usize, live: usize) {
    let Some(history) = &mut *HISTORY.lock() else { return };
    let record = history.live.remove(&(device, address)).unwrap_or_else(|| history.record(device, bytes));
    history.note(&record, -(bytes as i64), live);
}

#[inline]
fn amend(block: &Block, change: impl FnOnce(&mut Record)) {
    if Watcher::History.is_on()
        && let Some(device) = block.pool_device()
        && let Some(record) =
            HISTORY.lock().as_mut().and_then(|history| history.live.get_mut(&(device, block.address())))
    {
        change(record);
    }
}

/// Notes that a block holds an array.
#[inline]
pub fn describe(block: &Block, spec: &Spec) {
    amend(block, |record| record.spec = Some(spec.clone()));
}

/// Notes what a graph calls a block, unless a node of a graph made it.
pub fn name(block: &Block, role: &'static str, name: &str) {
    amend(block, |record| {
        if record.activity.node.as_str().is_empty() {
            record.activity = Activity { node: Name::new(name), ..Activity::call(role) };
        }
    });
}

/// Notes a request that could not be met, and returns a sentence about who holds the memory.
pub(super) fn failed(device: Device, bytes: usize, statistics: Statistics) -> Option<String> {
    let mut history = HISTORY.lock();
    let history = history.as_mut()?;
    let mut blocks = history.blocks(|other| other == device)?;
    let largest = blocks.iter().take(KEPT_BLOCKS).map(|&record| record.clone()).collect();
    blocks.sort_unstable_by_key(|record| record.activity);
    let mut holders = Vec::with_capacity(NAMED_HOLDERS + 1);
    for group in blocks.chunk_by(|a, b| a.activity == b.activity) {
        holders.push((
            group.iter().map(|record| record.bytes).sum::<usize>(),
            group.len(),
            group[0].activity,
        ));
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.0));
        holders.truncate(NAMED_HOLDERS);
    }
    history.failure = Some(Failure { request: history.record(device, bytes), statistics, blocks: largest });
    let shown = holders.iter().map(|&(bytes, count, activity)| {
        format!(
            "{activity} ({} in {count} block{})",
            ByteCount::from(bytes),
            if count == 1 { "" } else { "s" }
        )
    });
    (!holders.is_empty()).then(|| format!(" The largest holders were made by {}.", listed(shown)))
}

/// The file that `MXKEEL_MEMORY_SNAPSHOT` names, if there is one to write to. A forked child has none.
pub fn snapshot_path() -> Option<PathBuf> {
    let path = std::env::var_os("MXKEEL_MEMORY_SNAPSHOT").filter(|path| !path.is_empty());
    path.filter(|_| Watcher::History.is_on() && fork::generation() == 0).map(PathBuf::from)
}

/// The JSON that docs/memory.md describes.
pub fn snapshot() -> Result<String> {
    let (mut text, mut devices) = (Text::default(), vec![Device::CPU]);
    {
        let history = HISTORY.lock();
        let Some(history) = &*history else {
            bail!("no memory history is being kept; set {VARIABLE}, or call MXKeelSetMemoryHistory")
        };
        let blocks = history.blocks(|_| true).ok_or_else(|| heap::exhausted(history.live.len()))?;
        let (seconds, events) = (history.start.elapsed().as_secs_f64(), Listed(history.events.iter()));
        _ = write!(text, r#"{{"version": 1, "seconds": {seconds:.6}, "forgotten": {}, "#, history.forgotten);
        _ = write!(text, r#""events": {events}, "blocks": {}, "failure": "#, Listed(blocks.iter()));
        _ = match &history.failure {
            None => write!(text, "null"),
            Some(Failure { request, statistics, blocks }) => {
                write!(
                    text,
                    r#"{{"request": {request}, "pool": {statistics}, "blocks": {}}}"#,
                    Listed(blocks.iter())
                )
            }
        };
        let failed = history.failure.iter().map(|failure| failure.request.device);
        for device in history.events.iter().map(|event| event.device).chain(failed) {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
    }
    // A GPU that has been lost has no pool.
    let pools = devices
        .iter()
        .filter_map(|&device| Some(format!(r#""{device}": {}"#, pool(device).ok()?.statistics())));
    _ = write!(text, r#", "pools": {{{}}}}}"#, pools.collect::<Vec<_>>().join(", "));
    text.finish()
}

fn write_origin(
    f: &mut fmt::Formatter<'_>,
    seconds: f64,
    device: Device,
    activity: &Activity,
) -> fmt::Result {
    let (operation, node) = (activity.operation, Escaped(activity.node.as_str()));
    write!(f, r#"{{"seconds": {seconds:.6}, "device": "{device}", "operator": "{operation}", "node": {node}"#)
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_origin(f, self.seconds, self.device, &self.activity)?;
        write!(f, r#", "change": {}, "live": {}}}"#, self.change, self.live)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_origin(f, self.seconds, self.device, &self.activity)?;
        if let Some(Spec { shape, dtype }) = &self.spec {
            write!(f, r#", "dtype": "{dtype}", "shape": {}"#, Listed(shape.iter()))?;
        }
        write!(f, r#", "bytes": {}}}"#, self.bytes)
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { live, reserved, peak, limit, efforts: [_, recomputed, moved], .. } = self;
        let limit = limit.map_or("null".into(), |limit| limit.to_string());
        write!(f, r#"{{"live": {live}, "cached": {}, "peak": {peak}, "limit": {limit}, "#, reserved - live)?;
        write!(f, r#""recomputed": {recomputed}, "moved": {moved}}}"#)
    }
}
