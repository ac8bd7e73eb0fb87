//! `nonzero`, `unique` and `bincount`, whose results have as many entries as they find.

use crate::cpu::indexed::Selection;
use crate::device::Device;
use crate::engine::elementwise::{Elements, store};
use crate::engine::prelude::*;
use crate::ops::positions::{nonzero, whole_numbers};

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_npx_nonzero", "The coordinates of each element that is not 0.", |()| Ok(Nonzero))
            .aliases(&["_npi_nonzero"])
            .inputs(&["x"]),
        Definition::new("_npi_unique", "The different elements or slices, in order.", Ok::<Unique, _>)
            .monitored_as("data"),
        Definition::new("_npi_bincount", "How often each whole number occurs.", Ok::<BinCount, _>)
            .inputs(&["data", "weights"]),
    ]
    .map(Definition::zero_gradient)
    .into()
}

struct Nonzero;

impl Operator for Nonzero {
    fn is_data_dependent(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [None, shapes.input(0).rank().map(|rank| rank.max(1))])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [Some(nonzero(inputs[0])?.len()), None])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (shape, output) = (call.inputs[0].shape, &mut call.outputs[0]);
        let (positions, rank) = (nonzero(call.inputs[0])?, output.shape[1]);
        unchanged(positions.len() == output.shape[0])?;
        for (coordinates, &position) in output.data_mut::<i64>().chunks_mut(rank).zip(&*positions) {
            coordinates[0] = 0;
            coordinates.iter_mut().zip(&**shape).rfold(position, |rest, (coordinate, dim)| {
                *coordinate = (rest % dim) as i64;
                rest / dim
            });
        }
        Ok(())
    }
}

/// No lock is held between measuring an input and computing from it.
fn unchanged(fits: bool) -> Result<()> {
    ensure!(fits, "another thread changed the input during the call");
    Ok(())
}

parameters! {
    struct Unique {
        /// Whether to return where each first occurs.
        return_index: bool = false,
        /// Whether to return which of them each element or slice of the input is.
        return_inverse: bool = false,
        /// Whether to return how often each occurs.
        return_counts: bool = false,
        /// The axis whose slices are compared; the elements if None.
        axis: Option<i32> = None,
    }
}

/// A number that sorts as the element does. NaN comes last, and equals itself.
fn sort_key<T: Element>(element: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    match element.to_f64() + 0.0 {
        _ if !T::DTYPE.is_float() => element.to_i64().cast_unsigned() ^ SIGN,
        value if value.is_nan() => u64::MAX,
        value if value < 0.0 => !value.to_bits(),
        value => value.to_bits() | SIGN,
    }
}

/// The slices of an array along one axis, in order.
struct Sorted {
    keys: Scratch<u64>,
    width: usize,
    order: Scratch<usize>,
}

impl Sorted {
    fn new(data: Tensor, (outer, length, inner): (usize, usize, usize)) -> Result<Self> {
        if data.device().is_gpu() {
            return Self::new(Buffer::copy_of(data, Device::CPU)?.view(), (outer, length, inner));
        }
        let (mut keys, mut order, width) = (Scratch::new(data.size())?, Scratch::new(length)?, outer * inner);
        with_type!(any data.dtype, T => {
            for (row, elements) in data.data::<T>().chunks(inner.max(1)).enumerate() {
                let keys = &mut keys[row % length * width + row / length * inner..];
                keys.iter_mut().zip(elements).for_each(|(key, &element)| *key = sort_key(element));
            }
        });
        if width == 1 {
            // Beside their places, the keys need not be looked up for each comparison.
            let mut pairs = Scratch::collect((0..length).map(|at| u128::from(keys[at]) << 64 | at as u128))?;
            pairs.sort_unstable();
            order.iter_mut().zip(&*pairs).for_each(|(slot, &pair)| *slot = pair as usize);
        } else {
            order.iter_mut().zip(0..).for_each(|(slot, slice)| *slot = slice);
            order.sort_unstable_by_key(|&slice: &usize| (&keys[slice * width..][..width], slice));
        }
        Ok(Self { keys, width, order })
    }

    /// The positions of each set of equal slices, from the first.
    fn groups(&self) -> impl Iterator<Item = &[usize]> {
        let key = |slice: usize| &self.keys[slice * self.width..][..self.width];
        self.order.chunk_by(move |&a, &b| key(a) == key(b))
    }
}

impl Unique {
    fn layout(&self, shape: &Shape) -> Result<(usize, usize, usize)> {
        self.axis.map_or(Ok((1, shape.size(), 1)), |axis| Ok(shape.around(resolve_axis(axis, shape.rank())?)))
    }

    fn set_outputs(&self, shapes: &mut Shapes, count: Dim) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let mut dims =
            if self.axis.is_some() { Axes::from_slice(dims) } else { Axes::from_elem(data.size(), 1) };
        let axis = resolve_axis(self.axis.unwrap_or(0), dims.len())?;
        let length = std::mem::replace(&mut dims[axis], count);
        shapes.set_output(0, dims)?;
        let extras = [(self.return_index, count), (self.return_inverse, length), (self.return_counts, count)];
        (1..)
            .zip(extras.iter().filter(|extra| extra.0))
            .try_for_each(|(output, extra)| shapes.set_output(output, [extra.1]))
    }
}

impl Operator for Unique {
    fn outputs(&self) -> Outputs {
        Outputs::visible(
            1 + [self.return_index, self.return_inverse, self.return_counts]
                .map(usize::from)
                .iter()
                .sum::<usize>(),
        )
    }

    fn is_data_dependent(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.set_outputs(shapes, None)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0])?;
        (1..types.output_count()).try_for_each(|output| types.set_output(output, DType::Int64))
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        self.set_outputs(
            shapes,
            Some(Sorted::new(inputs[0], self.layout(inputs[0].shape)?)?.groups().count()),
        )
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, (values, extras)) = (call.inputs[0], call.outputs.split_at_mut(1));
        let layout @ (_, length, inner) = self.layout(data.shape)?;
        let (sorted, count) = (Sorted::new(data, layout)?, self.layout(values[0].shape)?.1);
        unchanged(sorted.groups().count() == count)?;
        let mut extras = extras.iter_mut().map(TensorMut::data_mut::<i64>);
        let [mut firsts, mut inverse, mut counts] =
            [self.return_index, self.return_inverse, self.return_counts]
                .map(|wanted| wanted.then(|| extras.next()).flatten());
        let mut positions = Scratch::new(count)?;
        for (at, group) in sorted.groups().enumerate() {
            positions[at] = group[0];
            firsts.iter_mut().for_each(|firsts| firsts[at] = group[0] as i64);
            inverse.iter_mut().for_each(|inverse| group.iter().for_each(|&slice| inverse[slice] = at as i64));
            counts.iter_mut().for_each(|counts| counts[at] = group.len() as i64);
        }
        if values[0].size() > 0 {
            Selection { length, inner, positions }.gather(
                data.dtype.size(),
                data.bytes(),
                values[0].bytes_mut(),
            );
        }
        Ok(())
    }
}

parameters! {
    struct BinCount {
        /// The least length of the result.
        minlength: i32 = 0,
        /// Whether each element counts as its weight, not as 1.
        has_weights: bool = false,
    }
}

impl BinCount {
    fn length(&self, bins: &[i64]) -> Result<usize> {
        bins.iter().try_fold(self.minlength.max(0) as usize, |length, &bin| {
            ensure!(bin >= 0, "data has the value {bin}, which is negative");
            Ok(length.max(bin as usize + 1))
        })
    }
}

fn tally<T: Number>(bins: &[i64], weights: Option<Elements>, output: &mut TensorMut) -> Result<()> {
    let (mut totals, mut weight) = (Scratch::<T>::zeroed(output.size())?, [T::ONE]);
    for (at, &bin) in bins.iter().enumerate() {
        weights.inspect(|weights| weights.load(at, &mut weight));
        totals[bin as usize] = totals[bin as usize].plus(weight[0]);
    }
    store(&totals, output.dtype, output.bytes_mut());
    Ok(())
}

impl Operator for BinCount {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.has_weights))
    }

    fn is_data_dependent(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let rank = shapes.same(0..shapes.input_count(), [])?.rank().unwrap_or(1);
        ensure!(rank <= 1, "data has {rank} axes, but must be a vector");
        shapes.set_output(0, [None])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if let Some(dtype) = types.input(0).filter(|&dtype| dtype.is_float() || dtype == DType::Bool) {
            bail!("data has type {dtype}, but must have an integer type");
        }
        types.same([types.input_count() - 1], [0]).map(drop)
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [Some(self.length(&whole_numbers(inputs[0])?)?)])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (bins, output) = (whole_numbers(call.inputs[0])?, &mut call.outputs[0]);
        unchanged(self.length(&bins)? == output.size())?;
        let tally = if output.dtype.is_float() { tally::<f64> } else { tally::<i64> };
        tally(&bins, call.inputs.get(1).map(|&weights| weights.into()), output)
    }
}
