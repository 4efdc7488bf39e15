package nccltune

import (
	"os"
	"path/filepath"
	"testing"
)

func TestUntrustedCodeOfAProfileIsLeftOut(t *testing.T) {
	const (
		path  = "LD_LIBRARY_PATH=/safe:/home/lib "
		files = "LD_PRELOAD=/home/lib/tuner.so NCCL_TUNER_PLUGIN=/home/lib/tuner.so"
	)
	profile := WithProfiles(Profile{Settings: map[string]string{
		libraryPath: "/safe:/home/lib", "LD_PRELOAD": "/home/lib/tuner.so", "NCCL_TUNER_PLUGIN": "/home/lib/tuner.so",
	}})
	type modes map[string]os.FileMode
	for name, c := range map[string]struct {
		modes    modes
		env      string
		want     string
		warnings int
	}{
		"the user's own":              {nil, "", path + files, 0},
		"group-writable, closed home": {modes{"home": 0o700, "home/lib": 0o775, "home/lib/tuner.so": 0o775}, "", path + files, 0},
		"what the loader never reads": {modes{"home/lib/python3/site-packages": 0o777}, "", path + files, 0},
		"a writable directory":        {modes{"home/lib": 0o777}, "", "LD_LIBRARY_PATH=/safe", 3},
		"a writable library":          {modes{"home/lib/tuner.so": 0o666}, "", "LD_LIBRARY_PATH=/safe", 3},
		"a writable subdirectory":     {modes{"home/lib/glibc-hwcaps/x86-64-v3": 0o777}, "", "LD_LIBRARY_PATH=/safe " + files, 1},
		"on the path already":         {modes{"home/lib": 0o777}, "LD_LIBRARY_PATH=/home/lib", "LD_LIBRARY_PATH=/home/lib:/safe", 2},
	} {
		t.Run(name, func(t *testing.T) {
			root := ownLibraries.write(t)
			for file, mode := range c.modes {
				if err := os.Chmod(filepath.Join(root, file), mode); err != nil {
					t.Fatal(err)
				}
			}
			plan := planAt(t, root, c.env, profile)
			wantApplied(t, plan, c.want)
			if len(plan.Warnings) != c.warnings {
				t.Errorf("want %d warnings, got %q", c.warnings, plan.Warnings)
			}
		})
	}
}

var ownLibraries = files{"safe/": "", "home/lib/tuner.so": "", "home/lib/glibc-hwcaps/x86-64-v3/": "", "home/lib/python3/site-packages/": ""}
