//! Chunks to bytes and back, through a zarrs array of one chunk that lives in memory.

use std::{fmt::Display, sync::Arc};

use half::{f16, slice::HalfFloatSliceExt};
use zarrs::{
    array::{self, CodecOptions, ElementOwned},
    metadata::v2::ArrayMetadataV2,
    storage::{WritableStorageTraits, store::MemoryStore},
};

use super::{
    documents::zarray,
    layout::{Array, Element, Storage},
};
use crate::{Error, Result};

type Failure = Box<dyn std::error::Error>;

/// Returns the array, and the indices of its first chunk.
fn in_memory(array: &Array) -> std::result::Result<(array::Array<MemoryStore>, Vec<u64>), Failure> {
    let one_chunk = Array { rows: array.chunk_rows, ..array.clone() };
    let metadata: ArrayMetadataV2 = serde_json::from_value(zarray(&one_chunk))?;
    let origin = vec![0; metadata.shape.len()];
    let store = Arc::new(MemoryStore::new());
    Ok((array::Array::new_with_metadata(store, "/", metadata.into())?, origin))
}

/// Callers work on several chunks at once, so one chunk takes one thread.
fn options() -> CodecOptions {
    CodecOptions::default().with_store_empty_chunks(true).with_concurrent_target(1)
}

fn failed(verb: &str, array: &Array, cause: impl Display) -> Error {
    Error::data(format!("cannot {verb} a chunk of {}: {cause}", array.path))
}

/// `values` fills a chunk.
pub(crate) fn encode<T: array::Element>(array: &Array, values: &[T]) -> Result<Vec<u8>> {
    let attempt = || -> std::result::Result<_, Failure> {
        let (chunk, origin) = in_memory(array)?;
        chunk.store_chunk_opt(&origin, values, &options())?;
        Ok(chunk.retrieve_encoded_chunk(&origin)?.ok_or("nothing was stored")?)
    };
    attempt().map_err(|cause| failed("encode", array, cause))
}

fn decode<T: ElementOwned>(array: &Array, bytes: Vec<u8>) -> Result<Vec<T>> {
    let attempt = || -> std::result::Result<_, Failure> {
        let (chunk, origin) = in_memory(array)?;
        chunk.storage().set(&chunk.chunk_key(&origin), bytes.into())?;
        Ok(chunk.retrieve_chunk_opt(&origin, &options())?)
    };
    attempt().map_err(|cause| failed("decode", array, cause))
}

/// What the elements of an array can be read as.
pub(crate) trait Decode: Sized {
    fn decode(array: &Array, bytes: Vec<u8>) -> Result<Vec<Self>>;
}

impl Decode for String {
    fn decode(array: &Array, bytes: Vec<u8>) -> Result<Vec<Self>> {
        decode(array, bytes)
    }
}

impl Decode for u64 {
    fn decode(array: &Array, bytes: Vec<u8>) -> Result<Vec<Self>> {
        Ok(decode::<i64>(array, bytes)?.into_iter().map(i64::cast_unsigned).collect())
    }
}

impl Decode for f32 {
    fn decode(array: &Array, bytes: Vec<u8>) -> Result<Vec<Self>> {
        match array.element {
            Element::Float(Storage::F16) => Ok(decode::<f16>(array, bytes)?.to_f32_vec()),
            _ => decode(array, bytes),
        }
    }
}
