//! `LayerNorm`, `InstanceNorm` and `GroupNorm`, whose statistics never mix the instances of a batch.

use crate::cpu::normalization::rows::Rows;
use crate::cpu::strided::transpose_each;
use crate::cpu::vector::Real;
use crate::cuda::{ChannelParts, Divisor, Kernel, Lines, pack_len};
use crate::engine::elementwise::arithmetic;
use crate::engine::prelude::*;

pub fn definitions() -> [Definition; 3] {
    [
        Definition::new(
            "LayerNorm",
            "Normalises along one axis.",
            |LayerNorm { axis, eps, output_mean_var }| {
                Ok(Normalize { kind: Kind::Layer(axis), eps, shows_statistics: output_mean_var })
            },
        )
        .aliases(&["_npx_layer_norm"]),
        Definition::new(
            "InstanceNorm",
            "Normalises each channel of each instance.",
            |InstanceNorm { eps }| Ok(Normalize { kind: Kind::Instance, eps, shows_statistics: false }),
        ),
        Definition::new(
            "GroupNorm",
            "Normalises groups of channels of each instance.",
            |given: GroupNorm| {
                let GroupNorm { num_groups, eps, output_mean_var } = given;
                ensure!(num_groups > 0, "num_groups is {num_groups}, but must be at least 1");
                Ok(Normalize {
                    kind: Kind::Group(num_groups as usize),
                    eps,
                    shows_statistics: output_mean_var,
                })
            },
        ),
    ]
    .map(|definition| definition.inputs(&["data", "gamma", "beta"]))
}

parameters! {
    struct LayerNorm {
        /// The axis along which statistics are taken, and gamma and beta lie.
        axis: i32 = -1,
        /// Added to the variance.
        eps: f32 = 1e-5,
        /// Also returns the mean and the standard deviation.
        output_mean_var: bool = false,
    }
}

parameters! {
    struct InstanceNorm {
        /// Added to the variance.
        eps: f32 = 1e-3,
    }
}

parameters! {
    struct GroupNorm {
        /// The number of groups, each of which has one gamma and one beta.
        num_groups: i32 = 1,
        /// Added to the variance.
        eps: f32 = 1e-5,
        /// Also returns the mean and the standard deviation.
        output_mean_var: bool = false,
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Layer(i32),
    Instance,
    Group(usize),
}

struct Normalize {
    kind: Kind,
    eps: f32,
    shows_statistics: bool,
}

impl Normalize {
    fn pass(&self, shape: &Shape, is_backward: bool) -> Result<InstanceStep> {
        let (length, inner) = match self.kind {
            Kind::Layer(axis) => {
                let (_, length, inner) = shape.around(resolve_axis(axis, shape.rank())?);
                (length, inner)
            }
            Kind::Instance => (shape.around(1).2, 1),
            Kind::Group(groups) => (shape[1] / groups * shape.around(1).2, 1),
        };
        let rows = Rows { length, eps: self.eps.into(), scales_columns: matches!(self.kind, Kind::Layer(_)) };
        Ok(InstanceStep { rows, inner, is_backward })
    }
}

impl Operator for Normalize {
    fn outputs(&self) -> Outputs {
        Outputs { visible: if self.shows_statistics { 3 } else { 1 }, total: 3 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "mean", "std"][output].into())
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut dims) = shapes.same([0], [0])?.dims().map(Axes::from_slice) else { return Ok(()) };
        let count = if let Kind::Layer(axis) = self.kind {
            let axis = resolve_axis(axis, dims.len())?;
            dims[axis].replace(1)
        } else {
            ensure!(dims.len() >= 3, "data has {} axes, but must have at least 3", dims.len());
            dims.truncate(2);
            if let Kind::Group(groups) = self.kind
                && let Some(channels) = dims[1].replace(groups)
            {
                ensure!(
                    channels.is_multiple_of(groups),
                    "num_groups is {groups}, but must divide data's {channels} channels"
                );
            }
            dims[1]
        };
        (1..3).try_for_each(|at| shapes.set_flat_input(at, [count]).and(shapes.set_output(at, &dims[..])))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.pass(call.inputs[0].shape, false)?.cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.pass(call.inputs[0].shape, false)?.gpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let specs = [0, 1, 2].map(|input| g.spec(g.input(input)));
        let inputs = [g.input(0), g.input(1), g.head(0)];
        let gradients =
            g.custom("_backward_normalization", self.pass(&specs[0].shape, true)?, &inputs, &specs)?;
        (0..3).try_for_each(|input| g.set(input, gradients[input]))
    }
}

/// From data, gamma and beta to the three outputs, or from data, gamma and the head to the three gradients.
struct InstanceStep {
    rows: Rows,
    /// The distance between the elements of a row.
    inner: usize,
    is_backward: bool,
}

impl InstanceStep {
    fn without_data(&self, call: &mut Call) -> Result<()> {
        let value = if self.is_backward { 0.0 } else { f64::NAN };
        call.outputs.iter_mut().try_for_each(|output| output.fill(value))
    }

    fn on_rows<T: Real>(&self, inputs: [&[T]; 3], outputs: [&mut [T]; 3]) -> Result<()> {
        if self.is_backward {
            return self.rows.backward(inputs, outputs);
        }
        self.rows.forward(inputs, outputs);
        Ok(())
    }

    fn compute<T: Real>(&self, call: &mut Call) -> Result<()> {
        let inputs @ [data, gamma, third] = leading(&mut call.inputs).map(Tensor::data::<T>);
        let outputs = leading(&mut call.outputs).each_mut().map(TensorMut::data_mut::<T>);
        if self.inner == 1 {
            return self.on_rows(inputs, outputs);
        }
        let contiguous = |strided: &[T]| {
            let mut rows = Scratch::new(strided.len())?;
            transpose_each(strided, &mut rows, self.rows.length, self.inner);
            Ok::<_, Error>(rows)
        };
        let head = self.is_backward.then(|| contiguous(third)).transpose()?;
        let ([output, second, last], mut rows) = (outputs, Scratch::new(data.len())?);
        self.on_rows(
            [&contiguous(data)?, gamma, head.as_deref().unwrap_or(third)],
            [&mut rows, second, last],
        )?;
        transpose_each(&rows, output, self.inner, self.rows.length);
        Ok(())
    }
}

impl Operator for InstanceStep {
    fn outputs(&self) -> Outputs {
        Outputs::visible(3)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.inputs[0].size() == 0 {
            return self.without_data(call);
        }
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (Rows { length, eps, scales_columns }, [data, gamma]) = (self.rows, *leading(&mut call.inputs));
        if data.size() == 0 {
            return self.without_data(call);
        }
        let (gpu, count, line_count) = (call.device.id, gamma.size(), data.size() / length);
        let lines = Lines::in_packs(data.dtype, line_count / self.inner, length, self.inner);
        let (inputs, outputs) = (call.input_addresses::<3>(), call.output_addresses::<3>());
        let (by_column, parameters) = (usize::from(scales_columns), Divisor::new(count));
        let kernel = |name| Kernel::new("normalization", name).of(data.dtype);
        if !self.is_backward {
            return kernel("forward").launch_struct(
                gpu,
                lines.teams.grid(),
                &[&inputs, &outputs, &lines, &eps, &by_column, &parameters],
            );
        }
        let inner = if scales_columns { self.inner } else { length };
        let (name, channels, layout) = match scales_columns && inner == 1 {
            true => ("column_sums", count.div_ceil(pack_len(data.dtype)), count),
            false => ("part_sums", count, by_column),
        };
        let parts = ChannelParts::new(data.size() / count / inner, channels, inner);
        let scratch = |len| call.scratch(arithmetic(data.dtype), len);
        let buffers =
            [scratch(2 * line_count)?, scratch(parts.parts() * count)?, scratch(parts.parts() * count)?];
        let [statistics, sums @ ..] = buffers.each_ref().map(|buffer| buffer.view().address());
        kernel("backward").launch_struct(
            gpu,
            lines.teams.grid(),
            &[&inputs, &outputs[0], &statistics, &lines, &eps, &by_column, &parameters],
        )?;
        kernel(name).launch_struct(
            gpu,
            parts.teams.grid(),
            &[&inputs[0], &inputs[2], &statistics, &sums, &layout, &parts],
        )?;
        let lines = Lines::new(1, parts.parts(), count);
        (0..2).try_for_each(|which| lines.sum(gpu, data.dtype, sums[which], outputs[1 + which]))
    }
}
