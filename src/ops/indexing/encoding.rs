//! Operators that turn indices into another form: `one_hot`, `_ravel_multi_index` and `_unravel_index`.

use super::{NUMERIC_TYPES, greatest_exact, store};
use crate::cuda::{self, Divisor, Kernel};
use crate::ops::elementwise::GpuElements;
use crate::ops::on_gpu::word;
use crate::ops::positions::{positions, whole_numbers, within};
use crate::ops::prelude::*;
use crate::shape::Tupled;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "one_hot",
            "Turns each index into a vector that marks its position.",
            |given: OneHot| {
                ensure!(given.depth >= 0, "depth is {}, which is negative", given.depth);
                Ok(given)
            },
        )
        .aliases(&["_npx_one_hot"])
        .inputs(&["indices"])
        .zero_gradient()
        .gpu_kernel(),
        Definition::new(
            "_ravel_multi_index",
            "Turns coordinates into positions in row-major order.",
            |given| Grid::new(given).map(Ravel),
        )
        .aliases(&["ravel_multi_index"])
        .no_gradient(),
        Definition::new("_unravel_index", "Turns positions in row-major order into coordinates.", |given| {
            Grid::new(given).map(Unravel)
        })
        .aliases(&["unravel_index"])
        .no_gradient(),
    ]
}

parameters! {
    struct OneHot {
        /// The length of a vector. An index outside it marks nothing.
        depth: i32,
        /// The value at the index.
        on_value: f64 = 1.0,
        /// The value elsewhere.
        off_value: f64 = 0.0,
        /// The type of the output.
        dtype: DType = DType::Float32 => NUMERIC_TYPES,
    }
}

impl Operator for OneHot {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        dims.push(Some(self.depth as usize));
        shapes.set_output(0, dims)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (indices, output) = (whole_numbers(call.inputs[0])?, &mut call.outputs[0]);
        output.fill(self.off_value)?;
        with_type!(any output.dtype, T => {
            for (vector, &index) in output.data_mut::<T>().chunks_mut(self.depth.max(1) as usize).zip(&*indices) {
                if let Some(element) = vector.get_mut(index as usize) {
                    *element = self.on_value.cast();
                }
            }
        });
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (indices, output) = (GpuElements::from(call.inputs[0]), &call.outputs[0]);
        let target = [output.address(), output.size(), output.dtype.size()];
        let words = [self.on_value, self.off_value].map(|value| word(value, output.dtype));
        Kernel::new("indexing", "one_hot").launch_struct(
            call.device.id,
            cuda::Grid::elements(output.size()),
            &[&indices, &target, &words, &Divisor::new(self.depth as usize)],
        )
    }
}

parameters! {
    struct Parameters {
        /// The shape of the array that is indexed. The first dimension may be -1, for no limit.
        shape: Tuple<i64> = Tuple::new() => "Shape(tuple), optional, default=None",
    }
}

/// The dimensions of an indexed array, none of them 0.
struct Grid(Shape);

impl Grid {
    fn new(Parameters { shape }: Parameters) -> Result<Self> {
        let Some((&first, rest)) = shape.split_first() else { bail!("shape must be given") };
        let slice = Shape::from_signed(rest.iter().copied())?.size();
        ensure!(
            slice > 0 && (first > 0 || first == -1),
            "shape {} must have positive dimensions",
            Tupled(&shape)
        );
        let first = if first == -1 { ((1 << 59) / slice) as i64 } else { first };
        Shape::from_signed([first].into_iter().chain(rest.iter().copied())).map(Self)
    }
}

struct Ravel(Grid);

impl Operator for Ravel {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, [Some(self.0.0.rank()), shapes.output(0).dim(0)])?;
        shapes.set_output(0, [shapes.input(0).dim(1)])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (coordinates, output) = (whole_numbers(call.inputs[0])?, &mut call.outputs[0]);
        let mut flat = Scratch::<usize>::zeroed(output.size())?;
        for (coordinates, &len) in coordinates.chunks(flat.len().max(1)).zip(&*self.0.0) {
            for (position, &coordinate) in flat.iter_mut().zip(coordinates) {
                *position = *position * len + within("data", coordinate, 0, len)?;
            }
        }
        if let Some(position) = flat.iter().find(|&&position| position as u64 > greatest_exact(output.dtype))
        {
            return Err(Error::invalid(format!(
                "{} can't hold position {position}; use int64",
                output.dtype
            ))
            .deferred());
        }
        store(&flat, output);
        Ok(())
    }
}

struct Unravel(Grid);

impl Operator for Unravel {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some([_, rest @ ..]) = shapes.output(0).dims() {
            shapes.set_input(0, rest)?;
        }
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        dims.insert(0, Some(self.0.0.rank()));
        shapes.set_output(0, dims)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (grid, output) = (&self.0.0, &mut call.outputs[0]);
        let flat = positions(call.inputs[0], |_, position| within("data", position, 0, grid.size()))?;
        let mut coordinates = Scratch::<usize>::new(output.size())?;
        for (coordinates, (&len, stride)) in
            coordinates.chunks_mut(flat.len().max(1)).zip(grid.iter().zip(grid.strides()))
        {
            coordinates
                .iter_mut()
                .zip(&*flat)
                .for_each(|(coordinate, position)| *coordinate = position / stride % len);
        }
        store(&coordinates, output);
        Ok(())
    }
}
