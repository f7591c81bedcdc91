package cli

var careFlags = []flag{}
