package hook

import (
	"encoding/json"
	"slices"
	"strings"
)

// A document is valid JSON that is edited as text, so that the order and layout
// of all that is not ours stay as their owner left them.
type document string

// A node is a value in a document.
type node struct {
	key              string
	from, start, end int // from includes the key
}

func (d document) root() node {
	start := len(d) - len(strings.TrimLeft(string(d), blanks))
	return node{from: start, start: start, end: len(strings.TrimRight(string(d), blanks))}
}

const blanks = " \t\r\n"

func (d document) source(n node) string { return string(d[n.start:n.end]) }

// children lists the members of an object or the items of an array.
func (d document) children(parent node) []node {
	decoder := json.NewDecoder(strings.NewReader(d.source(parent)))
	opening, _ := decoder.Token() // the document is valid
	if _, nests := opening.(json.Delim); !nests {
		return nil
	}
	var children []node
	for end := parent.start + 1; decoder.More(); {
		child := node{from: len(d) - len(strings.TrimLeft(string(d[end:]), blanks+","))}
		if opening == json.Delim('{') {
			key, _ := decoder.Token()
			child.key, _ = key.(string)
		}
		var value json.RawMessage
		_ = decoder.Decode(&value)
		end = parent.start + int(decoder.InputOffset())
		child.start, child.end = end-len(value), end
		children = append(children, child)
	}
	return children
}

// member takes the last of equal keys, as the agent's own parser does. A member
// that is missing has no children.
func (d document) member(object node, key string) (node, bool) {
	for _, child := range slices.Backward(d.children(object)) {
		if child.key == key {
			return child, true
		}
	}
	return node{}, false
}

// add appends a compact value to an object, or with no key to an array.
func (d document) add(parent node, key, value string) document {
	margin, step := d.margin(parent.from), "  "
	if top := d.children(d.root()); len(top) > 0 && d.margin(top[0].from) != "" {
		step = d.margin(top[0].from)
	}
	indented, _ := json.MarshalIndent(json.RawMessage(value), margin+step, step) // it is ours, and valid
	if key != "" {
		key = `"` + key + `": `
	}
	entry := document("\n" + margin + step + key + string(indented))
	if children := d.children(parent); len(children) > 0 {
		end := children[len(children)-1].end
		return d[:end] + "," + entry + d[end:]
	}
	return d[:parent.start+1] + entry + document("\n"+margin) + d[parent.end-1:]
}

// margin is the indentation of the line that holds an offset.
func (d document) margin(offset int) string {
	line := string(d[strings.LastIndexByte(string(d[:offset]), '\n')+1 : offset])
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (d document) remove(parent, child node) document {
	children := d.children(parent)
	switch i := slices.Index(children, child); {
	case i > 0:
		return d[:children[i-1].end] + d[child.end:]
	case len(children) > 1:
		return d[:child.from] + d[children[1].from:]
	}
	return d[:parent.start+1] + d[parent.end-1:]
}
