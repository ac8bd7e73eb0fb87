//! Runs a launch: blocks one after another, and in a block each warp up to the next barrier. So a
//! warp never sees what a later one writes unless a barrier lies between. Odd blocks run their
//! warps backwards, so that neither order can be relied on.

use super::access::DYNAMIC_SHARED;
use super::decode::{Effect, Preset, Program};
use super::warp::{LANES, Mask, Warp, lanes_of};
use crate::memory::{Memory, POISON, Region};
use crate::{Fault, code};

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub parameters: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// At a shuffle or vote, for the other lanes that it names.
    Gathering,
    AtBarrier,
}

/// The lanes of a warp that are at the same step.
#[derive(Clone, Copy)]
struct Path {
    step: usize,
    mask: Mask,
    state: State,
}

/// The position of the `index`th cell of a box, with x varying fastest.
fn coordinates(index: u64, [width, height, _]: [u32; 3]) -> [u64; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    [index % width, index / width % height, index / width / height]
}

fn volume(extents: [u32; 3]) -> u64 {
    extents.into_iter().map(u64::from).product()
}

impl Launch {
    /// The limits of compute capability 7.5 and later.
    pub fn is_within_limits(&self, program: &Program) -> bool {
        let within = |extents: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]))
        };
        within(self.grid, [i32::MAX as u32, 65_535, 65_535])
            && within(self.block, [1024, 1024, 64])
            && volume(self.block) <= program.max_threads.min(1024)
            && program.shared_bytes + self.shared_bytes <= 48 << 10
            && self.parameters.len() <= 4096
    }

    pub(crate) fn run(mut self, program: &Program, global: &Memory) -> Result<(), Fault> {
        let threads = volume(self.block) as usize;
        let (count, local_stride) = (threads.div_ceil(LANES), program.local_bytes);
        let mut bytes = [program.shared_bytes, self.shared_bytes, count * LANES * local_stride]
            .map(|len| vec![POISON; len]);
        let [fixed, dynamic, local] = &mut bytes;
        let (shared, local) =
            ([Region::over(0, fixed), Region::over(DYNAMIC_SHARED, dynamic)], Region::over(0, local));
        let parameters = Region::over(0, &mut self.parameters);

        let new_warp = |index: usize| {
            let contents = local.contents.wrapping_add(index * LANES * local_stride);
            let local = Region { start: 0, len: local_stride as u64, contents };
            let mut rows = vec![[0; LANES]; program.rows];
            for (&preset, &row) in &program.presets {
                rows[row] = std::array::from_fn(|lane| match preset {
                    Preset::Constant(value) => value,
                    Preset::Thread(axis) => coordinates((index * LANES + lane) as u64, self.block)[axis],
                    Preset::BlockSize(axis) => self.block[axis].into(),
                    Preset::GridSize(axis) => self.grid[axis].into(),
                    Preset::Lane => lane as u64,
                    Preset::Block(_) => 0,
                });
            }
            (Warp { rows, global, parameters, shared, local, local_stride }, Vec::new())
        };
        let mut warps: Vec<_> = (0..count).map(new_warp).collect();
        let block_rows = [0, 1, 2].map(|axis| program.presets.get(&Preset::Block(axis)));

        for block in 0..volume(self.grid) {
            let position = coordinates(block, self.grid);
            for region in shared {
                // SAFETY: the region is one of the vectors above, which nothing else borrows.
                unsafe { region.contents.write_bytes(POISON, region.len as usize) };
            }
            for (index, (warp, paths)) in warps.iter_mut().enumerate() {
                for (row, value) in block_rows.into_iter().zip(position) {
                    row.into_iter().for_each(|&row| warp.rows[row] = [value; LANES]);
                }
                let mask = Mask::MAX >> ((index + 1) * LANES).saturating_sub(threads);
                paths.push(Path { step: 0, mask, state: State::Ready });
            }
            while warps.iter().any(|(_, paths)| !paths.is_empty()) {
                for turn in 0..count {
                    let index = if block % 2 == 0 { turn } else { count - 1 - turn };
                    let (warp, paths) = &mut warps[index];
                    advance(program, warp, paths).map_err(|(step, Fault { code, reason })| {
                        let (name, text) = (program.name, program.steps[step].text);
                        Fault {
                            code,
                            reason: format!("{reason} in {name}, block {position:?}, warp {index}: `{text}`"),
                        }
                    })?;
                }
                release_barrier(program, &mut warps);
            }
        }
        Ok(())
    }
}

/// Every thread has exited or is at a barrier.
fn release_barrier(program: &Program, warps: &mut [(Warp, Vec<Path>)]) {
    let tally = |path: &Path| {
        if let Effect::Barrier(tally) = &program.steps[path.step].effect { tally.as_ref() } else { None }
    };
    let (mut holding, mut all) = (0, 0);
    for (warp, paths) in warps.iter() {
        for path in paths {
            all += path.mask.count_ones();
            holding += tally(path).map_or(0, |tally| (warp.holds(tally.predicate) & path.mask).count_ones());
        }
    }
    for (warp, paths) in warps {
        for path in paths {
            if let Some(tally) = tally(path) {
                warp.write(tally.target, path.mask, &[(tally.result)(holding, all).into(); LANES]);
            }
            (path.step, path.state) = (path.step + 1, State::Ready);
        }
    }
}

/// Removes the paths at `step`, except those held at a barrier, and returns their lanes.
fn absorb(paths: &mut Vec<Path>, step: usize) -> Mask {
    let here = |path: &mut Path| path.step == step && path.state != State::AtBarrier;
    paths.extract_if(.., here).fold(0, |mask, path| mask | path.mask)
}

/// Runs a warp until each of its lanes has exited or is at a barrier. The path that is furthest
/// behind always goes first, which brings diverged lanes together again. The error has the step.
fn advance(program: &Program, warp: &mut Warp, paths: &mut Vec<Path>) -> Result<(), (usize, Fault)> {
    let first_in =
        |paths: &[Path], state| paths.iter().filter(|path| path.state == state).map(|path| path.step).min();
    'paths: while let Some(mut step) = first_in(paths, State::Ready) {
        let mut mask = absorb(paths, step);
        let mut horizon = first_in(paths, State::Ready).unwrap_or(usize::MAX);
        while step < horizon {
            let current = &program.steps[step];
            let active = match current.guard {
                None => mask,
                Some((predicate, true)) => mask & !warp.holds(predicate),
                Some((predicate, false)) => mask & warp.holds(predicate),
            };
            if active != mask && active != 0 && !matches!(current.effect, Effect::Compute(_)) {
                paths.push(Path { step: step + 1, mask: mask & !active, state: State::Ready });
                (mask, horizon) = (active, step + 1);
            }
            match &current.effect {
                _ if active == 0 => {}
                Effect::Compute(action) => action(warp, active).map_err(|fault| (step, fault))?,
                Effect::Branch(target) => {
                    step = *target;
                    continue;
                }
                Effect::Collective(members, action) => {
                    mask |= absorb(paths, step);
                    let named =
                        lanes_of(mask).fold(0, |named, lane| named | warp.rows[*members][lane] as Mask);
                    if paths.iter().any(|path| path.mask & named != 0) {
                        paths.push(Path { step, mask, state: State::Gathering });
                        continue 'paths;
                    }
                    action(warp, mask).map_err(|fault| (step, fault))?;
                }
                Effect::Barrier(_) => {
                    paths.push(Path { step, mask, state: State::AtBarrier });
                    continue 'paths;
                }
                Effect::Exit => {
                    // No one waits for a lane that has exited.
                    let gathering = paths.iter_mut().filter(|path| path.state == State::Gathering);
                    gathering.for_each(|path| path.state = State::Ready);
                    continue 'paths;
                }
            }
            step += 1;
        }
        paths.push(Path { step, mask, state: State::Ready });
    }
    first_in(paths, State::Gathering).map_or(Ok(()), |step| {
        Err((step, Fault { code: code::LAUNCH_TIMEOUT, reason: "a wait for lanes that never arrive".into() }))
    })
}
