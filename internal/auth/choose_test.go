package auth

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clusterenv/sdk/internal/settings"
	"github.com/clusterenv/sdk/internal/sys"
)

func jobOf(t *testing.T, launcher, coordinator string, nodes int, env ...string) Job {
	s, err := settings.Load(func(name string) (string, bool) { return sys.LookupEnv(env, name) }, settings.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return Job{
		Launcher: launcher, Size: 8, Nodes: nodes, Coordinator: []string{coordinator}, Settings: s,
		Getenv: func(name string) string { return sys.Getenv(env, name) },
	}
}

func writeFile(t *testing.T, path, text string, mode os.FileMode) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), mode), os.Chmod(path, mode)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestChoose(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir+"/auth.conf", "authinfo = ttl=60,socket="+startMUNGE(t)+" # ours\r\n", 0o644)
	withMUNGE := "SLURM_CONF=" + writeFile(t, dir+"/a.conf", "AuthType=auth/munge\nInclude auth.conf\n", 0o644)
	slurmsOwn := "SLURM_CONF=" + writeFile(t, dir+"/b.conf", "AuthType=auth/slurm\nInclude auth.conf\n", 0o644)
	noSocket := "SLURM_CONF=" + writeFile(t, dir+"/c.conf", "AuthInfo=socket="+dir+"/absent\n", 0o644)
	const pod, ompi4 = inPodVar + "=api", openMPIKeyVar + "=1-2 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE="
	const step = " SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES="
	oneHost := byKeyFile
	if canFindOwner {
		oneHost = byUser
	}
	for _, c := range []struct {
		launcher, coordinator string
		nodes                 int
		env                   string
		listed                bool
		want                  method // 0 for none
	}{
		{"slurm", "a", 1, "CLUSTERENV_SECRET=s", false, bySecret},
		{"slurm", "a", 1, withMUNGE, false, oneHost},
		{"env", "127.0.0.1", 2, "", false, oneHost},
		{"env", "127.0.0.1", 2, "CLUSTERENV_RENDEZVOUS=a:1", false, byKeyFile},
		{"slurm", "a", 2, withMUNGE + " CLUSTERENV_JOB_KEY=outer", true, byMUNGE},
		{"slurm", "a", 2, slurmsOwn, false, byKeyFile},
		{"slurm", "a", 2, noSocket + " SLURM_JOB_ID=1 " + pod, false, byKeyFile},
		{"openmpi", "a", 2, ompi4 + "1", true, byJobKey},
		{"openmpi", "a", 2, ompi4 + "1 PMIX_NAMESPACE=prterun-a-1@1", true, byKeyFile},
		{"run", "a", 2, "CLUSTERENV_JOB_KEY=k", false, byJobKey},
		{"torchrun", "a", 2, ompi4 + "1", false, byJobKey},
		{"torchrun", "a", 2, ompi4 + "2", false, byKeyFile}, // an mpirun for each host
		{"torchrun", "a", 2, withMUNGE + step + "2", false, byMUNGE},
		{"torchrun", "a", 2, withMUNGE + step + "1", false, byKeyFile}, // the other may be the batch script's
		{"torchrun", "a", 3, withMUNGE + step + "2", false, byKeyFile},
		{"torchrun", "a", 2, withMUNGE + step + "1 HOME=/proc/nohome", false, byMUNGE},
		{"env", "a", 0, withMUNGE + step + "2 OMPI_COMM_WORLD_SIZE=3", false, byKeyFile}, // the step of mpirun's daemons
		{"torchrun", "a", 2, withMUNGE + " SLURM_JOB_ID=1", false, byKeyFile},            // the others may have come by ssh
		{"torchrun", "a", 2, `SM_HOSTS=["a","b"]`, false, byPeerList},
		{"torchrun", "job-0.svc", 2, pod, false, byPeerList},
		{"torchrun", "job-0.svc", 2, "", false, byKeyFile},
		{"modal", "a", 2, "", true, byPeerList},
		{"modal", "a", 2, "CLUSTERENV_PEERS=a,b", false, byPeerList},
		{"kubernetes", "a", 2, pod, true, byPeerList},
		{"kubernetes", "a", 2, "CLUSTERENV_PEERS=a,b", true, byKeyFile},
		{"kubernetes", "192.0.2.1", 2, pod, false, 0},
		{"awsbatch", "a", 2, "", false, 0},
		{"torchrun", "a", 2, "AWS_BATCH_JOB_NUM_NODES=2", false, 0},
		{"torchrun", "a", 2, "AZUREML_RUN_ID=r", false, 0},
		{"env", "a", 2, "HOME=/proc/nohome", false, 0},
	} {
		job := jobOf(t, c.launcher, c.coordinator, c.nodes, strings.Fields("HOME="+t.TempDir()+" "+c.env)...)
		if c.listed {
			job.NodeAddrs = [][]string{{"a"}, {"b"}}
		}
		proof, err := Choose(job)
		if c.want == 0 && (err == nil || !strings.Contains(err.Error(), settings.SecretVar)) || c.want != 0 && (err != nil || proof.method != c.want) {
			t.Errorf("%+v: got %v, %v", c, proof, err)
		}
	}
}

func TestPeersAroundTorchrun(t *testing.T) {
	const pod, spec = inPodVar + "=api", `CLUSTER_SPEC={"cluster":{"workerpool0":["p0-0:2222"],"workerpool1":["p1-0:2222"]}}`
	for _, c := range []struct {
		coordinator string
		env         []string
		want        string
	}{
		{"a", []string{"SKYPILOT_NODE_IPS=192.0.2.1\n192.0.2.2\n"}, "192.0.2.1 192.0.2.2"},
		{"a", []string{"SKYPILOT_NODE_IPS=192.0.2.1"}, ""},
		{"p0-0", []string{pod, spec, "CLOUD_ML_JOB_ID=1"}, "p0-0 p1-0"},
		{"p0-0", []string{spec}, ""},
		{"a", []string{`CLUSTERENV_MODAL_CLUSTER={"container_ips":["fd00::a","fd00::b"]}`}, "fd00::a fd00::b"},
		{"a", []string{`SM_HOSTS=["a","b",3]`}, ""},
		{"j-worker-1", []string{pod, "PET_NNODES=1:3", "PET_RDZV_ENDPOINT=j-worker-0:23456"}, "j-worker-0 j-worker-1 j-worker-2"},
	} {
		got := jobOf(t, "torchrun", c.coordinator, 2, c.env...).outerPeers()
		if slices.Sort(got); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestPodNames(t *testing.T) {
	for _, c := range []struct{ coordinator, env, want string }{
		{"j-0.s", "", "j-0.s j-1.s j-2.s j-3.s"},
		{"j-master-0", "", "j-master-0 j-worker-0 j-worker-1 j-worker-2"},
		{"j-r-0-0.j", "", "j-r-0-0.j j-r-0-1.j j-r-0-2.j j-r-0-3.j"},
		{"j-r-0-0.j", "JOBSET_REPLICAS=2", "j-r-0-0.j j-r-1-0.j j-r-0-1.j j-r-1-1.j"},
		{"l-3.l.ns", "LWS_LEADER_ADDRESS=l-3.l.ns", "l-3.l.ns l-3-1.l.ns l-3-2.l.ns l-3-3.l.ns"},
		{"l-0.l.ns.svc", "LWS_LEADER_ADDRESS=l-0.l.ns", "l-0.l.ns.svc l-0-1.l.ns.svc l-0-2.l.ns.svc l-0-3.l.ns.svc"},
		{"service", "", ""},
		{"", "", ""},
	} {
		got := podNames(c.coordinator, 4, func(name string) string { return sys.Getenv([]string{c.env}, name) })
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestRanksMakeOneKeyFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), keyFileName)
	secrets := make([]string, 32)
	var ranks sync.WaitGroup
	for i := range secrets {
		ranks.Go(func() {
			var err error
			if secrets[i], err = readOrMakeKeyFile(path); err != nil {
				t.Error(err)
			}
		})
	}
	ranks.Wait()
	if files, _ := os.ReadDir(filepath.Dir(path)); len(slices.Compact(secrets)) != 1 || len(files) != 1 {
		t.Errorf("the ranks differ, or left %v", files)
	}
}

func TestKeyFileAsUsersSaveIt(t *testing.T) {
	const secret = "0123456789abcdef"
	for i, c := range []struct {
		text string
		mode os.FileMode
		err  string
	}{
		{secret, 0o400, ""},
		{"\ufeff " + secret + "\r\n\r\n", 0o600, ""},
		{secret, 0o640, "open to other users"},
		{secret, 0o602, "open to other users"},
		{"short\n", 0o600, "16 to 4096 bytes"},
		{strings.Repeat("x", 5000), 0o600, "16 to 4096 bytes"},
	} {
		got, err := readOrMakeKeyFile(writeFile(t, t.TempDir()+"/key", c.text, c.mode))
		if c.err == "" && got != secret || c.err != "" && !strings.Contains(fmt.Sprint(err), c.err) {
			t.Errorf("case %d: got %q, %v", i, got, err)
		}
	}
	if path := writeFile(t, t.TempDir()+"/key", secret, 0o600); os.Chown(path, 4242, -1) == nil {
		if _, err := readOrMakeKeyFile(path); err == nil {
			t.Error("took the key in another user's file")
		}
	}
}
