//! Decoding an image from an array of bytes or from a file.

use crate::device::Device;
use crate::engine::prelude::*;
use crate::error::quoted;
use crate::files::{self, OpenFile};
use crate::image::Encoded;
use crate::sync::Lock;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_cvimdecode",
            "Decodes the bytes of a JPEG, PNG, BMP or TIFF file.",
            |FromBytes { flag, to_rgb }| Decode::new(flag, to_rgb, None),
        )
        .aliases(&["_npi_cvimdecode"])
        .inputs(&["buf"])
        .input_kind("NDArray")
        .no_gradient(),
        Definition::new(
            "_cvimread",
            "Reads and decodes a JPEG, PNG, BMP or TIFF file.",
            |given: FromFile| Decode::new(given.flag, given.to_rgb, Some(given.filename)),
        )
        .aliases(&["_npi_cvimread"])
        .inputs(&[])
        .no_gradient(),
    ]
}

parameters! {
    struct FromBytes {
        /// 0 for grey, or 1 for colour. Add 128 to ignore the EXIF orientation.
        flag: i32 = 1,
        /// Whether the channels are red, green and blue, not the reverse.
        to_rgb: bool = true,
    }
}

parameters! {
    struct FromFile {
        /// The path of the file.
        filename: String,
        /// 0 for grey, or 1 for colour. Add 128 to ignore the EXIF orientation.
        flag: i32 = 1,
        /// Whether the channels are red, green and blue, not the reverse.
        to_rgb: bool = true,
    }
}

struct Decode {
    channels: usize,
    is_upright: bool,
    is_reversed: bool,
    filename: Option<String>,
    /// The file is read when the result is measured, since no lock is held then.
    contents: Lock<Vec<u8>>,
}

impl Decode {
    fn new(flag: i32, to_rgb: bool, filename: Option<String>) -> Result<Self> {
        // These are OpenCV's flags. With 4 or 8 it keeps the file's colours, and it ignores the other bits.
        let has_color = flag > 0 && flag & (1 | 4 | 8) != 0;
        ensure!(has_color || matches!(flag, 0 | 128), "flag is {flag}, but must be 0 (grey) or 1 (colour)");
        let channels = if has_color { 3 } else { 1 };
        Ok(Self {
            channels,
            is_upright: flag & 128 == 0,
            is_reversed: !to_rgb,
            filename,
            contents: Lock::default(),
        })
    }

    fn with_image(&self, inputs: &[Tensor], work: impl FnOnce(Encoded) -> Result<()>) -> Result<()> {
        let open = |bytes: &[u8]| {
            let encoded = Encoded::new(bytes, self.channels)?;
            work(if self.is_upright { encoded.upright() } else { encoded })
        };
        let contents = self.contents.lock();
        match &self.filename {
            Some(name) => {
                open(&contents).map_err(|error| error.during(format_args!("filename {}", quoted(name))))
            }
            None => {
                let copy = inputs[0]
                    .device()
                    .is_gpu()
                    .then(|| Buffer::copy_of(inputs[0], Device::CPU))
                    .transpose()?;
                open(copy.as_ref().map_or(inputs[0], Buffer::view).bytes())
                    .map_err(|error| error.during("buf"))
            }
        }
    }
}

impl Operator for Decode {
    fn is_data_dependent(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [None, None, Some(self.channels)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Uint8)?;
        types.all_same()
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        if let Some(name) = &self.filename {
            let contents =
                files::local_path(name.as_bytes()).and_then(OpenFile::open).and_then(OpenFile::read_all);
            self.contents.replace(contents.map_err(|error| error.during("filename"))?);
        }
        self.with_image(inputs, |image| {
            shapes.set_output(0, [Some(image.size()[0]), Some(image.size()[1]), None])
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let output = &mut call.outputs[0];
        self.with_image(&call.inputs, |image| {
            ensure!(image.size() == output.shape[..2], "the image changed while it was being decoded");
            let mut image = image.decode()?;
            if self.is_reversed {
                image.bytes.chunks_mut(self.channels).for_each(<[u8]>::reverse);
            }
            output.copy_from_host(&image.bytes)
        })
    }
}
