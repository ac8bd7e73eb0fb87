//! Views of arrays. While recording, each goes on the tape as the operator that would copy its elements.

use super::tape::{Keep, Traced, Traceds, record};
use crate::array::{Array, Arrays};
use crate::engine::{OpKernel, Specs, registry};
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::ops::resolve_codes;
use crate::shape::{PartialShape, Shape};

pub fn rows(source: Traced, begin: i64, end: i64) -> Result<Traced> {
    let view = source.array.rows(begin, end)?;
    recorded(source, view, "slice", || vec![("begin", begin.to_string()), ("end", end.to_string())])
}

pub fn row(source: Traced, index: i64) -> Result<Traced> {
    let rows = rows(source, index, index.saturating_add(1))?;
    let rest = &rows.array.shape()[1..];
    if rest.is_empty() && !Mode::current().numpy {
        return Ok(rows);
    }
    let shape = Shape::new(rest.iter().copied())?;
    reshaped(rows, shape)
}

/// `codes` may hold the special values of the `Reshape` operator.
pub fn reshape(source: Traced, codes: &[i64], reverse: bool) -> Result<Traced> {
    let dims = PartialShape::from(source.array.shape());
    let shape = resolve_codes(dims.dims().unwrap_or_default(), codes, reverse)?.known();
    reshaped(source, shape.ok_or_else(|| Error::internal("a known shape was reshaped to an unknown one"))?)
}

fn reshaped(source: Traced, shape: Shape) -> Result<Traced> {
    let old = source.array.shape();
    ensure!(
        !Mode::current().recording || shape.size() == old.size(),
        "an array of shape {old} can't be reshaped to {shape}, which has another size"
    );
    let view = source.array.reshaped(shape.clone())?;
    recorded(source, view, "Reshape", || vec![("shape", shape.to_string())])
}

fn recorded(
    source: Traced,
    view: Array,
    operator: &str,
    parameters: impl FnOnce() -> Vec<(&'static str, String)>,
) -> Result<Traced> {
    let mode = Mode::current();
    if !mode.recording {
        return Ok(view.into());
    }
    let parameters = parameters();
    let pairs: Vec<(&str, &str)> = parameters.iter().map(|(key, value)| (*key, value.as_str())).collect();
    let op = registry::find(operator)?.instantiate(&pairs, None)?;
    let kernel = OpKernel::new(op, Specs::from_iter([view.spec().clone()]), mode);
    let (inputs, device) = (Traceds::from_iter([source]), view.device().for_results());
    let mut results = record(&kernel, inputs, device, Some(Keep::Value), |_| Ok(Arrays::from_iter([view])))?;
    Ok(results.remove(0))
}
