package cli

var slurmFlags = []flag{}
