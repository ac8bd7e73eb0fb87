//! How a deferred failure passes from an operator's inputs to its results, and what becomes of a write that it spoils.

use std::ops::Range;

use smallvec::SmallVec;

use super::failure::Failure;
use super::lineage::{Id, Lineage, Sources};
use super::mark::{Cause, Effect, Mark, Marks};
use super::skips;
use crate::error::{Error, Result};
use crate::memory::heap;

/// What a storage has been used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An operator's result.
    Computed,
    /// It was loaded, or made from nothing, or has been written in place.
    Stored,
    /// Each backward pass overwrites it. Its old elements belong to another batch, so no write to it is an update.
    Gradient,
    /// Backward passes add to it.
    GradientSum,
}

/// What a write is to the array's old elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// They are of no more use, as in an executor's outputs.
    Replace,
    /// The program asked for the write. It is an update if its value was computed from them.
    Infer,
    /// They are state, which is as good without this write.
    Update,
}

/// What is known of a storage's elements besides their values. Ranges are in bytes.
pub struct Status {
    id: Id,
    pub role: Role,
    lineage: Lineage,
    marks: Marks,
}

/// What a value takes over from the arrays that it is computed from.
#[derive(Clone, Default)]
pub struct Provenance {
    lineage: Lineage,
    /// The effect is `Lost` or `Unreported`.
    mark: Option<Box<(Effect, Cause)>>,
}

impl Provenance {
    /// Makes a default provenance that of a value computed from these bytes. It is filled in place, since every small
    /// operator would pay for moving it.
    #[inline(always)]
    pub fn take<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a Status, Range<usize>)> + Clone,
    ) -> Result<()> {
        let mut has_more = false;
        for (input, _) in inputs.clone() {
            self.lineage.add_parent(input.id, input.role != Role::Computed);
            has_more |= !(input.lineage.is_empty() && input.marks.is_empty());
        }
        if has_more { self.take_more(inputs) } else { Ok(()) }
    }

    #[inline(never)]
    fn take_more<'a>(&mut self, inputs: impl Iterator<Item = (&'a Status, Range<usize>)>) -> Result<()> {
        let inputs: SmallVec<[_; 5]> = heap::collect_small(inputs)?;
        self.lineage.add_ancestors(inputs.iter().map(|(input, _)| &input.lineage));
        if !inputs.iter().all(|(input, _)| input.marks.is_empty()) {
            self.mark = Self::inherited(inputs.iter().cloned())?;
        }
        Ok(())
    }

    #[cold]
    fn inherited<'a>(
        inputs: impl Iterator<Item = (&'a Status, Range<usize>)> + Clone,
    ) -> Result<Option<Box<(Effect, Cause)>>> {
        let marks = inputs.clone().flat_map(|(input, range)| input.marks.on(&range));
        let urgency = |mark: &&Mark| (mark.effect == Effect::Unreported, mark.cause.failure.is_raised());
        let Some(chosen) = marks.clone().min_by_key(urgency) else { return Ok(None) };
        let failure = chosen.cause.failure.clone();
        marks.clone().try_for_each(|other| failure.merge(&other.cause.failure))?;
        if chosen.effect == Effect::Unreported {
            return Ok(Some(Box::new((Effect::Unreported, chosen.cause.clone()))));
        }
        let failed = marks.filter(|mark| mark.effect != Effect::Unreported);
        let near = inputs.flat_map(|(input, _)| input.lineage.ids().chain([input.id]));
        let cause = Cause {
            failure,
            sources: Sources::of(near, failed.clone().map(|mark| &mark.cause.sources))?,
            is_of_gradient: failed.clone().any(|mark| mark.cause.is_of_gradient),
            depth: failed.map(|mark| mark.cause.depth + 1).max().unwrap_or(0),
        };
        Ok(Some(Box::new((Effect::Lost, cause))))
    }

    /// Makes the value a failed one, because its operator has met a deferred error in these inputs.
    #[cold]
    pub fn fail(&mut self, error: Error, inputs: impl Iterator<Item = Id>) -> Result<()> {
        let failure = Failure::new(error)?;
        self.mark.iter().try_for_each(|unreported| failure.merge(&unreported.1.failure))?;
        let sources = Sources::of(self.lineage.ids().chain(inputs), [].into_iter())?;
        let cause = Cause { failure, sources, is_of_gradient: false, depth: 0 };
        self.mark = Some(Box::new((Effect::Lost, cause)));
        Ok(())
    }

    /// Makes the value a failed one, with an error that the present call raises.
    #[cold]
    pub fn fail_with_call(&mut self, error: Error) {
        let failure = Failure::uncharged(error);
        failure.raise();
        let cause = Cause { failure, sources: Sources::default(), is_of_gradient: false, depth: 0 };
        self.mark = Some(Box::new((Effect::Lost, cause)));
    }

    pub fn shares_failure(&self, other: &Self) -> bool {
        let both = self.failure().zip(other.failure());
        both.is_some_and(|(own, other)| std::sync::Arc::ptr_eq(&own.failure, &other.failure))
    }

    /// Makes the value a variable's gradient, which counts as computed from that variable and from nothing else.
    /// Otherwise all the buffers of a training loop would descend from each other.
    pub fn into_gradient(mut self, variable: Id) -> Result<Self> {
        self.lineage = Lineage::only(variable);
        if let Some((Effect::Lost, cause)) = self.mark.as_deref_mut() {
            cause.sources = Sources::of([variable].into_iter(), [].into_iter())?;
            cause.is_of_gradient = true;
        }
        Ok(self)
    }

    #[inline]
    fn failure(&self) -> Option<&Cause> {
        self.mark.as_ref().filter(|mark| mark.0 == Effect::Lost).map(|mark| &mark.1)
    }

    /// Whether the value can't be computed.
    #[inline]
    pub fn is_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// Whether reading the value would raise nothing.
    pub fn is_clean(&self) -> bool {
        self.mark.is_none()
    }

    #[inline]
    fn new_mark(&self) -> Option<std::sync::Arc<Mark>> {
        self.mark.as_ref().map(|mark| Mark::new(mark.0, mark.1.clone()))
    }
}

impl Status {
    /// That of a storage whose `range` holds a new value.
    #[inline(always)]
    pub fn new(value: &Provenance, range: Range<usize>) -> Self {
        let role = if value.lineage.is_empty() { Role::Stored } else { Role::Computed };
        let mut marks = Marks::default();
        marks.set(range, value.new_mark());
        Self { id: Id::new(), role, lineage: value.lineage, marks }
    }

    /// That of a storage whose bytes `to` are the same elements as `from`, perhaps in another order.
    #[inline]
    pub fn of_copy(&self, from: Range<usize>, to: Range<usize>) -> Self {
        let mut lineage = Lineage::default();
        lineage.add_parent(self.id, self.role != Role::Computed);
        lineage.add_ancestors([&self.lineage].into_iter());
        let mut copy = Self::new(&Provenance { lineage, mark: None }, 0..0);
        copy.marks.set(to, self.gravest(&from).map(|mark| Mark::new(mark.effect, mark.cause.clone())));
        copy
    }

    /// That of a storage that replaces this one under the same array.
    pub fn successor(&self) -> Self {
        Self { marks: Marks::default(), ..*self }
    }

    #[inline]
    fn gravest(&self, range: &Range<usize>) -> Option<&Mark> {
        (!self.marks.is_empty()).then(|| self.marks.on(range).min_by_key(|mark| mark.effect as u8))?
    }

    /// Orders ranges, with those that have failed first.
    pub fn soundness(&self, range: &Range<usize>) -> impl Ord + use<> {
        self.gravest(range).map_or(u8::MAX, |mark| mark.effect as u8)
    }

    pub fn id(&self) -> Id {
        self.id
    }

    pub fn is_lost(&self, range: &Range<usize>) -> bool {
        self.gravest(range).is_some_and(|mark| mark.effect == Effect::Lost)
    }

    /// Raises the failures of these bytes, unless this thread has already been told.
    #[inline]
    pub fn report(&self, range: &Range<usize>) -> Result<()> {
        if self.marks.is_empty() {
            return Ok(());
        }
        self.marks.on(range).map(Mark::report).fold(Ok(()), Result::and)
    }

    /// As [`Status::report`], but bytes that are lost raise every time.
    pub fn require_sound(&self, range: &Range<usize>) -> Result<()> {
        self.report(range)?;
        self.gravest(range).map_or(Ok(()), |mark| Err(mark.cause.failure.raise()))
    }

    #[inline]
    pub fn is_updated_by(&self, value: &Provenance, intent: Intent) -> bool {
        match intent {
            Intent::Replace => false,
            Intent::Update => true,
            Intent::Infer if self.role == Role::Gradient => false,
            Intent::Infer => {
                value.lineage.contains(self.id)
                    || value.failure().is_some_and(|cause| cause.sources.contains(self.id))
            }
        }
    }

    /// Fails a sound value that is about to be written here, if it is the rest of a step that has been skipped.
    #[inline]
    pub fn check_step(&self, value: &mut Provenance, intent: Intent) {
        if intent == Intent::Infer
            && !value.is_failed()
            && self.is_updated_by(value, intent)
            && let Some(cause) = skips::missed(&value.lineage, self.id)
        {
            value.mark = Some(Box::new((Effect::Lost, cause)));
        }
    }

    /// Records that `range` now holds `value`, or blanks in its place.
    #[inline]
    pub fn note_written(&mut self, range: Range<usize>, value: &Provenance, intent: Intent) {
        // A weight forgets its past, or every buffer that has ever fed it would count as updated by its results.
        self.lineage = if self.is_updated_by(value, intent) { Lineage::default() } else { value.lineage };
        if self.role == Role::Computed && intent != Intent::Replace {
            self.role = Role::Stored;
        }
        self.marks.set(range, value.new_mark());
    }

    /// Records that `value` has been assigned to a part of `whole`, which includes all of `covered`.
    pub fn note_assigned(&mut self, whole: Range<usize>, covered: Range<usize>, value: &Provenance) {
        self.note_written(covered, &Provenance::default(), Intent::Update);
        if !value.is_clean() && self.gravest(&whole).is_none() {
            self.marks.set(whole, value.new_mark());
        }
    }

    /// Records that `range` keeps its elements, because the `value` that was to be assigned to a part of it has failed.
    /// Unless that was an update, the part is now out of date, so the program is told even if it knows of the failure.
    #[cold]
    pub fn note_unassigned(&mut self, range: Range<usize>, value: &Provenance) -> Result<()> {
        let mut value = value.clone();
        if !self.is_updated_by(&value, Intent::Infer)
            && let Some((_, cause)) = value.mark.as_deref_mut()
            && cause.failure.is_raised()
        {
            cause.failure = Failure::new(cause.failure.error())?;
        }
        self.note_skipped(range, &value, Intent::Infer)
    }

    /// Records that `range` keeps its elements, because the `value` that would have updated them has failed.
    #[cold]
    pub fn note_skipped(&mut self, range: Range<usize>, value: &Provenance, intent: Intent) -> Result<()> {
        let Some(mut cause) = value.failure().filter(|_| !self.is_lost(&range)).cloned() else {
            return Ok(());
        };
        let is_stepped = cause.is_of_gradient && self.role != Role::GradientSum;
        if skips::note(self.id, &cause, is_stepped) {
            cause.failure = Failure::new(cause.failure.error().during(
                "an update was skipped again, because it uses an array that failed in an earlier step; make that \
                 array anew, and keep state by writing in place, as in v[:] = 0.9 * v + g. It failed in",
            ))?;
        }
        if !cause.failure.is_raised() {
            cause.failure.charge_to_this_thread()?;
            self.marks.on(&range).try_for_each(|old| cause.failure.merge(&old.cause.failure))?;
            let effect =
                if is_stepped || intent == Intent::Update { Effect::Unreported } else { Effect::Skipped };
            self.marks.set(range, Some(Mark::new(effect, cause)));
        }
        Ok(())
    }
}
