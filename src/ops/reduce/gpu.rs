//! Folds any set of axes on a GPU, with kernels/reduce.cu. The passes are planned as in `fold.rs`.

use bytemuck::{Pod, Zeroable};

use super::AxisSet;
use super::fold::{Finish, Fold, FoldStep, Groups};
use crate::cuda::{Grid, Kernel};
use crate::engine::elementwise::{GpuElements, arithmetic, launch_code};
use crate::engine::prelude::*;

const WARP: usize = 32;

/// The quads that one thread folds. A segment of a row is a warp's worth of these.
const ROW_QUADS: usize = 16;

/// The rows in a segment of columns, which one thread folds.
const COLUMN_ROWS: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    data: GpuElements,
    totals: GpuElements,
    outer: usize,
    length: usize,
    inner: usize,
    segments: usize,
    identity: f64,
    argument: f64,
    fold: u32,
    finish: i32,
}

impl Job {
    fn launch(&self, gpu: u32, computed: DType) -> Result<()> {
        let lines = self.outer * self.segments;
        if self.inner > 1 {
            let grid = Grid::elements(lines * self.inner.div_ceil(Grid::QUAD));
            return Kernel::new("reduce", "fold_columns").of(computed).launch(gpu, grid, &[self]);
        }
        let lanes = self.length.div_ceil(Grid::QUAD).min(WARP).next_power_of_two();
        let kernel = Kernel::new("reduce", "fold_rows").of(computed);
        kernel.launch(gpu, Grid::elements(lines * lanes), &[self, &(lanes as i32)])
    }
}

/// Only the last launch writes to `output`.
pub fn reduce(
    mut fold: &Fold,
    data: Tensor,
    axes: AxisSet,
    finish: Finish,
    output: GpuElements,
) -> Result<()> {
    let computed = match arithmetic(data.dtype) {
        DType::Int64 if !fold.has_integers() => DType::Float64,
        DType::Int64 if matches!(finish, Finish::Mean) && output.is_float() => DType::Float64,
        DType::Float32 if fold.needs_range() => DType::Float64,
        computed => computed,
    };
    let segment = |inner| if inner == 1 { WARP * ROW_QUADS * Grid::QUAD } else { COLUMN_ROWS };
    let (device, mut groups) = (data.device(), Groups::new(data.shape, axes));
    let mut pass = match data.size() {
        0 => FoldStep { outer: axes.kept(data.shape)?.size(), length: 0, inner: 1, segment: 1 },
        size => {
            groups.next_pass(segment).unwrap_or(FoldStep { outer: 1, length: 1, inner: size, segment: 1 })
        }
    };
    let mut partials: Option<Buffer> = None;
    loop {
        let FoldStep { outer, length, inner, .. } = pass;
        let mut job = Job {
            data: partials.as_ref().map_or(data, Buffer::view).into(),
            totals: output,
            outer,
            length,
            inner,
            segments: length.div_ceil(pass.segment).max(1),
            identity: fold.identity,
            argument: 0.0,
            fold: launch_code(fold.name),
            finish: 0,
        };
        let Some(next) = groups.next_pass(segment).filter(|_| data.size() > 0) else {
            (job.finish, job.argument) = match finish {
                Finish::Nothing => (0, 0.0),
                Finish::Mean => (1, axes.count(data.shape) as f64),
                Finish::Root { added } => (2, added),
            };
            return job.launch(device.id, computed);
        };
        let totals = Buffer::new(Spec::new(Shape::new([outer, job.segments, inner])?, computed), device)?;
        job.totals = totals.view().into();
        job.launch(device.id, computed)?;
        (pass, fold, partials) = (next, fold.merge, Some(totals));
    }
}

/// The first position along `length` of each of the `extremes`, or of a NaN, in int64.
pub fn find(data: Tensor, extremes: Tensor, length: usize, inner: usize) -> Result<Buffer> {
    let mut indices = Buffer::new(Spec::new(extremes.shape.clone(), DType::Int64), data.device())?;
    // The kernel takes them as unsigned, so this is above any position.
    indices.view_mut().fill(-1)?;
    let ([elements, extremes], size) = ([data, extremes].map(GpuElements::from), data.size());
    Kernel::new("reduce", "find").of(arithmetic(data.dtype)).launch(
        data.device().id,
        Grid::elements(size),
        &[&elements, &extremes, &indices.view().address(), &size, &length, &inner],
    )?;
    Ok(indices)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Scan {
    data: GpuElements,
    output: GpuElements,
    ends: GpuElements,
    outer: usize,
    length: usize,
    inner: usize,
    segment: usize,
    is_backward: usize,
}

/// Writes the running totals along `length` to `output`, which may be the data, in the last launch. Each segment
/// starts from the total of those before it, which a scan of the segments' sums gives.
pub fn scan(
    data: Tensor,
    (outer, length, inner): (usize, usize, usize),
    is_backward: bool,
    output: Tensor,
) -> Result<()> {
    let (device, computed, segments) =
        (data.device(), arithmetic(output.dtype), length.div_ceil(COLUMN_ROWS));
    let launch = |job: Scan| {
        Kernel::new("reduce", "scan").of(computed).launch(
            device.id,
            Grid::elements(outer * segments * inner),
            &[&job],
        )
    };
    let (data, is_backward) = (data.into(), is_backward.into());
    let job = Scan { data, outer, length, inner, segment: COLUMN_ROWS, is_backward, ..Scan::zeroed() };
    if segments == 1 {
        return launch(Scan { output: output.into(), ..job });
    }
    let ends = Buffer::new(Spec::new(Shape::new([outer, segments, inner])?, computed), device)?;
    launch(Scan { ends: ends.view().into(), ..job })?;
    scan(ends.view(), (outer, segments, inner), false, ends.view())?;
    launch(Scan { output: output.into(), ends: ends.view().into(), ..job })
}
