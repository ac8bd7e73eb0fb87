//! Runs a function over broadcast operands on the CPU.
//!
//! A function has one loop for each of three types, over contiguous slices. An operand that is not such a slice,
//! because it is repeated, has another type or is being overwritten, is staged a block at a time on the stack.

use smallvec::SmallVec;

use super::{Elements, Function, Loop, MAX_OPERANDS, Staging, gpu, store};
use crate::array::{Tensor, TensorMut};
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::shape::{Axes, Shape};

/// The elements in a task. An array that is no larger stays on the calling thread.
const TASK: usize = 1 << 15;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Constant(f64),
    Array {
        tensor: Tensor<'a>,
        /// How many axes of the output come after the one that the tensor's last axis is matched with.
        trailing: usize,
        /// Whether it matters only if an element is zero.
        is_condition: bool,
    },
}

impl<'a> From<Tensor<'a>> for Operand<'a> {
    fn from(tensor: Tensor<'a>) -> Self {
        Self::Array { tensor, trailing: 0, is_condition: false }
    }
}

/// Sets `output` to `function` of the operands, which broadcast to its shape and are converted to its type.
/// It works on any device.
pub fn evaluate(function: &Function, operands: &[Operand], output: &mut TensorMut) -> Result<()> {
    evaluate_as(output.dtype, function, operands, output)
}

/// Likewise, but computes as for a result of `dtype`, and converts that to the output's type.
#[inline]
pub fn evaluate_as(
    dtype: DType,
    function: &Function,
    operands: &[Operand],
    output: &mut TensorMut,
) -> Result<()> {
    if output.size() == 0 {
        return Ok(());
    }
    if output.view().device().is_gpu() {
        return gpu::evaluate(dtype, function, operands, output);
    }
    match (dtype, function.integer) {
        (DType::Float32 | DType::Float16, _) => spread(function.single, operands, output),
        (DType::Float64, _) | (_, None) => spread(function.double, operands, output),
        (_, Some(integer)) => spread(integer, operands, output),
    }
    Ok(())
}

fn spread<T: Element>(formula: Loop<T>, operands: &[Operand], output: &mut TensorMut) {
    let dtype = output.dtype;
    if let Some(operands) = as_slices(operands, output) {
        return threads::for_each_chunk(output.data_mut(), TASK, |task, results| {
            formula(results, &operands.map(|operand| operand.get(task * TASK..).unwrap_or_default()));
        });
    }
    let mut readers = SmallVec::<[Reader; MAX_OPERANDS]>::new();
    operands.iter().for_each(|operand| readers.push(Reader::new(operand, output.shape)));
    threads::for_each_chunk(output.bytes_mut(), TASK * dtype.size(), |task, bytes| {
        run(formula, &readers, task * TASK, dtype, bytes);
    });
}

/// The operands, if none of them needs staging.
#[inline]
fn as_slices<'a, T: Element>(
    operands: &[Operand<'a>],
    output: &TensorMut,
) -> Option<[&'a [T]; MAX_OPERANDS]> {
    let (mut slices, size) = ([&[][..]; MAX_OPERANDS], output.size());
    for (slice, operand) in slices.iter_mut().zip(operands) {
        *slice = match *operand {
            Operand::Array { tensor, is_condition: false, .. } if !tensor.is_in_place() => {
                Elements::from(tensor).native().filter(|elements| elements.len() == size)?
            }
            _ => return None,
        };
    }
    (output.dtype == T::DTYPE).then_some(slices)
}

/// Computes the elements of the output from `start`, which `bytes` holds.
#[inline(never)]
fn run<T: Element>(formula: Loop<T>, readers: &[Reader], start: usize, dtype: DType, bytes: &mut [u8]) {
    let mut stages: [Stage; MAX_OPERANDS] = Default::default();
    let mut result = Staging::default();
    let capacity = Staging::capacity::<T>();
    for (block, bytes) in bytes.chunks_mut(capacity * dtype.size()).enumerate() {
        let len = bytes.len() / dtype.size();
        let mut operands: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        for ((operand, reader), stage) in operands.iter_mut().zip(readers).zip(&mut stages) {
            *operand = reader.read(start + block * capacity, len, bytes, stage);
        }
        if dtype == T::DTYPE {
            formula(bytemuck::cast_slice_mut(bytes), &operands);
        } else {
            formula(result.first(len), &operands);
            store::<T>(result.first(len), dtype, bytes);
        }
    }
}

/// Bounds on a chain, whose blocks should all fit in the first-level cache.
pub const MAX_LINKS: usize = 16;
pub const MAX_READERS: usize = 8;

/// One function of a chain, and where each of its operands comes from.
pub struct Link {
    pub function: &'static Function,
    pub sources: SmallVec<[LinkInput; MAX_OPERANDS]>,
}

pub enum LinkInput {
    Operand(usize),
    /// The result of the link before.
    Previous,
}

/// Sets a float32 or float64 `output` in host memory to the result of the last link.
pub fn evaluate_chain(links: &[Link], operands: &[Operand], output: &mut TensorMut) {
    let readers: SmallVec<[Reader; MAX_READERS]> =
        operands.iter().map(|operand| Reader::new(operand, output.shape)).collect();
    match output.dtype {
        DType::Float32 => spread_chain(links, |function| function.single, &readers, output.data_mut()),
        _ => spread_chain(links, |function| function.double, &readers, output.data_mut()),
    }
}

fn spread_chain<T: Element>(
    links: &[Link],
    formula: fn(&Function) -> Loop<T>,
    readers: &[Reader],
    output: &mut [T],
) {
    threads::for_each_chunk(output, TASK, |task, chunk| {
        let mut stages: [Stage; MAX_READERS] = Default::default();
        let [mut previous, mut next] = [&mut Staging::default(), &mut Staging::default()];
        for (block, results) in chunk.chunks_mut(Staging::capacity::<T>()).enumerate() {
            let (start, len) = (task * TASK + block * Staging::capacity::<T>(), results.len());
            let mut read: [&[T]; MAX_READERS] = [&[]; MAX_READERS];
            for ((operand, reader), stage) in read.iter_mut().zip(readers).zip(&mut stages) {
                *operand = reader.read(start, len, bytemuck::cast_slice(results), stage);
            }
            for (index, link) in links.iter().enumerate() {
                let mut operands: [&[T]; MAX_OPERANDS] = [previous.first(len); MAX_OPERANDS];
                for (operand, source) in operands.iter_mut().zip(&link.sources) {
                    if let LinkInput::Operand(at) = *source {
                        *operand = read[at];
                    }
                }
                let target = if index + 1 == links.len() { &mut *results } else { next.first(len) };
                formula(link.function)(target, &operands);
                std::mem::swap(&mut previous, &mut next);
            }
        }
    });
}

#[derive(Default)]
struct Stage {
    staging: Staging,
    /// The element that the staging is filled with, if it is. Blocks never grow, so it need not be filled again.
    repeats: Option<usize>,
}

/// Neighbouring axes of the output along all of which an operand either advances or repeats.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    /// Zero if the operand repeats.
    stride: usize,
}

enum Reader<'a> {
    Constant(f64),
    /// The operand is the output's old contents.
    InPlace {
        dtype: DType,
        is_condition: bool,
    },
    /// `runs` starts with the innermost.
    Array {
        elements: Elements<'a>,
        runs: Axes<Run>,
        is_condition: bool,
    },
}

impl<'a> Reader<'a> {
    fn new(operand: &Operand<'a>, output: &Shape) -> Self {
        match *operand {
            Operand::Constant(value) => Self::Constant(value),
            Operand::Array { tensor, is_condition, .. } if tensor.is_in_place() => {
                Self::InPlace { dtype: tensor.dtype, is_condition }
            }
            Operand::Array { tensor, trailing, is_condition } => Self::Array {
                elements: tensor.into(),
                runs: runs(tensor.shape, trailing, output),
                is_condition,
            },
        }
    }

    /// What the operand has for the `len` elements of the output from `start`, whose bytes are `old`.
    #[inline]
    fn read<'s, T: Element>(&'s self, start: usize, len: usize, old: &[u8], stage: &'s mut Stage) -> &'s [T] {
        let Stage { staging, repeats } = stage;
        match *self {
            Self::Constant(value) if repeats.replace(0).is_none() => {
                staging.first(len).fill(T::from_f64(value))
            }
            Self::Constant(_) => {}
            Self::InPlace { dtype, is_condition } => {
                load(Elements { dtype, bytes: old }, is_condition, 0, staging.first::<T>(len));
            }
            Self::Array { elements, ref runs, is_condition } => {
                let (offset, left) = locate(runs, start);
                if left < len {
                    *repeats = None;
                    gather(elements, is_condition, runs, start, staging.first::<T>(len));
                } else if runs[0].stride == 0 {
                    if repeats.replace(offset) != Some(offset) {
                        repeat(elements, is_condition, offset, staging.first::<T>(len));
                    }
                } else if is_condition {
                    elements.load_truth(offset, staging.first::<T>(len));
                } else {
                    return elements.block(offset, len, staging);
                }
            }
        }
        staging.first(len)
    }
}

fn runs(operand: &Shape, trailing: usize, output: &Shape) -> Axes<Run> {
    if operand.size() == output.size() {
        return Axes::from_slice(&[Run { len: output.size(), stride: 1 }]);
    }
    let ones = std::iter::repeat(&1);
    let dims = ones.clone().take(trailing).chain(operand.iter().rev()).chain(ones);
    let (mut runs, mut stride) = (Axes::<Run>::new(), 1);
    for (&len, &dim) in output.iter().rev().zip(dims).filter(|(len, _)| **len > 1) {
        match runs.last_mut() {
            Some(last) if (last.stride == 0) == (dim == 1) => last.len *= len,
            _ => runs.push(Run { len, stride: if dim == 1 { 0 } else { stride } }),
        }
        stride *= dim;
    }
    runs
}

/// The operand's element for one of the output, and how much of the innermost run is left from there.
#[inline]
fn locate(runs: &[Run], position: usize) -> (usize, usize) {
    if let [only] = runs {
        return (position * only.stride, only.len - position);
    }
    let step = |(offset, rest), run: &Run| (offset + rest % run.len * run.stride, rest / run.len);
    (runs.iter().fold((0, position), step).0, runs[0].len - position % runs[0].len)
}

/// Stages a block that spans several innermost runs.
#[inline(never)]
fn gather<T: Element>(elements: Elements, is_condition: bool, runs: &[Run], start: usize, target: &mut [T]) {
    let (inner, outer) = (runs[0], runs[1]);
    let (mut position, mut rest) = (start, target);
    // Short runs are common, so the division is done once for each pass along the second run.
    while !rest.is_empty() {
        let (offset, left) = locate(runs, position);
        let later = (outer.len - 1 - position / inner.len % outer.len) * inner.len;
        let pass;
        (pass, rest) = rest.split_at_mut(rest.len().min(left + later));
        position += pass.len();
        let (first, others) = pass.split_at_mut(left.min(pass.len()));
        // The two runs are of different kinds: one repeats, and the other has adjacent elements.
        if inner.stride == 0 {
            repeat(elements, is_condition, offset, first);
            let count = others.len().div_ceil(inner.len);
            load(elements, is_condition, offset + 1, &mut others[..count]);
            match inner.len {
                2 => repeat_each(others, 2),
                3 => repeat_each(others, 3),
                4 => repeat_each(others, 4),
                len => vectorize(
                    #[inline(always)]
                    move || repeat_each(others, len),
                ),
            }
        } else {
            load(elements, is_condition, offset, first);
            let mut done = inner.len.min(others.len());
            load(elements, is_condition, offset + left - inner.len, &mut others[..done]);
            while done < others.len() {
                let len = done.min(others.len() - done);
                others.copy_within(..len, done);
                done += len;
            }
        }
    }
}

/// Fills each chunk of `len` with one of the values that `target` starts with.
#[inline(always)]
fn repeat_each<T: Copy>(target: &mut [T], len: usize) {
    let whole = target.len() / len;
    if whole * len < target.len() {
        let value = target[whole];
        target[whole * len..].fill(value);
    }
    for index in (0..whole).rev() {
        let value = target[index];
        target[index * len..][..len].fill(value);
    }
}

#[inline]
fn load<T: Element>(elements: Elements, is_condition: bool, start: usize, target: &mut [T]) {
    if is_condition { elements.load_truth(start, target) } else { elements.load(start, target) }
}

#[inline]
fn repeat<T: Element>(elements: Elements, is_condition: bool, at: usize, target: &mut [T]) {
    let mut value = [T::ZERO];
    load(elements, is_condition, at, &mut value);
    vectorize(
        #[inline(always)]
        move || target.fill(value[0]),
    );
}
