//! The geometry of a window that slides over up to three spatial axes.

use std::ops::Range;

/// One spatial axis. Tap `t` of output `o` reads input `o * stride + t * dilation - pad`, if there is one.
///
/// `kernel`, `stride` and `dilation` are at least 1, and that sum does not overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. What comes after it follows from `output`.
    pub pad: usize,
}

/// The values `i < count` for which `i * step + offset` falls in `pad..pad + input`.
#[inline(always)]
fn landing(count: usize, step: usize, offset: usize, pad: usize, input: usize) -> Range<usize> {
    let reach = |bound: usize| {
        let distance = bound.saturating_sub(offset);
        (if step == 1 { distance } else { distance.div_ceil(step) }).min(count)
    };
    reach(pad)..reach(pad + input)
}

impl Axis {
    /// An axis on which each output reads the input at its own position.
    pub const fn pointwise(len: usize) -> Self {
        Self { input: len, output: len, kernel: 1, stride: 1, dilation: 1, pad: 0 }
    }

    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The length of the input with its padding, which may differ at the two ends. There must be an output.
    pub(super) fn padded(&self) -> usize {
        (self.pad + self.input).max((self.output - 1) * self.stride + self.span())
    }

    /// The taps of `output` that miss the padding.
    #[inline(always)]
    pub(super) fn taps_of(&self, output: usize) -> Range<usize> {
        landing(self.kernel, self.dilation, output * self.stride, self.pad, self.input)
    }

    /// The outputs at which `tap` misses the padding.
    #[inline(always)]
    pub(super) fn outputs_of(&self, tap: usize) -> Range<usize> {
        landing(self.output, self.stride, tap * self.dilation, self.pad, self.input)
    }

    #[inline(always)]
    pub(super) fn input_of(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.pad
    }
}

/// Depth, height and width. Positions and taps are numbered in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(pub [Axis; 3]);

impl Window {
    /// The window over up to three axes.
    pub fn new(axes: &[Axis]) -> Self {
        let mut window = Self::pointwise(1);
        window.0[3 - axes.len()..].copy_from_slice(axes);
        // With nothing to tell rows apart, one long row gives the longest copies.
        if window.is_pointwise() { Self::pointwise(window.inputs()) } else { window }
    }

    pub(super) fn pointwise(len: usize) -> Self {
        Self([1, 1, len].map(Axis::pointwise))
    }

    /// The same window. If it covers the last axis whole, that is joined to the one before, along which it slides.
    pub(super) fn with_long_rows(self) -> Self {
        let [depth, height, width] = self.0;
        let (Axis { input, output, kernel, stride, dilation, pad }, len) = (height, width.input);
        let is_covered = (width.kernel, width.output, width.dilation, width.pad) == (len, 1, 1, 0);
        let fits = (input + pad + output * stride + height.span()).checked_mul(len).is_some();
        if !(is_covered && fits && output > 1 && (dilation == 1 || len == 1)) {
            return self;
        }
        let [input, kernel, stride, pad] = [input, kernel, stride, pad].map(|count| count * len);
        Self([Axis::pointwise(1), depth, Axis { input, output, kernel, stride, dilation, pad }])
    }

    pub fn is_pointwise(&self) -> bool {
        self.0.iter().all(|axis| *axis == Axis::pointwise(axis.input))
    }

    fn product(&self, extent: impl Fn(&Axis) -> usize) -> usize {
        self.0.iter().map(extent).fold(1, usize::saturating_mul)
    }

    pub fn inputs(&self) -> usize {
        self.product(|axis| axis.input)
    }

    pub fn outputs(&self) -> usize {
        self.product(|axis| axis.output)
    }

    pub fn taps(&self) -> usize {
        self.product(|axis| axis.kernel)
    }

    /// The rows of outputs that `positions` touch, which count outputs through a batch of images.
    #[inline(always)]
    pub(super) fn lines(&self, positions: Range<usize>) -> Lines<'_> {
        let [depth, height, width] = &self.0;
        let row = positions.start / width.output;
        let slab = row / height.output;
        let next = Line {
            start: row * width.output,
            image: slab / depth.output,
            z: slab % depth.output,
            y: row % height.output,
        };
        Lines { window: self, next, end: positions.end }
    }

    /// Where `tap` misses the padding among `positions`.
    #[inline(always)]
    pub(super) fn runs(&self, tap: usize, positions: Range<usize>) -> Runs<'_> {
        let [depth, height, width] = &self.0;
        let taps =
            [tap / width.kernel / height.kernel, tap / width.kernel % height.kernel, tap % width.kernel];
        let valid = [depth.outputs_of(taps[0]), height.outputs_of(taps[1]), width.outputs_of(taps[2])];
        Runs { lines: self.lines(positions.clone()), taps, valid, positions }
    }
}

/// One row of outputs.
#[derive(Clone, Copy)]
pub(super) struct Line {
    /// The position of its first output.
    pub start: usize,
    pub image: usize,
    pub z: usize,
    pub y: usize,
}

#[derive(Clone)]
pub(super) struct Lines<'a> {
    window: &'a Window,
    next: Line,
    end: usize,
}

impl Iterator for Lines<'_> {
    type Item = Line;

    #[inline(always)]
    fn next(&mut self) -> Option<Line> {
        let ([depth, height, width], line) = (&self.window.0, self.next);
        let start = line.start + width.output;
        self.next = match (line.z + 1 < depth.output, line.y + 1 < height.output) {
            (_, true) => Line { start, y: line.y + 1, ..line },
            (true, false) => Line { start, z: line.z + 1, y: 0, ..line },
            (false, false) => Line { start, image: line.image + 1, z: 0, y: 0 },
        };
        (line.start < self.end).then_some(line)
    }
}

/// Adjacent outputs of one row, whose inputs are the last axis's stride apart.
pub(super) struct Run {
    pub position: usize,
    pub image: usize,
    /// The first one's input, within its image.
    pub input: usize,
    pub len: usize,
}

pub(super) struct Runs<'a> {
    lines: Lines<'a>,
    taps: [usize; 3],
    valid: [Range<usize>; 3],
    positions: Range<usize>,
}

impl Iterator for Runs<'_> {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let [depth, height, width] = &self.lines.window.0;
        loop {
            let Line { start, image, z, y } = self.lines.next()?;
            let position = self.positions.start.max(start + self.valid[2].start);
            let end = self.positions.end.min(start + self.valid[2].end);
            if position < end && self.valid[0].contains(&z) && self.valid[1].contains(&y) {
                let row = depth.input_of(z, self.taps[0]) * height.input + height.input_of(y, self.taps[1]);
                let input = row * width.input + width.input_of(position - start, self.taps[2]);
                return Some(Run { position, image, input, len: end - position });
            }
        }
    }
}

#[cfg(test)]
impl Window {
    /// The window with `[input, kernel, stride, dilation, pad]` on each axis, padded equally at both ends.
    pub(super) fn padded(axes: &[[usize; 5]]) -> Self {
        let axis = |&[input, kernel, stride, dilation, pad]: &[usize; 5]| {
            let output = (input + 2 * pad - (kernel - 1) * dilation - 1) / stride + 1;
            Axis { input, output, kernel, stride, dilation, pad }
        };
        Self::new(&axes.iter().map(axis).collect::<Vec<_>>())
    }

    /// Every `[output, tap, input]` that meet, straight from the definition.
    pub(super) fn contacts(&self) -> Vec<[usize; 3]> {
        self.0.iter().fold(vec![[0; 3]], |outer, axis| {
            let mut contacts = Vec::new();
            for [output, tap, input] in outer {
                for (o, t) in (0..axis.output).flat_map(|o| (0..axis.kernel).map(move |t| (o, t))) {
                    let i = (o * axis.stride + t * axis.dilation).wrapping_sub(axis.pad);
                    if i < axis.input {
                        contacts.push([
                            output * axis.output + o,
                            tap * axis.kernel + t,
                            input * axis.input + i,
                        ]);
                    }
                }
            }
            contacts
        })
    }
}
