package local

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"gpurun/internal/sys/proc"
	"gpurun/internal/user/logfile"
)

// A copier is this program again, with a task's pipe as its standard input and the
// log as its standard output. Its name and arguments leave gpurun out, since a task
// outlives the killing of every gpurun only if its pipe still has a reader.
const (
	copierName  = "log-copier"
	logVariable = "_GPURUN_LOG" // the log's path, beside which its index lies
)

// runCopier does the work itself if there is little, or once a copier cannot.
func runCopier(pipe, file *os.File, log *logfile.Writer, apart bool, done chan<- struct{}) {
	defer close(done)
	defer pipe.Close()
	copier := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{copierName}, Env: []string{"GOMAXPROCS=1"}, Dir: "/", Stdin: pipe,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if file != nil {
		copier.Stdout, copier.Env = file, append(copier.Env, logVariable+"="+file.Name())
	}
	if !apart || copier.Run() != nil {
		log.Drain(pipe)
	}
}

func serveCopier() {
	// At a shutdown the task still has its last words to say. The end of the pipe ends the copier.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	proc.SetName(copierName)
	var log *logfile.Writer
	if path := os.Getenv(logVariable); path != "" {
		log = logfile.New(os.NewFile(1, path))
	}
	log.Drain(os.Stdin)
	syscall.Exit(0) // the job's end waits for this
}
