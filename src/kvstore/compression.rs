//! 2-bit compression: a gradient's element counts as the threshold, its negative or 0, and the rest is carried over.

use crate::array::Array;
use crate::engine::{Op, with_scalar};
use crate::error::Result;
use crate::memory::heap;
use crate::parameters::{Pairs, field};

choices! { enum Method { Off = "none", TwoBits = "2bit" } }

#[derive(Clone, Copy)]
pub struct Compression {
    threshold: f64,
}

impl Compression {
    /// Unknown keys are passed over, as in 1.9.1.
    pub fn parse(pairs: Pairs) -> Result<Option<Self>> {
        let (method, threshold) = (field(pairs, "type", None)?, field(pairs, "threshold", Some(0.5f32))?);
        ensure!(threshold > 0.0, "threshold is {threshold}, but must be positive");
        Ok(matches!(method, Method::TwoBits).then_some(Self { threshold: threshold.into() }))
    }

    /// Replaces each device's term, and returns the residuals that are to replace `old`. Sparse terms stay as they are.
    pub fn apply(self, terms: &mut [Array], old: &[Array]) -> Result<Vec<Array>> {
        if terms.iter().any(|term| term.is_sparse() || !term.dtype().is_float()) {
            return heap::collect(old.iter().cloned());
        }
        let binary = |name, first: Array, second: Array| {
            let spec = first.spec().clone();
            Op::named(name, &[], 2)?.run_to([first, second], spec)
        };
        heap::try_collect(terms.iter_mut().enumerate().map(|(position, term)| {
            let total = match old.get(position).filter(|residual| residual.spec() == term.spec()) {
                Some(residual) => {
                    binary("elemwise_add", term.clone(), residual.clone().usable_on(term.device())?)?
                }
                None => term.clone(),
            };
            let above = with_scalar("_greater_equal_scalar", total.clone(), self.threshold)?;
            let below = with_scalar("_lesser_equal_scalar", total.clone(), -self.threshold)?;
            *term = with_scalar("_mul_scalar", binary("elemwise_sub", above, below)?, self.threshold)?;
            binary("elemwise_sub", total, term.clone())
        }))
    }
}
