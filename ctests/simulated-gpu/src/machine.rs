//! The simulated machine: its devices and streams, and the gate that every call passes.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use crate::memory::Memory;
use crate::ptx::{Module, Program};
use crate::{Code, Fault, code, cudnn};

/// A real queue is bounded too: a launch into a full one blocks.
const QUEUE_LENGTH: usize = 1024;

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| Mutex::new(Machine::from_environment()));
/// The process that called `cuInit`. It is outside the lock, which a child may inherit locked.
pub static OWNER: AtomicU32 = AtomicU32::new(0);
/// How often the process has forked since `cuInit`.
pub static FORKS: AtomicU32 = AtomicU32::new(0);
/// While this is set, `cuModuleLoadData` doesn't return, and `IS_COMPILING` says that a thread is in it.
pub static STALLS_COMPILER: AtomicBool = AtomicBool::new(false);
pub static IS_COMPILING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The device whose primary context is current.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Device {
    pub memory: Memory,
    pub capacity: usize,
    pub allocated: usize,
    /// Held by an imaginary other process.
    pub taken: usize,
    pub retained: bool,
    /// The devices whose memory it has been given access to.
    pub peers: Vec<usize>,
}

impl Device {
    pub fn free(&self) -> usize {
        self.capacity.saturating_sub(self.allocated).saturating_sub(self.taken)
    }
}

type Job = Box<dyn FnOnce(&[Device]) -> Result<(), Fault> + Send>;

pub enum Work {
    Run(Job),
    Compute(Job),
    Await(Position),
}

/// The point in a stream's life at which `done` pieces of work have finished.
#[derive(Clone, Copy)]
pub struct Position {
    stream: usize,
    done: usize,
}

/// The first streams are the devices' legacy default streams.
#[derive(Default)]
pub struct Stream {
    pub device: usize,
    /// Whether it is ordered with its device's default stream.
    pub is_blocking: bool,
    pub queue: VecDeque<Work>,
    pub done: usize,
}

/// A range of pinned host memory.
pub struct Pinned {
    pub len: usize,
    /// The value of `FORKS` when it was pinned.
    pub forks: u32,
}

/// What a handle stands for. A handle is an index into the machine's objects, plus one.
pub enum Object {
    Context,
    Stream(usize),
    Event(Option<Position>),
    Module(Box<Module>),
    Function(Arc<Program>),
    /// A cuBLAS handle, and the handle of its stream.
    Blas(usize),
    Cudnn(cudnn::Object),
    Destroyed,
}

#[derive(Default)]
pub struct Machine {
    pub version: c_int,
    /// 90 for compute capability 9.0.
    pub capability: c_int,
    pub has_peer_links: bool,
    /// Whether kernels and products are only checked and counted.
    pub is_dry_run: bool,
    /// A fatal error, which stays with the process.
    pub fault: Option<Code>,
    /// How many launches and products have run.
    pub computed: u64,
    /// The code that every call of a function gives.
    pub broken: HashMap<String, Code>,
    pub devices: Vec<Device>,
    pub streams: Vec<Stream>,
    /// Each with its device. The first are the devices' contexts.
    pub objects: Vec<(usize, Object)>,
    pub pinned: BTreeMap<usize, Pinned>,
    pub calls: HashMap<&'static str, u64>,
    /// How many calls remain up to the one that fails, and its code.
    pub planned_failure: Option<(u64, Code)>,
    shut_down: bool,
}

pub fn setting(name: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(name) else { return default };
    let number = text.trim_end_matches("iB");
    let power = "KMGT".chars().position(|unit| number.ends_with(unit)).map_or(0, |index| index + 1);
    let number = number[..number.len() - power.min(1)].parse::<usize>();
    number.unwrap_or_else(|_| panic!("{name}={text} is not a number")) << (10 * power)
}

pub fn lock() -> MutexGuard<'static, Machine> {
    MACHINE.lock().expect("a panic here aborts")
}

/// Counts a call, fails it if a test planned that, and otherwise runs `work`.
pub fn call(name: &'static str, work: impl FnOnce(&mut Machine) -> Result<(), Code>) -> c_int {
    let owner = OWNER.load(SeqCst);
    let needs_init = !matches!(name, "cuInit" | "cuDriverGetVersion");
    if owner != std::process::id() && (owner != 0 || needs_init) {
        return code::NOT_INITIALIZED;
    }
    let machine = &mut *lock();
    *machine.calls.entry(name).or_default() += 1;
    machine.injected_failure(name).and_then(|()| work(machine)).err().unwrap_or(0)
}

/// The same for a call that needs a current context that is still alive. `work` gets its device.
pub fn in_context(name: &'static str, work: impl FnOnce(&mut Machine, usize) -> Result<(), Code>) -> c_int {
    call(name, |machine| {
        let device = CURRENT.get().ok_or(code::INVALID_CONTEXT)?;
        machine.alive()?;
        work(machine, device)
    })
}

pub fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Machine {
    fn from_environment() -> Self {
        let (count, capacity) =
            (setting("SIMULATED_GPU_DEVICES", 1), setting("SIMULATED_GPU_MEMORY", 4 << 30));
        Self {
            version: setting("SIMULATED_GPU_DRIVER_VERSION", 12_080) as c_int,
            capability: setting("SIMULATED_GPU_CAPABILITY", 90) as c_int,
            has_peer_links: setting("SIMULATED_GPU_PEER_LINKS", 1) != 0,
            is_dry_run: setting("SIMULATED_GPU_DRY_RUN", 0) != 0,
            streams: (0..count).map(|device| Stream { device, ..Stream::default() }).collect(),
            devices: (0..count).map(|_| Device { capacity, ..Device::default() }).collect(),
            objects: (0..count).map(|device| (device, Object::Context)).collect(),
            ..Self::default()
        }
    }

    fn injected_failure(&mut self, name: &str) -> Result<(), Code> {
        require(!self.shut_down, code::DEINITIALIZED)?;
        self.broken.get(name).map_or(Ok(()), |&code| Err(code))?;
        let Some((remaining, code)) = self.planned_failure.take() else { return Ok(()) };
        if remaining > 1 {
            self.planned_failure = Some((remaining - 1, code));
            return Ok(());
        }
        self.shut_down = code == code::DEINITIALIZED;
        if code::is_fatal(code) && self.devices.iter().any(|device| device.retained) {
            self.fault.get_or_insert(code);
        }
        Err(code)
    }

    pub fn alive(&self) -> Result<(), Code> {
        self.fault.map_or(Ok(()), Err)
    }

    pub fn create(&mut self, device: usize, object: Object) -> *mut c_void {
        self.objects.push((device, object));
        self.objects.len() as *mut c_void
    }

    /// The object behind a handle, with its device.
    pub fn any_object(&mut self, handle: *mut c_void) -> Result<&mut (usize, Object), Code> {
        self.objects.get_mut((handle as usize).wrapping_sub(1)).ok_or(code::INVALID_HANDLE)
    }

    /// The object behind a handle, which must belong to `device`.
    pub fn object(&mut self, device: usize, handle: *mut c_void) -> Result<&mut Object, Code> {
        let (owner, object) = self.any_object(handle)?;
        require(*owner == device, code::INVALID_HANDLE).map(|()| object)
    }

    /// The device of a context.
    pub fn context(&mut self, handle: *mut c_void) -> Result<usize, Code> {
        let Ok(&mut (device, Object::Context)) = self.any_object(handle) else {
            return Err(code::INVALID_CONTEXT);
        };
        require(self.devices[device].retained, code::INVALID_CONTEXT).map(|()| device)
    }

    /// The default stream must be named, as `CU_STREAM_LEGACY`: a null handle is one that was never set.
    pub fn stream(&mut self, device: usize, handle: *mut c_void) -> Result<usize, Code> {
        if handle as usize == 1 {
            return Ok(device);
        }
        let &mut Object::Stream(stream) = self.object(device, handle)? else {
            return Err(code::INVALID_HANDLE);
        };
        Ok(stream)
    }

    pub fn is_pinned(&self, address: usize) -> bool {
        self.pinned_at(address).is_some()
    }

    pub fn pinned_at(&self, address: usize) -> Option<&Pinned> {
        let (start, range) = self.pinned.range(..=address).next_back()?;
        (address < start + range.len).then_some(range)
    }

    /// Holds `work` back until something waits for it.
    pub fn enqueue(&mut self, stream: usize, work: Work) {
        // A device's default stream waits for all its blocking ones, and they for it.
        let Stream { device, is_blocking, .. } = self.streams[stream];
        for other in 0..self.streams.len() {
            let each = &self.streams[other];
            let is_ordered = if stream == device { each.is_blocking } else { is_blocking && other == device };
            if is_ordered && each.device == device && !each.queue.is_empty() {
                let end = self.end(other);
                self.streams[stream].queue.push_back(Work::Await(end));
            }
        }
        self.streams[stream].queue.push_back(work);
        self.run_until(Position { stream, done: self.end(stream).done.saturating_sub(QUEUE_LENGTH) });
    }

    pub fn submit(
        &mut self,
        stream: usize,
        job: impl FnOnce(&[Device]) -> Result<(), Fault> + Send + 'static,
    ) {
        self.enqueue(stream, Work::Run(Box::new(job)));
    }

    /// Submits a kernel or a library's routine.
    pub fn compute(
        &mut self,
        stream: usize,
        job: impl FnOnce(&[Device]) -> Result<(), Fault> + Send + 'static,
    ) {
        self.enqueue(
            stream,
            Work::Compute(if self.is_dry_run { Box::new(|_| Ok(())) } else { Box::new(job) }),
        );
    }

    pub fn end(&self, stream: usize) -> Position {
        Position { stream, done: self.streams[stream].done + self.streams[stream].queue.len() }
    }

    /// Runs no more than it must, on this stream or any other.
    pub fn run_until(&mut self, goal: Position) {
        let mut goals = vec![goal];
        while let Some(&Position { stream, done }) = goals.last() {
            if self.streams[stream].done >= done {
                goals.pop();
                continue;
            }
            if let Some(&Work::Await(other)) = self.streams[stream].queue.front()
                && self.streams[other.stream].done < other.done
            {
                goals.push(other);
                continue;
            }
            let Stream { device, queue, done, .. } = &mut self.streams[stream];
            *done += 1;
            self.computed += u64::from(matches!(queue.front(), Some(Work::Compute(_))));
            if let (Some(Work::Run(job) | Work::Compute(job)), None) = (queue.pop_front(), self.fault)
                && let Err(Fault { code, reason }) = job(&self.devices)
            {
                eprintln!("simulated GPU {device}: error {code}: {reason}");
                self.fault = Some(code);
            }
        }
    }
}
