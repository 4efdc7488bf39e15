package nccltune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

// An Option changes how [NewPlan] works.
type Option struct{ apply func(*options) }

type options struct {
	root        string
	environ     []string
	profiles    []Profile
	hasProfiles bool // WithProfiles was given, even if with none
	optIn       []string
	target      *target // from WithMachine

	// What planning asks of the system other than files.
	hostname       func() (string, error)
	lookupIP       func(ctx context.Context, network, host string) ([]netip.Addr, error)
	lockedMemory   func() uint64
	passwdHome     func() string
	scriptDeadline time.Duration
}

// WithRoot plans for the machine whose sys, dev, etc, opt, usr, var, run and
// proc directories lie under dir. A vendor's script is taken from there too.
// The plan gives paths as that machine sees them, without dir.
func WithRoot(dir string) Option {
	return Option{func(o *options) { o.root = dir }}
}

// WithMachine plans for a machine that is not this one, for a launcher that
// places ranks on other hosts. The provider and the machine type are as in
// [Plan], such as "oci" and "BM.GPU.H100.8".
//
// Nothing of this host is read: no file unless [WithRoot] is given too, and no
// variable but those of [WithEnviron]. The plan applies what holds for every
// machine of the type, and passes over what depends on its installed software
// or its interfaces.
func WithMachine(provider, machine string) Option {
	return Option{func(o *options) {
		o.target = &target{strings.ToLower(strings.TrimSpace(provider)), strings.TrimSpace(machine)}
	}}
}

// WithEnviron plans for the environment env, a list in the form of os.Environ,
// in place of this process's.
func WithEnviron(env []string) Option {
	return Option{func(o *options) { o.environ = append([]string{}, env...) }}
}

// WithProfiles adds the user's own profiles, which outrank a vendor's script and
// the built-in ones. Of two that match the machine, the later wins.
func WithProfiles(profiles ...Profile) Option {
	return Option{func(o *options) { o.profiles, o.hasProfiles = append(o.profiles, profiles...), true }}
}

// WithOptIn enables built-in profiles that are off unless asked for, on the
// machines that they match. There is one: "aws-ofi-tuner".
func WithOptIn(names ...string) Option {
	return Option{func(o *options) { o.optIn = append(o.optIn, names...) }}
}

func newOptions(opts []Option) (*options, error) {
	o := &options{
		hostname:       os.Hostname,
		lookupIP:       net.DefaultResolver.LookupNetIP,
		lockedMemory:   lockedMemoryLimit,
		passwdHome:     passwdHome,
		scriptDeadline: scriptDeadline,
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(o)
		}
	}
	if o.target == nil && o.environ == nil {
		o.environ = os.Environ()
	}
	var err error
	if o.target != nil && o.root == "" {
		o.root = string(sysroot.Empty)
	} else if o.root, err = checkRoot(cmp.Or(o.root, "/")); err != nil {
		return nil, err
	}

	var errs []error
	if o.target != nil {
		errs = append(errs, vocabulary.CheckProvider(o.target.provider))
	}
	for _, name := range o.optIn {
		errs = append(errs, vocabulary.CheckOptIn(name))
	}
	for i, p := range o.profiles {
		if err := p.validate(); err != nil {
			errs = append(errs, fmt.Errorf("profile %s: %w", p.name(i), err))
		}
	}
	return o, errors.Join(errs...)
}

// checkRoot returns the absolute path of dir.
func checkRoot(dir string) (string, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return "", fmt.Errorf("root %s: %w", dir, err)
	}
	if stat, err := os.Stat(root); err != nil || !stat.IsDir() {
		return "", fmt.Errorf("root %s is not a directory; name the one that holds the machine's sys, etc and opt", dir)
	}
	return root, nil
}
