//! The choice of instruction set, made once at run time.

use once_cell::race::OnceRef;

use crate::error::{Error, Result};

const SETTING: &str = "MXKEEL_CPU_ISA";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    Avx512,
    Avx2,
    Neon,
    Portable,
}

impl InstructionSet {
    /// Best first, and in the order of the discriminants.
    const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    pub fn name(self) -> &'static str {
        ["avx512", "avx2", "neon", "portable"][self as usize]
    }

    fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => x86::Avx512::is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => x86::Avx2::is_available(),
            Self::Neon => cfg!(target_arch = "aarch64"),
            other => other == Self::Portable,
        }
    }

    fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|set| set.is_available())
    }

    fn best() -> Self {
        Self::available().next().unwrap_or(Self::Portable)
    }

    fn parse(setting: &str) -> Result<Self> {
        if setting.is_empty() {
            return Ok(Self::best());
        }
        Self::available().find(|set| set.name() == setting).ok_or_else(|| {
            let names: Vec<_> = Self::available().map(Self::name).collect();
            Error::invalid(format!(
                "{SETTING} is '{setting}', but this processor offers {}",
                names.join(", ")
            ))
        })
    }

    fn from_environment() -> Result<Self> {
        Self::parse(&std::env::var_os(SETTING).unwrap_or_default().to_string_lossy())
    }
}

/// Fails if `MXKEEL_CPU_ISA` names an instruction set that is unknown or that this processor lacks.
pub fn check_setting() -> Result<()> {
    InstructionSet::from_environment().map(drop)
}

/// The instruction set in use, which never changes. A bad setting gives the best one; [`check_setting`] reports it.
#[inline]
pub fn instruction_set() -> InstructionSet {
    static CHOSEN: OnceRef<InstructionSet> = OnceRef::new();

    #[cold]
    fn decide() -> &'static InstructionSet {
        let set = InstructionSet::from_environment().unwrap_or_else(|_| InstructionSet::best());
        &InstructionSet::ALL[set as usize]
    }

    *CHOSEN.get_or_init(decide)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    /// Defines a type whose values prove that the processor has some features.
    macro_rules! proof {
        ($name:ident: $($feature:tt)+) => {
            pub struct $name(pub(super) ());

            impl $name {
                pub(super) fn is_available() -> bool {
                    $(is_x86_feature_detected!($feature))&&+
                }

                /// The bound must be `FnOnce` itself. Any other kind of closure is called through a shim
                /// that is not always inlined, and then every intrinsic in it becomes a call.
                #[inline(always)]
                pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
                    #[inline]
                    $(#[target_feature(enable = $feature)])+
                    fn with_features<R>(body: impl FnOnce() -> R) -> R {
                        body()
                    }
                    // SAFETY: `self` is the proof.
                    unsafe { with_features(body) }
                }
            }
        };
    }

    proof!(Avx2: "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "popcnt");
    proof!(Avx512: "avx512f" "avx512bw" "avx512dq" "avx512vl" "bmi1" "bmi2" "lzcnt" "popcnt");
}

/// Proof that the processor has the chosen instruction set.
pub(super) enum Processor {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    /// What all of the library is compiled for, which on AArch64 includes NEON.
    Baseline,
}

impl Processor {
    #[inline(always)]
    pub(super) fn chosen() -> Self {
        match instruction_set() {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => Self::Avx512(x86::Avx512(())),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => Self::Avx2(x86::Avx2(())),
            _ => Self::Baseline,
        }
    }
}

/// Runs `body` compiled for the chosen instruction set, so that the compiler vectorises its loops at full width.
///
/// Only inlined code gains: write `vectorize(#[inline(always)] || ..)`, and mark what it calls likewise. A
/// number that it captures by reference might be in the slice that it writes, which can keep a loop scalar; use `move`.
#[inline(always)]
pub fn vectorize<R>(body: impl FnOnce() -> R) -> R {
    match Processor::chosen() {
        #[cfg(target_arch = "x86_64")]
        Processor::Avx512(proof) => proof.vectorize(body),
        #[cfg(target_arch = "x86_64")]
        Processor::Avx2(proof) => proof.vectorize(body),
        Processor::Baseline => body(),
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Likewise for a line that is needed later, and should stay out of the first-level cache until then.
#[inline(always)]
pub(super) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_named() {
        let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
        for setting in ["sse9", foreign] {
            let message = InstructionSet::parse(setting).unwrap_err().to_string();
            assert!(message.contains(setting) && message.contains("portable"), "{message}");
        }
    }

    #[test]
    fn the_setting_is_obeyed() {
        let wanted = std::env::var(SETTING).unwrap_or(InstructionSet::best().name().into());
        assert_eq!(instruction_set().name(), wanted);
    }

    /// The choice is fixed for a process, so each other instruction set gets a process of its own.
    #[test]
    fn every_instruction_set_passes() {
        for set in InstructionSet::available().filter(|&set| set != instruction_set()) {
            let run = std::process::Command::new(std::env::current_exe().unwrap())
                .args(["cpu::", "--skip", "every_instruction_set_passes", "--skip", "cpu::threads"])
                .env(SETTING, set.name())
                .output()
                .unwrap();
            assert!(run.status.success(), "{set:?}: {}", String::from_utf8_lossy(&run.stdout));
        }
    }
}
