// Metadata runs a command beside a metadata server on loopback, which gives this
// host the position in the variable POSITION_<hostname>.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
)

func main() {
	host, _ := os.Hostname()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != "physical_host" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, os.Getenv("POSITION_"+host))
	}))
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Env = append(os.Environ(), "GCE_METADATA_HOST="+server.Listener.Addr().String())
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}
