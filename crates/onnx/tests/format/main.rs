//! Tests of the file format. The files are spelled out field by field, so that they do not depend on our writer.

mod bad_files;
mod external;
mod proto;
mod round_trip;
mod tensors;
