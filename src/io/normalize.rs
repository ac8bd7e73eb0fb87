//! The last step of the image iterators: from pixels to mirrored, centred and scaled planes.

use std::path::Path;

use crate::array::format::ArrayList;
use crate::array::{Array, Buffer};
use crate::cpu::simd::vectorize;
use crate::device::Device;
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::files;
use crate::image::{Image, nearest};
use crate::memory::Scratch;
use crate::ops::random::Words;
use crate::shape::Spec;

parameters! {
    pub struct Normalization {
        /// Whether every image is mirrored.
        mirror: bool = false,
        /// Whether half of the images are.
        rand_mirror: bool = false,
        /// A file with one array of data_shape, to subtract in place of the channels' means. If it doesn't exist, the mean image is saved there.
        mean_img: String = String::new(),
        /// Subtracted from the red channel, or the only one.
        mean_r: f32 = 0.0,
        /// Subtracted from the green channel.
        mean_g: f32 = 0.0,
        /// Subtracted from the blue channel.
        mean_b: f32 = 0.0,
        /// Subtracted from the opacity.
        mean_a: f32 = 0.0,
        /// Then divides the red channel, or the only one.
        std_r: f32 = 1.0,
        /// Then divides the green channel.
        std_g: f32 = 1.0,
        /// Then divides the blue channel.
        std_b: f32 = 1.0,
        /// Then divides the opacity.
        std_a: f32 = 1.0,
        /// Multiplies the result.
        scale: f32 = 1.0,
        /// How far from 1 a random factor on the centred pixels may be.
        max_random_contrast: f32 = 0.0,
        /// How far from 0 a random amount that is added to them may be.
        max_random_illumination: f32 = 0.0,
    }
}

pub struct Normalizer {
    given: Normalization,
    /// That of one image in a batch.
    pub spec: Spec,
    /// What is subtracted from each of its elements.
    means: Buffer,
}

impl Normalizer {
    /// `images` are read only if their mean is wanted and has not been saved yet.
    pub fn new(
        given: Normalization,
        spec: Spec,
        images: impl ExactSizeIterator<Item = Result<Image>>,
    ) -> Result<Self> {
        let given = given.for_type(spec.dtype)?;
        let (of_channels, has_file) = (given.channel_means(), !given.mean_img.is_empty());
        ensure!(
            !given.deviations()[..spec.shape[0]].contains(&0.0),
            "std_r, std_g, std_b and std_a may not be 0"
        );
        let mut means = Buffer::new(Spec::new(spec.shape.clone(), DType::Float32), Device::CPU)?;
        let (path, pixels) = (files::local_path(given.mean_img.as_bytes())?, spec.shape[1] * spec.shape[2]);
        if !has_file {
            means
                .view_mut()
                .data_mut()
                .chunks_mut(pixels)
                .zip(of_channels)
                .for_each(|(plane, mean)| plane.fill(mean));
        } else if path.exists() {
            load_mean(path, &mut means)?;
        } else if images.len() > 0 {
            average(images, means.view_mut().data_mut())?;
            let saved = Array::from(Buffer::copy_of(means.view(), Device::CPU)?);
            ArrayList { arrays: vec![Some(saved)], names: vec!["mean_img".into()] }.save(path, false)?;
        }
        if spec.dtype == DType::Int8 {
            means.view_mut().data_mut::<f32>().iter_mut().for_each(|mean| *mean = mean.round());
        }
        Ok(Self { given, spec, means })
    }

    /// `planes` has room for the elements of one image.
    pub fn store(&self, image: &Image, words: &mut Words, planes: &mut [u8]) {
        with_type!(any self.spec.dtype, T => self.store_as::<T>(image, words, bytemuck::cast_slice_mut(planes)))
    }

    fn store_as<T: Element>(&self, image: &Image, words: &mut Words, planes: &mut [T]) {
        let (given, [height, width]) = (&self.given, image.size);
        let is_mirrored = given.mirror || (given.rand_mirror && words.coin());
        let (contrast, light) =
            (1.0 + words.within(given.max_random_contrast), words.within(given.max_random_illumination));
        let means = self.means.view().data::<f32>().chunks(height * width);
        for (channel, (plane, means)) in planes.chunks_mut(height * width).zip(means).enumerate() {
            let [factor, shift] =
                [contrast, light].map(|x| x as f32 * given.scale / given.deviations()[channel]);
            let centred =
                move |value: u8, mean: f32| nearest(((f32::from(value) - mean) * factor + shift).into());
            let elements = plane.iter_mut().zip(means);
            if const { matches!(T::DTYPE, DType::Float32) } && image.channels == 3 {
                // With a constant channel, the compiler picks its bytes with shuffles.
                let pixels = elements.zip(image.bytes.as_chunks::<3>().0);
                vectorize(
                    #[inline(always)]
                    move || match channel {
                        0 => {
                            for ((element, &mean), pixel) in pixels {
                                *element = centred(pixel[0], mean)
                            }
                        }
                        1 => {
                            for ((element, &mean), pixel) in pixels {
                                *element = centred(pixel[1], mean)
                            }
                        }
                        _ => {
                            for ((element, &mean), pixel) in pixels {
                                *element = centred(pixel[2], mean)
                            }
                        }
                    },
                );
            } else {
                for ((element, &mean), pixel) in elements.zip(image.bytes.chunks_exact(image.channels)) {
                    *element = centred(pixel[channel], mean);
                }
            }
            if is_mirrored {
                plane.chunks_mut(width).for_each(<[T]>::reverse);
            }
        }
    }
}

impl Normalization {
    pub fn has_channel_means(&self) -> bool {
        self.channel_means().iter().any(|&mean| mean > 0.0)
    }

    fn channel_means(&self) -> [f32; 4] {
        [self.mean_r, self.mean_g, self.mean_b, self.mean_a]
    }

    /// As in 1.9.1, bytes are never scaled, and only signed ones are centred: a quantized model does the rest.
    fn for_type(self, dtype: DType) -> Result<Self> {
        let Self { mirror, rand_mirror, mean_r, mean_g, mean_b, mean_a, .. } = self;
        let mirrored = Self { mirror, rand_mirror, ..super::group(&[])? };
        Ok(match dtype {
            DType::Uint8 => mirrored,
            DType::Int8 => Self { mean_img: self.mean_img, mean_r, mean_g, mean_b, mean_a, ..mirrored },
            _ => self,
        })
    }

    fn deviations(&self) -> [f32; 4] {
        [self.std_r, self.std_g, self.std_b, self.std_a]
    }
}

fn load_mean(path: &Path, means: &mut Buffer) -> Result<()> {
    match &ArrayList::load(path)?.arrays[..] {
        [Some(saved)] if *saved.spec() == means.view().spec() => {
            saved.read(|saved| means.view_mut().copy_from(saved))
        }
        _ => Err(Error::bad_file(format!(
            "mean_img {} must hold one array of {}",
            files::shown(path),
            means.view().spec()
        ))),
    }
}

fn average(images: impl ExactSizeIterator<Item = Result<Image>>, planes: &mut [f32]) -> Result<()> {
    let (count, mut sums) = (images.len() as f64, Scratch::<u64>::zeroed(planes.len())?);
    for image in images {
        let image = image?;
        for (channel, sums) in sums.chunks_mut(planes.len() / image.channels).enumerate() {
            sums.iter_mut()
                .zip(image.bytes.chunks(image.channels))
                .for_each(|(sum, pixel)| *sum += u64::from(pixel[channel]));
        }
    }
    planes.iter_mut().zip(&*sums).for_each(|(mean, &sum)| *mean = (sum as f64 / count) as f32);
    Ok(())
}
