//! A recorded call that can be made again, and the list of them all.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::IS_ON;
use crate::array::{Array, Arrays, Watched};
use crate::device::Device;
use crate::engine::{Op, OpKernel};
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::random::Draws;
use crate::profiler::Watch;
use crate::shape::Spec;
use crate::sync::Lock;

/// After this many repeats in one backward pass a step's results stay, which bounds the extra work.
const MAX_REPEATS: u32 = 16;
/// About how many multiplications take as long as a byte of an array does, and how many bytes as long as a call.
const MULTIPLICATIONS_PER_BYTE: f64 = 8.0;
const BYTES_PER_CALL: f64 = 16e3;

static STEPS: Lock<Steps> = Lock::new(Steps { slots: Vec::new(), first_free: 0, count: 0 });

struct Steps {
    slots: Vec<Slot>,
    first_free: usize,
    count: usize,
}

enum Slot {
    Taken(Weak<Step>),
    /// With the next free one.
    Free(usize),
}

pub fn count() -> usize {
    STEPS.lock().count
}

pub fn all() -> Result<Vec<Arc<Step>>> {
    let steps = STEPS.lock();
    let mut all = heap::with_capacity(steps.count)?;
    all.extend(
        steps
            .slots
            .iter()
            .filter_map(|slot| if let Slot::Taken(step) = slot { step.upgrade() } else { None }),
    );
    Ok(all)
}

pub struct Step {
    op: Op,
    mode: Mode,
    pub device: Device,
    /// One that the results don't depend on has no lease.
    pub inputs: Vec<Watched>,
    /// Nor has one that is no array of its own.
    pub outputs: Vec<Watched>,
    draws: Draws,
    repeats: AtomicU32,
    slot: usize,
}

impl Step {
    /// Calls `run`, which computes the kernel's outputs. Also gives the step, if there can be one.
    #[inline]
    pub fn around(
        kernel: &OpKernel,
        arrays: &mut [Array],
        device: Device,
        is_recorded: bool,
        run: impl FnOnce(&mut [Array]) -> Result<Arrays>,
    ) -> Result<(Arrays, Option<Arc<Self>>)> {
        let Some(inputs) = is_recorded.then(|| Self::watch(kernel, arrays, device)).flatten() else {
            return Ok((run(arrays)?, None));
        };
        let (results, draws) = Draws::noting(|| run(arrays));
        let results = results?;
        let step = draws.and_then(|draws| Self::new(kernel, device, inputs, &results, draws));
        Ok((results, step))
    }

    fn watch(kernel: &OpKernel, arrays: &[Array], device: Device) -> Option<Vec<Watched>> {
        let OpKernel { op, mode, .. } = kernel;
        let mut inputs = (IS_ON.load(Relaxed) && op.is_repeatable(*mode))
            .then(|| heap::with_capacity(arrays.len()).ok())??;
        for (input, array) in arrays.iter().enumerate() {
            inputs.push(match op.ignores(input, *mode) {
                true => Watched::unknown(array),
                false => Some(Watched::new(array).ok()?)
                    .filter(|watched| watched.lease.is_some() && !op.mutates(input, *mode, device))?,
            });
            heap::check().ok()?;
        }
        Some(inputs)
    }

    fn new(
        kernel: &OpKernel,
        device: Device,
        inputs: Vec<Watched>,
        results: &[Array],
        draws: Draws,
    ) -> Option<Arc<Self>> {
        // One that has failed would fail again, and be reported twice.
        if results.iter().any(|result| result.is_sparse() || result.is_lost()) {
            return None;
        }
        let mut outputs: Vec<Watched> = heap::with_capacity(results.len()).ok()?;
        for result in results {
            outputs.push(if result.is_unwatched() && result.device().shares_memory_with(device) {
                Watched::new(result).ok()?
            } else {
                Watched::unknown(result)
            });
            heap::check().ok()?;
        }
        outputs.iter().find(|output| output.lease.is_some())?;
        let (op, mode, steps) = (kernel.op.clone(), kernel.mode, &mut *STEPS.lock());
        let slot = steps.first_free;
        if slot == steps.slots.len() {
            heap::push(&mut steps.slots, Slot::Free(slot + 1)).ok()?;
        }
        let step = Arc::new(Self { op, mode, device, inputs, outputs, draws, repeats: 0.into(), slot });
        if let Slot::Free(next) =
            std::mem::replace(&mut steps.slots[slot], Slot::Taken(Arc::downgrade(&step)))
        {
            (steps.first_free, steps.count) = (next, steps.count + 1);
        }
        Some(step)
    }

    pub fn forget_repeats(&self) {
        self.repeats.store(0, Relaxed);
    }

    pub fn may_repeat(&self) -> bool {
        self.repeats.load(Relaxed) < MAX_REPEATS
    }

    /// As the bytes that could be read or written in the same time.
    pub fn cost(&self) -> Result<f64> {
        let inputs: smallvec::SmallVec<[&Spec; 8]> =
            heap::collect_small(self.inputs.iter().map(|input| &input.spec))?;
        let bytes: f64 = self.inputs.iter().chain(&self.outputs).map(|array| array.spec.bytes() as f64).sum();
        let multiplications =
            self.outputs.first().map_or(0.0, |output| self.op.multiplications(&inputs, &output.spec));
        Ok(BYTES_PER_CALL + bytes + multiplications / MULTIPLICATIONS_PER_BYTE)
    }

    pub fn repeat(&self, inputs: &[Array]) -> Result<Arrays> {
        self.repeats.fetch_add(1, Relaxed);
        let specs = heap::collect_small(self.outputs.iter().map(|output| output.spec.clone()))?;
        let (kernel, _watch) = (OpKernel::new(self.op.clone(), specs, self.mode), Watch::node("recomputed"));
        self.mode.during(|| self.draws.repeating(|| kernel.run_apart(inputs, self.device)))
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let steps = &mut *STEPS.lock();
        steps.slots[self.slot] = Slot::Free(std::mem::replace(&mut steps.first_free, self.slot));
        steps.count -= 1;
        if steps.count == 0 {
            (steps.slots, steps.first_free) = (Vec::new(), 0);
            super::start_afresh();
        }
    }
}
