//! Names as XML text that fits, and numbers as words.

use std::{
    fmt::{self, Write},
    time::Duration,
};

/// A generous mean width of a Latin character, in pixels. The viewer picks the font.
const CHARACTER: f64 = 6.8;

/// Text that is safe inside an element. What XML cannot hold, or would not show, is spelled as a Rust escape.
pub(super) struct Text(String);

impl Text {
    /// `text`, cut short with an ellipsis if it is wider than `pixels`.
    pub(super) fn within(text: &str, pixels: f64) -> Self {
        let mut fitted = Self(String::new());
        let mut room = pixels;
        for character in text.chars().flat_map(spelled) {
            room -= width(character);
            if room < 0.0 {
                fitted.0.pop();
                fitted.0.push('…');
                break;
            }
            fitted.0.push(character);
        }
        fitted
    }

    pub(super) fn followed_by(mut self, text: &str) -> Self {
        self.0.extend(text.chars().flat_map(spelled));
        self
    }

    pub(super) fn width(&self) -> f64 {
        self.0.chars().map(width).sum()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            _ => f.write_char(character),
        })
    }
}

fn spelled(character: char) -> impl Iterator<Item = char> {
    let is_unfit = character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    let escape = is_unfit.then(|| character.escape_default());
    escape.into_iter().flatten().chain((!is_unfit).then_some(character))
}

/// The East Asian scripts and the emoji come after this point, and are twice as wide.
fn width(character: char) -> f64 {
    if character < '\u{2e80}' { CHARACTER } else { 2.0 * CHARACTER }
}

/// As in "1 wait" and "2 waits".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The unit that suits a time, and its length in seconds.
pub(super) fn unit_of(time: Duration) -> (&'static str, f64) {
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    units.into_iter().find(|(_, length)| time.as_secs_f64() >= *length).unwrap_or(("ns", 1e-9))
}

/// With three digits.
pub(super) fn rounded(time: Duration) -> String {
    let (unit, length) = unit_of(time);
    let value = time.as_secs_f64() / length;
    let decimals = [100.0, 10.0].iter().filter(|limit| value < **limit).count();
    format!("{value:.decimals$} {unit}")
}
