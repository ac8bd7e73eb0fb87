//! Every operator, by its names.

use std::collections::HashMap;

use super::Definition;
use crate::error::{Error, Result, quoted};
use crate::sync::Once;

struct Registry {
    definitions: Vec<Definition>,
    positions: HashMap<&'static str, usize>,
}

fn registry() -> &'static Registry {
    static REGISTRY: Once<Registry> = Once::new();
    REGISTRY.get_or_init(|| {
        let definitions = crate::OPERATORS();
        let mut positions = HashMap::new();
        for (position, definition) in definitions.iter().enumerate().rev() {
            positions
                .extend(definition.aliases.iter().chain([&definition.name]).map(|&name| (name, position)));
        }
        Registry { definitions, positions }
    })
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
