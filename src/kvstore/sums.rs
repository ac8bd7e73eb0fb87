//! Sums what the devices push. Frontends push one key at a time, and a shortage of memory between two keys would leave a
//! step half done. So dense sums share one buffer, which is kept from push to push.

use crate::array::{Array, Transfers};
use crate::device::Device;
use crate::dtype::DType;
use crate::engine::{OpKernel, cast, registry};
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::{Shape, Spec};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Sum,
    /// Holds one term on its way between the host and a GPU.
    Transfer,
    /// Holds the term at this position, from another GPU. Keys take turns with two sets of these.
    Gathered {
        set: usize,
        position: usize,
    },
}

fn is_from_peer(term: &Array, device: Device) -> bool {
    device.is_gpu() && term.device().is_gpu() && term.device() != device && term.spec().bytes() > 0
}

#[derive(Default)]
pub struct Workspace {
    buffers: Vec<(Purpose, Array)>,
    /// Set once an updater has kept a sum. Each would then keep a whole buffer, so sums get memory of their own.
    is_bypassed: bool,
}

fn add(terms: &[Array], target: Option<&Array>, device: Device) -> Result<Array> {
    let add = registry::find("add_n")?.instantiate(&[], Some(terms.len()))?;
    let kernel = OpKernel::prepare(add, terms.iter().map(Array::spec), [].iter(), Mode::default())?;
    let mut results = match target {
        Some(target) => kernel.run_into(terms, std::slice::from_ref(target), device),
        None => kernel.run(terms, device),
    }?;
    Ok(results.remove(0))
}

impl Workspace {
    /// A view of a buffer, which grows if it must.
    fn buffer(&mut self, purpose: Purpose, spec: &Spec, device: Device) -> Result<Array> {
        let found =
            self.buffers.iter().position(|(kept, buffer)| (*kept, buffer.device()) == (purpose, device));
        let kept = found.map(|position| self.buffers.swap_remove(position).1);
        let buffer = match kept.filter(|buffer| buffer.spec().bytes() >= spec.bytes()) {
            Some(buffer) => buffer,
            None => Array::empty(Spec::new(Shape::new([spec.bytes()])?, DType::Uint8), device)?,
        };
        let view = buffer.viewed_as(spec.clone());
        heap::push(&mut self.buffers, (purpose, buffer)).and(view)
    }

    /// Takes all the memory that [`Workspace::gather`] and [`Workspace::with_sum`] will need, and returns the terms to
    /// give them. Terms of several types are added in the stored one.
    pub fn prepare(&mut self, mut terms: Vec<Array>, stored: &Array, turn: usize) -> Result<Vec<Array>> {
        if terms.iter().any(|term| term.dtype() != terms[0].dtype()) {
            terms = heap::try_collect(terms.into_iter().map(|term| cast(term, stored.dtype())))?;
        }
        let device = stored.device();
        let is_remote = |term: &Array| !term.device().shares_memory_with(device);
        let spec = terms[0].spec();
        if self.is_bypassed || terms.iter().any(|term| term.is_sparse() || term.spec() != spec) {
            let terms = heap::try_collect(terms.into_iter().map(|term| term.usable_on(device)))?;
            return if terms.len() > 1 { heap::collect([add(&terms, None, device)?]) } else { Ok(terms) };
        }
        if terms.len() > 1 || is_remote(&terms[0]) {
            self.buffer(Purpose::Sum, spec, device)?;
        }
        for (position, term) in terms.iter().enumerate() {
            if is_from_peer(term, device) {
                self.buffer(Purpose::Gathered { set: turn % 2, position }, spec, device)?;
            } else if position > 0 && is_remote(term) {
                self.buffer(Purpose::Transfer, spec, device)?;
            }
        }
        Ok(terms)
    }

    /// Starts copying the terms that are on other GPUs to `device`, and puts the copies in their place.
    pub fn gather(
        &mut self,
        terms: &mut [Array],
        device: Device,
        turn: usize,
        transfers: &mut Transfers,
    ) -> Result<()> {
        for (position, term) in terms.iter_mut().enumerate().filter(|(_, term)| is_from_peer(term, device)) {
            let copy = self.buffer(Purpose::Gathered { set: turn % 2, position }, term.spec(), device)?;
            transfers.start(&copy, term)?;
            *term = copy;
        }
        Ok(())
    }

    /// Lends `work` the sum, on `device`, of terms that have not failed.
    pub fn with_sum(
        &mut self,
        terms: Vec<Array>,
        device: Device,
        work: impl FnOnce(Array) -> Result<()>,
    ) -> Result<()> {
        let is_local = |term: &Array| term.device().shares_memory_with(device);
        let is_own = |term: &Array| self.buffers.iter().any(|(_, buffer)| buffer.shares_storage(term));
        if terms.len() == 1 && is_local(&terms[0]) && !is_own(&terms[0]) {
            return work(terms[0].clone());
        }
        let sum = self.buffer(Purpose::Sum, terms[0].spec(), device)?;
        if terms.iter().all(is_local) {
            add(&terms, Some(&sum), device)?;
        } else {
            sum.assign(terms[0].clone())?;
            for term in &terms[1..] {
                let mut local = term.clone();
                if !is_local(term) {
                    local = self.buffer(Purpose::Transfer, term.spec(), device)?;
                    local.assign(term.clone())?;
                }
                add(&[sum.clone(), local], Some(&sum), device)?;
            }
        }
        let outcome = work(sum);
        let count = self.buffers.len();
        self.buffers.retain(|(purpose, buffer)| *purpose != Purpose::Sum || buffer.is_private());
        // The traceback of an updater that has failed may hold the sum for a while.
        self.is_bypassed |= self.buffers.len() < count && outcome.is_ok();
        if self.is_bypassed {
            self.buffers.clear();
        }
        outcome
    }
}
