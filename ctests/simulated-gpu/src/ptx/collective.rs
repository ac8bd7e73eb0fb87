//! Instructions in which threads meet: barriers, shuffles and votes.

use super::Decoded;
use super::decode::{Decoder, Effect, Tally};
use super::syntax::{Instruction, Operand, unknown};
use super::warp::{Action, LANES, Mask, lanes_of};

fn nothing() -> Action {
    Box::new(|_, _| Ok(()))
}

pub fn decode(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Effect> {
    let members = |decoder: &mut Decoder, instruction: &Instruction| {
        decoder.source(instruction.operands.last().ok_or_else(unknown)?)
    };
    let synchronizes = instruction.has("sync");
    Ok(match (instruction.name, synchronizes) {
        ("membar" | "fence", _) => {
            instruction.modifiers.clear();
            Effect::Compute(nothing())
        }
        ("activemask", _) => {
            let target = decoder.target(instruction.operand(0)?)?;
            Effect::Compute(Box::new(move |warp, mask| {
                warp.write(target, mask, &[mask.into(); LANES]);
                Ok(())
            }))
        }
        ("bar", true) if instruction.has("warp") => {
            Effect::Collective(members(decoder, instruction)?, nothing())
        }
        ("bar" | "barrier", _) => Effect::Barrier(barrier(decoder, instruction, synchronizes)?),
        ("shfl", true) => Effect::Collective(members(decoder, instruction)?, shuffle(decoder, instruction)?),
        ("vote", true) => Effect::Collective(members(decoder, instruction)?, vote(decoder, instruction)?),
        _ => return Err(unknown()),
    })
}

/// Only barrier 0, for the whole block, is known.
fn barrier(decoder: &mut Decoder, instruction: &mut Instruction, plain: bool) -> Decoded<Option<Tally>> {
    instruction.has("aligned");
    let result: fn(u32, u32) -> u32 =
        match (plain, instruction.has("red"), instruction.choose(&["popc", "and", "or"])) {
            (true, false, "") if matches!(instruction.operands[..], [Operand::Number(0)]) => return Ok(None),
            (false, true, "popc") => |holding, _| holding,
            (false, true, "and") => |holding, all| (holding == all).into(),
            (false, true, "or") => |holding, _| (holding > 0).into(),
            _ => return Err(unknown()),
        };
    let [target, Operand::Number(0), predicate] = &instruction.operands[..] else { return Err(unknown()) };
    Ok(Some(Tally { target: decoder.target(target)?, predicate: decoder.source(predicate)?, result }))
}

fn shuffle(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Action> {
    let mode = instruction.choose(&["up", "down", "bfly", "idx"]);
    let choose: fn(i64, i64, i64) -> i64 = match mode {
        "up" => |lane, b, _| lane - b,
        "down" => |lane, b, _| lane + b,
        "bfly" => |lane, b, _| lane ^ b,
        "idx" => |lane, b, segment| lane & segment | b & !segment,
        _ => return Err(unknown()),
    };
    let [targets, a, b, c, _] = &instruction.operands[..] else { return Err(unknown()) };
    let target = decoder.target(targets.members().first().ok_or_else(unknown)?)?;
    let in_range = decoder.target(targets.members().get(1).unwrap_or(&Operand::Name("_")))?;
    let (a, b, c, upwards) = (decoder.source(a)?, decoder.source(b)?, decoder.source(c)?, mode == "up");
    Ok(Box::new(move |warp, mask| {
        let values = warp.rows[a];
        for lane in lanes_of(mask) {
            let (own, b, c) = (lane as i64, warp.rows[b][lane] as i64 & 31, warp.rows[c][lane] as i64);
            let segment = c >> 8 & 31;
            let (other, bound) = (choose(own, b, segment), own & segment | c & 31 & !segment);
            let valid = if upwards { other >= bound } else { other <= bound };
            let source = if valid { other as usize } else { lane };
            // What a lane that takes no part contributes is undefined.
            warp.rows[target][lane] = if mask >> source & 1 == 1 { values[source] } else { u64::MAX };
            warp.rows[in_range][lane] = valid.into();
        }
        Ok(())
    }))
}

fn vote(decoder: &mut Decoder, instruction: &mut Instruction) -> Decoded<Action> {
    let result: fn(Mask, Mask) -> Mask = match instruction.choose(&["all", "any", "ballot"]) {
        "all" => |ayes, voters| (ayes == voters).into(),
        "any" => |ayes, _| (ayes != 0).into(),
        "ballot" => |ayes, _| ayes,
        _ => return Err(unknown()),
    };
    let [target, predicate, members] = &instruction.operands[..] else { return Err(unknown()) };
    let (target, (predicate, negated), members) =
        (decoder.target(target)?, decoder.predicate(predicate)?, decoder.source(members)?);
    Ok(Box::new(move |warp, mask| {
        let ayes = if negated { !warp.holds(predicate) } else { warp.holds(predicate) };
        for lane in lanes_of(mask) {
            let voters = mask & warp.rows[members][lane] as Mask;
            warp.rows[target][lane] = result(ayes & voters, voters).into();
        }
        Ok(())
    }))
}
