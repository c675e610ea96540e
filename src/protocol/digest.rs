use std::{fmt, str::FromStr};

use super::Hasher;

/// The SHA-256 of a whole payload, which is its identity.
///
/// It prints as `sha256sum` does, and parses from hex in either case, with or without `sha256:`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes `data` on the calling thread.
    pub fn of(data: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(data);
        hasher.finish()
    }

    /// The raw bytes, as they travel on the wire.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub(crate) fn to_wire(self) -> bytes::Bytes {
        bytes::Bytes::copy_from_slice(&self.0)
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl FromStr for Digest {
    type Err = ParseDigestError;

    fn from_str(text: &str) -> Result<Self, ParseDigestError> {
        let hex = match text.split_once(':') {
            Some((scheme, hex)) if scheme.eq_ignore_ascii_case("sha256") => hex,
            _ => text,
        };
        if hex.len() != 64 {
            return Err(ParseDigestError(()));
        }
        let mut bytes = [0; 32];
        for (position, digit) in hex.chars().enumerate() {
            let value = digit.to_digit(16).ok_or(ParseDigestError(()))?;
            bytes[position / 2] = bytes[position / 2] * 16 + value as u8;
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{self}")
    }
}

/// The text is not a [`Digest`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a digest is 64 hex digits, with or without `sha256:` before them")]
pub struct ParseDigestError(());

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn parses_either_case_with_or_without_scheme() {
        let digest = Digest::of(b"abc");
        assert_eq!(digest.to_string(), ABC);
        let prefixed = format!("sha256:{ABC}");
        assert_eq!(format!("{digest:?}"), prefixed);
        for text in [ABC, &ABC.to_uppercase(), &prefixed, &prefixed.to_uppercase()] {
            assert_eq!(text.parse(), Ok(digest));
        }
    }

    #[test]
    fn refuses_anything_else() {
        let tail = &ABC[2..];
        for text in ["", tail, &format!("{ABC}0"), &format!("+f{tail}"), &format!("é{tail}"), &format!("md5:{ABC}")] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
