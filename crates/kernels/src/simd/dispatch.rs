//! Compiling one source for every instruction set.

/// Compiles a function that is generic over a [`Vector`](super::Vector) once for each instruction set, and defines
/// a plain function of that name which takes the [`Cpu`](crate::cpu::Cpu) first.
///
/// Whatever the body calls with vectors must be `#[inline(always)]`, closures included, or it is
/// compiled without the instruction set.
///
/// With `<V, dot = true>`, an unsafe function is also compiled for the integer dot-product extensions.
macro_rules! vectorized {
    ($(#[$meta:meta])* $vis:vis unsafe fn $name:ident<$v:ident $(, dot = $dot:literal)?>($($arg:ident: $type:ty),* $(,)?)
        $(-> $output:ty)? $body:block) => {
        vectorized!(@define [unsafe] [$($dot)?] $(#[$meta])* $vis $name $v ($($arg: $type),*) ($($output)?) $body);
    };
    ($(#[$meta:meta])* $vis:vis fn $name:ident<$v:ident>($($arg:ident: $type:ty),* $(,)?)
        $(-> $output:ty)? $body:block) => {
        vectorized!(@define [] [] $(#[$meta])* $vis $name $v ($($arg: $type),*) ($($output)?) $body);
    };
    (@define [$($unsafe:tt)?] [$($dot:literal)?] $(#[$meta:meta])* $vis:vis $name:ident $v:ident ($($arg:ident: $type:ty),*)
        ($($output:ty)?) $body:block) => {
        $(#[$meta])*
        #[inline]
        $vis $($unsafe)? fn $name(cpu: $crate::cpu::Cpu, $($arg: $type),*) $(-> $output)? {
            use sardonyx_target::InstructionSet;
            #[inline(always)]
            $($unsafe)? fn generic<$v: $crate::simd::Vector>($($arg: $type),*) $(-> $output)? $body

            macro_rules! instance {
                (#[$attribute:meta] $vector:ty) => {{
                    /// # Safety
                    /// That of the function being defined, on a processor that has these instructions.
                    #[$attribute]
                    unsafe fn instance($($arg: $type),*) $(-> $output)? {
                        // SAFETY: the contract is that of the function being defined.
                        $($unsafe)? { generic::<$vector>($($arg),*) }
                    }
                    // SAFETY: a `Cpu` proves that the processor has its instructions.
                    unsafe { instance($($arg),*) }
                }};
            }
            $(
                #[cfg(target_arch = "x86_64")]
                if matches!(cpu.set(), InstructionSet::Avx512Vnni | InstructionSet::Amx) {
                    return instance!(
                        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
                        $crate::simd::avx512::Avx512<$dot>
                    );
                }
                #[cfg(target_arch = "x86_64")]
                if cpu.set() == InstructionSet::AvxVnni {
                    return instance!(#[target_feature(enable = "avx2,fma,f16c")] $crate::simd::avx2::Avx2<$dot>);
                }
                #[cfg(target_arch = "aarch64")]
                if cpu.has_byte_dot() {
                    return instance!(#[inline(never)] $crate::simd::neon::Neon<$dot>);
                }
            )?
            match $crate::cpu::base(cpu.set()) {
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx2 => {
                    instance!(#[target_feature(enable = "avx2,fma,f16c")] $crate::simd::avx2::Avx2)
                }
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx512 => instance!(
                    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
                    $crate::simd::avx512::Avx512
                ),
                #[cfg(target_arch = "aarch64")]
                InstructionSet::Neon => instance!(#[inline(never)] $crate::simd::neon::Neon),
                #[cfg(test)]
                InstructionSet::Emulated16 => instance!(#[inline(never)] $crate::simd::array::Array<16>),
                _ => instance!(#[inline(never)] $crate::simd::array::Array<4>),
            }
        }
    };
}
pub(crate) use vectorized;
