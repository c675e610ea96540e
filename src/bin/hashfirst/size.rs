//! Sizes as people type them.

/// Reads `1048576`, `1MiB`, `1m` or `1.5 GiB`. A bare letter is binary; `1MB` is a million.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: Option<u64> = format!("{whole}{fraction}").parse().ok();
    let (Some(digits), Some(scale), Some(unit)) =
        (digits, 10u128.checked_pow(fraction.len() as u32), multiplier(unit.trim_start()))
    else {
        return Err("expected a size such as 1048576, 1MiB or 1m".into());
    };
    if unit == 1 && scale != 1 {
        return Err("a number of bytes must be whole".into());
    }
    (u128::from(digits) * unit / scale).try_into().map_err(|_| "the size is too large".into())
}

pub fn parse_usize(text: &str) -> Result<usize, String> {
    Ok(parse(text)?.try_into().unwrap_or(usize::MAX))
}

fn multiplier(unit: &str) -> Option<u128> {
    if let "" | "b" = unit {
        return Some(1);
    }
    let (letter, rest) = unit.split_at_checked(1)?;
    let base: u128 = match rest {
        "" | "i" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    Some(base.pow("kmgt".find(letter)? as u32 + 1))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["1048576", "1MiB", "1m", "1M", " 1 mib ", "1Mi", "1024k", "1048576B"] {
            assert_eq!(parse(text), Ok(1 << 20), "{text}");
        }
        assert_eq!(["1.5GiB", "1MB", "0", "2t"].map(parse), [3 << 29, 1_000_000, 0, 2 << 40].map(Ok));
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in ["", "m", "-1", "1x", "1,000", "1.000", "1.2.3m", "1é", "99999999999t", "1mibs"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
