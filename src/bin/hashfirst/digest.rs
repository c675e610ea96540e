//! A digest as people paste it.

use hashfirst::Digest;

/// A file from Windows brings a carriage return, and perhaps a byte order mark.
pub fn parse(text: &str) -> Result<Digest, String> {
    text.trim_start_matches('\u{feff}').trim().parse().map_err(|error| format!("{error}, unlike {text:?}"))
}
