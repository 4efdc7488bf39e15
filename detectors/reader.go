package detectors

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/clusterenv/sdk/internal/launcher/address"
)

// A reader reads one launcher's variables. Its methods return no errors: they
// add to a list and return Unknown, 0 or "", so that the user hears of every bad
// variable at once.
type reader struct {
	env  Env
	errs []error
	// outerJob says who may have left a bad variable behind, as in "an outer slurm job".
	outerJob string
}

// err joins everything that was wrong.
func (r *reader) err() error { return errors.Join(r.errs...) }

// failf adds an error.
func (r *reader) failf(format string, args ...any) {
	r.errs = append(r.errs, fmt.Errorf(format, args...))
}

// reject adds an error that shows a variable and its value, then the remedy.
func (r *reader) reject(name, format string, args ...any) {
	const longest = 120
	value := r.env.raw(name)
	if len(value) > longest {
		value = value[:longest] + "..."
	}
	r.failf("%s=%q: %w", r.env.label(name), value, fmt.Errorf(format, args...))
}

// text reads a required variable.
func (r *reader) text(name string) string {
	value, ok := r.env.Lookup(name)
	if !ok {
		r.failf("%s is not set: pass it on to this process, or unset the rest of what %s left behind", name, r.outerJob)
	}
	return value
}

// number reads a required variable that lies between low and high.
func (r *reader) number(name string, low, high int) int {
	text := r.text(name)
	if text == "" {
		return Unknown
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < low || n > high {
		r.reject(name, "want a whole number from %d to %d; correct it, or unset it if %s left it behind", low, high, r.outerJob)
		return Unknown
	}
	return n
}

// count reads a required variable that is at least 1.
func (r *reader) count(name string) int { return r.number(name, 1, maxWorld) }

// index reads a required variable that is below size, which may be Unknown.
func (r *reader) index(name string, size int) int { return r.number(name, 0, known(size, maxWorld)-1) }

// known returns n, or fallback if n is Unknown.
func known(n, fallback int) int {
	if n == Unknown {
		return fallback
	}
	return n
}

// hostPort reads a required variable of the form host or host:port. The port
// is 0 if there is none.
func (r *reader) hostPort(name string) (host string, port int) {
	text := r.text(name)
	if text == "" {
		return "", 0
	}
	host, port, err := address.Split(text)
	if err != nil {
		r.reject(name, "%w", err)
	}
	return host, port
}

// port reads a required variable that holds a port.
func (r *reader) port(name string) int {
	text := r.text(name)
	if text == "" {
		return 0
	}
	port, err := address.ParsePort(text)
	if err != nil {
		r.reject(name, "%w", err)
	}
	return port
}

// decodeJSON reads a required variable into value, and reports whether it
// could. The example shows the form in a message.
func (r *reader) decodeJSON(name string, value any, example string) bool {
	text := r.text(name)
	if text == "" {
		return false
	}
	err := json.Unmarshal([]byte(text), value)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		r.reject(name, "want JSON such as %s; check how it was quoted: %w", example, err)
	} else if err != nil {
		r.reject(name, "want JSON such as %s: %w", example, err)
	}
	return err == nil
}
