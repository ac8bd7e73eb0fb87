//! Bringing a saved value back, with whatever it needs that has been given up too.

use std::sync::Arc;

use super::Step;
use crate::array::{Array, Saved, Watched};
use crate::error::{Error, Result};
use crate::memory::shortage::Effort;
use crate::memory::{self, Block, heap};
use crate::profiler;
use crate::storage::Found;

/// A value that is wanted, and those of its step's inputs that have been brought back for it, which so stay.
type Frame = (Watched, Vec<Arc<Block>>);

pub fn restore(saved: &Saved) -> Result<Array> {
    let mut _stays;
    loop {
        match saved.restore() {
            Ok(array) => return Ok(array),
            Err(absent) => _stays = bring_back(absent.clone())?,
        }
    }
}

fn bring_back(value: Watched) -> Result<Arc<Block>> {
    let mut frames: Vec<Frame> = vec![(value, Vec::new())];
    while let Some((value, _)) = frames.last() {
        heap::check()?;
        let block = match value.find() {
            Found::Here(block, _) => Some(block),
            Found::OnHost(copy) => Some(value.upload(&copy)?),
            Found::Revoked(error) => return Err(error),
            // Another thread has brought back what it was wanted for.
            Found::Gone => None,
            Found::Evicted(step) => {
                let step: &Step = step.downcast_ref().expect("a route has a step");
                match inputs_of(step)? {
                    Ok(inputs) => repeat(step, &inputs, value)?,
                    Err(absent) => {
                        heap::push(&mut frames, (absent, Vec::new()))?;
                        continue;
                    }
                }
            }
        };
        frames.pop();
        match (block, frames.last_mut()) {
            (Some(block), Some((_, kept))) => heap::push(kept, block)?,
            (Some(block), None) => return Ok(block),
            (None, _) => {}
        }
    }
    Err(Error::internal("a saved value is gone"))
}

/// Or else the first that is absent.
fn inputs_of(step: &Step) -> Result<Result<Vec<Array>, Watched>> {
    let mut arrays = heap::with_capacity(step.inputs.len())?;
    for input in step.inputs.iter().filter(|input| input.lease.is_some()) {
        let Some(array) = input.array() else { return Ok(Err(input.clone())) };
        arrays.push(array);
        heap::check()?;
    }
    for (position, input) in step.inputs.iter().enumerate().filter(|(_, input)| input.lease.is_none()) {
        arrays.insert(position, Array::filled(input.spec.clone(), input.device, 0.0)?);
    }
    Ok(Ok(arrays))
}

/// Puts back every output that is absent, and gives the block of the `wanted` one.
fn repeat(step: &Step, inputs: &[Array], wanted: &Watched) -> Result<Option<Arc<Block>>> {
    let (results, pool) = (step.repeat(inputs)?, memory::pool(step.device)?);
    let restored = step.outputs.iter().zip(&results).filter(|(output, result)| output.put_back(result));
    let total = pool.note(Effort::Recomputed, restored.map(|(output, _)| output.spec.bytes()).sum());
    profiler::count_memory("recomputed bytes", total);
    // The results are still here, so nothing has given it up again.
    Ok(if let Found::Here(block, _) = wanted.find() { Some(block) } else { None })
}
