//! Turns a kernel's text into steps: names become rows and addresses, and calls are inlined.

use std::collections::HashMap;
use std::ops::Range;

use super::access::{DYNAMIC_SHARED, Space};
use super::module::{Function, Module};
use super::syntax::{Declaration, Instruction, Operand, Tokens, Type, Word, unknown};
use super::warp::{Action, Row, Rows};
use super::{Decoded, access, collective, float, integer};
use crate::{Fault, code};

pub enum Effect {
    Compute(Action),
    /// Runs once all the lanes that the row names have arrived.
    Collective(Row, Action),
    Branch(usize),
    Barrier(Option<Tally>),
    Exit,
}

/// What `bar.red` computes from how many threads hold a predicate, and how many there are.
pub struct Tally {
    pub target: Row,
    pub predicate: Row,
    pub result: fn(u32, u32) -> u32,
}

pub struct Step {
    /// A predicate, and whether it is negated.
    pub guard: Option<(Row, bool)>,
    pub effect: Effect,
    /// The instruction, for messages.
    pub text: Word,
}

/// A register that the launch fills. The number is the axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
}

#[derive(Default)]
pub struct Program {
    pub name: Word,
    /// Where each parameter is in the parameter space.
    pub parameters: Vec<Range<usize>>,
    pub max_threads: u64,
    pub steps: Vec<Step>,
    pub rows: usize,
    pub presets: HashMap<Preset, Row>,
    pub shared_bytes: usize,
    pub local_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Symbol {
    Register(Row, Type),
    Variable(Space, u64),
}

#[derive(Default)]
struct Scope {
    symbols: HashMap<Word, Symbol>,
    /// Declarations such as `%r<20>`. A member gets its row when it is first used.
    families: HashMap<Word, Type>,
}

pub struct Decoder<'a> {
    module: &'a Module,
    program: Program,
    scopes: Vec<Scope>,
    callers: Vec<Word>,
    /// The flag of `add.cc` and its kin.
    pub carry: Row,
}

impl Program {
    pub fn decode(module: &Module, entry: &Function) -> Decoded<Self> {
        let program = Self { name: entry.name, max_threads: entry.max_threads, ..Self::default() };
        let mut decoder =
            Decoder { module, program, scopes: vec![Scope::default()], callers: Vec::new(), carry: 0 };
        decoder.carry = decoder.new_row();
        let (mut arguments, mut used) = (Vec::new(), 0);
        for parameter in &entry.parameters {
            let start = parameter.place(&mut used);
            decoder.program.parameters.push(start..used);
            arguments.push(Symbol::Variable(Space::Parameter, start as u64));
        }
        decoder.inline(entry, arguments)?;
        decoder.program.steps.push(Step { guard: None, effect: Effect::Exit, text: "exit" });
        Ok(decoder.program)
    }
}

impl Decoder<'_> {
    /// Appends a function's steps. `arguments` stand for its results and then its parameters.
    fn inline(&mut self, function: &Function, arguments: Vec<Symbol>) -> Decoded<()> {
        const END: Word = "";
        if self.callers.contains(&function.name) {
            return Err("recursion is not simulated".into());
        }
        self.callers.push(function.name);
        let names = function.results.iter().chain(&function.parameters).map(|declaration| declaration.name);
        self.scopes.push(Scope { symbols: names.zip(arguments).collect(), ..Scope::default() });
        let (mut tokens, depth) = (function.body, self.scopes.len());
        let (mut labels, mut branches) = (HashMap::new(), Vec::new());
        loop {
            let mut rest = tokens;
            match rest.take() {
                "{" => self.scopes.push(Scope::default()),
                "}" => _ = self.scopes.pop(),
                ".pragma" => _ = rest.until(';'),
                ".reg" => self.registers(&mut rest)?,
                ".local" | ".shared" | ".param" => {
                    rest = tokens;
                    let variable = Declaration::parse(&mut rest)?;
                    rest.expect(";")?;
                    self.declare(&variable, self.scopes.len() - 1);
                }
                label if rest.skip(":") => {
                    if labels.insert(label, self.program.steps.len()).is_some() {
                        return Err(format!("the label `{label}` is defined twice"));
                    }
                }
                _ => {
                    rest = tokens;
                    let text = tokens.until(';').trim();
                    let branch = self.statement(&mut rest, text);
                    let branch =
                        branch.map_err(|reason| format!("{reason} in {}: `{text}`", function.name))?;
                    branches.extend(branch.map(|label| (self.program.steps.len() - 1, label)));
                }
            }
            tokens = rest;
            if self.scopes.len() == depth {
                break;
            }
        }
        labels.insert(END, self.program.steps.len());
        for (step, label) in branches {
            let target = labels.get(label).ok_or_else(|| format!("unknown label `{label}`"))?;
            self.program.steps[step].effect = Effect::Branch(*target);
        }
        self.scopes.pop();
        self.callers.pop();
        Ok(())
    }

    /// Decodes an instruction. For a branch it returns the label, which is empty for a return.
    fn statement(&mut self, tokens: &mut Tokens, text: Word) -> Decoded<Option<Word>> {
        let guard = if tokens.skip("@") { Some((tokens.skip("!"), tokens.take())) } else { None };
        let guard = match guard {
            Some((negated, name)) => Some((self.source(&Operand::Name(name))?, negated)),
            None => None,
        };
        let instruction = &mut Instruction::parse(tokens)?;
        if matches!(instruction.name, "bra" | "call" | "ret") {
            instruction.has("uni");
        }
        let mut label = None;
        let effect = match (instruction.name, &instruction.operands[..]) {
            ("call", _) if instruction.modifiers.is_empty() => {
                return self.call(instruction, guard, text).map(|()| None);
            }
            ("ret", []) if self.callers.len() == 1 => Effect::Exit,
            ("exit", []) => Effect::Exit,
            ("ret", []) | ("bra", [Operand::Name(_)]) => {
                label = Some(if let [Operand::Name(name)] = instruction.operands[..] { name } else { "" });
                Effect::Branch(0)
            }
            ("trap", []) => Effect::Compute(Box::new(|_, _| {
                Err(Fault { code: code::LAUNCH_FAILED, reason: "a trap".into() })
            })),
            ("bar" | "barrier" | "shfl" | "vote" | "activemask" | "membar" | "fence", _) => {
                collective::decode(self, instruction)?
            }
            ("ld" | "st" | "atom" | "red" | "cvta", _) => Effect::Compute(access::decode(self, instruction)?),
            ("mov", _) => Effect::Compute(integer::decode_move(self, instruction)?),
            ("setp", _) => Effect::Compute(integer::decode_comparison(self, instruction)?),
            ("selp", _) => {
                Effect::Compute(self.rows(instruction)?.fast(|a, b, c| if c & 1 == 1 { a } else { b }))
            }
            _ if instruction.types.iter().any(|found| found.is_float()) => {
                Effect::Compute(float::decode(self.rows(instruction)?, instruction)?)
            }
            _ => Effect::Compute(integer::decode(self, instruction)?),
        };
        if let Some(modifier) = instruction.modifiers.first() {
            return Err(format!("unknown modifier `{modifier}`"));
        }
        self.program.steps.push(Step { guard, effect, text });
        Ok(label)
    }

    fn call(&mut self, instruction: &Instruction, guard: Option<(Row, bool)>, text: Word) -> Decoded<()> {
        let (mut callee, mut arguments) = (None, Vec::new());
        for operand in &instruction.operands {
            for member in operand.members() {
                let &Operand::Name(name) = member else { return Err(unknown()) };
                match operand {
                    Operand::List(_) => arguments.push(self.symbol(name)?),
                    _ => callee = self.module.functions.get(name),
                }
            }
        }
        // Lanes for which the guard is false jump over the body.
        let first = self.program.steps.len();
        let skip =
            guard.map(|(row, negated)| Step { guard: Some((row, !negated)), effect: Effect::Exit, text });
        self.program.steps.extend(skip);
        self.inline(callee.ok_or("the function has no body")?, arguments)?;
        if guard.is_some() {
            self.program.steps[first].effect = Effect::Branch(self.program.steps.len());
        }
        Ok(())
    }

    fn registers(&mut self, tokens: &mut Tokens) -> Decoded<()> {
        let word = tokens.take();
        let kind =
            Type::parse(word.trim_start_matches('.')).ok_or_else(|| format!("unknown type `{word}`"))?;
        let member =
            |tokens: &mut Tokens| Ok((tokens.take(), tokens.skip("<") && !tokens.until('>').is_empty()));
        let innermost = self.scopes.len() - 1;
        for (name, is_family) in tokens.list(";", member)? {
            if is_family {
                self.scopes[innermost].families.insert(name, kind);
            } else {
                let symbol = Symbol::Register(self.new_row(), kind);
                self.scopes[innermost].symbols.insert(name, symbol);
            }
        }
        Ok(())
    }

    /// The parameters of a call live in local memory.
    fn declare(&mut self, variable: &Declaration, scope: usize) -> Symbol {
        let symbol = match variable.space {
            ".shared" if variable.bytes == 0 => Symbol::Variable(Space::Shared, DYNAMIC_SHARED),
            ".shared" => {
                Symbol::Variable(Space::Shared, variable.place(&mut self.program.shared_bytes) as u64)
            }
            _ => Symbol::Variable(Space::Local, variable.place(&mut self.program.local_bytes) as u64),
        };
        self.scopes[scope].symbols.insert(variable.name, symbol);
        symbol
    }

    pub fn symbol(&mut self, name: Word) -> Decoded<Symbol> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        for scope in (0..self.scopes.len()).rev() {
            if let Some(&symbol) = self.scopes[scope].symbols.get(name) {
                return Ok(symbol);
            }
            if let Some(&kind) = self.scopes[scope].families.get(family) {
                let symbol = Symbol::Register(self.new_row(), kind);
                self.scopes[scope].symbols.insert(name, symbol);
                return Ok(symbol);
            }
        }
        let module = self.module;
        match (module.addresses.get(name), module.shared.get(name)) {
            (Some(&address), _) => Ok(Symbol::Variable(Space::Global, address)),
            (_, Some(variable)) => Ok(self.declare(variable, 0)),
            _ => Err(format!("unknown name `{name}`")),
        }
    }

    pub fn new_row(&mut self) -> Row {
        self.program.rows += 1;
        self.program.rows - 1
    }

    fn preset(&mut self, preset: Preset) -> Row {
        if let Some(&row) = self.program.presets.get(&preset) {
            return row;
        }
        let row = self.new_row();
        self.program.presets.insert(preset, row);
        row
    }

    pub fn constant(&mut self, value: u64) -> Row {
        self.preset(Preset::Constant(value))
    }

    /// The row that holds an operand's value. A variable's value is its address.
    pub fn source(&mut self, operand: &Operand) -> Decoded<Row> {
        let (name, offset) = match *operand {
            Operand::Number(value) => return Ok(self.constant(value)),
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            _ => return Err("unknown form of operand".into()),
        };
        let (register, axis) = name.split_once('.').unwrap_or((name, ""));
        let preset = match (register, ["x", "y", "z"].iter().position(|&known| known == axis)) {
            ("%tid", Some(axis)) => Preset::Thread(axis),
            ("%ntid", Some(axis)) => Preset::BlockSize(axis),
            ("%ctaid", Some(axis)) => Preset::Block(axis),
            ("%nctaid", Some(axis)) => Preset::GridSize(axis),
            ("%laneid", None) => Preset::Lane,
            ("WARP_SZ", None) => Preset::Constant(32),
            _ => match self.symbol(name)? {
                Symbol::Register(row, _) if offset == 0 => return Ok(row),
                Symbol::Register(..) => return Err("unknown form of operand".into()),
                Symbol::Variable(_, address) => Preset::Constant(address.wrapping_add(offset)),
            },
        };
        Ok(self.preset(preset))
    }

    /// The row of a predicate that may be negated, and whether it is.
    pub fn predicate(&mut self, operand: &Operand) -> Decoded<(Row, bool)> {
        match operand {
            &Operand::Not(name) => Ok((self.source(&Operand::Name(name))?, true)),
            _ => Ok((self.source(operand)?, false)),
        }
    }

    pub fn target(&mut self, operand: &Operand) -> Decoded<Row> {
        match *operand {
            Operand::Name("_") => return Ok(self.new_row()),
            Operand::Name(name) => {
                if let Symbol::Register(row, _) = self.symbol(name)? {
                    return Ok(row);
                }
            }
            _ => {}
        }
        Err("the target is not a register".into())
    }

    pub fn rows_from(&mut self, target: Row, rows: &[Row]) -> Rows {
        let zero = self.constant(0);
        Rows { target, sources: std::array::from_fn(|index| rows.get(index).copied().unwrap_or(zero)) }
    }

    /// The rows of an instruction of the usual form: a target, and then sources.
    pub fn rows(&mut self, instruction: &Instruction) -> Decoded<Rows> {
        let target = self.target(instruction.operand(0)?)?;
        let sources: Decoded<Vec<_>> =
            instruction.operands[1..].iter().map(|operand| self.source(operand)).collect();
        Ok(self.rows_from(target, &sources?))
    }
}
