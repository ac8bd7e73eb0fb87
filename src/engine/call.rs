//! The tensors that one run of an operator works on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::elementwise::evaluate;
use super::elementwise::functions::COPY;
use crate::array::{Buffer, Tensor, TensorMut, Tensors, TensorsMut};
use crate::cpu::float16;
use crate::device::Device;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::Spec;

/// How many operators have run on the host for want of a GPU kernel.
pub static HOST_ROUND_TRIPS: AtomicU64 = AtomicU64::new(0);

pub struct Call<'a> {
    pub inputs: Tensors<'a>,
    /// Visible and hidden. Their elements are arbitrary, unless an input is passed in place.
    pub outputs: TensorsMut<'a>,
    /// The inputs that the operator mutates, in their order.
    pub states: TensorsMut<'a>,
    pub mode: Mode,
    pub device: Device,
}

/// The first `N` of a call's inputs, outputs or states: `let [mean, variance] = leading(&mut call.states)`.
pub fn leading<const N: usize, T>(tensors: &mut [T]) -> &mut [T; N] {
    tensors.first_chunk_mut().expect("the call has too few tensors")
}

impl Call<'_> {
    /// Runs `work` on a call whose float16 tensors are replaced by float32 copies.
    pub fn widened(&mut self, work: impl FnOnce(&mut Call) -> Result<()>) -> Result<()> {
        let written = self.outputs.iter().chain(&self.states).map(|tensor| tensor.dtype);
        if !self.inputs.iter().map(|tensor| tensor.dtype).chain(written).any(|dtype| dtype == DType::Float16)
        {
            return work(self);
        }
        let convert = |source: Tensor, target: &mut TensorMut| {
            if source.device().is_gpu() {
                return evaluate(&COPY, &[source.into()], target);
            }
            match source.dtype {
                DType::Float16 => float16::widen(source.data(), target.data_mut()),
                _ => float16::narrow(source.data(), target.data_mut()),
            }
            Ok(())
        };
        let mut work = Some(work);
        let mut work = |call: &mut Call| work.take().map_or(Ok(()), |work| work(call));
        // During a round trip the call is a GPU's, but its tensors are on the host.
        let device = self.inputs.first().map_or(self.device, |input| input.device()).for_results();
        self.by_proxy(device, |dtype| (dtype == DType::Float16).then_some(DType::Float32), convert, &mut work)
    }

    /// Runs `work` on a call in host memory whose tensors are all float64, or replaced by float64 copies.
    pub fn in_float64(&mut self, mut work: impl FnMut(&mut Call) -> Result<()>) -> Result<()> {
        let proxy_type = |dtype| (dtype != DType::Float64).then_some(DType::Float64);
        let convert = |source: Tensor, target: &mut TensorMut| evaluate(&COPY, &[source.into()], target);
        self.by_proxy(Device::CPU, proxy_type, convert, &mut work)
    }

    /// Runs `work` on copies of a GPU call's tensors in host memory.
    pub fn on_host(&mut self, mut work: impl FnMut(&mut Call) -> Result<()>) -> Result<()> {
        HOST_ROUND_TRIPS.fetch_add(1, Relaxed);
        self.by_proxy(Device::CPU, Some, |source, target| target.copy_from(source), &mut work)
    }

    /// Replaces each tensor for whose type `proxy_type` gives one by a buffer of that type on `device`.
    fn by_proxy(
        &mut self,
        device: Device,
        proxy_type: fn(DType) -> Option<DType>,
        convert: fn(Tensor, &mut TensorMut) -> Result<()>,
        work: &mut dyn FnMut(&mut Call) -> Result<()>,
    ) -> Result<()> {
        let proxy = |tensor: Tensor, load: bool| {
            let Some(dtype) = proxy_type(tensor.dtype).filter(|_| !tensor.is_in_place()) else {
                return Ok(None);
            };
            let mut buffer = Buffer::new(Spec::new(tensor.shape.clone(), dtype), device)?;
            if load {
                convert(tensor, &mut buffer.view_mut())?;
            }
            Ok(Some(buffer))
        };
        // Which of the outputs and states each input is, if it is passed in place.
        let mut by_address = heap::collect(
            self.outputs.iter().chain(&self.states).map(|tensor| tensor.view().identity()).zip(0..),
        )?;
        by_address.sort_unstable();
        let position = |input: &Tensor| {
            let first = by_address.partition_point(|&(address, _)| address < input.identity());
            by_address.get(first).filter(|_| input.is_in_place()).map(|&(_, position): &(_, usize)| position)
        };
        let positions = heap::collect(self.inputs.iter().map(position))?;
        let mut is_read = heap::filled(false, by_address.len())?;
        positions.iter().flatten().for_each(|&position| is_read[position] = true);
        let read_proxies = heap::try_collect(self.inputs.iter().map(|&input| proxy(input, true)))?;
        let written = self.outputs.iter().chain(&self.states).enumerate();
        let mut written_proxies =
            heap::try_collect(written.map(|(at, tensor)| proxy(tensor.view(), is_read[at])))?;

        let output_count = self.outputs.len();
        let mut originals = heap::collect(self.outputs.iter_mut().chain(&mut self.states))?;
        let written = originals.iter_mut().zip(&mut written_proxies);
        let mut outputs: TensorsMut = heap::collect_small(
            written.map(|(original, proxy)| proxy.as_mut().map_or(original.reborrow(), Buffer::view_mut)),
        )?;
        let inputs =
            self.inputs.iter().zip(&read_proxies).zip(positions).map(|((&input, proxy), position)| {
                match (proxy, position) {
                    (Some(proxy), _) => proxy.view(),
                    (_, Some(at)) => Tensor::in_place_of(
                        input.shape,
                        proxy_type(input.dtype).unwrap_or(input.dtype),
                        &outputs[at],
                    ),
                    _ => input,
                }
            });
        let inputs = heap::collect_small(inputs)?;
        let states = heap::collect_small(outputs.drain(output_count..))?;
        work(&mut Call { inputs, outputs, states, mode: self.mode, device: self.device })?;

        let mut results = originals.into_iter().zip(written_proxies);
        results
            .try_for_each(|(original, proxy)| proxy.map_or(Ok(()), |proxy| convert(proxy.view(), original)))
    }
}
