// Command manpage prints gpurun's man page.
//
//	go run ./packaging/manpage VERSION YYYY-MM-DD
package main

import (
	"fmt"
	"os"
	"time"

	"gpurun/internal/cli"
)

func main() {
	if len(os.Args) == 3 {
		if date, err := time.Parse(time.DateOnly, os.Args[2]); err == nil {
			fmt.Print(cli.Manual(os.Args[1], date))
			return
		}
	}
	fmt.Fprintln(os.Stderr, "usage: manpage VERSION YYYY-MM-DD")
	os.Exit(2)
}
