//! Weights files of either format, whole or in shards, as one table of named tensors.
//!
//! Tensors are fetched with positioned reads. The pages of a memory map would count as resident,
//! and a file that shrank under one would kill the process.

mod index;
mod pickle;
mod pytorch;
mod rows;
mod safetensors;
mod sniff;

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

pub(crate) use ::safetensors::Dtype;
use bytemuck::Pod;
use candle_core::{Device, Tensor, WithDType};
use half::{bf16, f16};

use super::{
    check::findings::{Check, Findings},
    files,
};
use crate::{Error, Result, backend::floats, error::TensorResult};
pub(crate) use index::Index;
pub(crate) use rows::StoredLinear;

pub(crate) struct Container {
    /// The weights file, or the index of the shards.
    pub(crate) path: PathBuf,
    /// In the order of their names.
    pub(crate) files: Vec<WeightsFile>,
    pub(crate) tensors: BTreeMap<String, Stored>,
}

pub(crate) struct WeightsFile {
    pub(crate) path: PathBuf,
    /// Kept open, so that what is loaded is what was checked, even if the path is replaced.
    file: File,
    opened: Metadata,
    pub(crate) checksums: Vec<Checksum>,
}

/// The CRC-32 that a zip archive records for one of its entries.
pub(crate) struct Checksum {
    entry: String,
    pub(crate) bytes: Range<u64>,
    /// `None` if PyTorch was told to compute none.
    crc: Option<u32>,
}

/// A tensor whose bytes are known to lie within its file and to fit its shape.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    /// An index into [`Container::files`].
    pub(crate) file: usize,
    pub(crate) bytes: Range<u64>,
    /// A matrix stored column by column, as PyTorch saves a transposed view.
    pub(super) by_columns: bool,
}

/// What the header of one file says.
#[derive(Default)]
struct Header {
    tensors: Vec<(String, Stored)>,
    checksums: Vec<Checksum>,
}

impl Container {
    /// Reads the headers. There is no container if any of them is at fault.
    pub(crate) fn open(path: &Path, findings: &mut Findings) -> Result<Option<Self>> {
        let earlier_errors = findings.errors.len();
        let mut container = Self { path: path.into(), files: Vec::new(), tensors: BTreeMap::new() };
        if !container.is_sharded() {
            container.add(path, findings)?;
        } else if let Some(index) = findings.attempt(Check::Container, Index::read(path))? {
            for shard in index.shards() {
                container.add(&path.with_file_name(shard), findings)?;
            }
            if findings.errors.len() == earlier_errors {
                index.check(&container, findings);
            }
        }
        Ok((findings.errors.len() == earlier_errors).then_some(container))
    }

    /// The same, with all faults in one error.
    pub(crate) fn open_whole(path: &Path) -> Result<Self> {
        let mut findings = Findings::default();
        Self::open(path, &mut findings)?.ok_or_else(|| findings.as_error())
    }

    fn add(&mut self, path: &Path, findings: &mut Findings) -> Result<()> {
        let Some((file, tensors)) = findings.attempt(Check::Container, WeightsFile::open(path))?
        else {
            return Ok(());
        };
        let position = self.files.len();
        self.files.push(file);
        for (name, stored) in tensors {
            let stored = Stored { file: position, ..stored };
            let Some(earlier) = self.tensors.insert(name.clone(), stored) else {
                continue;
            };
            let places = match earlier.file == position {
                true => format!("in the header of {}", path.display()),
                false => {
                    let first = self.files[earlier.file].path.display();
                    format!("in {first} and in {}", path.display())
                }
            };
            let fault = format!("is listed twice, {places}. Save the model again");
            findings.tensor_error(Check::Container, &name, fault);
        }
        Ok(())
    }

    pub(crate) fn is_sharded(&self) -> bool {
        Index::is_at(&self.path)
    }

    /// The size of all weights files together.
    pub(crate) fn size(&self) -> u64 {
        self.files.iter().map(WeightsFile::size).sum()
    }

    /// A tensor of f32, f16 or bf16, in that type.
    pub(crate) fn tensor(&self, stored: &Stored) -> Result<Tensor> {
        match stored.dtype {
            Dtype::F32 => self.typed::<f32>(stored),
            Dtype::F16 => self.typed::<f16>(stored),
            Dtype::BF16 => self.typed::<bf16>(stored),
            other => Err(Error::data(format!("cannot compute with {other:?} values"))),
        }
    }

    /// A tensor of f32, f16 or bf16, row by row, in f32.
    pub(crate) fn floats(&self, stored: &Stored) -> Result<Vec<f32>> {
        floats(&self.tensor(stored)?)
    }

    fn typed<T: WithDType + Pod>(&self, stored: &Stored) -> Result<Tensor> {
        let values = self.read::<T>(stored)?;
        match *stored.shape {
            [rows, columns] if stored.by_columns => {
                Tensor::from_vec(values, (columns, rows), &Device::Cpu)
                    .and_then(|matrix| matrix.t()?.contiguous())
            }
            _ => Tensor::from_vec(values, stored.shape.as_slice(), &Device::Cpu),
        }
        .or_data_error()
    }

    /// A tensor's bytes as they are stored.
    pub(crate) fn read<T: Pod>(&self, stored: &Stored) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(stored.size() as usize / size_of::<T>());
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.files[stored.file].read_at(bytes, stored.bytes.start)?;
        Ok(values)
    }
}

impl WeightsFile {
    fn open(path: &Path) -> Result<(Self, Vec<(String, Stored)>)> {
        let file = files::open(path)?;
        let opened = file.metadata().map_err(|error| Error::reading(path, &error))?;
        let mut file = Self { path: path.into(), file, opened, checksums: Vec::new() };
        let header = match sniff::format(&file)? {
            sniff::Format::Safetensors => safetensors::read(&file)?,
            sniff::Format::PyTorch => pytorch::read(&file)?,
        };
        file.checksums = header.checksums;
        Ok((file, header.tensors))
    }

    pub(crate) fn size(&self) -> u64 {
        self.opened.len()
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let outcome = self.file.read_exact_at(buffer, offset);
        let failed = |error| Error::reading(&self.path, &error);
        let now = self.file.metadata().map_err(failed)?;
        if self.has_changed(&now) {
            return Err(self.fault("changed while it was in use. Run again once it is written"));
        }
        outcome.map_err(failed)
    }

    /// A copy can put the time of modification back, but not ctime. That also moves when the path
    /// is deleted or replaced, which leaves the open file as it was.
    fn has_changed(&self, now: &Metadata) -> bool {
        let contents = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        let status = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        contents(now) != contents(&self.opened)
            || status(now) != status(&self.opened) && now.nlink() > 0
    }

    /// `predicate` continues a sentence whose subject is the file.
    fn fault(&self, predicate: impl std::fmt::Display) -> Error {
        Error::data(format!("{} {predicate}", self.path.display()))
    }
}

impl Stored {
    pub(crate) fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// Whether a model can compute with this type.
    pub(crate) fn is_float(&self) -> bool {
        matches!(self.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16)
    }
}

/// The bytes that a tensor takes, if that is a whole number and fits 64 bits.
fn size_in_bytes(dtype: Dtype, shape: &[usize]) -> Option<u64> {
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &side| bits.checked_mul(side))?;
    bits.is_multiple_of(8).then_some(bits as u64 / 8)
}
