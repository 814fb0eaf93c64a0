package boot

import (
	"errors"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/metric"
	pb "gvisor.dev/gvisor/pkg/metric/metric_go_proto"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

// The histogram's bounds double from about 10 µs to about a minute.
const (
	registrationBuckets = 24
	shortestBucket      = 10 * time.Microsecond
)

// metrics exports a sandbox's figures through gVisor's metric server, which adds
// the labels of the sandbox and its pod.
type metrics struct {
	// registrations is nil until register.
	registrations *metric.DistributionMetric
}

func (m *metrics) observeRegistration(took time.Duration) {
	if m.registrations != nil {
		m.registrations.AddSample(took.Nanoseconds())
	}
}

// register must run before gVisor initialises its metrics.
func (m *metrics) register(p *proxy) error {
	var errs []error
	add := func(name string, meta metric.Uint64Metadata, value func(...*metric.FieldValue) uint64) {
		errs = append(errs, metric.RegisterCustomUint64Metric("/rdma/"+name, meta, value))
	}
	gauge := func(name, help string, value func(api.Usage) uint64) {
		add(name, metric.Uint64Metadata{Description: help}, func(...*metric.FieldValue) uint64 { return value(p.usage()) })
	}
	labelled := func(name string, meta metric.Uint64Metadata, label string, values []string, counts func(api.Usage) map[string]uint64) {
		meta.Fields = []metric.Field{newField(label, values)}
		add(name, meta, func(f ...*metric.FieldValue) uint64 { return counts(p.usage())[f[0].Value] })
	}

	gauge("pinned_bytes", "Distinct pages that the sandbox has pinned.", func(u api.Usage) uint64 { return u.Pinned })
	gauge("pinned_peak_bytes", "Most that the sandbox has had pinned at once.", func(u api.Usage) uint64 { return u.Peak })
	gauge("pin_limit_bytes", "The sandbox's pin budget.", func(api.Usage) uint64 {
		p.followMemoryLimit()
		return p.account.Totals().Limit
	})
	gauge("node_pinned_bytes", "What all sandboxes on the host have pinned.", func(api.Usage) uint64 { return p.node.Load().Pinned() })
	gauge("node_pin_limit_bytes", "The pin budget of all sandboxes on the host.", func(api.Usage) uint64 { return p.terms.NodeLimit })
	labelled("devices", metric.Uint64Metadata{Description: "Devices that containers were given."},
		"state", namesUpTo(account.NumAdmissions), func(api.Usage) map[string]uint64 {
			counts := make(map[string]uint64)
			for _, g := range p.review(p.allGrants()) {
				counts[g.use().Admission().String()]++
			}
			return counts
		})
	gauge("queue_memory_bytes", "Queue memory that host drivers have allocated.", func(u api.Usage) uint64 { return u.QueueMemory })
	gauge("device_memory_bytes", "Registered memory of GPUs and NICs.", func(u api.Usage) uint64 { return u.DeviceMemory })
	labelled("registered_bytes", metric.Uint64Metadata{Description: "Sum of the pinned ranges, overlapping or not."},
		"kind", namesOf(purposes), func(u api.Usage) map[string]uint64 { return u.Registered })
	labelled("objects", metric.Uint64Metadata{Description: "Live RDMA objects."},
		"kind", objectKinds(), func(u api.Usage) map[string]uint64 { return u.Objects })
	labelled("refusals_total", metric.Uint64Metadata{Description: "Requests that the proxy refused.", Cumulative: true},
		"limit", refusalReasons(), func(u api.Usage) map[string]uint64 { return u.Refusals })

	ops, results := namesUpTo(abi.NumOps), namesUpTo(verbs.NumResults)
	add("verbs_total", metric.Uint64Metadata{
		Description: "Verbs that have ended.", Cumulative: true,
		Fields: []metric.Field{newField("verb", ops), newField("result", results)},
	}, func(f ...*metric.FieldValue) uint64 {
		return p.files.Proxy.Count(abi.Op(slices.Index(ops, f[0].Value)), verbs.Result(slices.Index(results, f[1].Value)))
	})

	var err error
	m.registrations, err = metric.NewDistributionMetric("/rdma/registration_nanoseconds", false,
		metric.NewExponentialBucketer(registrationBuckets, 0, float64(shortestBucket), 2),
		pb.MetricMetadata_UNITS_NANOSECONDS, "Duration of successful memory registrations.")
	return errors.Join(append(errs, err)...)
}

func newField(name string, values []string) metric.Field {
	var allowed []*metric.FieldValue
	for _, value := range values {
		allowed = append(allowed, &metric.FieldValue{Value: value})
	}
	return metric.NewField(name, allowed...)
}

// enum is a type whose constants count from zero.
type enum interface {
	~uint8
	String() string
}

func namesUpTo[E enum](end E) []string {
	var names []string
	for value := E(0); value < end; value++ {
		names = append(names, value.String())
	}
	return names
}

func namesOf[E enum](values []E) []string {
	var names []string
	for _, value := range values {
		names = append(names, value.String())
	}
	return names
}

func objectKinds() []string {
	kinds := []string{kindContext, kindEventFD, kindCMChannel, kindCMID}
	// All objects past the core's own share one name.
	for object := abi.ObjectPD; !slices.Contains(kinds, object.String()); object++ {
		kinds = append(kinds, object.String())
	}
	return kinds
}

func refusalReasons() []string {
	var reasons []string
	for _, reason := range refusal.Reasons() {
		reasons = append(reasons, string(reason))
	}
	return reasons
}
