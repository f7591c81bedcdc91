package wrap_test

import (
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"gpurun/wrap"
)

func ExampleCommand_Start() {
	task, err := wrap.Command{Path: "/bin/sh", Args: []string{"sh", "-c", "exit 3"}}.Start()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println((<-task.Done()).Code)
	// Output: 3
}

func ExampleTask_Stop() {
	task, err := wrap.Command{Path: "/bin/sh", Args: []string{"sh", "-c", "exec sleep 600"}, Env: os.Environ()}.Start()
	if err != nil {
		log.Fatal(err)
	}
	task.Stop(syscall.SIGTERM, time.Minute)
	result := <-task.Done()
	fmt.Println(result.Code, result.Signal, result.Stopped)
	// Output: 143 terminated true
}

// This is the whole of a wrapper that guards a command from a stray Ctrl-C.
func ExampleFront() {
	options := wrap.Options{Prefix: "guard: "}
	if result, fronted := wrap.Front(options); fronted {
		result.Exit()
	}
	console, err := wrap.OpenConsole(options)
	if err != nil {
		log.Fatal(err)
	}
	signals := console.Signals()
	task, err := wrap.Command{Path: os.Args[1], Args: os.Args[1:], Env: os.Environ(), Grace: time.Minute, Console: console}.Start()
	if err != nil {
		log.Fatal(err)
	}
	for {
		select {
		case result := <-task.Done():
			console.Close()
			result.Exit()
		case stopped := <-task.Suspended():
			if stopped {
				task.Freeze()
				console.Suspend()
			}
		case sig := <-signals:
			switch sig {
			case syscall.SIGINT:
				task.Interrupt()
			case syscall.SIGCONT:
				task.Thaw()
			case syscall.SIGTERM, syscall.SIGHUP:
				task.Stop(0, time.Minute)
			}
		}
	}
}
