//! The types that a parameter can have, and how each is written.

use smallvec::SmallVec;

use crate::device::Device;
use crate::dtype::DType;
use crate::memory::heap;

/// A parenthesised or bracketed list, or a single value. `Tuple<i64>` is what MXNet calls a shape, and
/// `Tuple<Option<i64>>` holds the bounds of a slice.
pub type Tuple<T> = SmallVec<[T; 5]>;

pub trait Parse: Sized {
    /// MXNet 1.9.1's name for the type.
    fn kind() -> String;
    /// Gives nothing if memory ran out, too, in which case [`heap::check`] fails.
    fn parse(text: &str) -> Option<Self>;
    /// The value as 1.9.1 shows a default.
    fn show(&self) -> String;
}

pub fn one_of(words: &[&str]) -> String {
    let mut words: Vec<String> = words.iter().map(|word| format!("'{word}'")).collect();
    words.sort_unstable();
    format!("{{{}}}", words.join(", "))
}

macro_rules! integers {
    ($($type:ty: $kind:literal, $shown:literal;)+) => {$(
        impl Parse for $type {
            fn kind() -> String {
                $kind.into()
            }
            fn parse(text: &str) -> Option<Self> {
                text.trim().parse().ok()
            }
            fn show(&self) -> String {
                format!($shown, self)
            }
        }
    )+};
}

integers! {
    i32: "int", "'{}'";
    u32: "int (non-negative)", "{}";
    i64: "long", "{}";
    u64: "long (non-negative)", "{}";
}

macro_rules! floats {
    ($($type:ty: $kind:literal, $digits:literal;)+) => {$(
        impl Parse for $type {
            fn kind() -> String {
                $kind.into()
            }
            /// A finite number that the type can't hold is refused.
            fn parse(text: &str) -> Option<Self> {
                let text = text.trim();
                text.parse().ok().filter(|value: &Self| !(value.is_infinite() && text.ends_with(char::is_numeric)))
            }
            fn show(&self) -> String {
                general_format((*self).into(), $digits)
            }
        }
    )+};
}

floats! {
    f32: "float", 9;
    f64: "double", 17;
}

/// C's `%.{digits}g`.
fn general_format(value: f64, digits: i32) -> String {
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{value:.*e}", digits as usize - 1);
    let parts =
        scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match parts {
        Some((_, power)) if (-4..digits).contains(&power) => {
            trimmed(&format!("{value:.*}", (digits - 1 - power) as usize))
        }
        Some((digits, power)) => format!("{}e{power:+03}", trimmed(digits)),
        None => scientific,
    }
}

impl Parse for bool {
    fn kind() -> String {
        "boolean".into()
    }
    fn parse(text: &str) -> Option<Self> {
        let is = |digit, word| text.trim() == digit || text.trim().eq_ignore_ascii_case(word);
        if is("1", "true") { Some(true) } else { is("0", "false").then_some(false) }
    }
    fn show(&self) -> String {
        u8::from(*self).to_string()
    }
}

impl Parse for String {
    fn kind() -> String {
        "string".into()
    }
    fn parse(text: &str) -> Option<Self> {
        heap::or_defer(heap::string(text), text.len())
    }
    fn show(&self) -> String {
        format!("'{self}'")
    }
}

impl Parse for DType {
    fn kind() -> String {
        one_of(&[&DType::ALL.map(DType::name)[..], &["bfloat16"]].concat())
    }
    fn parse(text: &str) -> Option<Self> {
        DType::ALL.into_iter().find(|dtype| dtype.name() == text.trim())
    }
    fn show(&self) -> String {
        format!("'{self}'")
    }
}

/// A limit on workspace. As in 1.9.1, a negative one wraps around, and so means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Mebibytes(pub u64);

impl Parse for Mebibytes {
    fn kind() -> String {
        u64::kind()
    }
    fn parse(text: &str) -> Option<Self> {
        u64::parse(text).or_else(|| i64::parse(text).map(i64::cast_unsigned)).map(Self)
    }
    fn show(&self) -> String {
        self.0.show()
    }
}

/// The `ctx` of an operator that has no inputs: `gpu(0)`, or the empty string for none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context(pub Option<Device>);

impl Parse for Context {
    fn kind() -> String {
        String::kind()
    }
    fn parse(text: &str) -> Option<Self> {
        match text.trim() {
            "" | "None" => Some(Self(None)),
            "cpu" => Some(Self(Some(Device::CPU))),
            text => Device::parse(text).map(Some).map(Self),
        }
    }
    fn show(&self) -> String {
        self.0.map_or("''".into(), |_| "'cpu'".into())
    }
}

impl<T: Parse> Parse for Option<T> {
    fn kind() -> String {
        match T::kind() {
            kind if kind == "Shape(tuple)" => "Shape or None".into(),
            kind if kind.starts_with('{') => format!("{{None, {}", &kind[1..]),
            kind => format!("{kind} or None"),
        }
    }
    fn parse(text: &str) -> Option<Self> {
        if text.trim() == "None" { Some(None) } else { T::parse(text).map(Some) }
    }
    fn show(&self) -> String {
        let is_quoted = || T::kind() == "int" || T::kind().starts_with('{');
        self.as_ref().map_or_else(|| if is_quoted() { "'None'" } else { "None" }.into(), T::show)
    }
}

impl<T: Parse> Parse for Tuple<T> {
    fn kind() -> String {
        match T::kind() {
            kind if kind.starts_with("long") => "Shape(tuple)".into(),
            kind => format!("tuple of <{kind}>"),
        }
    }

    /// `None` gives an empty tuple.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        // Python 2 wrote long integers with a suffix, and saved models still have them.
        let item = |text: &str| T::parse(text.trim_end().strip_suffix('L').unwrap_or(text));
        let Some(inner) = text.strip_prefix(['(', '[']) else {
            return if text == "None" { Some(Self::new()) } else { Some(Self::from_iter([item(text)?])) };
        };
        let inner = inner.strip_suffix([')', ']'])?.trim();
        let (mut items, mut depth) = (Self::new(), 0usize);
        let is_separator = |c| {
            depth =
                (depth + usize::from(c == '(' || c == '[')).saturating_sub(usize::from(c == ')' || c == ']'));
            depth == 0 && c == ','
        };
        for part in inner.split_terminator(is_separator) {
            heap::or_defer(heap::push_small(&mut items, item(part)?), text.len())?;
        }
        Some(items)
    }

    fn show(&self) -> String {
        let items: Vec<String> = self.iter().map(|item| item.show().replace('\'', "")).collect();
        format!("[{}]", items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuples_are_read_as_the_reference_reads_them() {
        for text in ["(3L, 2L)", "[3,2]", "(3,2,)", " ( 3 , 2 ) "] {
            assert_eq!(Tuple::<i64>::parse(text).unwrap()[..], [3, 2], "{text}");
        }
        assert_eq!(Tuple::<i64>::parse("6").unwrap()[..], [6]);
        assert!(Tuple::<i64>::parse("()").unwrap().is_empty());
        assert_eq!(Tuple::<Option<i64>>::parse("(None,1)").unwrap()[..], [None, Some(1)]);
        assert_eq!(Tuple::<Tuple<i64>>::parse("((1,2),(3,))").unwrap()[0][..], [1, 2]);
        for text in ["3,2", "(3.0,2.0)", "(3,,2)", "(3", "(,)", ""] {
            assert!(Tuple::<i64>::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn scalars_are_read_as_the_reference_reads_them() {
        assert_eq!(["True", "TRUE", "1", "0"].map(bool::parse), [true, true, true, false].map(Some));
        assert_eq!(["2", "None"].map(bool::parse), [None; 2]);
        assert_eq!(["1", "1.0", "1L", "True"].map(i32::parse), [Some(1), None, None, None]);
        assert_eq!(["inf", "1e-05", "1e50"].map(f32::parse), [Some(f32::INFINITY), Some(1e-5), None]);
        assert!(f32::parse("nan").unwrap().is_nan());
    }

    #[test]
    fn defaults_are_shown_as_the_reference_shows_them() {
        assert_eq!([0.9f32, 1e-5, 0.0, -1.0].map(|x| x.show()), ["0.899999976", "9.99999975e-06", "0", "-1"]);
        assert_eq!(1e-15f64.show(), "1.0000000000000001e-15");
    }
}
