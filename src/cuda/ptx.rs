//! The PTX of kernels/, and what its text says about a kernel's parameters.

/// The name and text of each file in kernels/ptx, as build.rs lists them. Each text ends with a zero byte.
pub const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/ptx.rs"));

/// The size in bytes of each parameter of `entry`, if `text` has such a kernel.
pub fn parameter_sizes(text: &str, entry: &str) -> Option<Vec<usize>> {
    let (list, _) = text.split_once(&format!(".entry {entry}("))?.1.split_once(')')?;
    // Each is like `.param .u64 name` or `.param .align 8 .b8 name[32]`.
    let size = |declaration: &str| {
        let mut words = declaration.split_whitespace().rev();
        let (name, bits) = (words.next()?, words.next()?.get(2..)?.parse::<usize>().ok()?);
        let count = name.split(['[', ']']).nth(1).map_or(Some(1), |count| count.parse().ok())?;
        Some(bits / 8 * count)
    };
    list.split(',').filter(|declaration| !declaration.trim().is_empty()).map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_and_structs_are_measured() {
        let text = ".entry ab()\n{}\n.entry a(\n.param .u64 p,\n.param .align 8 .b8 q[24],\n.param .u8 r\n)";
        assert_eq!(parameter_sizes(text, "a"), Some(vec![8, 24, 1]));
        assert_eq!(parameter_sizes(text, "ab"), Some(vec![]));
        assert_eq!(parameter_sizes(text, "b"), None);
    }
}
