//! `im2col` and `col2im`, which copy the windows of a convolution to columns and add them back.

use super::planar::DeviceWindow;
use super::spatial::{Sliding, per_axis, travel};
use crate::cpu::columns;
use crate::cuda::{Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::cropping;
use crate::shape::product;

pub fn definitions() -> [Definition; 2] {
    [
        Definition::new("im2col", "Copies each window of an image to a column.", |given: Unfolding| {
            let sliding = Sliding::new(&given.kernel, &given.stride, &given.dilate, &given.pad, None)?;
            Ok(Columns { sliding, image: None })
        })
        .monitored_as("data")
        .or_else(cropping::by_pad),
        Definition::new("col2im", "Adds each column to its window of an image.", |given: Folding| {
            let sliding = Sliding::new(&given.kernel, &given.stride, &given.dilate, &given.pad, None)?;
            ensure!(!given.output_size.is_empty(), "output_size is empty");
            let image = Some(per_axis("output_size", &given.output_size, sliding.rank(), 1)?);
            Ok(Columns { sliding, image })
        })
        .monitored_as("data"),
    ]
}

parameters! {
    struct Unfolding {
        /// The size of a window on each spatial axis.
        kernel: Tuple<i64>,
        /// The step between windows on each axis; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The step between a window's taps on each axis; 1 if empty.
        dilate: Tuple<i64> = Tuple::new(),
        /// The zeros added at both ends of each axis.
        pad: Tuple<i64> = Tuple::new(),
    }
}

parameters! {
    struct Folding {
        /// The spatial shape of the image.
        output_size: Tuple<i64>,
        /// The size of a window on each spatial axis.
        kernel: Tuple<i64>,
        /// The step between windows on each axis; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The step between a window's taps on each axis; 1 if empty.
        dilate: Tuple<i64> = Tuple::new(),
        /// The padding at both ends of each axis, which is dropped.
        pad: Tuple<i64> = Tuple::new(),
    }
}

/// Columns are `(batch, channels * taps, windows)`.
struct Columns {
    sliding: Sliding,
    /// The spatial shape of the result, if that is the image.
    image: Option<Axes<usize>>,
}

impl Columns {
    fn windows(&self, image: &[Dim]) -> Result<Axes<Dim>> {
        self.sliding.map(image, |_, axis, input| Ok(travel(axis, input)? / axis.stride + 1))
    }

    fn compute(&self, call: &mut Call) -> Result<()> {
        let (input, output, folds) = (call.inputs[0], &mut call.outputs[0], self.image.is_some());
        if input.size() == 0 || output.size() == 0 {
            return output.fill(0);
        }
        let image = self.image.as_deref().unwrap_or(&input.shape[2..]);
        let windows = self.windows(&image.iter().copied().map(Some).collect::<Axes<Dim>>())?;
        let window = self.sliding.window(image, &windows.into_iter().flatten().collect::<Axes<usize>>());
        if call.device.is_gpu() {
            return Kernel::new("columns", if folds { "fold" } else { "unfold" })
                .of(input.dtype)
                .launch_struct(
                    call.device.id,
                    Grid::elements(output.size()),
                    &[&[input.address(), output.address(), output.size()], &DeviceWindow::from(window)],
                );
        }
        with_type!(float input.dtype, T => {
            (if folds { columns::fold::<T> } else { columns::unfold })(&window, input.data(), output.data_mut());
        });
        Ok(())
    }
}

impl Operator for Columns {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let taps = self.sliding.0.iter().map(|axis| axis.kernel).fold(1, usize::saturating_mul);
        let Some(image) = &self.image else {
            shapes.set_input(0, Axes::from_elem(None, self.sliding.rank() + 2))?;
            let data = shapes.input(0);
            let windows = product(&self.windows(&data.dims().unwrap_or_default()[2..])?);
            return shapes.set_output(
                0,
                [data.dim(0), data.dim(1).map(|channels| channels.saturating_mul(taps)), windows],
            );
        };
        let image: Axes<Dim> = image.iter().copied().map(Some).collect();
        shapes.set_input(0, [None, None, product(&self.windows(&image)?)])?;
        let [batch, rows, _] = shapes.input_dims(0)?;
        ensure!(
            rows.is_none_or(|rows| rows.is_multiple_of(taps)),
            "the rows of data must be a multiple of kernel's {taps} taps"
        );
        shapes.set_output(
            0,
            [batch, rows.map(|rows| rows / taps)].into_iter().chain(image).collect::<PartialShape>(),
        )
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.compute(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let data = g.spec(g.input(0));
        let image = self.image.is_none().then(|| Axes::from_slice(&data.shape[2..]));
        let gradient = g.custom(
            "_backward_columns",
            Self { sliding: self.sliding.clone(), image },
            &[g.head(0)],
            &[data],
        )?;
        g.set(0, gradient[0])
    }
}
