//! Reading and writing tensors of strings.

use std::ffi::CStr;
use std::sync::MutexGuard;

use sardonyx::ort::Code;
use sardonyx_tensor::try_filled;

use super::{Elements, Value};
use crate::boundary::{Failure, Out, Outs, Result};

impl Value {
    fn strings(&self) -> Result<MutexGuard<'_, Vec<Vec<u8>>>> {
        let dense = self.dense()?;
        match &dense.elements {
            Elements::Strings(strings) => Ok(strings.lock()),
            Elements::Numbers(_) => Err(invalid!("expected string elements, found {}", dense.dtype)),
        }
    }
}

fn nth(strings: &mut [Vec<u8>], index: usize) -> Result<&mut Vec<u8>> {
    let count = strings.len();
    strings.get_mut(index).ok_or_else(|| invalid!("there is no string {index} in a tensor of {count}"))
}

fn check_room(what: &str, given: usize, needed: usize) -> Result<()> {
    let short =
        || Failure::new(Code::Fail, format!("the tensor has {needed} {what}, but there is room for {given}"));
    (given >= needed).then_some(()).ok_or_else(short)
}

entries! { OrtApi;
    fn FillStringTensor(value: &Value, texts: Vec<&CStr> = count, count: usize) {
        let mut strings = value.strings()?;
        require!(count == strings.len(), "the tensor has {} strings, but {count} were given", strings.len());
        strings.iter_mut().zip(texts).for_each(|(own, text)| *own = text.to_bytes().into())
    }
    fn FillStringTensorElement(value: &Value, text: &CStr, index: usize) {
        *nth(&mut value.strings()?, index)? = text.to_bytes().into()
    }
    fn GetResizedStringTensorElementBuffer(value: &Value, index: usize, len: usize, out: Out<*mut u8>) {
        let mut strings = value.strings()?;
        let string = nth(&mut strings, index)?;
        // Some callers write the zero that ends a C string too, for which C++ always has room.
        let mut resized = try_filled(0, len.saturating_add(1))?;
        resized.truncate(len);
        resized.iter_mut().zip(&*string).for_each(|(new, &old)| *new = old);
        *string = resized;
        out.set(string.as_mut_ptr())
    }

    fn GetStringTensorDataLength(value: &Value, out: Out<usize>) {
        out.set(value.strings()?.iter().map(Vec::len).sum())
    }
    fn GetStringTensorContent(
        value: &Value, text: Outs<u8> = len, len: usize, offsets: Outs<usize> = count, count: usize,
    ) {
        let strings = value.strings()?;
        check_room("bytes", len, strings.iter().map(Vec::len).sum())?;
        check_room("strings", count, strings.len())?;
        text.fill(strings.iter().flatten().copied());
        offsets.fill(strings.iter().scan(0, |end, string| Some(std::mem::replace(end, *end + string.len()))))
    }
    fn GetStringTensorElementLength(value: &Value, index: usize, out: Out<usize>) {
        out.set(nth(&mut value.strings()?, index)?.len())
    }
    fn GetStringTensorElement(value: &Value, len: usize, index: usize, text: Outs<u8> = len) {
        let mut strings = value.strings()?;
        let string = nth(&mut strings, index)?;
        check_room("bytes in that string", len, string.len())?;
        text.fill(string.iter().copied())
    }
}
