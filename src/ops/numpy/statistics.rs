//! Variances, weighted means and percentiles.

use super::value_error;
use crate::engine::elementwise::Elements;
use crate::engine::elementwise::functions::{IS_NAN, SELECT, SQRT, SQUARE};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::ops::reduce::AxisSet;
use crate::shape::Tupled;

pub fn definitions() -> Vec<Definition> {
    let spread = |name, is_root, summary| {
        Definition::new(name, summary, move |over| expanded(Spread { over, is_root }))
            .inputs(&["a"])
            .gpu_kernel()
    };
    vec![
        spread("_npi_var", false, "The variance along some axes."),
        spread("_npi_std", true, "The standard deviation along some axes."),
        Definition::new("_npi_average", "The weighted mean along some axes.", expanded::<Average>)
            .inputs(&["a", "weights"])
            .gpu_kernel(),
        Definition::new("_npi_percentile", "Percentiles along some axes.", expanded::<Percentile>)
            .inputs(&["a", "q"])
            .zero_gradient(),
    ]
}

/// The axes that a reduction keeps and those that it reduces.
struct Partition {
    shape: Shape,
    kept: Axes<usize>,
    reduced: Axes<usize>,
}

impl Partition {
    fn new(shape: Shape, axes: &Option<Tuple<i64>>) -> Result<Self> {
        let axes = AxisSet::resolve_numpy(axes.as_deref(), shape.rank())?;
        let (reduced, kept) = (0..shape.rank()).partition(|&axis| axes.contains(axis));
        Ok(Self { shape, kept, reduced })
    }

    fn size(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape[axis]).product()
    }

    fn result(&self, keepdims: bool) -> impl Iterator<Item = usize> {
        let dims = self.shape.iter().enumerate();
        dims.filter_map(
            move |(axis, &dim)| if self.kept.contains(&axis) { Some(dim) } else { keepdims.then_some(1) },
        )
    }
}

/// The value in a floating-point type that has room for its sums and squares.
fn widened(s: &mut Steps, value: Value) -> Result<Value> {
    let is_single = matches!(s.spec(value).dtype, DType::Float16 | DType::Float32);
    s.cast(value, if is_single { DType::Float32 } else { DType::Float64 })
}

parameters! {
    struct Over {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// The type of the result, if not the input's.
        dtype: Option<DType> = None
            => "{None, 'float16', 'float32', 'float64', 'int32', 'int64', 'int8'},optional, default='None'",
        /// What the number of elements is lessened by before it divides.
        ddof: i32 = 0,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
    }
}

struct Spread {
    over: Over,
    is_root: bool,
}

impl Formula for Spread {
    fn output_name(&self, _: usize) -> Option<String> {
        Some(if self.is_root { "std" } else { "var" }.into())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if self.over.dtype.is_some() { types.set_output(0, self.over.dtype) } else { types.all_same() }
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let axes = Partition::new(s.shape(inputs[0]), &self.over.axis)?;
        let data = match self.over.dtype {
            Some(DType::Float64) => s.cast(inputs[0], DType::Float64)?,
            _ => widened(s, inputs[0])?,
        };
        let mean = s.apply("_npi_mean", &[data], &[("axis", &Tupled(&axes.reduced)), ("keepdims", &true)])?;
        let squares = derive(s, [data, mean], |[x, mean]| (x - mean).map(&SQUARE))?;
        let sum = s.summed(squares, &axes.reduced, self.over.keepdims)?;
        let freedom = (axes.size(&axes.reduced) as f64 - f64::from(self.over.ddof)).max(0.0);
        derive(s, [sum], |[sum]| if self.is_root { (sum / freedom).map(&SQRT) } else { sum / freedom })
            .map(only)
    }
}

parameters! {
    struct Average {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// Whether the sum of the weights is a second output.
        returned: bool = false,
        /// Whether there are weights.
        weighted: bool = true,
    }
}

impl Average {
    /// The weights, with an axis for each of the data's, and their sum.
    fn weights(s: &mut Steps, weights: Value, axes: &Partition) -> Result<(Value, Value)> {
        let (weights, own) = (widened(s, weights)?, s.shape(weights));
        if own == axes.shape {
            return Ok((weights, s.summed(weights, &axes.reduced, false)?));
        }
        ensure!(
            matches!(axes.reduced[..], [axis] if own[..] == [axes.shape[axis]]),
            "weights has shape {own}, but must have a's shape, or be a vector as long as the one axis that is reduced"
        );
        let trailing = std::iter::repeat_n(1, axes.shape.rank() - 1 - axes.reduced[0]);
        Ok((s.reshaped(weights, [own[0]].into_iter().chain(trailing))?, s.summed(weights, &[0], false)?))
    }
}

impl Formula for Average {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.weighted))
    }

    fn output_count(&self) -> usize {
        1 + usize::from(self.returned)
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(format!("output{output}"))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (axes, mut terms) = (Partition::new(s.shape(inputs[0]), &self.axis)?, widened(s, inputs[0])?);
        let total = if self.weighted {
            let (weights, total) = Self::weights(s, inputs[1], &axes)?;
            terms = derive(s, [terms, weights], |[x, weight]| x * weight)?;
            total
        } else {
            s.filled(&Shape::default(), s.spec(terms).dtype, axes.size(&axes.reduced) as f64)?
        };
        let sum = s.summed(terms, &axes.reduced, false)?;
        let average = derive(s, [sum, total], |[sum, total]| sum / total)?;
        Ok([average, total][..self.output_count()].into())
    }
}

choices! {
    enum Interpolation { Linear = "linear", Lower = "lower", Higher = "higher", Midpoint = "midpoint", Nearest = "nearest" }
}

parameters! {
    struct Percentile {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// What a percentile between two elements is.
        interpolation: Interpolation = Interpolation::Linear,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
        /// The percentage, in place of the input q.
        q_scalar: Option<f64> = None,
    }
}

impl Formula for Percentile {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.q_scalar.is_none()))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        (1..types.input_count()).for_each(|input| types.suggest_input(input, types.input(0)));
        types.set_output(
            0,
            types.input(0).map(|dtype| if dtype == DType::Float64 { dtype } else { DType::Float32 }),
        )
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let axes = Partition::new(s.shape(inputs[0]), &self.axis)?;
        let q = self
            .q_scalar
            .map_or_else(|| Ok(inputs[1]), |q| s.filled(&Shape::default(), DType::Float64, q))?;
        let (percentages, count) = (s.shape(q), axes.size(&axes.reduced));
        ensure!(percentages.rank() <= 1, "q has {} axes, but must have at most 1", percentages.rank());
        ensure!(count > 0, "a is empty along the axes to reduce");

        let data = widened(s, inputs[0])?;
        let data = s.permuted(data, &[&axes.kept[..], &axes.reduced].concat())?;
        let rows = s.reshaped(data, [axes.size(&axes.kept), count])?;
        let sorted = s.apply("sort", &[rows], &[])?;
        let vector = Shape::new([percentages.size()])?;
        let specs =
            [DType::Int64, DType::Int64, DType::Float64].map(|dtype| Spec::new(vector.clone(), dtype));
        let ranks =
            s.custom("_npi_percentile", Ranks { count, interpolation: self.interpolation }, &[q], &specs)?;
        // NaN sorts last, and makes every percentile NaN.
        let values = [
            s.taken(sorted, ranks[0], 1)?,
            s.taken(sorted, ranks[1], 1)?,
            ranks[2],
            s.narrowed(sorted, 1, count - 1, 1)?,
        ];
        let result = derive(s, values, |[low, high, weight, last]| {
            last.with(
                &SELECT,
                &[(low + (high - low) * weight).with(&SELECT, &[low, weight]), last.map(&IS_NAN)],
            )
        })?;
        let result = s.permuted(result, &[1, 0])?;
        s.reshaped(result, percentages.iter().copied().chain(axes.result(self.keepdims))).map(only)
    }
}

/// For each percentage, the ranks of the elements below and above it, and the weight of the latter.
struct Ranks {
    count: usize,
    interpolation: Interpolation,
}

impl Operator for Ranks {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (percentages, [lows, highs, weights]) =
            (Elements::from(call.inputs[0]), leading(&mut call.outputs));
        for (at, weight) in weights.data_mut::<f64>().iter_mut().enumerate() {
            let percentage = percentages.get(at);
            if !(0.0..=100.0).contains(&percentage) {
                return Err(value_error(format!("q is {percentage:?}, but must be from 0 to 100")).deferred());
            }
            let exact = percentage / 100.0 * (self.count - 1) as f64;
            let rank = match self.interpolation {
                Interpolation::Linear => exact,
                Interpolation::Lower => exact.floor(),
                Interpolation::Higher => exact.ceil(),
                Interpolation::Midpoint => exact.floor().midpoint(exact.ceil()),
                Interpolation::Nearest => exact.round_ties_even(),
            };
            (lows.data_mut()[at], highs.data_mut()[at], *weight) =
                (rank as i64, rank.ceil() as i64, rank.fract());
        }
        Ok(())
    }
}
