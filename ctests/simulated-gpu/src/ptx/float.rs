//! Floating-point instructions and conversions. Approximate instructions give the nearest value.

use super::Decoded;
use super::integer::Relation;
use super::rounding::{Direction, Exact, Format};
use super::syntax::{Instruction, Type, unknown};
use super::warp::{Action, Rows};

#[inline(always)]
fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// The vectorised forms: float32 and float64, rounding to nearest.
fn common(rows: Rows, name: &str, bits: u32) -> Option<Action> {
    macro_rules! both {
        (|$a:ident, $b:ident, $c:ident| $result:expr) => {
            match bits {
                32 => rows.fast(|a, b, c| {
                    let ($a, $b, $c) = (single(a), single(b), single(c));
                    $result.to_bits().into()
                }),
                64 => rows.fast(|a, b, c| {
                    let ($a, $b, $c) = (f64::from_bits(a), f64::from_bits(b), f64::from_bits(c));
                    $result.to_bits()
                }),
                _ => return None,
            }
        };
    }
    Some(match name {
        "add" => both!(|a, b, _c| a + b),
        "sub" => both!(|a, b, _c| a - b),
        "mul" => both!(|a, b, _c| a * b),
        "div" => both!(|a, b, _c| a / b),
        "fma" | "mad" => both!(|a, b, c| a.mul_add(b, c)),
        "sqrt" => both!(|a, _b, _c| a.sqrt()),
        "rcp" => both!(|a, _b, _c| a.recip()),
        "neg" => both!(|a, _b, _c| -a),
        "abs" => both!(|a, _b, _c| a.abs()),
        // A NaN loses to a number, and -0 is less than 0.
        "min" => {
            both!(|a, b, _c| if a < b || b.is_nan() || (a == b && a.is_sign_negative()) { a } else { b })
        }
        "max" => {
            both!(|a, b, _c| if a > b || b.is_nan() || (a == b && a.is_sign_positive()) { a } else { b })
        }
        _ => return None,
    })
}

#[inline(always)]
fn fused_down(a: f32, b: f32, c: f32) -> f32 {
    let Exact(sum, rest) = Exact::fused(a.into(), b.into(), c.into());
    let nearest = sum as f32;
    if (sum - f64::from(nearest)) + rest < 0.0 { nearest.next_down() } else { nearest }
}

/// How an instruction finishes its result.
#[derive(Clone, Copy)]
struct Finish {
    direction: Direction,
    flushes: bool,
    saturates: bool,
}

impl Finish {
    fn is_plain(self) -> bool {
        self.direction == Direction::Nearest && !self.flushes && !self.saturates
    }

    fn format(self, kind: Type) -> Format {
        Format { bits: kind.bits, flushes: self.flushes }
    }

    fn apply(self, kind: Type, exact: Exact) -> u64 {
        let exact = match exact.0 {
            value if !self.saturates || (value > 0.0 && value < 1.0) => exact,
            value => Exact(if value >= 1.0 { 1.0 } else { 0.0 }, 0.0),
        };
        self.format(kind).write(exact, self.direction)
    }
}

pub fn decode(rows: Rows, instruction: &mut Instruction) -> Decoded<Action> {
    let kind = instruction.first_type()?;
    let rounding =
        instruction.choose(&["rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi", "approx", "full"]);
    let direction = match rounding.trim_end_matches('i') {
        "rz" => Direction::Zero,
        "rm" => Direction::Down,
        "rp" => Direction::Up,
        _ => Direction::Nearest,
    };
    let finish = Finish { direction, flushes: instruction.has("ftz"), saturates: instruction.has("sat") };
    let format = finish.format(kind);
    if let ("cvt", &[_, from]) = (instruction.name, &instruction.types[..]) {
        return Ok(conversion(rows, kind, from, finish, rounding.ends_with('i')));
    }
    if let Some(action) = common(rows, instruction.name, kind.bits).filter(|_| finish.is_plain()) {
        return Ok(action);
    }
    // `expf` is made of these two, and is too common for the general path.
    match (instruction.name, kind.bits, direction, finish.flushes, finish.saturates) {
        ("fma", 32, Direction::Down, false, false) => {
            return Ok(rows.fast(|a, b, c| fused_down(single(a), single(b), single(c)).to_bits().into()));
        }
        ("ex2", 32, _, flushes, false) => {
            let least = if flushes { f32::MIN_POSITIVE } else { 0.0 };
            return Ok(rows.slow(move |[a, ..]| match single(a).exp2() {
                power if power < least => 0,
                power => power.to_bits().into(),
            }));
        }
        _ => {}
    }
    let operation: fn(f64, f64, f64) -> Exact = match instruction.name {
        "add" => |a, b, _| Exact::fused(a, 1.0, b),
        "sub" => |a, b, _| Exact::fused(a, 1.0, -b),
        "mul" => |a, b, _| Exact::fused(a, b, -0.0),
        "fma" | "mad" => Exact::fused,
        "div" => |a, b, _| Exact::quotient(a, b),
        "rcp" => |a, _, _| Exact::quotient(1.0, a),
        "sqrt" => |a, _, _| Exact::root(a),
        "rsqrt" => |a, _, _| Exact(a.sqrt().recip(), 0.0),
        "ex2" => |a, _, _| Exact(a.exp2(), 0.0),
        "lg2" => |a, _, _| Exact(a.log2(), 0.0),
        "sin" => |a, _, _| Exact(a.sin(), 0.0),
        "cos" => |a, _, _| Exact(a.cos(), 0.0),
        "tanh" => |a, _, _| Exact(a.tanh(), 0.0),
        "neg" => |a, _, _| Exact(-a, 0.0),
        "abs" => |a, _, _| Exact(a.abs(), 0.0),
        "min" => |a, b, _| Exact(a.min(b), 0.0),
        "max" => |a, b, _| Exact(a.max(b), 0.0),
        "copysign" => |a, b, _| Exact(b.copysign(a), 0.0),
        "testp" => return classification(rows, format, instruction),
        _ => return Err(unknown()),
    };
    Ok(rows.slow(move |[a, b, c, _]| {
        finish.apply(kind, operation(format.read(a), format.read(b), format.read(c)))
    }))
}

fn classification(rows: Rows, format: Format, instruction: &mut Instruction) -> Decoded<Action> {
    let test: fn(Format, f64) -> bool = match instruction.modifiers.pop() {
        Some("finite") => |_, value| value.is_finite(),
        Some("infinite") => |_, value| value.is_infinite(),
        Some("number") => |_, value| !value.is_nan(),
        Some("notanumber") => |_, value| value.is_nan(),
        Some("normal") => |format, value| value.is_finite() && !format.is_subnormal(value),
        Some("subnormal") => Format::is_subnormal,
        _ => return Err(unknown()),
    };
    Ok(rows.slow(move |[a, ..]| test(format, format.read(a)).into()))
}

fn conversion(rows: Rows, to: Type, from: Type, finish: Finish, integral: bool) -> Action {
    let (format, plain) = (finish.format(from), finish.is_plain() && !integral);
    match (to.is_float().then_some(to.bits), from.is_float().then_some(from.bits)) {
        (Some(64), Some(32)) if plain => rows.fast(|a, _, _| f64::from(single(a)).to_bits()),
        (Some(32), Some(64)) if plain => rows.fast(|a, _, _| (f64::from_bits(a) as f32).to_bits().into()),
        (Some(32), Some(16)) if plain => {
            rows.slow(|[a, ..]| half::f16::from_bits(a as u16).to_f32().to_bits().into())
        }
        (Some(16), Some(32)) if plain => rows.slow(|[a, ..]| half::f16::from_f32(single(a)).to_bits().into()),
        (Some(32), Some(32)) if finish.saturates && !finish.flushes && !integral => {
            rows.fast(|a, _, _| if single(a) > 0.0 { single(a).min(1.0).to_bits().into() } else { 0 })
        }
        (Some(32), None) if plain && from.bits <= 32 => {
            let int = from.integer();
            rows.fast(move |a, _, _| (int.extend(a) as i64 as f32).to_bits().into())
        }
        (_, None) => rows.slow(move |[a, ..]| finish.apply(to, Exact::integer(from.integer().value(a)))),
        (None, Some(bits)) => rows.slow(move |[a, ..]| match finish.direction.to_integer(format.read(a)) {
            // With a 64-bit type on either side, hardware turns NaN into the top bit alone.
            value if value.is_nan() => u64::from(bits == 64 || to.bits == 64) << (to.bits - 1),
            value => to.integer().saturate(value as i128),
        }),
        _ if integral => rows
            .slow(move |[a, ..]| finish.apply(to, Exact(finish.direction.to_integer(format.read(a)), 0.0))),
        _ => rows.slow(move |[a, ..]| finish.apply(to, Exact(format.read(a), 0.0))),
    }
}

pub fn comparison(rows: Rows, kind: Type, relation: Relation, flushes: bool) -> Action {
    let format = Format { bits: kind.bits, flushes };
    match (kind.bits, flushes) {
        (32, false) => rows.fast(move |a, b, _| relation.test(single(a), single(b))),
        (64, false) => rows.fast(move |a, b, _| relation.test(f64::from_bits(a), f64::from_bits(b))),
        _ => rows.slow(move |[a, b, ..]| relation.test(format.read(a), format.read(b))),
    }
}
