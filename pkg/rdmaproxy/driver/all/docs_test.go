package all

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	ucma "github.com/rdmaproxy/rdmaproxy/pkg/ucma/abi"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

var update = flag.Bool("update", false, "rewrite the list of verbs in the manual")

const (
	manual = "../../../../docs/compatibility.md"
	marker = "<!-- The rest is generated: go test ./pkg/rdmaproxy/driver/all -update -->\n"
)

func TestManualListsTheTable(t *testing.T) {
	text, err := os.ReadFile(manual)
	require.NoError(t, err)
	prose, _, found := strings.Cut(string(text), marker)
	require.True(t, found)
	want := prose + marker + listVerbs()
	if *update {
		require.NoError(t, os.WriteFile(manual, []byte(want), 0o644))
		return
	}
	require.Equal(t, want, string(text), "run the command in %s", marker)
}

// listing sorts verbs and attributes by what the proxy does with them.
type listing struct {
	proxied []string
	reasons []string
	refused map[string][]string
}

func (l *listing) add(name, refusal string) {
	name = "`" + name + "`"
	if refusal == "" {
		l.proxied = append(l.proxied, name)
		return
	}
	if l.refused == nil {
		l.refused = make(map[string][]string)
	}
	if l.refused[refusal] == nil {
		l.reasons = append(l.reasons, refusal)
	}
	l.refused[refusal] = append(l.refused[refusal], name)
}

func (l *listing) addRefusedAttrs(attrs []abi.Attr) {
	for _, attr := range attrs {
		if attr.Refusal != "" {
			l.add(strings.TrimPrefix(attr.Name, "UVERBS_"), attr.Refusal)
		}
	}
}

func (l *listing) addVerb(verb *abi.Verb) {
	l.add(verb.String(), verb.Refusal)
	l.addRefusedAttrs(verb.Attrs)
}

func (l *listing) section(title string) string {
	if len(l.proxied)+len(l.reasons) == 0 {
		return ""
	}
	text := "\n### " + title + "\n"
	if len(l.proxied) > 0 {
		text += "\nProxied: " + strings.Join(l.proxied, ", ") + ".\n"
	}
	if len(l.reasons) > 0 {
		text += "\n| Refused | Reason |\n|---|---|\n"
	}
	for _, reason := range l.reasons {
		text += fmt.Sprintf("| %s | %s |\n", strings.Join(l.refused[reason], ", "), reason)
	}
	return text
}

func listVerbs() string {
	var commands, methods, cm listing
	for _, verb := range abi.NewTable(abi.Extension{}).Verbs() {
		if verb.Command != nil {
			commands.addVerb(verb)
		} else {
			methods.addVerb(verb)
		}
	}
	for op := range ucma.NumOps {
		if c := ucma.Lookup(op); c.Struct != "" {
			cm.add(c.Name, "")
		} else {
			cm.add(c.Name, "Linux does not implement it")
		}
	}
	text := commands.section("Commands") + methods.section("Methods") + cm.section("rdma_cm")
	for _, d := range driver.All() {
		text += listDriver(d)
	}
	return text
}

func listDriver(d *driver.Driver) string {
	var l listing
	ext := d.Extension(driver.Options{})
	for op := range abi.NumOps {
		l.addRefusedAttrs(ext.Attrs[op])
	}
	for _, verb := range ext.Methods {
		l.addVerb(&verb)
	}
	text := l.section(d.Name)
	if d.ID == abi.DriverMLX5 {
		var names []string
		for _, command := range firmware.Commands {
			names = append(names, "`"+command.Name+"`")
		}
		text += "\nThe filter allows these firmware commands: " + strings.Join(names, ", ") + ".\n"
	}
	return text
}
