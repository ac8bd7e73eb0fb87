//! What convolution and pooling share: layouts, and the parameters of a sliding window.

use std::ops::Deref;

use crate::cpu::strided::transpose_each;
use crate::cpu::vector::Real;
use crate::cpu::window::{Axis, Window};
use crate::engine::prelude::*;
use crate::shape::Tupled;

choices! {
    pub enum Layout {
        Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW", Nwc = "NWC", Nhwc = "NHWC", Ndhwc = "NDHWC",
    }
}

impl Layout {
    pub fn spatial_rank(self) -> usize {
        self as usize % 3 + 1
    }
}

/// Where the channel axis is: before the spatial axes or after them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channels {
    First,
    Last,
}

/// The dimensions of an image or a weight, whatever its layout.
pub struct Image<D> {
    pub outer: D,
    pub channels: D,
    pub spatial: Axes<D>,
}

impl Channels {
    pub fn of(layout: Option<Layout>) -> Self {
        if matches!(layout, Some(Layout::Nwc | Layout::Nhwc | Layout::Ndhwc)) {
            Self::Last
        } else {
            Self::First
        }
    }

    /// `dims` has at least two axes.
    pub fn split<D: Copy>(self, dims: &[D]) -> Image<D> {
        let last = dims.len() - 1;
        let (channels, spatial) = if self == Self::First { (1, 2..last + 1) } else { (last, 1..last) };
        Image { outer: dims[0], channels: dims[channels], spatial: Axes::from_slice(&dims[spatial]) }
    }

    /// What is known of a shape that is either unknown or has this many spatial axes.
    pub fn split_partial(self, shape: &PartialShape, rank: usize) -> Image<Dim> {
        self.split(&(0..rank + 2).map(|axis| shape.dim(axis)).collect::<Axes<Dim>>())
    }

    pub fn join(self, Image { outer, channels, spatial: mut dims }: Image<Dim>) -> PartialShape {
        dims.insert(if self == Self::First { 0 } else { dims.len() }, channels);
        dims.insert(0, outer);
        dims.into()
    }

    /// The channels and positions of an array whose channels must be moved for the kernels.
    fn to_move(self, shape: &Shape) -> Option<(usize, usize)> {
        let Image { channels, spatial, .. } = (self == Self::Last).then(|| self.split(shape))?;
        Some((channels, spatial.iter().product()))
    }

    /// A tensor's elements with the channels first.
    pub fn read<T: Real>(self, tensor: Tensor<'_>) -> Result<Planar<'_, T>> {
        let Some((channels, positions)) = self.to_move(tensor.shape) else {
            return Ok(Planar::Itself(tensor.data()));
        };
        let mut copy = Scratch::new(tensor.size())?;
        transpose_each(tensor.data(), &mut copy, positions, channels);
        Ok(Planar::Copy(copy))
    }

    /// Has `compute` write a tensor's elements with the channels first.
    pub fn write<T: Real>(
        self,
        tensor: &mut TensorMut,
        compute: &dyn Fn(&mut [T]) -> Result<()>,
    ) -> Result<()> {
        let Some((channels, positions)) = self.to_move(tensor.shape) else {
            return compute(tensor.data_mut());
        };
        let mut planar = Scratch::new(tensor.size())?;
        compute(&mut planar)?;
        transpose_each(&planar, tensor.data_mut(), channels, positions);
        Ok(())
    }
}

pub enum Planar<'a, T: Real> {
    Itself(&'a [T]),
    Copy(Scratch<T>),
}

impl<T: Real> Deref for Planar<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        match self {
            Self::Itself(values) => values,
            Self::Copy(values) => values,
        }
    }
}

/// Checks a parameter that has an entry for each of `rank` spatial axes. If it is empty, each entry is `least`.
/// As in 1.9.1, further entries are not read.
pub fn per_axis(name: &str, values: &[i64], rank: usize, least: usize) -> Result<Axes<usize>> {
    /// No product of two entries, with a dimension added, overflows.
    const MAX: i64 = i32::MAX as i64;
    if values.is_empty() {
        return Ok(Axes::from_elem(least, rank));
    }
    let Some(values) = values.get(..rank) else {
        bail!("{name} has {} entries, but kernel has {rank}", values.len())
    };
    let allowed = values.iter().all(|value| (least as i64..=MAX).contains(value));
    ensure!(allowed, "{name} is {}, but each entry must be from {least} to {MAX}", Tupled(values));
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// A window's parameters on each spatial axis. The axes' `input` and `output` are not known yet.
#[derive(Clone)]
pub struct Sliding(pub Axes<Axis>);

impl Sliding {
    pub fn new(
        kernel: &[i64],
        stride: &[i64],
        dilate: &[i64],
        pad: &[i64],
        layout: Option<Layout>,
    ) -> Result<Self> {
        let rank = kernel.len();
        ensure!((1..=3).contains(&rank), "kernel has {rank} entries, but must have 1, 2 or 3");
        if let Some(layout) = layout {
            ensure!(layout.spatial_rank() == rank, "layout is '{layout}', but kernel has {rank} entries");
        }
        let (kernel, stride) = (per_axis("kernel", kernel, rank, 1)?, per_axis("stride", stride, rank, 1)?);
        let (dilate, pad) = (per_axis("dilate", dilate, rank, 1)?, per_axis("pad", pad, rank, 0)?);
        let axis = |at: usize| Axis {
            kernel: kernel[at],
            stride: stride[at],
            dilation: dilate[at],
            pad: pad[at],
            ..Axis::pointwise(0)
        };
        Ok(Self((0..rank).map(axis).collect()))
    }

    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// Fails unless input 0 can have this window's spatial axes, and records that it has.
    pub fn require_rank(&self, shapes: &mut Shapes) -> Result<()> {
        let (rank, data) = (self.rank(), shapes.input(0));
        let fits = data.rank().is_none_or(|own| own == rank + 2);
        ensure!(fits, "data has shape {data}, but must have {} axes, as kernel has {rank} entries", rank + 2);
        let unknown = PartialShape::from(Axes::from_elem(None, rank + 2));
        shapes.set_input(0, unknown.clone())?;
        shapes.set_output(0, unknown)
    }

    /// Applies `extent` to each spatial dimension that is known.
    pub fn map(
        &self,
        dims: &[Dim],
        extent: impl Fn(usize, Axis, usize) -> Result<usize>,
    ) -> Result<Axes<Dim>> {
        let axes = self.0.iter().zip(dims).enumerate();
        axes.map(|(at, (&axis, dim))| dim.map(|dim| extent(at, axis, dim)).transpose()).collect()
    }

    pub fn window(&self, inputs: &[usize], outputs: &[usize]) -> Window {
        let sized = |at: usize| Axis { input: inputs[at], output: outputs[at], ..self.0[at] };
        Window::new(&(0..self.rank()).map(sized).collect::<Axes<Axis>>())
    }
}

/// How far a window can slide along a padded input.
pub fn travel(axis: Axis, input: usize) -> Result<usize> {
    let (span, padded) = (axis.span(), input + 2 * axis.pad);
    ensure!(span <= padded, "kernel spans {span} elements of an axis that has {input}, or {padded} with pad");
    Ok(padded - span)
}
