//! `Pooling`.

use super::planar::DeviceWindow;
use super::spatial::{Channels, Image, Layout, Sliding, travel};
use crate::cpu::pooling::{self as kernels, Pool};
use crate::cpu::window::{Axis, Window};
use crate::cuda::{Grid, Kernel, Teams};
use crate::engine::Op;
use crate::engine::Quantizable;
use crate::engine::prelude::*;
use crate::ops::cropping;

pub fn definition() -> Definition {
    Definition::new("Pooling", "Reduces each window of each channel to one value.", Pooling::new)
        .monitored_as("data")
        .aliases(&["_npx_pooling"])
        .quantizable(Quantizable::As("_contrib_quantized_pooling"))
        .or_else(cropping::by_pad)
}

choices! { pub enum Kind { Average = "avg", Norm = "lp", Maximum = "max", Sum = "sum" } }
choices! { pub enum Convention { Full = "full", Same = "same", Valid = "valid" } }

parameters! {
    pub struct Parameters {
        /// The size of the window on each spatial axis.
        kernel: Tuple<i64> = Tuple::new(),
        /// How a window is reduced.
        pool_type: Kind = Kind::Maximum,
        /// Whether the window is the whole of each channel, whatever kernel, stride and pad say.
        global_pool: bool = false,
        /// A tuning hint, which has no effect.
        cudnn_off: bool = false,
        /// Whether the last window must fit (valid), may overhang (full), or need only start in the data (same).
        pooling_convention: Convention = Convention::Valid,
        /// The step between windows on each axis; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The padding at both ends of each axis.
        pad: Tuple<i64> = Tuple::new(),
        /// The power of lp pooling: 1, 2 or 3.
        p_value: Option<i32> = None,
        /// Whether an average counts the padding; it does if None.
        count_include_pad: Option<bool> = None,
        /// The order of the axes; channels first if None.
        layout: Option<Layout> = None,
    }
}

#[derive(Clone)]
pub struct Pooling {
    pool: Pool,
    /// Absent for global pooling.
    sliding: Option<Sliding>,
    convention: Convention,
    layout: Option<Layout>,
}

impl Pooling {
    pub fn new(given: Parameters) -> Result<Self> {
        let pool = match (given.pool_type, given.p_value) {
            (Kind::Maximum, _) => Pool::Maximum,
            (Kind::Average, _) => Pool::Average { count_padding: given.count_include_pad != Some(false) },
            (Kind::Sum, _) | (Kind::Norm, Some(1)) => Pool::Sum,
            (Kind::Norm, Some(2)) => Pool::SquareNorm,
            (Kind::Norm, Some(3)) => Pool::CubeNorm,
            (Kind::Norm, Some(power)) => bail!("p_value is {power}, but must be 1, 2 or 3"),
            (Kind::Norm, None) => bail!("pool_type 'lp' needs a p_value of 1, 2 or 3"),
        };
        let (convention, layout) = (given.pooling_convention, given.layout);
        if given.global_pool {
            return Ok(Self { pool, sliding: None, convention, layout });
        }
        let sliding = Sliding::new(&given.kernel, &given.stride, &[], &given.pad, layout)?;
        if convention == Convention::Same {
            let applies = pool == Pool::Maximum && sliding.rank() == 1 && sliding.0[0].pad == 0;
            ensure!(applies, "pooling_convention 'same' is only for max pooling over one axis, with no pad");
        }
        Ok(Self { pool, sliding: Some(sliding), convention, layout })
    }

    fn output_dim(&self, axis: Axis, input: usize) -> Result<usize> {
        Ok(match self.convention {
            Convention::Valid => travel(axis, input)? / axis.stride + 1,
            Convention::Full => travel(axis, input)?.div_ceil(axis.stride) + 1,
            Convention::Same => input.div_ceil(axis.stride),
        })
    }

    pub fn plan(&self, data: &Shape, output: &Shape) -> Plan {
        let channels = Channels::of(self.layout);
        let (data, output) = (channels.split(data), channels.split(output));
        let window = match &self.sliding {
            Some(sliding) => sliding.window(&data.spatial, &output.spatial),
            None => {
                let all = data.spatial.iter().product();
                Window::new(&[Axis { kernel: all, output: 1, ..Axis::pointwise(all) }])
            }
        };
        Plan {
            geometry: kernels::Pooling { pool: self.pool, planes: data.outer * data.channels, window },
            channels,
        }
    }
}

impl Operator for Pooling {
    fn can_be_quantized(&self) -> bool {
        let is_planar = self.sliding.as_ref().is_some_and(|sliding| sliding.rank() == 2)
            && Channels::of(self.layout) == Channels::First;
        is_planar
            && (self.pool == Pool::Maximum
                || (matches!(self.pool, Pool::Average { .. }) && self.convention == Convention::Valid))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(sliding) = &self.sliding {
            sliding.require_rank(shapes)?;
        }
        let (shape, layout) = (shapes.input(0), Channels::of(self.layout));
        let Some(dims) = shape.dims() else { return Ok(()) };
        ensure!((3..=5).contains(&dims.len()), "data has shape {shape}, but must have 3, 4 or 5 axes");
        let data = layout.split(dims);
        if let Some(layout) = self.layout {
            ensure!(
                layout.spatial_rank() == data.spatial.len(),
                "layout is '{layout}', but data has shape {shape}"
            );
        }
        ensure!(
            !data.spatial.contains(&Some(0)),
            "data has shape {shape}, but its spatial axes can't be empty"
        );
        let spatial = match &self.sliding {
            Some(sliding) => sliding.map(&data.spatial, |_, axis, input| self.output_dim(axis, input))?,
            None => Axes::from_elem(Some(1), data.spatial.len()),
        };
        shapes.set_output(0, layout.join(Image { spatial, ..data }))?;
        let output = layout.split_partial(&shapes.output(0), data.spatial.len());
        shapes.set_input(0, layout.join(Image { spatial: data.spatial, ..output }))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let Plan { geometry, channels } = self.plan(&used.inputs[0].shape, &used.output.shape);
        let layout = Some([Layout::Nwc, Layout::Nhwc, Layout::Ndhwc][used.output.shape.rank() - 3]);
        (channels == Channels::First && geometry.suits_channels_last()).then(|| Primitive::Pooling {
            geometry,
            channels_last: Op::unregistered(used.op.name(), Self { layout, ..self.clone() }),
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let Plan { geometry, channels } = self.plan(call.inputs[0].shape, call.outputs[0].shape);
        call.widened(|call| {
            let data = call.inputs[0];
            if channels == Channels::Last && data.dtype == DType::Float32 && geometry.suits_channels_last() {
                let count = channels.split(data.shape).channels;
                return geometry.forward_channels_last(count, data.data(), call.outputs[0].data_mut());
            }
            with_type!(float call.inputs[0].dtype, T => {
                let data = channels.read::<T>(call.inputs[0])?;
                channels.write(&mut call.outputs[0], &|output| geometry.forward(&data, output))
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let plan = self.plan(call.inputs[0].shape, call.outputs[0].shape);
        let ((pool, window), [.., width]) = (plan.arguments(), plan.geometry.window.0);
        let teams = Teams::new(call.outputs[0].size(), width.kernel.min(width.input), true);
        let kernel = Kernel::new("pooling", "forward").of(call.inputs[0].dtype);
        plan.channels.on_planes(call, |call, [data, ..], output| {
            kernel.launch_struct(call.device.id, teams.grid(), &[&data, &output, &pool, &window, &teams])
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let data = g.spec(g.input(0));
        let plan = self.plan(&data.shape, &g.shape(g.output(0)));
        // Sums and averages leave the data and the output off the tape.
        let count = if matches!(self.pool, Pool::Sum | Pool::Average { .. }) { 1 } else { 3 };
        let operands = [g.head(0), g.input(0), g.output(0)];
        let gradient = g.custom("_backward_Pooling", Backward(plan), &operands[..count], &[data])?;
        g.set(0, gradient[0])
    }
}

pub struct Plan {
    pub geometry: kernels::Pooling,
    pub channels: Channels,
}

impl Plan {
    /// The `Pool` and the `Window` of kernels/pooling.cu.
    fn arguments(&self) -> (usize, DeviceWindow) {
        let pool = match self.geometry.pool {
            Pool::Maximum => 0,
            Pool::Average { count_padding } => 1 + usize::from(count_padding),
            Pool::Sum => 3,
            Pool::SquareNorm => 4,
            Pool::CubeNorm => 5,
        };
        (pool, self.geometry.window.into())
    }
}

/// Takes the head, and then the data and the output if the kind of pooling needs them.
struct Backward(Plan);

impl Operator for Backward {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let Plan { geometry, channels } = self.0;
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                let read = |input: usize| call.inputs.get(input).map(|&tensor| channels.read::<T>(tensor)).transpose();
                let operands = [read(0)?, read(1)?, read(2)?];
                let [head, data, output] = operands.each_ref().map(|operand| operand.as_deref().unwrap_or_default());
                channels.write(&mut call.outputs[0], &|gradient| geometry.backward(data, output, head, gradient))
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let ((pool, window), count) = (self.0.arguments(), call.outputs[0].size());
        let kernel = Kernel::new("pooling", "backward").of(call.inputs[0].dtype);
        self.0.channels.on_planes(call, |call, inputs, gradient| {
            kernel.launch_struct(
                call.device.id,
                Grid::elements(count),
                &[&inputs, &gradient, &pool, &window, &count],
            )
        })
    }
}
