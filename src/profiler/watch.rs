//! Marks the library's own work, for the profiler and the memory history. With both off it costs one load.

use std::cell::Cell;
use std::time::Duration;

use super::summary::MEMORY;
use super::trace::Mark;
use super::{Label, PROFILER, now};
use crate::activity::{self, Activity, Name, Watcher};
use crate::device::Device;
use crate::{cuda, memory};

/// The work ends when this is dropped.
pub struct Watch {
    outer: Activity,
    work: Work,
    start: Duration,
}

enum Work {
    Call(&'static str),
    Node,
    Operator(&'static str, Device),
    CustomPass(Name, Device),
}

thread_local! {
    /// The pass of a custom operator that this thread is running.
    static CUSTOM_PASS: Cell<Option<Name>> = const { Cell::new(None) };
}

/// Runs a custom operator's callback, whose operators the profiler then lists under `pass`. It takes no lock.
pub fn within_custom_pass<T>(pass: Option<Name>, callback: impl FnOnce() -> T) -> T {
    let outer = CUSTOM_PASS.replace(pass);
    let result = callback();
    CUSTOM_PASS.set(outer);
    result
}

/// The category and the name that 1.9.1 gives to a part of a custom operator's pass.
fn custom_labels(pass: Name, part: &str) -> (Label, Label) {
    let name = Label::new(&format!("{}::{part}", pass.as_str()));
    (Label::Fixed("Custom Operator"), name.unwrap_or(Label::Fixed("Custom")))
}

impl Watch {
    #[cold]
    fn begin(activity: Activity, work: Work) -> Self {
        Self { outer: activity.begin(), work, start: now() }
    }

    /// `body` is the type name of a closure within an entry point.
    #[inline]
    pub fn call(body: &'static str) -> Option<Self> {
        activity::is_watched().then(|| Self::begin_call(body))
    }

    #[cold]
    fn begin_call(body: &'static str) -> Self {
        let function = body.rsplit("::").find(|part| part.starts_with(['M', 'N'])).unwrap_or("a call");
        Self::begin(Activity::call(function), Work::Call(function))
    }

    #[inline]
    pub fn node(name: &str) -> Option<Self> {
        activity::is_watched()
            .then(|| Self::begin(Activity { node: Name::new(name), ..Activity::current() }, Work::Node))
    }

    /// The whole of a custom operator's callback.
    pub fn custom_pass(pass: Name, device: Device) -> Self {
        Self::begin(Activity::current(), Work::CustomPass(pass, device))
    }

    #[inline]
    pub fn operator(name: &'static str, device: Device) -> Option<Self> {
        activity::is_watched().then(|| {
            let outer = Activity::current();
            let operation = if outer.is_operator { outer.operation } else { name };
            Self::begin(Activity { operation, is_operator: true, ..outer }, Work::Operator(name, device))
        })
    }
}

impl Drop for Watch {
    #[cold]
    fn drop(&mut self) {
        let (node, start) = (self.outer.begin().node, self.start);
        match self.work {
            _ if !Watcher::Profiler.is_on() => {}
            Work::Node => {}
            // The frontends ask so many questions that those would bury the rest.
            Work::Call(function) if ["Get", "Is", "Profil"].iter().any(|word| function.contains(word)) => {}
            Work::Call(function) => {
                let mut profiler = PROFILER.lock();
                if profiler.settings.api {
                    let mark = Mark::Span { start, node, device: None };
                    profiler.record(Label::Fixed("MXNET_C_API"), Label::Fixed(function), mark);
                }
            }
            Work::CustomPass(pass, device) => {
                let ((category, name), mut profiler) = (custom_labels(pass, "pure_python"), PROFILER.lock());
                if profiler.settings.imperative {
                    profiler.record(category, name, Mark::Span { start, node, device: Some(device) });
                }
            }
            Work::Operator(name, device) => {
                // A failure here has lost the GPU, which the next call on it says.
                _ = device.is_gpu().then(|| cuda::synchronize(device.id));
                let pool = memory::pool(device).map(|pool| (pool.device(), pool.statistics().live));
                let mut profiler = PROFILER.lock();
                let settings = &profiler.settings;
                if if node.as_str().is_empty() { settings.imperative } else { settings.symbolic } {
                    let mark = Mark::Span { start, node, device: Some(device) };
                    let plain = (Label::Fixed("operator"), Label::Fixed(name));
                    let (category, name) = CUSTOM_PASS.get().map_or(plain, |pass| custom_labels(pass, name));
                    profiler.record(category, name, mark);
                }
                if let (Ok((device, live)), true) = (pool, profiler.settings.memory) {
                    profiler.record(Label::Fixed(MEMORY), Label::Fixed(""), Mark::Memory { device, live });
                }
            }
        }
    }
}
