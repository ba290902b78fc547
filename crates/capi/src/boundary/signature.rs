//! The slots of a table, and what their types tell: whether a function fits one, and how to refuse a call.

use ort_sys::OrtStatusPtr;
use sardonyx::ort::Code;

use super::{Failure, Reply};

/// A function, and the slot that it fills.
pub struct Entry {
    pub name: &'static str,
    pub slot: usize,
    pub address: *const (),
}

impl Entry {
    /// `function` for the field at `offset`, which `_field` reads.
    pub fn new<Table, Slot: Signature, Function: Signature>(
        name: &'static str,
        offset: usize,
        _field: fn(&Table) -> Slot,
        function: Function,
    ) -> Self {
        const { assert!(Slot::SIZES == Function::SIZES, "the function does not have its slot's signature") };
        Self { name, slot: offset / size_of::<usize>(), address: function.address() }
    }

    /// A function for the field at `offset` that only says that it is not implemented.
    pub fn refusal<Name: Named, Table, Slot: Signature<Returned: Refusal>>(
        offset: usize,
        field: fn(&Table) -> Slot,
    ) -> Self {
        Self::new(Name::NAME, offset, field, Slot::refusal::<Name>())
    }
}

/// The name of a slot, as a type, so that each refusal is a function of its own.
pub trait Named {
    const NAME: &str;
}

/// What a function that is not implemented returns.
pub trait Refusal: Default {
    fn of(_name: &str) -> Self {
        Self::default()
    }
}

impl Refusal for OrtStatusPtr {
    fn of(name: &str) -> Self {
        <()>::from_result(Err(Failure::new(
            Code::NotImplemented,
            format!("{name} is not implemented by Sardonyx"),
        )))
    }
}

impl Refusal for () {}
impl Refusal for i64 {}
impl Refusal for usize {}
impl<T> Refusal for *const T {}
impl<T> Refusal for *mut T {}

/// A pointer to a function of the API.
pub trait Signature: Copy {
    type Returned;

    /// The sizes of the result and of each argument, as the digits of one number.
    const SIZES: u64;

    fn address(self) -> *const ();

    fn refusal<Name: Named>() -> Self
    where
        Self::Returned: Refusal;
}

macro_rules! signatures {
    () => { signatures!(@one); };
    ($first:ident $($rest:ident)*) => { signatures!(@one $first $($rest)*); signatures!($($rest)*); };
    (@one $($argument:ident)*) => {
        impl<R, $($argument),*> Signature for unsafe extern "system" fn($($argument),*) -> R {
            type Returned = R;

            const SIZES: u64 = {
                let sizes = 16 + size_of::<R>() as u64;
                $(let sizes = 16 * sizes + size_of::<$argument>() as u64;)*
                sizes
            };

            fn address(self) -> *const () {
                self as *const ()
            }

            fn refusal<Name: Named>() -> Self
            where
                R: Refusal,
            {
                extern "system" fn refuse<Name: Named, R: Refusal, $($argument),*>($(_: $argument),*) -> R {
                    R::of(Name::NAME)
                }
                refuse::<Name, R, $($argument),*>
            }
        }
    };
}

signatures!(A B C D E F G H I J K L);
