//! `softmax`, `log_softmax`, `softmin` and `SoftmaxActivation`.

use super::positions::positions;
use crate::cpu::softmax::Softmax as Pass;
use crate::cuda::{Kernel, Lines};
use crate::engine::elementwise::functions::COPY;
use crate::engine::elementwise::{GpuElements, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let variant = |name, summary, sign, is_log, takes_length| {
        Definition::new(name, summary, move |given| Softmax::new(given, sign, is_log, takes_length))
    };
    [
        variant("softmax", "Turns scores into probabilities along an axis.", 1.0, false, true)
            .aliases(&["_npx_softmax"])
            .inputs(&["data", "length"]),
        variant("log_softmax", "The logarithm of softmax.", 1.0, true, false)
            .monitored_as("data")
            .aliases(&["_npx_log_softmax"]),
        variant("softmin", "The softmax of the negated input.", -1.0, false, false),
        Definition::new("SoftmaxActivation", "An older form of softmax.", |Activation { mode }| {
            Ok(Softmax::along(Along::Axis(if mode == Scope::Channel { 1 } else { -1 })))
        }),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

choices! { enum Precision { Half = "float16", Single = "float32", Double = "float64" } }
choices! { enum Scope { Instance = "instance", Channel = "channel" } }

parameters! {
    struct Parameters {
        /// The axis along which the results sum to 1.
        axis: i32 = -1,
        /// What the input is divided by first.
        temperature: Option<f64> = None,
        /// The type of the output. By default, that of the input.
        dtype: Option<Precision> = None,
        /// Whether the second input says how many leading elements of the axis count. The rest give 0.
        use_length: Option<bool> = Some(false),
    }
}

parameters! {
    struct Activation {
        /// Whether the distributions lie along the last axis, or along the channels.
        mode: Scope = Scope::Instance,
    }
}

/// Which elements form one distribution.
#[derive(Clone, Copy)]
pub enum Along {
    Axis(i32),
    /// All that share a position on the first axis.
    Instance,
}

pub struct Softmax {
    along: Along,
    factor: f64,
    is_log: bool,
    dtype: Option<DType>,
    has_length: bool,
}

impl Softmax {
    pub fn along(along: Along) -> Self {
        Self { along, factor: 1.0, is_log: false, dtype: None, has_length: false }
    }

    fn new(given: Parameters, sign: f64, is_log: bool, takes_length: bool) -> Result<Self> {
        let (temperature, has_length) = (given.temperature.unwrap_or(1.0), given.use_length == Some(true));
        ensure!(
            temperature.recip().is_finite(),
            "temperature is {temperature}, which nothing can be divided by"
        );
        ensure!(takes_length || !has_length, "use_length is set, but only softmax takes a length");
        let dtype = given.dtype.map(|dtype| [DType::Float16, DType::Float32, DType::Float64][dtype as usize]);
        Ok(Self { along: Along::Axis(given.axis), factor: sign / temperature, is_log, dtype, has_length })
    }

    pub fn pass(&self, shape: &Shape) -> Result<Pass> {
        let (length, inner) = match self.along {
            Along::Instance => (shape.iter().skip(1).product(), 1),
            Along::Axis(_) if shape.rank() == 0 => (1, 1),
            Along::Axis(axis) => {
                let (_, length, inner) = shape.around(resolve_axis(axis, shape.rank())?);
                (length, inner)
            }
        };
        Ok(Pass { length, inner, factor: self.factor, is_log: self.is_log })
    }
}

/// The lines of a pass over `data`, for kernels/softmax.cu.
fn lines(pass: Pass, data: Tensor) -> Lines {
    let outer = data.size().checked_div(pass.length * pass.inner).unwrap_or(0);
    Lines::in_packs(data.dtype, outer, pass.length, pass.inner)
}

/// Queues a forward pass on a GPU. `output` is the address of elements like the data's.
pub fn launch(pass: Pass, data: Tensor, lengths: Option<Tensor>, output: usize) -> Result<()> {
    let (lines, lengths) = (lines(pass, data), lengths.map(GpuElements::from).unwrap_or_default());
    Kernel::new("softmax", "forward").of(data.dtype).launch_struct(
        data.device().id,
        lines.teams.grid(),
        &[&data.address(), &output, &lengths, &pass.factor, &usize::from(pass.is_log), &lines],
    )
}

impl Operator for Softmax {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.has_length))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let (Some(mut dims), Along::Axis(axis)) = (data.dims().map(Axes::from_slice), self.along) else {
            return Ok(());
        };
        let axis = resolve_axis(axis, dims.len().max(1))?;
        if !self.has_length {
            return Ok(());
        }
        if dims.len() > 1 {
            dims.remove(axis);
            shapes.set_input(1, dims)
        } else {
            shapes.set_input(1, [Some(1)])
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        match self.dtype {
            Some(dtype) => types.set_output(0, dtype)?,
            None => _ = types.same([0], [0])?,
        }
        if let Some(dtype) = self.has_length.then(|| types.input(1)).flatten() {
            ensure!(!dtype.is_float(), "length has type {dtype}, but must have an integer type");
        }
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let pass = self.pass(call.inputs[0].shape)?;
        let lengths =
            call.inputs.get(1).map(|&length| positions(length, |_, length| Ok(length.max(0) as usize)));
        let lengths = lengths.transpose()?;
        call.widened(|call| {
            let (data, output, lengths) = (call.inputs[0], &mut call.outputs[0], lengths.as_deref());
            if data.dtype == output.dtype {
                with_type!(float data.dtype, T => pass.forward::<T>(data.data(), lengths, output.data_mut()));
            } else if data.dtype == DType::Float32 {
                let mut wide = Scratch::new(data.size())?;
                wide.iter_mut().zip(data.data::<f32>()).for_each(|(wide, &x)| *wide = x.into());
                pass.forward::<f64>(&wide, lengths, output.data_mut());
            } else {
                let mut wide = Scratch::new(data.size())?;
                pass.forward::<f64>(data.data(), lengths, &mut wide);
                output.data_mut().iter_mut().zip(&*wide).for_each(|(y, &wide)| *y = wide as f32);
            }
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (data, lengths, output) = (call.inputs[0], call.inputs.get(1).copied(), &mut call.outputs[0]);
        let pass = self.pass(data.shape)?;
        if data.dtype == output.dtype {
            return launch(pass, data, lengths, output.address());
        }
        // It computes in the wider of the two types.
        let dtype = std::cmp::max_by_key(data.dtype, output.dtype, |dtype| dtype.size());
        let mut wide = Buffer::new(Spec::new(data.shape.clone(), dtype), call.device)?;
        if dtype == data.dtype {
            launch(pass, data, lengths, wide.view().address())?;
            return evaluate(&COPY, &[wide.view().into()], output);
        }
        evaluate(&COPY, &[data.into()], &mut wide.view_mut())?;
        launch(pass, wide.view(), lengths, output.address())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = Backward(self.pass(&g.shape(g.output(0)))?).apply(g, g.head(0), g.output(0))?;
        g.set(0, gradient)
    }
}

/// From the head `h` and the output `y`: `y (h - sum(h y))`, or `h - exp(y) sum(h)` for the logarithm, times
/// the factor.
#[derive(Clone, Copy)]
struct Backward(Pass);

impl Backward {
    fn apply(self, g: &mut Gradient, head: Value, output: Value) -> Result<Value> {
        Ok(g.custom("_backward_softmax", self, &[head, output], &[g.spec(output)])?[0])
    }
}

impl Operator for Backward {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let [head, output] = *leading(&mut call.inputs);
            with_type!(float head.dtype, T => self.0.backward::<T>(head.data(), output.data(), call.outputs[0].data_mut()));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (read, [gradient]) = (call.input_addresses::<2>(), call.output_addresses());
        let lines = lines(self.0, call.inputs[0]);
        Kernel::new("softmax", "backward").of(call.inputs[0].dtype).launch_struct(
            call.device.id,
            lines.teams.grid(),
            &[&read, &gradient, &self.0.factor, &usize::from(self.0.is_log), &lines],
        )
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let Pass { length, inner, factor, is_log } = self.0;
        let outer = g.shape(g.input(0)).size().checked_div(length * inner).unwrap_or(0);
        let grouped = Shape::new([outer, length, inner])?;
        let (h, y) = (g.reshape(g.input(0), &grouped)?, g.reshape(g.input(1), &grouped)?);
        let head = g.reshape(g.head(0), &grouped)?;
        let scaled = g.apply("_mul_scalar", &[head], &[("scalar", &factor)])?;
        let sum = |g: &mut Gradient, value| g.apply("sum", &[value], &[("axis", &1), ("keepdims", &true)]);
        let times = |g: &mut Gradient, a, b| g.apply("broadcast_mul", &[a, b], &[]);
        let (of_head, of_output) = if is_log {
            let probabilities = g.apply("exp", &[y], &[])?;
            let weighted = times(g, scaled, probabilities)?;
            let (along, total) = (sum(g, weighted)?, sum(g, h)?);
            let lost = times(g, weighted, total)?;
            (g.apply("broadcast_sub", &[scaled, along], &[])?, g.apply("negative", &[lost], &[])?)
        } else {
            let (first, second) = (times(g, h, y)?, times(g, scaled, y)?);
            let (first, second) = (sum(g, first)?, sum(g, second)?);
            let centered = g.apply("broadcast_sub", &[h, first], &[])?;
            let (kept, lost) = (times(g, scaled, centered)?, times(g, h, second)?);
            (self.apply(g, head, y)?, g.apply("elemwise_sub", &[kept, lost], &[])?)
        };
        g.set(0, of_head)?;
        g.set(1, of_output)
    }
}
