package proc

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
)

// forkThread runs functions on a thread that lives as long as the process. The kernel sends Pdeathsig
// when the thread that forked ends, and the Go runtime may end any other.
var forkThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for run := range work {
			run()
		}
	}()
	return work
})

func startTied(cmd *exec.Cmd) (untie func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	forkThread() <- func() { started <- cmd.Start() }
	return func() {}, <-started
}
