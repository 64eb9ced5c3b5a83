//! `CUresult`.

use std::ffi::CStr;

/// What a driver function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub(crate) u32);

pub(crate) type Result<T = ()> = std::result::Result<T, Status>;

/// Refuses an argument that is not valid.
pub(crate) fn require(is_valid: bool) -> Result {
    if is_valid { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

impl From<Result> for Status {
    fn from(result: Result) -> Self {
        result.err().unwrap_or(Self::SUCCESS)
    }
}

macro_rules! errors {
    ($($name:ident = $code:literal: $description:literal,)*) => {
        impl Status {
            pub(crate) const SUCCESS: Self = Self(0);
            $(pub(crate) const $name: Self = Self($code);)*

            /// Its name in C, ending in a NUL.
            pub(crate) fn c_name(self) -> Option<&'static str> {
                match self {
                    Self::SUCCESS => Some("CUDA_SUCCESS\0"),
                    $(Self::$name => Some(concat!("CUDA_ERROR_", stringify!($name), "\0")),)*
                    _ => None,
                }
            }

            pub(crate) fn description(self) -> Option<&'static CStr> {
                match self {
                    Self::SUCCESS => Some(c"no error"),
                    $(Self::$name => Some($description),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1: c"invalid argument",
    OUT_OF_MEMORY = 2: c"out of memory",
    NOT_INITIALIZED = 3: c"initialization error",
    DEINITIALIZED = 4: c"driver shutting down",
    PROFILER_DISABLED = 5: c"profiler disabled while using external profiling tool",
    PROFILER_NOT_INITIALIZED = 6: c"profiler not initialized: call cudaProfilerInitialize()",
    PROFILER_ALREADY_STARTED = 7: c"profiler already started",
    PROFILER_ALREADY_STOPPED = 8: c"profiler already stopped",
    STUB_LIBRARY = 34: c"CUDA driver is a stub library",
    CALL_REQUIRES_NEWER_DRIVER = 36: c"API call is not supported in the installed CUDA driver",
    DEVICE_UNAVAILABLE = 46: c"CUDA-capable device(s) is/are busy or unavailable",
    MULTICAST_RESOURCE_FULL = 47: c"multicast resources are exhausted",
    NO_DEVICE = 100: c"no CUDA-capable device is detected",
    INVALID_DEVICE = 101: c"invalid device ordinal",
    DEVICE_NOT_LICENSED = 102: c"device doesn't have valid Grid license",
    INVALID_IMAGE = 200: c"device kernel image is invalid",
    INVALID_CONTEXT = 201: c"invalid device context",
    CONTEXT_ALREADY_CURRENT = 202: c"context already current",
    MAP_FAILED = 205: c"mapping of buffer object failed",
    UNMAP_FAILED = 206: c"unmapping of buffer object failed",
    ARRAY_IS_MAPPED = 207: c"array is mapped",
    ALREADY_MAPPED = 208: c"resource already mapped",
    NO_BINARY_FOR_GPU = 209: c"no kernel image is available for execution on the device",
    ALREADY_ACQUIRED = 210: c"resource already acquired",
    NOT_MAPPED = 211: c"resource not mapped",
    NOT_MAPPED_AS_ARRAY = 212: c"resource not mapped as array",
    NOT_MAPPED_AS_POINTER = 213: c"resource not mapped as pointer",
    ECC_UNCORRECTABLE = 214: c"uncorrectable ECC error encountered",
    UNSUPPORTED_LIMIT = 215: c"limit is not supported on this architecture",
    CONTEXT_ALREADY_IN_USE = 216: c"exclusive-thread device already in use by a different thread",
    PEER_ACCESS_UNSUPPORTED = 217: c"peer access is not supported between these two devices",
    INVALID_PTX = 218: c"a PTX JIT compilation failed",
    INVALID_GRAPHICS_CONTEXT = 219: c"invalid OpenGL or DirectX context",
    NVLINK_UNCORRECTABLE = 220: c"uncorrectable NVLink error detected during the execution",
    JIT_COMPILER_NOT_FOUND = 221: c"PTX JIT compiler library not found",
    UNSUPPORTED_PTX_VERSION = 222: c"the provided PTX was compiled with an unsupported toolchain.",
    JIT_COMPILATION_DISABLED = 223: c"PTX JIT compilation was disabled",
    UNSUPPORTED_EXEC_AFFINITY = 224: c"the provided execution affinity is not supported",
    UNSUPPORTED_DEVSIDE_SYNC = 225: c"device-side synchronization is not supported",
    CONTAINED = 226: c"an error was contained by the device",
    INSUFFICIENT_LOADER_VERSION = 227: c"the loader is too old",
    INVALID_SOURCE = 300: c"device kernel image is invalid",
    FILE_NOT_FOUND = 301: c"file not found",
    SHARED_OBJECT_SYMBOL_NOT_FOUND = 302: c"shared object symbol not found",
    SHARED_OBJECT_INIT_FAILED = 303: c"shared object initialization failed",
    OPERATING_SYSTEM = 304: c"OS call failed or operation not supported on this OS",
    INVALID_HANDLE = 400: c"invalid resource handle",
    ILLEGAL_STATE = 401: c"the operation cannot be performed in the present state",
    LOSSY_QUERY = 402: c"the query would lose information",
    NOT_FOUND = 500: c"named symbol not found",
    NOT_READY = 600: c"device not ready",
    ILLEGAL_ADDRESS = 700: c"an illegal memory access was encountered",
    LAUNCH_OUT_OF_RESOURCES = 701: c"too many resources requested for launch",
    LAUNCH_TIMEOUT = 702: c"the launch timed out and was terminated",
    LAUNCH_INCOMPATIBLE_TEXTURING = 703: c"launch uses incompatible texturing mode",
    PEER_ACCESS_ALREADY_ENABLED = 704: c"peer access is already enabled",
    PEER_ACCESS_NOT_ENABLED = 705: c"peer access has not been enabled",
    PRIMARY_CONTEXT_ACTIVE = 708: c"cannot set while device is active in this process",
    CONTEXT_IS_DESTROYED = 709: c"context is destroyed",
    ASSERT = 710: c"device-side assert triggered",
    TOO_MANY_PEERS = 711: c"peer mapping resources exhausted",
    HOST_MEMORY_ALREADY_REGISTERED = 712: c"part or all of the requested memory range is already mapped",
    HOST_MEMORY_NOT_REGISTERED = 713: c"pointer does not correspond to a registered memory region",
    HARDWARE_STACK_ERROR = 714: c"hardware stack error",
    ILLEGAL_INSTRUCTION = 715: c"an illegal instruction was encountered",
    MISALIGNED_ADDRESS = 716: c"misaligned address",
    INVALID_ADDRESS_SPACE = 717: c"operation not supported on global/shared address space",
    INVALID_PC = 718: c"invalid program counter",
    LAUNCH_FAILED = 719: c"unspecified launch failure",
    COOPERATIVE_LAUNCH_TOO_LARGE = 720: c"too many blocks in cooperative launch",
    TENSOR_MEMORY_LEAK = 721: c"tensor memory not completely freed",
    NOT_PERMITTED = 800: c"operation not permitted",
    NOT_SUPPORTED = 801: c"operation not supported",
    SYSTEM_NOT_READY = 802: c"system not yet initialized",
    SYSTEM_DRIVER_MISMATCH = 803: c"system has unsupported display driver / cuda driver combination",
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804: c"forward compatibility was attempted on non supported HW",
    MPS_CONNECTION_FAILED = 805: c"no connection to the MPS server",
    MPS_RPC_FAILURE = 806: c"a call to the MPS server failed",
    MPS_SERVER_NOT_READY = 807: c"the MPS server is not ready",
    MPS_MAX_CLIENTS_REACHED = 808: c"too many MPS clients",
    MPS_MAX_CONNECTIONS_REACHED = 809: c"too many MPS connections",
    MPS_CLIENT_TERMINATED = 810: c"the MPS client was terminated",
    CDP_NOT_SUPPORTED = 811: c"dynamic parallelism is not supported",
    CDP_VERSION_MISMATCH = 812: c"versions of dynamic parallelism were mixed",
    STREAM_CAPTURE_UNSUPPORTED = 900: c"operation not permitted when stream is capturing",
    STREAM_CAPTURE_INVALIDATED = 901: c"operation failed due to a previous error during capture",
    STREAM_CAPTURE_MERGE = 902: c"operation would result in a merge of separate capture sequences",
    STREAM_CAPTURE_UNMATCHED = 903: c"capture was not ended in the same stream as it began",
    STREAM_CAPTURE_UNJOINED = 904: c"capturing stream has unjoined work",
    STREAM_CAPTURE_ISOLATION = 905: c"dependency created on uncaptured work in another stream",
    STREAM_CAPTURE_IMPLICIT = 906: c"operation would make the legacy stream depend on a capturing blocking stream",
    CAPTURED_EVENT = 907: c"operation not permitted on an event last recorded in a capturing stream",
    STREAM_CAPTURE_WRONG_THREAD = 908: c"attempt to terminate a thread-local capture sequence from another thread",
    TIMEOUT = 909: c"wait operation timed out",
    GRAPH_EXEC_UPDATE_FAILURE = 910: c"the graph update was not performed because it included changes which violated constraints specific to instantiated graph update",
    EXTERNAL_DEVICE = 911: c"an external device failed",
    INVALID_CLUSTER_SIZE = 912: c"invalid cluster size",
    FUNCTION_NOT_LOADED = 913: c"the function is not loaded",
    INVALID_RESOURCE_TYPE = 914: c"invalid resource type",
    INVALID_RESOURCE_CONFIGURATION = 915: c"invalid resource configuration",
    KEY_ROTATION = 916: c"key rotation failed",
    STREAM_DETACHED = 917: c"the stream is detached",
    GRAPH_RECAPTURE_FAILURE = 918: c"the graph could not be captured again",
    FABRIC_NOT_READY = 919: c"the fabric is not ready",
    UNKNOWN = 999: c"unknown error",
}
