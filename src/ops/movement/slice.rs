//! Operators that read or write a box within an array.

use super::{Movement, Plan, array_count, gpu, moved, named_axis, with_dim};
use crate::cpu::movement::{self, View};
use crate::engine::prelude::*;
use crate::ops::sparse::cells;
use crate::shape::{MAX_RANK, Tupled};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("slice", "Takes a range of each leading axis.", |ranges: Ranges| {
            moved(ranges.checked()?)
        })
        .aliases(&["_npi_slice", "_npx_slice", "_sparse_slice", "crop"]),
        Definition::new("slice_axis", "Takes a range of one axis.", moved::<SliceAxis>),
        Definition::new("slice_like", "Cuts data down to the shape of another array.", moved::<SliceLike>)
            .inputs(&["data", "shape_like"]),
        Definition::new("_slice_assign", "Returns lhs with a slice replaced by rhs.", |ranges: Ranges| {
            Ok(Assign { ranges: ranges.checked()?, scalar: None })
        })
        .aliases(&["_crop_assign", "_npi_slice_assign"])
        .inputs(&["lhs", "rhs"]),
        Definition::new(
            "_slice_assign_scalar",
            "Returns the input with a slice set to one value.",
            |AssignScalar { scalar, begin, end, step }| {
                Ok(Assign { ranges: Ranges { begin, end, step }.checked()?, scalar: Some(scalar) })
            },
        )
        .aliases(&["_crop_assign_scalar", "_npi_slice_assign_scalar"]),
        Definition::new("Crop", "Cuts images down to a given size, or to another input's.", Crop::checked)
            .variadic("data", "num_args")
            .input_kind("Symbol or Symbol[]"),
    ]
}

const BOUNDS: &str = "Shape(tuple), required";
const STEPS: &str = "Shape(tuple), optional, default=[]";

parameters! {
    struct Ranges {
        /// Where each axis's range starts, as in Python.
        begin: Tuple<Option<i64>> => BOUNDS,
        /// Where each axis's range ends, as in Python.
        end: Tuple<Option<i64>> => BOUNDS,
        /// The step of each axis's range, which may be negative; 1 if empty or None.
        step: Tuple<Option<i64>> = Tuple::new() => STEPS,
    }
}

parameters! {
    struct AssignScalar {
        /// The value to assign.
        scalar: f64 = 0.0,
        /// Where each axis's range starts, as in Python.
        begin: Tuple<Option<i64>> => BOUNDS,
        /// Where each axis's range ends, as in Python.
        end: Tuple<Option<i64>> => BOUNDS,
        /// The step of each axis's range, which may be negative; 1 if empty or None.
        step: Tuple<Option<i64>> = Tuple::new() => STEPS,
    }
}

/// The first position, the number of positions and the step of a Python slice, whose step is not 0.
pub fn slice_range(begin: Option<i64>, end: Option<i64>, step: i64, len: usize) -> (usize, usize, isize) {
    let len = len as i64;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let resolve = |bound: i64| (if bound < 0 { bound + len } else { bound }).clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let (first, last) = (begin.map_or(first, resolve), end.map_or(last, resolve));
    let distance = ((last - first) * step.signum()).max(0) as u64;
    (first.max(0) as usize, distance.div_ceil(step.unsigned_abs()) as usize, step as isize)
}

impl Ranges {
    fn checked(self) -> Result<Self> {
        let (begin, end, step) = (self.begin.len(), self.end.len(), self.step.len());
        ensure!(begin <= MAX_RANK, "begin has {begin} entries, which is too many");
        ensure!(begin == end, "begin has {begin} entries, but end has {end}");
        ensure!(step == 0 || step == begin, "begin has {begin} entries, but step has {step}");
        ensure!(!self.step.contains(&Some(0)), "step has the value 0");
        Ok(self)
    }

    /// The first position, the number of positions and the step on an axis of this length.
    fn along(&self, axis: usize, len: usize) -> (usize, usize, isize) {
        let entry = |list: &[Option<i64>]| list.get(axis).copied().flatten();
        slice_range(entry(&self.begin), entry(&self.end), entry(&self.step).unwrap_or(1), len)
    }

    fn shape_within(&self, whole: &PartialShape) -> Result<PartialShape> {
        let Some(dims) = whole.dims() else { return Ok(PartialShape::UNKNOWN) };
        let given = self.begin.len();
        ensure!(given <= dims.len(), "begin has {given} entries, but the array has {} axes", dims.len());
        Ok(dims.iter().enumerate().map(|(axis, dim)| dim.map(|len| self.along(axis, len).1)).collect())
    }

    fn view(&self, whole: &Shape) -> View {
        (0..self.begin.len()).fold(View::whole(whole), |view, axis| {
            let (first, len, step) = self.along(axis, whole[axis]);
            view.narrowed(axis, first, len, step)
        })
    }
}

impl Movement for Ranges {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let is_dense_range = self.step.iter().all(|step| step.is_none_or(|step| step == 1));
        (inputs.formats == [Format::Csr] && is_dense_range).then(|| {
            Sparse::new(Format::Csr, |kernel, inputs| {
                let corner = [0, 1].map(|axis| self.along(axis, inputs[0].shape()[axis]).0);
                cells::slice(&inputs[0], corner, &kernel.outputs[0])
            })
        })
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, self.shape_within(&shapes.input(0))?)
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        Plan::reading(self.view(inputs[0]))
    }
}

struct Assign {
    ranges: Ranges,
    /// Without one, the values are the second input.
    scalar: Option<f64>,
}

impl Operator for Assign {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 1 }
    }

    fn assigns(&self, whole: &Shape) -> Option<std::ops::Range<usize>> {
        let part = self.ranges.view(whole);
        let dims = part.dims();
        let strided = (0..self.ranges.begin.len()).map(|axis| self.ranges.along(axis, whole[axis]));
        let is_stepped = strided.into_iter().any(|(_, len, step)| len > 1 && step != 1);
        let is_run = dims
            .iter()
            .zip(whole.iter())
            .skip_while(|(len, _)| **len == 1)
            .skip(1)
            .all(|(len, all)| len == all);
        Some(if is_run && !is_stepped && part.size() > 0 {
            part.start()..part.start() + part.size()
        } else {
            0..0
        })
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let part = self.ranges.shape_within(&shapes.same([0], [0])?)?;
        if self.scalar.is_none() { shapes.set_input(1, part) } else { Ok(()) }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let target = &mut call.outputs[0];
        let (to, dtype) = (self.ranges.view(target.shape), target.dtype);
        let mut assign =
            |source: &[u8], from| movement::copy(dtype.size(), source, &from, target.bytes_mut(), &to);
        match self.scalar {
            None => assign(call.inputs[1].bytes(), View::whole(&to.dims())),
            Some(scalar) => {
                let from = to.dims().iter().rfold(View::whole(&[]), |view, &len| view.repeated(0, len));
                with_type!(any dtype, T => assign(bytemuck::bytes_of(&scalar.cast::<T>()), from));
            }
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let target = &mut call.outputs[0];
        let to = self.ranges.view(target.shape);
        match self.scalar {
            None => gpu::copy(call.inputs[1], &View::whole(&to.dims()), target, &to),
            Some(scalar) => gpu::fill(target, &to, scalar),
        }
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (head, whole) = (g.head(0), g.spec(g.input(0)));
        if self.scalar.is_none() {
            let read = Plan::reading(self.ranges.view(&whole.shape))?;
            let inside = g.custom("_backward_slice_assign", read, &[head], &[g.spec(g.input(1))])?;
            g.set(1, inside[0])?;
        }
        let clear = Self { ranges: self.ranges.clone(), scalar: Some(0.0) };
        let outside = g.custom("_backward_slice_assign", clear, &[head], &[whole])?;
        g.set(0, outside[0])
    }
}

parameters! {
    struct SliceAxis {
        /// The axis to cut.
        axis: i32,
        /// The first position. A negative one counts from the end.
        begin: i32,
        /// The position after the last, or None for the end of the axis.
        end: Option<i32>,
    }
}

impl SliceAxis {
    fn range(&self, len: usize) -> Result<std::ops::Range<usize>> {
        let resolve = |name: &str, bound: i32| {
            let position = i64::from(bound) + if bound < 0 { len as i64 } else { 0 };
            ensure!(
                (0..=len as i64).contains(&position),
                "{name} is {bound}, but the axis's length is {len}"
            );
            Ok(position as usize)
        };
        if len == 0 {
            return Ok(0..0);
        }
        let range = resolve("begin", self.begin)?..self.end.map_or(Ok(len), |end| resolve("end", end))?;
        ensure!(
            !range.is_empty(),
            "begin gives position {}, but must be before end, {}",
            range.start,
            range.end
        );
        Ok(range)
    }
}

impl Movement for SliceAxis {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(dims) = shapes.output(0).dims() {
            shapes.set_input(0, with_dim(dims, resolve_axis(self.axis, dims.len())?, None))?;
        }
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let axis = resolve_axis(self.axis, dims.len())?;
        let range = dims[axis].map(|len| self.range(len)).transpose()?;
        shapes.set_output(0, with_dim(dims, axis, range.map(|range| range.len())))
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let axis = resolve_axis(self.axis, inputs[0].rank())?;
        let range = self.range(inputs[0][axis])?;
        Plan::reading(View::whole(inputs[0]).narrowed(axis, range.start, range.len(), 1))
    }
}

parameters! {
    struct SliceLike {
        /// The axes to cut. By default all, and with None none.
        axes: Option<Tuple<i64>> = Some(Tuple::new()) => "Shape(tuple), optional, default=[]",
    }
}

impl Movement for SliceLike {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, like) = (shapes.input(0), shapes.input(1));
        let Some((dims, like)) = data.dims().zip(like.dims()) else { return Ok(()) };
        let mut output = Axes::from_slice(dims);
        let mut cut = |axis: usize| {
            ensure!(axis < like.len(), "axes has {axis}, but shape_like has {} axes", like.len());
            if let Some((len, wanted)) = dims[axis].zip(like[axis]) {
                ensure!(wanted <= len, "shape_like has length {wanted} on axis {axis}, but data only {len}");
            }
            output[axis] = like[axis];
            Ok(())
        };
        if self.axes.as_ref().is_some_and(|axes| axes.is_empty()) {
            ensure!(
                dims.len() == like.len(),
                "shape_like must have as many axes as data, unless axes is given"
            );
            (0..dims.len()).try_for_each(&mut cut)?;
        }
        self.axes.iter().flatten().try_for_each(|&axis| cut(named_axis("axes", axis, dims.len())?))?;
        shapes.set_output(0, output)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let dtype = types.same([0], [0])?;
        types.suggest_input(1, dtype);
        Ok(())
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        let lengths = outputs[0].iter().enumerate();
        Plan::reading(
            lengths.fold(View::whole(inputs[0]), |view, (axis, &len)| view.narrowed(axis, 0, len, 1)),
        )
    }
}

parameters! {
    struct Crop {
        /// The number of inputs. A second one gives the height and width.
        num_args: i32,
        /// The row and column of the corner.
        offset: Tuple<i64> = Tuple::from_slice(&[0, 0]),
        /// The height and width, if there is one input.
        h_w: Tuple<i64> = Tuple::from_slice(&[0, 0]),
        /// Takes the middle, in place of offset.
        center_crop: bool = false,
    }
}

impl Crop {
    fn checked(self) -> Result<super::Moved<Self>> {
        ensure!(
            array_count("num_args", self.num_args)? <= 2,
            "num_args is {}, but must be 1 or 2",
            self.num_args
        );
        ensure!(
            self.center_crop || matches!(self.offset[..], [(0..), (0..), ..]),
            "offset must be two numbers that are not negative"
        );
        ensure!(
            self.num_args == 2 || matches!(self.h_w[..], [(1..), (1..), ..]),
            "h_w must be two positive numbers"
        );
        moved(self)
    }
}

impl Movement for Crop {
    fn input_count(&self) -> Option<usize> {
        Some(self.num_args as usize)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, channels, whole @ ..] =
            shapes.input_dims::<4>(0).map_err(|error| error.during("data"))?;
        let ([_, _, size @ ..], source) = match self.num_args {
            1 => ([None, None, Some(self.h_w[0] as usize), Some(self.h_w[1] as usize)], "h_w"),
            _ => (shapes.input_dims(1)?, "the second input"),
        };
        for (axis, (whole, size)) in whole.into_iter().zip(size).enumerate() {
            let Some((whole, size)) = whole.zip(size) else { continue };
            ensure!(size <= whole, "{source} asks for {size} of the {whole} positions of axis {}", axis + 2);
            ensure!(
                self.center_crop || self.offset[axis] as usize <= whole - size,
                "offset is {}, which leaves fewer than {size} of {whole} positions",
                Tupled(&self.offset)
            );
        }
        shapes.set_output(0, [batch, channels, size[0], size[1]])
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        Plan::reading((2..4).fold(View::whole(inputs[0]), |view, axis| {
            let len = outputs[0][axis];
            let first =
                if self.center_crop { (inputs[0][axis] - len) / 2 } else { self.offset[axis - 2] as usize };
            view.narrowed(axis, first, len, 1)
        }))
    }
}
