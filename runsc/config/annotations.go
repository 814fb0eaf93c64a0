package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
)

const (
	annotationPrefix = "dev.gvisor.rdmaproxy."

	// PinLimitAnnotation lowers a container's pin budget. Kubernetes gives all of
	// a pod's containers the same annotations, so with a dot and a container's
	// name appended it applies to that container alone, and takes precedence.
	PinLimitAnnotation = annotationPrefix + "pin-limit"
)

// ContainerPinLimit returns what annotations say about the named container's
// budget, or the zero Limit. It checks all of the proxy's annotations, so that a
// mistake stops a pod's first container.
func ContainerPinLimit(annotations map[string]string, container string) (pin.Limit, error) {
	limits := make(map[string]pin.Limit)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if !strings.HasPrefix(key, annotationPrefix) {
			continue
		}
		if name, ok := strings.CutPrefix(key, PinLimitAnnotation+"."); key != PinLimitAnnotation && (!ok || name == "") {
			return pin.Limit{}, fmt.Errorf("unknown annotation %q; the RDMA proxy has %s and %[2]s.CONTAINER", key, PinLimitAnnotation)
		}
		limit, err := pin.ParseLimit(annotations[key])
		if err != nil {
			return pin.Limit{}, fmt.Errorf("annotation %q: %w", key, err)
		}
		limits[key] = limit
	}
	if limit, ok := limits[PinLimitAnnotation+"."+container]; ok {
		return limit, nil
	}
	return limits[PinLimitAnnotation], nil
}
