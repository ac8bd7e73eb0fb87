//! The kernels that each thread has lately called, so that a call in a loop parses its parameters, infers its
//! outputs and compiles its gradient only once.

use std::sync::Arc;

use super::{Definition, OpKernel};
use crate::array::Array;
use crate::error::Result;
use crate::memory::{PerThread, heap};
use crate::mode::Mode;
use crate::parameters::Pairs;
use crate::shape::Spec;

/// A kernel has one place, which its key decides, and takes it from any other.
const PLACES: usize = 512;
/// Calls with longer keys or more outputs are not remembered, which bounds the memory.
const KEY_WORDS: usize = 64;
const MAX_OUTPUTS: usize = 8;

type Place = Option<(Box<[u64]>, Arc<OpKernel>)>;

static RECENT: PerThread<Vec<Place>> = PerThread::new();

/// All that a kernel depends on, as words.
struct Key {
    words: [u64; KEY_WORDS],
    len: usize,
    hash: u64,
}

impl Key {
    #[inline(always)]
    fn push(&mut self, word: u64) -> Option<()> {
        *self.words.get_mut(self.len)? = word;
        self.len += 1;
        self.hash = (self.hash.rotate_left(26) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Some(())
    }

    /// Each part starts with its length, so different calls have different keys.
    #[inline(always)]
    fn describe<'a>(
        &mut self,
        definition: &Definition,
        pairs: Pairs,
        counts: [usize; 2],
        specs: impl Iterator<Item = &'a Spec>,
        mode: Mode,
    ) -> Option<()> {
        self.push(std::ptr::from_ref(definition).addr() as u64)?;
        self.push((counts[0] as u64) << 32 | counts[1] as u64)?;
        self.push(u64::from(mode.train) | u64::from(mode.recording) << 1 | u64::from(mode.numpy) << 2)?;
        for spec in specs {
            self.push((spec.shape.rank() as u64) << 8 | spec.dtype as u64)?;
            spec.shape.iter().try_for_each(|&dim| self.push(dim as u64))?;
        }
        for text in pairs.iter().flat_map(|&(key, value)| [key, value]) {
            self.push(text.len() as u64)?;
            let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
            text.as_bytes().chunks(8).try_for_each(|bytes| self.push(word(bytes)))?;
        }
        Some(())
    }

    fn place(&self) -> usize {
        (self.hash >> 40) as usize % PLACES
    }
}

/// The kernel for one imperative call, whose first outputs must agree with `targets`.
pub fn kernel<'a>(
    definition: &'static Definition,
    pairs: Pairs,
    inputs: impl ExactSizeIterator<Item = &'a Array> + Clone,
    targets: impl ExactSizeIterator<Item = &'a Spec> + Clone,
    mode: Mode,
) -> Result<Arc<OpKernel>> {
    let (mut key, counts) = (Key { words: [0; _], len: 0, hash: 0 }, [inputs.len(), targets.len()]);
    // The program's own operators may depend on more than their parameters, and must be dropped on time.
    let has_key = !definition.is_foreign
        && key
            .describe(definition, pairs, counts, inputs.clone().map(Array::spec).chain(targets.clone()), mode)
            .is_some();
    let find = |places: &mut Vec<Place>| {
        let (words, kernel) = places.get(key.place())?.as_ref()?;
        (**words == key.words[..key.len]).then(|| kernel.clone())
    };
    if has_key && let Some(Some(kernel)) = RECENT.with(find) {
        return Ok(kernel);
    }
    let op = definition.instantiate(pairs, Some(inputs.len()))?;
    let kernel = Arc::new(OpKernel::for_arrays(op, inputs, targets, mode)?);
    let remember = |places: &mut Vec<Place>| {
        if places.is_empty() {
            *places = heap::filled(None, PLACES)?;
        }
        places[key.place()] = Some((key.words[..key.len].into(), kernel.clone()));
        Ok(())
    };
    if has_key && kernel.outputs.len() <= MAX_OUTPUTS && !kernel.op.is_data_dependent() {
        RECENT.with(remember).transpose()?;
    }
    Ok(kernel)
}

/// Forgets the calling thread's kernels.
pub fn forget() {
    RECENT.with(|places| places.fill(None));
}
