//! An archive's folder, finished or not, and its bookkeeping in `.infer/`.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Error, Result,
    archive::{Checksums, Header, LAYOUT_VERSION, write::disk::is_gone},
};

pub(crate) const BOOKKEEPING: &str = ".infer";
pub(crate) const HEADER: &str = ".infer/job.json";
pub(crate) const SCHEMATIC: &str = ".infer/schematic.txt";
/// The checksums of all that ingest wrote.
pub(crate) const INGESTED: &str = ".infer/ingested.json";
pub(crate) const PRECISION: &str = ".infer/precision";
/// Once this exists, every block is done.
pub(crate) const MANIFEST: &str = ".infer/manifest.json";

/// The checksums of all that was written after ingest.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The files of each block.
    pub(crate) blocks: Vec<Checksums>,
    pub(crate) closing: Checksums,
}

/// `output` with `suffix` after its name.
pub(crate) fn beside(output: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(output);
    name.push(suffix);
    name.into()
}

/// Where the archive `output` is until it is whole.
pub(crate) fn partial_path(output: &Path) -> PathBuf {
    beside(output, ".partial")
}

/// The folder of temporary files and block records. Its name holds the archive's token, so a
/// straggler from another archive at the same path finds nowhere to write.
pub(crate) fn work_folder(token: &str) -> String {
    format!("{BOOKKEEPING}/work-{token}")
}

/// This folder, where it exists, permits the archive to replace the one with `token`.
pub(crate) fn replacement_folder(token: &str) -> String {
    format!("{BOOKKEEPING}/replace-{token}")
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub(crate) root: PathBuf,
    pub(crate) header: Header,
}

impl Store {
    /// The archive at `root`, or `None` if nothing is there.
    pub(crate) fn at(root: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            layout_version: u64,
        }
        let path = root.join(HEADER);
        // Looked at first: an archive may arrive at any time, and it arrives with its header.
        if fs::symlink_metadata(root).is_err_and(|error| is_gone(&error)) {
            return Ok(None);
        }
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if is_gone(&error) && fs::symlink_metadata(root).is_err() => {
                return Ok(None);
            }
            Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::NotADirectory => {
                return Err(Error::data(format!(
                    "{} exists and is not an archive that this program wrote (it has no {HEADER})",
                    root.display()
                )));
            }
            Err(error) => return Err(Error::reading(&path, &error)),
        };
        let Version { layout_version } = parse(&path, &bytes)?;
        if layout_version > LAYOUT_VERSION {
            return Err(Error::data(format!(
                "{} has layout version {layout_version}, and this program reads up to \
                 {LAYOUT_VERSION}: upgrade esm-infer",
                root.display()
            )));
        }
        let header: Header = parse(&path, &bytes)?;
        // The token becomes part of paths that are removed.
        let is_token = header.token.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_token || header.shape.block_rows == 0 || header.shape.width == 0 {
            return Err(Error::data(format!("{} is damaged", path.display())));
        }
        Ok(Some(Self { root: root.into(), header }))
    }

    /// The archive that a user means by `path`: the finished one if there is one, or else the
    /// unfinished one. `path` may name either, with or without a trailing slash.
    pub(crate) fn find(path: &Path) -> Result<Self> {
        let path = path.components().as_path();
        let found = match Self::at(path)? {
            Some(store) => Some(store),
            None => Self::at(&partial_path(path))?,
        };
        found.ok_or_else(|| Error::data(format!("there is no archive at {}", path.display())))
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.root.extension().is_some_and(|extension| extension == "partial")
    }

    /// Where the archive is when it is whole.
    pub(crate) fn output(&self) -> PathBuf {
        if self.is_partial() { self.root.with_extension("") } else { self.root.clone() }
    }

    /// A file's bytes, or `None` if there is no such file.
    pub(crate) fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(key);
        match fs::read(&path) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(Error::reading(&path, &error)),
        }
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.read(key)?.map(|bytes| parse(&self.root.join(key), &bytes)).transpose()
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.root.join(key).exists()
    }

    /// The precision, once a process has claimed it.
    pub(crate) fn precision(&self) -> Result<Option<String>> {
        Ok(self.read(PRECISION)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub(crate) fn ingested(&self) -> Result<Checksums> {
        let path = self.root.join(INGESTED);
        self.read_json(INGESTED)?
            .ok_or_else(|| Error::data(format!("{} is missing", path.display())))
    }

    pub(crate) fn record_key(&self, block: u64) -> String {
        format!("{}/blocks/{block}", work_folder(&self.header.token))
    }

    /// The blocks not yet recorded. Each record is asked for by name, since a network file
    /// system's listing may be stale.
    pub(crate) fn missing_blocks(&self) -> Vec<u64> {
        let blocks = 0..self.header.shape.blocks();
        let missing = blocks.filter(|&block| !self.has(&self.record_key(block))).collect();
        // Asked second, because the records go when the manifest has come.
        if self.has(MANIFEST) { Vec::new() } else { missing }
    }

    /// The manifest, or else the records that would go into it, with none for a block not done.
    pub(crate) fn manifest(&self) -> Result<Manifest> {
        if let Some(manifest) = self.read_json(MANIFEST)? {
            return Ok(manifest);
        }
        let record = |block| Ok(self.read_json(&self.record_key(block))?.unwrap_or_default());
        let blocks = (0..self.header.shape.blocks()).map(record).collect::<Result<_>>()?;
        Ok(Manifest { blocks, closing: Checksums::new() })
    }

    /// The size of the files that have checksums: nearly all of the archive.
    pub(crate) fn bytes(&self) -> Result<u64> {
        let (ingested, Manifest { blocks, closing }) = (self.ingested()?, self.manifest()?);
        let files = blocks.iter().chain([&ingested, &closing]).flat_map(Checksums::values);
        Ok(files.map(|checksum| checksum.bytes).sum())
    }

    /// Fails if a finished archive has lost its manifest, as it does halfway through a repair.
    pub(crate) fn expect_manifest(&self) -> Result<()> {
        let advice = "run `infer verify --repair`, then the job again";
        match self.has(MANIFEST) {
            true => Ok(()),
            false => {
                Err(Error::data(format!("{} has no {MANIFEST}: {advice}", self.root.display())))
            }
        }
    }

    /// Whether this archive may take the place of `old`.
    pub(crate) fn replaces(&self, old: &Self) -> bool {
        self.has(&replacement_folder(&old.header.token))
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::data(format!("{} is damaged: {error}", path.display())))
}
