//! Jobs that need a call from each of several devices, and what happens when one of those never comes.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::queue::{self, Job, QUEUE, Queue};
use crate::array::Array;
use crate::device::Device;
use crate::error::{Error, Kind, Result, listed, quoted};
use crate::fork;
use crate::storage::{Provenance, this_thread};
use crate::sync::{Once, thread};

const SETTING: &str = "MXKEEL_PARTNER_TIMEOUT";
/// A partner may be in the middle of a long operator, so the wait is this much longer while another thread is in a call.
const BUSY_FACTOR: f64 = 30.0;
/// In seconds, for a thread that has so far made all the calls itself.
const WAIT_ALONE: f64 = 1.0;

thread_local! {
    static HAS_MET: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Meeting {
    name: String,
    pub size: usize,
    /// The thread that has made all its calls, if one has.
    thread: Option<u64>,
    pub is_given_up: bool,
}

pub(super) struct Meetings {
    /// The [`Meeting::thread`] of the last one that was complete.
    last_thread: Option<u64>,
    /// The failure of those that were last given up.
    given_up: Option<Provenance>,
}

impl Meetings {
    pub const NONE: Self = Self { last_thread: None, given_up: None };
}

impl Queue {
    fn incomplete(&self) -> impl Iterator<Item = (&Job, &Meeting)> {
        let meetings = self.jobs.iter().filter_map(|job| Some((job, job.meeting.as_ref()?)));
        meetings.filter(|(job, meeting)| job.reads.len() < meeting.size && !meeting.is_given_up)
    }

    /// Whether the calling thread has been making the calls for all the devices, so that no other is likely to.
    fn is_alone(&self) -> bool {
        let own = Some(this_thread());
        self.meetings.last_thread == own && self.incomplete().all(|(_, meeting)| meeting.thread == own)
    }

    fn absence(&self) -> Error {
        let Some((job, Meeting { name, size, .. })) = self.incomplete().next() else {
            return Error::invalid("the devices wait for each other; call their layers in the same order");
        };
        Error::invalid(format!(
            "{name} needs a call on each of {size} different contexts, but has had one only on {}. Make them all \
             before you read a result, or lower ndev (num_devices in Gluon). If another thread is slow to make its \
             call, raise {SETTING}.",
            listed(job.writes.iter().map(Array::device))
        ))
    }
}

/// Adds a call to the first meeting of this name that lacks its device. Once `size` have come and their inputs exist,
/// `work` gets those inputs and their results, which are like them.
pub fn meet(
    name: String,
    size: usize,
    input: &Array,
    device: Device,
    work: impl FnOnce(&[Array], &[Array]) -> Result<()> + Send + 'static,
) -> Result<Array> {
    HAS_MET.set(true);
    let result = super::reserve(input.spec().clone(), device)?;
    let (reads, writes) = (std::slice::from_ref(input), std::slice::from_ref(&result));
    let provenance = if input.is_pending() { Provenance::default() } else { Array::provenance(reads)? };
    let mut queue = QUEUE.lock();
    // The rest of a pass that has been given up must not wait for the partners of the next one.
    if queue.meetings.given_up.as_ref().is_some_and(|failed| failed.shares_failure(&provenance)) {
        drop(queue);
        return queue::fail(writes, &provenance).map(|()| result);
    }
    let (own, Queue { jobs, progress, meetings, .. }) = (Some(this_thread()), &mut *queue);
    let has_room = |job: &Job| {
        job.meeting.as_ref().is_some_and(|meeting| {
            (&meeting.name, meeting.size, meeting.is_given_up) == (&name, size, false)
                && job.reads.len() < size
        }) && job.writes.iter().all(|other| other.device() != device)
    };
    let is_ready = if let Some(job) = jobs.iter_mut().find(|job| has_room(job)) {
        let other = &job.reads[0];
        ensure!(
            other.spec() == input.spec(),
            "{name} has other channels or another type on {device} than on {}",
            other.device()
        );
        job.add(reads, writes)?;
        *progress += 1;
        if let Some(meeting) = &mut job.meeting {
            meeting.thread.take_if(|&mut thread| Some(thread) != own);
            meetings.last_thread = meeting.thread.filter(|_| job.reads.len() == size);
        }
        job.is_ready()
    } else {
        let meeting = Meeting { name, size, thread: own, is_given_up: false };
        queue.push(Job::new(Box::new(work), Some(meeting)), reads, writes)?
    };
    drop(queue);
    if is_ready { queue::run_ready().map(|()| result) } else { Ok(result) }
}

/// Fails the results of all the meetings, and so all that waits for them, with an error that the caller raises.
fn give_up(error: &Error) {
    let mut failed = Provenance::default();
    failed.fail_with_call(error.clone());
    let mut queue = QUEUE.lock();
    for Job { meeting, work, .. } in &mut queue.jobs {
        if let Some(meeting) = meeting {
            let failed = failed.clone();
            meeting.is_given_up = true;
            *work = Box::new(move |_, results| queue::fail(results, &failed));
        }
    }
    queue.meetings.given_up = Some(failed);
    drop(queue);
    _ = queue::run_ready();
}

/// For a call that has failed. Its device's later calls will not come, and the next step's must not take their place.
pub fn give_up_after(error: &Error) {
    if HAS_MET.get() || error.kind() == Kind::OutOfMemory {
        cancel(error);
    }
}

pub fn cancel(cause: &Error) {
    if queue::is_in_use() {
        crate::memory::heap::take_shortage();
        give_up(&cause.clone().during("waiting for the other devices"));
    }
}

/// In seconds.
fn timeout() -> Result<f64> {
    static TIMEOUT: Once<Result<f64>> = Once::new();
    let read = || match std::env::var_os(SETTING).unwrap_or_default().to_string_lossy().trim() {
        "" => Ok(10.0),
        text => text.parse().ok().filter(|&seconds: &f64| seconds >= 0.0).ok_or_else(|| {
            Error::invalid(format!("{SETTING} is {}, but must be a number of seconds", quoted(text)))
        }),
    };
    TIMEOUT.get_or_init(read).clone()
}

/// Waits for other threads to make the missing calls, and gives up if they don't.
#[cold]
pub(super) fn wait_until(is_over: impl Fn() -> bool) -> Result<()> {
    let (timeout, mut pause) = (timeout()?, Duration::from_micros(10));
    let (mut seen, mut progress_at, mut busy_at) = (0, Instant::now(), Instant::now());
    while !is_over() {
        let queue = QUEUE.lock();
        if std::mem::replace(&mut seen, queue.progress) != queue.progress {
            (progress_at, busy_at) = (Instant::now(), Instant::now());
        } else if queue.running > 0 || fork::has_company() {
            busy_at = Instant::now();
        }
        let [idle, stalled] = [busy_at, progress_at].map(|since| since.elapsed().as_secs_f64());
        let patience = if queue.is_alone() { timeout.min(WAIT_ALONE) } else { timeout };
        let error = (idle > patience || stalled > BUSY_FACTOR * timeout).then(|| queue.absence());
        drop(queue);
        if let Some(error) = error.filter(|_| !is_over()) {
            give_up(&error);
            return Err(error);
        }
        // Polling leaves no waiter for a fork to inherit.
        fork::outside(|| thread::sleep(pause));
        pause = (pause * 2).min(Duration::from_millis(1));
    }
    Ok(())
}

/// Waits for the meetings that this thread has begun. A callback that a job has made can't wait for what follows it.
pub fn wait_for_partners() -> Result<()> {
    let own = || Some(this_thread());
    let is_over = || {
        let queue = QUEUE.lock();
        queue.running > 0 || queue.incomplete().all(|(_, meeting)| meeting.thread != own())
    };
    if queue::is_in_use() { wait_until(is_over) } else { Ok(()) }
}
