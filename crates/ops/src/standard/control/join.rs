//! What is known about a value that may be either of two.

use sardonyx_ir::SequenceDescriptor;

use crate::support::prelude::*;

/// A descriptor that fits both. `differing` gives the size of a tensor's axis on which they differ.
///
/// Joining the result with either again changes nothing, and a chain of joins is finite, so a loop can be
/// solved by repeating it.
pub fn join(a: &Descriptor, b: &Descriptor, differing: &mut dyn FnMut(&Dim, &Dim) -> Dim) -> Descriptor {
    match (a, b) {
        _ if a == b => a.clone(),
        (Descriptor::Tensor(a), Descriptor::Tensor(b)) => {
            let mut joined = TensorDescriptor::unranked(a.dtype.filter(|_| a.dtype == b.dtype));
            let shapes = a.shape.as_ref().zip(b.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
            let mut axis = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { differing(a, b) };
            joined.shape = shapes.map(|(a, b)| a.iter().zip(b.iter()).map(&mut axis).collect());
            joined.into()
        }
        (Descriptor::Sequence(a), Descriptor::Sequence(b)) => join_sequences(a, b).into(),
        (Descriptor::Optional(_), _) | (_, Descriptor::Optional(_)) => {
            Descriptor::Optional(Box::new(join(content(a), content(b), differing)))
        }
        _ => Descriptor::Unknown,
    }
}

fn content(descriptor: &Descriptor) -> &Descriptor {
    if let Descriptor::Optional(content) = descriptor { content } else { descriptor }
}

fn join_sequences(a: &SequenceDescriptor, b: &SequenceDescriptor) -> SequenceDescriptor {
    let mut joined = crate::standard::sequence::common_items(a, b);
    joined.length = a.length.clone().filter(|_| a.length == b.length);
    joined
}
