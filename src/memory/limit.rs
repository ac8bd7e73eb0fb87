//! Memory limits as users write them: `512MiB`, `8G`, `80%`.

use crate::error::{Result, quoted};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Bytes(usize),
    /// A share, from 0 to 1, of the device's memory.
    Share(f64),
}

impl Limit {
    /// Reads the limit in an environment variable. One that is unset or empty gives none.
    pub fn from_environment(variable: &str) -> Result<Option<Self>> {
        let text = std::env::var_os(variable).unwrap_or_default();
        Self::parse(&text.to_string_lossy()).map_err(|error| error.during(variable))
    }

    /// Likewise, but it may be 0: nothing fails for want of a cache.
    pub fn of_a_cache(variable: &str) -> Result<Option<Self>> {
        let is_zero = std::env::var(variable).is_ok_and(|text| text.trim() == "0");
        if is_zero { Ok(Some(Self::Bytes(0))) } else { Self::from_environment(variable) }
    }

    /// `K`, `M`, `G` and `T` are powers of 1024, alone or with `iB`; with `B` they are powers of 1000.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let trimmed = text.trim();
        if trimmed.is_empty() {
            return Ok(None);
        }
        let unit = trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = trimmed[..trimmed.len() - unit.len()].parse::<f64>().ok().filter(|&number| number > 0.0);
        // No unit is longer, and the copy must be small.
        let unit = unit.trim().chars().take(4).collect::<String>().to_ascii_lowercase();
        let scale = || {
            let power = 1 + "kmgt".find(unit.chars().next()?)? as i32;
            match &unit[1..] {
                "" | "i" | "ib" => Some(1024f64.powi(power)),
                "b" => Some(1000f64.powi(power)),
                _ => None,
            }
        };
        match (number, unit.as_str(), scale()) {
            (Some(percent), "%", _) if percent <= 100.0 => Ok(Some(Self::Share(percent / 100.0))),
            (Some(bytes), "" | "b", _) => Ok(Some(Self::Bytes(bytes as usize))),
            (Some(number), _, Some(scale)) => Ok(Some(Self::Bytes((number * scale) as usize))),
            _ => bail!(
                "{} is not a memory limit; write a positive size such as 512MiB, 8G or 80%",
                quoted(text)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_parse() {
        let sizes =
            [("512MiB", 512 << 20), ("8G", 8 << 30), (" 1.5 gib", 3 << 29), ("2MB", 2_000_000), ("64", 64)];
        for (text, bytes) in sizes {
            assert_eq!(Limit::parse(text).unwrap(), Some(Limit::Bytes(bytes)), "{text}");
        }
        assert_eq!(Limit::parse("80%").unwrap(), Some(Limit::Share(0.8)));
        assert_eq!(Limit::parse("").unwrap(), None);
        for text in ["lots", "-1G", "0", "101%", "1,5G", "1Gb/s", "G", "1é"] {
            assert!(Limit::parse(text).is_err(), "{text}");
        }
    }
}
