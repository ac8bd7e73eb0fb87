//! Negative padding, which cuts elements off. 1.9.1's arithmetic allows it wherever padding is taken.

use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::engine::{Facts, Op, registry};
use crate::memory::heap;
use crate::parameters::{Pairs, Parse};
use crate::shape::Tupled;

/// How a parameter lists padding.
#[derive(Clone, Copy, PartialEq)]
enum Padding {
    /// `pad` has one entry for both ends of each spatial axis.
    Spatial,
    /// `pad_width` has one for each end of every axis.
    Widths,
}

/// An operator without the negative part of its padding, and a slice.
struct Cropped {
    op: Op,
    /// Whether the slice is of the first input. A border is cut afterwards, since it may mirror what is cut.
    cuts_input: bool,
    /// What is cut from the start and from the end of each axis.
    cuts: Vec<[usize; 2]>,
}

pub fn by_pad(name: &str, pairs: Pairs) -> Option<Result<Box<dyn Operator>>> {
    Padding::Spatial.cropped(name, pairs)
}

pub fn by_pad_width(name: &str, pairs: Pairs) -> Option<Result<Box<dyn Operator>>> {
    Padding::Widths.cropped(name, pairs)
}

impl Padding {
    /// The named operator with these parameters, if its padding has a negative entry.
    fn cropped(self, name: &str, pairs: Pairs) -> Option<Result<Box<dyn Operator>>> {
        let key = if self == Self::Spatial { "pad" } else { "pad_width" };
        let find = |key| pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1);
        // Its last window would reach into what is cut.
        if find("pooling_convention") == Some("full") {
            return None;
        }
        let widths = Tuple::<i64>::parse(find(key)?).filter(|all| all.iter().any(|&width| width < 0))?;
        let build = || -> Result<Box<dyn Operator>> {
            ensure!(widths.len() <= 10, "{key} has {} entries, which is too many", widths.len());
            let rest = Tupled(&widths.iter().map(|&width| width.max(0)).collect::<Axes<_>>()).to_string();
            let changed = pairs.iter().map(|&pair| if pair.0 == key { (key, &rest[..]) } else { pair });
            let op = registry::find(name)?.instantiate(&heap::collect(changed)?, None)?;
            let cuts = widths.iter().map(|&width| width.min(0).unsigned_abs() as usize);
            let cuts = match self {
                Self::Widths => cuts.collect::<Vec<_>>().as_chunks().0.to_vec(),
                Self::Spatial => {
                    let outer =
                        if find("layout").is_some_and(|layout| layout.ends_with('C')) { 1 } else { 2 };
                    let rank = find("kernel").and_then(Tuple::<i64>::parse).map_or(0, |kernel| kernel.len());
                    std::iter::repeat_n(0, outer).chain(cuts.take(rank)).map(|cut| [cut; 2]).collect()
                }
            };
            Ok(Box::new(expanded(Cropped { op, cuts_input: self == Self::Spatial, cuts })?))
        };
        Some(build())
    }
}

impl Cropped {
    fn cut_shape(&self, shape: &mut PartialShape) -> Result<()> {
        let Some(mut dims) = shape.dims().map(Axes::from_slice) else { return Ok(()) };
        let key = if self.cuts_input { "pad" } else { "pad_width" };
        for (dim, &[start, end]) in dims.iter_mut().zip(&self.cuts) {
            let (Some(len), cut @ 1..) = (dim, start.saturating_add(end)) else { continue };
            ensure!(cut < *len, "{key} cuts {cut} elements off an axis of {len}");
            *len -= cut;
        }
        *shape = dims.into();
        Ok(())
    }

    fn cut(&self, s: &mut Steps, value: Value) -> Result<Value> {
        let shape = s.shape(value);
        let bounds = shape.iter().zip(&self.cuts).map(|(len, &[start, end])| (start, len - end));
        let (begin, end): (Axes<_>, Axes<_>) = bounds.unzip();
        s.apply("slice", &[value], &[("begin", &Tupled(&begin)), ("end", &Tupled(&end))])
    }
}

impl Formula for Cropped {
    fn input_count(&self) -> Option<usize> {
        Some(self.op.arity())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut inputs = heap::collect((0..shapes.input_count()).map(|input| shapes.input(input)))?;
        let mut outputs = heap::filled(PartialShape::UNKNOWN, self.op.outputs().total)?;
        if self.cuts_input {
            self.cut_shape(&mut inputs[0])?;
        }
        Facts::refine(&self.op, &mut inputs, &mut outputs, shapes.numpy)?;
        if !self.cuts_input {
            self.cut_shape(&mut outputs[0])?;
        }
        (1..inputs.len()).try_for_each(|input| shapes.set_input(input, inputs[input].clone()))?;
        shapes.set_output(0, outputs[0].clone())
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let mut inputs = Values::from_slice(inputs);
        if self.cuts_input {
            inputs[0] = self.cut(s, inputs[0])?;
        }
        let result = s.apply_op(self.op.clone(), &inputs)?[0];
        Ok(only(if self.cuts_input { result } else { self.cut(s, result)? }))
    }
}
