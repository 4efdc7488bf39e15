package pmi

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// keeperScript waits for process $1 to end, then says finalize on descriptor 3.
// If MPI has said it already, the launcher has hung up and the write fails. If
// $2 is true, it says nothing for a zombie that shows a status other than 0.
//
// It runs in the background of a shell that exits at once, so that the program
// is left with no child to wait for. A zombie counts as ended, because a
// launcher may reap a rank only after its connection has closed. But it must
// have one thread: an exec by another thread makes the first a zombie for a moment.
const keeperScript = `(
	trap '' HUP INT
	pid=$1 strict=$2 polls=0
	while kill -0 "$pid"; do
		if read -r stat <"/proc/$pid/stat" && set -- ${stat##*) } && [ "$1 ${18}" = "Z 1" ]; then
			[ "$strict" = true ] && [ "${50:-0}" != 0 ] && exit
			break
		fi
		polls=$((polls + 1))
		{ [ $polls -le 20 ] && sleep 0.05; } || sleep 1 || break
	done
	echo cmd=finalize >&3 && read -r reply <&3
) &`

// Keep leaves a small process that holds the descriptor, and finalizes the
// session once the process pid has ended. With strict, it hangs up instead if
// the process has failed, and its parent has not yet collected the status.
//
// Hydra kills the job if a rank that has used PMI goes without finalizing, and
// no MPI_Init can follow a finalize. Only a process that outlives the rank can
// satisfy both.
func Keep(shell string, fd, pid int, strict bool) error {
	if pid == 1 {
		return errNoOutliving
	}
	return spawn(shell, keeperScript, fd, strconv.Itoa(pid), strconv.FormatBool(strict))
}

var errNoOutliving = errors.New("nothing outlives the first process of a container")

// Hold leaves a small process that keeps the connection of Dial open until the
// launcher hangs up. The caller may then Close.
//
// MPI_Init makes a connection of its own to PMI_PORT, but Hydra serves it only
// if the rank has never finalized, and kills the job if this one just closes.
func (c *Client) Hold(shell string) error {
	conn, ok := c.conn.(connection)
	if !ok || os.Getpid() == 1 {
		return errNoOutliving
	}
	file, err := conn.Conn.(*net.TCPConn).File()
	if err != nil {
		return err
	}
	defer file.Close()
	fd := int(file.Fd())
	if err := syscall.SetNonblock(fd, false); err != nil { // or the shell's read would not wait
		return err
	}
	return spawn(shell, `(trap '' HUP INT; while read -r line <&3; do :; done) &`, fd)
}

// spawn runs a script with fd as descriptor 3, and waits for its foreground part.
func spawn(shell, script string, fd int, args ...string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	// Not os/exec, which would need an os.File that owns the descriptor.
	child, err := syscall.ForkExec(shell, append([]string{"sh", "-c", script, "clusterenv-pmi-keeper"}, args...), &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")},
		Files: closingTheRest(null.Fd(), null.Fd(), null.Fd(), uintptr(fd)),
	})
	if err != nil {
		return fmt.Errorf("%s: %w", shell, err)
	}
	var status syscall.WaitStatus
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(child, &status, 0, nil)
	}
	// Any other error means that the program reaps its children by itself.
	if err == nil && status != 0 {
		return fmt.Errorf("%s could not start a background process", shell)
	}
	return nil
}

// closingTheRest extends a child's descriptors so that it inherits no others.
// Hydra leaks the pipes of a rank's output into it, and waits for them to close.
func closingTheRest(files ...uintptr) []uintptr {
	const closed = ^uintptr(0)
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			continue
		}
		for len(files) <= fd {
			files = append(files, closed)
		}
	}
	return files
}
