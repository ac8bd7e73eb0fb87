//! Reading and writing blocks of any element type as one of the few types that loops are compiled for.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::array::Tensor;
use crate::cpu::float16;
use crate::dtype::{Bool, DType, Element};

const STAGING_WORDS: usize = 512;

/// Room on the stack for a block of converted elements. It costs nothing until it is used.
#[derive(Default)]
pub struct Staging(Option<[u64; STAGING_WORDS]>);

impl Staging {
    pub const fn capacity<T>() -> usize {
        STAGING_WORDS * size_of::<u64>() / size_of::<T>()
    }

    /// The elements keep their values from one call to the next.
    #[inline]
    #[expect(clippy::unnecessary_lazy_evaluations, reason = "the zeros must be written only once")]
    pub fn first<T: Element>(&mut self, len: usize) -> &mut [T] {
        &mut cast_slice_mut(self.0.get_or_insert_with(|| [0; STAGING_WORDS]))[..len]
    }
}

/// Host elements whose type is known only at run time.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
}

impl<'a> From<Tensor<'a>> for Elements<'a> {
    fn from(tensor: Tensor<'a>) -> Self {
        Self { dtype: tensor.dtype, bytes: tensor.bytes() }
    }
}

impl<'a> Elements<'a> {
    pub fn of<T: Element>(data: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, bytes: cast_slice(data) }
    }

    /// The elements themselves, if they have this type.
    #[inline]
    pub fn native<T: Element>(self) -> Option<&'a [T]> {
        (self.dtype == T::DTYPE).then(|| cast_slice(self.bytes))
    }

    /// One element, for code that reads few.
    #[inline]
    pub fn get(self, at: usize) -> f64 {
        if let Some(values) = self.native::<f32>() {
            return values[at].into();
        }
        let mut value = [0.0];
        self.load(at, &mut value);
        value[0]
    }

    /// `len` elements from `start`, converted if need be. `staging` must have the capacity.
    #[inline]
    pub fn block<T: Element>(self, start: usize, len: usize, staging: &'a mut Staging) -> &'a [T] {
        if let Some(data) = self.native() {
            return &data[start..start + len];
        }
        let block = staging.first(len);
        self.load(start, block);
        block
    }

    /// Converts the elements from `start` until `target` is full.
    #[inline]
    pub fn load<T: Element>(self, start: usize, target: &mut [T]) {
        match self.native() {
            Some(data) => target.copy_from_slice(&data[start..start + target.len()]),
            None => self.load_converted(start, target),
        }
    }

    #[inline(never)]
    fn load_converted<T: Element>(self, start: usize, target: &mut [T]) {
        let bytes = &self.bytes[start * self.dtype.size()..][..target.len() * self.dtype.size()];
        with_type!(any self.dtype, S => convert::<S, T>(cast_slice(bytes), target));
    }

    /// Like [`load`](Self::load), but gives 1 for every element that is not zero.
    #[inline(never)]
    pub fn load_truth<T: Element>(self, start: usize, target: &mut [T]) {
        with_type!(any self.dtype, S => {
            let source = &cast_slice::<_, S>(self.bytes)[start..];
            target.iter_mut().zip(source).for_each(|(to, from)| *to = from.cast::<Bool>().cast());
        });
    }
}

/// Converts `source` into as many elements of `dtype`.
#[inline(never)]
pub fn store<T: Element>(source: &[T], dtype: DType, target: &mut [u8]) {
    with_type!(any dtype, D => convert::<T, D>(source, cast_slice_mut(target)));
}

fn convert<S: Element, T: Element>(source: &[S], target: &mut [T]) {
    match const { (S::DTYPE, T::DTYPE) } {
        (DType::Float16, DType::Float32) => float16::widen(cast_slice(source), cast_slice_mut(target)),
        (DType::Float32, DType::Float16) => float16::narrow(cast_slice(source), cast_slice_mut(target)),
        _ => target.iter_mut().zip(source).for_each(|(to, from)| *to = from.cast()),
    }
}
