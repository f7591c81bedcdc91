// Every job pays for start-up, and gpurun has no use for these parts of it.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0

// Command gpurun shares the GPUs of a Linux machine between people, scripts and
// coding agents.
package main

import "gpurun/internal/cli"

func main() { cli.Main().Exit() }
