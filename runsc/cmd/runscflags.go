package cmd

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"gvisor.dev/gvisor/runsc/config"

	proxyconfig "github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/engineconfig"
)

// recordedValue remembers a flag's value as it was typed.
type recordedValue struct {
	flag.Value
	text string
}

func (v *recordedValue) Set(text string) error {
	v.text = text
	return v.Value.Set(text)
}

func (v *recordedValue) IsBoolFlag() bool {
	b, ok := v.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}

// parseRunscFlags catches a mistake now, and not when a container starts.
func parseRunscFlags(args []string) ([]engineconfig.Flag, error) {
	known := flag.NewFlagSet("runsc", flag.ContinueOnError)
	config.RegisterFlags(known)
	recorder := flag.NewFlagSet("runsc", flag.ContinueOnError)
	recorder.SetOutput(io.Discard)
	recorder.Usage = func() {}
	known.VisitAll(func(f *flag.Flag) { recorder.Var(&recordedValue{Value: f.Value}, f.Name, "") })
	if err := recorder.Parse(args); err != nil {
		return nil, fmt.Errorf("in the flags for runsc: %w; see `runsc flags`", err)
	}
	if recorder.NArg() > 0 {
		return nil, fmt.Errorf("%q is not a flag; runsc's flags go after --, as in `-- --network=host`", strings.Join(recorder.Args(), " "))
	}
	if _, err := config.NewFromFlags(known); err != nil {
		return nil, fmt.Errorf("in the flags for runsc: %w", err)
	}
	var flags []engineconfig.Flag
	recorder.Visit(func(f *flag.Flag) {
		flags = append(flags, engineconfig.Flag{Name: f.Name, Value: f.Value.(*recordedValue).text})
	})
	return flags, checkProxyFlags(flags)
}

// checkProxyFlags parses the values that are plain strings to gVisor.
func checkProxyFlags(flags []engineconfig.Flag) error {
	proxy := proxyconfig.Flags{Devices: "all", Given: func(name string) bool {
		return slices.ContainsFunc(flags, func(f engineconfig.Flag) bool { return f.Name == name })
	}}
	for _, f := range flags {
		if f.Name == "rdmaproxy-allow-rule-bypass" {
			proxy.AllowBypass, _ = strconv.ParseBool(f.Value)
		}
		if name, ok := strings.CutPrefix(f.Name, "rdmaproxy-"); ok && proxy.Text(name) != nil {
			*proxy.Text(name) = f.Value
		}
	}
	_, err := proxy.Parse()
	return err
}
