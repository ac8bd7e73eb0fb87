//! The library's own source for array locks, the fork gate and the workers, over shuttle's scheduler.
//!
//! Those files take their atomics, locks and threads from `crate::sync`. Here that module lets shuttle choose
//! which thread goes on at each step. The other modules are the least that the files need to compile.

// The unit tests in those files need real threads.
#![cfg(not(test))]

/// All of shuttle's threads share one real thread.
macro_rules! thread_local {
    ($($(#[$attribute:meta])* static $name:ident: Cell<$type:ty> = const { $value:expr };)+) => {$(
        static $name: $crate::sync::Local<$type> = {
            shuttle::thread_local!(static KEY: Cell<$type> = $value);
            $crate::sync::Local(&KEY)
        };
    )+};
}

#[macro_use]
#[allow(unused_macros)]
#[path = "../../../src/error.rs"]
pub mod error;
#[allow(dead_code)]
#[path = "../../../src/cpu/disjoint.rs"]
mod disjoint;
#[path = "../../../src/fault.rs"]
pub mod fault;
#[path = "../../../src/fork.rs"]
pub mod fork;
#[path = "../../../src/speculation.rs"]
pub mod speculation;
#[path = "../../../src/storage/locks.rs"]
pub mod storage;
#[path = "../../../src/cpu/threads.rs"]
pub mod threads;

pub mod spawn;
pub mod sync;

pub type Contents = u32;

#[derive(Default)]
pub struct Turns {}

pub mod device {
    pub struct Device;
}

pub mod memory {
    use std::ops::{Deref, DerefMut};

    use crate::error::Result;

    pub struct Scratch<T>(Vec<T>);

    impl<T: bytemuck::Pod> Scratch<T> {
        pub fn new(len: usize) -> Result<Self> {
            Ok(Self(vec![T::zeroed(); len]))
        }
    }

    impl<T> Deref for Scratch<T> {
        type Target = [T];
        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> DerefMut for Scratch<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }

    pub mod heap {
        pub fn take_shortage() -> usize {
            0
        }

        pub fn note_shortage(_: usize) {}

        pub fn extend_small<T>(
            list: &mut impl Extend<T>,
            items: impl Iterator<Item = T>,
        ) -> super::Result<()> {
            list.extend(items);
            Ok(())
        }
    }
}
