package lockfile_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"gpurun/lockfile"
)

func ExampleUpdate() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	file, err := lockfile.Open(dir, "visits.json")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	type visits struct{ Names []string }
	for _, name := range []string{"alice", "bob"} {
		err := lockfile.Update(file, time.Second, func(v *visits) error {
			v.Names = append(v.Names, name)
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	data, err := file.Read()
	fmt.Println(string(data), err)
	// Output: {"Names":["alice","bob"]} <nil>
}

func ExampleBusyError() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// Two Files exclude each other, as they would in two processes.
	first, firstErr := lockfile.Open(dir, "count.json")
	second, secondErr := lockfile.Open(dir, "count.json")
	if err := errors.Join(firstErr, secondErr); err != nil {
		log.Fatal(err)
	}
	defer first.Close()
	defer second.Close()
	err = first.Transform(time.Second, func([]byte) ([]byte, error) {
		err := second.Transform(0, func([]byte) ([]byte, error) { return []byte("2"), nil })
		var busy *lockfile.BusyError
		fmt.Println("busy:", errors.As(err, &busy))
		return []byte("1"), nil
	})
	data, _ := second.Read()
	fmt.Println(string(data), err)
	// Output:
	// busy: true
	// 1 <nil>
}
