//! Launches kernels/convolution.cu and depthwise.cu, or a plain matrix product where that is all there is to do.

use bytemuck::{Pod, Zeroable};

use super::{Pass, Role};
use crate::cpu::convolution::Convolution as Geometry;
use crate::cpu::window::Axis;
use crate::cuda::{ChannelParts, Divisor, Gemm, Grid, Kernel, Lines, Matrix};
use crate::ops::elementwise::arithmetic;
use crate::ops::linear::planar::{DeviceAxis, DeviceWindow};
use crate::ops::prelude::*;

const SMALL_TILE: usize = 64;
const LARGE_TILE: usize = 128;
/// With fewer blocks than this, a large GPU has idle processors.
const ENOUGH_TILES: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Problem {
    window: DeviceWindow,
    batch: usize,
    groups: Divisor,
    channels: usize,
    filters: usize,
    down: Divisor,
    across: Divisor,
}

impl Problem {
    /// The channels, of the window's input and at its outputs, are those of all groups.
    fn new(geometry: &Geometry, window: DeviceWindow, channels: usize, filters: usize) -> Self {
        let &Geometry { batch, groups, .. } = geometry;
        let (channels, filters) = (channels / groups, filters / groups);
        Self { window, batch, groups: Divisor::new(groups), channels, filters, ..Self::zeroed() }
    }

    fn positions(&self) -> usize {
        self.batch * self.window.outputs.value
    }

    fn tiled(self, columns: usize, side: usize) -> Self {
        let [down, across] = [self.filters, columns].map(|extent| Divisor::new(extent.div_ceil(side)));
        Self { down, across, ..self }
    }

    fn tiles(&self) -> usize {
        self.groups.value * self.down.value * self.across.value
    }

    /// Cuts a result with a column for each position into tiles, and picks the small or the large kernel.
    fn choose(self, dtype: DType, [small, large]: [&'static str; 2]) -> (Self, Kernel, Grid) {
        let coarse = self.tiled(self.positions(), LARGE_TILE);
        let (tiled, name) =
            match dtype != DType::Float64 && self.filters > SMALL_TILE && coarse.tiles() >= ENOUGH_TILES {
                true => (coarse, large),
                false => (self.tiled(self.positions(), SMALL_TILE), small),
            };
        (tiled, Kernel::new("convolution", name).of(dtype), Grid::blocks(tiled.tiles(), 256))
    }
}

/// The inputs of an axis that are a stride apart, and the taps that reach them.
#[derive(Clone, Copy)]
struct Phase {
    /// Slides over the map, and has those inputs as its outputs.
    axis: DeviceAxis,
    /// The first of each, and the step to the next.
    taps: (usize, usize),
    points: (usize, usize),
}

fn phases(axis: Axis) -> impl Iterator<Item = Phase> + Clone {
    let Axis { input, output, kernel, stride, dilation, pad } = axis;
    let (mut common, mut rest) = (stride, dilation);
    while rest != 0 {
        (common, rest) = (rest, common % rest);
    }
    let period = stride / common;
    (0..stride.min(input)).map(move |first| {
        let distance = |tap: usize| (tap * dilation) as i64 - (first + pad) as i64;
        let tap = (0..kernel.min(period)).find(|&tap| distance(tap) % stride as i64 == 0).unwrap_or(kernel);
        let axis = DeviceAxis {
            input: Divisor::new(output),
            output: Divisor::new((input - first).div_ceil(stride)),
            kernel: Divisor::new((kernel - tap).div_ceil(period)),
            stride: Divisor::new(1),
            dilation: -((dilation / common) as i64),
            pad: distance(tap) / stride as i64,
        };
        Phase { axis, taps: (tap, period.min(kernel)), points: (first, stride.min(input)) }
    })
}

/// The kernels' `Lattice`, in planes of this extent.
fn lattice([depth, height, width]: [usize; 3], [z, y, x]: [(usize, usize); 3]) -> [usize; 5] {
    [(z.0 * height + y.0) * width + x.0, depth * height * width, z.1 * height * width, y.1 * width, x.1]
}

/// A pass on channels-first arrays whose result is not empty.
struct Launch<'a, 'b> {
    call: &'a Call<'b>,
    geometry: Geometry,
    gpu: u32,
    dtype: DType,
    /// The two operands, and a bias or null.
    inputs: [usize; 3],
    result: usize,
}

impl Pass {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let is_empty_sum = self.result == Role::Weight && call.inputs[1].size() == 0;
        if call.outputs[0].size() == 0 || is_empty_sum {
            return call.outputs[0].fill(0);
        }
        self.channels.on_planes(call, |call, inputs, result| {
            let (geometry, dtype) = (self.geometry, call.inputs[0].dtype);
            let launch = Launch { call, geometry, gpu: call.device.id, dtype, inputs, result };
            let is_product = geometry.window.is_pointwise() && geometry.groups == 1 && call.inputs.len() == 2;
            match self.result {
                role if geometry.input_channels == geometry.groups && geometry.groups > 1 => {
                    launch.depthwise(role)
                }
                Role::Weight => launch.weight_gradient(),
                role if is_product => launch.product(role),
                Role::Map => launch.forward(),
                Role::Image => launch.transposed(),
            }
        })
    }
}

impl Launch<'_, '_> {
    fn product(&self, result: Role) -> Result<()> {
        let Geometry { batch, input_channels, output_channels, window, .. } = self.geometry;
        let weight =
            Matrix { batch_stride: 0, ..Matrix::dense(self.inputs[1], output_channels, input_channels) };
        let (a, m, k) = match result {
            Role::Map => (weight, output_channels, input_channels),
            _ => (weight.transpose(), input_channels, output_channels),
        };
        let n = window.inputs();
        let (b, c) = (Matrix::dense(self.inputs[0], k, n), Matrix::dense(self.result, m, n));
        Gemm { dtype: self.dtype, batches: batch, m, n, k, alpha: 1.0, a, b, beta: 0.0, c }.launch(self.gpu)
    }

    fn problem(&self) -> Problem {
        let Geometry { input_channels, output_channels, window, .. } = self.geometry;
        Problem::new(&self.geometry, window.into(), input_channels, output_channels)
    }

    fn forward(&self) -> Result<()> {
        let (problem, kernel, grid) = self.problem().choose(self.dtype, ["forward_small", "forward_large"]);
        kernel.launch_struct(self.gpu, grid, &[&self.inputs, &self.result, &problem])
    }

    fn transposed(&self) -> Result<()> {
        let Geometry { input_channels, output_channels, window, .. } = self.geometry;
        let [depth, height, width] = window.0;
        let planes = phases(depth).flat_map(|z| phases(height).map(move |y| (z, y)));
        planes.flat_map(|(z, y)| phases(width).map(move |x| [z, y, x])).try_for_each(|phase| {
            let taps = lattice(window.0.map(|axis| axis.kernel), phase.map(|phase| phase.taps));
            let points = lattice(window.0.map(|axis| axis.input), phase.map(|phase| phase.points));
            let window = DeviceWindow::new(phase.map(|phase| phase.axis));
            let (problem, kernel, grid) =
                Problem::new(&self.geometry, window, output_channels, input_channels)
                    .choose(self.dtype, ["transposed_small", "transposed_large"]);
            kernel.launch_struct(self.gpu, grid, &[&self.inputs, &self.result, &problem, &taps, &points])
        })
    }

    fn weight_gradient(&self) -> Result<()> {
        /// A shorter part would spend more on its partial sums than on its products.
        const LEAST_PART: usize = 256;
        let (problem, weights) = (self.problem(), self.call.outputs[0].size());
        let problem = problem.tiled(problem.channels * problem.window.taps.value, SMALL_TILE);
        let wanted = (2 * ENOUGH_TILES).div_ceil(problem.tiles());
        let part_size = problem.positions().div_ceil(wanted).next_multiple_of(LEAST_PART);
        let parts = problem.positions().div_ceil(part_size);
        let partial_sums = self.call.scratch(arithmetic(self.dtype), parts * weights)?;
        let arrays = [self.inputs[0], self.inputs[1], partial_sums.view().address()];
        Kernel::new("convolution", "weight_gradient").of(self.dtype).launch_struct(
            self.gpu,
            Grid::blocks(problem.tiles() * parts, 256),
            &[&arrays, &problem, &parts, &part_size],
        )?;
        Lines::new(1, parts, weights).sum(self.gpu, self.dtype, arrays[2], self.result)
    }

    fn depthwise(&self, result: Role) -> Result<()> {
        let Geometry { batch, groups, output_channels, window, .. } = self.geometry;
        let channels = [groups, output_channels, output_channels / groups].map(Divisor::new);
        let (sliding, count) = (DeviceWindow::from(window), self.call.outputs[0].size());
        let kernel = |name| Kernel::new("depthwise", name).of(self.dtype);
        if result != Role::Weight {
            return kernel(if result == Role::Map { "forward" } else { "transposed" }).launch_struct(
                self.gpu,
                Grid::elements(count),
                &[&self.inputs, &self.result, &count, &sliding, &channels],
            );
        }
        let parts = ChannelParts::new(batch, count, window.outputs());
        let partial_sums = self.call.scratch(arithmetic(self.dtype), parts.count())?;
        let arrays = [self.inputs[0], self.inputs[1], partial_sums.view().address()];
        kernel("weight_gradient").launch_struct(
            self.gpu,
            parts.teams.grid(),
            &[&arrays, &parts, &sliding, &channels],
        )?;
        parts.lines(1).sum(self.gpu, self.dtype, arrays[2], self.result)
    }
}
