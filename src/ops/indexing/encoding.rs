//! Operators that turn indices into another form: `one_hot`, `_ravel_multi_index` and `_unravel_index`.

use super::{NUMERIC_TYPES, greatest_exact, store};
use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::cuda::{self, Divisor, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::on_gpu::word;
use crate::ops::positions::{positions, whole_numbers, within};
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
        .monitored_as("data")
        .aliases(&["ravel_multi_index"])
        .no_gradient()
        .gpu_kernel(),
        Definition::new("_unravel_index", "Turns positions in row-major order into coordinates.", |given| {
            Grid::new(given).map(Unravel)
        })
        .monitored_as("data")
        .aliases(&["unravel_index"])
        .no_gradient()
        .gpu_kernel(),
        Definition::new("_onehot_encode", "Marks element lhs[i] of row i of an array like rhs.", |()| {
            Ok(OneHotLike)
        })
        .inputs(&["lhs", "rhs"])
        .input_kind("NDArray")
        .no_gradient()
        .gpu_kernel(),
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

struct OneHotLike;

impl OneHotLike {
    fn encoding(output: &TensorMut) -> Result<OneHot> {
        let Ok(depth) = output.shape[1].try_into() else { bail!("rhs has too many columns") };
        Ok(OneHot { depth, on_value: 1.0, off_value: 0.0, dtype: output.dtype })
    }
}

impl Operator for OneHotLike {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [rows] = shapes.input_dims(0)?;
        shapes.set_input(1, [rows, None])?;
        shapes.same([1], [0]).map(drop)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        Self::encoding(&call.outputs[0])?.cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        Self::encoding(&call.outputs[0])?.gpu(call)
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
        let Some((_, rest)) = shape.split_first() else { bail!("shape must be given") };
        let slice = Shape::from_signed(rest.iter().copied())?.size();
        ensure!(slice > 0, "shape {} must have positive dimensions after the first", Tupled(&shape));
        // The first extent takes no part in the arithmetic, so callers give anything: -1, 0 or the largest integer.
        Shape::from_signed([((1 << 59) / slice) as i64].into_iter().chain(rest.iter().copied())).map(Self)
    }
}

/// Has `launch` queue a kernel, given the address of a flag that it sets if a value is out of range. Waits for it.
fn finds_fault(call: &Call, launch: impl FnOnce(usize) -> Result<()>) -> Result<bool> {
    let flag = call.upload(&[0u64])?;
    launch(flag.view().address())?;
    let mut found = [0; 8];
    flag.view().copy_to_host(&mut found)?;
    Ok(found != [0; 8])
}

/// Writes a coordinate for each stride and length in `places`. See `Unravel` in kernels/coordinates.cu.
pub fn launch_unravel(
    call: &Call,
    positions: Option<(Tensor, usize)>,
    places: &[[usize; 2]],
    fault: usize,
) -> Result<()> {
    let (output, list) =
        (&call.outputs[0], call.upload(&heap::collect(places.iter().map(|place| place.map(Divisor::new)))?)?);
    let (source, last_axis, end) = positions
        .map_or((GpuElements::default(), places.len(), 0), |(positions, end)| {
            (positions.into(), positions.size(), end)
        });
    Kernel::new("coordinates", "unravel").launch_struct(
        call.device.id,
        cuda::Grid::elements(output.size()),
        &[
            &[source, output.into()],
            &[list.view().address(), fault, output.size(), end],
            &Divisor::new(last_axis),
        ],
    )
}

struct Ravel(Grid);

impl Ravel {
    fn positions(&self, coordinates: Tensor) -> Result<Scratch<usize>> {
        let (dtype, mut flat) = (coordinates.dtype, Scratch::<usize>::zeroed(coordinates.shape[1])?);
        for (coordinates, &len) in whole_numbers(coordinates)?.chunks(flat.len().max(1)).zip(&*self.0.0) {
            for (position, &coordinate) in flat.iter_mut().zip(coordinates) {
                *position = *position * len + within("data", coordinate, 0, len)?;
            }
        }
        match flat.iter().find(|&&position| position as u64 > greatest_exact(dtype)) {
            Some(position) => {
                Err(Error::invalid(format!("{dtype} can't hold position {position}; use int64")).deferred())
            }
            None => Ok(flat),
        }
    }
}

impl Operator for Ravel {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, [Some(self.0.0.rank()), shapes.output(0).dim(0)])?;
        shapes.set_output(0, [shapes.input(0).dim(1)])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        store(&self.positions(call.inputs[0])?, &mut call.outputs[0]);
        Ok(())
    }

    /// If the kernel meets a wrong value, the host finds it again for the message.
    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (data, output, lengths) = (call.inputs[0], &call.outputs[0], call.upload(&self.0.0)?);
        let is_faulty = finds_fault(call, |fault| {
            let sizes = [lengths.view().address(), fault, output.size(), self.0.0.rank()];
            Kernel::new("coordinates", "ravel").launch_struct(
                call.device.id,
                cuda::Grid::elements(output.size()),
                &[&[GpuElements::from(data), output.into()], &sizes, &greatest_exact(output.dtype)],
            )
        })?;
        if is_faulty { self.positions(data).map(drop) } else { Ok(()) }
    }
}

struct Unravel(Grid);

impl Unravel {
    fn positions(&self, data: Tensor) -> Result<Scratch<usize>> {
        positions(data, |_, position| within("data", position, 0, self.0.0.size()))
    }
}

fn coordinates_along<T: Element>(positions: &[T], [stride, len]: [f64; 2], coordinates: &mut [T]) {
    vectorize(
        #[inline(always)]
        move || {
            for (coordinate, position) in coordinates.iter_mut().zip(positions) {
                let steps = (position.to_f64().floor() / stride).floor();
                *coordinate = (steps - (steps / len).floor() * len).cast();
            }
        },
    );
}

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
        let (grid, data, output) = (&self.0.0, call.inputs[0], &mut call.outputs[0]);
        let (each, end) = (per_task(1), f64::from(u32::MAX));
        with_type!(any output.dtype, T => {
            // Such quotients are exact in float64, where they can be had in vectors.
            let (values, mut is_plain) = (data.data::<T>(), true);
            vectorize(#[inline(always)] || for value in values {
                is_plain &= (0.0..end).contains(&value.to_f64());
            });
            let flat = (!is_plain).then(|| self.positions(data)).transpose()?;
            for (coordinates, (&len, stride)) in output.data_mut::<T>().chunks_mut(values.len().max(1)).zip(grid.iter().zip(grid.strides())) {
                threads::for_each_chunk(coordinates, each, |task, coordinates| match &flat {
                    Some(flat) => for (coordinate, position) in coordinates.iter_mut().zip(&flat[task * each..]) {
                        *coordinate = ((position / stride % len) as i64).cast();
                    },
                    None => coordinates_along(&values[task * each..], [stride, len].map(|count| count as f64), coordinates),
                });
            }
        });
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (data, grid) = (call.inputs[0], &self.0.0);
        let places: Axes<_> =
            grid.strides().into_iter().zip(&**grid).map(|(stride, &len)| [stride, len]).collect();
        let is_faulty =
            finds_fault(call, |fault| launch_unravel(call, Some((data, grid.size())), &places, fault))?;
        if is_faulty { self.positions(data).map(drop) } else { Ok(()) }
    }
}
