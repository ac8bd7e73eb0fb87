//! Operators that give the same elements another shape, and those that report a shape.

use crate::engine::Op;
use crate::engine::Quantizable;
use crate::engine::prelude::*;
use crate::shape::{Tupled, product};

pub fn definitions() -> Vec<Definition> {
    let measure = |name, summary, measure: Measure| {
        Definition::new(name, summary, move |()| Ok(measure)).zero_gradient()
    };
    [
        Definition::new("Reshape", "Gives the input a new shape of the same size.", view::<Reshape>)
            .aliases(&["reshape"]),
        Definition::new("Flatten", "Merges all axes but the first.", |()| Ok(View(Flatten)))
            .aliases(&["flatten", "_npx_batch_flatten"])
            .quantizable(Quantizable::As("_contrib_quantized_flatten")),
        Definition::new("expand_dims", "Inserts an axis of length 1.", view::<ExpandDims>)
            .aliases(&["_npi_expand_dims"]),
        Definition::new("squeeze", "Removes axes of length 1.", view::<Squeeze>).monitored_as("data"),
        Definition::new("_np_squeeze", "Removes axes of length 1.", |squeeze| view(NumpySqueeze(squeeze)))
            .inputs(&["a"]),
        Definition::new(
            "_np_reshape",
            "Gives the input a new shape of the same size.",
            |given: NumpyReshape| {
                ensure!(
                    given.newshape.iter().all(|&dim| dim >= -1),
                    "newshape has a negative value other than -1"
                );
                ExtendedReshape { newshape: given.newshape, reverse: false, order: given.order }.checked()
            },
        )
        .inputs(&["a"]),
        Definition::new(
            "_npx_reshape",
            "Gives the input a new shape, which may refer to the old.",
            ExtendedReshape::checked,
        )
        .aliases(&["_npi_reshape"])
        .inputs(&["a"]),
        Definition::new("reshape_like", "Gives lhs the shape of rhs, or a part of it.", view::<ReshapeLike>)
            .aliases(&["_npx_reshape_like"])
            .inputs(&["lhs", "rhs"]),
        measure("shape_array", "Returns the shape of the input.", Measure::Shape)
            .aliases(&["_npx_shape_array"]),
        measure("size_array", "Returns the number of elements of the input.", Measure::Size),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

/// How an operator's output shape follows from its input shapes.
trait Rule: Send + Sync + 'static {
    fn apply(&self, dims: &[Dim], shapes: &Shapes) -> Result<PartialShape>;
}

struct View<R>(R);

fn view<R: Rule>(rule: R) -> Result<View<R>> {
    Ok(View(rule))
}

pub fn is_reshape(op: &Op) -> bool {
    op.downcast::<View<Reshape>>().is_some()
}

impl<R: Rule> Operator for View<R> {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let input = shapes.input(0);
        let Some(dims) = input.dims() else { return Ok(()) };
        shapes.set_output(0, self.0.apply(dims, shapes)?)?;
        let output = shapes.output(0);
        if let Some((before, after)) = input.size().zip(output.size()) {
            ensure!(before == after, "shape {output} has {after} elements, but the input has {before}");
        }
        match (output.size(), input.size()) {
            (Some(size), None) => shapes.set_input(0, completed(dims, size)),
            _ => Ok(()),
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0]).map(drop)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

/// Fills in the one unknown dimension, if there is just one, so that the shape has `size` elements.
fn completed(dims: &[Dim], size: usize) -> PartialShape {
    let rest = dims.iter().flatten().fold(1usize, |rest, &dim| rest.saturating_mul(dim));
    let is_only_gap = dims.iter().filter(|dim| dim.is_none()).count() == 1;
    dims.iter().map(|dim| dim.or(size.checked_div(rest).filter(|_| is_only_gap))).collect()
}

parameters! {
    struct Reshape {
        /// The new shape. 0 copies a dimension, -1 is inferred, -2 copies the rest, -3 merges two, and -4 splits one into the next two.
        shape: Tuple<i64> = Tuple::new(),
        /// Reads the special values from right to left.
        reverse: bool = false,
        /// An older form of shape, in which 0 is inferred.
        target_shape: Tuple<i64> = Tuple::new(),
        /// With target_shape, keeps the first dimension.
        keep_highest: bool = false,
    }
}

impl Rule for Reshape {
    fn apply(&self, dims: &[Dim], shapes: &Shapes) -> Result<PartialShape> {
        if !self.shape.is_empty() {
            return resolve_codes(dims, &self.shape, self.reverse);
        }
        if self.target_shape.is_empty() {
            return Ok(if shapes.numpy { PartialShape::from([]) } else { PartialShape::UNKNOWN });
        }
        let code = |(axis, &dim): (usize, &i64)| match dim {
            _ if axis == 0 && self.keep_highest => 0,
            0 => -1,
            _ => dim,
        };
        resolve_codes(
            dims,
            &self.target_shape.iter().enumerate().take(64).map(code).collect::<Axes<_>>(),
            false,
        )
    }
}

/// The shape that `Reshape`'s special values give for an input of shape `dims`. Its size is not checked.
pub fn resolve_codes(dims: &[Dim], codes: &[i64], reverse: bool) -> Result<PartialShape> {
    resolve(dims, codes, reverse, &[Code::Copy, Code::Infer, Code::CopyRest, Code::Merge, Code::Split])
}

/// What an entry of a new shape does with the next of the old dimensions.
#[derive(Clone, Copy)]
enum Code {
    Replace,
    Infer,
    Copy,
    DropOne,
    CopyRest,
    Merge,
    Split,
}

/// `meanings` are those of 0, -1, -2 and so on.
fn resolve(dims: &[Dim], codes: &[i64], reverse: bool, meanings: &[Code]) -> Result<PartialShape> {
    ensure!(
        codes.len() <= 2 * crate::shape::MAX_RANK,
        "shape has {} entries, which is too many",
        codes.len()
    );
    let misfit = || {
        Error::invalid(format!(
            "shape {} does not fit an input of shape {}",
            Tupled(codes),
            PartialShape::from(dims)
        ))
    };
    let (mut old, mut wanted) = (Axes::from_slice(dims), Axes::from_slice(codes));
    if reverse {
        old.reverse();
        wanted.reverse();
    }
    let (mut old, mut wanted) = (old.into_iter(), wanted.into_iter());
    let (mut new, mut inferred) = (Axes::<Dim>::new(), None);
    while let Some(code) = wanted.next() {
        let meaning =
            if code > 0 { Some(&Code::Replace) } else { meanings.get(code.unsigned_abs() as usize) };
        let Some(meaning) = meaning else {
            bail!("shape has the value {code}, but the special values end at -{}", meanings.len() - 1)
        };
        match meaning {
            Code::DropOne => {
                _ = old.next().filter(|dim| dim.is_none_or(|dim| dim == 1)).ok_or_else(misfit)?
            }
            Code::Copy => new.push(old.next().ok_or_else(misfit)?),
            Code::Infer => {
                ensure!(
                    inferred.replace(new.len()).is_none(),
                    "shape {} has more than one -1",
                    Tupled(codes)
                );
                new.push(Some(1));
                old.next();
            }
            Code::CopyRest => new.extend(old.by_ref()),
            Code::Merge => {
                new.push(product(&[old.next().ok_or_else(misfit)?, old.next().ok_or_else(misfit)?]))
            }
            Code::Split => {
                let whole = old.next().ok_or_else(misfit)?;
                let parts = match wanted.next().zip(wanted.next()).ok_or_else(misfit)? {
                    (-1, second @ 1..) => [whole.map(|whole| whole / second as usize), Some(second as usize)],
                    (first @ 1.., -1) => [Some(first as usize), whole.map(|whole| whole / first as usize)],
                    (first @ 0.., second @ 0..) => [Some(first as usize), Some(second as usize)],
                    _ => return Err(misfit()),
                };
                if whole.is_some() && product(&parts) != whole {
                    return Err(misfit());
                }
                new.extend(parts);
            }
            Code::Replace => {
                new.push(Some(code as usize));
                old.next();
            }
        }
    }
    if let Some(axis) = inferred {
        new[axis] = product(dims).zip(product(&new)).map(|(size, rest)| size.checked_div(rest).unwrap_or(0));
    }
    if reverse {
        new.reverse();
    }
    let new = PartialShape::from(new);
    new.check()?;
    Ok(new)
}

parameters! {
    struct NumpyReshape {
        /// The new shape, in which one -1 is inferred.
        newshape: Tuple<i64>,
        /// Only C, for row-major order, is supported.
        order: String = "C".into(),
    }
}

parameters! {
    struct ExtendedReshape {
        /// The new shape. -1 is inferred, -2 copies a dimension, -3 drops one of length 1, -4 copies the rest, -5 merges two, and -6 splits one into the next two.
        newshape: Tuple<i64>,
        /// Reads the special values from right to left.
        reverse: bool = false,
        /// Only C, for row-major order, is supported.
        order: String = "C".into(),
    }
}

impl ExtendedReshape {
    fn checked(self) -> Result<View<Self>> {
        ensure!(
            !self.order.eq_ignore_ascii_case("F"),
            "order is 'F', which is not supported; transpose first"
        );
        view(self)
    }
}

impl Rule for ExtendedReshape {
    fn apply(&self, dims: &[Dim], _: &Shapes) -> Result<PartialShape> {
        use Code::*;
        resolve(dims, &self.newshape, self.reverse, &[Replace, Infer, Copy, DropOne, CopyRest, Merge, Split])
    }
}

struct Flatten;

impl Rule for Flatten {
    fn apply(&self, dims: &[Dim], _: &Shapes) -> Result<PartialShape> {
        let Some((&first, rest)) = dims.split_first() else { bail!("data must have at least one axis") };
        Ok([first, product(rest)].into())
    }
}

parameters! {
    struct ExpandDims {
        /// Where the new axis goes. A negative one counts from the end of the result.
        axis: i32,
    }
}

impl Rule for ExpandDims {
    fn apply(&self, dims: &[Dim], _: &Shapes) -> Result<PartialShape> {
        let (before, after) = dims.split_at(resolve_axis(self.axis, dims.len() + 1)?);
        Ok(before.iter().chain(&[Some(1)]).chain(after).copied().collect())
    }
}

parameters! {
    struct Squeeze {
        /// The axes to remove. By default, all of length 1.
        axis: Option<Tuple<i64>> = None,
    }
}

impl Rule for Squeeze {
    fn apply(&self, dims: &[Dim], _: &Shapes) -> Result<PartialShape> {
        self.remaining(dims).map(|kept| if kept.rank() == Some(0) { [Some(1)].into() } else { kept })
    }
}

/// It may leave no axis, and takes an array of rank 0 to have one.
struct NumpySqueeze(Squeeze);

impl Rule for NumpySqueeze {
    fn apply(&self, dims: &[Dim], _: &Shapes) -> Result<PartialShape> {
        let names_axis = self.0.axis.as_ref().is_some_and(|axes| !axes.is_empty());
        self.0.remaining(if dims.is_empty() && names_axis { &[Some(1)] } else { dims })
    }
}

impl Squeeze {
    fn remaining(&self, dims: &[Dim]) -> Result<PartialShape> {
        let mut is_removed: Axes<bool> =
            dims.iter().map(|&dim| self.axis.is_none() && dim == Some(1)).collect();
        if self.axis.is_none() && dims.contains(&None) {
            return Ok(PartialShape::UNKNOWN);
        }
        for &given in self.axis.iter().flatten() {
            let axis = resolve_axis(given, dims.len())?;
            ensure!(
                dims[axis].is_none_or(|dim| dim == 1),
                "axis {given} can't be removed, since its length is not 1"
            );
            is_removed[axis] = true;
        }
        Ok(dims.iter().zip(is_removed).filter(|(_, is_removed)| !is_removed).map(|(&dim, _)| dim).collect())
    }
}

parameters! {
    struct ReshapeLike {
        /// The first axis of lhs to replace.
        lhs_begin: Option<i32> = None,
        /// The axis of lhs after the last one to replace.
        lhs_end: Option<i32> = None,
        /// The first axis of rhs to take.
        rhs_begin: Option<i32> = None,
        /// The axis of rhs after the last one to take.
        rhs_end: Option<i32> = None,
    }
}

fn axis_range(
    side: &str,
    begin: Option<i32>,
    end: Option<i32>,
    rank: usize,
) -> Result<std::ops::Range<usize>> {
    let resolve = |axis: i32| i64::from(axis) + if axis < 0 { rank as i64 } else { 0 };
    let (begin, end) = (begin.map_or(0, resolve), end.map_or(rank as i64, resolve));
    ensure!(
        0 <= begin && begin <= end && end <= rank as i64,
        "{side}_begin and {side}_end give the axes {begin} to {end}, but {side} has {rank}"
    );
    Ok(begin as usize..end as usize)
}

impl Rule for ReshapeLike {
    fn apply(&self, dims: &[Dim], shapes: &Shapes) -> Result<PartialShape> {
        let like = shapes.input(1);
        let Some(like) = like.dims() else { return Ok(PartialShape::UNKNOWN) };
        let replaced = axis_range("lhs", self.lhs_begin, self.lhs_end, dims.len())?;
        let taken = axis_range("rhs", self.rhs_begin, self.rhs_end, like.len())?;
        Ok(dims[..replaced.start].iter().chain(&like[taken]).chain(&dims[replaced.end..]).copied().collect())
    }
}

#[derive(Clone, Copy)]
enum Measure {
    Shape,
    Size,
}

impl Operator for Measure {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let length = if let Self::Shape = self { shapes.input(0).rank() } else { Some(1) };
        shapes.set_output(0, [length])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (shape, size) = (call.inputs[0].shape, [call.inputs[0].size()]);
        call.outputs[0].copy_from_host(bytemuck::cast_slice(if let Self::Shape = self {
            shape
        } else {
            &size
        }))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}
