// Wrapped runs its arguments with the public wrap package.
package main

import (
	"log"
	"os"
	"time"

	"gpurun/wrap"
)

func main() {
	result, err := wrap.Command{Args: os.Args[1:], Grace: 10 * time.Minute}.Run()
	if err != nil {
		log.Fatal(err)
	}
	result.Exit()
}
