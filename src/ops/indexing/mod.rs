//! Operators that move elements to or from positions that another array holds. A [`Lookup`] turns that array
//! into a selection of rows, checking all of it before anything is written; [`Gather`] and [`Scatter`] do the
//! moving, and each is the other's gradient.

mod coordinates;
mod deletion;
mod encoding;
mod gpu;
mod index_array;
mod mask;
mod order;
mod replace;
mod rows;
mod sequence;
mod take;

use std::sync::Arc;

use self::gpu::GpuSelection;
pub use self::rows::Rows;
pub use self::take::sum_at;
use super::sparse::EmbeddingGradient;
use crate::cpu::indexed::Selection;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [
        coordinates::definitions,
        deletion::definitions,
        encoding::definitions,
        mask::definitions,
        index_array::definitions,
        order::definitions,
        replace::definitions,
        sequence::definitions,
        take::definitions,
    ];
    families.iter().flat_map(|family| family()).collect()
}

trait Lookup: Send + Sync + 'static {
    /// What `indices` selects from an array of this shape. They are absent only if `has_indices` is false.
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection>;

    /// The same on a GPU. Indices that can be wrong are checked on the host, which waits for the device.
    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        GpuSelection::upload(call, self.select(whole, indices)?)
    }

    fn has_indices(&self) -> bool {
        true
    }

    /// The inference of the registered operator that this lookup belongs to.
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()>;

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0]).map(drop)
    }

    fn sparse(&self, _inputs: Operands) -> Option<Sparse<'_>> {
        None
    }

    fn sparse_gradient(&self) -> Option<EmbeddingGradient> {
        None
    }

    fn is_data_dependent(&self) -> bool {
        false
    }

    fn measure(&self, _inputs: &[Tensor], _shapes: &mut Shapes) -> Result<()> {
        Ok(())
    }
}

struct Gather {
    lookup: Arc<dyn Lookup>,
    /// Which of the two inputs is read from. The other holds the indices.
    source: usize,
}

fn gather<L: Lookup>(lookup: L) -> Result<Gather> {
    Ok(Gather { lookup: Arc::new(lookup), source: 0 })
}

impl Operator for Gather {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        self.lookup.sparse(inputs)
    }

    fn has_sparse_gradient(&self, input: usize, _: &[Format]) -> bool {
        input == self.source && self.lookup.sparse_gradient().is_some()
    }

    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.lookup.has_indices()))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.lookup.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.lookup.infer_types(types)
    }

    fn is_data_dependent(&self) -> bool {
        self.lookup.is_data_dependent()
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        self.lookup.measure(inputs, shapes)
    }

    fn selects(&self, inputs: &[Tensor]) -> Option<(usize, Result<Selection>)> {
        let (whole, indices) = (inputs[self.source], inputs.get(1 - self.source).copied());
        let has_elements = inputs.iter().all(|input| input.size() > 0);
        has_elements.then(|| (self.source, self.lookup.select(whole.shape, indices)))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let whole = call.inputs[self.source];
        if call.outputs[0].size() > 0 {
            let selection = self.lookup.select(whole.shape, call.inputs.get(1 - self.source).copied())?;
            selection.gather(whole.dtype.size(), whole.bytes(), call.outputs[0].bytes_mut());
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        if call.outputs[0].size() == 0 {
            return Ok(());
        }
        let (whole, indices) = (call.inputs[self.source], call.inputs.get(1 - self.source).copied());
        self.lookup.select_on_gpu(call, whole.shape, indices)?.gather(whole, &mut call.outputs[0])
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        if let Some(sparse) = self.lookup.sparse_gradient() {
            return sparse.emit(g);
        }
        let indices = self.lookup.has_indices().then(|| g.input(1 - self.source));
        pull_back(g, Scatter { lookup: self.lookup.clone(), sums: true }, indices, self.source)
    }
}

/// Places its first input in an array of zeros.
struct Scatter {
    lookup: Arc<dyn Lookup>,
    /// Whether elements for one position add up. Otherwise the last one stays.
    sums: bool,
}

impl Operator for Scatter {
    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.lookup.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.lookup.infer_types(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (values, whole) = (call.inputs[0], &mut call.outputs[0]);
        if values.size() == 0 {
            return whole.fill(0);
        }
        let selection = self.lookup.select(whole.shape, call.inputs.get(1).copied())?;
        if !self.sums {
            whole.fill(0)?;
            selection.scatter(values.dtype.size(), values.bytes(), whole.bytes_mut());
            return Ok(());
        }
        call.widened(|call| {
            with_type!(number call.inputs[0].dtype, T => {
                call.outputs[0].fill(0)?;
                selection.scatter_add::<T>(call.inputs[0].data(), call.outputs[0].data_mut());
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (values, indices, shape) = (call.inputs[0], call.inputs.get(1).copied(), call.outputs[0].shape);
        if values.size() == 0 {
            return call.outputs[0].fill(0);
        }
        if !self.sums {
            let selection = GpuSelection::upload_last(call, self.lookup.select(shape, indices)?)?;
            call.outputs[0].fill(0)?;
            return selection.scatter(values, &mut call.outputs[0]);
        }
        // Only gradients sum, and those of integers are not worth a kernel.
        if !values.dtype.is_float() {
            return call.on_host(|call| self.cpu(call));
        }
        let selection = self.lookup.select_on_gpu(call, shape, indices)?;
        call.widened(|call| {
            call.outputs[0].fill(0)?;
            selection.scatter_add(call.inputs[0], &mut call.outputs[0])
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let indices = self.lookup.has_indices().then(|| g.input(1));
        pull_back(g, Gather { lookup: self.lookup.clone(), source: 0 }, indices, 0)
    }
}

/// Sets the gradient of `input` to `operator` applied to the head and the indices.
fn pull_back(g: &mut Gradient, operator: impl Operator, indices: Option<Value>, input: usize) -> Result<()> {
    let inputs: Axes<Value> = [g.head(0)].into_iter().chain(indices).collect();
    let gradient = g.custom("_backward_indexing", operator, &inputs, &[g.spec(g.input(input))])?;
    g.set(input, gradient[0])
}

/// The indices of a lookup that has them.
pub fn given(indices: Option<Tensor<'_>>) -> Result<Tensor<'_>> {
    indices.ok_or_else(|| Error::internal("the indices are missing"))
}

/// The greatest whole number up to which a type holds them all.
fn greatest_exact(dtype: DType) -> u64 {
    match dtype {
        DType::Float16 => 1 << half::f16::MANTISSA_DIGITS,
        DType::Float32 => 1 << f32::MANTISSA_DIGITS,
        DType::Float64 => 1 << f64::MANTISSA_DIGITS,
        DType::Bool => 1,
        DType::Uint8 => u8::MAX.into(),
        DType::Int8 | DType::Int32 | DType::Int64 => (1 << (8 * dtype.size() - 1)) - 1,
    }
}

/// Writes positions to an output of any type.
fn store(positions: &[usize], output: &mut TensorMut) {
    with_type!(any output.dtype, T => {
        let pairs = output.data_mut::<T>().iter_mut().zip(positions);
        pairs.for_each(|(element, &position)| *element = T::from_i64(position as i64));
    });
}

/// 1.9.1's type string for the `dtype` of `Embedding` and `one_hot`.
const NUMERIC_TYPES: &str = "{'bfloat16', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'},optional, default='float32'";
