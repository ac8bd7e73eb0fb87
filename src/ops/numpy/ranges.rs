//! Arrays that are a function of their indices.

use std::f64::consts::TAU;

use super::value_error;
use crate::device::Device;
use crate::engine::elementwise::functions::{COS, POWER};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::creation::NUMBER_TYPE;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    let window = |name, weights, summary| {
        Definition::new(name, summary, move |length| expanded(Window { length, weights }))
    };
    let sources = [
        window("_npi_hanning", [0.5, 0.5, 0.0], "The Hann window."),
        window("_npi_hamming", [0.54, 0.46, 0.0], "The Hamming window."),
        window("_npi_blackman", [0.42, 0.5, 0.08], "The Blackman window."),
        Definition::new("_npi_logspace", "Powers with evenly spaced exponents.", expanded::<Logspace>),
        Definition::new(
            "_npi_indices",
            "The coordinates of a grid, an array for each axis.",
            expanded::<Grid>,
        ),
    ];
    let diagonal = Definition::new("_npi_diag_indices_from", "The coordinates of the main diagonal.", |()| {
        expanded(Diagonal)
    })
    .monitored_as("data");
    let all = sources.into_iter().map(|source| source.inputs(&[])).chain([diagonal]);
    all.map(|definition| definition.zero_gradient().gpu_kernel()).collect()
}

parameters! {
    struct Length {
        /// The number of points.
        M: Option<i64> = None => ", optional, default=None",
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: DType = DType::Float32 => NUMBER_TYPE,
    }
}

struct Window {
    length: Length,
    /// Those of a constant and of the first two harmonics.
    weights: [f64; 3],
}

impl Formula for Window {
    fn device(&self) -> Option<Device> {
        self.length.ctx.0
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.length.dtype)
    }

    fn emit(&self, s: &mut Steps, _: &[Value]) -> Result<Values> {
        let Some(count) = self.length.M else { bail!("M is None, but must be given") };
        if count <= 1 {
            return s.filled(&Shape::new([count.max(0) as usize])?, DType::Float64, 1.0).map(only);
        }
        let (indices, [constant, first, second]) = (s.range(0, count, DType::Float64)?, self.weights);
        let window = derive(s, [indices], |[index]| {
            let angle = index * (TAU / (count - 1) as f64);
            constant - first * angle.map(&COS) + second * (angle * 2.0).map(&COS)
        });
        window.map(only)
    }
}

parameters! {
    struct Logspace {
        /// The first exponent.
        start: f64,
        /// The last exponent.
        stop: f64,
        /// The number of values.
        num: i32,
        /// Whether `stop` is included.
        endpoint: bool = true,
        /// The base of the powers.
        base: f64 = 10.0,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result.
        dtype: Option<DType> = None => NUMBER_TYPE,
    }
}

impl Formula for Logspace {
    fn device(&self) -> Option<Device> {
        self.ctx.0
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype.unwrap_or(DType::Float32))
    }

    fn emit(&self, s: &mut Steps, _: &[Value]) -> Result<Values> {
        let Self { start, stop, num, endpoint, .. } = self;
        let spacing: [(_, &dyn std::fmt::Display); 5] = [
            ("start", start),
            ("stop", stop),
            ("num", num),
            ("endpoint", endpoint),
            ("dtype", &DType::Float64),
        ];
        let exponents = s.apply("_linspace", &[], &spacing)?;
        derive(s, [exponents], |[exponent]| exponent.constant(self.base).with(&POWER, &[exponent])).map(only)
    }
}

parameters! {
    struct Grid {
        /// The shape of the grid.
        dimensions: Tuple<i64>,
        /// The type of the result.
        dtype: DType = DType::Int32
            => "{'bfloat16', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'},optional, default='int32'",
        /// The device of the result.
        ctx: Context = Context(None),
    }
}

impl Formula for Grid {
    fn device(&self) -> Option<Device> {
        self.ctx.0
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, self.dtype)
    }

    fn emit(&self, s: &mut Steps, _: &[Value]) -> Result<Values> {
        let shape = Shape::from_signed(self.dimensions.iter().copied())?;
        if shape.rank() == 0 {
            return s.range(0, 0, self.dtype).map(only);
        }
        let coordinates = (0..shape.rank()).map(|axis| {
            let range = s.range(0, shape[axis] as i64, self.dtype)?;
            let line =
                s.reshaped(range, (axis..shape.rank()).map(|at| if at == axis { shape[axis] } else { 1 }))?;
            s.broadcast(line, &shape)
        });
        let coordinates: Values = coordinates.collect::<Result<_>>()?;
        s.apply("stack", &coordinates, &[]).map(only)
    }
}

struct Diagonal;

impl Formula for Diagonal {
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let shape = s.shape(inputs[0]);
        if shape.rank() < 2 || shape.iter().any(|&dim| dim != shape[0]) {
            return Err(value_error("data must have at least two axes, all of one length"));
        }
        let range = s.range(0, shape[0] as i64, DType::Int64)?;
        s.broadcast(range, &Shape::new([shape.rank(), shape[0]])?).map(only)
    }
}
