//! `OrtKernelInfo`: what a custom kernel is told of its node. Also the `OrtLogger` that it writes to.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::sync::OnceLock;

use sardonyx::model::{AttributeValue, Node, TensorType, Type};
use sardonyx::ops::Lower;
use sardonyx::ort::{Code, Entries, Level, Logger};
use sardonyx::{Constant, Name};

use super::shapes::declared;
use crate::allocator::Allocator;
use crate::boundary::{Failure, Handle, Lent, New, Out, Outs, Released, Result, Void};
use crate::pairs::Pairs;
use crate::types::TypeInfo;
use crate::value::Value;

#[derive(Clone)]
pub struct KernelInfo {
    pub node: Node,
    first_opset: i64,
    inputs: Vec<Input>,
    outputs: Vec<TensorType>,
    pub logger: Handle<Logger>,
    entries: Entries,
}

#[derive(Clone)]
struct Input {
    declared: TensorType,
    constant: Option<Constant>,
    /// The constant, once the kernel has asked for it.
    loaded: OnceLock<Handle<Value>>,
}

objects!(KernelInfo = "OrtKernelInfo", Logger = "OrtLogger");

impl KernelInfo {
    pub fn new(cx: &Lower, first_opset: i64, logger: &Logger, entries: &Entries) -> Self {
        let input = |index| Input {
            declared: cx.descriptor(index).map(declared).unwrap_or_default(),
            constant: cx.weight(index).cloned(),
            loaded: OnceLock::new(),
        };
        Self {
            node: cx.node().clone(),
            first_opset,
            inputs: (0..cx.input_count()).map(input).collect(),
            outputs: (0..cx.output_count()).map(|index| declared(cx.output(index))).collect(),
            logger: Handle::new(logger.clone()),
            entries: entries.clone(),
        }
    }
}

/// The contents of the attribute `$name`, which must be of the kind `$variant`.
macro_rules! attribute {
    ($info:ident, $name:ident, $variant:ident) => {
        match $info.node.attribute($name) {
            Some(AttributeValue::$variant(value)) => value,
            Some(_) => {
                return Err(Failure::new(Code::Fail, format!("attribute `{}` has another type", $name)))
            }
            None => return Err(Failure::new(Code::Fail, format!("the node has no attribute `{}`", $name))),
        }
    };
}

fn nth<T>(values: &[T], index: usize) -> Result<&T> {
    values.get(index).ok_or_else(|| invalid!("index {index} is out of range: there are {}", values.len()))
}

type Text = Option<Outs<u8>>;

fn reply_name(out: Text, size: &mut usize, name: &Name) -> Result<()> {
    Outs::reply_text(out, size, name.as_str())
}

entries! { OrtApi;
    fn CopyKernelInfo(info: &KernelInfo, out: New<KernelInfo>) { out.give(info.clone()) }
    fn ReleaseKernelInfo(_info: Released<KernelInfo>) -> Void { Void }

    fn KernelInfoGetAttribute_float(info: &KernelInfo, name: &str, out: Out<f32>) {
        out.set(*attribute!(info, name, Float))
    }
    fn KernelInfoGetAttribute_int64(info: &KernelInfo, name: &str, out: Out<i64>) {
        out.set(*attribute!(info, name, Int))
    }
    fn KernelInfoGetAttribute_string(info: &KernelInfo, name: &str, out: Text = *size, size: &mut usize) {
        Outs::reply_text(out, size, attribute!(info, name, String))?
    }
    fn KernelInfoGetAttribute_tensor(info: &KernelInfo, name: &str, _allocator: Allocator, out: New<Value>) {
        out.give(Value::new(attribute!(info, name, Tensor).load()?.into())?)
    }
    fn KernelInfoGetAttributeArray_float(
        info: &KernelInfo, name: &str, out: Option<Outs<f32>> = *size, size: &mut usize,
    ) {
        Outs::reply(out, size, attribute!(info, name, Floats))?
    }
    fn KernelInfoGetAttributeArray_int64(
        info: &KernelInfo, name: &str, out: Option<Outs<i64>> = *size, size: &mut usize,
    ) {
        Outs::reply(out, size, attribute!(info, name, Ints))?
    }
    fn KernelInfoGetAttributeArray_string(
        info: &KernelInfo, name: &str, allocator: Allocator, out: Option<Out<*mut *mut c_char>>,
        count: Out<usize>,
    ) {
        let texts = attribute!(info, name, Strings);
        count.set(texts.len());
        out.map(|out| allocator.texts(texts.iter()).map(|array| out.set(array))).transpose()?;
    }

    fn KernelInfo_GetInputCount(info: &KernelInfo, out: Out<usize>) { out.set(info.inputs.len()) }
    fn KernelInfo_GetOutputCount(info: &KernelInfo, out: Out<usize>) { out.set(info.outputs.len()) }
    fn KernelInfo_GetInputName(info: &KernelInfo, index: usize, out: Text = *size, size: &mut usize) {
        reply_name(out, size, nth(&info.node.inputs, index)?)?
    }
    fn KernelInfo_GetOutputName(info: &KernelInfo, index: usize, out: Text = *size, size: &mut usize) {
        reply_name(out, size, nth(&info.node.outputs, index)?)?
    }
    fn KernelInfo_GetInputTypeInfo(info: &KernelInfo, index: usize, out: New<TypeInfo>) {
        out.give(TypeInfo::new(Type::Tensor(nth(&info.inputs, index)?.declared.clone())))
    }
    fn KernelInfo_GetOutputTypeInfo(info: &KernelInfo, index: usize, out: New<TypeInfo>) {
        out.give(TypeInfo::new(Type::Tensor(nth(&info.outputs, index)?.clone())))
    }
    fn KernelInfoGetConstantInput_tensor(
        info: &KernelInfo, index: usize, is_constant: Out<i32>, out: Lent<Value>,
    ) {
        let input = info.inputs.get(index);
        if let Some(Input { constant: Some(constant), loaded, .. }) = input
            && loaded.get().is_none()
        {
            let value = Value::new(constant.load()?.into())?;
            loaded.get_or_init(|| Handle::new(value));
        }
        let value = input.and_then(|input| input.loaded.get());
        is_constant.set(value.is_some().into());
        out.lend(value)
    }

    fn KernelInfo_GetNodeName(info: &KernelInfo, out: Text = *size, size: &mut usize) {
        reply_name(out, size, &info.node.name)?
    }
    fn KernelInfo_GetOperatorDomain(info: &KernelInfo, out: Text = *size, size: &mut usize) {
        reply_name(out, size, &info.node.domain)?
    }
    fn KernelInfo_GetOperatorType(info: &KernelInfo, out: Text = *size, size: &mut usize) {
        reply_name(out, size, &info.node.op_type)?
    }
    fn KernelInfo_GetOperatorSinceVersion(info: &KernelInfo, out: Out<i32>) {
        out.set(info.first_opset as i32)
    }
    fn KernelInfo_GetConfigEntries(info: &KernelInfo, out: New<Pairs>) { out.give(Pairs::of(&info.entries)) }
    fn KernelInfoGetAllocator(_info: &KernelInfo, _memory_type: i32, out: Out<Allocator>) {
        out.set(Allocator::heap())
    }

    fn KernelInfo_GetLogger(info: &KernelInfo, out: Lent<Logger>) { out.lend(&info.logger) }
    fn Logger_GetLoggingSeverityLevel(logger: &Logger, out: Out<Level>) { out.set(logger.level) }
    fn Logger_LogMessage(
        logger: &Logger, level: Level, message: &CStr, file: PathBuf, line: i32, function: &CStr,
    ) {
        let place = format!("{}:{line} {}", file.display(), function.to_string_lossy());
        logger.log(level, &place, &message.to_string_lossy())
    }
}
