// Command gpurun shares the GPUs of a Linux machine between people, scripts and
// coding agents.
package main

import (
	"os"

	"gpurun/internal/cli"
)

func main() { cli.Main(os.Args[1:]).Exit() }
