//! Any text as the value of a header.
//!
//! A backslash and a control character are written as in a Rust literal, and a space at the start
//! as `\u{20}`, since the server skips it. So different texts stay different, and none can end its
//! header. This is a stored format.

use async_nats::HeaderValue;

/// The value of a dead letter's header. It is ASCII, as the protocol demands, with any other
/// character written as `\u{e9}` is for `é`.
pub(crate) fn ascii_value(text: &str) -> HeaderValue {
    escape(text, |character| !character.is_ascii())
}

/// The value of a message's id. Characters beyond ASCII stay as they are: every release must give a
/// result the same id, or it would be stored twice during an upgrade.
pub(crate) fn id_value(text: &str) -> HeaderValue {
    escape(text, |_| false)
}

fn escape(text: &str, is_escaped_too: impl Fn(char) -> bool) -> HeaderValue {
    if text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
        return HeaderValue::from_lossy(text);
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if character == ' ' && escaped.is_empty() {
            escaped.extend(character.escape_unicode());
        } else if character.is_control() || character == '\\' || is_escaped_too(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    HeaderValue::from_lossy(&escaped)
}
