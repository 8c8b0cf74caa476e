//! The functions of libcublasLt.
//!
//! cudarc's loader takes no path and does not know release 13, so only its types are used.

use std::{
    ffi::{c_int, c_void},
    path::{Path, PathBuf},
};

use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtHandle_t, cublasLtMatmulAlgo_t,
    cublasLtMatmulAlgoConfigAttributes_t, cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t,
    cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, cublasLtMatrixLayout_t,
    cublasLtMatrixLayoutAttribute_t, cudaDataType_t, cudaStream_t,
};

use crate::{Error, ErrorKind, Result};

/// `cublasStatus_t`, as a number, since a later release may add to it.
pub(super) type Status = c_int;
pub(super) const INVALID_VALUE: Status = 7;
pub(super) const NOT_SUPPORTED: Status = 15;

/// `cublasLtMatmulHeuristicResult_t`, with its status as a number.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Candidate {
    pub(super) algorithm: cublasLtMatmulAlgo_t,
    workspace_bytes: usize,
    pub(super) status: Status,
    waves: f32,
    reserved: [c_int; 4],
}

const _: () = assert!(
    size_of::<Candidate>() == size_of::<cudarc::cublaslt::sys::cublasLtMatmulHeuristicResult_t>()
);

impl Candidate {
    pub(super) const EMPTY: Self = Self {
        algorithm: cublasLtMatmulAlgo_t { data: [0; 8] },
        workspace_bytes: 0,
        status: NOT_SUPPORTED,
        waves: 0.0,
        reserved: [0; 4],
    };
}

macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// The functions in use, with the signatures of cublasLt.h.
        #[derive(Clone, Copy)]
        pub(super) struct Functions {
            $(pub(super) $field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Functions {
            fn find(library: &'static libloading::Library) -> std::result::Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: the type is the header's, and the library is never unloaded.
                    $field: *unsafe { library.get(stringify!($symbol)) }
                        .map_err(|_| concat!("it lacks ", stringify!($symbol)))?,
                )*})
            }
        }
    };
}

functions! {
    version = cublasLtGetVersion() -> usize;
    create = cublasLtCreate(*mut cublasLtHandle_t) -> Status;
    destroy = cublasLtDestroy(cublasLtHandle_t) -> Status;
    create_product = cublasLtMatmulDescCreate(
        *mut cublasLtMatmulDesc_t, cublasComputeType_t, cudaDataType_t
    ) -> Status;
    set_product = cublasLtMatmulDescSetAttribute(
        cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, *const c_void, usize
    ) -> Status;
    destroy_product = cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t) -> Status;
    create_layout = cublasLtMatrixLayoutCreate(
        *mut cublasLtMatrixLayout_t, cudaDataType_t, u64, u64, i64
    ) -> Status;
    set_layout = cublasLtMatrixLayoutSetAttribute(
        cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t, *const c_void, usize
    ) -> Status;
    destroy_layout = cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t) -> Status;
    create_preference = cublasLtMatmulPreferenceCreate(*mut cublasLtMatmulPreference_t) -> Status;
    set_preference = cublasLtMatmulPreferenceSetAttribute(
        cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, *const c_void, usize
    ) -> Status;
    destroy_preference = cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) -> Status;
    heuristic = cublasLtMatmulAlgoGetHeuristic(
        cublasLtHandle_t, cublasLtMatmulDesc_t,
        cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
        cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
        cublasLtMatmulPreference_t, c_int, *mut Candidate, *mut c_int
    ) -> Status;
    describe_algorithm = cublasLtMatmulAlgoConfigGetAttribute(
        *const cublasLtMatmulAlgo_t, cublasLtMatmulAlgoConfigAttributes_t,
        *mut c_void, usize, *mut usize
    ) -> Status;
    multiply = cublasLtMatmul(
        cublasLtHandle_t, cublasLtMatmulDesc_t,
        *const f32, *const c_void, cublasLtMatrixLayout_t, *const c_void, cublasLtMatrixLayout_t,
        *const f32, *const c_void, cublasLtMatrixLayout_t, *mut c_void, cublasLtMatrixLayout_t,
        *const cublasLtMatmulAlgo_t, *mut c_void, usize, cudaStream_t
    ) -> Status;
}

/// libcublasLt, loaded for the life of the process.
#[derive(Clone)]
pub(crate) struct CublasLt {
    pub(super) functions: Functions,
    /// A bare name if the system's loader found it.
    pub(crate) path: PathBuf,
    pub(crate) version: String,
    pub(super) release: usize,
}

impl CublasLt {
    pub(super) fn open(path: &Path) -> std::result::Result<Self, String> {
        // SAFETY: loading NVIDIA's library runs only its initialisers.
        let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        })?;
        let functions = Functions::find(Box::leak(Box::new(library)))?;
        // SAFETY: the function takes nothing and needs no card.
        let number = unsafe { (functions.version)() };
        let release = number / 10_000;
        let version = format!("{release}.{}.{}", number / 100 % 100, number % 100);
        Ok(Self { functions, path: path.into(), version, release })
    }

    /// Whether both are one file, which the loader found by two paths.
    pub(super) fn is(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.functions.version, other.functions.version)
    }
}

impl std::fmt::Display for CublasLt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "cuBLASLt {} ({})", self.version, self.path.display())
    }
}

/// Turns the status of an attempt to do `action` into a result.
pub(super) fn check(status: Status, action: impl std::fmt::Display) -> Result<()> {
    let (kind, cause) = match status {
        0 => return Ok(()),
        1 => (ErrorKind::Environment, "not initialised"),
        3 => (ErrorKind::OutOfMemory, "out of memory"),
        INVALID_VALUE => (ErrorKind::Environment, "invalid value"),
        8 => (ErrorKind::Environment, "this release does not know the GPU"),
        13 => (ErrorKind::Environment, "execution failed"),
        NOT_SUPPORTED => (ErrorKind::Environment, "not supported"),
        _ => (ErrorKind::Environment, "internal error"),
    };
    Err(Error::new(kind, format!("cuBLASLt cannot {action}: {cause} (status {status})")))
}
