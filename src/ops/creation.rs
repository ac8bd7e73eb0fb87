//! Operators that make an array from parameters, or from the shape of another array.

use crate::cpu::threads;
use crate::cuda::{Grid, Kernel};
use crate::device::Device;
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;

pub const NUMBER_TYPE: &str = "{'bfloat16', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'},\
                           optional, default='float32'";

/// What 1.9.1 lists for `_linspace`: the parameters of `_arange`.
const LINSPACE_LISTING: &[(&str, &str)] = &[
    ("start", "double, required"),
    ("stop", "double or None, optional, default=None"),
    ("step", "double, optional, default=1"),
    ("repeat", "int, optional, default='1'"),
    ("infer_range", "boolean, optional, default=0"),
    ("ctx", "string, optional, default=''"),
    ("dtype", NUMBER_TYPE),
];

pub fn definitions() -> Vec<Definition> {
    const EYE: &str = "A matrix with ones on one diagonal and zeros elsewhere.";
    let constant = |name, summary, value| {
        Definition::new(name, summary, move |made: Constant| {
            Ok(Fill { shape: Some(made.shape), ctx: made.ctx, dtype: Some(made.dtype), value })
        })
    };
    let arange = |name, may_be_empty| {
        Definition::new(
            name,
            "Values a fixed step apart, up to but excluding `stop`.",
            move |given: Arange| check_repeat(given.repeat).map(|()| Range { given, may_be_empty }),
        )
    };
    let sources = [
        constant("_zeros", "An array of zeros.", 0.0),
        constant("_ones", "An array of ones.", 1.0),
        constant("_npi_zeros", "An array of zeros.", 0.0),
        constant("_npi_ones", "An array of ones.", 1.0),
        Definition::new(
            "_zeros_without_dtype",
            "Zeros of the type that the graph needs.",
            |zeros: Untyped| {
                let dtype = (zeros.dtype != -1).then(|| DType::from_code(zeros.dtype)).transpose()?;
                Ok(Fill { shape: zeros.shape, ctx: zeros.ctx, dtype, value: 0.0 })
            },
        ),
        Definition::new("_full", "An array filled with one value.", |full: Full| {
            Ok(Fill { shape: full.shape, ctx: full.ctx, dtype: Some(full.dtype), value: full.value })
        })
        .aliases(&["_npi_full"]),
        Definition::new("_set_value", "Fills `out` with one value.", |SetValue { src }| {
            Ok(Fill { shape: None, ctx: Context(None), dtype: None, value: src })
        }),
        arange("_arange", false),
        arange("_npi_arange", true),
        Definition::new("_linspace", "A number of evenly spaced values.", Ok::<Linspace, _>)
            .listing(LINSPACE_LISTING)
            .aliases(&["_npi_linspace"]),
        Definition::new("_eye", EYE, |ClassicEye { N, M, k, ctx, dtype }| {
            Ok(Eye { N, M: (M > 0).then_some(M), k, ctx, dtype })
        }),
        Definition::new("_npi_eye", EYE, Ok::<Eye, _>),
        Definition::new(
            "_npi_identity",
            "The identity matrix.",
            |Constant { shape, ctx, dtype }| match shape[..] {
                [rows @ (0..), columns @ (0..)] => Ok(Eye { N: rows, M: Some(columns), k: 0, ctx, dtype }),
                _ => bail!("shape must be two numbers that are not negative"),
            },
        ),
    ];
    let likes = [
        Definition::new("zeros_like", "Zeros with the input's shape and type.", |()| Ok(FillLike::of(0.0)))
            .aliases(&["_sparse_zeros_like"]),
        Definition::new("ones_like", "Ones with the input's shape and type.", |()| Ok(FillLike::of(1.0))),
        Definition::new("_npi_full_like", "One value, with the input's shape.", Ok::<FillLike, _>)
            .inputs(&["a"]),
        Definition::new("_contrib_arange_like", "A range with the input's shape.", |range: ArangeLike| {
            check_repeat(range.repeat).map(|()| range)
        })
        .aliases(&["_npx_arange_like"]),
    ];
    let all = sources.into_iter().map(|source| source.inputs(&[])).chain(likes);
    all.map(|definition| definition.zero_gradient().gpu_kernel()).collect()
}

/// Gives the output the shape that a parameter states. What that leaves unknown comes from the graph or `out=`.
pub fn state_shape(shapes: &mut Shapes, shape: Option<&Tuple<i64>>) -> Result<()> {
    match shape {
        // Frontends leave `shape` at its default when they pass `out=`, also in numpy mode.
        Some(dims) if !dims.is_empty() || shapes.output(0).rank().is_none() => {
            shapes.set_output(0, PartialShape::decode(dims.iter().copied(), shapes.numpy)?)
        }
        _ => Ok(()),
    }
}

parameters! {
    struct Constant {
        /// The shape of the result.
        shape: Tuple<i64> = Tuple::new(),
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32,
    }
}

parameters! {
    struct Untyped {
        /// The shape of the result.
        shape: Option<Tuple<i64>> = None => "Shape(tuple), optional, default=None",
        /// The device of the result.
        ctx: Context = Context(None),
        /// The code of the result's type, or -1 to infer it.
        dtype: i32 = -1,
    }
}

parameters! {
    struct Full {
        /// The shape of the result.
        shape: Option<Tuple<i64>> = None => "Shape(tuple), optional, default=None",
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32,
        /// The value of every element.
        value: f64,
    }
}

parameters! {
    struct SetValue {
        /// The value of every element.
        src: f64 => "real_t",
    }
}

struct Fill {
    shape: Option<Tuple<i64>>,
    ctx: Context,
    dtype: Option<DType>,
    value: f64,
}

impl Operator for Fill {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        (self.value.to_bits() == 0).then(|| Sparse::zeros(inputs.first()))
    }

    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn device(&self) -> Option<Device> {
        self.ctx.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        state_shape(shapes, self.shape.as_ref())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.outputs[0].fill(self.value)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct FillLike {
        /// The value of every element.
        fill_value: f64,
        /// Unused: the result is on the input's device.
        ctx: Context = Context(None),
        /// The type of the result, if not the input's.
        dtype: Option<DType> = None,
    }
}

impl FillLike {
    fn of(fill_value: f64) -> Self {
        Self { fill_value, ctx: Context(None), dtype: None }
    }
}

impl Operator for FillLike {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        (self.fill_value.to_bits() == 0).then(|| Sparse::zeros(inputs.first()))
    }

    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if self.dtype.is_some() { types.set_output(0, self.dtype) } else { types.all_same() }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.outputs[0].fill(self.fill_value)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

fn check_repeat(repeat: i32) -> Result<()> {
    ensure!(repeat > 0, "repeat is {repeat}, but must be positive");
    Ok(())
}

/// Sets each element to `value` of its position.
fn tabulate<V: Element>(output: &mut TensorMut, value: impl Fn(usize) -> V + Sync) {
    const TASK: usize = 1 << 15;
    with_type!(any output.dtype, T => threads::for_each_chunk(output.data_mut::<T>(), TASK, |task, chunk| {
        chunk.iter_mut().zip(task * TASK..).for_each(|(element, at)| *element = value(at).cast());
    }));
}

/// For integers, `start` and `step` are truncated first, as in numpy. It works on any device.
fn fill_range(output: &mut TensorMut, start: f64, step: f64, repeat: i32) -> Result<()> {
    let (device, size, repeat) = (output.view().device(), output.size(), repeat as usize);
    if output.dtype.is_float() {
        return fill_real_range(output, start, step, repeat, (usize::MAX, 0.0));
    }
    let (start, step) = (start as i64, step as i64);
    if device.is_gpu() {
        let (kernel, output) = (Kernel::new("creation", "range_int64"), GpuElements::from(&*output));
        return kernel.launch(device.id, Grid::elements(size), &[&output, &size, &repeat, &start, &step]);
    }
    tabulate(output, |at| start.plus((steps_to(at, repeat) as i64).times(step)));
    Ok(())
}

/// Computes in float64, whatever the output's type. The element at `last`, if there is one, is exactly `stop`.
fn fill_real_range(
    output: &mut TensorMut,
    start: f64,
    step: f64,
    repeat: usize,
    (last, stop): (usize, f64),
) -> Result<()> {
    let (device, size) = (output.view().device(), output.size());
    if device.is_gpu() {
        let (kernel, output) = (Kernel::new("creation", "range_float64"), GpuElements::from(&*output));
        return kernel.launch(
            device.id,
            Grid::elements(size),
            &[&output, &size, &repeat, &start, &step, &last, &stop],
        );
    }
    tabulate(output, |at| if at == last { stop } else { start + steps_to(at, repeat) as f64 * step });
    Ok(())
}

#[inline(always)]
fn steps_to(at: usize, repeat: usize) -> usize {
    if repeat == 1 { at } else { at / repeat }
}

parameters! {
    struct Arange {
        /// The first value or, without `stop`, the end of a range that starts at 0.
        start: f64,
        /// The end, which is left out.
        stop: Option<f64> = None,
        /// The distance between values.
        step: f64 = 1.0,
        /// How many times each value appears.
        repeat: i32 = 1,
        /// Without `stop`, whether the graph gives the length.
        infer_range: bool = false,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32 => NUMBER_TYPE,
    }
}

impl Arange {
    /// The start, and the end unless it is to be inferred.
    fn bounds(&self) -> (f64, Option<f64>) {
        if self.stop.is_some() || self.infer_range {
            (self.start, self.stop)
        } else {
            (0.0, Some(self.start))
        }
    }
}

struct Range {
    given: Arange,
    /// Even outside numpy mode.
    may_be_empty: bool,
}

impl Operator for Range {
    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn device(&self) -> Option<Device> {
        self.given.ctx.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let ((start, stop), step) = (self.given.bounds(), self.given.step);
        ensure!(step != 0.0, "step must not be 0");
        let Some(stop) = stop else { return shapes.set_output(0, [None]) };
        let count = ((stop - start) / step).ceil();
        ensure!(
            count.is_finite() && (count > 0.0 || shapes.numpy || self.may_be_empty),
            "start {start}, stop {stop} and step {step} are not a valid range"
        );
        shapes.set_output(0, [Some((count as usize).saturating_mul(self.given.repeat as usize))])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.given.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        fill_range(&mut call.outputs[0], self.given.bounds().0, self.given.step, self.given.repeat)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct ArangeLike {
        /// The first value.
        start: f64 = 0.0,
        /// The distance between values.
        step: f64 = 1.0,
        /// How many times each value appears.
        repeat: i32 = 1,
        /// Unused: the result is on the input's device.
        ctx: Context = Context(None),
        /// If given, the result is a vector as long as this axis.
        axis: Option<i32> = None,
    }
}

impl Operator for ArangeLike {
    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(axis), data) = (self.axis, shapes.input(0)) else { return shapes.all_same() };
        let axis = data.rank().map(|rank| resolve_axis(axis, rank)).transpose()?;
        shapes.set_output(0, [axis.and_then(|axis| data.dim(axis))])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        fill_range(&mut call.outputs[0], self.start, self.step, self.repeat)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct Linspace {
        start: f64,
        stop: f64,
        num: i64,
        endpoint: bool = true,
        ctx: Context = Context(None),
        dtype: DType = DType::Float32,
    }
}

impl Operator for Linspace {
    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn device(&self) -> Option<Device> {
        self.ctx.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        ensure!(self.num >= 0, "num is {}, but must not be negative", self.num);
        shapes.set_output(0, [Some(self.num as usize)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let steps = (self.num - i64::from(self.endpoint)).max(1) as usize;
        let step = (self.stop - self.start) / steps as f64;
        fill_real_range(&mut call.outputs[0], self.start, step, 1, (steps, self.stop))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct ClassicEye {
        /// The number of rows.
        N: i64,
        /// The number of columns, or 0 for as many as rows.
        M: i64 = 0,
        /// How far above the main diagonal the ones are.
        k: i64 = 0,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32
            => "{'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'},optional, default='float32'",
    }
}

parameters! {
    struct Eye {
        /// The number of rows.
        N: i64,
        /// The number of columns, or None for as many as rows.
        M: Option<i64> = None => ", optional, default=None",
        /// How far above the main diagonal the ones are.
        k: i64 = 0,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32 => NUMBER_TYPE,
    }
}

impl Operator for Eye {
    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn device(&self) -> Option<Device> {
        self.ctx.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (rows, columns) = (self.N, self.M.unwrap_or(self.N));
        ensure!(rows >= 0 && columns >= 0, "N is {rows} and M is {columns}, but neither may be negative");
        shapes.set_output(0, &Shape::from_signed([rows, columns])?)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let output = &mut call.outputs[0];
        output.fill(0)?;
        let columns = output.shape[1];
        with_type!(any output.dtype, T => {
            for (row, elements) in output.data_mut::<T>().chunks_mut(columns.max(1)).enumerate() {
                let column = row.checked_add_signed(self.k as isize);
                if let Some(element) = column.and_then(|column| elements.get_mut(column)) {
                    *element = T::ONE;
                }
            }
        });
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let output = &call.outputs[0];
        let (elements, size, columns) = (GpuElements::from(output), output.size(), output.shape[1]);
        let kernel = Kernel::new("creation", "eye");
        kernel.launch(call.device.id, Grid::elements(size), &[&elements, &size, &columns, &self.k])
    }
}
