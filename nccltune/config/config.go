// Package config reads a user's tuning profiles from a YAML, TOML or JSON file.
//
//	version: 1                  # optional
//	opt_in: [aws-ofi-tuner]     # built-in profiles that are off by default
//	settings:                   # for every machine
//	  NCCL_DEBUG: WARN
//	profiles:                   # of those that match, the later wins
//	  - name: training
//	    reason: measured on our cluster
//	    match: {provider: aws, machine: [p5, p5e], gpu: H100}
//	    settings:
//	      NCCL_BUFFSIZE: 8388608
//
// Every key is optional, and may be in any letter case. Values reach NCCL as
// they were typed, quoted or not. So do the names of variables, except that
// those of NCCL and libfabric, which would have no effect in another case, are
// put in capitals. See [nccltune.Profile] for how machines are matched.
//
// A file that one release reads, every later release reads.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/viper"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clusterenv/sdk/nccltune"
	"github.com/clusterenv/sdk/nccltune/internal/vocabulary"
)

const maxFileSize = 1 << 20

// Load reads the file at path, in the format that its extension names, and
// returns what it says as options for [nccltune.NewPlan]. If path is empty it
// reads the file that CLUSTERENV_CONFIG names; if that is empty too, there are
// no options.
//
// The error lists the mistakes in the file, each with its line.
func Load(path string) ([]nccltune.Option, error) {
	prefix := "profile file "
	if path == "" {
		prefix, path = vocabulary.ConfigVar+"=", os.Getenv(vocabulary.ConfigVar)
	}
	if path == "" {
		return nil, nil
	}
	f, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("%s%s: %w", prefix, path, err)
	}
	return []nccltune.Option{nccltune.WithProfiles(f.profiles(path)...), nccltune.WithOptIn(f.OptIn...)}, nil
}

// A file is format 1.
type file struct {
	OptIn    []string `mapstructure:"opt_in"`
	Settings settings
	Profiles []struct {
		Name, Reason string
		Match        struct{ Provider, Machine, GPU []string }
		Settings     settings
	}
}

// settings has a type of its own so that viper leaves its keys alone.
type settings map[string]string

func read(path string) (*file, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	if parsers[format] == nil {
		return nil, errors.New("cannot tell the format; end the name with .yaml, .toml or .json")
	}
	in, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the file
	}
	defer in.Close()
	return decode(in, format)
}

func decode(in io.Reader, format string) (*file, error) {
	// Windows saves text with a byte-order mark, and often as UTF-16.
	text := transform.NewReader(in, unicode.BOMOverride(transform.Nop))

	v := viper.NewWithOptions(viper.WithDecoderRegistry(registry{}))
	v.SetConfigType(format)
	if err := v.ReadConfig(io.LimitReader(text, maxFileSize+1)); err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err)
	}
	var f file
	if err := v.Unmarshal(&f); err != nil {
		return nil, err
	}
	return &f, nil
}

// registry replaces viper's decoders, which turn 010 into 8 and 1.10 into 1.1.
type registry struct{}

func (registry) Decoder(format string) (viper.Decoder, error) { return parsers[format], nil }

// A parser reads one format. It returns nil for an empty document.
type parser func(text []byte) (*node, error)

var parsers = map[string]parser{"yaml": parseYAML, "yml": parseYAML, "toml": parseTOML, "json": parseJSON}

func (parse parser) Decode(text []byte, into map[string]any) error {
	if len(text) > maxFileSize {
		return errors.New("larger than 1 MiB; is it the right file?")
	}
	root, err := parse(text)
	if err != nil {
		return explain(err, text)
	}
	values, err := check(root)
	maps.Copy(into, values)
	return err
}

func (f *file) profiles(path string) []nccltune.Profile {
	var profiles []nccltune.Profile
	if len(f.Settings) > 0 {
		profiles = append(profiles, nccltune.Profile{Name: "all-machines", Source: path, Settings: f.Settings})
	}
	for _, p := range f.Profiles {
		profiles = append(profiles, nccltune.Profile{
			Name: p.Name, Reason: p.Reason, Source: path,
			Providers: p.Match.Provider, Machines: p.Match.Machine, GPUs: p.Match.GPU,
			Settings: p.Settings,
		})
	}
	return profiles
}
