//! PTX's tokens, types, declarations and instructions.

use super::Decoded;

pub type Word = &'static str;

/// The unread rest of some PTX.
#[derive(Clone, Copy)]
pub struct Tokens(pub &'static str);

impl Tokens {
    /// The next token, which is empty at the end.
    pub fn take(&mut self) -> Word {
        self.0 = self.0.trim_start();
        while self.0.starts_with("//") {
            self.until('\n');
            self.0 = self.0.trim_start();
        }
        let in_word = |c: char| c.is_ascii_alphanumeric() || "_$%.".contains(c);
        let length = match self.0.chars().next() {
            Some(first) if !in_word(first) => first.len_utf8(),
            _ => self.0.find(|c| !in_word(c)).unwrap_or(self.0.len()),
        };
        let token;
        (token, self.0) = self.0.split_at(length);
        token
    }

    pub fn peek(mut self) -> Word {
        self.take()
    }

    pub fn skip(&mut self, token: &str) -> bool {
        self.peek() == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Decoded<()> {
        if self.skip(token) { Ok(()) } else { Err(format!("expected `{token}`, not `{}`", self.peek())) }
    }

    /// The text before the next `end`, which is skipped too.
    pub fn until(&mut self, end: char) -> Word {
        let text;
        (text, self.0) = self.0.split_once(end).unwrap_or((self.0, ""));
        text
    }

    /// An integer, or the bits of a floating-point number.
    pub fn number(&mut self) -> Decoded<u64> {
        let (negative, text) = (self.skip("-"), self.take().trim_end_matches('U'));
        let value = match text.split_at_checked(2) {
            Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => u64::from_str_radix(digits, 16),
            _ => text.parse(),
        };
        let value = value.map_err(|_| format!("`{text}` is not a number"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// Items separated by commas, up to and including `end`.
    pub fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut items = Vec::new();
        while !self.skip(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Unsigned,
    Signed,
    Float,
}

/// A predicate is an unsigned type of one bit.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub fn parse(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => (Class::Unsigned, "1"),
            ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => (Class::Unsigned, bits),
            ("s", bits @ ("8" | "16" | "32" | "64")) => (Class::Signed, bits),
            ("f", bits @ ("16" | "32" | "64")) => (Class::Float, bits),
            _ => return None,
        };
        Some(Self { class, bits: bits.parse().ok()? })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    pub fn integer(self) -> Integer {
        Integer {
            mask: u64::MAX >> (64 - self.bits),
            sign: u64::from(self.class == Class::Signed) << (self.bits - 1),
        }
    }
}

/// A width and signedness in a form that needs no branch, so that one vectorised loop serves all.
#[derive(Clone, Copy)]
pub struct Integer {
    pub mask: u64,
    pub sign: u64,
}

impl Integer {
    /// Maps values to unsigned ones of the same order.
    #[inline(always)]
    pub fn rank(self, bits: u64) -> u64 {
        (bits & self.mask) ^ self.sign
    }

    #[inline(always)]
    pub fn extend(self, bits: u64) -> u64 {
        self.rank(bits).wrapping_sub(self.sign)
    }

    pub fn value(self, bits: u64) -> i128 {
        i128::from(self.rank(bits)) - i128::from(self.sign)
    }

    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(-i128::from(self.sign), i128::from(self.mask - self.sign)) as u64
    }
}

/// A variable or parameter, such as `.shared .align 4 .b8 name[128]`.
pub struct Declaration {
    pub space: Word,
    pub name: Word,
    pub element: Type,
    pub alignment: usize,
    /// Zero for an array of unstated length.
    pub bytes: usize,
}

impl Declaration {
    pub fn parse(tokens: &mut Tokens) -> Decoded<Self> {
        let space = tokens.take();
        let alignment = if tokens.skip(".align") { tokens.number()? as usize } else { 1 };
        let word = tokens.take();
        let element =
            Type::parse(word.trim_start_matches('.')).ok_or_else(|| format!("unknown type `{word}`"))?;
        let (name, mut bytes) = (tokens.take(), element.bytes());
        while tokens.skip("[") {
            bytes *= tokens.list("]", Tokens::number)?.first().map_or(0, |&count| count as usize);
        }
        Ok(Self { space, name, element, alignment: alignment.max(element.bytes()), bytes })
    }

    /// Finds room after the `used` bytes of a space, and returns its offset.
    pub fn place(&self, used: &mut usize) -> usize {
        let start = used.next_multiple_of(self.alignment);
        *used = start + self.bytes;
        start
    }
}

pub enum Operand {
    Name(Word),
    Number(u64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
    /// `[base+offset]`, or a variable's address with an offset.
    Offset(Word, u64),
    Not(Word),
}

impl Operand {
    fn parse(tokens: &mut Tokens) -> Decoded<Self> {
        if tokens.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return tokens.number().map(Self::Number);
        }
        Ok(match tokens.take() {
            "" => return Err("an operand is missing".into()),
            "{" => Self::List(tokens.list("}", Self::parse)?),
            "(" => Self::List(tokens.list(")", Self::parse)?),
            "[" => Self::parse(tokens).and_then(|address| tokens.expect("]").map(|()| address))?,
            "!" => Self::Not(tokens.take()),
            name if tokens.skip("|") => Self::List(vec![Self::Name(name), Self::Name(tokens.take())]),
            name if tokens.skip("+") => Self::Offset(name, tokens.number()?),
            name => Self::Name(name),
        })
    }

    /// The members of a list; any other operand is a list of one.
    pub fn members(&self) -> &[Self] {
        if let Self::List(members) = self { members } else { std::slice::from_ref(self) }
    }
}

/// Decoding takes the modifiers that it understands. An instruction with any left over is refused.
pub struct Instruction {
    pub name: Word,
    pub modifiers: Vec<Word>,
    pub types: Vec<Type>,
    pub operands: Vec<Operand>,
}

impl Instruction {
    pub fn parse(tokens: &mut Tokens) -> Decoded<Self> {
        let mut parts = tokens.take().split('.');
        let name = parts.next().unwrap_or_default();
        let types = parts.clone().filter_map(Type::parse).collect();
        let modifiers = parts.filter(|part| Type::parse(part).is_none()).collect();
        Ok(Self { name, modifiers, types, operands: tokens.list(";", Operand::parse)? })
    }

    /// Takes the first modifier that is among `choices`, and returns it or an empty word.
    pub fn choose(&mut self, choices: &[&str]) -> Word {
        let found = self.modifiers.iter().position(|modifier| choices.contains(modifier));
        found.map_or("", |index| self.modifiers.remove(index))
    }

    pub fn has(&mut self, modifier: &str) -> bool {
        !self.choose(&[modifier]).is_empty()
    }

    pub fn operand(&self, index: usize) -> Decoded<&Operand> {
        self.operands.get(index).ok_or_else(|| "an operand is missing".into())
    }

    pub fn first_type(&self) -> Decoded<Type> {
        self.types.first().copied().ok_or_else(unknown)
    }
}

pub fn unknown() -> String {
    "unknown instruction".into()
}
