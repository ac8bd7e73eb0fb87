//! Launches kernels/convolution.cu and depthwise.cu, or a plain matrix product where that is all there is to do.

use bytemuck::{Pod, Zeroable};

use super::{ConvolutionStep, Role};
use crate::cpu::convolution::Convolution as Geometry;
use crate::cpu::window::Axis;
use crate::cuda::{Argument, ChannelParts, Divisor, Gemm, Grid, Kernel, Matrix, Product, ProductKernels};
use crate::engine::elementwise::arithmetic;
use crate::engine::prelude::*;
use crate::ops::linear::planar::{DeviceAxis, DeviceWindow};
use crate::ops::on_gpu::{launch_gemm, with_scratch};

const CONVOLVE: ProductKernels = ProductKernels {
    small: Kernel::new("convolution", "convolve_small"),
    large: Kernel::new("convolution", "convolve_large"),
    sum_parts: Kernel::new("convolution", "convolve_sum_parts"),
};
const WEIGHT_GRADIENT: ProductKernels = ProductKernels {
    small: Kernel::new("convolution", "weight_gradient_small"),
    large: Kernel::new("convolution", "weight_gradient_large"),
    sum_parts: Kernel::new("convolution", "weight_gradient_sum_parts"),
};

/// `Patches` in kernels/patches.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Patches {
    window: DeviceWindow,
    spacings: [Divisor; 3],
    sign_bits: u64,
}

impl Patches {
    fn new(window: DeviceWindow) -> Self {
        // The fields overflow only if the weight is empty, and then no tap is read.
        let sign_bits = window.axes.iter().fold(0u64, |higher, axis| {
            (higher << 1 | 1).unbounded_shl(usize::BITS - axis.kernel.value.saturating_sub(1).leading_zeros())
        });
        let spacings = window.axes.map(|axis| Divisor::new(axis.dilation.unsigned_abs() as usize));
        Self { window, spacings, sign_bits }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Problem {
    patches: Patches,
    groups: usize,
    channels: usize,
    filters: usize,
}

impl Problem {
    /// The channels, of the window's input and at its outputs, are those of all groups.
    fn new(window: DeviceWindow, groups: usize, channels: usize, filters: usize) -> Self {
        Self { patches: Patches::new(window), groups, channels: channels / groups, filters: filters / groups }
    }

    fn patch_size(&self) -> usize {
        self.channels * self.patches.window.taps.value
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Convolve {
    inputs: [usize; 3],
    result: usize,
    problem: Problem,
    taps: Lattice,
    points: Lattice,
    group_stride: usize,
    filter_stride: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WeightGradient {
    arrays: [usize; 3],
    problem: Problem,
}

/// The distance from one tap that reaches an input to the next, and that between their outputs.
fn period(Axis { stride, dilation, .. }: Axis) -> [usize; 2] {
    let (mut common, mut rest) = (stride, dilation);
    while rest != 0 {
        (common, rest) = (rest, common % rest);
    }
    [stride / common, dilation / common]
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
    let [period, spacing] = period(axis);
    (0..stride.min(input)).map(move |first| {
        let distance = |tap: usize| (tap * dilation) as i64 - (first + pad) as i64;
        let tap = (0..kernel.min(period)).find(|&tap| distance(tap) % stride as i64 == 0).unwrap_or(kernel);
        let axis = DeviceAxis {
            input: Divisor::new(output),
            output: Divisor::new((input - first).div_ceil(stride)),
            kernel: Divisor::new((kernel - tap).div_ceil(period)),
            stride: Divisor::new(1),
            dilation: -(spacing as i64),
            pad: distance(tap) / stride as i64,
        };
        Phase { axis, taps: (tap, period.min(kernel)), points: (first, stride.min(input)) }
    })
}

/// Evenly spaced points of each plane of an array.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lattice {
    first: usize,
    plane: usize,
    steps: [usize; 3],
}

impl Lattice {
    /// In planes of this extent, from the first point and the step on each axis.
    fn new([depth, height, width]: [usize; 3], [z, y, x]: [(usize, usize); 3]) -> Self {
        let (first, plane) = ((z.0 * height + y.0) * width + x.0, depth * height * width);
        Self { first, plane, steps: [z.1 * height * width, y.1 * width, x.1] }
    }

    fn whole(extent: [usize; 3]) -> Self {
        Self::new(extent, [(0, 1); 3])
    }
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

impl ConvolutionStep {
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
        launch_gemm(
            self.call.device,
            Gemm { dtype: self.dtype, batches: batch, m, n, k, alpha: 1.0, a, b, beta: 0.0, c },
        )
    }

    fn problem(&self) -> Problem {
        let Geometry { groups, input_channels, output_channels, window, .. } = self.geometry;
        Problem::new(window.into(), groups, input_channels, output_channels)
    }

    fn positions(&self, problem: &Problem) -> usize {
        self.geometry.batch * problem.patches.window.outputs.value
    }

    /// Queues a product for each group, with a row for each filter.
    fn multiply(
        &self,
        kernels: &ProductKernels,
        operands: &dyn Argument,
        problem: &Problem,
        [columns, depth]: [usize; 2],
    ) -> Result<()> {
        let product =
            Product { dtype: self.dtype, batches: problem.groups, rows: problem.filters, columns, depth };
        with_scratch(self.call.device, |reserve| product.launch(self.gpu, kernels, operands, reserve))
    }

    fn convolve(&self, problem: Problem, taps: Lattice, points: Lattice, filter_stride: usize) -> Result<()> {
        let (&Self { inputs, result, .. }, group_stride) =
            (self, self.call.inputs[1].size() / problem.groups);
        let operands = Convolve { inputs, result, problem, taps, points, group_stride, filter_stride };
        self.multiply(&CONVOLVE, &operands, &problem, [self.positions(&problem), problem.patch_size()])
    }

    fn forward(&self) -> Result<()> {
        let (problem, axes) = (self.problem(), self.geometry.window.0);
        let [taps, points] = [axes.map(|axis| axis.kernel), axes.map(|axis| axis.output)].map(Lattice::whole);
        self.convolve(problem, taps, points, problem.patch_size())
    }

    fn transposed(&self) -> Result<()> {
        let Geometry { groups, input_channels, output_channels, window, .. } = self.geometry;
        let [depth, height, width] = window.0;
        let planes = phases(depth).flat_map(|z| phases(height).map(move |y| (z, y)));
        planes.flat_map(|(z, y)| phases(width).map(move |x| [z, y, x])).try_for_each(|phase| {
            let taps = Lattice::new(window.0.map(|axis| axis.kernel), phase.map(|phase| phase.taps));
            let points = Lattice::new(window.0.map(|axis| axis.input), phase.map(|phase| phase.points));
            let window = DeviceWindow::new(phase.map(|phase| phase.axis));
            let problem = Problem::new(window, groups, output_channels, input_channels);
            // The weight's first two axes change places.
            self.convolve(
                problem,
                Lattice { plane: problem.filters * taps.plane, ..taps },
                points,
                taps.plane,
            )
        })
    }

    fn weight_gradient(&self) -> Result<()> {
        let problem = self.problem();
        let operands = WeightGradient { arrays: [self.inputs[0], self.inputs[1], self.result], problem };
        self.multiply(&WEIGHT_GRADIENT, &operands, &problem, [problem.patch_size(), self.positions(&problem)])
    }

    fn depthwise(&self, result: Role) -> Result<()> {
        /// How many samples share the index arithmetic of a position, in the weight's gradient.
        const RUN_LENGTH: usize = 16;
        let Geometry { batch, groups, output_channels, window, .. } = self.geometry;
        let (patches, multiplier) = (Patches::new(window.into()), Divisor::new(output_channels / groups));
        let kernel = |name| Kernel::new("depthwise", name).of(self.dtype);
        if result != Role::Weight {
            let quads = Divisor::new(groups.div_ceil(Grid::QUAD));
            let (count, periods) = (self.call.outputs[0].size() / groups * quads.value, window.0.map(period));
            let fields: [&dyn Argument; 8] =
                [&self.inputs, &self.result, &count, &quads, &patches, &groups, &multiplier, &periods];
            // The forward pass has no use for the periods.
            let (name, fields) =
                if result == Role::Map { ("forward", &fields[..7]) } else { ("transposed", &fields[..]) };
            return kernel(name).launch_struct(self.gpu, Grid::elements(count), fields);
        }
        let parts =
            ChannelParts::new(batch.div_ceil(RUN_LENGTH), self.call.outputs[0].size(), window.outputs());
        let partial_sums = self.call.scratch(arithmetic(self.dtype), parts.count())?;
        let arrays = [self.inputs[0], self.inputs[1], partial_sums.view().address()];
        kernel("weight_gradient").launch_struct(
            self.gpu,
            parts.teams.grid(),
            &[&arrays, &parts, &batch, &RUN_LENGTH, &patches, &groups, &multiplier],
        )?;
        parts.lines(1).sum(self.gpu, self.dtype, arrays[2], self.result)
    }
}
