//! What convolution and pooling share on a GPU: the window of kernels/window.cuh, and channels-first copies.

use bytemuck::{Pod, Zeroable};

use super::spatial::Channels;
use crate::cpu::movement::View;
use crate::cpu::window::Window;
use crate::cuda::Divisor;
use crate::engine::prelude::*;
use crate::ops::movement;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceAxis {
    pub input: Divisor,
    pub output: Divisor,
    pub kernel: Divisor,
    pub stride: Divisor,
    /// These may be negative, in a phase of a transposed convolution.
    pub dilation: i64,
    pub pad: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceWindow {
    pub axes: [DeviceAxis; 3],
    inputs: Divisor,
    pub outputs: Divisor,
    pub taps: Divisor,
}

impl DeviceWindow {
    pub fn new(axes: [DeviceAxis; 3]) -> Self {
        let product = |extent: fn(DeviceAxis) -> Divisor| {
            Divisor::new(axes.into_iter().map(|axis| extent(axis).value).fold(1, usize::saturating_mul))
        };
        Self {
            axes,
            inputs: product(|axis| axis.input),
            outputs: product(|axis| axis.output),
            taps: product(|axis| axis.kernel),
        }
    }
}

impl From<Window> for DeviceWindow {
    fn from(window: Window) -> Self {
        Self::new(window.0.map(|axis| {
            let [input, output, kernel, stride] =
                [axis.input, axis.output, axis.kernel, axis.stride].map(Divisor::new);
            DeviceAxis { input, output, kernel, stride, dilation: axis.dilation as i64, pad: axis.pad as i64 }
        }))
    }
}

impl Channels {
    /// Calls `launch` with the addresses of up to three inputs and of the output, all with their channels first.
    pub fn on_planes(
        self,
        call: &mut Call,
        launch: impl FnOnce(&Call, [usize; 3], usize) -> Result<()>,
    ) -> Result<()> {
        let (mut inputs, [output]) = (call.input_addresses(), call.output_addresses());
        if self == Self::First {
            return launch(call, inputs, output);
        }
        // A view of the channels-last array, and the channels-first array as a whole.
        let views = |shape: &Shape| {
            let image = self.split(shape);
            let moved = View::whole(&[image.outer, image.spatial.iter().product(), image.channels])
                .permuted(&[0, 2, 1]);
            (View::whole(&moved.dims()), moved)
        };
        let mut copies = [None, None, None];
        for (input, &tensor) in call.inputs.iter().enumerate().filter(|(_, tensor)| tensor.shape.rank() > 1) {
            let (copy, (planar, moved)) =
                (copies[input].insert(Buffer::new(tensor.spec(), call.device)?), views(tensor.shape));
            movement::gpu::copy(tensor, &moved, &mut copy.view_mut(), &planar)?;
            inputs[input] = copy.view().address();
        }
        let result = Buffer::new(call.outputs[0].view().spec(), call.device)?;
        launch(call, inputs, result.view().address())?;
        let (planar, moved) = views(call.outputs[0].shape);
        movement::gpu::copy(result.view(), &planar, &mut call.outputs[0], &moved)
    }
}
