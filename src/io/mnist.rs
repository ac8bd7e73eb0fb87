//! `MNISTIter`: the IDX files of MNIST and its look-alikes.

use std::ops::Range;

use super::batches::{Order, Remainder};
use super::*;
use crate::array::Buffer;
use crate::device::Device;
use crate::dtype::Element;
use crate::files::{self, OpenFile};
use crate::memory::Scratch;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "MNISTIter",
    summary: "Reads batches of pixels divided by 256 from the files of MNIST. A last, smaller batch is left out.",
    groups: &[Given::describe, Partition::describe, Output::describe],
    open,
};

parameters! {
    struct Given {
        /// The file of the images, unpacked.
        image: String = "./train-images-idx3-ubyte".to_owned(),
        /// The file of the labels, unpacked.
        label: String = "./train-labels-idx1-ubyte".to_owned(),
        /// How many images a batch has.
        batch_size: i32 = 128,
        /// Whether the order is random. It is the same in every epoch.
        shuffle: bool = true,
        /// Whether an image is one row of pixels, not a channel of rows.
        flat: bool = false,
        /// The seed of the order.
        seed: i32 = 0,
        /// Changes nothing, since nothing is printed.
        silent: bool = false,
    }
}

/// An array of bytes, after a header with its shape.
struct Idx {
    file: OpenFile,
    shape: Shape,
}

impl Idx {
    fn open(name: &str, rank: usize) -> Result<Self> {
        let file = OpenFile::open_regular(files::local_path(name.as_bytes())?)?;
        let (length, mut header) = (file.length.unwrap_or(0), [[0; 4]; 4]);
        let bad = |text: String| Error::bad_file(text).during(&file);
        let count = file.read_at(header.as_flattened_mut(), 0)?;
        if header[0] != [0, 0, 8, rank as u8] {
            let what = files::recognize(&header.as_flattened()[..count]);
            let hint = what.map_or("are image and label swapped?".into(), |what| format!("it is {what}"));
            return Err(bad(format!("this is not an IDX file of bytes with {rank} axes; {hint}")));
        }
        let dims = header[1..=rank].iter().map(|&dim| u32::from_be_bytes(dim) as usize);
        let shape = Shape::new(dims).map_err(|error| error.in_file().during(&file))?;
        if shape.size() == 0 || length < (4 * (1 + rank) + shape.size()) as u64 {
            return Err(bad(format!("it should hold bytes of shape {shape}, but is empty or cut short")));
        }
        Ok(Self { file, shape })
    }

    /// The given entries of the first axis, times `scale`.
    fn load(&self, entries: impl Iterator<Item = usize>, spec: Spec, scale: f32) -> Result<Array> {
        let (mut bytes, size) = (Scratch::<u8>::new(spec.shape.size())?, self.shape.size() / self.shape[0]);
        for (target, entry) in bytes.chunks_mut(size).zip(entries) {
            self.file.read_exactly(target, (4 * (1 + self.shape.rank()) + entry * size) as u64)?;
        }
        let (dtype, mut batch) = (spec.dtype, Buffer::new(spec, Device::CPU)?);
        with_type!(any dtype, T => {
            let scaled = bytes.iter().map(|&byte| (f32::from(byte) * scale).cast());
            batch.view_mut().data_mut::<T>().iter_mut().zip(scaled).for_each(|(element, value)| *element = value);
        });
        Ok(batch.into())
    }
}

struct Mnist {
    images: Idx,
    labels: Idx,
    image_shape: Shape,
    part: Range<usize>,
    dtype: DType,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let (given, dtype) = (group::<Given>(pairs)?, Output::dtype(pairs)?.unwrap_or(DType::Float32));
    ensure!(dtype.is_float(), "dtype is {dtype}, but must be a floating-point type");
    let (images, labels) = (Idx::open(&given.image, 3)?, Idx::open(&given.label, 1)?);
    let [count, height, width] = [0, 1, 2].map(|axis| images.shape[axis]);
    if labels.shape[0] != count {
        let text =
            format!("{} has {count} images, but {} has {} labels", images.file, labels.file, labels.shape[0]);
        return Err(Error::bad_file(text));
    }
    let image_shape = if given.flat { Shape::new([height * width]) } else { Shape::new([1, height, width]) }?;
    let [index, parts] = Partition::of(pairs)?.map(|number| number as usize);
    let source = Mnist {
        images,
        labels,
        image_shape,
        part: count * index / parts..count * (index + 1) / parts,
        dtype,
    };
    let order = if given.shuffle { Order::ShuffledOnce(given.seed as u64) } else { Order::Stored };
    DataIter::new(source, pairs, given.batch_size.into(), Remainder::Dropped, order)
}

impl BatchLoader for Mnist {
    fn len(&self) -> usize {
        self.part.len()
    }

    fn load(&self, picks: &[Pick], _: &mut [u64]) -> Result<[Array; 2]> {
        let entries = picks.iter().map(|pick| self.part.start + pick.example);
        let spec = |example| batch_shape(picks.len(), example).map(|shape| Spec::new(shape, self.dtype));
        let images = self.images.load(entries.clone(), spec(&self.image_shape)?, 1.0 / 256.0)?;
        Ok([images, self.labels.load(entries, spec(&[])?, 1.0)?])
    }
}
