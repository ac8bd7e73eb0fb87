//! Operators on a batch of sequences of different lengths, whose first two axes are time and batch.

use super::{Lookup, gather, pull_back};
use crate::cpu::indexed::Selection;
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::ops::on_gpu::word;
use crate::ops::positions::{positions, within};

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new(
            "SequenceMask",
            "Replaces the steps after each sequence's end.",
            |given: MaskParameters| {
                Ok(Mask {
                    sequences: Sequences::new(given.use_sequence_length, given.axis)?,
                    value: given.value,
                })
            },
        )
        .aliases(&["_npx_sequence_mask"]),
        Definition::new("SequenceLast", "Takes each sequence's last step.", |given: Parameters| {
            gather(Last(Sequences::new(given.use_sequence_length, given.axis)?))
        }),
        Definition::new(
            "SequenceReverse",
            "Reverses each sequence, and leaves its padding in place.",
            |given: Parameters| gather(Reverse(Sequences::new(given.use_sequence_length, given.axis)?)),
        ),
    ]
    .map(|definition| definition.inputs(&["data", "sequence_length"]).gpu_kernel())
    .into()
}

parameters! {
    struct MaskParameters {
        /// Whether the second input gives the lengths. Otherwise all sequences fill the axis.
        use_sequence_length: bool = false,
        /// What the steps after the end become.
        value: f32 = 0.0,
        /// The axis of time, 0 or 1. The other is the batch.
        axis: i32 = 0,
    }
}

parameters! {
    struct Parameters {
        /// Whether the second input gives the lengths. Otherwise all sequences fill the axis.
        use_sequence_length: bool = false,
        /// The axis of time, 0 or 1. The other is the batch.
        axis: i32 = 0,
    }
}

#[derive(Clone, Copy)]
struct Sequences {
    has_lengths: bool,
    time: usize,
}

impl Sequences {
    fn new(has_lengths: bool, axis: i32) -> Result<Self> {
        ensure!(axis == 0 || axis == 1, "axis is {axis}, but must be 0 or 1");
        Ok(Self { has_lengths, time: axis as usize })
    }

    /// Checks the data and the lengths, and returns the former's dimensions.
    fn infer(self, shapes: &mut Shapes) -> Result<Option<Axes<Dim>>> {
        let Some(dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(None) };
        ensure!(dims.len() >= 2, "data has {} axes, but must have at least 2", dims.len());
        if self.has_lengths {
            shapes.set_input(1, [dims[1 - self.time]])?;
        }
        Ok(Some(dims))
    }

    fn infer_types(self, types: &mut Types) -> Result<()> {
        let dtype = types.same([0], [0])?;
        if self.has_lengths {
            types.suggest_input(1, dtype);
        }
        Ok(())
    }

    /// The length of each sequence, none of which may be below `least`.
    fn lengths(self, shape: &Shape, given: Option<Tensor>, least: usize) -> Result<Scratch<usize>> {
        let steps = shape[self.time];
        if let Some(given) = given {
            return positions(given, |_, length| within("sequence_length", length, least, steps + 1));
        }
        ensure!(steps >= least, "data has no steps");
        let mut lengths = Scratch::new(shape[1 - self.time])?;
        lengths.fill(steps);
        Ok(lengths)
    }

    /// The row, counted over the first two axes, of a sequence's step.
    fn row(self, shape: &Shape, step: usize, sequence: usize) -> usize {
        if self.time == 0 { step * shape[1] + sequence } else { sequence * shape[1] + step }
    }

    /// The step and the sequence of a row.
    fn place(self, shape: &Shape, row: usize) -> (usize, usize) {
        let place = [row / shape[1], row % shape[1]];
        (place[self.time], place[1 - self.time])
    }
}

fn rows(shape: &Shape, positions: Scratch<usize>) -> Selection {
    Selection { length: shape[0] * shape[1], inner: shape.around(1).2, positions }
}

struct Last(Sequences);

impl Lookup for Last {
    fn select(&self, whole: &Shape, lengths: Option<Tensor>) -> Result<Selection> {
        let mut positions = self.0.lengths(whole, lengths, 1)?;
        for (sequence, position) in positions.iter_mut().enumerate() {
            *position = self.0.row(whole, *position - 1, sequence);
        }
        Ok(rows(whole, positions))
    }

    fn has_indices(&self) -> bool {
        self.0.has_lengths
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut dims) = self.0.infer(shapes)? else { return Ok(()) };
        dims.remove(self.0.time);
        shapes.set_output(0, dims)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.0.infer_types(types)
    }
}

struct Reverse(Sequences);

impl Lookup for Reverse {
    fn select(&self, whole: &Shape, lengths: Option<Tensor>) -> Result<Selection> {
        let (lengths, mut positions) =
            (self.0.lengths(whole, lengths, 0)?, Scratch::new(whole[0] * whole[1])?);
        for (row, position) in positions.iter_mut().enumerate() {
            let (step, sequence) = self.0.place(whole, row);
            *position = self.0.row(whole, lengths[sequence].checked_sub(step + 1).unwrap_or(step), sequence);
        }
        Ok(rows(whole, positions))
    }

    fn has_indices(&self) -> bool {
        self.0.has_lengths
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        self.0.infer(shapes).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.0.infer_types(types)
    }
}

struct Mask {
    sequences: Sequences,
    value: f32,
}

impl Operator for Mask {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.sequences.has_lengths))
    }

    fn writes(&self, _: Mode) -> Writes {
        if self.sequences.has_lengths { Writes::Direct } else { Writes::View }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        self.sequences.infer(shapes).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.sequences.infer_types(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, lengths) =
            (call.inputs[0], positions(call.inputs[1], |_, length| Ok(length.max(0) as usize))?);
        let (inner, sequences) = (data.shape.around(1).2, self.sequences);
        let each = per_task(inner);
        let is_kept = |row: usize| {
            let (step, sequence) = sequences.place(data.shape, row);
            step < lengths[sequence]
        };
        with_type!(any data.dtype, T => {
            threads::for_each_chunk(call.outputs[0].data_mut::<T>(), each * inner, |task, chunk| {
                for (output, row) in chunk.chunks_mut(inner).zip(task * each..) {
                    if is_kept(row) {
                        output.copy_from_slice(&data.data()[row * inner..][..inner]);
                    } else {
                        output.fill(self.value.cast());
                    }
                }
            });
        });
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let [data, lengths] = *leading(&mut call.inputs);
        let ((_, second_axis, inner), filler) = (data.shape.around(1), word(self.value.into(), data.dtype));
        let output = [call.outputs[0].address(), data.size(), data.dtype.size()];
        let divisors = [second_axis, inner].map(Divisor::new);
        Kernel::new("indexing", "sequence_mask").launch_struct(
            call.device.id,
            Grid::elements(data.size()),
            &[
                &data.address(),
                &GpuElements::from(lengths),
                &output,
                &filler,
                &self.sequences.time,
                &divisors,
            ],
        )
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let lengths = self.sequences.has_lengths.then(|| g.input(1));
        pull_back(g, Self { value: 0.0, ..*self }, lengths, 0)
    }
}
