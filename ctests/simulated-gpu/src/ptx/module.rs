//! A PTX file, split into its variables and functions.

use std::collections::HashMap;

use super::Decoded;
use super::syntax::{Declaration, Tokens, Word};
use crate::memory::Memory;

pub struct Function {
    pub name: Word,
    is_entry: bool,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    /// The most threads in a block, from `__launch_bounds__`.
    pub max_threads: u64,
    /// With its braces.
    pub body: Tokens,
}

#[derive(Default)]
pub struct Module {
    pub(super) functions: HashMap<Word, Function>,
    /// The device addresses of global and constant variables.
    pub(super) addresses: HashMap<Word, u64>,
    /// Each kernel lays out those that it uses.
    pub(super) shared: HashMap<Word, Declaration>,
}

impl Module {
    pub fn load(text: &'static str, memory: &mut Memory) -> Decoded<Self> {
        let (mut module, mut tokens) = (Self::default(), Tokens(text));
        loop {
            match tokens.peek() {
                "" => return Ok(module),
                ".version" | ".target" | ".address_size" => _ = (tokens.take(), tokens.take()),
                ".visible" | ".weak" | ".extern" => _ = tokens.take(),
                ".entry" | ".func" => module.function(&mut tokens)?,
                ".global" | ".const" | ".shared" => module.variable(&mut tokens, memory)?,
                other => return Err(format!("unknown directive `{other}`")),
            }
        }
    }

    pub fn entry(&self, name: &str) -> Option<&Function> {
        self.functions.get(name).filter(|function| function.is_entry)
    }

    fn variable(&mut self, tokens: &mut Tokens, memory: &mut Memory) -> Decoded<()> {
        let variable = Declaration::parse(tokens)?;
        let values = match tokens.skip("=") {
            true if tokens.skip("{") => tokens.list("}", Tokens::number)?,
            true => vec![tokens.number()?],
            false => Vec::new(),
        };
        if variable.space == ".shared" {
            self.shared.insert(variable.name, variable);
        } else {
            let bytes = values
                .iter()
                .flat_map(|value| value.to_le_bytes().into_iter().take(variable.element.bytes()));
            let contents: Vec<u8> = bytes.chain(std::iter::repeat(0)).take(variable.bytes).collect();
            let region =
                memory.map(contents.len()).map_err(|_| format!("no room for `{}`", variable.name))?;
            // SAFETY: the region was just mapped with this size.
            unsafe { region.contents.copy_from(contents.as_ptr(), contents.len()) };
            self.addresses.insert(variable.name, region.start);
        }
        tokens.expect(";")
    }

    fn function(&mut self, tokens: &mut Tokens) -> Decoded<()> {
        let list = |tokens: &mut Tokens| {
            if tokens.skip("(") { tokens.list(")", Declaration::parse) } else { Ok(Vec::new()) }
        };
        let is_entry = tokens.take() == ".entry";
        let (results, name, parameters) = (list(tokens)?, tokens.take(), list(tokens)?);
        let mut max_threads = 1024;
        while tokens.peek() != "{" {
            match tokens.take() {
                ";" => return Ok(()),
                ".maxntid" => {
                    max_threads = tokens.number()?;
                    while tokens.skip(",") {
                        max_threads *= tokens.number()?;
                    }
                }
                ".minnctapersm" | ".maxnreg" => _ = tokens.number()?,
                ".noreturn" => {}
                other => return Err(format!("unknown directive `{other}` on `{name}`")),
            }
        }
        let (body, mut depth) = (*tokens, 0);
        let closes = |byte| {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
            byte == b'}' && depth == 0
        };
        tokens.0 =
            &body.0[1 + body.0.bytes().position(closes).ok_or_else(|| format!("`{name}` never ends"))?..];
        self.functions.insert(name, Function { name, is_entry, results, parameters, max_threads, body });
        Ok(())
    }
}
