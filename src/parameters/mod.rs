//! An operator's parameters: declared once, then parsed from strings and described to frontends.

mod values;

pub use self::values::{Context, Mebibytes, Parse, Tuple, one_of};
use crate::error::{Error, Result, listed, quoted};
use crate::memory::heap;

/// Keys and values as a caller gives them.
pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// One argument of an operator, as frontends see it.
#[derive(Clone)]
pub struct Argument {
    pub name: &'static str,
    /// MXNet 1.9.1's type string, which code generators parse.
    pub kind: String,
    pub description: &'static str,
}

pub trait Parameters: Sized {
    fn parse(pairs: Pairs) -> Result<Self>;
    fn describe() -> Vec<Argument>;
}

/// An operator without parameters accepts any keys, as in 1.9.1: frontends pass such keys as `num_args`.
impl Parameters for () {
    fn parse(_: Pairs) -> Result<Self> {
        Ok(())
    }

    fn describe() -> Vec<Argument> {
        Vec::new()
    }
}

/// Declares a struct of parameters, in 1.9.1's order. A field without a default is required.
///
/// ```ignore
/// parameters! {
///     struct Example {
///         /// What frontends show as the description.
///         kernel: Tuple<i64>,
///         stride: Tuple<i64> = Tuple::new(),
///         mode: Padding = Padding::Edge,
///         axis: Option<i32> = None,
///         // After `=>` comes the whole type string, where 1.9.1's is not the usual one for the type.
///         src: f32 => "real_t",
///     }
/// }
/// ```
macro_rules! parameters {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($(#[doc = $description:literal])* $field:ident: $type:ty $(= $default:expr)? $(=> $kind:expr)?),+ $(,)?
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        // Some parameters are only hints to other back ends, which are checked and have no effect here.
        #[allow(dead_code, non_snake_case)]
        $visibility struct $name {
            $($(#[doc = $description])* pub $field: $type),+
        }

        impl $crate::parameters::Parameters for $name {
            fn parse(pairs: $crate::parameters::Pairs) -> $crate::error::Result<Self> {
                use $crate::parameters::{check_keys, field, key};
                check_keys(pairs, &[$(const { key(stringify!($field)) }),+])?;
                Ok(Self {
                    $($field: field(pairs, const { key(stringify!($field)) }, None $(.or(Some($default)))?)?),+
                })
            }

            fn describe() -> Vec<$crate::parameters::Argument> {
                use $crate::parameters::{argument, key};
                vec![$(argument::<$type>(
                    key(stringify!($field)),
                    None $(.or(Some($default)))?,
                    None $(.or(Some($kind)))?,
                    concat!($($description),*),
                )),+]
            }
        }
    };
}

/// Declares an enum that is parsed from one of a few words.
///
/// ```ignore
/// choices! { enum Padding { Constant = "constant", Edge = "edge" } }
/// ```
macro_rules! choices {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident {
        $($(#[$variant_attribute:meta])* $variant:ident = $word:literal),+ $(,)?
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_attribute])* $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }

        impl $crate::parameters::Parse for $name {
            fn kind() -> String {
                $crate::parameters::one_of(&[$($word),+])
            }
            fn parse(text: &str) -> Option<Self> {
                match text.trim() {
                    $($word => Some(Self::$variant),)+
                    _ => None,
                }
            }
            fn show(&self) -> String {
                format!("'{self}'")
            }
        }
    };
}

/// A field's name, less the `r#` of one such as `r#type`.
pub const fn key(field: &'static str) -> &'static str {
    match field.as_bytes() {
        [b'r', b'#', ..] => field.split_at(2).1,
        _ => field,
    }
}

/// Keys of the form `__x__` are attributes of a symbol, not parameters.
pub fn is_attribute(key: &str) -> bool {
    key.len() > 4 && key.starts_with("__") && key.ends_with("__")
}

pub fn check_keys(pairs: Pairs, known: &[&str]) -> Result<()> {
    match pairs.iter().find(|(key, _)| !known.contains(key) && !is_attribute(key)) {
        Some((key, _)) => {
            bail!("there is no parameter {}; the parameters are {}", quoted(key), known.join(", "))
        }
        None => Ok(()),
    }
}

pub fn field<T: Parse>(pairs: Pairs, key: &str, default: Option<T>) -> Result<T> {
    match pairs.iter().rfind(|pair| pair.0 == key) {
        Some((_, text)) => T::parse(text).ok_or_else(|| unreadable(key, text, T::kind())),
        None => default.ok_or_else(|| missing(pairs, key, T::kind())),
    }
}

#[cold]
fn unreadable(key: &str, text: &str, kind: String) -> Error {
    if let Err(shortage) = heap::check() {
        return shortage;
    }
    if text.trim() == "bfloat16" && kind.contains("'bfloat16'") {
        return Error::not_implemented(format!("{key} is bfloat16, which is not supported; use float16"));
    }
    Error::invalid(format!("parameter {key} is {}, but must be {kind}", quoted(text)))
}

#[cold]
fn missing(pairs: Pairs, key: &str, kind: String) -> Error {
    let given = listed(pairs.iter().map(|pair| quoted(pair.0)));
    Error::invalid(format!("the required parameter {key}, of type {kind}, is missing; the call gave {given}"))
}

pub fn argument<T: Parse>(
    name: &'static str,
    default: Option<T>,
    kind: Option<&str>,
    description: &'static str,
) -> Argument {
    let usual = || match (T::kind(), &default) {
        (kind, None) => format!("{kind}, required"),
        (kind, Some(default)) => {
            let gap = if kind.starts_with('{') { "" } else { " " };
            format!("{kind},{gap}optional, default={}", default.show())
        }
    };
    Argument { name, kind: kind.map_or_else(usual, str::to_owned), description: description.trim() }
}
