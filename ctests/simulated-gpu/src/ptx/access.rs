//! Loads, stores and atomics. Every access is checked for bounds and alignment.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Decoded;
use super::decode::{Decoder, Symbol};
use super::rounding::{Direction, Exact, Format};
use super::syntax::{Instruction, Integer, Operand, Type, unknown};
use super::warp::{Action, LANES, Mask, Row, Warp, lanes_of};
use crate::memory::Region;
use crate::{Fault, code};

/// Where the `extern __shared__` array starts: far from the others, so that an overrun shows.
pub const DYNAMIC_SHARED: u64 = 1 << 20;
/// A generic address holds its space's number above this many bits.
const WINDOW_BITS: u32 = 60;

/// Constants live in global memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
    Parameter,
    Generic,
}

impl Space {
    fn window(self) -> u64 {
        (self as u64) << WINDOW_BITS
    }
}

/// A memory operand.
#[derive(Clone, Copy)]
struct Place {
    space: Space,
    base: Row,
    offset: u64,
    /// The width of the base register.
    mask: u64,
    bytes: u64,
    writes: bool,
}

type Pointers = [*mut u8; LANES];

impl Place {
    /// Checks each active lane's access, and gives its aligned host address.
    #[inline]
    fn locate(self, warp: &Warp, mask: Mask, pointers: &mut Pointers) -> Result<(), Fault> {
        let (mut region, mut stride) = (Region::EMPTY, 0);
        let bases = &warp.rows[self.base];
        let address = |lane: usize| bases[lane].wrapping_add(self.offset) & self.mask;
        if mask == Mask::MAX {
            // Usually one region holds all, and one vectorised pass shows it.
            (region, stride) = self.region(warp, address(0))?;
            let (last, mut signs, mut low_bits) = (region.len - self.bytes, 0, 0);
            for (lane, pointer) in pointers.iter_mut().enumerate() {
                let offset = address(lane).wrapping_sub(region.start);
                (signs, low_bits) = (signs | offset | last.wrapping_sub(offset), low_bits | offset);
                *pointer =
                    region.contents.wrapping_add(offset as usize).wrapping_add(lane.wrapping_mul(stride));
            }
            if signs >> 63 == 0 && low_bits & (self.bytes - 1) == 0 {
                return Ok(());
            }
        }
        for lane in lanes_of(mask) {
            let address = address(lane);
            if region.find(address, self.bytes).is_none() {
                (region, stride) = self.region(warp, address)?;
            }
            if address & (self.bytes - 1) != 0 {
                return Err(self.fault(code::MISALIGNED_ADDRESS, "misaligned", address));
            }
            pointers[lane] = region.contents.wrapping_add((address - region.start) as usize + lane * stride);
        }
        Ok(())
    }

    /// The region that holds an access, and how far apart the lanes' copies of it are.
    fn region(self, warp: &Warp, address: u64) -> Result<(Region, usize), Fault> {
        let mut spaces = [Space::Shared, Space::Local, Space::Parameter].into_iter();
        let (space, window) = match self.space {
            Space::Generic => spaces
                .find(|&space| space as u64 == address >> WINDOW_BITS)
                .map_or((Space::Global, 0), |space| (space, space.window())),
            space => (space, 0),
        };
        let (region, stride) = match space {
            Space::Shared => (warp.shared[usize::from(address - window >= DYNAMIC_SHARED)], 0),
            Space::Local => (warp.local, warp.local_stride),
            Space::Parameter if self.writes => (Region::EMPTY, 0),
            Space::Parameter => (warp.parameters, 0),
            _ => (warp.global.region(address), 0),
        };
        let region = Region { start: region.start + window, ..region };
        match region.find(address, self.bytes) {
            Some(_) => Ok((region, stride)),
            None => Err(self.fault(code::ILLEGAL_ADDRESS, "out-of-bounds", address)),
        }
    }

    #[cold]
    fn fault(self, code: i32, kind: &str, address: u64) -> Fault {
        let (Self { space, bytes, .. }, verb) = (self, if self.writes { "write" } else { "read" });
        Fault { code, reason: format!("{kind} {verb} of {bytes} bytes at {space:?} address {address:#x}") }
    }
}

/// An unsigned type that memory is moved in.
trait Unit: Copy + Into<u64> + 'static {
    fn truncate(bits: u64) -> Self;
}

macro_rules! units {
    ($($unit:ty),+) => {$(
        impl Unit for $unit {
            fn truncate(bits: u64) -> Self {
                bits as Self
            }
        }
    )+};
}
units!(u8, u16, u32, u64);

#[inline(always)]
fn each_lane(mask: Mask, visit: impl FnMut(usize)) {
    if mask == Mask::MAX { (0..LANES).for_each(visit) } else { lanes_of(mask).for_each(visit) }
}

fn load<T: Unit>(place: Place, targets: Vec<Row>, int: Integer) -> Action {
    Box::new(move |warp, mask| {
        let mut pointers = [std::ptr::null_mut(); LANES];
        place.locate(warp, mask, &mut pointers)?;
        for (index, &target) in targets.iter().enumerate() {
            let row = &mut warp.rows[target];
            // SAFETY: `locate` checked the whole vector of each active lane.
            let read = |lane: usize| unsafe { pointers[lane].cast::<T>().add(index).read_unaligned() }.into();
            match int.sign {
                0 => each_lane(mask, |lane| row[lane] = read(lane)),
                _ => each_lane(mask, |lane| row[lane] = int.extend(read(lane))),
            }
        }
        Ok(())
    })
}

fn store<T: Unit>(place: Place, sources: Vec<Row>, _: Integer) -> Action {
    Box::new(move |warp, mask| {
        let mut pointers = [std::ptr::null_mut(); LANES];
        place.locate(warp, mask, &mut pointers)?;
        for (index, &source) in sources.iter().enumerate() {
            let row = &warp.rows[source];
            // SAFETY: `locate` checked the whole vector of each active lane.
            each_lane(mask, |lane| unsafe {
                pointers[lane].cast::<T>().add(index).write_unaligned(T::truncate(row[lane]))
            });
        }
        Ok(())
    })
}

fn place(
    decoder: &mut Decoder,
    operand: &Operand,
    space: Space,
    bytes: usize,
    writes: bool,
) -> Decoded<Place> {
    let (name, offset) = match *operand {
        Operand::Name(name) => (name, 0),
        Operand::Offset(name, offset) => (name, offset),
        _ => return Err("unknown form of address".into()),
    };
    let (space, base, mask) = match decoder.symbol(name)? {
        Symbol::Register(row, kind) => (space, row, kind.integer().mask),
        Symbol::Variable(space, address) => (space, decoder.constant(address), u64::MAX),
    };
    Ok(Place { space, base, offset, mask, bytes: bytes as u64, writes })
}

pub fn decode(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Action> {
    let kind = instruction.first_type()?;
    let space = match instruction.choose(&["global", "const", "shared", "local", "param"]) {
        "global" | "const" => Space::Global,
        "shared" => Space::Shared,
        "local" => Space::Local,
        "param" => Space::Parameter,
        _ => Space::Generic,
    };
    // Caching and ordering mean nothing when one thread runs at a time.
    let hints = [
        "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "relaxed", "acquire", "release",
        "acq_rel", "cta", "gpu", "sys",
    ];
    instruction.modifiers.retain(|modifier| !hints.contains(modifier));
    match instruction.name {
        "cvta" => {
            let shift = if instruction.has("to") { space.window().wrapping_neg() } else { space.window() };
            Ok(decoder.rows(instruction)?.fast(move |address, _, _| address.wrapping_add(shift)))
        }
        "atom" | "red" => atomic(decoder, instruction, space, kind),
        name => {
            instruction.choose(&["v2", "v4"]);
            let writes = name == "st";
            let values = instruction.operand(usize::from(writes))?.members();
            let place = place(
                decoder,
                instruction.operand(usize::from(!writes))?,
                space,
                kind.bytes() * values.len(),
                writes,
            )?;
            let rows =
                values.iter().map(|value| if writes { decoder.source(value) } else { decoder.target(value) });
            let [load, store]: [fn(_, _, _) -> _; 2] = match kind.bits {
                8 => [load::<u8>, store::<u8>],
                16 => [load::<u16>, store::<u16>],
                32 => [load::<u32>, store::<u32>],
                64 => [load::<u64>, store::<u64>],
                _ => return Err(unknown()),
            };
            Ok((if writes { store } else { load })(place, rows.collect::<Decoded<_>>()?, kind.integer()))
        }
    }
}

/// How many floating-point numbers have been added atomically. On a real GPU, their order varies.
pub static FLOAT_ATOMICS: AtomicU64 = AtomicU64::new(0);

fn atomic(decoder: &mut Decoder, instruction: &mut Instruction, space: Space, kind: Type) -> Decoded<Action> {
    instruction.has("noftz");
    let adds_floats = kind.is_float() && instruction.modifiers.last() == Some(&"add");
    let update: fn(Type, u64, u64, u64) -> u64 = match instruction.modifiers.pop().unwrap_or_default() {
        "add" if adds_floats => |kind, old, b, _| {
            let format = Format { bits: kind.bits, flushes: kind.bits == 32 };
            format.write(Exact(format.read(old) + format.read(b), 0.0), Direction::Nearest)
        },
        "add" => |_, old, b, _| old.wrapping_add(b),
        "and" => |_, old, b, _| old & b,
        "or" => |_, old, b, _| old | b,
        "xor" => |_, old, b, _| old ^ b,
        "exch" => |_, _, b, _| b,
        "cas" => |kind, old, b, c| if old == b & kind.integer().mask { c } else { old },
        "min" => |kind, old, b, _| std::cmp::min_by_key(old, b, |&x| kind.integer().rank(x)),
        "max" => |kind, old, b, _| std::cmp::max_by_key(old, b, |&x| kind.integer().rank(x)),
        "inc" => |kind, old, b, _| if old >= b & kind.integer().mask { 0 } else { old + 1 },
        "dec" => |kind, old, b, _| if old == 0 || old > b & kind.integer().mask { b } else { old - 1 },
        _ => return Err(unknown()),
    };
    let first = usize::from(instruction.name == "atom");
    let target = if first == 1 { decoder.target(instruction.operand(0)?)? } else { decoder.new_row() };
    let place = place(decoder, instruction.operand(first)?, space, kind.bytes(), true)?;
    let b = decoder.source(instruction.operand(first + 1)?)?;
    let c = decoder.source(instruction.operand(first + 2).unwrap_or(&Operand::Number(0)))?;
    Ok(Box::new(move |warp, mask| {
        let mut pointers = [std::ptr::null_mut(); LANES];
        place.locate(warp, mask, &mut pointers)?;
        if adds_floats {
            FLOAT_ATOMICS.fetch_add(mask.count_ones().into(), Relaxed);
        }
        for lane in lanes_of(mask) {
            // SAFETY: `locate` checked these bytes.
            let (bytes, mut old) =
                (unsafe { std::slice::from_raw_parts_mut(pointers[lane], kind.bytes()) }, [0; 8]);
            old[..bytes.len()].copy_from_slice(bytes);
            let old = u64::from_le_bytes(old);
            bytes.copy_from_slice(
                &update(kind, old, warp.rows[b][lane], warp.rows[c][lane]).to_le_bytes()[..kind.bytes()],
            );
            warp.rows[target][lane] = old;
        }
        Ok(())
    }))
}
