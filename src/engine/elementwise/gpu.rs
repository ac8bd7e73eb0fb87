//! Runs a function over broadcast operands on a GPU, with kernels/elementwise.cu.

use bytemuck::{Pod, Zeroable};

use super::{Function, MAX_OPERANDS, Operand};
use crate::cuda::{Grid, Kernel};
use crate::engine::prelude::*;
use crate::shape::MAX_RANK;

/// Elements on a GPU whose type a kernel learns at run time: `Elements` in kernels/elements.cuh.
/// The default stands for no array.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct GpuElements {
    address: usize,
    dtype: i32,
    is_condition: i32,
}

impl GpuElements {
    /// The elements from `start`.
    pub fn at(tensor: Tensor, start: usize) -> Self {
        let address = tensor.address() + start * tensor.dtype.size();
        Self { address, dtype: tensor.dtype.code(), is_condition: 0 }
    }

    pub fn is_float(self) -> bool {
        DType::from_code(self.dtype).is_ok_and(DType::is_float)
    }
}

impl From<Tensor<'_>> for GpuElements {
    fn from(tensor: Tensor) -> Self {
        Self::at(tensor, 0)
    }
}

impl From<&TensorMut<'_>> for GpuElements {
    fn from(tensor: &TensorMut) -> Self {
        tensor.view().into()
    }
}

/// The number that stands for a name in a kernel's switch: `code` in kernels/elements.cuh.
pub fn launch_code(name: &str) -> u32 {
    name.bytes().fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}

/// The type that a kernel computes elements of `dtype` in.
pub fn arithmetic(dtype: DType) -> DType {
    match dtype {
        DType::Float16 | DType::Float32 => DType::Float32,
        DType::Float64 => DType::Float64,
        _ => DType::Int64,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GpuOperand {
    elements: GpuElements,
    /// The bits of a value of the type that is computed in.
    constant: u64,
    /// A bit for each of `Job::lengths` along which the operand advances.
    advances: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    operands: [GpuOperand; MAX_OPERANDS],
    output: GpuElements,
    quads: usize,
    function: u32,
    rank: u32,
    /// The output's axes from the innermost. Neighbours that every operand treats alike are merged.
    lengths: [usize; MAX_RANK],
}

impl Job {
    fn lay_out(&mut self, operands: &[Operand], output: &Shape) {
        let mut previous = None;
        for (back, &length) in output.iter().rev().enumerate().filter(|(_, length)| **length > 1) {
            let advancing: [bool; MAX_OPERANDS] = std::array::from_fn(|at| match operands.get(at) {
                Some(&Operand::Array { tensor, trailing, .. }) => {
                    let own = back.checked_sub(trailing).and_then(|own| tensor.shape.iter().nth_back(own));
                    tensor.size() == output.size() || own.is_some_and(|&own| own > 1)
                }
                _ => false,
            });
            if previous.replace(advancing) != Some(advancing) {
                for (source, advances) in self.operands.iter_mut().zip(advancing) {
                    source.advances |= u64::from(advances) << self.rank;
                }
                self.rank += 1;
            }
            self.lengths[self.rank as usize - 1] *= length;
        }
        self.quads = output.size() / self.lengths[0] * self.lengths[0].div_ceil(Grid::QUAD);
    }
}

/// The output must not be empty.
pub fn evaluate(dtype: DType, function: &Function, operands: &[Operand], output: &TensorMut) -> Result<()> {
    let computed = match arithmetic(dtype) {
        DType::Int64 if function.integer.is_none() => DType::Float64,
        computed => computed,
    };
    let function = launch_code(function.name);
    let mut job = Job { output: output.into(), function, lengths: [1; MAX_RANK], ..Job::zeroed() };
    for (source, operand) in job.operands.iter_mut().zip(operands) {
        match (*operand, computed) {
            (Operand::Constant(value), DType::Float32) => source.constant = (value as f32).to_bits().into(),
            (Operand::Constant(value), DType::Float64) => source.constant = value.to_bits(),
            (Operand::Constant(value), _) => source.constant = (value as i64).cast_unsigned(),
            (Operand::Array { tensor, is_condition, .. }, _) => {
                source.elements = GpuElements { is_condition: is_condition.into(), ..tensor.into() };
            }
        }
    }
    job.lay_out(operands, output.shape);
    let kernel = Kernel::new("elementwise", "map").of(computed);
    kernel.launch(output.view().device().id, Grid::elements(job.quads), &[&job])
}

/// Writes `output` only in the last launch, so it may be any of the inputs.
pub fn add(inputs: &[Tensor], output: &TensorMut) -> Result<()> {
    /// The arrays that a launch takes, the first of which may be the sum so far.
    const TERMS: usize = 16;
    let (device, computed, size) = (output.view().device(), arithmetic(output.dtype), output.size());
    let spec = Spec::new(output.shape.clone(), computed);
    let partial = (inputs.len() >= TERMS).then(|| Buffer::new(spec, device)).transpose()?;
    let partial = partial.as_ref().map_or(output.into(), |partial| GpuElements::from(partial.view()));
    let launches = inputs.len().div_ceil(TERMS - 1);
    for (launch, inputs) in inputs.chunks(TERMS - 1).enumerate() {
        let (mut terms, carried) = ([partial; TERMS], usize::from(launch > 0));
        terms[carried..].iter_mut().zip(inputs).for_each(|(term, &input)| *term = input.into());
        let count = (carried + inputs.len()) as i32;
        let target = if launch + 1 == launches { output.into() } else { partial };
        let kernel = Kernel::new("elementwise", "add").of(computed);
        kernel.launch(device.id, Grid::quads(size), &[&terms, &count, &target, &size])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    /// The types and the name of each row, from the words before its first parenthesis or comma. Whether a
    /// function of floats vectorises is up to each device.
    fn rows(text: &str) -> Vec<(&str, &str)> {
        let rows = text.lines().filter(|line| line.starts_with(' ')).filter_map(|line| {
            let mut words = line.split([' ', '(', ',']).filter(|word| !word.is_empty());
            let types = match &*words.next()?.to_lowercase() {
                "exact" => "all",
                "whole" => "integers",
                "vector" | "fused" | "scalar" => "floats",
                _ => return None,
            };
            Some((types, words.next()?))
        });
        rows.filter(|(_, name)| name.starts_with(|first: char| first.is_ascii_uppercase())).collect()
    }

    #[test]
    fn every_function_has_its_line_in_the_kernel() {
        let functions = rows(include_str!("functions.rs"));
        assert!(functions.len() > 70);
        assert_eq!(functions, rows(include_str!("../../../kernels/elementwise.cu")));
    }
}
