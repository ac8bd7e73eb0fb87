//! Deformable convolution, whose taps are moved by offsets and, if it is modulated, weighted by a mask.
//! It samples the taps into columns, and multiplies those by the weight.

use bytemuck::{Pod, Zeroable};

use super::batches::{Batch, multiply};
use super::dot::product_gradients;
use super::spatial::{Layout, Sliding, travel};
use crate::engine::elementwise::evaluate;
use crate::engine::elementwise::functions::{ADD, MULTIPLY};
use crate::engine::prelude::*;
use crate::ops::resampling::points::{Extent, Guides, Point, Sampler, SamplingStep};

pub fn definitions() -> [Definition; 2] {
    let plain = Definition::new(
        "_contrib_DeformableConvolution",
        "A convolution over two axes whose taps are moved by offsets.",
        |given| Deformable::new(given, false),
    );
    let modulated = Definition::new(
        "_contrib_ModulatedDeformableConvolution",
        "A convolution over two axes whose taps are moved by offsets and weighted by a mask.",
        |given| Deformable::new(given, true),
    );
    [
        plain
            .inputs(&["data", "offset", "weight", "bias"])
            .relisting("num_filter", Some("int, required"))
            .relisting("num_group", Some("int, optional, default='1'"))
            .relisting("num_deformable_group", Some("int, optional, default='1'"))
            .relisting("im2col_step", None),
        modulated.inputs(&["data", "offset", "mask", "weight", "bias"]),
    ]
}

parameters! {
    struct Parameters {
        /// The height and the width of a filter.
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
        /// The number of groups of input channels that have offsets of their own.
        num_deformable_group: u32 = 1,
        /// A tuning hint, which has no effect.
        workspace: Mebibytes = Mebibytes(1024),
        /// Whether to leave out the bias.
        no_bias: bool = false,
        /// A tuning hint, which has no effect.
        im2col_step: u32 = 64,
        /// The order of the axes, which must be NCHW.
        layout: Option<Layout> = None => "{None, 'NCDHW', 'NCHW', 'NCW'},optional, default='None'",
    }
}

/// A group's offsets are `(taps, 2, outputs)`, and its bins `(taps, outputs)`. Pairs are for rows and columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Taps {
    kernel: [usize; 2],
    output: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    pad: [usize; 2],
    /// If 1, values fade to zero within a pixel of the plane. If 0, the last pixels extend one further, and
    /// nothing comes before the first.
    fades: usize,
}

impl Sampler for Taps {
    const KERNEL: &'static str = "taps";

    #[inline]
    fn for_each<T: Float>(
        &self,
        extent: &Extent,
        guides: Guides<T>,
        _: usize,
        mut visit: impl FnMut(usize, Point<T>),
    ) {
        let (outputs, mut bin) = (self.output[0] * self.output[1], 0);
        let ends = extent.size.map(|length| T::from_i64(length as i64));
        for tap in 0..self.kernel[0] * self.kernel[1] {
            let place = [tap / self.kernel[1], tap % self.kernel[1]];
            let usual = |axis: usize, output: usize| {
                T::from_i64(
                    (output * self.stride[axis] + place[axis] * self.dilation[axis]) as i64
                        - self.pad[axis] as i64,
                )
            };
            for y in (0..self.output[0]).map(|row| usual(0, row)) {
                for x in (0..self.output[1]).map(|column| usual(1, column)) {
                    let slots = [bin + tap * outputs, bin + (tap + 1) * outputs];
                    let at = [y + guides.offsets[slots[0]], x + guides.offsets[slots[1]]];
                    let point = Point { plane: 0, at, weight: T::ONE, slots, gains: [T::ONE; 2] };
                    if self.fades == 1 && at.iter().all(|&at| at > -T::ONE) {
                        visit(bin, point);
                    } else if (0..2).all(|axis| at[axis] >= T::ZERO && at[axis] < ends[axis]) {
                        visit(bin, point.clamped(extent.size));
                    }
                    bin += 1;
                }
            }
        }
    }
}

struct Deformable {
    sliding: Sliding,
    filters: usize,
    groups: usize,
    offset_groups: usize,
    is_modulated: bool,
    has_bias: bool,
}

impl Deformable {
    fn new(given: Parameters, is_modulated: bool) -> Result<Self> {
        ensure!(given.kernel.len() == 2, "kernel has {} entries, but must have 2", given.kernel.len());
        ensure!(given.layout.is_none_or(|layout| layout == Layout::Nchw), "layout must be 'NCHW'");
        let sliding = Sliding::new(&given.kernel, &given.stride, &given.dilate, &given.pad, None)?;
        let [filters, groups, offset_groups] =
            [given.num_filter, given.num_group, given.num_deformable_group].map(|count| count as usize);
        ensure!(filters > 0 && offset_groups > 0, "num_filter and num_deformable_group must be at least 1");
        ensure!(
            filters.is_multiple_of(groups),
            "num_group is {groups}, but must divide num_filter, which is {filters}"
        );
        Ok(Self { sliding, filters, groups, offset_groups, is_modulated, has_bias: !given.no_bias })
    }

    fn weight_at(&self) -> usize {
        2 + usize::from(self.is_modulated)
    }

    /// The pass that samples the columns, and their shape as `(offset groups, channels, taps * outputs)`.
    fn columns(&self, data: &Shape, output: &Shape) -> Result<(SamplingStep<Taps>, Shape)> {
        let axes = [self.sliding.0[0], self.sliding.0[1]];
        let taps = Taps {
            kernel: axes.map(|axis| axis.kernel),
            output: [output[2], output[3]],
            stride: axes.map(|axis| axis.stride),
            dilation: axes.map(|axis| axis.dilation),
            pad: axes.map(|axis| axis.pad),
            fades: self.is_modulated.into(),
        };
        let (groups, channels) = (data[0].saturating_mul(self.offset_groups), data[1] / self.offset_groups);
        let bins = Shape::new([taps.kernel, taps.output].into_iter().flatten())?.size();
        let extent = Extent { groups, channels, bins, images: groups, planes: 1, size: [data[2], data[3]] };
        Ok((SamplingStep::new(taps, extent), Shape::new([groups, channels, bins])?))
    }

    fn compute(&self, call: &mut Call) -> Result<()> {
        let (data, weight, output) = (call.inputs[0], call.inputs[self.weight_at()], &mut call.outputs[0]);
        if output.size() == 0 {
            return Ok(());
        }
        let (pass, shape) = self.columns(data.shape, output.shape)?;
        let mut buffer = Buffer::new(Spec::new(shape.clone(), data.dtype), call.device)?;
        let mut columns = buffer.view_mut();
        pass.run(&call.inputs[..2], &mut columns)?;
        if self.is_modulated {
            let (mask, own) =
                (Shape::new([shape[0], 1, shape[2]])?, Tensor::in_place_of(&shape, data.dtype, &columns));
            evaluate(&MULTIPLY, &[own.into(), call.inputs[2].reshaped(&mask).into()], &mut columns)?;
        }
        let (rows, depth, outputs) =
            (self.filters / self.groups, weight.shape.around(0).2, output.shape.around(1).2);
        let (weights, columns) =
            (Batch::dense(weight, rows, depth), Batch::dense(buffer.view(), depth, outputs));
        multiply(data.shape[0] * self.groups, weights.cycling(self.groups), columns, 1.0, output)?;
        if let Some(&bias) = call.inputs.get(self.weight_at() + 1) {
            let (shape, own) =
                (Shape::new([self.filters, 1, 1])?, Tensor::in_place_of(output.shape, data.dtype, output));
            evaluate(&ADD, &[own.into(), bias.reshaped(&shape).into()], output)?;
        }
        Ok(())
    }
}

impl Operator for Deformable {
    fn input_count(&self) -> Option<usize> {
        Some(self.weight_at() + 1 + usize::from(self.has_bias))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let ([batch, channels, size @ ..], filters) = (shapes.input_dims::<4>(0)?, Some(self.filters));
        for (name, count) in [("num_group", self.groups), ("num_deformable_group", self.offset_groups)] {
            ensure!(
                channels.is_none_or(|all| all.is_multiple_of(count)),
                "{name} is {count}, but must divide data's channels"
            );
        }
        let size = self.sliding.map(&size, |_, axis, input| Ok(travel(axis, input)? / axis.stride + 1))?;
        let [height, width] = [0, 1].map(|axis| self.sliding.0[axis].kernel);
        for (input, each) in (1..self.weight_at()).zip([2, 1]) {
            let planes = (height * width).saturating_mul(each * self.offset_groups);
            shapes.set_input(input, [batch, Some(planes), size[0], size[1]])?;
        }
        shapes.set_input(
            self.weight_at(),
            [filters, channels.map(|all| all / self.groups), Some(height), Some(width)],
        )?;
        if self.has_bias {
            shapes.set_input(self.weight_at() + 1, [filters])?;
        }
        shapes.set_output(0, [batch, filters, size[0], size[1]])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.compute(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    /// The columns are many times larger than the data, so they are sampled again and not kept.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, weight, data) =
            ([g.input(0), g.input(1)], g.input(self.weight_at()), g.spec(g.input(0)));
        let (output, groups) = (g.shape(g.output(0)), self.groups);
        let (pass, shape) = self.columns(&data.shape, &output)?;
        let samples =
            g.custom("_deformable_columns", pass, &inputs, &[Spec::new(shape.clone(), data.dtype)])?[0];
        let mask_shape = Shape::new([shape[0], 1, shape[2]])?;
        let mask = self.is_modulated.then(|| g.reshape(g.input(2), &mask_shape)).transpose()?;
        let masked = |g: &mut Gradient, value| {
            mask.map_or(Ok(value), |mask| g.apply("broadcast_mul", &[value, mask], &[]))
        };

        let (batch, rows, depth, outputs) =
            (output[0], self.filters / groups, g.shape(weight).around(0).2, output.around(1).2);
        let weight = g.reshape(weight, &Shape::new([1, groups, rows, depth])?)?;
        let weights = g.apply("broadcast_axis", &[weight], &[("axis", &0), ("size", &batch)])?;
        let columns = masked(g, samples)?;
        let columns = g.reshape(columns, &Shape::new([batch, groups, depth, outputs])?)?;
        let head = g.reshape(g.head(0), &Shape::new([batch, groups, rows, outputs])?)?;
        let [of_weights, of_columns] = product_gradients(g, [weights, columns], [false; 2], head)?;
        let of_weight = g.apply("sum", &[of_weights], &[("axis", &0)])?;
        g.set(self.weight_at(), of_weight)?;
        if self.has_bias {
            let of_bias = g.apply("sum", &[head], &[("axis", &"(0,3)")])?;
            g.set(self.weight_at() + 1, of_bias)?;
        }

        let of_columns = g.reshape(of_columns, &shape)?;
        if self.is_modulated {
            let products = g.apply("elemwise_mul", &[of_columns, samples], &[])?;
            let of_mask = g.apply("sum", &[products], &[("axis", &1)])?;
            g.set(2, of_mask)?;
        }
        let of_samples = masked(g, of_columns)?;
        let (of_data, of_offsets) = pass.pull_back(g, &inputs, of_samples)?;
        g.set(0, of_data)?;
        of_offsets.map_or(Ok(()), |gradient| g.set(1, gradient))
    }
}
