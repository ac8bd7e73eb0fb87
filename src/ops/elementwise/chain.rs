//! Element-wise operators that run together, a block at a time, so that the values between them stay in cache.

use smallvec::SmallVec;

use super::Operand;
use super::evaluate::{Link, MOST_LINKS, MOST_READERS, Source, evaluate_chain};
use super::map::{Map, Slot};
use crate::ops::prelude::*;

/// Its inputs and results are all float32 or all float64, so it gives the very values that its parts would.
#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
    /// What the links read besides each other's results.
    slots: Vec<Slot>,
    input_count: usize,
    result: Option<Spec>,
}

impl Chain {
    fn append(&mut self, next: Use, previous: Option<usize>) -> Option<()> {
        let dtype = next.output.dtype;
        let is_uniform = matches!(dtype, DType::Float32 | DType::Float64)
            && next.inputs.iter().all(|input| input.dtype == dtype);
        let map: Map = next.op.as_map(dtype).filter(|_| is_uniform)?;
        let (function, slots) = map.bound(dtype);
        let keeps_shape = self.result.as_ref().is_none_or(|result| result == next.output);
        if !keeps_shape || self.links.len() == MOST_LINKS || self.slots.len() + slots.len() > MOST_READERS {
            return None;
        }
        let mut sources = SmallVec::new();
        for slot in slots {
            let slot = match slot {
                Slot::Input(input) if Some(input) == previous => {
                    sources.push(Source::Previous);
                    continue;
                }
                Slot::Input(input) => {
                    Slot::Input(self.input_count + input - usize::from(previous.is_some_and(|at| at < input)))
                }
                constant => constant,
            };
            sources.push(Source::Operand(self.slots.len()));
            self.slots.push(slot);
        }
        self.links.push(Link { function, sources });
        self.input_count += next.inputs.len() - usize::from(previous.is_some());
        self.result = Some(next.output.clone());
        Some(())
    }
}

impl Fusion for Chain {
    const STANDS_ALONE: bool = false;

    fn start(first: Use) -> Option<Self> {
        let mut chain = Self::default();
        chain.append(first, None).map(|()| chain)
    }

    fn absorb(&mut self, next: Use, position: usize) -> bool {
        self.append(next, Some(position)).is_some()
    }
}

impl Operator for Chain {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn channels_last(&self, used: Use) -> Option<ChannelsLast> {
        ChannelsLast::unchanged(used)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let operands: SmallVec<[Operand; MOST_READERS]> =
            self.slots.iter().map(|slot| slot.operand(&call.inputs)).collect();
        evaluate_chain(&self.links, &operands, &mut call.outputs[0]);
        Ok(())
    }
}
