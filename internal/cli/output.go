package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"os"

	"gpurun/internal/text/display"
	"gpurun/status"
)

// This file writes reports that may be too long to hold.

// A page is standard output, in paragraphs with a blank line between them. Only finish tells of an error.
type page struct {
	out     *bufio.Writer
	written bool
	apart   bool // what comes next begins a paragraph
}

func (c *call) newPage() *page {
	c.reported = true
	return &page{out: bufio.NewWriterSize(os.Stdout, 64<<10)}
}

func (p *page) Write(text []byte) (int, error) {
	if len(text) == 0 {
		return 0, nil
	}
	if p.written && p.apart {
		_ = p.out.WriteByte('\n')
	}
	p.written, p.apart = true, false
	return p.out.Write(text)
}

// next is for writing a paragraph, which may turn out to be empty.
func (p *page) next() io.Writer {
	p.apart = true
	return p
}

func (p *page) paragraph(text string) { fmt.Fprint(p.next(), text) }

// remark adds sentences to the last paragraph, a line each.
func (p *page) remark(sentences ...string) {
	for _, sentence := range sentences {
		fmt.Fprint(p, display.Paragraph(sentence, display.Plain, screen().Width, false))
	}
}

func (p *page) finish(ifEmpty string) error {
	if !p.written {
		p.paragraph(ifEmpty)
	}
	return p.out.Flush()
}

// streamJSON writes a document that has these fields, and then the jobs.
// It leaves the document open if the reading has failed, so that no program takes it for whole.
func (c *call) streamJSON(fields map[string]any, jobs iter.Seq[any], readErr *error) error {
	fields["version"] = status.Version
	start, err := display.IndentedJSON(fields, "", "  ")
	if err != nil {
		return err
	}
	c.documented = true
	out, separator := c.newPage(), ""
	fmt.Fprintf(out, "%s,\n  \"jobs\": [", bytes.TrimSuffix(start, []byte("\n}\n")))
	encode := display.JSONMaker("    ", "  ")
	for job := range jobs {
		one, err := encode(job)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n    %s", separator, bytes.TrimSpace(one))
		separator = ","
	}
	if separator != "" {
		fmt.Fprint(out, "\n  ")
	}
	if *readErr == nil {
		fmt.Fprint(out, "]\n}\n")
	}
	return out.finish("")
}

// note says something about a report on standard error, where it does not get into the report.
func (c *call) note(line string) {
	if !c.spec.Quiet {
		c.say(line)
	}
}
