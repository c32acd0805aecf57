//! Makes a user's text safe to print.

use std::fmt::{self, Display, Write};

/// Displays text with its control characters escaped, so that the text can neither leave its column
/// nor control a terminal.
#[derive(Debug)]
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            if c.is_control() {
                c.escape_default().fmt(f)?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}
