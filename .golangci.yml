version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, revive, forbidigo]
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(unix|syscall)\.(Kill|Tgkill|PidfdSendSignal|SYS_(KILL|TKILL|TGKILL|PIDFD_SEND_SIGNAL|RT_(TG)?SIGQUEUEINFO))$
          msg: use proc.Process's Signal or SignalGroup, or proc.Exists
        - pattern: ^os\.Process\.(Kill|Signal)$
          msg: take proc.Child(pid) when the child starts, and use its Signal
  exclusions:
    presets: [std-error-handling]
    rules:
      # The one function, and signals to our own thread and group.
      - path: ^internal/sys/(proc/signal|sigaction/sigaction)\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt]
