//! The streams that one call took, so that it can be repeated with the same values.

use std::cell::Cell;

use super::Stream;

#[derive(Clone, Copy, Default)]
pub struct Draws {
    streams: [Option<Stream>; 2],
    /// How many have been taken.
    count: usize,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    Noting(Draws),
    Repeating(Draws),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Idle) };
}

#[inline]
fn during<T>(state: State, work: impl FnOnce() -> T) -> (T, State) {
    struct Restore(State);
    impl Drop for Restore {
        fn drop(&mut self) {
            STATE.set(self.0);
        }
    }
    let _restore = Restore(STATE.replace(state));
    (work(), STATE.get())
}

impl Draws {
    /// Gives none if `work` took too many to remember.
    #[inline]
    pub fn noting<T>(work: impl FnOnce() -> T) -> (T, Option<Self>) {
        match during(State::Noting(Self::default()), work) {
            (result, State::Noting(draws)) if draws.count <= draws.streams.len() => (result, Some(draws)),
            (result, _) => (result, None),
        }
    }

    /// `work` gets these streams again, and the generator stays as it is.
    pub fn repeating<T>(self, work: impl FnOnce() -> T) -> T {
        during(State::Repeating(Self { count: 0, ..self }), work).0
    }
}

pub(super) fn repeated() -> Option<Stream> {
    let State::Repeating(draws) = STATE.get() else { return None };
    STATE.set(State::Repeating(Draws { count: draws.count + 1, ..draws }));
    *draws.streams.get(draws.count)?
}

pub(super) fn note(stream: Stream) {
    if let State::Noting(mut draws) = STATE.get() {
        draws.streams.iter_mut().skip(draws.count).take(1).for_each(|slot| *slot = Some(stream));
        STATE.set(State::Noting(Draws { count: draws.count + 1, ..draws }));
    }
}
