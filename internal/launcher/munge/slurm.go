package munge

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	defaultSocket = "/var/run/munge/munge.socket.2"
	maxIncludes   = 8 // levels
)

// SlurmSocket returns the socket that Slurm uses on this host, or false if it
// does not use MUNGE. conf is the value of SLURM_CONF. It reads slurm.conf,
// since to ask scontrol would send a request from every rank to the controller.
func SlurmSocket(conf string) (string, bool) {
	values := map[string]string{}
	for _, path := range []string{conf, "/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"} {
		if readConf(path, values, maxIncludes) {
			break
		}
	}
	if kind := values["authtype"]; kind != "" && !strings.EqualFold(strings.TrimPrefix(kind, "auth/"), "munge") {
		return "", false
	}
	info := values["authinfo"]
	if strings.HasPrefix(info, "/") && !strings.Contains(info, "=") { // the older form: a path alone
		return info, true
	}
	for option := range strings.SplitSeq(info, ",") {
		if socket, ok := strings.CutPrefix(option, "socket="); ok {
			return socket, true
		}
	}
	return defaultSocket, true
}

// readConf adds the file's Auth parameters to values, by their names in lower case, and reports whether it could be read.
func readConf(path string, values map[string]string, includes int) bool {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if word, file, _ := strings.Cut(strings.Replace(line, "\t", " ", 1), " "); strings.EqualFold(word, "include") && includes > 0 {
			if file = strings.TrimSpace(file); !filepath.IsAbs(file) {
				file = filepath.Join(filepath.Dir(path), file)
			}
			readConf(file, values, includes-1)
		} else if name, value, _ := strings.Cut(line, "="); len(name) > 4 && strings.EqualFold(name[:4], "auth") {
			values[strings.ToLower(strings.TrimSpace(name))] = strings.Trim(value, " \t\"")
		}
	}
	return err == nil
}
