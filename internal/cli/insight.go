package cli

var insightFlags = []flag{
	{long: "watch", usage: "the status, live, with load bars; q quits", do: (*call).watch},
	{long: "usage", usage: "GPU-hours, idle time, energy and waits per user (last 7d)", do: (*call).usage},
	{long: "web", value: "[ADDR]", usage: "serve a read-only page (default 127.0.0.1:8077)", do: (*call).web},
	{long: "metrics", usage: "the status as Prometheus text", do: (*call).metrics},
}
