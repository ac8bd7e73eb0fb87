//! A linear map that only moves elements. Its transpose is another, so it is its own kind of gradient.

use smallvec::SmallVec;

use super::gpu;
use crate::cpu::movement::{self, View};
use crate::engine::prelude::*;
use crate::memory::heap;

/// Elements that go from one input to one output. The views have the same dimensions.
#[derive(Clone)]
pub struct Piece {
    pub input: usize,
    pub from: View,
    pub output: usize,
    pub to: View,
}

#[derive(Clone, Default)]
pub struct Plan {
    /// In the order of their inputs.
    pub pieces: SmallVec<[Piece; 2]>,
    /// What the outputs hold where no piece reaches, if there is such a place.
    pub background: Option<f64>,
    /// Whether an element of an input may go to several places.
    pub spreads: bool,
    /// Whether several elements may go to one place, where they add to the background.
    pub sums: bool,
}

impl Plan {
    pub fn of(pieces: impl IntoIterator<Item = Piece>) -> Result<Self> {
        Ok(Self { pieces: heap::collect_small(pieces)?, ..Self::default() })
    }

    /// The one output is this view of the first input.
    pub fn reading(from: View) -> Result<Self> {
        Self::of([Piece { input: 0, output: 0, to: View::whole(&from.dims()), from }])
    }

    /// The first input goes to this view of the one output, the rest of which is `background`.
    pub fn placing(to: View, background: f64) -> Result<Self> {
        let piece = Piece { input: 0, output: 0, from: View::whole(&to.dims()), to };
        Ok(Self { background: Some(background), ..Self::of([piece])? })
    }

    pub fn spreading(self) -> Self {
        Self { spreads: true, ..self }
    }

    fn fill_background(&self, call: &mut Call) -> Result<()> {
        self.background
            .map_or(Ok(()), |value| call.outputs.iter_mut().try_for_each(|output| output.fill(value)))
    }
}

impl Operator for Plan {
    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if self.sums {
            return call.widened(|call| {
                with_type!(number call.outputs[0].dtype, T => {
                    self.fill_background(call)?;
                    for Piece { input, from, output, to } in &self.pieces {
                        movement::add::<T>(call.inputs[*input].data(), from, call.outputs[*output].data_mut(), to);
                    }
                });
                Ok(())
            });
        }
        self.fill_background(call)?;
        for Piece { input, from, output, to } in &self.pieces {
            let source = call.inputs[*input];
            movement::copy(source.dtype.size(), source.bytes(), from, call.outputs[*output].bytes_mut(), to);
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let launch = |call: &mut Call| {
            self.fill_background(call)?;
            let launch = if self.sums { gpu::add } else { gpu::copy };
            self.pieces.iter().try_for_each(|Piece { input, from, output, to }| {
                launch(call.inputs[*input], from, &mut call.outputs[*output], to)
            })
        };
        match call.outputs[0].dtype {
            DType::Bool if self.sums => bail!("bool is not supported; cast to a numeric type"),
            _ if self.sums => call.widened(launch),
            _ => launch(call),
        }
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        for pieces in self.pieces.chunk_by(|a, b| a.input == b.input) {
            let input = pieces[0].input;
            if !g.wants(input) {
                continue;
            }
            let mut spec = g.spec(g.input(input));
            if self.spreads && spec.dtype == DType::Bool {
                spec.dtype = DType::Int64;
            }
            let is_covered = !self.spreads
                && pieces.iter().map(|piece| piece.from.size()).sum::<usize>() == spec.shape.size();
            let (mut heads, mut back) = (Vec::new(), Self::default());
            for shared in pieces.chunk_by(|a, b| a.output == b.output) {
                for piece in shared {
                    let (from, to) = (piece.to.clone(), piece.from.clone());
                    heap::push_small(&mut back.pieces, Piece { input: heads.len(), from, output: 0, to })?;
                }
                heap::push(&mut heads, g.cast(g.head(shared[0].output), spec.dtype)?)?;
            }
            (back.background, back.spreads, back.sums) =
                ((!is_covered).then_some(0.0), self.sums, self.spreads);
            let gradient = g.custom("_backward_movement", back, &heads, &[spec])?;
            g.set(input, gradient[0])?;
        }
        Ok(())
    }
}
