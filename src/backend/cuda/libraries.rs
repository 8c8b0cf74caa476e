//! Looking for libcublasLt. A machine often has several, and not each knows every GPU.

use std::{
    collections::VecDeque,
    env, fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::{
    cublaslt::CublasLt,
    driver::{Card, Driver, TURING},
};
use crate::{Error, Result};

/// The environment variable that names the library outright.
const SETTING: &str = "ESM_INFER_CUBLASLT";
const RELEASES: [usize; 2] = [13, 12];
/// Where NVIDIA's Python packages put it.
const IN_PACKAGES: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cublas/lib"];

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Has cuBLASLt looked for among the packages of the Python that this runs in, whose `sys.path`
/// is `folders`. Only the first call counts.
pub fn set_python_path(folders: Vec<PathBuf>) {
    let _ = PYTHON_PATH.set(folders);
}

/// The copies of cuBLASLt that suit one GPU, best first: the named one alone, or else those on the
/// loader's path, in a toolkit, or in a conda or pip environment. Each is opened only in its turn.
#[derive(Clone)]
pub(crate) struct Libraries {
    paths: VecDeque<PathBuf>,
    /// The newest release that both the driver and the GPU allow, and which of them says so.
    newest: usize,
    limited_by: String,
    opened: Vec<CublasLt>,
    /// Why the last file that was there could not be used.
    refusal: Option<String>,
}

impl Libraries {
    /// The best library, and the rest.
    pub(crate) fn find(driver: &Driver, card: &Card) -> Result<(CublasLt, Self)> {
        let mut newest = (driver.version.major as usize).min(RELEASES[0]);
        let mut limited_by = format!("CUDA {newest}");
        if card.capability < TURING {
            // CUDA 13 dropped Volta.
            newest = 12;
            limited_by = format!("compute capability {}", card.capability);
        }
        let mut libraries =
            Self { paths: VecDeque::new(), newest, limited_by, opened: Vec::new(), refusal: None };
        if let Some(path) = path_in(SETTING) {
            let library = libraries.open(&path).map_err(|cause| {
                let path = path.display();
                Error::environment(format!("{SETTING}={path} is no usable cuBLASLt: {cause}"))
            })?;
            return Ok((library, libraries));
        }
        let name = |release| PathBuf::from(format!("libcublasLt.so.{release}"));
        let on_loader_path = RELEASES.into_iter().filter(|&release| release <= newest).map(name);
        let on_disk = folders().flat_map(|folder| RELEASES.map(|it| folder.join(name(it))));
        libraries.paths = on_loader_path.chain(on_disk.filter(|path| path.exists())).collect();
        match libraries.next() {
            Some(library) => Ok((library, libraries)),
            None => Err(libraries.not_found()),
        }
    }

    fn open(&self, path: &Path) -> std::result::Result<CublasLt, String> {
        let library = CublasLt::open(path)?;
        let version = &library.version;
        if library.release < 12 {
            return Err(format!("its version is {version}, and 12 or later is needed"));
        }
        if library.release > self.newest {
            return Err(format!("its version, {version}, is too new for {}", self.limited_by));
        }
        Ok(library)
    }

    fn not_found(&self) -> Error {
        let releases = if self.newest > 12 { "12 or 13" } else { "12" };
        let refused = self.refusal.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        Error::environment(format!(
            "cuBLASLt {releases} was not found on LD_LIBRARY_PATH, in a CUDA toolkit or in the \
             active Python environment{refused}; run `pip install nvidia-cublas-cu12` there, \
             load your cluster's CUDA module, or set {SETTING} to the path of libcublasLt.so"
        ))
    }
}

impl Iterator for Libraries {
    type Item = CublasLt;

    fn next(&mut self) -> Option<CublasLt> {
        while let Some(path) = self.paths.pop_front() {
            match self.open(&path) {
                Ok(library) if self.opened.iter().any(|earlier| earlier.is(&library)) => {}
                Ok(library) => {
                    self.opened.push(library.clone());
                    return Some(library);
                }
                Err(cause) if path.is_absolute() => {
                    self.refusal = Some(format!("{} cannot be used: {cause}", path.display()));
                }
                Err(_) => {}
            }
        }
        None
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where the library may be, most deliberate first. Only absolute paths: the working directory is
/// never searched.
fn folders() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];
    let mut prefixes: Vec<_> = named.into_iter().filter_map(path_in).collect();
    for programs in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        if ["python3", "nvcc"].iter().any(|program| programs.join(program).exists()) {
            prefixes.extend(programs.parent().map(PathBuf::from));
        }
    }
    prefixes.extend(path_in("HOME").map(|home| home.join(".local")));
    prefixes.extend(["/usr/local", "/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    let under_prefixes = prefixes.into_iter().filter(|it| it.is_absolute()).flat_map(|prefix| {
        let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
        let mut pythons: Vec<_> = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"))
            .map(|entry| entry.path())
            .collect();
        pythons.sort();
        let packages = pythons
            .into_iter()
            .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
            .flat_map(|all| IN_PACKAGES.map(|name| all.join(name)));
        [prefix.join("lib64"), prefix.join("lib")].into_iter().chain(packages)
    });
    let python_path = PYTHON_PATH.get().into_iter().flatten().filter(|it| it.is_absolute());
    python_path.flat_map(|all| IN_PACKAGES.map(|name| all.join(name))).chain(under_prefixes)
}
