//! The parts of a model that is being built, and their functions in the main table.

use std::ffi::{CString, c_char};

use sardonyx::model::{Graph, Model, Node, ValueInfo};

use crate::boundary::{Handle, Lent, Out, Released, Void};
use crate::pairs::c_string;
use crate::types::TypeInfo;

/// An `OrtValueInfo`.
pub struct Declaration {
    name: CString,
    info: Handle<TypeInfo>,
}

objects!(Declaration = "OrtValueInfo", Node = "OrtNode", Graph = "OrtGraph", Model = "OrtModel");

impl Declaration {
    pub fn new(name: &str, info: &TypeInfo) -> Self {
        Self { name: c_string(name), info: Handle::new(info.clone()) }
    }

    pub fn to_value_info(&self) -> ValueInfo {
        ValueInfo::new(&*self.name.to_string_lossy(), self.info.declared.clone())
    }
}

entries! { OrtApi;
    fn GetValueInfoName(value: &Declaration, out: Out<*const c_char>) { out.set(value.name.as_ptr()) }
    fn GetValueInfoTypeInfo(value: &Declaration, out: Lent<TypeInfo>) { out.lend(&value.info) }
    fn ReleaseValueInfo(_value: Released<Declaration>) -> Void { Void }
    fn ReleaseNode(_node: Released<Node>) -> Void { Void }
    fn ReleaseGraph(_graph: Released<Graph>) -> Void { Void }
    fn ReleaseModel(_model: Released<Model>) -> Void { Void }
}
