//! From a luma and two chromas to red, green and blue, in the fixed point of libjpeg and libtiff.

/// Out of 2^16: Cr's share of red, Cr's and Cb's of green, and Cb's of blue.
#[derive(Clone, Copy)]
pub struct YCbCr([i64; 4]);

impl YCbCr {
    pub const JPEG: Self = Self([91881, 46802, 22554, 116130]);

    /// For a luma with these weights of red, green and blue.
    pub fn new([red, green, blue]: [f32; 3]) -> Self {
        let (of_red, of_blue) = (2.0 - 2.0 * red, 2.0 - 2.0 * blue);
        let shares = [of_red, red * of_red / green, blue * of_blue / green, of_blue];
        Self(shares.map(|share| (share.clamp(0.0, 2.0) * 65536.0 + 0.5) as i64))
    }

    /// The chromas are centred on 0.
    pub fn to_rgb(self, values: [i32; 3]) -> [u8; 3] {
        let ([luma, cb, cr], Self(shares)) = (values.map(i64::from), self);
        [shares[0] * cr, -shares[1] * cr - shares[2] * cb, shares[3] * cb]
            .map(|change| (luma + ((change + (1 << 15)) >> 16)).clamp(0, 255) as u8)
    }
}
