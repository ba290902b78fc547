//! `OrtModelMetadata`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use crate::allocator::Allocator;
use crate::boundary::{New, Out, Released, Void};
use crate::session::Session;

/// A copy, since it may outlive its session.
pub struct Metadata {
    producer: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: i64,
    entries: BTreeMap<String, String>,
}

objects!(Metadata = "OrtModelMetadata");

type Text = Out<*mut c_char>;

entries! { OrtApi;
    fn SessionGetModelMetadata(session: &Session, out: New<Metadata>) {
        let model = session.shared.model();
        out.give(Metadata {
            producer: model.producer_name.clone(),
            graph_name: model.graph.name.to_string(),
            domain: model.domain.clone(),
            description: model.extra.doc().into(),
            graph_description: model.graph.extra.doc().into(),
            version: model.model_version,
            entries: model.extra.metadata().iter().cloned().collect(),
        })
    }
    fn ReleaseModelMetadata(_metadata: Released<Metadata>) -> Void { Void }
    fn ModelMetadataGetProducerName(metadata: &Metadata, allocator: Allocator, out: Text) {
        out.set(allocator.text(&metadata.producer)?)
    }
    fn ModelMetadataGetGraphName(metadata: &Metadata, allocator: Allocator, out: Text) {
        out.set(allocator.text(&metadata.graph_name)?)
    }
    fn ModelMetadataGetDomain(metadata: &Metadata, allocator: Allocator, out: Text) {
        out.set(allocator.text(&metadata.domain)?)
    }
    fn ModelMetadataGetDescription(metadata: &Metadata, allocator: Allocator, out: Text) {
        out.set(allocator.text(&metadata.description)?)
    }
    fn ModelMetadataGetGraphDescription(metadata: &Metadata, allocator: Allocator, out: Text) {
        out.set(allocator.text(&metadata.graph_description)?)
    }
    fn ModelMetadataGetVersion(metadata: &Metadata, out: Out<i64>) { out.set(metadata.version) }
    fn ModelMetadataLookupCustomMetadataMap(
        metadata: &Metadata, allocator: Allocator, key: &CStr, out: Text,
    ) {
        let value = metadata.entries.get(&*key.to_string_lossy());
        out.set(value.map(|value| allocator.text(value)).transpose()?.unwrap_or_default())
    }
    fn ModelMetadataGetCustomMetadataMapKeys(
        metadata: &Metadata, allocator: Allocator, keys: Out<*mut *mut c_char>, count: Out<i64>,
    ) {
        keys.set(allocator.texts(metadata.entries.keys())?);
        count.set(metadata.entries.len() as i64)
    }
}
