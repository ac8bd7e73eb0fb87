//! Operators that sum up whole arrays by comparing their elements: `_histogram` and `allclose`.
//! They compare in float64.

use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cuda::{Grid, Kernel};
use crate::device::Device;
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::sync::Lock;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_histogram",
            "Counts the elements in each bin, and returns the bins' edges.",
            Histogram::new,
        )
        .aliases(&["_npi_histogram"])
        .inputs(&["data", "bins"])
        .no_gradient()
        .gpu_kernel(),
        Definition::new(
            "_contrib_allclose",
            "Whether all elements of two arrays are close.",
            Ok::<Closeness, _>,
        )
        .inputs(&["a", "b"])
        .zero_gradient()
        .gpu_kernel(),
    ]
}

parameters! {
    struct Bins {
        /// The number of equal bins. If None, the input `bins` gives the edges.
        bin_cnt: Option<i32> = None,
        /// Their first and last edge.
        range: Option<Tuple<f64>> = None => ", optional, default=None",
    }
}

/// With the number and the range of equal bins, if the edges are not an input.
struct Histogram(Option<(usize, [f64; 2])>);

fn exact_edge(at: usize, count: usize, [low, high]: [f64; 2]) -> f64 {
    (high * at as f64 + low * (count - at) as f64) / count as f64
}

impl Histogram {
    fn new(Bins { bin_cnt, range }: Bins) -> Result<Self> {
        ensure!(bin_cnt.is_some() == range.is_some(), "bin_cnt and range must be given together");
        let Some((count, range)) = bin_cnt.zip(range) else { return Ok(Self(None)) };
        ensure!(count > 0, "bin_cnt is {count}, but must be positive");
        let &[low, high] = &range[..] else { bail!("range must have 2 numbers") };
        ensure!(
            low <= high && (high - low).is_finite(),
            "range is ({low},{high}), but must be finite and in order"
        );
        let margin = if low == high { 0.5 } else { 0.0 };
        Ok(Self(Some((count as usize, [low - margin, high + margin]))))
    }

    /// The edges, on the host and in the data's type. Reading them from a GPU waits for it.
    fn edges(&self, call: &Call) -> Result<Buffer> {
        let Some((count, range)) = self.0 else { return Buffer::copy_of(call.inputs[1], Device::CPU) };
        let mut edges = Buffer::new(call.outputs[1].view().spec(), Device::CPU)?;
        with_type!(any call.outputs[1].dtype, T => {
            for (at, edge) in edges.view_mut().data_mut::<T>().iter_mut().enumerate() {
                *edge = exact_edge(at, count, range).cast();
            }
        });
        Ok(edges)
    }
}

impl Operator for Histogram {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.0.is_none()))
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [edges] = self.0.map_or_else(|| shapes.input_dims(1), |(count, _)| Ok([Some(count + 1)]))?;
        ensure!(edges.is_none_or(|edges| edges >= 2), "bins must have at least 2 edges");
        shapes.set_output(0, [edges.map(|edges| edges - 1)])?;
        shapes.set_output(1, [edges])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same(0..types.input_count(), [1])?;
        types.set_output(0, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, typed) = (call.inputs[0], self.edges(call)?);
        let mut edges = with_type!(any data.dtype, T => heap::collect(typed.view().data::<T>().iter().map(|edge| edge.to_f64()))?);
        if !edges.is_sorted() {
            return Err(Error::invalid("the edges of the bins must not decrease").deferred());
        }
        if let Some((count, range)) = self.0 {
            // Rounding to the data's type moves an edge by at most one bin.
            for (at, edge) in edges.iter_mut().enumerate().take(count).skip(1) {
                *edge = edge.max(exact_edge(at - 1, count, range)).min(exact_edge(at + 1, count, range));
            }
        }
        let [low, high] = self.0.map_or([edges[0], edges[edges.len() - 1]], |(_, range)| range);
        let inner = &edges[1..edges.len() - 1];
        call.outputs[1].copy_from(typed.view())?;
        call.outputs[0].fill(0)?;
        if call.device.is_gpu() {
            let uploaded = call.upload(inner)?;
            let arrays = [uploaded.view().address(), call.outputs[0].address(), data.size(), inner.len()];
            return Kernel::new("summaries", "histogram").launch_struct(
                call.device.id,
                Grid::elements(data.size()),
                &[&GpuElements::from(data), &arrays, &[low, high]],
            );
        }
        let (counts, density) = (call.outputs[0].data_mut::<i64>(), (inner.len() + 1) as f64 / (high - low));
        // Equal bins spare all but a few elements the search.
        let bin_of = |x: f64| {
            let guess = (((x - low) * density) as i32 as usize).min(inner.len());
            let is_right = (edges[guess] <= x) & (x < edges[guess + 1]);
            if is_right { guess } else { inner.partition_point(|&edge| edge <= x) }
        };
        let parts = (data.size() / per_task(1).max(4 * counts.len())).clamp(1, threads::count());
        let (each, bins, counts) = (data.size().div_ceil(parts).max(1), counts.len(), Lock::new(counts));
        with_type!(any data.dtype, T => threads::try_for_each_item(data.data::<T>().chunks(each), |part| {
            let mut own = Scratch::<i64>::zeroed(bins)?;
            let (inside, own) = (part.iter().map(|x| x.to_f64()).filter(|x| (low..=high).contains(x)), &mut own[..]);
            inside.for_each(|x| own[bin_of(x)] += 1);
            counts.lock().iter_mut().zip(own).for_each(|(count, own)| *count += *own);
            Ok(())
        }))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct Closeness {
        /// The difference that is allowed, as a share of the element of b.
        rtol: f32 = 1e-5,
        /// The difference that is allowed besides.
        atol: f32 = 1e-8,
        /// Whether NaN is close to NaN.
        equal_nan: bool = true,
    }
}

impl Operator for Closeness {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        shapes.set_output(0, [])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0, 1], [])?;
        types.set_output(0, DType::Uint8)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let is_close = |a: f64, b: f64| {
            let is_near =
                (a - b).is_finite() && (a - b).abs() <= f64::from(self.atol) + f64::from(self.rtol) * b.abs();
            is_near || a == b || (self.equal_nan && a.is_nan() && b.is_nan())
        };
        let [a, b] = *leading(&mut call.inputs);
        let all = with_type!(any a.dtype, T => a.data::<T>().iter().zip(b.data::<T>()).all(|(a, b)| is_close(a.to_f64(), b.to_f64())));
        call.outputs[0].fill(u8::from(all))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let ([a, b], output) = (*leading(&mut call.inputs), &mut call.outputs[0]);
        output.fill(1)?;
        Kernel::new("summaries", "all_close").launch_struct(
            call.device.id,
            Grid::elements(a.size()),
            &[
                &[a, b].map(GpuElements::from),
                &[output.address(), a.size(), self.equal_nan.into()],
                &[self.rtol, self.atol].map(f64::from),
            ],
        )
    }
}
