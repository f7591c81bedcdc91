package sbatch

import (
	"fmt"
	"strconv"
	"strings"
)

// number reads digits, of a size that leaves room for products.
func number(text string) (n int64, ok bool) {
	value, err := strconv.ParseUint(text, 10, 30)
	return int64(value), err == nil
}

// timeLimit turns M, M:S, H:M:S, D-H, D-H:M or D-H:M:S into a duration of gpurun's. It is "" for no limit.
func timeLimit(text string) (limit string, ok bool) {
	if text == "-1" || strings.EqualFold(text, "infinite") || strings.EqualFold(text, "unlimited") {
		return "", true
	}
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	fields := strings.Split(strings.Replace(text, "-", ":", 1), ":")
	units := []int64{day, hour, minute, 1}
	switch {
	case strings.HasPrefix(text, fields[0]+"-"):
	case strings.Contains(text, "-"):
		return "", false
	case len(fields) == 3:
		units = units[1:]
	default:
		units = units[2:]
	}
	if len(fields) > len(units) {
		return "", false
	}
	var seconds int64
	for i, field := range fields {
		n, ok := number(field)
		if !ok {
			return "", false
		}
		seconds += n * units[i]
	}
	seconds += minute - 1 // Slurm rounds up to minutes
	for i, unit := range []int64{day, hour, minute} {
		if seconds >= unit {
			limit += fmt.Sprintf("%d%c", seconds/unit, "dhm"[i])
		}
		seconds %= unit
	}
	return limit, true
}

// mebibytes reads 4096, 512M or 32G. Slurm's 0 is all of a node's memory, which has no size.
func mebibytes(text string) (mib int64, ok bool) {
	text = strings.ToUpper(text)
	digits := strings.TrimRight(text, "KMGTIB")
	n, ok := number(digits)
	switch strings.TrimSuffix(strings.TrimSuffix(text[len(digits):], "B"), "I") {
	case "K":
		mib = (n + 1023) >> 10
	case "", "M":
		mib = n
	case "G":
		mib = n << 10
	case "T":
		mib = n << 20
	}
	return mib, ok && mib > 0 && mib < 1<<30
}

func size(mib int64) string {
	if mib%1024 == 0 {
		return fmt.Sprint(mib>>10, "G")
	}
	return fmt.Sprint(mib, "M")
}

// An array is --array in the terms of --each.
type array struct {
	values   string
	count    int64
	parallel int64 // or 0
}

// readArray reads a list such as 1,3,10-20:5%2.
func readArray(text string) (a array, ok bool) {
	list, limit, limited := strings.Cut(text, "%")
	a.parallel, ok = number(limit)
	if limited && !ok {
		return a, false
	}
	var values []string
	for item := range strings.SplitSeq(strings.Trim(list, "[]"), ",") {
		span, stepText, stepped := strings.Cut(item, ":")
		fromText, toText, isRange := strings.Cut(span, "-")
		if !isRange {
			toText = fromText
		}
		if !stepped {
			stepText = "1"
		}
		from, goodFrom := number(fromText)
		to, goodTo := number(toText)
		step, goodStep := number(stepText)
		switch {
		case !goodFrom || !goodTo || !goodStep || step == 0 || to < from:
			return a, false
		case from == to:
			values = append(values, fmt.Sprint(from))
		case step == 1:
			values = append(values, fmt.Sprintf("%d..%d", from, to))
		default:
			values = append(values, fmt.Sprintf("%d..%d..%d", from, to, step))
		}
		a.count += (to-from)/step + 1
	}
	a.values = strings.Join(values, ",")
	return a, true
}

// countGPUs reads a list of N, TYPE or TYPE:N.
func countGPUs(list string) (count int64, model string, ok bool) {
	for item := range strings.SplitSeq(list, ",") {
		kind, text, typed := strings.Cut(item, ":")
		n, isNumber := number(kind)
		switch {
		case typed:
			n, isNumber = number(text)
			if !isNumber {
				return 0, "", false
			}
		case isNumber:
			kind = ""
		default:
			n = 1
		}
		if count > 0 && kind != model {
			return 0, "", false // a job of gpurun's has one kind
		}
		count, model = count+n, kind
	}
	return count, model, true
}

// splitGres parts the GPUs of --gres, in the form of --gpus, from its other resources.
func splitGres(list string) (gpus, others []string) {
	for item := range strings.SplitSeq(list, ",") {
		switch name, rest, counted := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(item, "gres/"), "gres:"), ":"); {
		case name == "none":
			gpus = append(gpus, "0")
		case name != "gpu":
			others = append(others, item)
		case counted:
			gpus = append(gpus, rest)
		default:
			gpus = append(gpus, "1")
		}
	}
	return gpus, others
}

// fileName fills in a pattern of --output. A width, as in %4a, is dropped.
func fileName(pattern string, fields map[byte]string) (name string, ok bool) {
	for {
		before, after, found := strings.Cut(pattern, "%")
		name += before
		if !found {
			return name, true
		}
		after = strings.TrimLeft(after, "0123456789")
		if after == "" || fields[after[0]] == "" {
			return "", false
		}
		name, pattern = name+fields[after[0]], after[1:]
	}
}
