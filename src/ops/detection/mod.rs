//! The operators of object detectors.

mod roi_align;
mod suppression;

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    vec![roi_align::definition(), suppression::definition()]
}
