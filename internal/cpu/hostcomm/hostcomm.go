// Package hostcomm lets the packages that build on a collective.Comm read its
// settings, without adding to the Comm's exported methods.
package hostcomm

import "github.com/clusterenv/sdk/internal/settings"

// Options is what a Comm embeds.
type Options struct{ loaded settings.Settings }

// New returns the Options that hold s.
func New(s settings.Settings) Options { return Options{s} }

func (o *Options) settings() settings.Settings { return o.loaded }

// A Comm is a *collective.Comm.
type Comm interface{ settings() settings.Settings }

// Settings returns what the options and variables of comm's Join came to.
func Settings(comm Comm) settings.Settings { return comm.settings() }
