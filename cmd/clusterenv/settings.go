package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/clusterenv/sdk/internal/launcher/marker"
	"github.com/clusterenv/sdk/internal/settings"
)

// settingFlags mirrors the CLUSTERENV_ variables. The secret has no flag,
// because other users can read a command line.
var settingFlags = []struct{ name, usage string }{
	{"launcher", "use the detector `NAME` and no other"},
	{"coordinator", "rank 0's `HOST[:PORT]`"},
	{"job-id", "the job's `ID`, the same on all ranks"},
	{"num-nodes", "the job has `N` nodes, where the platform does not say"},
	{"rendezvous", "ranks check in at `HOST:PORT`"},
	{"port-range", "listen only on the ports `LOW-HIGH`"},
	{"ifname", "the network interfaces, as a `LIST` in NCCL's syntax"},
	{"timeout", "wait `DURATION` for all ranks to start (default 5m)"},
	{"peer-timeout", "a rank is lost after `DURATION` of silence (default 30s)"},
	{"transport", "`KIND` is auto, or tcp for no shared memory (default auto)"},
	{"config", "read tuning profiles from `FILE`"},
	{"log", "`LEVEL` is debug, info, warn, error or off (default info)"},
}

// addSettings gives every command a flag for each setting. The flag wins over
// its variable, and the result goes back into the environment, which is where
// the library and any child read it.
func addSettings(root *cobra.Command) {
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	for _, f := range settingFlags {
		flags.String(f.name, "", f.usage)
	}
	root.PersistentFlags().AddFlagSet(flags)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Global Flags:",
		"Settings (each is also a variable, such as CLUSTERENV_JOB_ID):", 1))

	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		toVariable := strings.NewReplacer("-", "_")
		v := viper.New()
		v.SetEnvPrefix("CLUSTERENV")
		v.SetEnvKeyReplacer(toVariable)
		v.AutomaticEnv()
		err := v.BindPFlags(flags)
		for _, name := range v.AllKeys() {
			variable := "CLUSTERENV_" + strings.ToUpper(toVariable.Replace(name))
			if v.IsSet(name) {
				err = errors.Join(err, os.Setenv(variable, v.GetString(name)))
			}
			if flags.Changed(name) {
				err = errors.Join(err, markAsOwn(variable))
			}
		}
		return err
	}
}

// markAsOwn keeps a variable from counting as inherited from an earlier job that had the same value.
func markAsOwn(variable string) error {
	m, err := marker.Parse(os.Getenv(marker.Var))
	if _, listed := m.Env[variable]; err != nil || !listed {
		return nil // Detect reports a bad marker
	}
	delete(m.Env, variable)
	return os.Setenv(marker.Var, m.String())
}

// newLogger returns the command's logger, which unlike the library's is on by default.
func newLogger(cmd *cobra.Command) (*slog.Logger, error) {
	s, err := settings.Load(os.LookupEnv, settings.Overrides{})
	if err == nil && strings.TrimSpace(os.Getenv(settings.LogVar)) == "" {
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)), nil
	}
	return s.Log, err
}
