//! faer's dense factorisations behind plain functions, so that its generic code is compiled once.
//!
//! Matrices are row-major slices of float64, and may be empty. Everything runs on the calling thread, in the
//! workspace that [`Method::workspace`] sizes. Without its `std` feature faer has no locks and no thread-locals,
//! and with the products of the crate beside this one it allocates nothing.

use std::fmt;
use std::mem::MaybeUninit;

use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::linalg::temp_mat_scratch;
use faer::linalg::{cholesky::llt, householder, lu::partial_pivoting as lu, qr::no_pivoting as qr};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, MatRef, Par::Seq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Singular,
    NotPositiveDefinite,
    NotFinite,
    NoConvergence,
    ComplexEigenvalues,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Singular => "is singular",
            Self::NotPositiveDefinite => "is not positive definite",
            Self::NotFinite => "has an infinite or NaN element",
            Self::NoConvergence => "does not let the iteration converge",
            Self::ComplexEigenvalues => "has complex eigenvalues, which no element type can hold",
        })
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// The functions that need a workspace.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// [`eliminate`] and [`pivots`].
    Lu,
    Cholesky,
    Lq,
    Svd,
    SymmetricEigen,
    Eigen,
}

impl Method {
    /// The bytes of workspace for a matrix that is in memory.
    pub fn workspace(self, rows: usize, columns: usize) -> usize {
        if rows == 0 || columns == 0 {
            return 0;
        }
        let (vectors, thin) = (ComputeEigenvectors::Yes, ComputeSvdVectors::Thin);
        let own =
            match self {
                Self::Lu => StackReq::new::<usize>(2 * rows)
                    .and(lu::factor::lu_in_place_scratch::<usize, f64>(rows, rows, Seq, Default::default())),
                Self::Cholesky => {
                    llt::factor::cholesky_in_place_scratch::<f64>(rows, Seq, Default::default())
                }
                Self::Lq => {
                    let block = qr::factor::recommended_block_size::<f64>(columns, rows);
                    StackReq::all_of(&[
                        temp_mat_scratch::<f64>(block, rows),
                        qr::factor::qr_in_place_scratch::<f64>(columns, rows, block, Seq, Default::default()),
                        householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>(
                            columns, block, rows,
                        ),
                    ])
                }
                Self::Svd => svd::svd_scratch::<f64>(rows, columns, thin, thin, Seq, Default::default()),
                Self::SymmetricEigen => {
                    evd::self_adjoint_evd_scratch::<f64>(rows, vectors, Seq, Default::default())
                }
                Self::Eigen => StackReq::new::<f64>(rows).and(evd::evd_scratch::<f64>(
                    rows,
                    vectors,
                    vectors,
                    Seq,
                    Default::default(),
                )),
            };
        StackReq::new::<f64>(rows * columns).and(own).unaligned_bytes_required() + 256
    }
}

fn stack(workspace: &mut [u8]) -> &mut MemStack {
    // SAFETY: the two types have one layout, and faer stores only numbers, so the bytes stay initialised.
    MemStack::new(unsafe { &mut *(std::ptr::from_mut(workspace) as *mut [MaybeUninit<u8>]) })
}

/// Takes `len` elements off the front of a workspace.
fn take<'a, T: bytemuck::Pod>(workspace: &mut &'a mut [u8], len: usize) -> &'a mut [T] {
    let bytes = workspace.split_off_mut(..len * size_of::<T>()).expect("the workspace is too small");
    bytemuck::cast_slice_mut(bytes)
}

/// A column-major copy in the workspace, which is the layout that faer is fastest on.
fn copy<'a>(
    workspace: &mut &'a mut [u8],
    (rows, columns): (usize, usize),
    element: impl Fn(usize, usize) -> f64,
) -> MatMut<'a, f64> {
    let data = take(workspace, rows * columns);
    for (column, data) in data.chunks_mut(rows).enumerate() {
        data.iter_mut().enumerate().for_each(|(row, to)| *to = element(row, column));
    }
    MatMut::from_column_major_slice_mut(data, rows, columns)
}

/// Divides by the largest magnitude, and returns it, so that an iteration can neither overflow nor meet a NaN.
fn normalize(mut matrix: MatMut<f64>) -> Outcome<f64> {
    if !matrix.rb().is_all_finite() {
        return Err(Failure::NotFinite);
    }
    // A power of two divides without rounding.
    let scale = f64::from_bits(matrix.rb().norm_max().to_bits() >> 52 << 52).max(f64::MIN_POSITIVE);
    matrix.rb_mut().col_iter_mut().for_each(|column| column.iter_mut().for_each(|x| *x /= scale));
    Ok(scale)
}

fn keep_lower(source: MatRef<f64>, target: &mut [f64]) {
    for (row, target) in target.chunks_mut(source.nrows()).enumerate() {
        for (column, to) in target.iter_mut().enumerate() {
            *to = if column <= row { source[(row, column)] } else { 0.0 };
        }
    }
}

struct Lu<'a> {
    /// Column-major.
    factors: &'a [f64],
    /// The row of the matrix that each row of the factors came from.
    origins: &'a [usize],
    swaps: usize,
}

fn lu<'a>(a: &[f64], n: usize, mut workspace: &'a mut [u8]) -> Outcome<Lu<'a>> {
    let factors = take::<f64>(&mut workspace, n * n);
    let matrix = copy(&mut bytemuck::cast_slice_mut(factors), (n, n), |row, column| a[row * n + column]);
    let (origins, places) = take::<usize>(&mut workspace, 2 * n).split_at_mut(n);
    let (info, _) =
        lu::factor::lu_in_place(matrix, origins, places, Seq, stack(workspace), Default::default());
    if factors.iter().step_by(n + 1).any(|&pivot| pivot == 0.0) {
        return Err(Failure::Singular);
    }
    Ok(Lu { factors, origins, swaps: info.transposition_count })
}

/// Gives `visit` the numbers whose product is the determinant.
pub fn pivots(a: &[f64], n: usize, workspace: &mut [u8], visit: &mut dyn FnMut(f64)) {
    match (n > 0).then(|| lu(a, n, workspace)) {
        Some(Ok(Lu { factors, swaps, .. })) => {
            visit(if swaps.is_multiple_of(2) { 1.0 } else { -1.0 });
            factors.iter().step_by(n + 1).for_each(|&pivot| visit(pivot));
        }
        Some(Err(_)) => visit(0.0),
        None => {}
    }
}

/// Begins to solve `a x = b`, or without `b` to invert `a`, which is not empty. It returns a column-major matrix, and
/// leaves in `x` what is still to be divided by its lower triangle, with ones on the diagonal, and then by its upper.
pub fn eliminate<'a>(
    a: &[f64],
    n: usize,
    b: Option<&[f64]>,
    x: &mut [f64],
    workspace: &'a mut [u8],
) -> Outcome<&'a [f64]> {
    let (Lu { factors, origins, .. }, width) = (lu(a, n, workspace)?, x.len() / n);
    for (row, &origin) in x.chunks_mut(width).zip(origins) {
        if let Some(b) = b {
            row.copy_from_slice(&b[origin * width..][..width]);
        } else {
            row.fill(0.0);
            row[origin] = 1.0;
        }
    }
    Ok(factors)
}

/// `a = l l'`, from the lower half of `a`.
pub fn cholesky(a: &[f64], n: usize, l: &mut [f64], mut workspace: &mut [u8]) -> Outcome {
    if n == 0 {
        return Ok(());
    }
    let mut factor = copy(&mut workspace, (n, n), |row, column| a[row.max(column) * n + row.min(column)]);
    let stack = stack(workspace);
    llt::factor::cholesky_in_place(factor.rb_mut(), Default::default(), Seq, stack, Default::default())
        .map_err(|_| Failure::NotPositiveDefinite)?;
    keep_lower(factor.rb(), l);
    Ok(())
}

/// `a = l q`, for a matrix with no more rows than columns. The rows of `q` are orthonormal.
pub fn lq(
    a: &[f64],
    [rows, columns]: [usize; 2],
    l: &mut [f64],
    q: &mut [f64],
    mut workspace: &mut [u8],
) -> Outcome {
    if a.is_empty() {
        return Ok(());
    }
    let mut factors = copy(&mut workspace, (columns, rows), |column, row| a[row * columns + column]);
    let scale = normalize(factors.rb_mut())?;
    let block = qr::factor::recommended_block_size::<f64>(columns, rows);
    let mut coefficients = copy(&mut workspace, (block, rows), |_, _| 0.0);
    let stack = stack(workspace);
    qr::factor::qr_in_place(factors.rb_mut(), coefficients.rb_mut(), Seq, stack, Default::default());
    keep_lower(factors.rb().transpose(), l);
    l.iter_mut().for_each(|x| *x *= scale);
    q.fill(0.0);
    q.iter_mut().step_by(columns + 1).for_each(|x| *x = 1.0);
    let q = MatMut::from_column_major_slice_mut(q, columns, rows);
    householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
        factors.rb(),
        coefficients.rb(),
        Conj::No,
        q,
        Seq,
        stack,
    );
    Ok(())
}

/// Room for vectors of `len` elements, one to a row.
fn as_columns(vectors: &mut [f64], len: usize) -> MatMut<'_, f64> {
    MatMut::from_column_major_slice_mut(vectors, len, vectors.len() / len)
}

/// The singular values in falling order, and as many left and right vectors, one to a row.
pub fn svd(
    a: &[f64],
    [rows, columns]: [usize; 2],
    values: &mut [f64],
    vectors: Option<[&mut [f64]; 2]>,
    mut workspace: &mut [u8],
) -> Outcome {
    if a.is_empty() {
        return Ok(());
    }
    let mut a = copy(&mut workspace, (rows, columns), |row, column| a[row * columns + column]);
    let scale = normalize(a.rb_mut())?;
    let (left, right) =
        vectors.map(|[left, right]| (as_columns(left, rows), as_columns(right, columns))).unzip();
    svd::svd(a.rb(), DiagMut::from_slice_mut(values), left, right, Seq, stack(workspace), Default::default())
        .map_err(|_| Failure::NoConvergence)?;
    values.iter_mut().for_each(|x| *x *= scale);
    Ok(())
}

/// The eigenvalues in rising order, and their vectors, one to a row. Only one half of `a` is read.
pub fn symmetric_eigen(
    a: &[f64],
    lower: bool,
    values: &mut [f64],
    vectors: Option<&mut [f64]>,
    mut workspace: &mut [u8],
) -> Outcome {
    let n = values.len();
    if n == 0 {
        return Ok(());
    }
    let element = |row, column| a[if (row >= column) == lower { row * n + column } else { column * n + row }];
    let mut a = copy(&mut workspace, (n, n), element);
    let scale = normalize(a.rb_mut())?;
    let (diagonal, vectors) =
        (DiagMut::from_slice_mut(values), vectors.map(|vectors| as_columns(vectors, n)));
    evd::self_adjoint_evd(a.rb(), diagonal, vectors, Seq, stack(workspace), Default::default())
        .map_err(|_| Failure::NoConvergence)?;
    values.iter_mut().for_each(|x| *x *= scale);
    Ok(())
}

/// The eigenvalues, which must be real, and their right vectors of length 1, one to a row.
pub fn eigen(
    a: &[f64],
    values: &mut [f64],
    mut vectors: Option<&mut [f64]>,
    mut workspace: &mut [u8],
) -> Outcome {
    let n = values.len();
    if n == 0 {
        return Ok(());
    }
    let mut a = copy(&mut workspace, (n, n), |row, column| a[row * n + column]);
    let (scale, imaginary) = (normalize(a.rb_mut())?, take::<f64>(&mut workspace, n));
    evd::evd_real(
        a.rb(),
        DiagMut::from_slice_mut(values),
        DiagMut::from_slice_mut(imaginary),
        None,
        vectors.as_deref_mut().map(|vectors| as_columns(vectors, n)),
        Seq,
        stack(workspace),
        Default::default(),
    )
    .map_err(|_| Failure::NoConvergence)?;
    // Rounding can turn a repeated real eigenvalue into a pair that is barely complex.
    if imaginary.iter().any(|part| part.abs() > 16.0 * n as f64 * f64::EPSILON) {
        return Err(Failure::ComplexEigenvalues);
    }
    values.iter_mut().for_each(|x| *x *= scale);
    for vector in vectors.into_iter().flat_map(|vectors| vectors.chunks_mut(n)) {
        let length = length(vector);
        vector.iter_mut().for_each(|x| *x /= length);
    }
    Ok(())
}

/// The Euclidean length, even where the sum of the squares would overflow.
pub fn length(vector: &[f64]) -> f64 {
    faer::ColRef::from_slice(vector).norm_l2()
}

/// Sets `sum` to `left' right`, where each has `count` rows, which is not 0.
pub fn sum_outer_products(left: &[f64], right: &[f64], count: usize, sum: &mut [f64]) {
    let [left, right] =
        [left, right].map(|rows| MatRef::from_row_major_slice(rows, count, rows.len() / count));
    let sum = MatMut::from_row_major_slice_mut(sum, left.ncols(), right.ncols());
    faer::linalg::matmul::matmul(sum, faer::Accum::Replace, left.transpose(), right, 1.0, Seq);
}
