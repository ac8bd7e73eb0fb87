//! `insert`, and assignment through a mask. Each works out indices, and leaves the moving to `take`.

use super::with_length;
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::movement::slice_range;
use crate::ops::positions::{nonzero, whole_numbers};

pub fn definitions() -> Vec<Definition> {
    const ASSIGN: &str = "Returns data with the elements that a mask marks replaced.";
    let insert = |name, place| {
        Definition::new(name, "Inserts values before some positions of an axis.", move |given| {
            expanded(Insert { given, place })
        })
    };
    [
        insert("_npi_insert_scalar", Place::Index).inputs(&["arr", "values"]),
        insert("_npi_insert_slice", Place::Slice).inputs(&["arr", "values"]),
        insert("_npi_insert_tensor", Place::Array).inputs(&["arr", "values", "obj"]),
        Definition::new("_npi_boolean_mask_assign_scalar", ASSIGN, |AssignScalar { value, start_axis }| {
            expanded(Assign { scalar: Some(value), start_axis })
        })
        .inputs(&["data", "mask"]),
        Definition::new("_npi_boolean_mask_assign_tensor", ASSIGN, |AssignArray { start_axis }| {
            expanded(Assign { scalar: None, start_axis })
        })
        .inputs(&["data", "mask", "value"]),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

/// A vector of indices that a function works out on the host, from any inputs. It waits for a GPU to read those.
struct Indices<F>(F);

impl<F: Fn(&[Tensor], &mut [i64]) -> Result<()> + Send + Sync + 'static> Indices<F> {
    /// Its errors go by the operator's `name`.
    fn emit(s: &mut Steps, name: &'static str, inputs: &[Value], len: usize, fill: F) -> Result<Value> {
        Ok(s.custom(name, Self(fill), inputs, &[Spec::new(Shape::new([len])?, DType::Int64)])?[0])
    }
}

impl<F: Fn(&[Tensor], &mut [i64]) -> Result<()> + Send + Sync + 'static> Operator for Indices<F> {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let mut indices = Scratch::zeroed(call.outputs[0].size())?;
        self.0(&call.inputs, &mut indices)?;
        call.outputs[0].copy_from_host(bytemuck::cast_slice(&indices))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct Insertion {
        /// A number to insert, in place of the input values.
        val: Option<f64> = None,
        /// The start of the slice of positions.
        start: Option<i32> = None,
        /// The end of the slice of positions.
        stop: Option<i32> = None,
        /// The step of the slice of positions.
        step: Option<i32> = None,
        /// The one position.
        int_ind: Option<i32> = None,
        /// The axis to insert along; the flattened array if None.
        axis: Option<i32> = None,
    }
}

/// What gives the positions.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Index,
    Slice,
    Array,
}

struct Insert {
    given: Insertion,
    place: Place,
}

/// A position from the start or the end of an axis, up to its length, that the argument `name` gives.
fn gap(name: &str, position: i64, len: usize) -> Result<usize> {
    let resolved = if position < 0 { position + len as i64 } else { position };
    ensure!(
        (0..=len as i64).contains(&resolved),
        "{name} has position {position}, outside an axis of length {len}"
    );
    Ok(resolved as usize)
}

impl Insert {
    /// The positions, as an array of rank 0 or 1.
    fn positions(&self, s: &mut Steps, inputs: &[Value], len: usize) -> Result<Value> {
        let Insertion { start, stop, step, int_ind, .. } = self.given;
        match (self.place, int_ind) {
            (Place::Array, _) => Ok(inputs[inputs.len() - 1]),
            (Place::Index, None) => bail!("int_ind is None, but must be given"),
            (Place::Index, Some(index)) => {
                s.filled(&Shape::default(), DType::Int64, gap("int_ind", index.into(), len)? as f64)
            }
            (Place::Slice, _) => {
                ensure!(step != Some(0), "step must not be 0");
                let (first, count, step) =
                    slice_range(start.map(i64::from), stop.map(i64::from), step.unwrap_or(1).into(), len);
                let stop = first as i64 + count as i64 * step as i64;
                s.apply(
                    "_arange",
                    &[],
                    &[("start", &first), ("stop", &stop), ("step", &step), ("dtype", &DType::Int64)],
                )
            }
        }
    }
}

/// Lists where each slice of the result is, among `len` old ones that the new ones follow.
fn interleave(positions: &[i64], len: usize, sources: &mut [i64]) -> Result<()> {
    let mut new = Scratch::<[usize; 2]>::new(sources.len() - len)?;
    for (at, (entry, &position)) in new.iter_mut().zip(positions.iter().cycle()).enumerate() {
        *entry = [gap("obj", position, len).map_err(Error::deferred)?, len + at];
    }
    new.sort_unstable();
    let (mut new, mut old) = (new.iter().peekable(), 0);
    for source in sources {
        let inserted = new.next_if(|[position, _]| *position == old);
        *source = inserted.map_or(old, |entry| entry[1]) as i64;
        old += usize::from(inserted.is_none());
    }
    Ok(())
}

impl Formula for Insert {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.given.val.is_none()) + usize::from(self.place == Place::Array))
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (input == 1 && self.given.val.is_some()).then(|| "obj".into())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let dtype = types.same([0], [0])?;
        if self.place == Place::Array {
            types.suggest_input(types.input_count() - 1, Some(DType::Int64));
        }
        (1..types.input_count()).for_each(|input| types.suggest_input(input, dtype));
        Ok(())
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let old = if self.given.axis.is_some() { inputs[0] } else { s.flattened(inputs[0])? };
        let Spec { shape, dtype } = s.spec(old);
        let axis = resolve_axis(self.given.axis.unwrap_or(0), shape.rank())?;
        let (len, values) = match self.given.val {
            Some(value) => (shape[axis], s.filled(&Shape::default(), dtype, value)?),
            None => (shape[axis], s.cast(inputs[1], dtype)?),
        };
        let (positions, mut values) = (self.positions(s, inputs, len)?, s.with_rank(values, shape.rank())?);
        let count = match s.shape(positions)[..] {
            [] => {
                let order: Axes<usize> = (1..=axis).chain([0]).chain(axis + 1..shape.rank()).collect();
                values = s.permuted(values, &order)?;
                s.shape(values)[axis]
            }
            [1] => s.shape(values)[axis],
            [count] => count,
            _ => bail!("obj must have at most one axis"),
        };
        let new = s.broadcast(values, &with_length(&shape, axis, count)?)?;
        let all = s.joined(&[old, new], axis)?;
        let sources = Indices::emit(
            s,
            "_npi_insert_tensor",
            &[positions],
            len + count,
            move |inputs: &[Tensor], sources: &mut [i64]| {
                interleave(&whole_numbers(inputs[0])?, len, sources)
            },
        )?;
        s.taken(all, sources, axis).map(only)
    }
}

parameters! {
    struct AssignScalar {
        /// The value to assign.
        value: f64 => "float",
        /// The axis of data at which the mask's axes start.
        start_axis: i32 = 0 => "int",
    }
}

parameters! {
    struct AssignArray {
        /// The axis of data at which the mask's axes start.
        start_axis: i32 = 0 => "int",
    }
}

struct Assign {
    /// Without one, the values are the third input.
    scalar: Option<f64>,
    start_axis: i32,
}

/// Spreads the slices of `values` along `axis`, so that one is at each mark of the mask.
fn spread(s: &mut Steps, values: Value, mask: Value, axis: usize) -> Result<Value> {
    let (Spec { shape, dtype }, aligned) = (s.spec(values), s.shape(mask));
    let count = shape[axis];
    let ranks = Indices::emit(
        s,
        "_npi_boolean_mask_assign_tensor",
        &[mask],
        aligned.size(),
        move |inputs: &[Tensor], ranks: &mut [i64]| {
            let marks = nonzero(inputs[0])?;
            if marks.len() != count {
                return Err(Error::invalid(format!(
                    "value has {count} entries for the mask's {} marks",
                    marks.len()
                ))
                .deferred());
            }
            marks.iter().zip(0..).for_each(|(&mark, rank)| ranks[mark] = rank);
            Ok(())
        },
    )?;
    // No slice is then chosen, but `take` needs one.
    let values = if count == 0 { s.filled(&with_length(&shape, axis, 1)?, dtype, 0.0)? } else { values };
    s.taken(values, ranks, axis)
}

impl Formula for Assign {
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let dtype = types.same([0], [0])?;
        types.suggest_input(1, Some(DType::Bool));
        (2..types.input_count()).for_each(|input| types.suggest_input(input, dtype));
        Ok(())
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (Spec { shape, dtype }, marked, start) = (s.spec(inputs[0]), s.shape(inputs[1]), self.start_axis);
        let axis = usize::try_from(start)
            .ok()
            .filter(|&axis| shape.get(axis..).is_some_and(|rest| rest.starts_with(&marked)));
        let Some(axis) = axis else {
            bail!("mask has shape {marked}, which data's axes from {start} don't match")
        };
        let trailing = &shape[axis + marked.rank()..];
        let merged = Shape::new([&shape[..axis], &[marked.size()], trailing].concat())?;
        let data = s.reshape(inputs[0], &merged)?;
        let mask = s.reshaped(inputs[1], [marked.size()].into_iter().chain(trailing.iter().map(|_| 1)))?;
        let values = match self.scalar {
            Some(scalar) => s.filled(&Shape::default(), dtype, scalar)?,
            None => s.cast(inputs[2], dtype)?,
        };
        let mut values = s.with_rank(values, merged.rank())?;
        let own = s.shape(values);
        let fits = |at: usize| at == axis || own[at] == 1 || own[at] == merged[at];
        ensure!(
            (0..merged.rank()).all(fits),
            "value has shape {own}, which does not fit what the mask selects"
        );
        if own[axis] != 1 {
            values = spread(s, values, mask, axis)?;
        }
        let result = s.apply("_npi_where", &[mask, values, data], &[])?;
        s.reshape(result, &shape).map(only)
    }
}
