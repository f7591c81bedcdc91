package cli

var careFlags = []flag{
	{long: "notify", usage: "tell me when it starts after a wait, and when it ends", with: run, set: setNotify},
	{long: "doctor", usage: "check this machine, and say how to mend what is wrong", do: (*call).doctor},
	{long: "hook", value: "[install|remove]", usage: "keep a coding agent's GPU commands in the queue", do: (*call).hook},
	{long: "completion", value: "SHELL", usage: "print the completion script for bash, zsh or fish", do: (*call).completion},
	{long: "version", usage: "print the version, and how it was built", do: (*call).version},
}
