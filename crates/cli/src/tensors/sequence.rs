//! `.pb` files that hold a `SequenceProto` or an `OptionalProto` of tensors, as ONNX's test data has.

use sardonyx::{Bytes, Result, Tensor};
use sardonyx_ir::error;

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let len = bytes.get(*at..)?.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = &bytes[*at..][..len];
    *at += len;
    digits.iter().rfold(0u64, |value, digit| value << 7 | u64::from(digit & 0x7f)).try_into().ok()
}

/// The name and the tensors; `None` if the message is rather a tensor. Both kinds have a name in field 1, the kind of
/// their items in field 2 and tensors in field 3, which a `TensorProto` leaves unused.
pub fn read(message: &Bytes, is_expected: bool) -> Option<Result<(String, Vec<Tensor>)>> {
    let (mut at, mut name, mut items) = (0, String::new(), Vec::new());
    while at < message.len() {
        let (tag, value) = (varint(message, &mut at)?, varint(message, &mut at)?);
        let mut body = || message.slice(at..at.checked_add(value)?).inspect(|_| at += value);
        match (tag >> 3, tag & 7) {
            (1, 2) => name = String::from_utf8_lossy(&body()?).into_owned(),
            (2, 0) => {}
            (3, 2) => items.push(body()?),
            (4..=7, 2) if is_expected && items.is_empty() => {
                return Some(Err(error!(
                    Unsupported,
                    "expected a sequence of tensors, but the file holds something else"
                )));
            }
            _ => return None,
        }
    }
    let tensors = items.iter().map(|item| Ok(sardonyx_onnx::read_tensor(item.clone())?.1));
    (is_expected || !items.is_empty()).then(|| Ok((name, tensors.collect::<Result<_>>()?)))
}
