//! Batches of images from records, for any kind of labels and augmentations.

use super::batches::for_each_example;
use super::image_records::{ImageRecords, Record};
use super::normalize::{Normalization, Normalizer};
use super::*;
use crate::array::Buffer;
use crate::device::Device;
use crate::image::{Image, Size};
use crate::ops::random::Words;
use crate::shape::Spec;

/// How a record becomes an example.
pub(super) trait Examples: Send + Sync {
    fn label_width(&self) -> usize;

    /// The random numbers of its augmentations.
    fn words(&self, pick: Pick) -> Words;

    /// Gives the augmented image, and sets its labels.
    fn make(
        &self,
        records: &ImageRecords,
        record: &Record,
        words: &mut Words,
        labels: &mut [f32],
    ) -> Result<Image>;
}

/// `data_shape` as a shape, and its channels and size.
pub fn image_shape(dims: &[i64]) -> Result<(Shape, usize, Size)> {
    let shape = example_shape("data_shape", dims)?;
    let [channels @ (1 | 3 | 4), height, width] = shape[..] else {
        bail!("data_shape is {shape}, but must be (channels, height, width), with 1, 3 or 4 channels")
    };
    Ok((shape, channels, [height, width]))
}

pub(super) struct ImageBatches<E> {
    records: ImageRecords,
    examples: E,
    normalizer: Normalizer,
    device: Device,
}

impl<E: Examples> ImageBatches<E> {
    /// `spec` is that of one image.
    pub fn new(
        records: ImageRecords,
        examples: E,
        normalization: Normalization,
        spec: Spec,
        device: Device,
    ) -> Result<Self> {
        let all = (0..records.len()).map(|example| {
            let mut words = examples.words(Pick { example, epoch: 0 });
            let mut labels = heap::filled(0.0, examples.label_width())?;
            Self::example(&records, &examples, example, &spec, &mut words, &mut labels)
                .map(|(_, image)| image)
        });
        let normalizer = Normalizer::new(normalization, spec.clone(), all)?;
        Ok(Self { records, examples, normalizer, device })
    }

    /// Gives the record's number and its image.
    fn example(
        records: &ImageRecords,
        examples: &E,
        example: usize,
        spec: &Spec,
        words: &mut Words,
        labels: &mut [f32],
    ) -> Result<(u64, Image)> {
        records.read(example, |record| {
            let image = examples.make(records, &record, words, labels)?;
            let [height, width] = image.size;
            ensure!(
                spec.shape[1..] == image.size,
                "the image is {width}x{height}, but data_shape is {}, and aug_seq has nothing that resizes it",
                spec.shape
            );
            Ok((record.number, image))
        })
    }
}

impl<E: Examples> BatchLoader for ImageBatches<E> {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn load(&self, picks: &[Pick], numbers: &mut [u64]) -> Result<[Array; 2]> {
        let (spec, width) = (&self.normalizer.spec, self.examples.label_width());
        let mut data =
            Buffer::new(Spec::new(batch_shape(picks.len(), &spec.shape)?, spec.dtype), self.device)?;
        let mut labels =
            Buffer::new(Spec::new(labels_shape(picks.len(), &[width])?, DType::Float32), self.device)?;
        let (mut all_planes, mut all_labels) = (data.view_mut(), labels.view_mut());
        let targets =
            all_planes.bytes_mut().chunks_mut(spec.bytes()).zip(all_labels.data_mut().chunks_mut(width));
        for_each_example(targets.zip(picks).zip(numbers), |(((planes, labels), &pick), number)| {
            let mut words = self.examples.words(pick);
            let (own, image) =
                Self::example(&self.records, &self.examples, pick.example, spec, &mut words, labels)?;
            *number = own;
            self.normalizer.store(&image, &mut words, planes);
            Ok(())
        })?;
        Ok([data.into(), labels.into()])
    }
}
