//! MurmurHash3.

use crate::support::number::is_number;
use crate::support::prelude::*;

pub(super) fn register(dialect: &mut Dialect) {
    dialect.op(Schema::new("MurmurHash3"), |attrs| {
        let output = if attrs.or("positive", true)? { DType::U32 } else { DType::I32 };
        Ok(MurmurHash3 { seed: attrs.or("seed", 0i64)? as u32, output })
    });
}

/// The 32-bit hash of each element's bytes; a string's are its UTF-8.
struct MurmurHash3 {
    seed: u32,
    output: DType,
}

impl Op for MurmurHash3 {
    type Geometry = ();

    fn infer(&self, cx: &mut Infer) -> Result<()> {
        cx.dtype_in(0, |dtype| dtype == DType::String || (is_number(dtype) && dtype.bits() >= 32))?;
        cx.output(0, self.output, cx.shape(0)?);
        Ok(())
    }

    fn lower(&self, (): &(), cx: &mut Lower) -> Result<Lowered> {
        let seed = self.seed;
        cx.kernel(move |io| {
            let (x, hashes) = (io.input(0)?, io.output(0)?.into_bytes().as_chunks_mut().0);
            let hash = |(y, mut key): (&mut [u8; 4], &[u8])| {
                let hash = murmur3::murmur3_32(&mut key, seed);
                *y = hash.map_err(|cause| error!(Internal, "hashing failed: {cause}"))?.to_ne_bytes();
                Ok(())
            };
            match x.dtype() {
                DType::String => {
                    hashes.iter_mut().zip(x.as_slice()?.iter().map(String::as_bytes)).try_for_each(hash)
                }
                dtype => hashes.iter_mut().zip(x.as_bytes().chunks_exact(dtype.size())).try_for_each(hash),
            }
        })
    }
}
