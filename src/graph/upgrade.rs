//! Turns a node of a JSON file, which an older MXNet may have written, into a node of today.

use std::sync::Arc;

use super::attributes::split_short_key;
use super::compose::complete_inputs;
use super::inference::declared_shape;
use super::{Attributes, Entry, Nested, Node, Symbol};
use crate::engine::registry;
use crate::error::Result;
use crate::memory::heap;
use crate::shape::Tupled;

/// What a file says about itself.
#[derive(Clone, Copy)]
pub struct FileInfo {
    /// Such as 905 for 0.9.5.
    pub version: i32,
    /// The file writes an unknown dimension as 0, and the reader expects -1.
    pub converts_shapes: bool,
}

pub fn upgraded_node<'a>(
    source: FileInfo,
    operator: &str,
    name: &'a str,
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
    inputs: Vec<Entry>,
    subgraphs: impl Iterator<Item = Result<Symbol>>,
) -> Result<Arc<Node>> {
    ensure!(!name.contains('\0'), "its name has a zero byte");
    let (mut attributes, mut for_inputs) = (Attributes::default(), Vec::new());
    for (key, value) in pairs {
        ensure!(!key.contains('\0') && !value.contains('\0'), "an attribute has a zero byte");
        match split_short_key(key) {
            Some((None, short)) => attributes.set(&format!("__{short}__"), value)?,
            // An operator's `weight_lr_mult` is now its weight's `__lr_mult__`.
            Some((Some(input), short)) if operator != "null" => {
                heap::push(&mut for_inputs, (input, short, value))?
            }
            _ => attributes.set(key, value)?,
        }
    }
    if operator == "null" {
        ensure!(inputs.is_empty(), "it is a variable, but has inputs");
        if source.converts_shapes
            && let Some(dims) = declared_shape(&attributes, false)?.dims()
        {
            let dims: Vec<i64> = dims.iter().map(|dim| dim.map_or(-1, |dim| dim as i64)).collect();
            attributes.set("__shape__", &Tupled(&dims).to_string())?;
        }
        return Ok(Node::variable(heap::string(name)?, attributes).node);
    }

    let definition = registry::find(operator)?;
    if let Some((before, key, value)) = definition.old_default
        && source.version < before
        && attributes.get(key) == Some(value)
    {
        attributes.remove(key);
    }
    // MXNet 2.0 writes this for every pooling, and gives it a value only for an adaptive one.
    if source.version >= 20000 && attributes.get("output_size") == Some("None") {
        attributes.remove("output_size");
    }
    let op = attributes.instantiate(definition, Some(inputs.len()))?;
    let op = Nested::attach(op, subgraphs)?;
    // Before 0.9.0, auxiliary states were not inputs.
    let may_omit = |input| source.version < 900 && op.is_auxiliary(input);
    ensure!(
        inputs.len() <= op.arity() && (inputs.len()..op.arity()).all(may_omit),
        "{} takes {} inputs with these parameters, but has {}",
        op.name(),
        op.arity(),
        inputs.len()
    );
    let inputs = if source.version < 904 {
        let given = inputs.into_iter().map(Some).chain(std::iter::repeat(None)).take(op.arity());
        complete_inputs(name, &op, &attributes, heap::collect(given)?)?
    } else {
        inputs
    };
    for (input, short, value) in for_inputs {
        let named = inputs.iter().enumerate().find(|&(position, _)| op.name_of_input(position) == input);
        if let Some((_, entry)) = named.filter(|(_, entry)| entry.node.op().is_none()) {
            entry.node.settings().attributes.set(&format!("__{short}__"), value)?;
        }
    }
    Ok(Node::new(heap::string(name)?, Some(op), attributes, inputs))
}
