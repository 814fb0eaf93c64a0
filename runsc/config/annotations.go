package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
)

const (
	annotationPrefix = "dev.gvisor.rdmaproxy."

	// PinLimitAnnotation lowers a container's pin budget. Kubernetes gives all of
	// a pod's containers the same annotations, so with a dot and a container's
	// name appended it applies to that container alone, and takes precedence.
	PinLimitAnnotation = annotationPrefix + pinLimitName
)

const pinLimitName = "pin-limit"

// OwnAnnotations returns those that are meant for the proxy.
func OwnAnnotations(annotations map[string]string) map[string]string {
	own := maps.Clone(annotations)
	maps.DeleteFunc(own, func(key, _ string) bool { return !strings.HasPrefix(key, annotationPrefix) })
	return own
}

// eachSetting calls apply for every annotation, so that a mistake in any stops a pod's
// first container. counts says that it is the one which holds for the named container.
func eachSetting(annotations map[string]string, container string, apply func(name, text string, counts bool) error) error {
	names := append([]string{pinLimitName}, reach.Names()...)
	for _, key := range slices.Sorted(maps.Keys(OwnAnnotations(annotations))) {
		name, target, isTargeted := strings.Cut(strings.TrimPrefix(key, annotationPrefix), ".")
		if !slices.Contains(names, name) || isTargeted && target == "" {
			return fmt.Errorf("unknown annotation %q; the RDMA proxy has %sNAME and %[2]sNAME.CONTAINER, where NAME is one of %s",
				key, annotationPrefix, strings.Join(names, ", "))
		}
		_, overridden := annotations[key+"."+container]
		if err := apply(name, annotations[key], isTargeted && target == container || !isTargeted && !overridden); err != nil {
			return fmt.Errorf("annotation %q: %w", key, err)
		}
	}
	return nil
}

// ContainerPinLimit returns what annotations say about the named container's
// budget, or the zero Limit.
func ContainerPinLimit(annotations map[string]string, container string) (limit pin.Limit, err error) {
	err = eachSetting(annotations, container, func(name, text string, counts bool) error {
		if name != pinLimitName {
			return nil
		}
		parsed, err := pin.ParseLimit(text)
		if counts {
			limit = parsed
		}
		return err
	})
	return limit, err
}

// ContainerRules returns the runtime's rules, as annotations narrow them for the
// named container.
func ContainerRules(runtime reach.Rules, annotations map[string]string, container string) (reach.Rules, error) {
	rules := runtime
	err := eachSetting(annotations, container, func(name, text string, counts bool) error {
		switch trial := runtime; {
		case name == pinLimitName:
			return nil
		case counts:
			return rules.Narrow(name, text)
		default:
			return trial.Narrow(name, text)
		}
	})
	return rules, err
}
