package history

// The classes of cause. Anybody may see one, so it is always gpurun's own text and never a task's:
// one of these, or the name of a well-known exception.
const (
	OutOfGPUMemory = "out of GPU memory"
	GPUError       = "GPU error" // the card is broken, or too old for the build
	NotFound       = "not found"
	OtherException = "an exception"
)

// blamesGPU reports whether a class says more than the signal that often follows it.
func blamesGPU(class string) bool { return class == OutOfGPUMemory || class == GPUError }
