//! The macros with which the API's functions are written.

/// Defines `entries()`, which gives a function for each named slot of a table.
///
/// ```text
/// entries! { OrtApi;
///     fn SetDimensions(info: &mut TensorInfo, sizes: &[i64] = count, count: usize) { info.resize(sizes) }
/// }
/// ```
///
/// Each parameter has an `Argument` type, and an array also has its length after `=`. The body may use `?`. A function
/// without a result type returns a status; any other gives a `Reply`. It does not compile unless the arguments
/// have the number and the sizes that `ort-sys` declares.
macro_rules! entries {
    ($table:ident; $(
        fn $name:ident($($argument:ident: $type:ty $(= $len:expr)?),* $(,)?) $(-> $reply:ty)? $body:block
    )*) => {
        #[allow(non_snake_case, unused_variables, unused_braces, reason = "the names and parameters are C's")]
        #[allow(clippy::too_many_arguments, clippy::unit_arg, clippy::needless_question_mark)]
        pub(crate) fn entries() -> Vec<$crate::boundary::Entry> {
            vec![$({
                fn body($($argument: $type),*) -> $crate::boundary::Result<entries!(@reply $($reply)?)> {
                    Ok($body)
                }
                unsafe extern "system" fn $name(
                    $($argument: <$type as $crate::boundary::Argument>::Raw),*
                ) -> <entries!(@reply $($reply)?) as $crate::boundary::Reply>::Raw {
                    $crate::boundary::Reply::from_result($crate::boundary::guarded(|| {
                        // Arrays come second, since their lengths are among the other arguments.
                        $(entries!(@single $name, $argument: $type $(= $len)?);)*
                        $($(entries!(@read $name, $argument: $type, $len);)?)*
                        body($($argument),*)
                    }))
                }
                let function = $name as unsafe extern "system" fn($(entries!(@infer $argument)),*) -> _;
                let offset = std::mem::offset_of!(ort_sys::$table, $name);
                let field = |table: &ort_sys::$table| table.$name;
                $crate::boundary::Entry::new(stringify!($name), offset, field, function)
            }),*]
        }
    };
    (@reply) => { () };
    (@reply $reply:ty) => { $reply };
    (@infer $argument:ident) => { _ };
    (@single $name:ident, $argument:ident: $type:ty = $len:expr) => {};
    (@single $name:ident, $argument:ident: $type:ty) => { entries!(@read $name, $argument: $type, 0) };
    (@read $name:ident, $argument:ident: $type:ty, $len:expr) => {
        let len = usize::try_from($len).unwrap_or(usize::MAX);
        // SAFETY: the caller keeps to the contract that ONNX Runtime's header states for this argument.
        let $argument = unsafe { <$type as $crate::boundary::Argument>::read($argument, len) };
        let $argument = $argument.map_err(|fault| fault.about(stringify!($name), stringify!($argument)))?;
    };
}

/// Defines the function `$entries`, which fills each named slot of a table with one that does nothing. If it returns a
/// status, that is `ORT_NOT_IMPLEMENTED` with its name.
macro_rules! refusals {
    ($entries:ident, $table:ident; $($name:ident)*) => {
        #[allow(non_camel_case_types, reason = "the names are C's")]
        pub(crate) fn $entries() -> Vec<$crate::boundary::Entry> {
            vec![$({
                struct $name;
                impl $crate::boundary::Named for $name {
                    const NAME: &str = stringify!($name);
                }
                let offset = std::mem::offset_of!(ort_sys::$table, $name);
                $crate::boundary::Entry::refusal::<$name, _, _>(offset, |table: &ort_sys::$table| table.$name)
            }),*]
        }
    };
}

/// Makes each type an `Object` that C knows under the given name.
macro_rules! objects {
    ($($type:ty = $name:literal),* $(,)?) => {$(
        impl $crate::boundary::Object for $type {
            const NAME: &str = $name;
        }
    )*};
}

/// Returns `ORT_INVALID_ARGUMENT` with a message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(invalid!($($message)*));
        }
    };
}

/// A failure with the code `ORT_INVALID_ARGUMENT`.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::boundary::Failure::new(sardonyx::ort::Code::InvalidArgument, format!($($message)*))
    };
}
