//! `sum`, `mean`, `prod`, `max`, `min`, their forms that skip NaN, and `norm`; and their NumPy twins.

use super::broadcast::broadcast_to;
use super::fold::{self, Finish, Fold};
use super::{AxisSet, narrowed};
use crate::engine::elementwise::functions::{EQUAL, IS_NAN, NOT, SELECT, SIGN};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::ops::sparse::cells;
use crate::shape::Tupled;

pub fn definitions() -> Vec<Definition> {
    let reduction = |name, aliases, kind, summary| {
        Definition::new(name, summary, move |over: Over| {
            Ok(Reduction { kind, over, dtype: None, is_numpy: false })
        })
        .aliases(aliases)
    };
    let accumulation = |name, kind, summary| {
        Definition::new(name, summary, move |Accumulation { axis, dtype, keepdims, initial }| {
            Reduction::numpy(kind, axis, keepdims, dtype, initial)
        })
        .inputs(&["a"])
    };
    let extreme = |name, kind, summary| {
        Definition::new(name, summary, move |Extreme { axis, keepdims, initial }| {
            Reduction::numpy(kind, axis, keepdims, None, initial)
        })
        .inputs(&["a"])
    };
    let logical = |name, kind, summary| {
        Definition::new(name, summary, move |Logical { axis, keepdims }| {
            Reduction::numpy(kind, axis, keepdims, Some(DType::Bool), None)
        })
        .zero_gradient()
    };
    vec![
        reduction("sum", &["_sparse_sum", "sum_axis"], Kind::Sum, "The sum along some axes."),
        reduction("mean", &["_sparse_mean"], Kind::Mean, "The mean along some axes."),
        reduction("prod", &[], Kind::Product, "The product along some axes."),
        reduction("nansum", &[], Kind::NanSum, "The sum along some axes, leaving out NaN."),
        reduction("nanprod", &[], Kind::NanProduct, "The product along some axes, leaving out NaN."),
        reduction("max", &["max_axis"], Kind::Maximum, "The greatest element along some axes."),
        reduction("min", &["min_axis"], Kind::Minimum, "The least element along some axes."),
        Definition::new("norm", "The L1 or L2 norm along some axes.", |norm: Norm| {
            let kind = match norm.ord {
                1 => Kind::L1,
                2 => Kind::L2,
                other => bail!("ord is {other}, but must be 1 or 2"),
            };
            let over = Over { axis: norm.axis, keepdims: norm.keepdims, exclude: false };
            Ok(Reduction { kind, over, dtype: norm.out_dtype, is_numpy: false })
        })
        .aliases(&["_sparse_norm"]),
        accumulation("_np_sum", Kind::Sum, "The sum along some axes."),
        accumulation("_npi_mean", Kind::Mean, "The mean along some axes."),
        accumulation("_np_prod", Kind::Product, "The product along some axes.")
            .aliases(&["_np_product"])
            .inputs_after(4),
        extreme("_np_max", Kind::Maximum, "The greatest element along some axes.").aliases(&["_np_amax"]),
        extreme("_np_min", Kind::Minimum, "The least element along some axes.").aliases(&["_np_amin"]),
        logical("_np_all", Kind::Product, "Whether no element along some axes is 0.").monitored_as("data"),
        logical("_np_any", Kind::Sum, "Whether some element along some axes is not 0.")
            .monitored_as("data")
            .aliases(&["_np_sometrue"]),
    ]
}

parameters! {
    pub struct Over {
        /// The axes to reduce; all of them if none is given.
        axis: Option<Tuple<i64>> = None,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
        /// Whether to reduce all the other axes instead.
        exclude: bool = false,
    }
}

parameters! {
    struct Norm {
        /// The order: 1 or 2.
        ord: i32 = 2,
        /// The axes to reduce; all of them if none is given.
        axis: Option<Tuple<i64>> = None,
        /// The type of the result, if not the input's.
        out_dtype: Option<DType> = None
            => "{None, 'float16', 'float32', 'float64', 'int32', 'int64', 'int8'},optional, default='None'",
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
    }
}

parameters! {
    struct Accumulation {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// The type of the result.
        dtype: Option<DType> = None
            => "{None, 'bool', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8'},optional, default='None'",
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
        /// Not supported.
        initial: Option<f64> = None,
    }
}

parameters! {
    struct Extreme {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
        /// Not supported.
        initial: Option<f64> = None,
    }
}

parameters! {
    struct Logical {
        /// The axes to reduce, or None for all.
        axis: Option<Tuple<i64>> = None,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Sum,
    Mean,
    Product,
    NanSum,
    NanProduct,
    Maximum,
    Minimum,
    L1,
    L2,
}

struct Reduction {
    kind: Kind,
    over: Over,
    dtype: Option<DType>,
    is_numpy: bool,
}

impl Over {
    /// Whether a reduction of a matrix takes each of its axes.
    pub fn of_matrix(&self) -> [bool; 2] {
        let axes = self.axis.as_deref().unwrap_or_default();
        [0, 1].map(|axis| {
            axes.is_empty() || axes.iter().any(|given| given.rem_euclid(2) == axis) != self.exclude
        })
    }
}

impl Reduction {
    fn numpy(
        kind: Kind,
        axis: Option<Tuple<i64>>,
        keepdims: bool,
        dtype: Option<DType>,
        initial: Option<f64>,
    ) -> Result<Self> {
        ensure!(initial.is_none(), "initial is not supported; apply it to the result");
        Ok(Self { kind, over: Over { axis, keepdims, exclude: false }, dtype, is_numpy: true })
    }

    fn axes(&self, rank: usize) -> Result<AxisSet> {
        if self.is_numpy {
            return AxisSet::resolve_numpy(self.over.axis.as_deref(), rank);
        }
        AxisSet::resolve(self.over.axis.as_deref(), self.over.exclude, rank)
    }

    fn fold(&self) -> (&'static Fold, Finish) {
        match self.kind {
            Kind::Sum => (&fold::SUM, Finish::Nothing),
            Kind::Mean => (&fold::SUM, Finish::Mean),
            Kind::Product => (&fold::PRODUCT, Finish::Nothing),
            Kind::NanSum => (&fold::NAN_SUM, Finish::Nothing),
            Kind::NanProduct => (&fold::NAN_PRODUCT, Finish::Nothing),
            Kind::Maximum => (&fold::MAXIMUM, Finish::Nothing),
            Kind::Minimum => (&fold::MINIMUM, Finish::Nothing),
            Kind::L1 => (&fold::MAGNITUDES, Finish::Nothing),
            Kind::L2 => (&fold::SQUARES, Finish::Root { added: 0.0 }),
        }
    }
}

impl Operator for Reduction {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let (kind, axes) = (self.kind, self.over.of_matrix());
        let is_whole = self.over.axis.as_ref().is_none_or(|axes| axes.is_empty());
        Some(match kind {
            _ if self.is_numpy || !inputs.are_alike() => return None,
            Kind::L1 | Kind::L2 if is_whole => Sparse::new(Format::Dense, cells::whole_norm),
            _ if inputs.rank(0) != 2 => return None,
            Kind::L1 | Kind::L2 => Sparse::new(Format::Dense, move |kernel, inputs| {
                cells::norm(kernel, &inputs[0], axes, matches!(kind, Kind::L1))
            }),
            Kind::Sum | Kind::Mean => Sparse::new(Format::Dense, move |kernel, inputs| {
                cells::reduce(kernel, &inputs[0], axes, matches!(kind, Kind::Mean))
            }),
            _ => return None,
        })
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(rank) = data.rank() else { return Ok(()) };
        let axes = self.axes(rank)?;
        if matches!(self.kind, Kind::Maximum | Kind::Minimum)
            && let Some(axis) = (0..rank).find(|&axis| axes.contains(axis) && data.dim(axis) == Some(0))
        {
            bail!("axis {axis} of data is empty, so it has no greatest or least element");
        }
        axes.infer(shapes, 0, self.over.keepdims, self.is_numpy)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        match (self.kind, types.input(0).filter(|_| self.is_numpy)) {
            _ if self.dtype.is_some() => types.set_output(0, self.dtype),
            (Kind::Mean, Some(dtype)) if !dtype.is_float() => types.set_output(0, DType::Float32),
            (Kind::Sum | Kind::Product, Some(DType::Bool)) => types.set_output(0, DType::Int64),
            _ => types.all_same(),
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, (fold, finish)) = (call.inputs[0], self.fold());
        let narrowed = if self.is_numpy { narrowed(data, call.outputs[0].dtype)? } else { None };
        let data = narrowed.as_ref().map_or(data, Buffer::view);
        fold.reduce(data, self.axes(data.shape.rank())?, finish, &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (data, shape) = (g.input(0), g.shape(g.input(0)));
        let axes = self.axes(shape.rank())?;
        let (kept, count) = (axes.kept(&shape)?, axes.count(&shape) as f64);
        let (head, result) = (g.reshape(g.head(0), &kept)?, g.reshape(g.output(0), &kept)?);
        // A head of integers would truncate each step.
        let [own, given] = [data, head].map(|value| g.spec(value).dtype);
        let head = if own.is_float() && !given.is_float() { g.cast(head, own)? } else { head };
        let gradient = match self.kind {
            Kind::Sum => head,
            Kind::Mean => derive(g, [head], |[h]| h / count)?,
            Kind::NanSum => derive(g, [head, data], |[h, x]| h * x.map(&IS_NAN).map(&NOT))?,
            Kind::Maximum | Kind::Minimum => {
                derive(g, [head, data, result], |[h, x, y]| h * x.with(&EQUAL, &[y]))?
            }
            Kind::L1 => derive(g, [head, data], |[h, x]| h * x.map(&SIGN))?,
            Kind::L2 => derive(g, [head, data, result], |[h, x, y]| h / y * x)?,
            Kind::Product => product_gradient(g, head, data, axes)?,
            Kind::NanProduct => {
                let numbers = derive(g, [data], |[x]| x.constant(1.0).with(&SELECT, &[x, x.map(&IS_NAN)]))?;
                let gradient = product_gradient(g, head, numbers, axes)?;
                derive(g, [gradient, data], |[h, x]| h * x.map(&IS_NAN).map(&NOT))?
            }
        };
        let gradient = broadcast_to(g, gradient, &shape)?;
        g.set(0, gradient)
    }
}

/// `head` times the product of the other elements. Dividing the whole product would give NaN at a zero.
fn product_gradient(g: &mut Gradient, head: Value, data: Value, axes: AxisSet) -> Result<Value> {
    let reduced: Axes<usize> = (0..g.shape(data).rank()).filter(|&axis| axes.contains(axis)).collect();
    if reduced.is_empty() {
        return Ok(head);
    }
    let is_zero = derive(g, [data], |[x]| x.map(&NOT))?;
    let nonzero = derive(g, [data, is_zero], |[x, is_zero]| x + is_zero)?;
    let product = g.apply("prod", &[nonzero], &[("axis", &Tupled(&reduced)), ("keepdims", &true)])?;
    let zeros = g.apply("sum", &[is_zero], &[("axis", &Tupled(&reduced)), ("keepdims", &true)])?;
    derive(g, [head, product, nonzero, zeros, is_zero], |[h, product, x, zeros, is_zero]| {
        (h * product / x).with(&SELECT, &[h.constant(0.0), zeros.with(&EQUAL, &[is_zero])])
    })
}
