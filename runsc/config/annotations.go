package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/specutils"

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

const (
	pinLimitName = "pin-limit"
	// runtimesValue says that a container is to have what the runtime's flag gives it.
	runtimesValue = "default"

	maxAnnotations     = 256
	maxAnnotationBytes = 256 << 10
)

// ContainerName returns a container's name in its pod, as containerd or CRI-O gives it, or "".
func ContainerName(spec *specs.Spec) string {
	return cmp.Or(specutils.ContainerName(spec), spec.Annotations["io.kubernetes.container.name"])
}

// PodName returns the NAMESPACE/NAME of a container's pod, or "".
func PodName(spec *specs.Spec) string {
	for _, keys := range [][2]string{
		{"io.kubernetes.cri.sandbox-namespace", "io.kubernetes.cri.sandbox-name"},
		{"io.kubernetes.pod.namespace", "io.kubernetes.pod.name"},
	} {
		if name := spec.Annotations[keys[1]]; name != "" {
			return spec.Annotations[keys[0]] + "/" + name
		}
	}
	return ""
}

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
	own, size := OwnAnnotations(annotations), 0
	for key, text := range own {
		size += len(key) + len(text)
	}
	if len(own) > maxAnnotations || size > maxAnnotationBytes {
		return fmt.Errorf("the annotations under %s are %d, with %d bytes; the most is %d, with %d", annotationPrefix, len(own), size, maxAnnotations, maxAnnotationBytes)
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		name, target, isTargeted := strings.Cut(strings.TrimPrefix(key, annotationPrefix), ".")
		if !slices.Contains(names, name) || isTargeted && target == "" {
			return fmt.Errorf("unknown annotation %q; the RDMA proxy has %sNAME and %[2]sNAME.CONTAINER, where NAME is one of %s",
				key, annotationPrefix, strings.Join(names, ", "))
		}
		switch strings.TrimSpace(own[key]) {
		case runtimesValue:
			continue
		case "":
			return fmt.Errorf("annotation %q: %w", key, errEmpty)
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

// Targets returns the name of the container that each annotation for one container is meant for.
func Targets(annotations map[string]string) map[string]string {
	targets := make(map[string]string)
	for key := range OwnAnnotations(annotations) {
		if _, target, isTargeted := strings.Cut(strings.TrimPrefix(key, annotationPrefix), "."); isTargeted {
			targets[key] = target
		}
	}
	return targets
}

// CheckTargets refuses a container with devices that a mistaken name could have left without its
// rule. A pod's other containers are not known yet, so a name cannot be checked against them.
func CheckTargets(annotations map[string]string, container string) error {
	targets := Targets(annotations)
	for _, key := range slices.Sorted(maps.Keys(targets)) {
		general := strings.TrimSuffix(key, "."+targets[key])
		_, hasGeneral := annotations[general]
		_, hasOwn := annotations[general+"."+container]
		switch rule := strings.TrimPrefix(general, annotationPrefix); {
		case container == "":
			return fmt.Errorf("annotation %q is for one container of a pod, and this container has no name; use %q", key, general)
		case !hasGeneral && !hasOwn && rule != pinLimitName && rule != reach.VerbRate:
			return fmt.Errorf("annotation %q sets a rule for %q, and the container %q has devices and no such rule; correct the name, or set %q too, "+
				"which may be %q", key, targets[key], container, general, runtimesValue)
		}
	}
	return nil
}

// MayRulePaths reports whether an annotation confines where any container of a pod may send.
func MayRulePaths(annotations map[string]string) bool {
	for key := range OwnAnnotations(annotations) {
		name, _, _ := strings.Cut(strings.TrimPrefix(key, annotationPrefix), ".")
		if name != pinLimitName && name != reach.VerbRate {
			return true
		}
	}
	return false
}
