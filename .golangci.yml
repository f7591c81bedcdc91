version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, revive]
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
