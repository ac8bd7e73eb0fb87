//! `add_n`: the sum of any number of arrays, in one pass over the result.

use crate::cpu::threads;
use crate::engine::elementwise::functions::ADD;
use crate::engine::elementwise::{Elements, Staging, evaluate, gpu, store};
use crate::engine::prelude::*;
use crate::ops::sparse::{cells, lazy_update};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("add_n", "The sum of arrays of one shape.", |sum: AddN| {
            ensure!(sum.num_args > 0, "num_args is {}, but must be positive", sum.num_args);
            Ok(sum)
        })
        .variadic("args", "num_args")
        .listing(&[])
        .aliases(&["ElementWiseSum", "_sparse_ElementWiseSum", "_sparse_add_n"]),
    ]
}

parameters! {
    struct AddN {
        num_args: i32,
    }
}

impl Operator for AddN {
    fn input_count(&self) -> Option<usize> {
        Some(self.num_args as usize)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::ElementWise)
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let sparse_count = inputs.formats.iter().filter(|&&format| format != Format::Dense).count();
        match inputs.formats {
            [Format::RowSparse, ..] if inputs.are_alike() => {
                Some(Sparse::new(Format::RowSparse, cells::add_alike))
            }
            _ if sparse_count > 2 => Some(Sparse::new(Format::Dense, cells::add_mixed)),
            [Format::Dense, _] if sparse_count == 1 => Some(lazy_update(Format::Dense)),
            _ => None,
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let output = &mut call.outputs[0];
        match (&call.inputs[..], output.dtype) {
            (&[a, b], _) => evaluate(&ADD, &[a.into(), b.into()], output)?,
            (inputs, DType::Float32 | DType::Float16) => add::<f32>(inputs, output),
            (inputs, DType::Float64) => add::<f64>(inputs, output),
            (inputs, _) => add::<i64>(inputs, output),
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        gpu::add(&call.inputs, &call.outputs[0])
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        (0..g.input_count()).try_for_each(|input| g.set(input, g.head(0)))
    }
}

fn add<T: Number>(inputs: &[Tensor], output: &mut TensorMut) {
    const TASK: usize = 1 << 14;
    let (dtype, capacity) = (output.dtype, Staging::capacity::<T>());
    threads::for_each_chunk(output.bytes_mut(), TASK * dtype.size(), |task, bytes| {
        let (mut sums, mut staging) = (Staging::default(), Staging::default());
        for (block, bytes) in bytes.chunks_mut(capacity * dtype.size()).enumerate() {
            let sums = sums.first::<T>(bytes.len() / dtype.size());
            sums.fill(T::ZERO);
            for &input in inputs {
                let (elements, start) = match input.is_in_place() {
                    true => (Elements { dtype, bytes }, 0),
                    false => (input.into(), task * TASK + block * capacity),
                };
                let terms = elements.block::<T>(start, sums.len(), &mut staging);
                sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
            }
            store(sums, dtype, bytes);
        }
    });
}
