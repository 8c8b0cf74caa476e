//! What `torch.save` has written since PyTorch 1.6: a zip archive with a pickled state dict in
//! `NAME/data.pkl`, and each storage uncompressed in `NAME/data/KEY`.
//!
//! candle parses the pickle. Its reading of the result drops tensors that it does not understand
//! and panics on some, so that step is ours.

use std::{collections::HashMap, io::BufReader};

use candle_core::pickle::Object;
use zip::{CompressionMethod, ZipArchive, result::ZipError};

use super::{Checksum, Dtype, Header, Stored, WeightsFile, pickle, size_in_bytes};
use crate::{
    Result,
    checkpoint::{check::foreign, source::ids},
    network::Family,
};

/// A tensor takes a few hundred bytes of it at most.
const LARGEST_PICKLE: u64 = 8 << 20;

pub(super) fn read(file: &WeightsFile) -> Result<Header> {
    let unreadable = |cause: String| {
        file.fault(format!(
            "{cause}. If transformers loads it, save it again from there, with `save_pretrained`"
        ))
    };
    let checksums = entries(file)?;
    let by_name: HashMap<_, _> = checksums.iter().map(|entry| (&*entry.entry, entry)).collect();
    let (folder, pickled) = checksums
        .iter()
        .find_map(|entry| Some((entry.entry.strip_suffix("/data.pkl")?, entry)))
        .ok_or_else(|| file.fault("is a zip archive with no data.pkl in it. Unpack it"))?;
    if let Some(order) = by_name.get(&*format!("{folder}/byteorder"))
        && read_entry(file, order)? != b"little"
    {
        return Err(unreadable("was saved on a big-endian machine".into()));
    }
    let pickled = read_entry(file, pickled)?;
    if memchr::memmem::find(&pickled, b"encoder.sentence_encoder.").is_some() {
        let original = ids::like_name(&file.path.to_string_lossy());
        let remedy = foreign::use_instead(original, Family::Esm2);
        return Err(file.fault(format!("is a file of fair-esm, which cannot be read. {remedy}")));
    }
    let Object::Dict(items) = pickle::parse(&pickled).map_err(unreadable)? else {
        return Err(unreadable("holds a Python object that is not a state dict".into()));
    };

    let mut tensors = Vec::new();
    for (key, value) in &items {
        let Object::Unicode(name) = key else {
            return Err(unreadable("holds a dict whose keys are not names".into()));
        };
        // An attribute of the state dict, which candle lists among its items.
        if name == "_metadata" {
            continue;
        }
        let view = View::of(value).ok_or_else(|| {
            unreadable(format!(
                "holds {name:?}, which is not a plain tensor, as the files of training runs do"
            ))
        })?;
        let storage = by_name.get(&*format!("{folder}/data/{}", view.storage));
        let stored = storage.ok_or("has no data").and_then(|storage| view.within(storage));
        let faulty = |cause| unreadable(format!("holds tensor {name}, which {cause}"));
        tensors.push((name.clone(), stored.map_err(faulty)?));
    }
    Ok(Header { tensors, checksums })
}

/// Where each entry's bytes are. The scan of the values compares them with their checksums.
fn entries(file: &WeightsFile) -> Result<Vec<Checksum>> {
    let damaged = |error: ZipError| {
        file.fault(format!(
            "is a zip archive that is cut short or damaged, at {} bytes ({error}). \
             Download it again",
            file.size()
        ))
    };
    let mut archive = ZipArchive::new(BufReader::new(&file.file)).map_err(damaged)?;
    let count = archive.len();
    let describe = |index| {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        if entry.compression() != CompressionMethod::STORE || entry.encrypted() {
            return Err(file.fault(
                "is a compressed or encrypted zip archive, which PyTorch does not write. Unpack it",
            ));
        }
        let bytes =
            entry.data_start().and_then(|start| Some(start..start.checked_add(entry.size())?));
        match bytes.filter(|bytes| bytes.end <= file.size()) {
            Some(bytes) => Ok(Checksum { entry: name, bytes, crc: Some(entry.crc32()) }),
            None => Err(file.fault(format!("ends inside its entry {name}. Download it again"))),
        }
    };
    let mut entries = (0..count).map(describe).collect::<Result<Vec<_>>>()?;
    if entries.iter().all(|entry| entry.crc == Some(0)) {
        entries.iter_mut().for_each(|entry| entry.crc = None);
    }
    Ok(entries)
}

fn read_entry(file: &WeightsFile, entry: &Checksum) -> Result<Vec<u8>> {
    let size = entry.bytes.end - entry.bytes.start;
    if size > LARGEST_PICKLE {
        return Err(file.fault(format!("has an entry {} too large for its kind", entry.entry)));
    }
    let mut bytes = vec![0; size as usize];
    file.read_at(&mut bytes, entry.bytes.start)?;
    let mut crc = flate2::Crc::new();
    crc.update(&bytes);
    entry.verify(file, &crc)?;
    Ok(bytes)
}

impl Checksum {
    /// `found` has seen all of the entry's bytes.
    pub(crate) fn verify(&self, file: &WeightsFile, found: &flate2::Crc) -> Result<()> {
        if self.crc.is_none_or(|crc| crc == found.sum()) {
            return Ok(());
        }
        let entry = &self.entry;
        Err(file
            .fault(format!("is damaged: its entry {entry} fails its checksum. Download it again")))
    }
}

/// The arguments of `torch._utils._rebuild_tensor_v2`. Offset and strides count elements.
struct View<'a> {
    dtype: Dtype,
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(object: &'a Object) -> Option<Self> {
        let Object::Reduce { callable, args } = object else {
            return None;
        };
        match (class(callable)?, tuple(args)?) {
            ("_rebuild_parameter", [tensor, ..]) => Self::of(tensor),
            ("_rebuild_tensor_v2", [Object::PersistentLoad(id), offset, shape, strides, ..]) => {
                let [_, kind, Object::Unicode(storage), ..] = tuple(id)? else {
                    return None;
                };
                let counts = |object| tuple(object)?.iter().map(count).collect::<Option<_>>();
                Some(Self {
                    dtype: dtype(class(kind)?)?,
                    storage,
                    offset: count(offset)?,
                    shape: counts(shape)?,
                    strides: counts(strides)?,
                })
            }
            _ => None,
        }
    }

    fn within(self, storage: &Checksum) -> std::result::Result<Stored, &'static str> {
        let Self { dtype, offset, shape, strides, .. } = self;
        let locate = || {
            let start = storage.bytes.start.checked_add(size_in_bytes(dtype, &[offset])?)?;
            let end = start.checked_add(size_in_bytes(dtype, &shape)?)?;
            (end <= storage.bytes.end).then_some(start..end)
        };
        let axes = || shape.iter().copied().zip(strides.iter().copied());
        let by_columns = !is_dense(axes().rev());
        if shape.len() != strides.len() || by_columns && !(shape.len() == 2 && is_dense(axes())) {
            return Err("is a strided view of another");
        }
        let bytes = locate().ok_or("is larger than its data")?;
        Ok(Stored { dtype, shape, file: 0, bytes, by_columns })
    }
}

/// Whether axes, as size and stride from the fastest to the slowest, leave no gaps.
fn is_dense(mut axes: impl Iterator<Item = (usize, usize)>) -> bool {
    let step = |dense: usize, (size, stride)| {
        (size <= 1 || stride == dense).then_some(dense.saturating_mul(size))
    };
    axes.try_fold(1, step).is_some()
}

fn class(object: &Object) -> Option<&str> {
    match object {
        Object::Class { module_name, class_name } if module_name.starts_with("torch") => {
            Some(class_name)
        }
        _ => None,
    }
}

fn tuple(object: &Object) -> Option<&[Object]> {
    match object {
        Object::Tuple(items) => Some(items),
        _ => None,
    }
}

fn count(object: &Object) -> Option<usize> {
    match *object {
        Object::Int(value) => value.try_into().ok(),
        Object::Long(value) => value.try_into().ok(),
        _ => None,
    }
}

fn dtype(storage: &str) -> Option<Dtype> {
    Some(match storage {
        "FloatStorage" => Dtype::F32,
        "HalfStorage" => Dtype::F16,
        "BFloat16Storage" => Dtype::BF16,
        "DoubleStorage" => Dtype::F64,
        "LongStorage" => Dtype::I64,
        "IntStorage" => Dtype::I32,
        "ShortStorage" => Dtype::I16,
        "CharStorage" => Dtype::I8,
        "ByteStorage" => Dtype::U8,
        "BoolStorage" => Dtype::BOOL,
        _ => return None,
    })
}
