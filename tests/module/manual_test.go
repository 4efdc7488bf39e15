package module_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/clusterenv/sdk/internal/testenv/lab"
)

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(root string) []string {
	top, _ := filepath.Glob(filepath.Join(root, "*.md"))
	docs, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	return append(top, docs...)
}

func TestManualShowsEveryExportedName(t *testing.T) {
	root := lab.Checkout(t)
	shown := map[string]bool{}
	for _, page := range pages(root) {
		for _, word := range regexp.MustCompile(`\w+`).FindAllString(read(t, page), -1) {
			shown[word] = true
		}
	}
	declared := regexp.MustCompile(`(?m)^(\S+): (?:func|type|const|var|field) (?:\(.*?\) |\w+\.)?(\w+)`)
	for _, match := range declared.FindAllStringSubmatch(read(t, filepath.Join(root, "api.txt")), -1) {
		if name := match[2]; !shown[name] && name != "Error" && name != "Unwrap" && name != "String" {
			shown[name] = true
			t.Errorf("the manual does not show %s of %s; add it, or unexport it", name, match[1])
		}
	}
}

func TestManualLinks(t *testing.T) {
	link, punctuation := regexp.MustCompile(`\]\(([\w-]*[./#][^):\s]*)\)`), regexp.MustCompile(`[^\w -]`)
	for _, page := range pages(lab.Checkout(t)) {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := filepath.Join(filepath.Dir(page), file)
			if file == "" {
				target = page
			}
			_, err := os.Stat(target)
			found := err == nil && anchor == ""
			if err == nil && anchor != "" {
				for line := range strings.Lines(read(t, target)) {
					heading := strings.TrimSpace(punctuation.ReplaceAllString(strings.ToLower(line), ""))
					found = found || line[0] == '#' && strings.ReplaceAll(heading, " ", "-") == anchor
				}
			}
			if !found {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(page), match[1])
			}
		}
	}
}
