package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A job is one line of a trace. A trace is in the order of submission.
type job struct {
	submit, length time.Duration
	gpus, user     int
}

// maxSeconds bounds a time, and the sum of all lengths, so that no clock overflows.
// It leaves room for Unix times.
const maxSeconds = 4e9

func readFile(path string, gpus int) ([]job, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	trace, err := readTrace(file, gpus)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

func readTrace(r io.Reader, gpus int) ([]job, error) {
	table := csv.NewReader(r)
	columns, err := readHeader(table)
	if err != nil {
		return nil, err
	}
	var trace []job
	var total time.Duration
	users := map[string]int{}
	for {
		record, err := table.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		line, _ := table.FieldPos(0)
		cell := func(name string) string { return strings.TrimSpace(record[columns[name]]) }
		j, err := parseJob(cell, gpus)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		total += j.length
		if total.Seconds() > maxSeconds {
			return nil, fmt.Errorf("line %d: the durations add up to more than %.0f seconds; replay a part", line, maxSeconds)
		}
		if users[cell("user")] == 0 {
			users[cell("user")] = len(users) + 1
		}
		j.user = users[cell("user")]
		trace = append(trace, j)
	}
	if len(trace) == 0 {
		return nil, errors.New("it has no jobs under its header")
	}
	return bySubmission(trace), nil
}

func bySubmission(trace []job) []job {
	slices.SortStableFunc(trace, func(a, b job) int { return cmp.Compare(a.submit, b.submit) })
	return trace
}

func readHeader(table *csv.Reader) (map[string]int, error) {
	const wanted = "submit_s,gpus,duration_s,user"
	header, err := table.Read()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty; its first line should be " + wanted)
	} else if err != nil {
		return nil, err
	}
	columns := map[string]int{}
	for i, name := range header {
		columns[strings.Trim(name, " \ufeff")] = i
	}
	for name := range strings.SplitSeq(wanted, ",") {
		if _, found := columns[name]; !found {
			return nil, fmt.Errorf("it has no column %s; its first line should be %s", name, wanted)
		}
	}
	return columns, nil
}

func parseJob(cell func(column string) string, gpus int) (j job, err error) {
	seconds := func(column string) (time.Duration, error) {
		if s, err := strconv.ParseFloat(cell(column), 64); err == nil && s >= 0 && s <= maxSeconds {
			return time.Duration(s * float64(time.Second)), nil
		}
		return 0, fmt.Errorf("%s is %q, not a number of seconds from 0 to %.0f", column, cell(column), maxSeconds)
	}
	j.submit, err = seconds("submit_s")
	if err != nil {
		return j, err
	}
	j.length, err = seconds("duration_s")
	if err != nil {
		return j, err
	}
	j.gpus, err = strconv.Atoi(cell("gpus"))
	if err != nil || j.gpus < 1 {
		return j, fmt.Errorf("gpus is %q, not a whole number from 1 up", cell("gpus"))
	}
	if j.gpus > gpus {
		return j, fmt.Errorf("the job needs %d GPUs, and the machine has %d; raise -gpus", j.gpus, gpus)
	}
	if cell("user") == "" {
		return j, errors.New("user is empty")
	}
	return j, nil
}
