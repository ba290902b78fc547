//! Text fields that are not UTF-8, as exporters under a legacy code page write them.
//!
//! Each offending byte is read as one of the last 128 private-use characters and written back as that
//! byte. So different names stay different, and files are saved as they were read.

use std::borrow::Cow;

use sardonyx_tensor::claim;

const ESCAPE_BASE: u32 = 0x10_ff00;

/// The first byte of every escape in UTF-8.
const ESCAPE_LEAD: u8 = 0xf4;

fn escaped_byte(character: char) -> Option<u8> {
    u32::from(character).checked_sub(ESCAPE_BASE).map(|byte| byte as u8).filter(|byte| !byte.is_ascii())
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !bytes.contains(&ESCAPE_LEAD)
    {
        return text.into();
    }
    let escape = |byte: u8| char::from_u32(ESCAPE_BASE + u32::from(byte));
    // An escape takes four bytes, in a string that doubles.
    claim(8 * bytes.len());
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match escaped_byte(character) {
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().filter_map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(escape));
    }
    text.into()
}

pub fn encode(text: &str) -> Cow<'_, [u8]> {
    if !text.as_bytes().contains(&ESCAPE_LEAD) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::new();
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive() {
        assert_eq!(decode("größe".as_bytes()), "größe");
        for bytes in
            [b"\xca\xe4\xc8\xeb", "a\u{10ffca}".as_bytes(), "\u{10ff41}".as_bytes(), b"\xf4\x8f", b""]
        {
            assert_eq!(encode(&decode(bytes)), bytes);
        }
    }
}
