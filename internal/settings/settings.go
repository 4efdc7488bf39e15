// Package settings reads the CLUSTERENV_ variables that govern how ranks meet,
// which detection and the collective engine share.
package settings

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"
)

// The variables.
const (
	RendezvousVar  = "CLUSTERENV_RENDEZVOUS"
	PortRangeVar   = "CLUSTERENV_PORT_RANGE"
	InterfacesVar  = "CLUSTERENV_IFNAME"
	TimeoutVar     = "CLUSTERENV_TIMEOUT"
	PeerTimeoutVar = "CLUSTERENV_PEER_TIMEOUT"
	SecretVar      = "CLUSTERENV_SECRET"
	TransportVar   = "CLUSTERENV_TRANSPORT"
	LogVar         = "CLUSTERENV_LOG"
)

// The variables by which a launcher lets its children prove membership.
const (
	JobKeyVar = "CLUSTERENV_JOB_KEY" // a random key, which must never be printed
	PeersVar  = "CLUSTERENV_PEERS"   // the hosts of a platform's private network, with commas between
)

const (
	defaultTimeout     = 5 * time.Minute
	defaultPeerTimeout = 30 * time.Second
)

// Settings holds the variables' values, or their defaults.
type Settings struct {
	RendezvousHost    string // empty unless the user named the engine's root
	RendezvousPort    int
	LowPort, HighPort int    // the ports that may be listened on; 0 for any
	Interfaces        string // a filter for package netif
	Timeout           time.Duration
	PeerTimeout       time.Duration
	Secret            string
	TCPOnly           bool
	Log               *slog.Logger // never nil after Load
}

// Overrides holds what a caller's options set. They win over the environment.
type Overrides struct {
	Vars map[string]string // by variable name, in the variable's syntax
	Log  *slog.Logger
}

// Set records an option's value.
func (o *Overrides) Set(name, value string) {
	if o.Vars == nil {
		o.Vars = map[string]string{}
	}
	o.Vars[name] = value
}

// Load reads the settings through lookup, which is like os.LookupEnv. An empty
// variable counts as unset. The error lists every bad value.
func Load(lookup func(string) (string, bool), over Overrides) (Settings, error) {
	s := Settings{Timeout: defaultTimeout, PeerTimeout: defaultPeerTimeout, Log: slog.New(slog.DiscardHandler)}
	var errs []error
	read := func(name string, parse func(string) error) {
		source := "the option for " + name
		text, ok := over.Vars[name]
		if !ok {
			source = name
			text, _ = lookup(name)
		}
		if trimmed := strings.TrimSpace(text); trimmed != "" {
			if err := parse(trimmed); err != nil {
				errs = append(errs, fmt.Errorf("%s=%q: %w", source, text, err))
			}
		}
	}
	read(RendezvousVar, s.parseRendezvous)
	read(PortRangeVar, s.parsePortRange)
	read(InterfacesVar, func(text string) error { s.Interfaces = strings.ReplaceAll(text, " ", ""); return nil })
	read(TimeoutVar, durationInto(&s.Timeout))
	read(PeerTimeoutVar, durationInto(&s.PeerTimeout))
	read(SecretVar, func(text string) error { s.Secret = text; return nil })
	read(TransportVar, s.parseTransport)
	if over.Log != nil {
		s.Log = over.Log
	} else {
		read(LogVar, s.parseLog)
	}
	return s, errors.Join(errs...)
}

func (s *Settings) parseRendezvous(text string) error {
	host, portText, err := net.SplitHostPort(text)
	port, ok := parsePort(portText)
	if _, badAddr := netip.ParseAddr(host); badAddr != nil && strings.ContainsAny(host, " /:") {
		ok = false
	}
	if err != nil || host == "" || !ok {
		return errors.New("want host:port, ipv4:port or [ipv6]:port, with a port from 1 to 65535")
	}
	s.RendezvousHost, s.RendezvousPort = host, port
	return nil
}

func (s *Settings) parsePortRange(text string) error {
	lowText, highText, isRange := strings.Cut(strings.Replace(text, ":", "-", 1), "-")
	if !isRange {
		highText = lowText
	}
	low, lowOK := parsePort(lowText)
	high, highOK := parsePort(highText)
	if !lowOK || !highOK || low > high {
		return errors.New("want the lowest and the highest port, such as 20000-20100")
	}
	s.LowPort, s.HighPort = low, high
	return nil
}

func parsePort(text string) (int, bool) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	return int(port), err == nil && port > 0
}

func durationInto(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *d, err = time.ParseDuration(text); err != nil || *d <= 0 {
			return errors.New("want a positive duration with its unit, such as 90s or 5m")
		}
		return nil
	}
}

func (s *Settings) parseTransport(text string) error {
	s.TCPOnly = strings.EqualFold(text, "tcp")
	if !s.TCPOnly && !strings.EqualFold(text, "auto") {
		return errors.New("want auto or tcp")
	}
	return nil
}

// parseLog logs to standard error: setting the variable is how a user asks for that.
func (s *Settings) parseLog(text string) error {
	text = strings.ToLower(text)
	if text == "off" {
		return nil
	}
	var level slog.Level
	if level.UnmarshalText([]byte(strings.Replace(text, "warning", "warn", 1))) != nil {
		return errors.New("want debug, info, warn, error or off")
	}
	s.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	return nil
}
