#!/bin/sh
# gate NAME [CODE]: write NAME.pid, block until the test opens the gate, exit with CODE.
# Opening a FIFO to read blocks until there is a writer, and the test becomes one.
gate=${TESTBED:?}/${1:?usage: gate NAME [CODE]}
mkfifo -m 666 "$gate.gate" 2>/dev/null
echo $$ >"$gate.pid"
: <"$gate.gate"
exit "${2:-0}"
