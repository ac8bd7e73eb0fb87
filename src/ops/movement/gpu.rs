//! Launches kernels/movement.cu: copies and sums between views of tensors on a GPU.

use bytemuck::{Pod, Zeroable};

use crate::cpu::movement::{Axis, View, simplified};
use crate::cuda::{Divisor, Grid, Kernel};
use crate::ops::on_gpu::{widest_word, word};
use crate::ops::prelude::*;

/// How many axes a kernel walks. Views with more take several launches.
const MOST_AXES: usize = 6;
/// The side of a transposition's squares.
const SQUARE: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DeviceAxis {
    length: Divisor,
    from: isize,
    to: isize,
}

impl From<Axis> for DeviceAxis {
    fn from(Axis { len, from, to }: Axis) -> Self {
        Self { length: Divisor::new(len), from, to }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Walk {
    count: usize,
    rank: usize,
    axes: [DeviceAxis; MOST_AXES],
}

impl Walk {
    fn new(axes: &[Axis]) -> Self {
        let mut walk = Self { count: count(axes), rank: axes.len(), ..Self::zeroed() };
        walk.axes.iter_mut().zip(axes.iter().rev()).for_each(|(slot, &axis)| *slot = axis.into());
        walk
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// Where the first elements of two views are, and the bytes in an element.
#[derive(Clone, Copy)]
struct Ends {
    source: usize,
    target: usize,
    size: usize,
}

impl Ends {
    fn new(source: Tensor, from: &View, target: &TensorMut, to: &View) -> Self {
        assert!(from.fits(source.size()) && to.fits(target.size()), "a view leaves its array");
        let size = source.dtype.size();
        Self {
            source: source.address() + from.start() * size,
            target: target.address() + to.start() * size,
            size,
        }
    }

    /// Calls `launch` with the innermost axes, at each position of those that a kernel has no room for.
    fn for_each_walk(self, axes: &[Axis], launch: impl Fn(Self, Walk) -> Result<()>) -> Result<()> {
        let (outer, inner) = axes.split_at(axes.len().saturating_sub(MOST_AXES));
        (0..count(outer)).try_for_each(|index| {
            let (from, to) = crate::cpu::movement::distances(outer, index);
            let moved = |address: usize, by: isize| address.wrapping_add_signed(by * self.size as isize);
            let ends = Self { source: moved(self.source, from), target: moved(self.target, to), ..self };
            launch(ends, Walk::new(inner))
        })
    }

    /// Joins neighbouring elements into words, as far as the innermost axis is contiguous and all is aligned.
    fn widen(&mut self, axes: &mut [Axis]) {
        let [outer @ .., Axis { len, from: 1, to: 1 }] = axes else { return };
        let strides = outer.iter().flat_map(|axis| [axis.from, axis.to]).map(isize::unsigned_abs);
        let bytes = strides.chain([*len]).map(|elements| elements * self.size);
        let factor = widest_word(bytes.chain([self.source, self.target])) / self.size;
        (*len, self.size) = (*len / factor, self.size * factor);
        for axis in outer {
            (axis.from, axis.to) = (axis.from / factor as isize, axis.to / factor as isize);
        }
    }

    fn copy(self, gpu: u32, word: u64, axes: &[Axis]) -> Result<()> {
        self.for_each_walk(axes, |Self { source, target, size }, walk| {
            let grid = Grid::elements(walk.count);
            Kernel::new("movement", "copy").launch_struct(gpu, grid, &[&source, &word, &target, &size, &walk])
        })
    }

    fn transpose(self, gpu: u32, contiguous: [Axis; 2], others: &[Axis]) -> Result<()> {
        let squares = contiguous.map(|axis| Divisor::new(axis.len.div_ceil(SQUARE)));
        self.for_each_walk(others, |Self { source, target, size }, walk| {
            Kernel::new("movement", "transpose").launch_struct(
                gpu,
                Grid::blocks(walk.count * squares[0].value * squares[1].value, 256),
                &[&source, &target, &size, &contiguous.map(DeviceAxis::from), &squares, &walk],
            )
        })
    }
}

/// Queues a copy between views with the same dimensions.
pub fn copy(source: Tensor, from: &View, target: &mut TensorMut, to: &View) -> Result<()> {
    if from.size() == 0 {
        return Ok(());
    }
    let (gpu, mut ends, mut axes) =
        (source.device().id, Ends::new(source, from, target, to), simplified(from, to));
    let is_long = |axis: &Axis| axis.len >= SQUARE / 4;
    if let [others @ .., written @ Axis { to: 1, from: 2.., .. }] = &axes[..]
        && let Some(read) = others.iter().position(|axis| axis.from == 1 && is_long(axis))
        && is_long(written)
    {
        let contiguous = [others[read], *written];
        axes.remove(read);
        return ends.transpose(gpu, contiguous, &axes[..axes.len() - 1]);
    }
    ends.widen(&mut axes);
    ends.copy(gpu, 0, &axes)
}

/// Queues setting a view to one value.
pub fn fill(target: &mut TensorMut, to: &View, value: f64) -> Result<()> {
    if to.size() == 0 {
        return Ok(());
    }
    let mut axes = simplified(to, to);
    axes.iter_mut().for_each(|axis| axis.from = 0);
    let ends = Ends { source: 0, ..Ends::new(target.view(), to, target, to) };
    ends.copy(target.view().device().id, word(value, target.dtype), &axes)
}

/// Queues adding one view to another, in which an element may appear more than once. Not for float16.
pub fn add(source: Tensor, from: &View, target: &mut TensorMut, to: &View) -> Result<()> {
    if from.size() == 0 {
        return Ok(());
    }
    let (kernel, axes) = (Kernel::new("movement", "add").of(source.dtype), simplified(from, to));
    let (terms, places) = axes.split_at(axes.partition_point(|axis| axis.to == 0));
    Ends::new(source, from, target, to).for_each_walk(terms, |ends, terms| {
        ends.for_each_walk(places, |ends, walk| {
            let grid = Grid::elements(walk.count);
            kernel.launch_struct(source.device().id, grid, &[&ends.source, &ends.target, &walk, &terms])
        })
    })
}
