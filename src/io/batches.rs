//! The order of the examples, and their division into batches and epochs.

use std::ops::Range;
use std::sync::Arc;

use super::{BatchLoader, Batching, Pick, group};
use crate::array::Array;
use crate::cpu::threads;
use crate::error::{Error, Kind, Result};
use crate::memory::{Scratch, heap};
use crate::ops::random::Stream;
use crate::parameters::Pairs;
use crate::sync::Lock;

pub struct Batch {
    pub data: Array,
    pub labels: Array,
    /// Which example each row is.
    pub numbers: Vec<u64>,
    /// How many of the last rows only fill the batch up.
    pub padding: usize,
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
    source: Box<dyn BatchLoader>,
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
}

impl DataIter {
    pub(super) fn new(
        source: impl BatchLoader + 'static,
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
        Ok(Self { source: Box::new(source), batch_size, remainder, order, state: Lock::default() })
    }

    /// For an iterator with the parameters of [`Batching`].
    pub(super) fn padding(source: impl BatchLoader + 'static, pairs: Pairs, order: Order) -> Result<Self> {
        let Batching { batch_size, round_batch } = group(pairs)?;
        Self::new(
            source,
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
                let mut shuffled = Scratch::collect(0..self.source.len())?;
                // An example's own random numbers are the words of its position.
                Stream::new(seed, number).words_of(usize::MAX).shuffle(&mut shuffled);
                shuffled
            }
        };
        Ok(Pick { example: state.shuffled.insert((number, shuffled)).1[position], epoch })
    }

    /// Makes the next batch, or returns false at the end of an epoch. A failure leaves the iterator where it was,
    /// except that a batch with a damaged example is passed over, since it would fail every time.
    pub fn next(&self) -> Result<bool> {
        let (state, count) = (&mut *self.state.lock(), self.source.len());
        let (start, end) = (state.position, state.position + self.batch_size);
        let padding = end.saturating_sub(count);
        if start == count || (padding > 0 && self.remainder == Remainder::Dropped) {
            return Ok(false);
        }
        let epoch = state.epoch;
        let picks = heap::try_collect(
            (start..end).map(|at| self.pick(state, epoch + u64::from(at >= count), at % count)),
        )?;
        let mut numbers = heap::collect(picks.iter().map(|pick| pick.example as u64))?;
        let loaded = self.source.load(&picks, &mut numbers);
        let batch = loaded.map(|[data, labels]| Arc::new(Batch { data, labels, numbers, padding }));
        heap::check()?;
        if batch.as_ref().err().is_none_or(|error| error.kind() == Kind::BadFile) {
            state.position = end.min(count);
            state.carried = if self.remainder == Remainder::Carried { padding % count } else { 0 };
            state.batch = batch.as_ref().ok().cloned();
        }
        batch.map(|_| true)
    }

    /// Starts the next epoch.
    pub fn reset(&self) {
        let state = &mut *self.state.lock();
        state.epoch += 1;
        state.position = std::mem::take(&mut state.carried);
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
            && let Err(error) = task(example).and_then(|()| heap::check())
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
