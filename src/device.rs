//! Where an array lives: what MXNet calls a context.

use std::fmt;

use crate::error::Result;

/// The discriminants are MXNet's device type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    Cpu = 1,
    Gpu = 2,
    /// Host memory that a GPU can copy to and from directly.
    CpuPinned = 3,
    /// Host memory that other processes can map.
    CpuShared = 5,
}

impl DeviceKind {
    const ALL: [Self; 4] = [Self::Cpu, Self::Gpu, Self::CpuPinned, Self::CpuShared];

    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::CpuPinned => "cpu_pinned",
            Self::CpuShared => "cpu_shared",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub kind: DeviceKind,
    /// Which GPU. For host memory it is only a label: `cpu(0)` and `cpu(1)` share one pool.
    pub id: u32,
}

impl Device {
    pub const CPU: Self = Self { kind: DeviceKind::Cpu, id: 0 };

    pub fn from_codes(dev_type: i32, dev_id: i32) -> Result<Self> {
        let Some(&kind) = DeviceKind::ALL.iter().find(|&&kind| kind as i32 == dev_type) else {
            bail!(
                "dev_type {dev_type} is not a device type; use 1 (cpu), 2 (gpu), 3 (cpu_pinned) or 5 (cpu_shared)"
            );
        };
        // A negative number asks for the default device of its kind.
        Ok(Self { kind, id: u32::try_from(dev_id).unwrap_or(0) })
    }

    /// Reads the form that [`Display`](fmt::Display) writes, such as `gpu(0)`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, id) = text.strip_suffix(')')?.split_once('(')?;
        let kind = *DeviceKind::ALL.iter().find(|kind| kind.name() == name)?;
        Self::from_codes(kind as i32, id.parse().ok()?).ok()
    }

    pub fn is_gpu(self) -> bool {
        self.kind == DeviceKind::Gpu
    }

    /// Where results computed from an array on this device go: pinned and shared memory give plain memory.
    pub fn for_results(self) -> Self {
        if self.is_gpu() { self } else { Self { kind: DeviceKind::Cpu, ..self } }
    }

    /// Whether one operator can use arrays from both devices.
    pub fn shares_memory_with(self, other: Self) -> bool {
        self == other || !(self.is_gpu() || other.is_gpu())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.kind.name(), self.id)
    }
}
