package private

import (
	"strings"

	"gpurun/internal/data/history"
)

// This file knows what frameworks print. Most pass on CUDA's own words for an error, or its name.

func outOfGPUMemory(line string) bool {
	return hasAny(line, "CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY",
		"cudaErrorMemoryAllocation", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED",
		"cuda.memory.OutOfMemoryError", "cuda.OutOfMemoryError", "torch.OutOfMemoryError") ||
		strings.Contains(line, "Cuda failure") && strings.Contains(line, "out of memory") ||
		strings.Contains(line, "RESOURCE_EXHAUSTED") && hasAny(line, "Out of memory", "ailed to allocate") ||
		strings.Contains(line, "OOM when allocating tensor") && !strings.Contains(line, "device:CPU")
}

// cardFails reports whether the line says that a card is broken, or too old for the build.
// A device-side assert or an illegal address is the program's own fault.
func cardFails(line string) bool {
	return blamesCardByXid(line) || hasAny(line,
		"uncorrectable ECC error", "CUDA_ERROR_ECC_UNCORRECTABLE", "cudaErrorECCUncorrectable",
		"uncorrectable NVLink error", "CUDA_ERROR_NVLINK_UNCORRECTABLE",
		"fallen off the bus", "GPU is lost", "GPU requires reset", "Unable to determine the device handle for GPU",
		"unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED", "cudaErrorLaunchFailure", "CUDA error: unknown error",
		"busy or unavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE", "cudaErrorDevicesUnavailable",
		"no kernel image is available", "CUDA_ERROR_NO_BINARY_FOR_GPU", "cudaErrorNoKernelImageForDevice",
		"CUBLAS_STATUS_ARCH_MISMATCH", "CUDNN_STATUS_ARCH_MISMATCH", "only supports Ampere GPUs or newer")
}

var xid = pattern(`\bXid(?: \([^)]*\))?:? (\d+)`)

func blamesCardByXid(line string) bool {
	if !strings.Contains(line, "Xid") {
		return false
	}
	match := xid().FindStringSubmatch(line)
	if match == nil {
		return false
	}
	switch match[1] {
	case "13", "31", "43", "45": // a program has faulted, or was cleaned up after
		return false
	}
	return true
}

func cudaCannotStart(line string) bool {
	return hasAny(line,
		"no CUDA-capable device is detected", "CUDA_ERROR_NO_DEVICE", "system not yet initialized",
		"CUDA driver version is insufficient", "driver on your system is too old", "Found no NVIDIA driver",
		"No CUDA GPUs are available", "CUDA driver initialization failed", "CUDA unknown error",
		"Unexpected error from cudaGetDeviceCount", "ProcessGroupNCCL is only supported with GPUs",
		"ailed call to cuInit", "ailed call to cuDevicePrimaryCtxRetain",
		"No visible GPU devices", "no supported devices found for platform CUDA")
}

var missing = pattern(`(?i): (command )?not found$|No such file or directory`)

// classOf is the class of an error that is not the GPU's, or "".
func classOf(line string) string {
	switch {
	case exception().MatchString(line):
		return exceptionClass(line)
	case missing().MatchString(line):
		return history.NotFound
	}
	return ""
}

// knownExceptions are those of Python and of common libraries. No other is named, since
// a name of the user's own may tell what they work on, and any text can look like one.
const knownExceptions = `ArithmeticError AssertionError AttributeError BlockingIOError BrokenPipeError BufferError
	ChildProcessError ConnectionAbortedError ConnectionError ConnectionRefusedError ConnectionResetError EOFError
	Exception FileExistsError FileNotFoundError FloatingPointError ImportError IndentationError IndexError
	InterruptedError IsADirectoryError KeyError KeyboardInterrupt LookupError MemoryError ModuleNotFoundError
	NameError NotADirectoryError NotImplementedError OSError OverflowError PermissionError ProcessLookupError
	RecursionError ReferenceError RuntimeError SyntaxError SystemError TabError TimeoutError TypeError
	UnboundLocalError UnicodeDecodeError UnicodeEncodeError UnicodeError ValueError ZeroDivisionError

	CalledProcessError HTTPError JSONDecodeError PicklingError SSLError URLError UnpicklingError

	AcceleratorError ChildFailedError DistBackendError DistNetworkError DistStoreError LinAlgError
	ProcessExitedException ProcessRaisedException SignalException MisconfigurationException
	JaxRuntimeError XlaRuntimeError InternalError InvalidArgumentError NotFoundError ResourceExhaustedError
	ConfigAttributeError ConfigCompositionException InstantiationException MissingConfigException
	GatedRepoError HfHubHTTPError RepositoryNotFoundError CommError UsageError ValidationError`

func exceptionClass(line string) string {
	name, _, _ := strings.Cut(line, ":")
	name = name[strings.LastIndex(name, ".")+1:]
	for known := range strings.FieldsSeq(knownExceptions) {
		if name == known {
			return known
		}
	}
	return history.OtherException
}
