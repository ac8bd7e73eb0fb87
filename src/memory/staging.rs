//! Uploads that overlap with a GPU's queued work.
//!
//! That work may still use an upload's target, or whatever had its memory before. So the bytes travel
//! beside it into a staging buffer, and a copy within the GPU, which is far quicker, is queued behind it.
//!
//! The buffer has two halves, which are filled in turn. A half is filled again once the GPU has reached
//! the point at which it was left. The buffer is part of the pool's cache, and gives way to any request.

use super::derived::Name;
use super::pool::{ALIGNMENT, Pool};
use crate::cuda;
use crate::error::Result;
use crate::sync::Lock;

pub(super) const MAX_BYTES: usize = 1 << 30;
const MIN_HALF: usize = 1 << 20;
const ORIGIN: u64 = 1;
const NAME: Name = (ORIGIN, [0; 6]);

#[derive(Default)]
pub(super) struct Staging(Lock<Position>);

#[derive(Clone, Copy, Default)]
struct Position {
    half: usize,
    used: usize,
}

impl Staging {
    /// Queues a copy from the host. `source` is not needed after the call.
    pub(super) fn upload(&self, pool: &Pool, target: usize, source: &[u8]) -> Result<()> {
        let (gpu, len) = (pool.device().id, source.len());
        if !cuda::upload_waits(gpu, source)? {
            return cuda::upload(gpu, target, source);
        }
        let position = &mut *self.0.lock();
        let Some(mut buffer) = Buffer::holding(pool, len) else { return cuda::upload(gpu, target, source) };
        if !buffer.is_ready {
            cuda::mark_for_uploads(gpu).and_then(|()| cuda::follow_mark(gpu))?;
            (buffer.is_ready, *position) = (true, Position::default());
        } else if position.used + len > buffer.half {
            cuda::follow_mark(gpu).and_then(|()| cuda::mark_for_uploads(gpu))?;
            *position = Position { half: 1 - position.half, used: 0 };
        }
        let staged = buffer.address + position.half * buffer.half + position.used;
        position.used += len.next_multiple_of(ALIGNMENT);
        cuda::upload_beside(gpu, staged, source)?;
        cuda::copy(gpu, target, gpu, staged, len)
    }
}

/// The pool keeps the buffer while this lasts.
struct Buffer<'a> {
    pool: &'a Pool,
    address: usize,
    half: usize,
    /// False while uploads don't yet wait for the work that had this memory before.
    is_ready: bool,
}

impl<'a> Buffer<'a> {
    /// A half has room for the largest upload and some smaller ones: a batch and its labels.
    fn holding(pool: &'a Pool, len: usize) -> Option<Self> {
        let half = (len + len / 2).next_multiple_of(MIN_HALF);
        if 2 * half > MAX_BYTES {
            return None;
        }
        let kept = pool.with_copies(|copies| copies.borrow(&NAME));
        let kept = kept.map(|(address, bytes)| Self { pool, address, half: bytes / 2, is_ready: true });
        kept.filter(|buffer| len + len / 4 <= buffer.half).or_else(|| {
            pool.free_copies(ORIGIN);
            pool.allocate_copy(NAME, 2 * half).map(|address| Self { pool, address, half, is_ready: false })
        })
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.pool.with_copies(|copies| copies.give_back(&NAME, self.is_ready));
    }
}
