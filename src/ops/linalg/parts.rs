//! Diagonals and triangles of square matrices.

use super::formulas::{per_matrix, with_last};
use super::{Matrices, layout, unary};
use crate::engine::elementwise::functions::{GREATER, GREATER_EQUAL, SELECT};
use crate::engine::elementwise::{Elements, Operand, evaluate, store};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    let diagonal = |name, summary, extracts| {
        Definition::new(name, summary, move |p: Diagonal| {
            Ok(Packing { part: Part::Diagonal, offset: p.offset, extracts })
        })
        .inputs(&["A"])
    };
    let triangle = |name, summary, extracts| {
        Definition::new(name, summary, move |p: Triangle| {
            let part = if p.offset < 0 || p.offset == 0 && p.lower { Part::Lower } else { Part::Upper };
            Ok(Packing { part, offset: p.offset, extracts })
        })
        .inputs(&["A"])
    };
    vec![
        diagonal("_linalg_extractdiag", "A diagonal of each matrix.", true).aliases(&["linalg_extractdiag"]),
        diagonal("_linalg_makediag", "Matrices with these diagonals.", false).aliases(&["linalg_makediag"]),
        triangle("_linalg_extracttrian", "A lower triangle by rows, or an upper one by columns.", true)
            .aliases(&["linalg_extracttrian"]),
        triangle("_linalg_maketrian", "Matrices with these triangles.", false).aliases(&["linalg_maketrian"]),
        unary("_linalg_sumlogdiag", "The sum of the logarithms on each diagonal.", SumLogDiagonal)
            .aliases(&["linalg_sumlogdiag"]),
    ]
}

parameters! {
    struct Diagonal {
        /// How far it is above the main diagonal, or below if negative.
        offset: i32 = 0,
    }
}

parameters! {
    struct Triangle {
        /// How far above the main diagonal an upper triangle starts, or if negative, how far below a lower one.
        offset: i32 = 0,
        /// Which triangle it is if `offset` is 0.
        lower: bool = true,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Diagonal,
    Lower,
    Upper,
}

/// Copies between a part of each matrix and a vector.
#[derive(Clone, Copy)]
struct Packing {
    part: Part,
    offset: i32,
    extracts: bool,
}

impl Packing {
    fn gap(self) -> usize {
        self.offset.unsigned_abs() as usize
    }

    /// The length of the vector, given the side of the matrix.
    fn packed(self, side: usize) -> Result<usize> {
        ensure!(
            self.gap() < side.max(1),
            "offset is {}, which is outside a matrix of side {side}",
            self.offset
        );
        let own = side - self.gap();
        Ok(if self.part == Part::Diagonal { own } else { own.saturating_mul(own + 1) / 2 })
    }

    fn side(self, packed: usize) -> Result<usize> {
        let own = if self.part == Part::Diagonal { packed } else { (2 * packed).isqrt() };
        ensure!(
            self.part == Part::Diagonal || own * (own + 1) / 2 == packed,
            "the last axis has {packed} elements, which don't fill a triangle"
        );
        Ok(own + self.gap())
    }

    /// Where the elements of the vector lie in a matrix. An upper triangle is read as the transpose of a lower one.
    fn positions(self, side: usize) -> impl Iterator<Item = usize> {
        let corner = self.gap() * if self.offset < 0 { side } else { 1 };
        let (down, across) = if self.part == Part::Upper { (1, side) } else { (side, 1) };
        (0..side - self.gap()).flat_map(move |row| {
            let first = if self.part == Part::Diagonal { row } else { 0 };
            (first..=row).map(move |column| corner + row * down + column * across)
        })
    }
}

impl Operator for Packing {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let input = shapes.input(0);
        if self.extracts {
            let Some(a) = Matrices::square(&input)? else { return Ok(()) };
            return shapes.set_output(0, a.with(&[a.rows.map(|side| self.packed(side)).transpose()?]));
        }
        let Some(dims) = input.dims() else { return Ok(()) };
        let Some((packed, batch)) = dims.split_last() else { bail!("A must have at least one axis") };
        let side = packed.map(|packed| self.side(packed)).transpose()?;
        shapes.set_output(0, batch.iter().copied().chain([side; 2]).collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.inputs[0], &mut call.outputs[0]);
        let [count, side, _] = layout(if self.extracts { input.shape } else { output.shape });
        let (size, source, target) = (input.dtype.size(), input.bytes(), output.bytes_mut());
        target.fill(0);
        let matrices = (0..count).take_while(|_| !source.is_empty());
        let positions =
            matrices.flat_map(|matrix| self.positions(side).map(move |at| matrix * side * side + at));
        for (packed, at) in positions.enumerate() {
            let (from, to) = if self.extracts { (at, packed) } else { (packed, at) };
            target[to * size..][..size].copy_from_slice(&source[from * size..][..size]);
        }
        Ok(())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let opposite = Self { extracts: !self.extracts, ..*self };
        let gradient = g.custom("_backward_linalg_part", opposite, &[g.head(0)], &[g.spec(g.input(0))])?[0];
        g.set(0, gradient)
    }
}

#[derive(Clone, Copy)]
struct SumLogDiagonal;

impl Operator for SumLogDiagonal {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Matrices::square(&shapes.input(0))?.map_or(Ok(()), |a| shapes.set_output(0, a.numbers(false)))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (a, [_, side, _]) = (Elements::from(call.inputs[0]), layout(call.inputs[0].shape));
        for (matrix, bytes) in call.outputs[0].bytes_mut().chunks_mut(a.dtype.size()).enumerate() {
            let sum: f64 = (0..side).map(|at| a.get((matrix * side + at) * side + at).ln()).sum();
            store(&[sum], a.dtype, bytes);
        }
        Ok(())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let diagonal = g.apply("_linalg_extractdiag", &[g.input(0)], &[])?;
        let head = per_matrix(g, g.head(0), g.input(0))?;
        let head = with_last(g, head, 2, &[1])?;
        let quotient = derive(g, [head, diagonal], |[head, x]| head / x)?;
        let gradient = g.apply("_linalg_makediag", &[quotient], &[])?;
        g.set(0, gradient)
    }
}

/// Keeps one half of each square matrix, and makes the rest zero.
#[derive(Clone, Copy)]
pub struct Half {
    pub lower: bool,
    pub has_diagonal: bool,
}

impl Half {
    pub fn emit(self, g: &mut Gradient, matrices: Value) -> Result<Value> {
        Ok(g.custom("_triangle", self, &[matrices], &[g.spec(matrices)])?[0])
    }

    /// It works on any device.
    pub fn keep(self, matrices: Tensor, output: &mut TensorMut) -> Result<()> {
        if output.size() == 0 {
            return Ok(());
        }
        let ([_, side, _], device) = (layout(output.shape), output.view().device());
        let buffer = |dims: &[usize]| {
            Buffer::new(Spec::new(Shape::new(dims.iter().copied())?, DType::Float32), device)
        };
        let (mut ramp, mut positions, mut mask) =
            (Scratch::<f32>::new(side)?, buffer(&[side])?, buffer(&[side; 2])?);
        ramp.iter_mut().enumerate().for_each(|(at, to)| *to = at as f32);
        positions.view_mut().copy_from_host(bytemuck::cast_slice(&ramp))?;
        let along = |trailing: bool| Operand::Array {
            tensor: positions.view(),
            trailing: trailing.into(),
            is_condition: false,
        };
        let comparison = if self.has_diagonal { &GREATER_EQUAL } else { &GREATER };
        evaluate(comparison, &[along(self.lower), along(!self.lower)], &mut mask.view_mut())?;
        evaluate(&SELECT, &[matrices.into(), Operand::Constant(0.0), mask.view().into()], output)
    }
}

impl Operator for Half {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.keep(call.inputs[0], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = self.emit(g, g.head(0))?;
        g.set(0, gradient)
    }
}
