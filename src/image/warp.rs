//! Affine warps.

use super::{Border, Image, Interpolation, nearest};
use crate::error::Result;

/// Places are rounded to this many steps a pixel, as in OpenCV, so that the weights come from a table.
const STEPS: i64 = 32;

impl Image {
    /// Applies the linear map `(x, y) -> (a x + b y, c x + d y)`, and moves the image's centre to that of a new
    /// one of `size`, which is `fill` elsewhere. `size` may have a fraction, which moves the centre.
    pub fn warped(
        self,
        [[a, b], [c, d]]: [[f64; 2]; 2],
        size: [f64; 2],
        interpolation: Interpolation,
        fill: u8,
    ) -> Result<Self> {
        let mut warped = Self::new(size.map(|length| length as usize), self.channels)?;
        let weights: [_; STEPS as usize] =
            std::array::from_fn(|step| interpolation.weights(step as f64 / STEPS as f64));
        let determinant = a * d - b * c;
        let taps = |at: f64, axis: usize| {
            let at = at + self.size[axis] as f64 / 2.0;
            let at = if interpolation == Interpolation::Nearest { (at + 0.5).floor() } else { at };
            let steps = (at * STEPS as f64).round() as i64;
            let first = steps.div_euclid(STEPS) - interpolation.reach() as i64;
            let own = &weights[steps.rem_euclid(STEPS) as usize][..interpolation.width()];
            let length = self.size[axis];
            own.iter()
                .zip(first..)
                .filter_map(move |(weight, at)| Some((Border::Constant.source(at, length)?, weight)))
        };
        for (place, pixel) in warped.pixels_mut() {
            let [y, x] = [0, 1].map(|axis| (place[axis] as f64 - size[axis] / 2.0) / determinant);
            // The weights add up to 1, so the pixels outside need not be visited.
            let (mut sums, columns) = ([f64::from(fill); 4], taps(d * x - b * y, 1));
            for (row, row_weight) in taps(a * y - c * x, 0) {
                for (column, weight) in columns.clone() {
                    for (sum, &value) in sums.iter_mut().zip(self.pixel([row, column])) {
                        *sum += row_weight * weight * (f64::from(value) - f64::from(fill));
                    }
                }
            }
            pixel.iter_mut().zip(sums).for_each(|(value, sum)| *value = nearest(sum));
        }
        Ok(warped)
    }
}
