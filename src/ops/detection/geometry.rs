//! A box is four numbers: its left, top, right and bottom, or its centre, width and height.

use crate::engine::prelude::*;

choices! { pub enum Format { Corner = "corner", Center = "center" } }

impl Format {
    pub fn corners<T: Float>(self, given: [T; 4]) -> [T; 4] {
        if self == Self::Corner { given } else { cornered(given) }
    }

    pub fn centre<T: Float>(self, given: [T; 4]) -> [T; 4] {
        if self == Self::Center { given } else { centered(given) }
    }
}

/// The four numbers from `start`.
pub fn four<T: Copy>(values: &[T], start: usize) -> [T; 4] {
    std::array::from_fn(|at| values[start + at])
}

pub fn centered<T: Float>([left, top, right, bottom]: [T; 4]) -> [T; 4] {
    let half = T::from_f64(0.5);
    [(left + right) * half, (top + bottom) * half, right - left, bottom - top]
}

pub fn cornered<T: Float>([x, y, width, height]: [T; 4]) -> [T; 4] {
    let half = T::from_f64(0.5);
    [x - width * half, y - height * half, x + width * half, y + height * half]
}

/// The intersection over the union of two boxes given by their corners, or 0 if they don't meet.
#[inline]
pub fn overlap<T: Float>(a: [T; 4], b: [T; 4]) -> T {
    let shared = |axis: usize| {
        let start = if a[axis] > b[axis] { a[axis] } else { b[axis] };
        (if a[axis + 2] < b[axis + 2] { a[axis + 2] } else { b[axis + 2] }) - start
    };
    let area = |[left, top, right, bottom]: [T; 4]| (right - left) * (bottom - top);
    let (width, height) = (shared(0), shared(1));
    if width > T::ZERO && height > T::ZERO {
        width * height / (area(a) + area(b) - width * height)
    } else {
        T::ZERO
    }
}

/// How a box differs from its anchor: the shift of its centre and the logarithm of its size, both in units of
/// the anchor's size. Here and in [`decode`], boxes are given by their centres.
pub fn encode<T: Float>(target: [T; 4], anchor: [T; 4]) -> [T; 4] {
    std::array::from_fn(|at| match at {
        0 | 1 => (target[at] - anchor[at]) / anchor[at + 2],
        _ => (target[at] / anchor[at]).to_f64().ln().cast(),
    })
}

pub fn decode<T: Float>(code: [T; 4], anchor: [T; 4]) -> [T; 4] {
    std::array::from_fn(|at| match at {
        0 | 1 => code[at] * anchor[at + 2] + anchor[at],
        _ => T::from_f64(code[at].to_f64().exp()) * anchor[at],
    })
}

/// The nearest value from 0 to `most`.
pub fn confined<T: Float>(value: T, most: T) -> T {
    let value = if value > most { most } else { value };
    if value < T::ZERO { T::ZERO } else { value }
}
