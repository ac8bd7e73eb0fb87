//! The profiler: operators, API calls, memory and a program's own marks, as a trace and as a table of totals.
//!
//! Recording never fails a call. Events that there is no room for are counted, and the trace says how many.

mod settings;
mod summary;
mod trace;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::settings::Settings;
use self::summary::Summary;
pub use self::summary::{Order, Style};
use self::trace::{Event, Mark, Trace};
pub use self::watch::{Watch, within_custom_pass};
use crate::activity::Watcher;
use crate::error::{Result, quoted};
use crate::memory::heap;
use crate::parameters::Pairs;
use crate::sync::{Lock, Once};

/// The name or the category of an event.
#[derive(Clone)]
pub enum Label {
    Fixed(&'static str),
    Given(Arc<String>),
}

impl Label {
    pub fn new(text: &str) -> Result<Self> {
        Ok(Self::Given(Arc::new(heap::string(text)?)))
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Fixed(text) => text,
            Self::Given(text) => text,
        }
    }
}

struct Profiler {
    settings: Settings,
    is_running: bool,
    is_paused: bool,
    trace: Trace,
    summary: Summary,
}

static PROFILER: Lock<Profiler> = Lock::new(Profiler {
    settings: Settings::DEFAULT,
    is_running: false,
    is_paused: false,
    trace: Trace::new(),
    summary: Summary::new(),
});

/// The time since the profiler first looked at the clock.
fn now() -> Duration {
    static START: Once<Instant> = Once::new();
    START.get_or_init(Instant::now).elapsed()
}

impl Profiler {
    fn switch(&mut self, is_running: bool, is_paused: bool) {
        (self.is_running, self.is_paused) = (is_running, is_paused);
        Watcher::Profiler.set(is_running && !is_paused);
    }

    fn record(&mut self, category: Label, name: Label, mark: Mark) {
        if !Watcher::Profiler.is_on() {
            return;
        }
        let event = Event::new(category, name, mark);
        if self.settings.aggregates {
            self.summary.add(&event);
        }
        self.trace.push(event);
        if self.settings.period.is_some_and(|period| self.trace.is_due(period)) {
            // The events stay, so the next dump tries again and reports what goes wrong.
            _ = self.trace.write(self.settings.path());
        }
    }
}

pub fn configure(pairs: Pairs) -> Result<()> {
    let settings = Settings::parse(pairs)?;
    let mut profiler = PROFILER.lock();
    if settings.path() != profiler.settings.path() {
        profiler.trace.close();
    }
    profiler.settings = settings;
    Ok(())
}

pub fn start_if_environment_says() -> Result<()> {
    const VARIABLE: &str = "MXNET_PROFILER_AUTOSTART";
    match std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().trim() {
        "" | "0" => {}
        "1" => set_running(true),
        other => bail!("{VARIABLE}: {} is not 0 or 1", quoted(other)),
    }
    Ok(())
}

pub fn set_running(is_running: bool) {
    PROFILER.lock().switch(is_running, false);
}

pub fn set_paused(is_paused: bool) {
    let profiler = &mut *PROFILER.lock();
    profiler.switch(profiler.is_running, is_paused);
}

/// Adds what has been recorded to the file. If `finishes`, it also stops, and the next dump starts a new file.
pub fn dump(finishes: bool) -> Result<()> {
    let profiler = &mut *PROFILER.lock();
    profiler.trace.write(profiler.settings.path())?;
    if finishes {
        profiler.switch(false, false);
        profiler.trace.close();
    }
    Ok(())
}

/// Writes the events that a program which is about to exit has not dumped.
pub fn flush() -> Result<()> {
    let profiler = &mut *PROFILER.lock();
    if profiler.trace.has_own_events() { profiler.trace.write(profiler.settings.path()) } else { Ok(()) }
}

/// The totals, which are empty unless `aggregate_stats` is set.
pub fn summary(style: Style, order: Order, is_ascending: bool, resets: bool) -> Result<String> {
    let mut profiler = PROFILER.lock();
    if !profiler.settings.aggregates {
        return Ok(String::new());
    }
    let text = profiler.summary.print(style, order, is_ascending)?;
    if resets {
        profiler.summary = Summary::new();
    }
    Ok(text)
}

/// Records a total of the tape's work to save memory.
pub fn count_memory(name: &'static str, total: u64) {
    if Watcher::Profiler.is_on() {
        PROFILER.lock().record(Label::Fixed("Recomputation"), Label::Fixed(name), Mark::Count(total as i64));
    }
}

/// What a program makes to put marks of its own in the trace.
pub enum Probe {
    Domain(Label),
    Duration { domain: Label, name: Label, start: Lock<Option<Duration>> },
    Counter { domain: Label, name: Label, value: Lock<i64> },
}

impl Probe {
    pub fn domain(&self) -> Result<Label> {
        let Self::Domain(name) = self else { bail!("the profiler's object is not a domain") };
        Ok(name.clone())
    }

    /// Starts a duration, or ends and records it.
    pub fn set_running(&self, is_running: bool) -> Result<()> {
        let Self::Duration { domain, name, start } = self else {
            bail!("the profiler's object is not a task, a frame or an event")
        };
        if let (Some(start), false) = (start.replace(is_running.then(now)), is_running) {
            PROFILER.lock().record(domain.clone(), name.clone(), Mark::Scope { start });
        }
        Ok(())
    }

    pub fn count(&self, change: impl FnOnce(i64) -> i64) -> Result<()> {
        let Self::Counter { domain, name, value } = self else {
            bail!("the profiler's object is not a counter")
        };
        let mut value = value.lock();
        *value = change(*value);
        PROFILER.lock().record(domain.clone(), name.clone(), Mark::Count(*value));
        Ok(())
    }

    pub fn mark(&self, name: &str, scope: &str) -> Result<()> {
        let scope = match scope {
            "global" => 'g',
            "process" => 'p',
            "thread" | "task" | "marker" => 't',
            _ => bail!("scope is {}, but must be global, process, thread, task or marker", quoted(scope)),
        };
        let (domain, name) = (self.domain()?, Label::new(name)?);
        PROFILER.lock().record(domain, name, Mark::Instant { scope });
        Ok(())
    }
}
