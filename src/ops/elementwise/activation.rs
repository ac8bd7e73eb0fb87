//! `Activation` and `LeakyReLU`, whose parameters choose the function, and `_contrib_div_sqrt_dim`.

use super::derive;
use super::map::{Inference, Map};
use crate::engine::Quantizable;
use crate::engine::elementwise::functions::{
    DIVIDE, ELU, GELU, LEAKY, RELU, SIGMOID, SOFTRELU, SOFTSIGN, TANH,
};
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;
use crate::ops::random::Stream;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("Activation", "Applies an activation function.", |activation: Activation| {
            let function = match activation.act_type {
                Kind::Relu => &RELU,
                Kind::Sigmoid => &SIGMOID,
                Kind::SoftRelu => &SOFTRELU,
                Kind::SoftSign => &SOFTSIGN,
                Kind::Tanh => &TANH,
            };
            Ok(Map::unary(function, &[]).inferring(Inference::Float))
        })
        .aliases(&["_npx_activation"])
        .quantizable(Quantizable::Rectifier(Some("_contrib_quantized_act"))),
        Definition::new(
            "LeakyReLU",
            "A rectifier that lets some of a negative input through.",
            Ok::<Leaky, _>,
        )
        .inputs(&["data", "gamma"])
        .aliases(&["_npx_leaky_relu"]),
        Definition::new("_contrib_div_sqrt_dim", "Divides by the square root of the last dimension.", |()| {
            Ok(DivideBySqrtDim)
        }),
    ]
}

choices! {
    enum Kind { Relu = "relu", Sigmoid = "sigmoid", SoftRelu = "softrelu", SoftSign = "softsign", Tanh = "tanh" }
}

parameters! {
    struct Activation {
        /// The function.
        act_type: Kind,
    }
}

choices! {
    enum Leak { Elu = "elu", Gelu = "gelu", Fixed = "leaky", Learned = "prelu", Random = "rrelu", Selu = "selu" }
}

parameters! {
    struct Leaky {
        /// The function. `prelu` takes its slopes from `gamma`, and `rrelu` draws them while training.
        act_type: Leak = Leak::Fixed,
        /// The slope of `leaky`, or the depth of `elu`.
        slope: f32 = 0.25,
        /// The least slope of `rrelu`.
        lower_bound: f32 = 0.125,
        /// The greatest slope of `rrelu`.
        upper_bound: f32 = 0.334,
    }
}

impl Leaky {
    fn map(&self) -> Map {
        const SELU_ALPHA_AND_SCALE: [f64; 2] = [1.673_263_242_354_377_2, 1.050_700_987_355_480_5];
        match self.act_type {
            Leak::Elu => Map::unary(&ELU, &[self.slope.into(), 1.0]),
            Leak::Selu => Map::unary(&ELU, &SELU_ALPHA_AND_SCALE),
            Leak::Gelu => Map::unary(&GELU, &[]),
            Leak::Fixed => Map::unary(&LEAKY, &[self.slope.into()]),
            Leak::Learned | Leak::Random => Map::binary(&LEAKY),
        }
    }
}

/// How many axes of the data follow those of `gamma`. A vector has a slope for each channel; anything else is
/// matched with the leading axes.
fn trailing(data: &Shape, gamma: &Shape) -> usize {
    data.rank().saturating_sub(if gamma.rank() == 1 { 2 } else { gamma.rank() })
}

impl Operator for Leaky {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.act_type == Leak::Learned))
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(1 + usize::from(self.act_type == Leak::Random))
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "mask"][output].into())
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (input == 1).then_some(r#"["Constant", {"value": 0.25}]"#)
    }

    fn writes(&self, _: Mode) -> Writes {
        if self.act_type == Leak::Random { Writes::InSteps } else { Writes::ElementWise }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], 0..shapes.output_count())?;
        let (Leak::Learned, Some(dims)) = (self.act_type, data.dims()) else { return Ok(()) };
        ensure!(!dims.is_empty(), "data must have an axis for gamma to follow");
        let channels = &dims[usize::from(dims.len() > 1)..][..1];
        let gamma = shapes.input(1);
        if !shapes.may_guess(1) {
            return Ok(());
        }
        let Some(slopes) = gamma.dims() else { return shapes.set_input(1, channels) };
        let matched = if slopes.len() == 1 { channels } else { dims };
        ensure!(slopes.len() <= matched.len(), "gamma has shape {gamma}, with more axes than data");
        let expected =
            slopes.iter().zip(matched).map(|(&slope, &dim)| if slope == Some(1) { slope } else { dim });
        shapes.set_input(1, expected.collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        (!matches!(self.act_type, Leak::Learned | Leak::Random)).then(|| self.map().primitive(used))?
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        match self.act_type {
            Leak::Learned => {
                let gamma = call.inputs[1];
                let trailing = trailing(data.shape, gamma.shape);
                let slopes = Operand::Array { tensor: gamma, trailing, is_condition: false };
                evaluate(&LEAKY, &[data.into(), slopes], &mut call.outputs[0])?;
            }
            Leak::Random => {
                let [output, slopes] = leading(&mut call.outputs);
                if call.mode.train {
                    Stream::next(call.device)?.uniform(
                        self.lower_bound.into(),
                        self.upper_bound.into(),
                        slopes,
                    )?;
                } else {
                    slopes.fill((self.lower_bound + self.upper_bound) / 2.0)?;
                }
                evaluate(&LEAKY, &[data.into(), slopes.view().into()], output)?;
            }
            _ => self.map().cpu(call)?,
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let data = g.input(0);
        match self.act_type {
            Leak::Learned => {
                let gamma = g.shape(g.input(1));
                let ones = std::iter::repeat_n(1, trailing(&g.shape(data), &gamma));
                let slopes = g.reshape(g.input(1), &Shape::new(gamma.iter().copied().chain(ones))?)?;
                self.map().differentiate(g, &[data, slopes])
            }
            Leak::Random => self.map().differentiate(g, &[data, g.output(1)]),
            _ => self.map().gradient(g),
        }
    }
}

struct DivideBySqrtDim;

fn root_of_last(shape: &Shape) -> f64 {
    (*shape.last().unwrap_or(&1) as f64).sqrt()
}

impl Operator for DivideBySqrtDim {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        Map::unary(&DIVIDE, &[root_of_last(call.inputs[0].shape)]).cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let root = root_of_last(&g.shape(g.input(0)));
        let gradient = derive(g, [g.head(0)], |[h]| h / root)?;
        g.set(0, gradient)
    }
}
