package cli

var insightFlags = []flag{}
