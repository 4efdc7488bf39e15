// Probe plans and applies the profile in its arguments (NAME=value), prints the
// plan, and then starts the real NCCL, whose log follows. ROOT names the
// machine, and OPEN a library to open afterwards, with variables expanded.
package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdio.h>

static const char *open_library(const char *name) { return dlopen(name, RTLD_NOW) ? "done" : dlerror(); }

static int start(void) {
	void *nccl = dlopen("libnccl.so.2", RTLD_NOW);
	if (!nccl) {
		puts(dlerror());
		fflush(NULL);
		return -1;
	}
	char id[128];
	int result = ((int (*)(void *))dlsym(nccl, "ncclGetUniqueId"))(id);
	fflush(NULL);
	return result;
}
*/
import "C"

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/clusterenv/sdk/detectors"
	"github.com/clusterenv/sdk/nccltune"
)

func main() {
	settings := map[string]string{}
	for _, arg := range os.Args[1:] {
		name, value, _ := strings.Cut(arg, "=")
		settings[name] = value
	}
	plan, err := nccltune.NewPlan(detectors.ClusterInfo{}, nccltune.WithRoot(os.Getenv("ROOT")),
		nccltune.WithProfiles(nccltune.Profile{Settings: settings}))
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(plan); err != nil {
		log.Fatal(err)
	}
	fmt.Println("apply:", plan.Apply())
	fmt.Println("result:", C.start())
	if name := os.ExpandEnv(os.Getenv("OPEN")); name != "" {
		fmt.Println("open:", C.GoString(C.open_library(C.CString(name))))
	}
}
