//! Custom operators: libraries and domains of `OrtCustomOp`s, which become operators of a session's context.

mod context;
mod definition;
mod info;
mod invoke;
mod operator;
mod shapes;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use definition::Definition;
use operator::Operator;
use ort_sys::{OrtApiBase, OrtCustomOp, OrtStatusPtr};
use sardonyx::model::canonical_domain;
use sardonyx::ops::Dialect;
use sardonyx::ort::{self, Code};
use sardonyx_cpu::Lock;

use crate::boundary::{Entry, Failure, Handle, New, Out, Passed, Released, Result, Void};
use crate::options::SessionOptions;
use crate::{system, tables};

/// An `OrtCustomOpDomain`. Clones share the operators, since more may be added after options have been given it.
#[derive(Clone)]
pub struct Domain {
    name: String,
    definitions: Arc<Lock<Vec<Definition>>>,
}

objects!(Domain = "OrtCustomOpDomain");

/// Gives the operators of `domains` to the session that `options` make.
pub fn register(domains: &[Domain], options: &mut ort::Options) {
    let built_in = std::cell::LazyCell::new(|| sardonyx::context().build());
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for domain in domains {
        for definition in domain.definitions.lock().iter().filter(|own| own.runs_on_cpu) {
            let key = (canonical_domain(&domain.name).to_owned(), definition.name.clone());
            by_name.entry(key).or_default().push(definition.clone());
        }
    }
    for ((domain, _), overloads) in by_name {
        let operator = Arc::new(Operator::new(overloads, options));
        // A domain of the library's own accepts any opset. A built-in one keeps its limit.
        let is_built_in = built_in.domains().any(|own| own == domain);
        let opset = if is_built_in { 1 } else { Dialect::UNVERSIONED };
        options.custom_operators.push(Arc::new(move |builder| {
            let operator = operator.clone();
            builder.dialect(&domain, opset, move |dialect| operator.register(dialect))
        }));
    }
}

/// Has the function `symbol` of a library, or of the program, add its domains to `options`. Gives the library's handle.
fn call_registrar(
    options: *mut Handle<SessionOptions>,
    path: Option<&Path>,
    symbol: &CStr,
) -> Result<*mut c_void> {
    type Registrar =
        unsafe extern "system" fn(*mut Handle<SessionOptions>, *const OrtApiBase) -> OrtStatusPtr;
    // SAFETY: whoever names a library of operators trusts its code.
    let [library, address] = unsafe { system::find_symbol(path, symbol) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Failure::new(Code::Fail, format!("custom operators cannot be loaded: {cause}"))
    })?;
    require!(!address.is_null(), "the function {symbol:?} is null");
    // SAFETY: the header gives the function this type, and its status is made by `CreateStatus`.
    unsafe { Failure::take(std::mem::transmute::<*mut c_void, Registrar>(address)(options, &tables::BASE)) }?;
    Ok(library)
}

const REGISTRAR: &CStr = c"RegisterCustomOps";

/// Loads libraries of custom operators, which then stay loaded, for the session that `options` make.
pub fn add_custom_operators(libraries: &[PathBuf], options: &mut ort::Options) -> sardonyx::Result<()> {
    let mut collected = Handle::new(SessionOptions::default());
    for path in libraries {
        call_registrar(&mut collected, Some(path), REGISTRAR)?;
    }
    register(&collected.domains, options);
    Ok(())
}

mod domains {
    use super::*;

    entries! { OrtApi;
        fn CreateCustomOpDomain(name: &str, out: New<Domain>) {
            out.give(Domain { name: name.into(), definitions: Arc::default() })
        }
        fn ReleaseCustomOpDomain(_domain: Released<Domain>) -> Void { Void }
        fn CustomOpDomain_Add(domain: &Domain, operator: *const OrtCustomOp) {
            // SAFETY: the caller keeps the operator valid while sessions use it.
            let definition = unsafe { Definition::read(operator) }?;
            domain.definitions.lock().push(definition)
        }
        fn AddCustomOpDomain(options: &mut SessionOptions, domain: &Domain) {
            options.domains.push(domain.clone())
        }

        fn RegisterCustomOpsLibrary(options: Passed<SessionOptions>, path: &str, library: Out<*mut c_void>) {
            library.set(call_registrar(options.0, Some(Path::new(path)), REGISTRAR)?)
        }
        fn RegisterCustomOpsLibrary_V2(options: Passed<SessionOptions>, path: PathBuf) {
            call_registrar(options.0, Some(&path), REGISTRAR)?;
        }
        fn RegisterCustomOpsUsingFunction(options: Passed<SessionOptions>, name: &CStr) {
            call_registrar(options.0, None, name)?;
        }
    }
}

pub fn entries() -> Vec<Entry> {
    let families = [context::entries, domains::entries, info::entries, invoke::entries, shapes::entries];
    families.into_iter().flat_map(|family| family()).collect()
}
