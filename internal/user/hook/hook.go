// Package hook keeps a coding agent's shell commands in the queue.
//
// The agent runs `gpurun --hook` before each command, with a JSON object on
// standard input. A command that would start GPU work outside gpurun is denied,
// and the reason gives the same command with gpurun in it. For anything else the
// answer is silence: "allow" would skip the user's own permission prompt.
//
// It reads only the text of the command. It is a guide for an agent that means
// well, and no barrier against one that does not.
package hook

import (
	"encoding/json"
	"io"
	"slices"
	"strings"

	"gpurun/internal/text/display"
)

const (
	event = "PreToolUse"
	tools = "Bash|Monitor" // the agent's that run a shell command

	maxRequestBytes = 4 << 20
	// The parser recurses, and a stack overflow cannot be recovered from.
	maxCommandBytes = 128 << 10
	// The agent cuts a reason at 10,000 characters.
	maxSuggestionBytes = 8000
)

// Answer reads one request, and gives the reply, or nil for no opinion. The
// patterns name more commands that are GPU work.
func Answer(input io.Reader, patterns []string) (reply []byte) {
	// A panic exits with 2, which would block the agent's command.
	defer func() { _ = recover() }()
	var request struct {
		Event string `json:"hook_event_name"`
		Tool  string `json:"tool_name"`
		Input struct {
			Command string `json:"command"`
		} `json:"tool_input"`
	}
	err := json.NewDecoder(io.LimitReader(input, maxRequestBytes)).Decode(&request)
	if err != nil || !slices.Contains(strings.Split(tools, "|"), request.Tool) ||
		request.Event != event && request.Event != "" {
		return nil
	}
	cause, instead := judge(request.Input.Command, patterns)
	if cause == "" {
		return nil
	}
	reply, _ = display.JSON(map[string]any{"hookSpecificOutput": map[string]string{ // strings always encode
		"hookEventName": event, "permissionDecision": "deny", "permissionDecisionReason": reason(cause, instead),
	}})
	return reply
}

func reason(cause, instead string) string {
	if instead == "" {
		return "This machine's GPUs are shared through a queue, and " + cause + ". Leave that to people, and ask yours."
	}
	if len(instead) > maxSuggestionBytes {
		instead = "gpurun -n 1 " + placeholder
	}
	return "This machine's GPUs are shared through a queue, and " + cause +
		" would bypass it. Run this instead:\n\n" + instead +
		"\n\ngpurun waits for -n free GPUs, sets " + devicesVariable + " itself, and returns the command's exit code. " +
		"If the wait and the run may take over two minutes, add -d after gpurun: it prints a job id and returns. " +
		"Then use gpurun --status ID, gpurun --logs ID and gpurun --wait ID. " +
		"If the command needs no GPU, use gpurun -n 0."
}
