//! Every operator name of MXNet 1.9.1. Those in `unbuilt.tsv` exist only to refuse by name: for a name that
//! it doesn't find, the Python frontend keeps a stub that silently does nothing.

use std::collections::HashMap;

use super::parameters::Argument;
use super::{Definition, FAMILIES};
use crate::error::{Error, Result, quoted};
use crate::sync::Once;

/// A line for each operator: its name, group, aliases, count parameter and arguments.
const UNBUILT: &str = include_str!("unbuilt.tsv");

struct Registry {
    definitions: Vec<Definition>,
    positions: HashMap<&'static str, usize>,
}

fn registry() -> &'static Registry {
    static REGISTRY: Once<Registry> = Once::new();
    REGISTRY.get_or_init(|| {
        let mut definitions: Vec<Definition> = FAMILIES.iter().flat_map(|family| family()).collect();
        definitions.extend(UNBUILT.lines().map(unbuilt));
        let mut positions = HashMap::new();
        for (position, definition) in definitions.iter().enumerate().rev() {
            positions
                .extend(definition.aliases.iter().chain([&definition.name]).map(|&name| (name, position)));
        }
        Registry { definitions, positions }
    })
}

fn unbuilt(line: &'static str) -> Definition {
    let mut fields = line.split('\t');
    let [name, _group, aliases, count_key, arguments] = [(); 5].map(|()| fields.next().unwrap_or(""));
    let argument = |text: &'static str| {
        let (name, kind) = match text.split_once(':') {
            Some((name, "array")) => (name, "NDArray-or-Symbol"),
            Some((name, _)) => (name, "NDArray-or-Symbol[]"),
            None => (text, "string, optional, default=''"),
        };
        Argument { name, kind: kind.into(), description: "" }
    };
    let mut definition = Definition::unbuilt(name, arguments.split_whitespace().map(argument).collect());
    definition.aliases = aliases.split_whitespace().collect();
    definition.count_key = count_key;
    definition
}

/// An operator's position in this list never changes while the process lives.
pub fn all() -> &'static [Definition] {
    &registry().definitions
}

pub fn position(name: &str) -> Result<usize> {
    let unknown = || Error::invalid(format!("there is no operator named {}", quoted(name)));
    registry().positions.get(name).copied().ok_or_else(unknown)
}

pub fn find(name: &str) -> Result<&'static Definition> {
    Ok(&all()[position(name)?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_registered_twice() {
        let taken: Vec<_> = (all().iter().enumerate())
            .flat_map(|(own, definition)| {
                let names = definition.aliases.iter().chain([&definition.name]);
                names.filter(move |name| position(name).unwrap() != own)
            })
            .collect();
        assert!(taken.is_empty(), "remove these from unbuilt.tsv: {taken:?}");
    }
}
