//! `dot`, `matmul`, `tensordot` and `einsum`. Each labels its operands' axes, and one lowering turns the labels
//! into `batch_dot`.

use super::subscripts::{LABELS, Label, LabelSet, Subscripts, batch_labels};
use crate::cpu::movement::View;
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::movement::distinct_axes;

pub fn definitions() -> Vec<Definition> {
    const TENSORDOT: &str = "Sums products over some axes of each operand.";
    const MAX_OPERANDS: i32 = 32;
    let pairs = [
        Definition::new("_np_dot", "Sums products over the last axis of a and the second last of b.", |()| {
            expanded(Product::Dot)
        }),
        Definition::new(
            "_npi_matmul",
            "Multiplies the matrices in the last two axes; the rest broadcast.",
            |()| expanded(Product::Matrices),
        ),
        Definition::new("_npi_tensordot", TENSORDOT, |axes| expanded(Product::Axes(axes))),
        Definition::new("_npi_tensordot_int_axes", TENSORDOT, |Count { axes }| {
            expanded(Product::Count(axes.max(0) as usize))
        }),
    ];
    let einsum =
        Definition::new("_npi_einsum", "Sums products as Einstein's notation says.", |given: Einsum| {
            let count = given.num_args;
            ensure!(
                (1..=MAX_OPERANDS).contains(&count),
                "num_args is {count}, but must be from 1 to {MAX_OPERANDS}"
            );
            expanded(Product::Einsum(given))
        });
    let pairs = pairs.into_iter().map(|definition| definition.inputs(&["a", "b"]));
    pairs.chain([einsum.variadic("data", "num_args")]).map(Definition::gpu_kernel).collect()
}

parameters! {
    struct Summed {
        /// The axes of a to sum over.
        a_axes_summed: Tuple<i64>,
        /// The matching axes of b.
        b_axes_summed: Tuple<i64>,
    }
}

parameters! {
    struct Count {
        /// How many of a's last axes, and of b's first, to sum over.
        axes: i32,
    }
}

parameters! {
    struct Einsum {
        /// The number of operands.
        num_args: i32,
        /// The subscripts, such as `ij,jk->ik`.
        subscripts: String = String::new(),
        /// A hint with no effect: the order of the products is always chosen.
        optimize: i32 = 0,
    }
}

enum Product {
    Dot,
    Matrices,
    Axes(Summed),
    Count(usize),
    Einsum(Einsum),
}

impl Product {
    fn subscripts(&self, ranks: &[usize]) -> Result<Subscripts> {
        let (left, right): (Axes<usize>, Axes<usize>) = match (self, ranks) {
            (Self::Einsum(einsum), _) => return Subscripts::parse(&einsum.subscripts, ranks),
            (Self::Matrices, &[a @ (1..), b @ (1..)]) => return Ok(matrices(a, b)),
            (Self::Matrices, _) => bail!("an operand has no axes; use multiply for a scalar"),
            (Self::Dot, &[a @ (1..), b @ (1..)]) => ([a - 1][..].into(), [b.saturating_sub(2)][..].into()),
            (Self::Axes(axes), &[a @ (1..), b @ (1..)]) => (
                distinct_axes("a_axes_summed", &axes.a_axes_summed, a)?,
                distinct_axes("b_axes_summed", &axes.b_axes_summed, b)?,
            ),
            (&Self::Count(count), &[a @ (1..), b @ (1..)]) => {
                ensure!(count <= a.min(b), "axes is {count}, but an operand has only {}", a.min(b));
                ((a - count..a).collect(), (0..count).collect())
            }
            // An array of rank 0 only scales the other.
            _ => Default::default(),
        };
        ensure!(
            left.len() == right.len(),
            "a has {} axes to sum over, but b has {}",
            left.len(),
            right.len()
        );
        let a: Axes<Label> = (0..ranks[0] as Label).collect();
        let mut b: Axes<Label> = (ranks[0] as Label..).take(ranks[1]).collect();
        left.iter().zip(&right).for_each(|(&left, &right)| b[right] = a[left]);
        let output = a.iter().chain(&b).copied().filter(|&label| !left.contains(&label.into())).collect();
        Ok(Subscripts { inputs: vec![a, b], output, broadcasts: LabelSet::default() })
    }
}

/// A vector stands for a row on the left and a column on the right.
fn matrices(left: usize, right: usize) -> Subscripts {
    let (rows, columns) = ((left > 1).then_some(b'i'), (right > 1).then_some(b'j'));
    let batch = |rank: usize| batch_labels(rank.saturating_sub(2));
    Subscripts {
        inputs: vec![
            batch(left).chain(rows).chain([b'k']).collect(),
            batch(right).chain([b'k']).chain(columns).collect(),
        ],
        output: batch(left.max(right)).chain(rows).chain(columns).collect(),
        broadcasts: batch(left.max(right)).collect::<Axes<_>>().iter().collect(),
    }
}

/// What is known of the length that each label stands for.
fn lengths(subscripts: &Subscripts, shapes: &[PartialShape]) -> Result<[Dim; LABELS]> {
    let mut lengths = [None; LABELS];
    let mut is_seen = [false; LABELS];
    for (input, (labels, shape)) in subscripts.inputs.iter().zip(shapes).enumerate() {
        for (axis, &label) in labels.iter().enumerate() {
            let (length, dim) = (&mut lengths[usize::from(label)], shape.dim(axis));
            let is_repeated = labels[..axis].iter().position(|&earlier| earlier == label);
            let broadcasts = subscripts.broadcasts.contains(label) && is_repeated.is_none();
            let known = is_repeated.map_or(*length, |earlier| shape.dim(earlier));
            match (known, dim) {
                _ if !std::mem::replace(&mut is_seen[usize::from(label)], true) => *length = dim,
                (_, Some(1)) if broadcasts => {}
                (Some(1), _) if broadcasts => *length = dim,
                (Some(known), Some(dim)) if known != dim => {
                    bail!(
                        "axis {axis} of operand {input} has length {dim}, but must match an axis of length {known}"
                    )
                }
                _ => *length = length.or(dim),
            }
        }
    }
    Ok(lengths)
}

impl Formula for Product {
    fn input_count(&self) -> Option<usize> {
        if let Self::Einsum(einsum) = self { Some(einsum.num_args as usize) } else { None }
    }

    fn output_name(&self, _: usize) -> Option<String> {
        matches!(self, Self::Matrices).then(|| "out".into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let inputs: Vec<PartialShape> = (0..shapes.input_count()).map(|input| shapes.input(input)).collect();
        let Some(ranks) = inputs.iter().map(PartialShape::rank).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let subscripts = self.subscripts(&ranks)?;
        let mut lengths = lengths(&subscripts, &inputs)?;
        shapes.set_output(
            0,
            subscripts.output.iter().map(|&label| lengths[usize::from(label)]).collect::<Axes<_>>(),
        )?;
        let output = shapes.output(0);
        subscripts
            .output
            .iter()
            .enumerate()
            .for_each(|(axis, &label)| lengths[usize::from(label)] = output.dim(axis));
        let certain =
            |&label: &Label| lengths[usize::from(label)].filter(|_| !subscripts.broadcasts.contains(label));
        let mut inputs = subscripts.inputs.iter().enumerate();
        inputs.try_for_each(|(input, labels)| {
            shapes.set_input(input, labels.iter().map(certain).collect::<Axes<_>>())
        })
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()?;
        if let Self::Einsum(_) = self { Ok(()) } else { types.require_float(0) }
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let ranks: Vec<usize> = inputs.iter().map(|&input| s.shape(input).rank()).collect();
        let subscripts = self.subscripts(&ranks)?;
        let shapes: Vec<PartialShape> = inputs.iter().map(|&input| (&s.shape(input)).into()).collect();
        let mut lowering =
            Lowering { s, lengths: lengths(&subscripts, &shapes)?.map(|length| length.unwrap_or(1)) };
        let operands =
            inputs.iter().zip(&subscripts.inputs).map(|(&input, labels)| lowering.operand(input, labels));
        let operands = heap::try_collect(operands)?;
        lowering.finish(operands, &subscripts.output).map(only)
    }
}

/// A value whose axes have different labels, and none the length 1.
struct Operand {
    value: Value,
    labels: Axes<Label>,
}

impl Operand {
    fn those(&self, condition: impl Fn(Label) -> bool) -> Axes<Label> {
        self.labels.iter().copied().filter(|&label| condition(label)).collect()
    }
}

struct Lowering<'a, 'b> {
    s: &'a mut Steps<'b>,
    lengths: [usize; LABELS],
}

impl Lowering<'_, '_> {
    fn size(&self, labels: &[Label]) -> usize {
        labels.iter().fold(1, |size, &label| size.saturating_mul(self.lengths[usize::from(label)]))
    }

    fn shaped(&mut self, value: Value, labels: &[Label]) -> Result<Value> {
        self.s.reshaped(value, labels.iter().map(|&label| self.lengths[usize::from(label)]))
    }

    /// Drops the axes of length 1, which is all that broadcasting needs, and takes the diagonal of repeated labels.
    fn operand(&mut self, input: Value, labels: &[Label]) -> Result<Operand> {
        let shape = self.s.shape(input);
        let mut labels: Axes<Label> =
            labels.iter().zip(&*shape).filter(|(_, dim)| **dim != 1).map(|(&label, _)| label).collect();
        let mut value = self.shaped(input, &labels)?;
        let repeat = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|at| Some((labels[..at].iter().position(|&label| label == labels[at])?, at)))
        };
        while let Some((first, second)) = repeat(&labels) {
            value = self.s.read(value, View::whole(&self.s.shape(value)).diagonal(first, second, 0))?;
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        Ok(Operand { value, labels })
    }

    /// Multiplies the operands two at a time, first those whose result is the smallest.
    fn finish(&mut self, mut operands: Vec<Operand>, output: &[Label]) -> Result<Value> {
        let needed_beyond = |operands: &[Operand], pair: [usize; 2]| -> LabelSet {
            let others = operands.iter().enumerate().filter(|(at, _)| !pair.contains(at));
            others.flat_map(|(_, other)| &other.labels).chain(output).collect()
        };
        let cost = |lowering: &Self, operands: &[Operand], [a, b]: [usize; 2]| {
            let (kept, left, right) = (needed_beyond(operands, [a, b]), &operands[a], &operands[b]);
            let added = right.those(|label| kept.contains(label) && !left.labels.contains(&label));
            lowering.size(&left.those(|label| kept.contains(label))).saturating_mul(lowering.size(&added))
        };
        let pairs = |count: usize| (0..count).flat_map(|b| (0..b).map(move |a| [a, b]));
        while let Some(pair) = pairs(operands.len()).min_by_key(|&pair| cost(self, &operands, pair)) {
            let (kept, right) = (needed_beyond(&operands, pair), operands.remove(pair[1]));
            operands[pair[0]] = self.multiply(&operands[pair[0]], &right, kept)?;
        }
        let result = self.sum(&operands[0], |label| output.contains(&label))?;
        let value = self.arrange(&result, output)?;
        self.shaped(value, output)
    }

    /// Sums over the labels that are not `kept`.
    fn sum(&mut self, operand: &Operand, kept: impl Fn(Label) -> bool) -> Result<Operand> {
        let axes: Axes<usize> =
            (0..operand.labels.len()).filter(|&axis| !kept(operand.labels[axis])).collect();
        let value =
            if axes.is_empty() { operand.value } else { self.s.summed(operand.value, &axes, false)? };
        Ok(Operand { value, labels: operand.those(kept) })
    }

    /// The operand with its axes in the order that their labels have in `order`.
    fn arrange(&mut self, operand: &Operand, order: &[Label]) -> Result<Value> {
        let axes = order.iter().filter_map(|label| operand.labels.iter().position(|own| own == label));
        self.s.permuted(operand.value, &axes.collect::<Axes<_>>())
    }

    fn multiply(&mut self, left: &Operand, right: &Operand, kept: LabelSet) -> Result<Operand> {
        let in_both = |label| left.labels.contains(&label) && right.labels.contains(&label);
        let left = self.sum(left, |label| kept.contains(label) || in_both(label))?;
        let right = self.sum(right, |label| kept.contains(label) || in_both(label))?;
        let batch = left.those(|label| in_both(label) && kept.contains(label));
        let summed = left.those(|label| in_both(label) && !kept.contains(label));
        let (rows, columns) = (left.those(|label| !in_both(label)), right.those(|label| !in_both(label)));
        let labels: Axes<Label> = [&batch[..], &rows, &columns].concat().into();

        // Matrix products are for floating point, and gain nothing on a batch of single sums.
        let has_matrices = batch.is_empty() || labels.len() > batch.len();
        if !(self.s.spec(left.value).dtype.is_float() && !summed.is_empty() && has_matrices) {
            let labels: Axes<Label> = labels.into_iter().chain(summed).collect();
            let factors = [self.aligned(&left, &labels)?, self.aligned(&right, &labels)?];
            let value = self.s.apply("_npi_multiply", &factors, &[])?;
            return self.sum(&Operand { value, labels }, |label| kept.contains(label));
        }
        let (a, transpose_a) = self.as_matrices(&left, [&batch, &rows, &summed])?;
        let (b, transpose_b) = self.as_matrices(&right, [&batch, &summed, &columns])?;
        let product = self.s.apply(
            "batch_dot",
            &[a, b],
            &[("transpose_a", &transpose_a), ("transpose_b", &transpose_b)],
        )?;
        Ok(Operand { value: self.shaped(product, &labels)?, labels })
    }

    /// The operand with an axis for each of `labels`, of length 1 where it lacks that label.
    fn aligned(&mut self, operand: &Operand, labels: &[Label]) -> Result<Value> {
        let value = self.arrange(operand, labels)?;
        let length = |label: &Label| {
            if operand.labels.contains(label) { self.lengths[usize::from(*label)] } else { 1 }
        };
        self.s.reshaped(value, labels.iter().map(length))
    }

    /// The operand as a batch of matrices, and whether they are transposed, which saves a copy if they already are.
    fn as_matrices(
        &mut self,
        operand: &Operand,
        [batch, rows, columns]: [&[Label]; 3],
    ) -> Result<(Value, bool)> {
        let is_laid_out = |groups: [&[Label]; 3]| operand.labels[..] == groups.concat();
        let is_transposed = !is_laid_out([batch, rows, columns]) && is_laid_out([batch, columns, rows]);
        let groups = if is_transposed { [batch, columns, rows] } else { [batch, rows, columns] };
        let (value, dims) = (self.arrange(operand, &groups.concat())?, groups.map(|group| self.size(group)));
        Ok((self.s.reshaped(value, dims)?, is_transposed))
    }
}
