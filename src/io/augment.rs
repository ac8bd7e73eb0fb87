//! The augmentations of `ImageRecordIter`, in their order: resize, warp, pad, crop and recolour.

use crate::error::{Result, quoted};
use crate::image::{Adjustment, Image, Interpolation, Size, Warp, with_shorter_side};
use crate::ops::random::Words;
use crate::shape::Shape;

// Two codes of `inter_method` that are not interpolations.
const BY_SIZE: i32 = 9;
const RANDOM: i32 = 10;

const UNLIMITED: f32 = 1e10;

parameters! {
    pub struct Augmentation {
        /// The length that the shorter side gets first, or -1 to leave it.
        resize: i32 = -1,
        /// Whether the crop is at a random place, not at the centre.
        rand_crop: bool = false,
        /// Whether the crop has a random area and aspect ratio, and is then resized.
        random_resized_crop: bool = false,
        /// The most degrees of a random rotation, either way.
        max_rotate_angle: i32 = 0,
        /// The greatest aspect ratio or, without min_aspect_ratio, how far from 1 the ratio may be.
        max_aspect_ratio: f32 = 0.0,
        /// The least aspect ratio.
        min_aspect_ratio: Option<f32> = None,
        /// The greatest random shear, either way.
        max_shear_ratio: f32 = 0.0,
        /// The greatest side of a square crop of random size that is then resized, or -1 for none.
        max_crop_size: i32 = -1,
        /// Its least side.
        min_crop_size: i32 = -1,
        /// The greatest random factor on the size of the image.
        max_random_scale: f32 = 1.0,
        /// The least one.
        min_random_scale: f32 = 1.0,
        /// The greatest share of the area that random_resized_crop takes.
        max_random_area: f32 = 1.0,
        /// The least one.
        min_random_area: f32 = 1.0,
        /// The greatest height and width after scaling and rotating.
        max_img_size: f32 = UNLIMITED,
        /// The least ones.
        min_img_size: f32 = 0.0,
        /// How far from 1 a random factor on the brightness may be.
        brightness: f32 = 0.0,
        /// Likewise for the contrast.
        contrast: f32 = 0.0,
        /// Likewise for the saturation.
        saturation: f32 = 0.0,
        /// The standard deviation of the amounts of the principal colours that are added.
        pca_noise: f32 = 0.0,
        /// The greatest random change of the hue, which runs to 180.
        random_h: i32 = 0,
        /// Likewise for the saturation, which runs to 255.
        random_s: i32 = 0,
        /// Likewise for the lightness, which runs to 255.
        random_l: i32 = 0,
        /// The degrees of a fixed rotation, if they are positive.
        rotate: i32 = -1,
        /// Degrees with commas between them, of which a random one is the rotation.
        rotate_list: String = String::new(),
        /// The value of the pixels that padding and rotation add.
        fill_value: i32 = 255,
        /// 0 for the nearest pixel, 1 for linear, 2 for cubic, 3 for area or 4 for Lanczos interpolation; 9 for cubic
        /// to enlarge and area to shrink; or 10 for a random one.
        inter_method: i32 = 1,
        /// How many pixels are added on each side before the crop.
        pad: i32 = 0,
    }
}

/// How often `sequence` has the augmenter `name`, which is the only one that it may have.
pub fn repetitions(sequence: &str, name: &str) -> Result<usize> {
    let mut names = sequence.split_terminator(',');
    let count = names.clone().count();
    ensure!(names.all(|other| other == name), "aug_seq is {}, but may only name {name}", quoted(sequence));
    Ok(count)
}

/// The parameters `resize` and `inter_method`.
#[derive(Clone, Copy)]
pub struct Resizer {
    pub shorter_side: i32,
    pub method: i32,
}

impl Resizer {
    pub fn check(self) -> Result<()> {
        if !matches!(self.method, BY_SIZE | RANDOM) {
            Interpolation::from_code(self.method).map_err(|error| error.during("inter_method"))?;
        }
        let side = self.shorter_side;
        ensure!(side > 0 || side == -1, "resize is {side}, but must be positive or -1");
        Ok(())
    }

    fn interpolation(self, old: Size, new: Size, words: &mut Words) -> Result<Interpolation> {
        Ok(match self.method {
            BY_SIZE if new[0] > old[0] && new[1] > old[1] => Interpolation::Cubic,
            BY_SIZE if new[0] < old[0] && new[1] < old[1] => Interpolation::Area,
            BY_SIZE => Interpolation::Linear,
            RANDOM => Interpolation::ALL[words.up_to(Interpolation::ALL.len() - 1)],
            code => Interpolation::from_code(code)?,
        })
    }

    pub fn resized(self, image: Image, size: Size, words: &mut Words) -> Result<Image> {
        let interpolation = self.interpolation(image.size, size, words)?;
        image.resized(size, interpolation)
    }

    /// The first step of an augmenter.
    pub fn with_shorter_side(self, image: Image, words: &mut Words) -> Result<Image> {
        let Ok(side) = usize::try_from(self.shorter_side) else { return Ok(image) };
        let size = with_shorter_side(image.size, side);
        self.resized(image, size, words)
    }
}

impl Augmentation {
    pub fn checked(mut self) -> Result<Self> {
        self.resizer().check()?;
        let is_whole = |angle: &str| angle.parse::<i32>().is_ok();
        ensure!(
            self.angles().all(is_whole),
            "rotate_list is {}, but must be like 0,90",
            quoted(&self.rotate_list)
        );
        // As in 1.9.1, a negative bound turns its augmentation off, and a pixel's value stops at its ends.
        (self.max_rotate_angle, self.fill_value) =
            (self.max_rotate_angle.max(0), self.fill_value.clamp(0, 255));
        let bounds = [
            ("max_shear_ratio", &mut self.max_shear_ratio),
            ("brightness", &mut self.brightness),
            ("contrast", &mut self.contrast),
            ("saturation", &mut self.saturation),
            ("pca_noise", &mut self.pca_noise),
            ("min_img_size", &mut self.min_img_size),
        ];
        for (name, bound) in bounds {
            ensure!(bound.is_finite(), "{name} is {bound}, but must be finite");
            *bound = bound.max(0.0);
        }
        // A random number may be drawn between ends in either order.
        let ranges = [
            ("aspect_ratio", self.aspect_ratios(), false),
            ("random_scale", [self.min_random_scale, self.max_random_scale], false),
            ("random_area", [self.min_random_area, self.max_random_area], false),
            ("img_size", [self.min_img_size, self.max_img_size], true),
            ("crop_size", self.crop_sizes().unwrap_or([1, 1]).map(|side| side as f32), true),
        ];
        for (name, [least, most], is_ordered) in ranges {
            ensure!(
                least >= 0.0 && most >= 0.0 && least + most > 0.0 && (least <= most || !is_ordered),
                "min_{name} and max_{name} give the range from {least} to {most}, which must be positive and in order"
            );
        }
        ensure!(
            !self.random_resized_crop || !(self.rand_crop || self.scales() || self.crop_sizes().is_some()),
            "random_resized_crop excludes rand_crop, min_random_scale, max_random_scale, min_crop_size and max_crop_size"
        );
        Ok(self)
    }

    fn angles(&self) -> impl Iterator<Item = &str> {
        self.rotate_list.split([',', ' ']).filter(|angle| !matches!(*angle, "" | "None"))
    }

    fn aspect_ratios(&self) -> [f32; 2] {
        let most = self.max_aspect_ratio;
        self.min_aspect_ratio.map_or([1.0 - most, 1.0 + most], |least| [least, most])
    }

    fn crop_sizes(&self) -> Option<[i32; 2]> {
        Some([self.min_crop_size, self.max_crop_size]).filter(|&sizes| sizes != [-1; 2])
    }

    fn scales(&self) -> bool {
        [self.min_random_scale, self.max_random_scale] != [1.0; 2]
    }

    fn warps(&self) -> bool {
        let rotates = self.max_rotate_angle > 0 || self.rotate > 0 || !self.rotate_list.is_empty();
        let stretches = !self.random_resized_crop && self.aspect_ratios() != [1.0; 2];
        let is_limited = [self.min_img_size, self.max_img_size] != [0.0, UNLIMITED];
        rotates || stretches || is_limited || self.scales() || self.max_shear_ratio > 0.0
    }

    fn resizer(&self) -> Resizer {
        Resizer { shorter_side: self.resize, method: self.inter_method }
    }

    /// Gives an image of `size`.
    pub fn apply(&self, mut image: Image, size: Size, words: &mut Words) -> Result<Image> {
        image = self.resizer().with_shorter_side(image, words)?;
        let mut source =
            Source { warp: self.warps().then(|| self.warp(image.size, words)).transpose()?, image };
        if self.pad > 0 {
            let margins = [self.pad as usize; 2];
            source = source.whole()?.padded(margins, margins, self.fill_value as u8)?.into();
        }
        image = self.crop(source, size, words)?;
        let mut adjustments = words.color_jitter([self.brightness, self.contrast, self.saturation, 0.0]);
        let bounds =
            [self.random_h as f32 / 180.0, self.random_l as f32 / 255.0, self.random_s as f32 / 255.0];
        // This sum of two draws is 1.9.1's, and makes the largest changes rarer.
        let shift = |bound| (words.within(bound) + 4.0 * words.within(bound)) / 5.0;
        adjustments.extend((bounds != [0.0; 3]).then(|| Adjustment::Shift(bounds.map(shift))));
        adjustments.extend((self.pca_noise > 0.0).then(|| words.lighting(self.pca_noise)));
        adjustments.into_iter().for_each(|adjustment| adjustment.apply(&mut image.bytes, image.channels));
        Ok(image)
    }

    fn warp(&self, old: Size, words: &mut Words) -> Result<Warp> {
        let listed = self.angles().nth(words.up_to(self.angles().count().saturating_sub(1)));
        let degrees = match listed.and_then(|angle| angle.parse().ok()) {
            Some(degrees) => degrees,
            None if self.rotate > 0 => self.rotate.into(),
            None => words.up_to(2 * self.max_rotate_angle as usize) as f64 - f64::from(self.max_rotate_angle),
        };
        let ((sine, cosine), shear) =
            (f64::to_radians(degrees).sin_cos(), words.within(self.max_shear_ratio));
        let [least, most] = if self.random_resized_crop { [1.0; 2] } else { self.aspect_ratios() };
        let (scale, ratio) =
            (words.uniform(self.min_random_scale, self.max_random_scale), words.uniform(least, most));
        let across = 2.0 * scale / (1.0 + ratio);
        let down = ratio * across;
        let map = [
            [across * cosine - shear * sine * down, across * sine + shear * cosine * down],
            [-sine * down, cosine * down],
        ];
        let size = old
            .map(|side| f64::from((scale as f32 * side as f32).clamp(self.min_img_size, self.max_img_size)));
        let new @ [height, width] = size.map(|side| side as usize);
        ensure!(height > 0 && width > 0, "an image would be {width} pixels wide and {height} high");
        // Only a part is made, but the whole must have a size that can be counted.
        Shape::new(new)?;
        let interpolation = self.resizer().interpolation(old, new, words)?;
        Ok(Warp { map, size, interpolation, fill: self.fill_value as u8 })
    }

    /// The size of a part that is to be resized, if one is wanted and fits.
    fn part_to_resize(&self, [height, width]: Size, words: &mut Words) -> Result<Option<Size>> {
        if let Some([least, most]) = self.crop_sizes().map(|sizes| sizes.map(|side| side as usize)) {
            ensure!(
                most <= height.min(width),
                "the image is {width}x{height}, which is less than max_crop_size"
            );
            return Ok(Some([least + words.up_to(most - least); 2]));
        }
        let (ratios, areas) = (self.aspect_ratios(), [self.min_random_area, self.max_random_area]);
        let attempt = |_| {
            let area = (height * width) as f64 * words.uniform(areas[0], areas[1]);
            let ratio = words.uniform(ratios[0], ratios[1]);
            let ratio = if words.coin() { ratio.recip() } else { ratio };
            let part = [area / ratio, area * ratio].map(|square| square.sqrt().round() as usize);
            ((1..=height).contains(&part[0]) && (1..=width).contains(&part[1])).then_some(part)
        };
        let is_wanted = self.random_resized_crop && [ratios, areas] != [[1.0; 2]; 2];
        Ok(is_wanted.then(|| (0..10).find_map(attempt)).flatten())
    }

    fn crop(&self, mut source: Source, size: Size, words: &mut Words) -> Result<Image> {
        let part = self.part_to_resize(source.size(), words)?;
        for axis in [0, 1] {
            if part.is_none() && source.size()[axis] < size[axis] {
                let zoom = size[axis] as f32 / source.size()[axis] as f32;
                let mut larger = source.size().map(|side| side.max((zoom * side as f32) as usize));
                larger[axis] = size[axis];
                source = self.resizer().resized(source.whole()?, larger, words)?.into();
            }
        }
        let is_random = self.rand_crop || (self.random_resized_crop && part.is_some());
        let part = part.unwrap_or(size);
        let slack = [0, 1].map(|axis| source.size()[axis] - part[axis]);
        let corner = slack.map(|slack| if is_random { words.up_to(slack) } else { slack / 2 });
        self.resizer().resized(source.part(corner, part)?, size, words)
    }
}

/// An image whose warp waits for the crop, so that the pixels around that are never made.
struct Source {
    image: Image,
    warp: Option<Warp>,
}

impl From<Image> for Source {
    fn from(image: Image) -> Self {
        Self { image, warp: None }
    }
}

impl Source {
    fn size(&self) -> Size {
        self.warp.as_ref().map_or(self.image.size, |warp| warp.size.map(|side| side as usize))
    }

    fn part(self, corner: Size, size: Size) -> Result<Image> {
        match self.warp {
            Some(warp) => warp.apply(&self.image, corner, size),
            None => self.image.cropped(corner, size),
        }
    }

    fn whole(self) -> Result<Image> {
        let size = self.size();
        self.part([0; 2], size)
    }
}
