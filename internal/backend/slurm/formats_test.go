package slurm

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"gpurun/internal/backend/slurm/node"
)

func TestStoredFilesOpenWhole(t *testing.T) {
	const samples = "../../../testdata/formats/1/"
	data, err := os.ReadFile(samples + ticketName)
	must(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var got ticket
	must(t, decoder.Decode(&got))
	if len(got.Parts) != 1 || got.Parts[0].ID != "1" || got.Settled[2] != "failed" {
		t.Errorf("the ticket is %+v", got)
	}

	data, err = os.ReadFile(samples + node.ResultName)
	must(t, err)
	if r := node.ParseResult(string(data)); r == nil || r.Cause != node.Exited || r.Code != 1 || r.Reason != "" {
		t.Errorf("the result is %+v", r)
	}
}
