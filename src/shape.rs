//! Shapes of arrays, and the partly known shapes that inference refines.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Error, Result};

/// The most axes that an array may have.
pub const MAX_RANK: usize = 32;

/// The most elements that an array may have, so that its size in bytes fits an `i64` for any type.
const MAX_ELEMENTS: usize = 1 << 59;

/// A list with an entry per axis, kept inline for common ranks.
pub type Axes<T> = SmallVec<[T; 5]>;

/// The dimensions of an array. The product of any of them is known not to overflow.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(Axes<usize>);

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        // A copy of a fixed size needs no call.
        let mut dims = [0; _];
        if self.0.len() > dims.len() {
            return Self(Axes::from_slice(&self.0));
        }
        dims.iter_mut().enumerate().for_each(|(axis, dim)| *dim = self.0.get(axis).copied().unwrap_or(0));
        Self(Axes::from_buf_and_len(dims, self.0.len()))
    }
}

impl Shape {
    pub fn new(dims: impl IntoIterator<Item = usize>) -> Result<Self> {
        let dims: Axes<usize> = dims.into_iter().take(MAX_RANK + 1).collect();
        check_extent(dims.iter().copied(), Tupled(&dims))?;
        Ok(Self(dims))
    }

    /// From dimensions that a caller or a file gave, which may be negative.
    pub fn from_signed(dims: impl IntoIterator<Item = i64>) -> Result<Self> {
        let dims: Axes<i64> = dims.into_iter().take(MAX_RANK + 1).collect();
        ensure!(dims.iter().all(|&dim| dim >= 0), "shape {} has a negative dimension", Tupled(&dims));
        Self::new(dims.iter().map(|&dim| dim as usize))
    }

    /// The shape `(0,)`.
    pub fn empty() -> Self {
        Self(Axes::from_slice(&[0]))
    }

    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.0.iter().product()
    }

    /// The number of elements before `axis`, along it, and after it.
    pub fn around(&self, axis: usize) -> (usize, usize, usize) {
        (self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product())
    }

    /// The distance in elements between neighbours along each axis, in row-major order.
    pub fn strides(&self) -> Axes<usize> {
        (0..self.rank()).map(|axis| self[axis + 1..].iter().product()).collect()
    }
}

impl Deref for Shape {
    type Target = [usize];
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Tupled(self).fmt(f)
    }
}

/// Zeros are left out of the product, so that the size of every slice of the shape is safe too.
fn check_extent(dims: impl ExactSizeIterator<Item = usize>, shown: impl fmt::Display) -> Result<()> {
    ensure!(dims.len() <= MAX_RANK, "a shape may have at most {MAX_RANK} axes");
    let size = dims.fold(1usize, |size, dim| size.saturating_mul(dim.max(1)));
    ensure!(size <= MAX_ELEMENTS, "shape {shown} is too large: an array may have at most 2^59 elements");
    Ok(())
}

/// Resolves an axis that may count from the end.
pub fn resolve_axis(axis: impl Into<i64>, rank: usize) -> Result<usize> {
    let axis = axis.into();
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    match usize::try_from(resolved) {
        Ok(resolved) if resolved < rank => Ok(resolved),
        _ => Err(Error::invalid(format!("axis {axis} is out of range for an array with {rank} axes"))),
    }
}

/// Prints a list as Python prints a tuple, less the spaces: `()`, `(3,)`, `(3,4)`.
pub struct Tupled<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tupled<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(")?;
        for (index, item) in self.0.iter().enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
        }
        f.write_str(if self.0.len() == 1 { ",)" } else { ")" })
    }
}

/// The shape and element type of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    pub fn new(shape: Shape, dtype: DType) -> Self {
        Self { shape, dtype }
    }

    pub fn bytes(&self) -> usize {
        self.shape.size() * self.dtype.size()
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, self.shape)
    }
}

/// A dimension that may be unknown.
pub type Dim = Option<usize>;

/// A shape whose rank, or some of whose dimensions, may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartialShape(Option<Axes<Dim>>);

impl PartialShape {
    pub const UNKNOWN: Self = Self(None);

    /// Reads MXNet's notation: -1 is unknown, and outside numpy mode so are 0 and the empty shape.
    pub fn decode(dims: impl IntoIterator<Item = i64>, numpy: bool) -> Result<Self> {
        let dims: Axes<i64> = dims.into_iter().take(MAX_RANK + 1).collect();
        ensure!(dims.iter().all(|&dim| dim >= -1), "shape {} has a negative dimension", Tupled(&dims));
        if dims.is_empty() && !numpy {
            return Ok(Self::UNKNOWN);
        }
        let shape: Self =
            dims.iter().map(|&dim| usize::try_from(dim).ok().filter(|&dim| numpy || dim > 0)).collect();
        shape.check()?;
        Ok(shape)
    }

    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.as_deref()
    }

    /// The dimension along `axis`, if the shape has that axis and it is known.
    pub fn dim(&self, axis: usize) -> Dim {
        *self.dims()?.get(axis)?
    }

    /// The number of elements, if all dimensions are known.
    pub fn size(&self) -> Dim {
        product(self.dims()?)
    }

    pub fn is_known(&self) -> bool {
        self.dims().is_some_and(|dims| dims.iter().all(Option::is_some))
    }

    /// The shape, if all of it is known and within the limits.
    pub fn known(&self) -> Option<Shape> {
        self.is_known().then(|| Shape::new(self.dims()?.iter().flatten().copied()).ok())?
    }

    /// Fails if the known dimensions already exceed the limits on rank and size.
    pub fn check(&self) -> Result<()> {
        check_extent(self.dims().unwrap_or(&[]).iter().map(|dim| dim.unwrap_or(1)), self)
    }

    /// Adds what `other` knows. Returns false, changing nothing, if the two conflict.
    #[must_use]
    pub fn merge(&mut self, other: Self) -> bool {
        let Some(theirs) = other.0 else { return true };
        let Some(ours) = &mut self.0 else {
            self.0 = Some(theirs);
            return true;
        };
        let agree = ours.len() == theirs.len()
            && ours.iter().zip(&theirs).all(|(a, b)| a.is_none() || b.is_none() || a == b);
        if agree {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = ours.or(theirs));
        }
        agree
    }
}

/// The product of dimensions, if all are known. It saturates, so that the size check catches it.
pub fn product(dims: &[Dim]) -> Dim {
    dims.iter().try_fold(1usize, |size, &dim| Some(size.saturating_mul(dim?)))
}

impl FromIterator<Dim> for PartialShape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Self {
        Self(Some(dims.into_iter().collect()))
    }
}

impl<const RANK: usize> From<[Dim; RANK]> for PartialShape {
    fn from(dims: [Dim; RANK]) -> Self {
        dims.into_iter().collect()
    }
}

impl From<&[Dim]> for PartialShape {
    fn from(dims: &[Dim]) -> Self {
        Self(Some(Axes::from_slice(dims)))
    }
}

impl From<Axes<Dim>> for PartialShape {
    fn from(dims: Axes<Dim>) -> Self {
        Self(Some(dims))
    }
}

impl From<&Shape> for PartialShape {
    fn from(shape: &Shape) -> Self {
        shape.iter().copied().map(Some).collect()
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("unknown") };
        let shown: Vec<String> =
            dims.iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
        Tupled(&shown).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_that_would_wrap_are_refused() {
        assert!(Shape::new([65536; 4]).is_err());
        assert!(Shape::new([0, 1 << 40, 1 << 40]).is_err());
        assert!(Shape::new([1; MAX_RANK + 1]).is_err());
        assert_eq!(Shape::new([1 << 20, 1 << 20]).unwrap().size(), 1 << 40);
    }

    #[test]
    fn zero_is_unknown_only_outside_numpy_mode() {
        assert_eq!(PartialShape::decode([0, 3], false).unwrap(), [None, Some(3)].into());
        assert_eq!(PartialShape::decode([0, -1], true).unwrap(), [Some(0), None].into());
        assert_eq!(PartialShape::decode([], false).unwrap(), PartialShape::UNKNOWN);
        assert_eq!(PartialShape::decode([], true).unwrap().rank(), Some(0));
    }

    #[test]
    fn merging_fills_gaps_and_leaves_conflicts_alone() {
        let mut shape = PartialShape::from([None, Some(3)]);
        assert!(!shape.merge([Some(2), Some(4)].into()));
        assert_eq!(shape.to_string(), "(?,3)");
        assert!(shape.merge([Some(2), None].into()));
        assert_eq!(shape.known(), Shape::new([2, 3]).ok());
    }
}
