//! Integer and bit instructions, moves and comparisons.

use std::cmp::Ordering;

use super::decode::Decoder;
use super::syntax::{Instruction, Operand, Type, unknown};
use super::warp::{Action, Rows, sequence};
use super::{Decoded, float};

pub fn decode(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Action> {
    let (kind, rows) = (instruction.first_type()?, decoder.rows(instruction)?);
    let (int, bits) = (kind.integer(), u64::from(kind.bits));
    let part = instruction.choose(match instruction.name {
        "mul" | "mad" | "madc" => &["lo", "hi", "wide"],
        "shf" => &["l", "r"],
        _ => &[],
    });
    let high = move |a, b| (int.value(a).wrapping_mul(int.value(b)) >> bits) as u64;
    let sets_carry = instruction.has("cc");
    if sets_carry || matches!(instruction.name, "addc" | "subc" | "madc") {
        return with_carry(decoder, instruction.name, part, kind, rows, sets_carry, high);
    }
    Ok(match (instruction.name, part) {
        ("add", _) => rows.fast(|a, b, _| a.wrapping_add(b)),
        ("sub", _) => rows.fast(|a, b, _| a.wrapping_sub(b)),
        ("neg", _) => rows.fast(|a, _, _| a.wrapping_neg()),
        ("and", _) => rows.fast(|a, b, _| a & b),
        ("or", _) => rows.fast(|a, b, _| a | b),
        ("xor", _) => rows.fast(|a, b, _| a ^ b),
        ("not", _) => rows.fast(|a, _, _| !a),
        ("min", _) => rows.fast(move |a, b, _| if int.rank(a) < int.rank(b) { a } else { b }),
        ("max", _) => rows.fast(move |a, b, _| if int.rank(a) > int.rank(b) { a } else { b }),
        ("abs", _) => rows.fast(move |a, _, _| if a & int.sign == 0 { a } else { a.wrapping_neg() }),
        ("mul" | "mad", "lo" | "wide") => {
            rows.fast(move |a, b, c| int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c))
        }
        ("mul" | "mad", "hi") => rows.slow(move |[a, b, c, _]| high(a, b).wrapping_add(c)),
        ("shl", _) => rows.fast(|a, b, _| a.unbounded_shl(b as u32)),
        ("shr", _) => rows.fast(move |a, b, _| {
            let fill = if a & int.sign == 0 { 0 } else { u64::MAX };
            (int.extend(a) ^ fill).unbounded_shr(b as u32) ^ fill
        }),
        // Dividing by zero doesn't trap, and gives an unspecified value.
        ("div" | "rem", _) => {
            let remainder = instruction.name == "rem";
            rows.slow(move |[a, b, ..]| match (int.extend(a), int.extend(b)) {
                (_, 0) => u64::MAX,
                (a, b) if int.sign == 0 => {
                    if remainder {
                        a % b
                    } else {
                        a / b
                    }
                }
                (a, b) if remainder => (a as i64).wrapping_rem(b as i64) as u64,
                (a, b) => (a as i64).wrapping_div(b as i64) as u64,
            })
        }
        ("cvt", _) => {
            let from = instruction.types.get(1).ok_or_else(unknown)?.integer();
            match instruction.has("sat") {
                true => rows.slow(move |[a, ..]| int.saturate(from.value(a))),
                false => rows.fast(move |a, _, _| int.extend(from.extend(a))),
            }
        }
        ("cnot", _) => rows.slow(move |[a, ..]| u64::from(a & int.mask == 0)),
        ("popc", _) => rows.slow(move |[a, ..]| (a & int.mask).count_ones().into()),
        ("clz", _) => rows.slow(move |[a, ..]| u64::from((a & int.mask).leading_zeros()) - (64 - bits)),
        ("brev", _) => rows.slow(move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        ("bfind", _) => {
            let as_shift = instruction.has("shiftamt");
            rows.slow(move |[a, ..]| {
                let found =
                    ((if a & int.sign == 0 { a } else { !a }) & int.mask).checked_ilog2().map(u64::from);
                found.map_or(u64::MAX, |bit| if as_shift { bits - 1 - bit } else { bit })
            })
        }
        ("bfe", _) => rows.slow(move |[a, start, length, _]| {
            let (shifted, length) = (int.value(a) >> (start & 0xff).min(64), (length & 0xff).min(64));
            let field = shifted & ((1 << length) - 1);
            let negative = int.sign != 0 && length > 0 && field >> (length - 1) == 1;
            (field - (i128::from(negative) << length)) as u64
        }),
        ("bfi", _) => rows.slow(|[field, base, start, length]| {
            let start = start as u32 & 0xff;
            let place = (!u64::MAX.unbounded_shl(length as u32 & 0xff)).unbounded_shl(start);
            base & !place | field.unbounded_shl(start) & place
        }),
        ("shf", "l" | "r") => {
            let (left, clamps) = (part == "l", instruction.choose(&["clamp", "wrap"]) == "clamp");
            rows.slow(move |[low, high, count, _]| {
                let count = if clamps { (count as u32).min(32) } else { count as u32 & 31 };
                if left { join(low, high) << count >> 32 } else { join(low, high) >> count }
            })
        }
        ("prmt", _) => rows.slow(|[low, high, selectors, _]| {
            let byte = |index: usize| {
                let selector = selectors >> (4 * index);
                let byte = (join(low, high) >> (8 * (selector & 7))) as i8;
                (if selector & 8 == 0 { byte } else { byte >> 7 }) as u8
            };
            u32::from_le_bytes(std::array::from_fn(byte)).into()
        }),
        _ => return Err(unknown()),
    })
}

fn join(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

/// The extended-precision instructions. For subtraction the carry is a borrow.
fn with_carry(
    decoder: &mut Decoder,
    name: &str,
    part: &str,
    kind: Type,
    rows: Rows,
    sets_carry: bool,
    high: impl Fn(u64, u64) -> u64 + Copy + Send + Sync + 'static,
) -> Decoded<Action> {
    let (multiplies, takes_high, subtracts) = match (name, part) {
        ("add" | "addc", "") => (false, false, false),
        ("sub" | "subc", "") => (false, false, true),
        ("mad" | "madc", "lo" | "hi") => (true, part == "hi", false),
        _ => return Err(unknown()),
    };
    let total = move |[a, b, c, carry]: [u64; 4]| {
        let product = if takes_high { high(a, b) } else { a.wrapping_mul(b) };
        let [x, y] =
            if multiplies { [product, c] } else { [a, b] }.map(|x| i128::from(x & kind.integer().mask));
        let y = y + i128::from(carry & 1);
        if subtracts { x - y } else { x + y }
    };
    let [a, b, c, zero] = rows.sources;
    let (sum, sources) =
        (decoder.new_row(), [a, b, c, if name.ends_with('c') { decoder.carry } else { zero }]);
    let mut actions = vec![Rows { target: sum, sources }.slow(move |x| total(x) as u64)];
    if sets_carry {
        actions.push(Rows { target: decoder.carry, sources }.slow(move |x| (total(x) >> kind.bits) as u64));
    }
    actions.push(copy(decoder.rows_from(rows.target, &[sum])));
    Ok(sequence(actions))
}

fn copy(rows: Rows) -> Action {
    rows.fast(|a, _, _| a)
}

/// Also packs registers into a wider one, and unpacks them.
pub fn decode_move(decoder: &mut Decoder, instruction: &Instruction) -> Decoded<Action> {
    let bits = instruction.first_type()?.bits as usize;
    match &instruction.operands[..] {
        [Operand::List(parts), whole] => {
            let (whole, mut actions) = (decoder.source(whole)?, Vec::new());
            for (index, part) in parts.iter().enumerate() {
                let (target, shift) = (decoder.target(part)?, index * bits / parts.len());
                actions.push(decoder.rows_from(target, &[whole]).fast(move |a, _, _| a >> (shift % 64)));
            }
            Ok(sequence(actions))
        }
        [whole, Operand::List(parts)] if matches!(parts.len(), 2 | 4) => {
            let sources: Decoded<Vec<_>> = parts.iter().map(|part| decoder.source(part)).collect();
            let (target, width) = (decoder.target(whole)?, bits / parts.len());
            let pack = move |parts: [u64; 4]| {
                parts.iter().rfold(0, |whole, part| whole << width | part & ((1 << width) - 1))
            };
            Ok(decoder.rows_from(target, &sources?).slow(pack))
        }
        _ => decoder.rows(instruction).map(copy),
    }
}

/// Which outcomes make a comparison true.
#[derive(Clone, Copy)]
pub struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relation {
    #[inline(always)]
    pub fn test<T: PartialOrd>(self, a: T, b: T) -> u64 {
        let (less, equal, greater) = (a < b, a == b, a > b);
        u64::from(
            self.less & less
                | self.equal & equal
                | self.greater & greater
                | self.unordered & !(less | equal | greater),
        )
    }

    fn parse(name: &str) -> Option<Self> {
        use Ordering::{Equal, Greater, Less};
        let outcomes: &[Ordering] = match name.strip_suffix('u').unwrap_or(name) {
            "eq" => &[Equal],
            "ne" => &[Less, Greater],
            "lt" | "lo" => &[Less],
            "le" | "ls" => &[Less, Equal],
            "gt" | "hi" => &[Greater],
            "ge" | "hs" => &[Greater, Equal],
            "num" => &[Less, Equal, Greater],
            "nan" => &[],
            _ => return None,
        };
        let [less, equal, greater] = [Less, Equal, Greater].map(|outcome| outcomes.contains(&outcome));
        Some(Self { less, equal, greater, unordered: name.ends_with('u') || name == "nan" })
    }
}

pub fn decode_comparison(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Action> {
    let relation =
        instruction.modifiers.first().and_then(|name| Relation::parse(name)).ok_or_else(unknown)?;
    instruction.modifiers.remove(0);
    let (kind, rows) = (instruction.first_type()?, decoder.rows(instruction)?);
    let int = kind.integer();
    Ok(match kind.is_float() {
        true => float::comparison(rows, kind, relation, instruction.has("ftz")),
        false => rows.fast(move |a, b, _| relation.test(int.rank(a), int.rank(b))),
    })
}
