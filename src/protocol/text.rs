//! Makes a peer's words safe to print.

use std::fmt::{self, Write};

const MAX_BYTES: usize = 512;

/// One line of bounded length, with nothing that steers a terminal or reorders the line.
pub(crate) fn plain_text(text: &str) -> String {
    let kept = prefix(text, MAX_BYTES);
    let mut plain: String = kept.chars().map(|c| if steers(c) { ' ' } else { c }).collect();
    if kept.len() < text.len() {
        plain.truncate(prefix(&plain, MAX_BYTES - 3).len());
        plain.push_str("...");
    }
    plain
}

/// Shows a peer's text on one line, whole, with an escape for each character that could steer a terminal.
///
/// Errors and refusals are safe to print as they are. Use this for the getters that return a peer's own
/// words, such as [`InitComplete::error`](crate::provisioner::InitComplete::error).
///
/// ```
/// assert_eq!(hashfirst::printable("gone\x1b[2J\n").to_string(), r"gone\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> impl fmt::Display {
    Printable(text)
}

struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if steers(c) { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

/// The longest start of `text` that has at most `max_bytes` and splits no character.
pub(crate) fn prefix(text: &str, max_bytes: usize) -> &str {
    (0..=max_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_once_and_between_characters() {
        let exact = "x".repeat(512);
        assert_eq!(plain_text(&exact), exact);
        let cut = plain_text(&"é".repeat(400));
        assert_eq!(cut, "é".repeat(254) + "...");
        assert_eq!(plain_text(&cut), cut);
    }

    #[test]
    fn steering_characters_become_spaces() {
        assert_eq!(plain_text("a\r\nb\x1b[2J\u{9b}c\u{202e}d"), "a  b [2J c d");
    }
}
