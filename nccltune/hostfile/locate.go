package hostfile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"

	"github.com/clusterenv/sdk/internal/sys/sysroot"
)

const (
	metadataTimeout = 10 * time.Second // for all requests and their retries
	maxPosition     = 1 << 10
)

// locate returns this host's position, or "" if nothing tells it.
func locate(ctx context.Context, opts Options) (string, error) {
	if label := strings.TrimSpace(strings.TrimPrefix(opts.Label, "\ufeff")); label != "" {
		if len(label) > maxPosition || strings.ContainsAny(label, "\r\n") {
			return "", fmt.Errorf("the label %.40q is not one line of at most %d bytes; give one such as spine1/leaf3", label, maxPosition)
		}
		return label, nil
	}
	root, err := filepath.Abs(cmp.Or(opts.Root, "/"))
	if err != nil || sysroot.Root(root).Cloud() != "gcp" {
		return "", err
	}
	position, err := askMetadata(ctx)
	if err != nil {
		return "", fmt.Errorf("ask the metadata server: %w; allow the request, or give each host a label", err)
	}
	return position[:min(len(position), maxPosition)], nil
}

// askMetadata returns "" if the server has neither attribute, as on machines that
// have no placement policy.
func askMetadata(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	// A proxy, or a redirect, would answer for another host.
	client := metadata.NewClient(&http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	attribute := func(name string) (string, error) {
		value, err := client.InstanceAttributeValueWithContext(ctx, name)
		if _, absent := errors.AsType[metadata.NotDefinedError](err); absent {
			return "", nil
		}
		return strings.TrimSpace(value), err
	}
	text, err := attribute("physical_host_topology")
	if err != nil {
		return "", err
	}
	var t struct{ Cluster, Block, SubBlock, Host string }
	if json.Unmarshal([]byte(text), &t) == nil && t.Block != "" {
		return path.Join("/", t.Cluster, t.Block, t.SubBlock, t.Host), nil
	}
	return attribute("physical_host")
}
