//! The arrays that an executor or a predictor leaves its results in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::array::Array;
use crate::array::sparse::Format;
use crate::autograd::Lender;
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::shape::Spec;
use crate::sync::Lock;

/// Each stays the same from pass to pass, unless values decide its shape and give it another.
pub struct Outputs(Vec<Lock<Arc<Output>>>);

/// Handles refer to this and not to its array, so they don't keep the memory.
pub struct Output {
    pub spec: Spec,
    format: Format,
    device: Device,
    values: Lock<Values>,
    /// It is not to be released, because it has yet to be read.
    pub(super) is_awaited: AtomicBool,
}

enum Values {
    /// They take no memory until they are asked for.
    Zeros,
    Own(Array),
    /// The first elements of another executor's output.
    View {
        view: Array,
        whole: Array,
    },
    Released,
}

impl Outputs {
    pub fn zeros<'a>(outputs: impl Iterator<Item = (&'a Spec, Format, Device)>) -> Result<Self> {
        let zeros = |(spec, format, device): (&Spec, _, _)| {
            heap::check().map(|()| Lock::new(Output::new(spec, format, device)))
        };
        heap::try_collect(outputs.map(zeros)).map(Self)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Arc<Output>> {
        self.0.iter().map(|output| output.lock().clone())
    }

    pub fn get(&self, index: usize) -> Result<Arc<Output>> {
        let Some(output) = self.0.get(index) else {
            bail!("index is {index}, but the model has {} outputs", self.0.len())
        };
        Ok(output.lock().clone())
    }

    pub fn set(&self, index: usize, result: Array, is_awaited: bool) -> Result<()> {
        let mut output = self.get(index)?;
        if output.spec != *result.spec() {
            output = Output::new(result.spec(), result.format(), output.device);
        }
        output.is_awaited.store(is_awaited, Relaxed);
        output.set(result)?;
        drop(self.0[index].replace(output));
        Ok(())
    }

    /// Makes each output a view of the one that `others` has in its place, if it fits there.
    pub(super) fn share(&self, others: &Self) -> Result<()> {
        for (output, other) in self.iter().zip(others.iter()) {
            let whole = match &*other.values.lock() {
                Values::Released => continue,
                Values::View { whole, .. } => Some(whole.clone()),
                Values::Zeros | Values::Own(_) => None,
            };
            let room = whole.as_ref().map_or(&other.spec, Array::spec);
            if [output.format, other.format] == [Format::Dense; 2]
                && (output.device, output.spec.dtype) == (other.device, room.dtype)
                && (1..=room.bytes()).contains(&output.spec.bytes())
            {
                let whole = whole.map_or_else(|| other.array(), Ok)?;
                let view = whole.reshaped(output.spec.shape.clone())?;
                drop(output.values.replace(Values::View { view, whole }));
            }
            heap::check()?;
        }
        Ok(())
    }

    /// The memory that they have of their own.
    pub(super) fn bytes(&self) -> usize {
        let bytes = |output: Arc<Output>| match &*output.values.lock() {
            Values::Own(array) => array.values().spec().bytes(),
            _ => 0,
        };
        self.iter().map(bytes).sum()
    }

    /// Frees those that only handles can reach. Using one is an error until it is set again.
    pub(super) fn release(&self) {
        for output in self.iter() {
            let mut values = output.values.lock();
            if matches!(&*values, Values::Own(array) if array.is_private())
                && !output.is_awaited.load(Relaxed)
            {
                *values = Values::Released;
            }
        }
    }
}

impl Output {
    fn new(spec: &Spec, format: Format, device: Device) -> Arc<Self> {
        Arc::new(Self {
            spec: spec.clone(),
            format,
            device,
            values: Lock::new(Values::Zeros),
            is_awaited: false.into(),
        })
    }

    /// Takes the result over, unless the present array has views that must show it.
    fn set(&self, result: Array) -> Result<()> {
        let mut values = self.values.lock();
        match &*values {
            Values::Own(array) if !array.is_private() => array.assign(result),
            Values::View { view, .. } => view.assign(result),
            _ => {
                let result = result.in_format(self.format)?;
                let is_there = result.device() == self.device;
                *values =
                    Values::Own(if is_there { result.into_distinct() } else { result.copy_to(self.device) }?);
                Ok(())
            }
        }
    }
}

impl Lender for Output {
    fn description(&self) -> (&Spec, Format, Device) {
        (&self.spec, self.format, self.device)
    }

    fn array(&self) -> Result<Array> {
        let mut values = self.values.lock();
        match &*values {
            Values::Own(array) | Values::View { view: array, .. } => Ok(array.clone()),
            Values::Zeros => {
                let zeros = Array::zeros(self.spec.clone(), self.format, self.device)?;
                *values = Values::Own(zeros.clone());
                Ok(zeros)
            }
            Values::Released => bail!(
                "this output of {} has given its memory to a later forward pass of a model that shares it, \
                 such as another bucket or a reshaped copy; read or copy the output before that pass",
                self.spec
            ),
        }
    }
}
