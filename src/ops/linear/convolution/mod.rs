//! `Convolution` and `Deconvolution`.
//!
//! An image, a weight and a map of responses are tied by one form that is linear in each. Convolution finds the map
//! from the other two, and deconvolution the image. Each gradient, of any order, again finds one from the other two.

mod cudnn;
mod gpu;

pub use cudnn::check_cudnn;

use super::spatial::{Channels, Image, Layout, Sliding, per_axis, travel};
use crate::cpu::channels_last::Weights;
use crate::cpu::convolution as kernels;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::vector::Real;
use crate::cpu::window::Axis;
use crate::engine::Quantizable;
use crate::engine::prelude::*;
use crate::ops::cropping;

pub fn definitions() -> [Definition; 3] {
    [
        Definition::new("Convolution", "Slides filters over 1 to 3 spatial axes.", Convolution::forward)
            .aliases(&["_npx_convolution"])
            .quantizable(Quantizable::Convolution)
            .or_else(cropping::by_pad),
        Definition::new("Convolution_v1", "The first version of Convolution.", Convolution::forward)
            .relisting("layout", Some("{None, 'NCDHW', 'NCHW', 'NDHWC', 'NHWC'},optional, default='None'"))
            .or_else(cropping::by_pad),
        Definition::new(
            "Deconvolution",
            "The transpose of a convolution, which upsamples.",
            Convolution::transposed,
        )
        .aliases(&["_npx_deconvolution"]),
    ]
    .map(|definition| definition.inputs(&["data", "weight", "bias"]))
}

choices! { enum Tuning { Fastest = "fastest", Limited = "limited_workspace", Off = "off" } }

const LAYOUTS: &str = "{None, 'NCDHW', 'NCHW', 'NCW', 'NDHWC', 'NHWC'},optional, default='None'";

parameters! {
    struct Forward {
        /// The size of a filter on each spatial axis.
        kernel: Tuple<i64>,
        /// The step between outputs on each axis; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The step between a filter's taps on each axis; 1 if empty.
        dilate: Tuple<i64> = Tuple::new(),
        /// The zeros added at both ends of each axis.
        pad: Tuple<i64> = Tuple::new(),
        /// The number of output channels.
        num_filter: u32,
        /// The number of groups of channels, which don't mix.
        num_group: u32 = 1,
        /// The most MiB of workspace that cuDNN gets, unless cudnn_tune is fastest.
        workspace: Mebibytes = Mebibytes(1024),
        /// Whether to leave out the bias.
        no_bias: bool = false,
        /// With fastest, cuDNN's workspace has no limit.
        cudnn_tune: Option<Tuning> = None,
        /// Whether to use mxkeel's own GPU kernels even if cuDNN is installed.
        cudnn_off: bool = false,
        /// The order of the axes of data, weight and output; channels first if None.
        layout: Option<Layout> = None => LAYOUTS,
    }
}

parameters! {
    struct Transposed {
        /// The size of a filter on each spatial axis.
        kernel: Tuple<i64>,
        /// The factor by which each axis grows; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The step between a filter's taps on each axis; 1 if empty.
        dilate: Tuple<i64> = Tuple::new(),
        /// The outputs cut from both ends of each axis.
        pad: Tuple<i64> = Tuple::new(),
        /// The outputs added at the end of each axis, fewer than its stride.
        adj: Tuple<i64> = Tuple::new(),
        /// The spatial shape of the output. If given, it decides pad and adj.
        target_shape: Tuple<i64> = Tuple::new(),
        /// The number of output channels.
        num_filter: u32,
        /// The number of groups of channels, which don't mix.
        num_group: u32 = 1,
        /// The most MiB of workspace that cuDNN gets, unless cudnn_tune is fastest.
        workspace: Mebibytes = Mebibytes(512),
        /// Whether to leave out the bias.
        no_bias: bool = true,
        /// With fastest, cuDNN's workspace has no limit.
        cudnn_tune: Option<Tuning> = None,
        /// Whether to use mxkeel's own GPU kernels even if cuDNN is installed.
        cudnn_off: bool = false,
        /// The order of the axes of data, weight and output; channels first if None.
        layout: Option<Layout> = None => LAYOUTS,
    }
}

pub struct Convolution {
    sliding: Sliding,
    channels: Channels,
    filters: usize,
    groups: usize,
    has_bias: bool,
    /// Present for a deconvolution.
    extent: Option<Extent>,
    cudnn_workspace: Option<usize>,
}

/// The most bytes of workspace that cuDNN may have, if it may be used.
fn cudnn_workspace(Mebibytes(mebibytes): Mebibytes, tuning: Option<Tuning>, is_off: bool) -> Option<usize> {
    let mebibytes = if tuning == Some(Tuning::Fastest) { u64::MAX } else { mebibytes };
    (!is_off).then_some(mebibytes.saturating_mul(1 << 20) as usize)
}

/// What settles the size of a deconvolution's output on each axis.
enum Extent {
    Adjusted(Axes<usize>),
    Target(Axes<usize>),
}

impl Convolution {
    fn new(
        sliding: Sliding,
        layout: Option<Layout>,
        filters: u32,
        groups: u32,
        no_bias: bool,
    ) -> Result<Self> {
        ensure!(filters > 0, "num_filter is 0, but must be at least 1");
        ensure!(
            filters.is_multiple_of(groups),
            "num_group is {groups}, but must divide num_filter, which is {filters}"
        );
        let (filters, groups) = (filters as usize, groups as usize);
        Ok(Self {
            sliding,
            channels: Channels::of(layout),
            filters,
            groups,
            has_bias: !no_bias,
            extent: None,
            cudnn_workspace: None,
        })
    }

    fn forward(given: Forward) -> Result<Self> {
        let sliding = Sliding::new(&given.kernel, &given.stride, &given.dilate, &given.pad, given.layout)?;
        let plain = Self::new(sliding, given.layout, given.num_filter, given.num_group, given.no_bias)?;
        Ok(Self {
            cudnn_workspace: cudnn_workspace(given.workspace, given.cudnn_tune, given.cudnn_off),
            ..plain
        })
    }

    fn transposed(given: Transposed) -> Result<Self> {
        let has_target = given.target_shape.iter().any(|&dim| dim != 0);
        let pad = if has_target { &[] } else { &given.pad[..] };
        let sliding = Sliding::new(&given.kernel, &given.stride, &given.dilate, pad, given.layout)?;
        let extent = if has_target {
            Extent::Target(per_axis("target_shape", &given.target_shape, sliding.rank(), 1)?)
        } else {
            let adjustments = per_axis("adj", &given.adj, sliding.rank(), 0)?;
            for (&adj, Axis { stride, .. }) in adjustments.iter().zip(&sliding.0) {
                ensure!(adj < *stride, "adj has {adj}, but must be less than stride, which has {stride}");
            }
            Extent::Adjusted(adjustments)
        };
        let plain = Self::new(sliding, given.layout, given.num_filter, given.num_group, given.no_bias)?;
        let cudnn_workspace = cudnn_workspace(given.workspace, given.cudnn_tune, given.cudnn_off);
        Ok(Self { extent: Some(extent), cudnn_workspace, ..plain })
    }

    /// The output's size along spatial axis `at`.
    fn output_dim(&self, at: usize, axis: Axis, input: usize) -> Result<usize> {
        let Some(extent) = &self.extent else { return Ok(travel(axis, input)? / axis.stride + 1) };
        ensure!(input > 0, "data has an empty spatial axis");
        // A size that saturates is refused as too large.
        let uncut = (input - 1).saturating_mul(axis.stride).saturating_add(axis.span());
        match extent {
            Extent::Adjusted(adjustments) => {
                let whole = uncut.saturating_add(adjustments[at]);
                ensure!(whole > 2 * axis.pad, "pad has {}, which leaves none of {whole} outputs", axis.pad);
                Ok(whole - 2 * axis.pad)
            }
            Extent::Target(target) => {
                let target = target[at];
                ensure!(target <= uncut, "target_shape has {target}, but there are only {uncut} outputs");
                ensure!(
                    uncut - target <= u32::MAX as usize,
                    "target_shape has {target}, too few of {uncut} outputs"
                );
                let reachable = axis.stride > 1 || (uncut - target).is_multiple_of(2);
                ensure!(
                    reachable,
                    "target_shape has {target}, but stride 1 can only cut an even number from {uncut}"
                );
                Ok(target)
            }
        }
    }

    /// The pass that computes the output from data of this shape.
    pub fn pass(&self, data: &Shape, output: &Shape) -> ConvolutionStep {
        let (result, image, map) =
            if self.extent.is_some() { (Role::Image, output, data) } else { (Role::Map, data, output) };
        let (image, map, mut sliding) =
            (self.channels.split(image), self.channels.split(map), self.sliding.clone());
        if let Some(Extent::Target(target)) = &self.extent {
            for (at, axis) in sliding.0.iter_mut().enumerate() {
                axis.pad = ((map.spatial[at] - 1) * axis.stride + axis.span() - target[at]).div_ceil(2);
            }
        }
        let geometry = kernels::Convolution {
            batch: image.outer,
            groups: self.groups,
            input_channels: image.channels,
            output_channels: map.channels,
            window: sliding.window(&image.spatial, &map.spatial),
        };
        ConvolutionStep { geometry, channels: self.channels, result, cudnn_workspace: self.cudnn_workspace }
    }
}

impl Operator for Convolution {
    fn multiplications(&self, inputs: &[&Spec], output: &Spec) -> f64 {
        let geometry = self.pass(&inputs[0].shape, &output.shape).geometry;
        (geometry.batch * geometry.window.outputs()) as f64 * inputs[1].shape.size() as f64
    }

    fn can_be_quantized(&self) -> bool {
        self.channels == Channels::First && self.sliding.rank() == 2
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let is_plain = self.extent.is_none() && self.channels == Channels::First;
        is_plain
            .then(|| Primitive::Convolution(self.pass(&used.inputs[0].shape, &used.output.shape).geometry))
    }

    fn input_count(&self) -> Option<usize> {
        Some(2 + usize::from(self.has_bias))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Self { ref sliding, channels: layout, filters, groups, .. } = *self;
        if self.has_bias {
            shapes.set_input(2, [Some(filters)])?;
        }
        sliding.require_rank(shapes)?;
        let data = layout.split_partial(&shapes.input(0), sliding.rank());
        if let Some(channels) = data.channels {
            ensure!(
                channels.is_multiple_of(groups),
                "num_group is {groups}, but must divide data's {channels} channels"
            );
        }
        let spatial = sliding.0.iter().map(|axis| Some(axis.kernel)).collect();
        let weight = match self.extent {
            None => Image { outer: Some(filters), channels: data.channels.map(|all| all / groups), spatial },
            Some(_) => Image { outer: data.channels, channels: Some(filters / groups), spatial },
        };
        shapes.set_input(1, layout.join(weight))?;
        let spatial = sliding.map(&data.spatial, |at, axis, input| self.output_dim(at, axis, input))?;
        shapes.set_output(0, layout.join(Image { outer: data.outer, channels: Some(filters), spatial }))?;

        let [weight, output] =
            [shapes.input(1), shapes.output(0)].map(|shape| layout.split_partial(&shape, sliding.rank()));
        let channels = match self.extent {
            None => weight.channels.map(|each| each.saturating_mul(groups)),
            Some(_) => weight.outer,
        };
        // Only a convolution with a stride of 1 has just one input size for each output size.
        let spatial = sliding.0.iter().zip(output.spatial).map(|(axis, output)| {
            let output = output.filter(|_| axis.stride == 1 && self.extent.is_none())?;
            (output + axis.span() - 1).checked_sub(2 * axis.pad)
        });
        shapes.set_input(0, layout.join(Image { outer: output.outer, channels, spatial: spatial.collect() }))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn scratch_bytes(&self, inputs: &[&Spec], outputs: &[Spec]) -> usize {
        self.pass(&inputs[0].shape, &outputs[0].shape).geometry.forward_scratch()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.pass(call.inputs[0].shape, call.outputs[0].shape).cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.pass(call.inputs[0].shape, call.outputs[0].shape).gpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let output = g.shape(g.output(0));
        self.pass(&g.shape(g.input(0)), &output).gradient(g)?;
        if self.has_bias {
            let (outer, channels, inner) =
                output.around(if self.channels == Channels::First { 1 } else { output.rank() - 1 });
            let head = g.reshape(g.head(0), &Shape::new([outer, channels, inner])?)?;
            let bias = g.apply("sum", &[head], &[("axis", &"(0,2)")])?;
            g.set(2, bias)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Image,
    Weight,
    Map,
}

/// Computes one role from the other two, plus a bias if there is a third input.
#[derive(Clone, Copy)]
pub struct ConvolutionStep {
    pub geometry: kernels::Convolution,
    pub channels: Channels,
    pub result: Role,
    cudnn_workspace: Option<usize>,
}

impl ConvolutionStep {
    fn operands(&self) -> [Role; 2] {
        match self.result {
            Role::Map => [Role::Image, Role::Weight],
            Role::Image => [Role::Map, Role::Weight],
            Role::Weight => [Role::Image, Role::Map],
        }
    }

    fn compute<T: Real>(&self, call: &mut Call) -> Result<()> {
        let (first, second) = (self.channels.read::<T>(call.inputs[0])?, self.channels.read(call.inputs[1])?);
        let bias = Epilogue { shift: call.inputs.get(2).map(|bias| bias.data()), ..Epilogue::default() };
        // In training, a packed copy of the weights would be out of date by the next call.
        let cache_key =
            call.inputs[1].cache_key.filter(|_| !call.mode.train && self.channels == Channels::First);
        self.channels.write(&mut call.outputs[0], &|result| match self.result {
            Role::Map => self.geometry.forward(&first, Weights::kept(&second, cache_key), result, &bias),
            Role::Weight => self.geometry.weight_gradient(&first, &second, result),
            Role::Image => {
                self.geometry.data_gradient(&first, &second, result)?;
                bias.apply_to_planes(result, self.geometry.input_channels, self.geometry.window.inputs());
                Ok(())
            }
        })
    }
}

impl Operator for ConvolutionStep {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        if self.launch_cudnn(call)? { Ok(()) } else { self.launch(call) }
    }

    /// An operand's gradient is the pass that finds it, with the head in the place of the result.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        for (input, result) in self.operands().into_iter().enumerate() {
            let pass = Self { result, ..*self };
            let operands =
                pass.operands().map(|role| if role == self.result { g.head(0) } else { g.input(1 - input) });
            let gradient = g.custom("_backward_Convolution", pass, &operands, &[g.spec(g.input(input))])?;
            g.set(input, gradient[0])?;
        }
        Ok(())
    }
}
