//! The shapes of filter that have transforms, and the tiles of outputs for each.

pub const MAX_TAPS: usize = 25;

/// Each pair is for the rows and the columns.
pub trait Form {
    const TAPS: [usize; 2];
    const TILE: [usize; 2];
    const POINTS: [usize; 2] = [Self::TAPS[0] + Self::TILE[0] - 1, Self::TAPS[1] + Self::TILE[1] - 1];
}

pub struct Of<const HIGH: usize, const WIDE: usize, const TALL: usize, const BROAD: usize>;

impl<const HIGH: usize, const WIDE: usize, const TALL: usize, const BROAD: usize> Form
    for Of<HIGH, WIDE, TALL, BROAD>
{
    const TAPS: [usize; 2] = [HIGH, WIDE];
    const TILE: [usize; 2] = [TALL, BROAD];
}

/// Gives the list to another macro.
macro_rules! with_forms {
    ($then:ident $($arguments:tt)*) => {
        $crate::cpu::convolution::winograd::forms::$then! {
            $($arguments)*
            [3, 3, 2, 2] [3, 3, 4, 4] [5, 5, 2, 2] [1, 3, 1, 4] [3, 1, 4, 1] [1, 7, 1, 2] [7, 1, 2, 1]
        }
    };
}

macro_rules! listed {
    ($([$high:tt, $wide:tt, $tall:tt, $broad:tt])+) => { &[$(([$high, $wide], [$tall, $broad])),+] };
}

macro_rules! matched {
    ($plan:expr, $kernel:ident $arguments:tt $([$high:tt, $wide:tt, $tall:tt, $broad:tt])+) => {
        match ($plan.height.kernel, $plan.width.kernel, $plan.tile) {
            $(($high, $wide, [$tall, $broad]) => {
                $kernel::<T, V, $crate::cpu::convolution::winograd::forms::Of<$high, $wide, $tall, $broad>> $arguments
            })+
            _ => unreachable!("a plan has one of the forms"),
        }
    };
}

/// Calls a kernel that is also generic over the plan's [`Form`].
macro_rules! for_form {
    ($plan:expr, $kernel:ident $arguments:tt) => {
        $crate::cpu::convolution::winograd::forms::with_forms!(matched $plan, $kernel $arguments)
    };
}

pub(super) use {for_form, listed, matched, with_forms};

/// The taps and the tile of each form.
pub const FORMS: &[([usize; 2], [usize; 2])] = with_forms!(listed);
