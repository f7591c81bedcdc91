package cli

import "os"

// unhideGPUs takes back what packaging/hide-gpus.sh has set, which is meant for
// every command but gpurun.
func unhideGPUs() {
	if os.Getenv("CUDA_VISIBLE_DEVICES") == "use-gpurun" {
		_ = os.Unsetenv("CUDA_VISIBLE_DEVICES") // it cannot fail on Linux
	}
}
