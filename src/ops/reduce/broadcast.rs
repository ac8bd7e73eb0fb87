//! Operators that repeat an array along axes of length 1.

use crate::engine::elementwise::evaluate;
use crate::engine::elementwise::functions::COPY;
use crate::engine::prelude::*;
use crate::ops::elementwise::sum_to;
use crate::shape::MAX_RANK;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("broadcast_to", "Repeats the input to fill a shape.", |to| Ok(Broadcast::To(to))),
        Definition::new(
            "_npi_broadcast_to",
            "Repeats the input to fill a shape, which may have more axes.",
            |to| Ok(Broadcast::Numpy(to)),
        )
        .inputs(&["array"]),
        Definition::new("broadcast_axis", "Repeats the input along some axes.", |along: Along| {
            let (axes, sizes) = (along.axis.len(), along.size.len());
            ensure!(axes == sizes, "axis has {axes} entries, but size has {sizes}");
            Ok(Broadcast::Along(along))
        })
        .aliases(&["broadcast_axes"]),
        Definition::new("broadcast_like", "Repeats `lhs` to fill the shape of `rhs`.", |like: Like| {
            // As in 1.9.1, one list without the other is passed over.
            if let (Some(own), Some(theirs)) = (&like.lhs_axes, &like.rhs_axes) {
                ensure!(
                    own.len() == theirs.len() && !own.is_empty(),
                    "lhs_axes and rhs_axes must list equally many axes"
                );
            }
            Ok(Broadcast::Like(like))
        })
        .inputs(&["lhs", "rhs"]),
    ]
}

parameters! {
    struct To {
        /// The shape of the result. An unknown dimension is the input's.
        shape: Tuple<i64> = Tuple::new(),
    }
}

parameters! {
    struct Along {
        /// The axes to repeat along.
        axis: Tuple<i64> = Tuple::new(),
        /// The new length of each.
        size: Tuple<i64> = Tuple::new(),
    }
}

parameters! {
    struct Like {
        /// The axes of `lhs` to repeat along; all of them if None.
        lhs_axes: Option<Tuple<i64>> = None,
        /// The axes of `rhs` that give their lengths.
        rhs_axes: Option<Tuple<i64>> = None,
    }
}

enum Broadcast {
    To(To),
    Numpy(To),
    Along(Along),
    Like(Like),
    /// To a shape that whoever makes the kernel gives.
    Given,
}

/// Emits the broadcast of a value to `shape`.
pub fn broadcast_to(g: &mut Gradient, value: Value, shape: &Shape) -> Result<Value> {
    let spec = g.spec(value);
    if spec.shape == *shape {
        return Ok(value);
    }
    Ok(g.custom("_broadcast", Broadcast::Given, &[value], &[Spec::new(shape.clone(), spec.dtype)])?[0])
}

impl Broadcast {
    /// The dimensions that the parameters and the second input ask for, if their number is known.
    fn target(&self, shapes: &Shapes, data: &[Dim]) -> Result<Option<Axes<Dim>>> {
        let mut dims = Axes::from_slice(data);
        match self {
            Self::To(To { shape }) => {
                let (wanted, rank) = (shape.len(), data.len());
                ensure!(wanted == rank, "shape has {wanted} axes, but data has {rank}");
                let stated = PartialShape::decode(shape.iter().copied(), shapes.numpy)?;
                dims.iter_mut().enumerate().for_each(|(axis, dim)| *dim = stated.dim(axis).or(*dim));
            }
            Self::Numpy(To { shape }) => {
                let (wanted, rank) = (shape.len(), data.len());
                ensure!((rank..=MAX_RANK).contains(&wanted), "shape has {wanted} axes, but data has {rank}");
                let own = std::iter::repeat_n(None, wanted - rank).chain(data.iter().map(Some));
                let dims = shape.iter().zip(own).map(|(&dim, own)| match (dim, own) {
                    (0.., _) => Ok(Some(dim as usize)),
                    (-2, Some(&own)) => Ok(own),
                    _ => bail!(
                        "shape has the value {dim}; only -2, for an axis that data has, may be negative"
                    ),
                });
                return dims.collect::<Result<_>>().map(Some);
            }
            Self::Along(Along { axis, size }) => {
                for (&axis, &size) in axis.iter().zip(size) {
                    ensure!(size >= 0, "size {size} is negative");
                    let dim = &mut dims[resolve_axis(axis, data.len())?];
                    ensure!(dim.is_none_or(|dim| dim == 1), "axis {axis} of data must have length 1");
                    *dim = (size > 0 || shapes.numpy).then_some(size as usize);
                }
            }
            Self::Like(like) => {
                let model = shapes.input(1);
                let Some(model) = model.dims() else { return Ok(None) };
                let (Some(own), Some(theirs)) = (&like.lhs_axes, &like.rhs_axes) else {
                    ensure!(model.len() == data.len(), "lhs and rhs must have equally many axes");
                    return Ok(Some(model.into()));
                };
                for (&own, &theirs) in own.iter().zip(theirs) {
                    let theirs =
                        resolve_axis(theirs, model.len()).map_err(|error| error.during("rhs_axes"))?;
                    dims[resolve_axis(own, data.len()).map_err(|error| error.during("lhs_axes"))?] =
                        model[theirs];
                }
            }
            Self::Given => return Ok(None),
        }
        Ok(Some(dims))
    }
}

impl Operator for Broadcast {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let Some(target) = self.target(shapes, dims)? else { return Ok(()) };
        let fits =
            |(own, new): (&Dim, &Dim)| matches!((own, new), (None | Some(1), _) | (_, None)) || own == new;
        let (all_fit, target) =
            (dims.iter().rev().zip(target.iter().rev()).all(fits), PartialShape::from(target));
        ensure!(all_fit, "shape {data} can't be broadcast to {target}");
        shapes.set_output(0, target)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0]).map(drop)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        evaluate(&COPY, &[call.inputs[0].into()], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = sum_to(g, g.head(0), &g.shape(g.input(0)))?;
        g.set(0, gradient)
    }
}
