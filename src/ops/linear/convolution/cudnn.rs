//! Gives a pass to cuDNN, where that is installed and has matched our own kernels.

use std::collections::HashSet;
use std::ffi::c_int;

use super::{ConvolutionStep, Role};
use crate::cpu::convolution::Convolution as Geometry;
use crate::cpu::window::{Axis, Window};
use crate::cuda;
use crate::cuda::cudnn::{self, Algorithm, Arrays, Convolution, Direction};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::error::Kind;
use crate::memory::Block;
use crate::ops::linear::spatial::Channels;
use crate::sync::Lock;

/// What selects cuDNN's kernels, apart from sizes: the GPU, direction, type, layout and rank.
type Variant = (u32, Direction, DType, bool, usize);

static CHECKED: Lock<Option<HashSet<Variant>>> = Lock::new(None);

impl ConvolutionStep {
    /// Returns false if the pass is left to our kernels. The output's elements are then arbitrary.
    pub(super) fn launch_cudnn(&self, call: &mut Call) -> Result<bool> {
        let Some(limit) = self.cudnn_workspace else { return Ok(false) };
        let Some(problem) = self.for_cudnn(call.inputs[0].dtype) else { return Ok(false) };
        let mut addresses =
            call.inputs.iter().map(|input| input.address()).chain([call.outputs[0].address()]);
        if !addresses.all(|address| address.is_multiple_of(cudnn::ALIGNMENT)) {
            return Ok(false);
        }
        let algorithms = problem.algorithms(call.device.id)?;
        if algorithms.is_empty() || !is_trusted(&problem, call.device)? {
            return Ok(false);
        }
        for algorithm in algorithms.into_iter().filter(|algorithm| algorithm.workspace_bytes <= limit) {
            if self.run(&problem, algorithm, call)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns false if there is no room for the workspace, or cuDNN refuses.
    fn run(&self, problem: &Convolution, algorithm: Algorithm, call: &Call) -> Result<bool> {
        let bytes = match algorithm.workspace_bytes {
            0 => 0,
            bytes => bytes + cudnn::WORKSPACE_ALIGNMENT,
        };
        // Another algorithm would round differently.
        let block = match cuda::is_deterministic()? {
            true => {
                Some(Block::new(call.device, bytes).map_err(|error| error.wanted_for("cuDNN's workspace"))?)
            }
            false => Block::if_room(call.device, bytes)?,
        };
        let Some(block) = block else { return Ok(false) };
        let workspace =
            if bytes == 0 { 0 } else { block.address().next_multiple_of(cudnn::WORKSPACE_ALIGNMENT) };
        let address = |role| match self.operands().iter().position(|&operand| operand == role) {
            Some(input) => call.inputs[input].address(),
            None => call.outputs[0].address(),
        };
        let [image, weight, map] = [Role::Image, Role::Weight, Role::Map].map(address);
        let bias = call.inputs.get(2).map(|bias| bias.address());
        problem.launch(call.device.id, algorithm, Arrays { image, weight, map, bias, workspace })
    }

    /// Gives nothing for what cuDNN can't express, and for a depthwise pass, which is bound by memory.
    fn for_cudnn(&self, dtype: DType) -> Option<Convolution> {
        let Geometry { groups, input_channels, window, .. } = self.geometry;
        let axes = &window.0[usize::from(window.0[0] == Axis::pointwise(1))..];
        let is_regular = |axis: &Axis| {
            let travel = (axis.input + 2 * axis.pad).checked_sub(axis.span());
            travel.is_some_and(|travel| travel / axis.stride + 1 == axis.output)
                && c_int::try_from(axis.input + 2 * axis.pad + axis.stride + axis.dilation).is_ok()
        };
        if !axes.iter().all(is_regular) || groups > 1 && groups == input_channels {
            return None;
        }
        let dims = |role| {
            let mut dims = self.dims(role);
            dims[2..].rotate_left(3 - axes.len());
            let size = dims.iter().try_fold(1, |size: c_int, &dim| size.checked_mul(dim.try_into().ok()?));
            size.filter(|&size| size > 0).map(|_| dims.map(|dim| dim as c_int))
        };
        let each =
            |field: fn(&Axis) -> usize| std::array::from_fn(|at| axes.get(at).map_or(0, field) as c_int);
        Some(Convolution {
            direction: match self.result {
                Role::Map => Direction::Forward,
                Role::Image => Direction::BackwardData,
                Role::Weight => Direction::BackwardFilter,
            },
            dtype,
            is_channels_last: self.channels != Channels::First,
            rank: axes.len(),
            groups: groups as c_int,
            image: dims(Role::Image)?,
            weight: dims(Role::Weight)?,
            map: dims(Role::Map)?,
            pads: each(|axis| axis.pad),
            strides: each(|axis| axis.stride),
            dilations: each(|axis| axis.dilation),
        })
    }

    /// The shape of an array, with its channels first and three spatial axes.
    fn dims(&self, role: Role) -> [usize; 5] {
        let Geometry { batch, groups, input_channels, output_channels, window } = self.geometry;
        let (outer, channels, [depth, height, width]) = match role {
            Role::Image => (batch, input_channels, window.0.map(|axis| axis.input)),
            Role::Weight => (output_channels, input_channels / groups, window.0.map(|axis| axis.kernel)),
            Role::Map => (batch, output_channels, window.0.map(|axis| axis.output)),
        };
        [outer, channels, depth, height, width]
    }
}

/// Compares cuDNN with our kernels on a 2-D convolution and its gradients, so that its state on the GPU is known.
pub fn check_cudnn(device: Device) -> Result<()> {
    for dtype in [DType::Float32, DType::Float16] {
        for result in [Role::Map, Role::Image, Role::Weight] {
            let [pass, _] = samples(result, Channels::First, 2);
            pass.for_cudnn(dtype).map(|problem| is_trusted(&problem, device)).transpose()?;
        }
    }
    Ok(())
}

/// Compares each variant with our kernels before its first use. One difference ends all use of cuDNN.
fn is_trusted(problem: &Convolution, device: Device) -> Result<bool> {
    let &Convolution { direction, dtype, is_channels_last, rank, .. } = problem;
    let variant = (device.id, direction, dtype, is_channels_last, rank);
    if CHECKED.lock().get_or_insert_default().contains(&variant) {
        return Ok(true);
    }
    let (result, name) = match direction {
        Direction::Forward => (Role::Map, "convolution"),
        Direction::BackwardData => (Role::Image, "data gradient"),
        Direction::BackwardFilter => (Role::Weight, "weight gradient"),
    };
    let channels = if is_channels_last { Channels::Last } else { Channels::First };
    let mut is_compared = false;
    for pass in samples(result, channels, rank) {
        match agrees(&pass, dtype, device) {
            Ok(None) => {}
            Ok(Some(true)) => is_compared = true,
            Ok(Some(false)) => {
                cudnn::disable(device.id, format!("its {dtype} {name} differs from mxkeel's"))?;
                return Ok(false);
            }
            // The check is made when there is room for it.
            Err(error) if error.kind() == Kind::OutOfMemory && !cuda::is_deterministic()? => {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
    }
    if is_compared {
        CHECKED.lock().get_or_insert_default().insert(variant);
    }
    Ok(is_compared)
}

/// One pass that suits tensor cores, and one in which no two sizes or steps are alike.
fn samples(result: Role, channels: Channels, rank: usize) -> [ConvolutionStep; 2] {
    let axis = |input: usize, kernel: usize, stride, dilation, pad| {
        let output = (input + 2 * pad - (kernel - 1) * dilation - 1) / stride + 1;
        Axis { input, output, kernel, stride, dilation, pad }
    };
    let depth = if rank == 3 { axis(3, 2, 1, 1, 0) } else { Axis::pointwise(1) };
    [
        (1, 8, 16, [depth, axis(4, 3, 1, 1, 1), axis(4, 3, 1, 1, 1)]),
        (2, 4, 6, [depth, axis(6, 3, 2, 1, 1), axis(5, 2, 1, 2, 0)]),
    ]
    .map(|(groups, input_channels, output_channels, axes)| {
        let geometry = Geometry { batch: 2, groups, input_channels, output_channels, window: Window(axes) };
        ConvolutionStep { geometry, channels, result, cudnn_workspace: None }
    })
}

/// Whether each algorithm gives just what our kernels do, if cuDNN has any. The inputs are small integers, so
/// every sum is exact, also in TF32 and float16.
fn agrees(pass: &ConvolutionStep, dtype: DType, device: Device) -> Result<Option<bool>> {
    let Some(problem) = pass.for_cudnn(dtype) else {
        return Err(Error::internal("cuDNN can't take its sample"));
    };
    let algorithms = problem.algorithms(device.id)?;
    if algorithms.is_empty() {
        return Ok(None);
    }
    let spec = |role| {
        let mut dims = pass.dims(role);
        dims[1..].rotate_left(usize::from(problem.is_channels_last));
        Shape::new(dims).map(|shape| Spec::new(shape, dtype))
    };
    let [first, second] = pass.operands();
    let mut inputs = vec![integers(spec(first)?, 1, device)?, integers(spec(second)?, 2, device)?];
    if pass.result != Role::Weight {
        inputs.push(integers(Spec::new(Shape::new([pass.dims(pass.result)[1]])?, dtype), 3, device)?);
    }
    let result_of = |algorithm: Option<Algorithm>| {
        let mut output = Buffer::new(spec(pass.result)?, device)?;
        output.view_mut().blank()?;
        let mut call = Call {
            inputs: inputs.iter().map(Buffer::view).collect(),
            outputs: [output.view_mut()].into_iter().collect(),
            states: Default::default(),
            mode: Mode::default(),
            device,
        };
        let has_run = match algorithm {
            Some(algorithm) => pass.run(&problem, algorithm, &call)?,
            None => pass.launch(&mut call).map(|()| true)?,
        };
        drop(call);
        has_run.then(|| Buffer::copy_of(output.view(), Device::CPU)).transpose()
    };
    let (ours, mut verdict) = (result_of(None)?, None);
    for algorithm in algorithms {
        let Some((ours, theirs)) = ours.as_ref().zip(result_of(Some(algorithm))?) else {
            // An algorithm that cuDNN has refused is no longer offered. Any other had no room.
            if problem.algorithms(device.id)?.contains(&algorithm) {
                return Err(Error::new(Kind::OutOfMemory, "out of memory while comparing cuDNN's results"));
            }
            continue;
        };
        let is_same = with_type!(any dtype, T => ours.view().data::<T>() == theirs.view().data::<T>());
        verdict = Some(is_same && verdict != Some(false));
    }
    Ok(verdict)
}

/// Values from -2 to 2, in no simple pattern.
fn integers(spec: Spec, seed: u32, device: Device) -> Result<Buffer> {
    let (dtype, mut state) = (spec.dtype, seed);
    let mut host = Buffer::new(spec, Device::CPU)?;
    with_type!(any dtype, T => host.view_mut().data_mut::<T>().fill_with(|| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        T::from_f64(f64::from((state >> 16) % 5) - 2.0)
    }));
    Buffer::copy_of(host.view(), device)
}
