//! The augmentations of `ImageDetRecordIter`, in their order: resize, recolour, mirror, pad, crop and fit.
//! The boxes follow the pixels.

use super::augment::Resizer;
use super::objects::{Objects, Rectangle};
use crate::error::Result;
use crate::image::{Adjustment, Image, Size, nearest};
use crate::memory::heap;
use crate::ops::random::Words;
use crate::parameters::Tuple;

/// A canvas that would be less than this many times the image's size is not made.
const MIN_PAD_SCALE: f32 = 1.05;

choices! { pub enum Emission { Center = "center", Overlap = "overlap" } }
choices! { pub enum Fitting { Fit = "fit", Force = "force", Shrink = "shrink" } }

parameters! {
    pub struct DetectionAugmentation {
        /// The length that the shorter side gets first, or -1 to leave it.
        resize: i32 = -1,
        /// The probability of a random crop.
        rand_crop_prob: f32 = 0.0,
        /// For each sampler, or for all of them: the least square root of the crop's share of the area.
        min_crop_scales: Tuple<f32> = Tuple::from_slice(&[0.0]),
        /// The greatest.
        max_crop_scales: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Likewise, the least ratio of the crop's width to its height.
        min_crop_aspect_ratios: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// The greatest.
        max_crop_aspect_ratios: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Likewise, the least intersection over union that the crop must have with some object.
        min_crop_overlaps: Tuple<f32> = Tuple::from_slice(&[0.0]),
        /// The greatest.
        max_crop_overlaps: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Likewise, the least share of the crop that this object must cover.
        min_crop_sample_coverages: Tuple<f32> = Tuple::from_slice(&[0.0]),
        /// The greatest.
        max_crop_sample_coverages: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Likewise, the least share of this object that the crop must cover.
        min_crop_object_coverages: Tuple<f32> = Tuple::from_slice(&[0.0]),
        /// The greatest.
        max_crop_object_coverages: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// How many samplers of crops there are. They are tried in a random order.
        num_crop_sampler: i32 = 1,
        /// Whether a crop keeps the objects whose centres it has, or those of which it has enough.
        crop_emit_mode: Emission = Emission::Center,
        /// The share of an object that is not yet enough.
        emit_overlap_thresh: f32 = 0.3 => "float, optional, default=0.300000012",
        /// For each sampler, or for all of them: how many crops it tries.
        max_crop_trials: Tuple<i64> = Tuple::from_slice(&[25]),
        /// The probability that the image is put at a random place on a larger canvas.
        rand_pad_prob: f32 = 0.0,
        /// The greatest factor on the sides of that canvas.
        max_pad_scale: f32 = 1.0,
        /// The greatest random change of the hue, which runs to 180.
        max_random_hue: i32 = 0,
        /// Its probability.
        random_hue_prob: f32 = 0.0,
        /// The greatest random change of the saturation, which runs to 255.
        max_random_saturation: i32 = 0,
        /// Its probability.
        random_saturation_prob: f32 = 0.0,
        /// The greatest random change of the lightness, which runs to 255.
        max_random_illumination: i32 = 0,
        /// Its probability.
        random_illumination_prob: f32 = 0.0,
        /// How far from 1 a random factor on the pixels may be.
        max_random_contrast: f32 = 0.0,
        /// Its probability.
        random_contrast_prob: f32 = 0.0,
        /// The probability that the image is mirrored.
        rand_mirror_prob: f32 = 0.0,
        /// The value of the canvas's pixels.
        fill_value: i32 = 127,
        /// 0 for the nearest pixel, 1 for linear, 2 for cubic, 3 for area or 4 for Lanczos interpolation; 9 for cubic
        /// to enlarge and area to shrink; or 10 for a random one.
        inter_method: i32 = 1,
        /// force stretches the image to data_shape, fit keeps its proportions, and shrink also never enlarges it.
        resize_mode: Fitting = Fitting::Force,
    }
}

fn happens(probability: f32, words: &mut Words) -> bool {
    words.uniform(0.0, 1.0) < probability.into()
}

/// A sampler's own value, or the one for all of them.
fn of_sampler<T: Copy>(values: &[T], sampler: usize) -> T {
    values[sampler.min(values.len() - 1)]
}

/// Shares of the width and the height as rows and columns, rounded down.
fn in_pixels([across, down]: [f32; 2], [height, width]: Size) -> Size {
    [(down * height as f32) as usize, (across * width as f32) as usize]
}

impl DetectionAugmentation {
    pub fn checked(self) -> Result<Self> {
        self.resizer().check()?;
        ensure!(
            self.max_pad_scale.is_finite(),
            "max_pad_scale is {}, but must be finite",
            self.max_pad_scale
        );
        let samplers = self.samplers();
        let check_length = |name: std::fmt::Arguments, length: usize| {
            ensure!(
                length == 1 || length == samplers || samplers == 0,
                "{name} has {length} numbers, but must have 1, or num_crop_sampler, which is {samplers}"
            );
            Ok(())
        };
        check_length(format_args!("max_crop_trials"), self.max_crop_trials.len())?;
        let names = ["scales", "aspect_ratios", "overlaps", "sample_coverages", "object_coverages"];
        for (kind, (name, [least, most])) in names.into_iter().zip(self.ranges()).enumerate() {
            check_length(format_args!("min_crop_{name}"), least.len())?;
            check_length(format_args!("max_crop_{name}"), most.len())?;
            for sampler in 0..samplers.min(least.len().max(most.len())) {
                let [least, most] = self.range(kind, sampler);
                ensure!(
                    least <= most,
                    "min_crop_{name} and max_crop_{name} give the range from {least} to {most}, which must be in order"
                );
            }
        }
        let mut scales = self.min_crop_scales.iter().chain(&self.max_crop_scales);
        ensure!(scales.all(|scale| (0.0..=1.0).contains(scale)), "the scales of crops must be from 0 to 1");
        Ok(self)
    }

    fn resizer(&self) -> Resizer {
        Resizer { shorter_side: self.resize, method: self.inter_method }
    }

    fn samplers(&self) -> usize {
        self.num_crop_sampler.max(0) as usize
    }

    fn ranges(&self) -> [[&[f32]; 2]; 5] {
        [
            [&self.min_crop_scales, &self.max_crop_scales],
            [&self.min_crop_aspect_ratios, &self.max_crop_aspect_ratios],
            [&self.min_crop_overlaps, &self.max_crop_overlaps],
            [&self.min_crop_sample_coverages, &self.max_crop_sample_coverages],
            [&self.min_crop_object_coverages, &self.max_crop_object_coverages],
        ]
    }

    /// A sampler's part of one of [`Self::ranges`].
    fn range(&self, kind: usize, sampler: usize) -> [f32; 2] {
        self.ranges()[kind].map(|values| of_sampler(values, sampler))
    }

    /// Gives an image that fits within `size`.
    pub fn apply(
        &self,
        mut image: Image,
        objects: &mut Objects,
        size: Size,
        words: &mut Words,
    ) -> Result<Image> {
        image = self.resizer().with_shorter_side(image, words)?;
        self.recolor(&mut image, words);
        if happens(self.rand_mirror_prob, words) {
            image.mirror();
            objects.mirror();
        }
        if happens(self.rand_pad_prob, words) {
            image = self.pad(image, objects, words)?;
        }
        if happens(self.rand_crop_prob, words)
            && let Some(crop) = self.find_crop(image.size, objects, words)?
        {
            objects.retain(|object| self.keeps(crop, object));
            objects.project(crop);
            let part = in_pixels(crop.size, image.size).map(|side| side.max(1));
            let corner = in_pixels(crop.corner, image.size);
            let corner = [0, 1].map(|axis| corner[axis].min(image.size[axis] - part[axis]));
            image = image.cropped(corner, part)?;
        }
        let zoom = (size[0] as f32 / image.size[0] as f32).min(size[1] as f32 / image.size[1] as f32);
        let fitted = match self.resize_mode {
            Fitting::Force => size,
            Fitting::Shrink if zoom >= 1.0 => image.size,
            _ => [0, 1].map(|axis| ((zoom * image.size[axis] as f32) as usize).clamp(1, size[axis])),
        };
        self.resizer().resized(image, fitted, words)
    }

    fn recolor(&self, image: &mut Image, words: &mut Words) {
        let mut draw =
            |bound, probability| if happens(probability, words) { words.within(bound) } else { 0.0 };
        let shifts = [
            draw(self.max_random_hue as f32, self.random_hue_prob).trunc() / 180.0,
            draw(self.max_random_illumination as f32, self.random_illumination_prob).trunc() / 255.0,
            draw(self.max_random_saturation as f32, self.random_saturation_prob).trunc() / 255.0,
        ];
        if shifts != [0.0; 3] {
            Adjustment::Shift(shifts).apply(&mut image.bytes, image.channels);
        }
        let factor = 1.0 + draw(self.max_random_contrast, self.random_contrast_prob);
        if factor != 1.0 {
            let levels: [u8; 256] = std::array::from_fn(|level| nearest(level as f64 * factor));
            image.bytes.iter_mut().for_each(|byte| *byte = levels[usize::from(*byte)]);
        }
    }

    fn pad(&self, image: Image, objects: &mut Objects, words: &mut Words) -> Result<Image> {
        let scale = words.uniform(1.0, self.max_pad_scale) as f32;
        if scale < MIN_PAD_SCALE {
            return Ok(image);
        }
        let before = [(); 2].map(|()| words.uniform(0.0, scale - 1.0) as f32);
        objects.project(Rectangle { corner: before.map(|share| -share), size: [scale; 2] });
        // The image's size check refuses a canvas that is too large, if its sides don't overflow first.
        let [before, after] = [before, before.map(|share| scale - 1.0 - share)]
            .map(|shares| in_pixels(shares, image.size).map(|side| side.min(usize::MAX / 4)));
        image.padded(before, after, self.fill_value.clamp(0, 255) as u8)
    }

    /// The first random crop that suits its sampler and keeps an object. Any suits an image without objects.
    fn find_crop(&self, size: Size, objects: &Objects, words: &mut Words) -> Result<Option<Rectangle>> {
        let mut samplers = heap::collect(0..self.samplers())?;
        words.shuffle(&mut samplers);
        Ok(samplers.into_iter().find_map(|sampler| {
            let trials = 0..of_sampler(&self.max_crop_trials, sampler);
            trials.map(|_| self.random_crop(sampler, size, words)).find(|&crop| {
                objects.boxes().len() == 0
                    || (objects.boxes().any(|object| self.suits(sampler, crop, object))
                        && objects.boxes().any(|object| self.keeps(crop, object)))
            })
        }))
    }

    fn random_crop(&self, sampler: usize, [height, width]: Size, words: &mut Words) -> Rectangle {
        let [[least, most], ratios] = [0, 1].map(|kind| self.range(kind, sampler));
        let scale = (words.uniform(least, most) as f32).max(1e-12);
        // Beyond the square of the scale and its inverse, a side would be longer than the image's.
        let [least, most] = ratios.map(|ratio| ratio * height as f32 / width as f32);
        let stretch = words.uniform(least.max(scale * scale), most.min(scale.powi(-2))).sqrt() as f32;
        let size = [scale * stretch, scale / stretch].map(|side| side.min(1.0));
        Rectangle { corner: size.map(|side| words.uniform(0.0, 1.0 - side) as f32), size }
    }

    fn suits(&self, sampler: usize, crop: Rectangle, object: Rectangle) -> bool {
        let shared = crop.shared_area(object);
        let wholes = [crop.area() + object.area() - shared, crop.area(), object.area()];
        wholes.into_iter().zip(2..).all(|(whole, kind)| {
            let [least, most] = self.range(kind, sampler);
            (least..=most).contains(&(shared / whole).min(1.0))
        })
    }

    fn keeps(&self, crop: Rectangle, object: Rectangle) -> bool {
        match self.crop_emit_mode {
            Emission::Center => crop.has_center_of(object),
            Emission::Overlap => crop.shared_area(object) / object.area() > self.emit_overlap_thresh,
        }
    }
}
