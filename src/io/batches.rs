//! The order of the examples, and their division into batches and epochs.

use std::ops::Range;
use std::sync::Arc;

use super::prefetch::{self, Prefetcher};
use super::{BatchLoader, Batching, Output, Pick, group};
use crate::array::Array;
use crate::cpu::threads;
use crate::error::{Error, Kind, Result};
use crate::memory::{Scratch, heap};
use crate::ops::random::Stream;
use crate::parameters::{Pairs, field};
use crate::speculation::speculatively;
use crate::sync::Lock;

/// The most batches that are loaded ahead, as in 1.9.1.
const MAX_AHEAD: i64 = 16;

pub struct Batch {
    pub data: Array,
    pub labels: Array,
    /// Which example each row is.
    pub numbers: Vec<u64>,
    /// How many of the last rows only fill the batch up.
    pub padding: usize,
}

/// The examples of a batch.
pub(super) struct Plan {
    picks: Vec<Pick>,
    padding: usize,
}

impl Plan {
    pub fn load(self, loader: &dyn BatchLoader) -> Result<Batch> {
        let mut numbers = heap::collect(self.picks.iter().map(|pick| pick.example as u64))?;
        let loaded = loader.load(&self.picks, &mut numbers);
        heap::check()?;
        loaded.map(|[data, labels]| Batch { data, labels, numbers, padding: self.padding })
    }
}

/// What becomes of the examples that are too few for a last batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remainder {
    Dropped,
    /// The first examples of the next epoch fill the batch up.
    Padded,
    /// Likewise, and that epoch starts after them.
    Carried,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    Stored,
    ShuffledOnce(u64),
    ShuffledEachEpoch(u64),
}

impl Order {
    pub(super) fn of_records(shuffle: bool, seed: i32, second_seed: i32) -> Self {
        let seed = u64::from(seed as u32) | (second_seed as u64) << 32;
        if shuffle { Self::ShuffledEachEpoch(seed) } else { Self::Stored }
    }
}

pub struct DataIter {
    prefetcher: Prefetcher,
    /// How many batches are loaded ahead.
    ahead: usize,
    batch_size: usize,
    remainder: Remainder,
    order: Order,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    epoch: u64,
    position: usize,
    /// Where the next epoch starts.
    carried: usize,
    /// The permutation that was used last, with its number.
    shuffled: Option<(u64, Scratch<usize>)>,
    batch: Option<Arc<Batch>>,
    backoff: Backoff,
}

/// Under a tight limit, every step may take back the batches that were loaded ahead. Each time that happens in a row,
/// prefetching rests for twice as many batches.
#[derive(Default)]
struct Backoff {
    withdrawals: u64,
    streak: u32,
    rest: u32,
}

impl Backoff {
    /// Counts a batch, and says whether to load more ahead.
    fn allows(&mut self, was_ready: bool) -> bool {
        let withdrawals = prefetch::withdrawals();
        let is_short = std::mem::replace(&mut self.withdrawals, withdrawals) != withdrawals;
        if was_ready {
            self.streak = 0;
        } else if self.rest > 0 {
            self.rest -= 1;
        } else if is_short {
            (self.rest, self.streak) = ((1 << self.streak.saturating_sub(1)) - 1, (self.streak + 1).min(7));
        }
        self.rest == 0
    }
}

impl Drop for DataIter {
    fn drop(&mut self) {
        self.prefetcher.clear();
    }
}

impl DataIter {
    pub(super) fn new(
        source: impl BatchLoader + 'static,
        pairs: Pairs,
        batch_size: i64,
        remainder: Remainder,
        order: Order,
    ) -> Result<Self> {
        ensure!(batch_size > 0, "batch_size is {batch_size}, but must be positive");
        let (batch_size, count) = (batch_size as usize, source.len());
        if count == 0 {
            return Err(Error::bad_file("there are no examples in the data, or in this part of it"));
        }
        ensure!(
            remainder != Remainder::Dropped || batch_size <= count,
            "batch_size is {batch_size}, but there are only {count} examples"
        );
        let ahead = group::<Output>(pairs)?.prefetch_buffer.clamp(0, MAX_AHEAD) as usize;
        let threads =
            field(pairs, "preprocess_threads", Some(4)).map_or(1, |count: i32| count.max(1) as usize);
        let prefetcher = Prefetcher { loader: Arc::new(source), threads: threads.min(threads::cores()) };
        Ok(Self { prefetcher, ahead, batch_size, remainder, order, state: Lock::default() })
    }

    /// For an iterator with the parameters of [`Batching`].
    pub(super) fn padding(source: impl BatchLoader + 'static, pairs: Pairs, order: Order) -> Result<Self> {
        let Batching { batch_size, round_batch } = group(pairs)?;
        Self::new(
            source,
            pairs,
            batch_size.into(),
            if round_batch { Remainder::Carried } else { Remainder::Padded },
            order,
        )
    }

    fn pick(&self, state: &mut State, epoch: u64, position: usize) -> Result<Pick> {
        let (seed, number) = match self.order {
            Order::Stored => return Ok(Pick { example: position, epoch }),
            Order::ShuffledOnce(seed) => (seed, 0),
            Order::ShuffledEachEpoch(seed) => (seed, epoch),
        };
        let shuffled = match state.shuffled.take_if(|shuffled| shuffled.0 == number) {
            Some((_, shuffled)) => shuffled,
            None => {
                let mut shuffled = Scratch::collect(0..self.prefetcher.loader.len())?;
                // An example's own random numbers are the words of its position.
                Stream::new(seed, number).words_of(usize::MAX).shuffle(&mut shuffled);
                shuffled
            }
        };
        Ok(Pick { example: state.shuffled.insert((number, shuffled)).1[position], epoch })
    }

    /// The padding of the batch that begins at `start`, unless the epoch has ended there.
    fn padding_at(&self, start: usize) -> Option<usize> {
        let count = self.prefetcher.loader.len();
        let padding = (start + self.batch_size).saturating_sub(count);
        (start < count && (padding == 0 || self.remainder != Remainder::Dropped)).then_some(padding)
    }

    fn plan(&self, state: &mut State, start: usize, padding: usize) -> Result<Plan> {
        let (epoch, count) = (state.epoch, self.prefetcher.loader.len());
        let picks = (start..start + self.batch_size)
            .map(|at| self.pick(state, epoch + u64::from(at >= count), at % count));
        Ok(Plan { picks: heap::try_collect(picks)?, padding })
    }

    /// Asks for the batches that follow, as far as memory allows.
    fn prefetch(&self, state: &mut State) {
        _ = speculatively(|| {
            for batch in self.prefetcher.count()..self.ahead {
                let start = state.position + batch * self.batch_size;
                let Some(padding) = self.padding_at(start) else { break };
                self.prefetcher.add(start, self.plan(state, start, padding)?)?;
            }
            Ok::<_, Error>(())
        });
        heap::take_shortage();
    }

    /// Makes the next batch, or returns false at the end of an epoch. A failure leaves the iterator where it was,
    /// except that a batch with a damaged example is passed over, since it would fail every time.
    pub fn next(&self) -> Result<bool> {
        let (state, loader) = (&mut *self.state.lock(), &*self.prefetcher.loader);
        let start = state.position;
        let Some(padding) = self.padding_at(start) else { return Ok(false) };
        let ready = self.prefetcher.take(start);
        let was_ready = ready.is_some();
        let batch = ready.map_or_else(|| self.plan(state, start, padding)?.load(loader), Ok).map(Arc::new);
        heap::check()?;
        if batch.as_ref().err().is_none_or(|error| error.kind() == Kind::BadFile) {
            state.position = (start + self.batch_size).min(loader.len());
            state.carried = if self.remainder == Remainder::Carried { padding % loader.len() } else { 0 };
            state.batch = batch.as_ref().ok().cloned();
            if state.backoff.allows(was_ready) {
                self.prefetch(state);
            }
        }
        batch.map(|_| true)
    }

    /// Starts the next epoch.
    pub fn reset(&self) {
        let state = &mut *self.state.lock();
        self.prefetcher.clear();
        state.epoch += 1;
        state.position = std::mem::take(&mut state.carried);
        if state.backoff.rest == 0 {
            self.prefetch(state);
        }
    }

    /// The batch that was made last.
    pub fn batch(&self) -> Result<Arc<Batch>> {
        self.state
            .lock()
            .batch
            .clone()
            .ok_or_else(|| Error::invalid("the iterator has no batch; advance it first"))
    }
}

/// The runs of consecutive examples, each with its place in `picks`.
pub(super) fn runs(picks: &[Pick]) -> impl Iterator<Item = (usize, Range<usize>)> {
    picks.chunk_by(|a, b| a.example + 1 == b.example).scan(0, |end, run| {
        Some((std::mem::replace(end, *end + run.len()), run[0].example..run[0].example + run.len()))
    })
}

/// Spreads the examples of a batch over the threads, and gives the error of the first one that fails.
pub(super) fn for_each_example<I>(examples: I, task: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    let first_error = Lock::new(None::<(usize, Error)>);
    let is_first = |error: &Option<(usize, Error)>, index| error.as_ref().is_none_or(|error| index < error.0);
    heap::check()?;
    threads::for_each_item(examples.enumerate(), |(index, example), _| {
        if is_first(&first_error.lock(), index)
            && let Err(error) =
                prefetch::check_wanted().and_then(|()| task(example)).and_then(|()| heap::check())
        {
            // An earlier example on this thread may still have an error of its own to report.
            heap::take_shortage();
            let mut first = first_error.lock();
            if is_first(&first, index) {
                *first = Some((index, error));
            }
        }
    });
    first_error.replace(None).map_or(Ok(()), |(_, error)| Err(error))
}
