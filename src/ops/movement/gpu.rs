//! Launches kernels/movement.cu: copies and sums between views of tensors on a GPU. Each is one launch, so one that
//! fails has written nothing.

use bytemuck::{Pod, Zeroable};

use crate::cpu::movement::{Axis, View, simplified};
use crate::cuda::{Divisor, Grid, Kernel};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::on_gpu::{upload, widest_word, word};

/// How many axes a kernel takes as arguments. It reads any others from memory.
const INNER_AXES: usize = 6;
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
    inner: [DeviceAxis; INNER_AXES],
    outer: usize,
}

impl Walk {
    /// The buffer must live until the launch is queued.
    fn new(axes: &[Axis], device: Device) -> Result<(Self, Option<Buffer>)> {
        let mut walk =
            Self { count: axes.iter().map(|axis| axis.len).product(), rank: axes.len(), ..Self::zeroed() };
        let mut axes = axes.iter().rev().map(|&axis| DeviceAxis::from(axis));
        walk.inner.iter_mut().zip(&mut axes).for_each(|(slot, axis)| *slot = axis);
        let outer = (axes.len() > 0).then(|| upload(&heap::collect(axes)?, device)).transpose()?;
        Ok((Self { outer: outer.as_ref().map_or(0, |outer| outer.view().address()), ..walk }, outer))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CopyJob {
    /// Without one, every element becomes `word`.
    source: usize,
    word: u64,
    target: usize,
    size: usize,
    walk: Walk,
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

    fn copy(self, device: Device, word: u64, axes: &[Axis]) -> Result<()> {
        let (Self { source, target, size }, (walk, _outer)) = (self, Walk::new(axes, device)?);
        let job = CopyJob { source, word, target, size, walk };
        Kernel::new("movement", "copy").launch(device.id, Grid::elements(walk.count), &[&job])
    }

    fn transpose(self, device: Device, contiguous: [Axis; 2], others: &[Axis]) -> Result<()> {
        let (Self { source, target, size }, (walk, _outer)) = (self, Walk::new(others, device)?);
        let squares = contiguous.map(|axis| Divisor::new(axis.len.div_ceil(SQUARE)));
        Kernel::new("movement", "transpose").launch_struct(
            device.id,
            Grid::blocks(walk.count * squares[0].value * squares[1].value, 256),
            &[&source, &target, &size, &contiguous.map(DeviceAxis::from), &squares, &walk],
        )
    }
}

/// Queues overwriting whole tensors, each with its source or else with zeros.
pub fn overwrite_all<'a>(
    call: &Call,
    pairs: impl Iterator<Item = (Option<Tensor<'a>>, Tensor<'a>)>,
) -> Result<()> {
    let jobs = heap::try_collect(pairs.map(|(source, whole)| {
        let (source, target, bytes) =
            (source.map_or(0, Tensor::address), whole.address(), whole.spec().bytes());
        let size = widest_word([source, target, bytes, size_of::<u64>()]);
        let axes = [Axis { len: (bytes / size).max(1), from: 1, to: 1 }];
        let walk = Walk { count: bytes / size, ..Walk::new(&axes, call.device)?.0 };
        Ok(CopyJob { source, word: 0, target, size, walk })
    }))?;
    let largest = jobs.iter().map(|job| job.walk.count).max().unwrap_or(0);
    call.launch_all(Kernel::new("movement", "copy_all"), Grid::elements(largest), &jobs)
}

/// Queues a copy between views with the same dimensions.
pub fn copy(source: Tensor, from: &View, target: &mut TensorMut, to: &View) -> Result<()> {
    if from.size() == 0 {
        return Ok(());
    }
    let (device, mut ends, mut axes) =
        (source.device(), Ends::new(source, from, target, to), simplified(from, to));
    let is_long = |axis: &Axis| axis.len >= SQUARE / 4;
    if let [others @ .., written @ Axis { to: 1, from: 2.., .. }] = &axes[..]
        && let Some(read) = others.iter().position(|axis| axis.from == 1 && is_long(axis))
        && is_long(written)
    {
        let contiguous = [others[read], *written];
        axes.remove(read);
        return ends.transpose(device, contiguous, &axes[..axes.len() - 1]);
    }
    ends.widen(&mut axes);
    ends.copy(device, 0, &axes)
}

/// Queues setting a view to one value.
pub fn fill(target: &mut TensorMut, to: &View, value: f64) -> Result<()> {
    if to.size() == 0 {
        return Ok(());
    }
    let mut axes = simplified(to, to);
    axes.iter_mut().for_each(|axis| axis.from = 0);
    let ends = Ends { source: 0, ..Ends::new(target.view(), to, target, to) };
    ends.copy(target.view().device(), word(value, target.dtype), &axes)
}

/// Queues adding one view to another, in which an element may appear more than once. Not for float16.
pub fn add(source: Tensor, from: &View, target: &mut TensorMut, to: &View) -> Result<()> {
    if from.size() == 0 {
        return Ok(());
    }
    let (kernel, axes) = (Kernel::new("movement", "add").of(source.dtype), simplified(from, to));
    let (terms, places) = axes.split_at(axes.partition_point(|axis| axis.to == 0));
    let (ends, device) = (Ends::new(source, from, target, to), source.device());
    let ((terms, _outer_terms), (walk, _outer)) = (Walk::new(terms, device)?, Walk::new(places, device)?);
    kernel.launch_struct(device.id, Grid::elements(walk.count), &[&ends.source, &ends.target, &walk, &terms])
}
