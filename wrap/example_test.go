package wrap_test

import (
	"log"
	"os"
	"time"

	"gpurun/wrap"
)

// This is the whole of a program that guards a command from a stray Ctrl-C.
func ExampleCommand_Run() {
	result, err := wrap.Command{Args: os.Args[1:], Grace: time.Minute}.Run()
	if err != nil {
		log.Fatal(err)
	}
	result.Exit()
}
