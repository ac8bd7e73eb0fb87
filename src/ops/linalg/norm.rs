//! `_npi_norm`: the norms of vectors and matrices, as NumPy defines them.

use factorize::{Method, Outcome};

use super::batch::{Batch, moved_to_end, own_room, permuted};
use super::formulas::Factor::Plain;
use super::formulas::{column_and_row, permute, product, set_permuted, transpose};
use crate::engine::elementwise::functions::{ABS, EQUAL, POWER, SIGN};
use crate::engine::elementwise::store;
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    vec![Definition::new("_npi_norm", "The norm of each vector or matrix.", Ok::<Norm, _>).listing(&[])]
}

parameters! {
    struct Norm {
        /// The order of the norm.
        ord: f64 = 2.0,
        /// One axis for vectors, two for matrices, or `None` for all.
        axis: Option<Tuple<i64>> = None,
        /// Whether those axes stay, with size 1.
        keepdims: bool = false,
        /// -2 for the Euclidean norm of all elements, 1 for Frobenius's norm, 2 for the nuclear norm; else -1 or 0.
        flag: i32 = -1,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A root of the sum of powers.
    Power(f64),
    NonZeros,
    /// Of the sums of magnitudes along the last axis.
    Extreme {
        largest: bool,
    },
    ExtremeSingularValue {
        largest: bool,
    },
    Nuclear,
}

/// How a norm sees its input: with the axes in `order`, as a batch of matrices. A vector is a column.
struct Plan {
    kind: Kind,
    order: Axes<usize>,
    /// How many of the axes in `order` are the batch.
    kept: usize,
    is_matrix: bool,
}

impl Norm {
    fn plan(&self, rank: usize) -> Result<Plan> {
        let mut order = moved_to_end(self.axis.iter().flatten().copied(), rank)?;
        let (spanned, ord, largest) = (self.axis.as_ref().map_or(rank, Tuple::len), self.ord, self.ord > 0.0);
        let kind = match (self.flag, spanned) {
            (-2, _) | (1, 2) => Kind::Power(2.0),
            (2, 2) if ord.abs() == 2.0 => Kind::Nuclear,
            (-1..=1, 1) if ord == 0.0 => Kind::NonZeros,
            (-1..=1, 1) | (-1..=2, 2) if ord.is_infinite() => Kind::Extreme { largest },
            (-1..=1, 1) => Kind::Power(ord),
            (-1 | 0, 2) if ord.abs() == 2.0 => Kind::ExtremeSingularValue { largest },
            (-1..=2, 2) if ord.abs() == 1.0 => {
                order.swap(rank - 2, rank - 1);
                Kind::Extreme { largest }
            }
            (flag, _) => {
                let text = format!("there is no norm with ord {ord} and flag {flag} over {spanned} axes");
                return Err(Error::invalid(text));
            }
        };
        Ok(Plan { kind, order, kept: rank - spanned, is_matrix: spanned == 2 })
    }
}

impl Plan {
    fn layout(&self, shape: &Shape) -> [usize; 3] {
        let (batch, own) = self.order.split_at(self.kept);
        let (rows, columns) = own.split_at(own.len() - usize::from(self.is_matrix));
        [batch, rows, columns].map(|axes| axes.iter().map(|&axis| shape[axis]).product())
    }
}

/// A NaN wins. Nothing gives 0.
fn extreme(largest: bool, values: impl Iterator<Item = f64>) -> f64 {
    values
        .reduce(|best, x| if x.is_nan() || !best.is_nan() && (x > best) == largest { x } else { best })
        .unwrap_or(0.0)
}

impl Kind {
    fn needs_svd(self) -> bool {
        matches!(self, Self::ExtremeSingularValue { .. } | Self::Nuclear)
    }

    fn of(self, a: &[f64], [rows, columns]: [usize; 2], mut workspace: &mut [u8]) -> Outcome<f64> {
        let values = own_room(&mut workspace, if self.needs_svd() { rows.min(columns) } else { 0 });
        if self.needs_svd() {
            factorize::svd(a, [rows, columns], values, None, workspace)?;
        }
        let total = |a: &[f64]| a.iter().fold(0.0, |sum, x| sum + x.abs());
        Ok(match self {
            Self::Power(1.0) => total(a),
            Self::Power(2.0) => factorize::length(a),
            Self::Power(power) => a.iter().fold(0.0, |sum, x| sum + x.abs().powf(power)).powf(power.recip()),
            Self::NonZeros => a.iter().filter(|&&x| x != 0.0).count() as f64,
            Self::Extreme { largest } => extreme(largest, a.chunks(columns.max(1)).map(total)),
            Self::ExtremeSingularValue { largest } => extreme(largest, values.iter().copied()),
            Self::Nuclear => total(values),
        })
    }
}

/// 1 in each row of a batch of columns that holds the column's extreme.
fn is_extreme(g: &mut Gradient, largest: bool, columns: Value) -> Result<Value> {
    let extremes =
        g.apply(if largest { "max" } else { "min" }, &[columns], &[("axis", &1), ("keepdims", &true)])?;
    derive(g, [columns, extremes], |[x, extreme]| x.with(&EQUAL, &[extreme]))
}

impl Operator for Norm {
    fn output_name(&self, _output: usize) -> Option<String> {
        Some("output0".into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let plan = self.plan(dims.len())?;
        let dim = |axis| {
            if plan.order[..plan.kept].contains(&axis) {
                Some(dims[axis])
            } else {
                self.keepdims.then_some(Some(1))
            }
        };
        shapes.set_output(0, (0..dims.len()).filter_map(dim).collect::<PartialShape>())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &mut call.outputs[0]);
        let plan = self.plan(data.shape.rank())?;
        let layout @ [count, rows, columns] = plan.layout(data.shape);
        let (elements, mut norms) = (permuted(data, &plan.order)?, Scratch::<f64>::new(count)?);
        let batch = match plan.kind.needs_svd() {
            true => Batch::new(layout, Some(Method::Svd)).with_room(rows.min(columns)),
            false => Batch::new(layout, None),
        };
        batch.run_on(&[&elements], [&mut *norms].into_iter().collect(), &|inputs, outputs, workspace| {
            plan.kind.of(inputs[0], [rows, columns], workspace).map(|norm| outputs[0][0] = norm)
        })?;
        store(&norms, output.dtype, output.bytes_mut());
        Ok(())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let shape = g.shape(g.input(0));
        let plan = self.plan(shape.rank())?;
        if shape.size() == 0 {
            return Ok(());
        }
        let layout @ [count, rows, columns] = plan.layout(&shape);
        let (x, each) = (permute(g, g.input(0), &plan.order)?, Shape::new([count, 1, 1])?);
        let (x, norm) = (g.reshape(x, &Shape::new(layout)?)?, g.reshape(g.output(0), &each)?);
        let slope = match plan.kind {
            Kind::NonZeros => return Ok(()),
            Kind::Power(1.0) => derive(g, [x], |[x]| x.map(&SIGN))?,
            Kind::Power(2.0) => derive(g, [x, norm], |[x, norm]| x / norm)?,
            Kind::Power(power) => derive(g, [x, norm], |[x, norm]| {
                x.map(&SIGN) * (x.map(&ABS) / norm).with(&POWER, &[x.constant(power - 1.0)])
            })?,
            Kind::Extreme { largest } => {
                let sizes = derive(g, [x], |[x]| x.map(&ABS))?;
                let sums = g.apply("sum", &[sizes], &[("axis", &2), ("keepdims", &true)])?;
                let chosen = is_extreme(g, largest, sums)?;
                derive(g, [x, chosen], |[x, chosen]| x.map(&SIGN) * chosen)?
            }
            Kind::ExtremeSingularValue { .. } | Kind::Nuclear => {
                let wide = if rows > columns { transpose(g, x)? } else { x };
                let factors = g.apply_many("_npi_svd", &[wide], &[])?;
                let mut right = factors[2];
                if let Kind::ExtremeSingularValue { largest } = plan.kind {
                    let [values, _] = column_and_row(g, factors[1])?;
                    let chosen = is_extreme(g, largest, values)?;
                    right = derive(g, [right, chosen], |[right, chosen]| right * chosen)?;
                }
                let slope = product(g, 1.0, &[Plain(factors[0]), Plain(right)])?;
                if rows > columns { transpose(g, slope)? } else { slope }
            }
        };
        let head = g.reshape(g.head(0), &each)?;
        let gradient = derive(g, [slope, head], |[slope, head]| slope * head)?;
        set_permuted(g, gradient, &plan.order)
    }
}
