//! Folds any set of axes on the CPU.
//!
//! Neighbouring axes are merged. Each pass then folds segments of one reduced axis into partial results, in
//! float64 or int64, until none is left. Segments depend on the shape alone, so results don't depend on the number
//! of threads, and a long sum is a tree whose error hardly grows with its length.

use super::{AxisSet, gpu};
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::engine::elementwise::{Elements, Staging, is_nan, store};
use crate::engine::prelude::*;

/// About how many elements a task reads.
const TASK: usize = 1 << 15;

/// The fewest rows in a segment, which keeps the partial results much smaller than the data.
const LEAST_SEGMENT: usize = 256;

/// Folds rows that start `stride` apart into as many totals as there are. A stride of 1 is one contiguous run.
type Loop<S, A> = fn(totals: &mut [A], rows: &[S], stride: usize);

pub struct Fold {
    /// It names the fold's line in kernels/reduce.cu.
    pub name: &'static str,
    pub identity: f64,
    single: Loop<f32, f64>,
    double: Loop<f64, f64>,
    /// Without it, integers are folded in float64.
    integer: Option<Loop<i64, i64>>,
    /// What folds the partial results.
    pub merge: &'static Fold,
}

#[inline(always)]
fn fold_rows<S: Element, A: Element>(
    totals: &mut [A],
    rows: &[S],
    stride: usize,
    identity: A,
    term: impl Fn(A) -> A,
    combine: impl Fn(A, A) -> A,
) {
    /// Enough independent chains to hide the latency of the widest vectors.
    const LANES: usize = 32;
    const WIDE: usize = 4 * LANES;
    if stride > 1 {
        // Rows too short to fill vectors, such as the channels of a pixel, are folded several side by side.
        let is_narrow = stride < LANES && stride == totals.len() && rows.len() > 4 * WIDE;
        let mut wide = is_narrow.then_some([identity; WIDE]);
        let step = if is_narrow { WIDE / stride * stride } else { stride };
        let partial = if let Some(wide) = &mut wide { &mut wide[..step] } else { &mut *totals };
        for row in rows.chunks(step) {
            for (total, x) in partial.iter_mut().zip(row) {
                *total = combine(*total, term(x.cast()));
            }
        }
        for (at, &partial) in wide.iter().flatten().enumerate() {
            totals[at % stride] = combine(totals[at % stride], partial);
        }
        return;
    }
    let (blocks, rest) = rows.as_chunks::<LANES>();
    let mut total = totals[0];
    if !blocks.is_empty() {
        let mut lanes = [identity; LANES];
        for block in blocks {
            for lane in 0..LANES {
                lanes[lane] = combine(lanes[lane], term(block[lane].cast()));
            }
        }
        for quarter in lanes.as_chunks::<4>().0 {
            total = combine(total, combine(combine(quarter[0], quarter[1]), combine(quarter[2], quarter[3])));
        }
    }
    for x in rest {
        total = combine(total, term(x.cast()));
    }
    totals[0] = total;
}

#[inline(always)]
fn greater<T: Number>(a: T, b: T) -> T {
    if (b > a) | is_nan(b) { b } else { a }
}

#[inline(always)]
fn lesser<T: Number>(a: T, b: T) -> T {
    if (b < a) | is_nan(b) { b } else { a }
}

/// Each row is `NAME: identity, what an element contributes, how two totals combine, the merging fold`.
macro_rules! folds {
    ($($name:ident: $identity:expr, $term:expr, $combine:expr, $merge:ident $(, integers: $integer:expr)?;)+) => {$(
        pub static $name: Fold = Fold {
            name: stringify!($name),
            identity: $identity,
            single: |totals, rows, stride| {
                vectorize(#[inline(always)] || fold_rows(totals, rows, stride, $identity, $term, $combine))
            },
            double: |totals, rows, stride| fold_rows(totals, rows, stride, $identity, $term, $combine),
            integer: folds!(@integer $identity, $combine $(, $integer)?),
            merge: &$merge,
        };
    )+};
    (@integer $identity:expr, $combine:expr) => { None };
    (@integer $identity:expr, $combine:expr, $term:expr) => {
        Some(|totals, rows, stride| fold_rows(totals, rows, stride, i64::from_f64($identity), $term, $combine))
    };
}

folds! {
    SUM: 0.0, |x| x, Number::plus, SUM, integers: |x| x;
    NAN_SUM: 0.0, |x: f64| if x.is_nan() { 0.0 } else { x }, Number::plus, SUM, integers: |x| x;
    PRODUCT: 1.0, |x| x, Number::times, PRODUCT, integers: |x| x;
    NAN_PRODUCT: 1.0, |x: f64| if x.is_nan() { 1.0 } else { x }, Number::times, PRODUCT, integers: |x| x;
    MAXIMUM: f64::NEG_INFINITY, |x| x, greater, MAXIMUM, integers: |x| x;
    MINIMUM: f64::INFINITY, |x| x, lesser, MINIMUM, integers: |x| x;
    MAGNITUDES: 0.0, f64::abs, Number::plus, SUM;
    SQUARES: 0.0, |x: f64| x * x, Number::plus, SUM;
    NOT_FINITE: 0.0, |x: f64| if x.is_finite() { 0.0 } else { 1.0 }, Number::plus, SUM;
}

/// What is done to each total before it is stored.
#[derive(Clone, Copy)]
pub enum Finish {
    Nothing,
    Mean,
    Root { added: f64 },
}

impl Fold {
    pub fn has_integers(&self) -> bool {
        self.integer.is_some()
    }

    /// Whether it multiplies, so that totals may leave the range of float32 though the result does not.
    pub fn needs_range(&self) -> bool {
        [&PRODUCT, &NAN_PRODUCT, &SQUARES].into_iter().any(|fold| std::ptr::eq(self, fold))
    }

    /// Writes to `output`, which may have any type, only once nothing can fail. It works on any device.
    pub fn reduce(&self, data: Tensor, axes: AxisSet, finish: Finish, output: &mut TensorMut) -> Result<()> {
        if data.device().is_gpu() {
            return gpu::reduce(self, data, axes, finish, output.view().into());
        }
        let count = axes.count(data.shape);
        let is_real = data.dtype.is_float() || (matches!(finish, Finish::Mean) && output.dtype.is_float());
        if let Some(first) = self.integer.filter(|_| !is_real) {
            let merge = self.merge.integer.unwrap_or(first);
            let mut totals = passes(data, axes, i64::from_f64(self.identity), first, merge)?;
            if let Finish::Mean = finish {
                totals.iter_mut().for_each(|total| *total = total.over(count as i64));
            }
            store(&totals, output.dtype, output.bytes_mut());
        } else {
            let mut totals = self.totals(data, axes)?;
            match finish {
                Finish::Nothing => {}
                Finish::Mean => totals.iter_mut().for_each(|total| *total /= count as f64),
                Finish::Root { added } => {
                    totals.iter_mut().for_each(|total| *total = (*total + added).sqrt())
                }
            }
            store(&totals, output.dtype, output.bytes_mut());
        }
        Ok(())
    }

    pub fn totals(&self, data: Tensor, axes: AxisSet) -> Result<Scratch<f64>> {
        match data.dtype {
            DType::Float32 | DType::Float16 => {
                passes(data, axes, self.identity, self.single, self.merge.double)
            }
            _ => passes(data, axes, self.identity, self.double, self.merge.double),
        }
    }
}

fn passes<S: Element, A: Element>(
    data: Tensor,
    axes: AxisSet,
    identity: A,
    first: Loop<S, A>,
    merge: Loop<A, A>,
) -> Result<Scratch<A>> {
    if data.size() == 0 {
        let mut totals = Scratch::new(axes.kept(data.shape)?.size())?;
        totals.fill(identity);
        return Ok(totals);
    }
    let mut groups = Groups::new(data.shape, axes);
    let segment = |inner: usize| (TASK / inner).max(LEAST_SEGMENT);
    let whole = FoldStep { outer: 1, length: 1, inner: data.size(), segment: 1 };
    let mut totals = groups.next_pass(segment).unwrap_or(whole).run(data.into(), identity, first)?;
    while let Some(pass) = groups.next_pass(segment) {
        totals = pass.run(Elements::of(&totals), identity, merge)?;
    }
    Ok(totals)
}

/// The length of each run of axes that are all reduced or all kept, and whether they are reduced.
pub struct Groups(Axes<(usize, bool)>);

impl Groups {
    pub fn new(shape: &Shape, axes: AxisSet) -> Self {
        let mut groups = Axes::<(usize, bool)>::new();
        for (axis, &dim) in shape.iter().enumerate().filter(|(_, dim)| **dim > 1) {
            match groups.last_mut() {
                Some((length, is_reduced)) if *is_reduced == axes.contains(axis) => *length *= dim,
                _ => groups.push((dim, axes.contains(axis))),
            }
        }
        Self(groups)
    }

    /// Takes the longest group first, since that leaves the least for later passes. `segment` gives the
    /// most rows in a segment, from their length.
    pub fn next_pass(&mut self, segment: fn(usize) -> usize) -> Option<FoldStep> {
        let groups = &mut self.0;
        let unfinished = (0..groups.len()).filter(|&at| groups[at].1 && groups[at].0 > 1);
        let at = unfinished.max_by_key(|&at| groups[at].0)?;
        let size = |part: &[(usize, bool)]| part.iter().map(|group| group.0).product::<usize>();
        let (outer, length, inner) = (size(&groups[..at]), groups[at].0, size(&groups[at + 1..]));
        let segment = segment(inner).min(length);
        groups[at].0 = length.div_ceil(segment);
        Some(FoldStep { outer, length, inner, segment })
    }
}

/// Folds `(outer, length, inner)` into `(outer, segments, inner)`.
#[derive(Clone, Copy)]
pub struct FoldStep {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    pub segment: usize,
}

impl FoldStep {
    fn run<S: Element, A: Element>(
        self,
        data: Elements,
        identity: A,
        fold: Loop<S, A>,
    ) -> Result<Scratch<A>> {
        let Self { outer, length, inner, segment } = self;
        let (segments, capacity) = (length.div_ceil(segment), Staging::capacity::<S>());
        let mut totals = Scratch::new(outer * segments * inner)?;
        let task_len = (TASK / segment).max(inner.min(capacity));
        threads::for_each_chunk(&mut totals, task_len, |task, mut totals: &mut [A]| {
            totals.fill(identity);
            let mut staging = Staging::default();
            let (line, mut column) = (task * task_len / inner, task * task_len % inner);
            let (mut plane, mut row) = (line / segments, line % segments * segment);
            while !totals.is_empty() {
                let width = (inner - column).min(totals.len()).min(capacity);
                let (part, rest) = totals.split_at_mut(width);
                let (start, rows) = ((plane * length + row) * inner + column, segment.min(length - row));
                let end = start + (rows - 1) * inner + width;
                if let Some(data) = data.native() {
                    fold(part, &data[start..end], inner);
                } else {
                    let rows_at_once = (capacity / inner).max(1);
                    for at in (start..end).step_by(rows_at_once * inner) {
                        let len = ((rows_at_once - 1) * inner + width).min(end - at);
                        fold(part, data.block(at, len, &mut staging), inner);
                    }
                }
                (totals, column) = (rest, column + width);
                if column == inner {
                    column = 0;
                    (plane, row) =
                        if row + segment < length { (plane, row + segment) } else { (plane + 1, 0) };
                }
            }
        });
        Ok(totals)
    }
}
