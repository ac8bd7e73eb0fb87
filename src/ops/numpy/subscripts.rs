//! A label for each axis of a product's operands and result, as `einsum` writes them.

use crate::engine::prelude::*;
use crate::error::quoted;
use crate::memory::heap;
use crate::shape::MAX_RANK;

/// A letter's code, or a number below [`LABELS`] that no letter has.
pub type Label = u8;
pub const LABELS: usize = 128;

/// Stands for `...` until the ranks are known.
const ELLIPSIS: Label = b'.';

#[derive(Clone, Copy, Default)]
pub struct LabelSet(u128);

impl LabelSet {
    pub const ALL: Self = Self(u128::MAX);

    pub fn contains(self, label: Label) -> bool {
        self.0 >> label & 1 == 1
    }
}

impl<'a> FromIterator<&'a Label> for LabelSet {
    fn from_iter<I: IntoIterator<Item = &'a Label>>(labels: I) -> Self {
        Self(labels.into_iter().fold(0, |bits, label| bits | 1 << label))
    }
}

pub struct Subscripts {
    pub inputs: Vec<Axes<Label>>,
    /// The products are summed over the labels that it lacks.
    pub output: Axes<Label>,
    /// The labels for which an axis of length 1 stands for any length.
    pub broadcasts: LabelSet,
}

/// Labels for `count` axes that broadcast, and so are matched from the last.
pub fn batch_labels(count: usize) -> impl Iterator<Item = Label> {
    (0..count as Label).rev()
}

impl Subscripts {
    /// Reads `einsum`'s notation, for operands of these ranks.
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Self> {
        let (left, right) = text.split_once("->").map_or((text, None), |(left, right)| (left, Some(right)));
        let (terms, operands) = (left.split(',').count(), ranks.len());
        ensure!(terms == operands, "subscripts has {terms} terms, but there are {operands} operands");
        let (mut widest, mut counts) = (0, [0usize; LABELS]);
        let inputs = heap::try_collect(left.split(',').zip(ranks).map(|(text, &rank)| {
            let term = term(text)?;
            let letters = term.iter().filter(|&&label| label != ELLIPSIS);
            let named = letters.inspect(|&&letter| counts[usize::from(letter)] += 1).count();
            ensure!(
                named == rank || (named < rank && term.contains(&ELLIPSIS)),
                "the subscripts {} don't fit an operand with {rank} axes",
                quoted(text)
            );
            widest = widest.max(rank - named);
            Ok(expand(&term, rank - named))
        }))?;
        let Some(right) = right else {
            let single = (0..LABELS as Label).filter(|&letter| counts[usize::from(letter)] == 1);
            return Ok(Self {
                inputs,
                output: batch_labels(widest).chain(single).collect(),
                broadcasts: LabelSet::ALL,
            });
        };
        let output = term(right)?;
        ensure!(
            widest == 0 || output.contains(&ELLIPSIS),
            "the output's subscripts lack the operands' '...'"
        );
        for (at, &label) in output.iter().enumerate().filter(|(_, label)| **label != ELLIPSIS) {
            ensure!(
                counts[usize::from(label)] > 0,
                "no operand has the output's subscript {}",
                char::from(label)
            );
            ensure!(
                !output[..at].contains(&label),
                "the output has the subscript {} twice",
                char::from(label)
            );
        }
        Ok(Self { inputs, output: expand(&output, widest), broadcasts: LabelSet::ALL })
    }
}

fn term(text: &str) -> Result<Axes<Label>> {
    let (before, after) =
        text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let mut labels = Axes::new();
    for (at, part) in [before].into_iter().chain(after).enumerate() {
        labels.extend((at == 1).then_some(ELLIPSIS));
        for letter in part.chars().filter(|&letter| letter != ' ') {
            ensure!(letter.is_ascii_alphabetic(), "subscripts has {letter:?} where a letter must be");
            ensure!(labels.len() <= MAX_RANK, "a term of subscripts has more than {MAX_RANK} letters");
            labels.push(letter as Label);
        }
    }
    Ok(labels)
}

/// Replaces the ellipsis by labels for `count` axes.
fn expand(term: &[Label], count: usize) -> Axes<Label> {
    let Some(at) = term.iter().position(|&label| label == ELLIPSIS) else { return term.into() };
    term[..at].iter().copied().chain(batch_labels(count)).chain(term[at + 1..].iter().copied()).collect()
}
