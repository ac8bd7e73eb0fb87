//! `Custom`: the name under which operators that the program supplies are called.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::prelude::*;
use crate::error::quoted;
use crate::memory::heap;
use crate::parameters::{Pairs, is_attribute};
use crate::sync::Lock;

/// Makes an operator of one custom type from its parameters.
pub type Factory = Arc<dyn Fn(Pairs) -> Result<Box<dyn Operator>> + Send + Sync>;

static FACTORIES: Lock<BTreeMap<String, Factory>> = Lock::new(BTreeMap::new());

pub fn definitions() -> Vec<Definition> {
    let function = |_: Pairs| bail!("only autograd.Function can make this operator");
    vec![
        Definition::built(
            "Custom",
            "Calls an operator that the program has registered.",
            Vec::new,
            Box::new(build),
        )
        .aliases(&["_npi_Custom"])
        .foreign()
        .variadic("data", "")
        .listing(&[("op_type", "string")]),
        Definition::built(
            "_CustomFunction",
            "Stands for an autograd.Function on the tape.",
            Vec::new,
            Box::new(function),
        )
        .inputs(&[]),
    ]
}

/// A later factory of the same name replaces an earlier one.
pub fn register(name: &str, factory: Factory) -> Result<()> {
    let name = heap::string(name)?;
    FACTORIES.lock().insert(name, factory);
    Ok(())
}

fn build(pairs: Pairs) -> Result<Box<dyn Operator>> {
    let Some(&(_, name)) = pairs.iter().find(|pair| pair.0 == "op_type") else {
        bail!("the required parameter op_type is missing")
    };
    let Some(factory) = FACTORIES.lock().get(name).cloned() else {
        bail!("no custom operator named {} is registered; import the module that defines it", quoted(name));
    };
    factory(&heap::collect(
        pairs.iter().copied().filter(|pair| pair.0 != "op_type" && !is_attribute(pair.0)),
    )?)
}
