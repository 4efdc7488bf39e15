package nccltune_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/clusterenv/sdk/clusterenv"
	"github.com/clusterenv/sdk/nccltune"
)

func Example() {
	info, err := clusterenv.Detect()
	if err != nil {
		log.Fatal(err)
	}
	plan, err := nccltune.NewPlan(info)
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range plan.Warnings {
		log.Print(warning)
	}
	if err := plan.Apply(); errors.Is(err, nccltune.ErrNeedsNewProcess) {
		log.Printf("NCCL may miss its network plugin: %v", err)
	} else if err != nil {
		log.Fatal(err)
	}
}

// The directory holds a few files of a made-up AWS machine.
func ExampleNewPlan() {
	plan, err := nccltune.NewPlan(clusterenv.ClusterInfo{},
		nccltune.WithRoot("testdata/p5"),
		nccltune.WithEnviron([]string{"NCCL_DEBUG=INFO"}),
		nccltune.WithProfiles(nccltune.Profile{
			Machines: []string{"p5"},
			Settings: map[string]string{"NCCL_DEBUG": "WARN"},
		}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Provider, plan.Machine)
	for _, s := range plan.Settings {
		if s.Applied {
			fmt.Printf("%s=%s: %s\n", s.Name, s.Value, s.Reason)
		} else {
			fmt.Printf("not %s=%s: %s\n", s.Name, s.Value, s.PassedOver)
		}
	}
	// Output:
	// aws p5.48xlarge
	// not NCCL_DEBUG=WARN: the environment sets it to "INFO"
	// LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib: lets NCCL find the OFI plugin, and the plugin libfabric
	// NCCL_NET_PLUGIN=/opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so: by its full path, NCCL finds the plugin in a process that is running already
}

// A launcher plans for the hosts on which it will start ranks.
func ExampleWithMachine() {
	plan, err := nccltune.NewPlan(clusterenv.ClusterInfo{NumNodes: 4}, nccltune.WithMachine("azure", "Standard_ND96isr_H100_v5"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Environ(nil))
	// Output: [NCCL_TOPO_FILE=/opt/microsoft/ndv5/topo.xml NCCL_IGNORE_CPU_AFFINITY=1 NCCL_IB_PCI_RELAXED_ORDERING=1]
}

func ExamplePlan_Environ() {
	plan, err := nccltune.NewPlan(clusterenv.ClusterInfo{})
	if err != nil {
		log.Fatal(err)
	}
	cmd := exec.Command("python", "train.py")
	cmd.Env = plan.Environ(os.Environ())
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}
