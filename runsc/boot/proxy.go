package boot

import (
	"fmt"
	"sync"
	"sync/atomic"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all" // Registers the drivers.
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

// active is the sandbox's proxy, or nil if it has none. It is set before any task
// runs. Device files reach the proxy through it, so that no checkpoint holds the
// proxy, and a restored sandbox uses the devices that it has then.
var active *proxy

// proxy is all that one sandbox knows about RDMA.
type proxy struct {
	conf    config.Config
	verbs   *rdmaproxy.Sandbox
	cm      *cm.Proxy
	views   topology.Views
	metrics metrics
	log     ratelog.Logger

	// rootID names the container whose cgroup the Sentry is in.
	rootID string
	// declaredMemory is the memory limit to assume if no cgroup has one, or 0.
	declaredMemory uint64
	cgroups        atomic.Pointer[memcg.Hierarchy]
	// limitMu keeps an older reading of the limit from overtaking a newer one.
	limitMu     sync.Mutex
	warnNoLimit sync.Once

	// mu is never held across a call into the VFS, which opens devices under a
	// lock of its own.
	mu sync.Mutex
	// kernel changes on restore. Guarded by mu.
	kernel     *kernel.Kernel
	containers map[string]*container // guarded by mu
	// dirs holds the fd of each directory that runsc has sent. Guarded by mu.
	dirs map[int]bool
	// sent holds those of them that wait for their container. Guarded by mu.
	sent map[string][]int
	// opening counts the opens in progress. Guarded by mu.
	opening int
	// saving is true during a checkpoint. Guarded by mu.
	saving bool
}

func newProxy(conf config.Config, root *specs.Spec, hostMemory uint64) *proxy {
	p := &proxy{
		conf: conf, declaredMemory: declaredMemory(root, hostMemory),
		containers: make(map[string]*container), dirs: make(map[int]bool), sent: make(map[string][]int),
	}
	verbs := rdmaproxy.Config{
		Pin: pin.Config{
			Limit:              conf.PinLimit,
			HostMemory:         hostMemory,
			MaxMapCount:        hostMaxMapCount(),
			HostPinsForWriting: hostPinsForWriting(),
			Gauge:              gauge{p},
		},
		Drivers:    driver.Options{DEVX: conf.DEVX, LendsNetRaw: conf.LendsNetRaw},
		HasGPU:     conf.HasGPU,
		Registered: p.metrics.observeRegistration,
	}
	var cmConf cm.Config
	if conf.Trace {
		verbs.Trace = func(line string) { log.Infof("rdmaproxy: %s", line) }
		cmConf.Observe = traceCM
	}
	p.verbs = rdmaproxy.NewSandbox(verbs)
	cmConf.Affordable = p.verbs.Affordable
	p.cm = cm.New(cmConf)
	return p
}

// beginOpen keeps checkpoints away until endOpen. It fails during one.
func (p *proxy) beginOpen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.saving {
		p.opening++
	}
	return !p.saving
}

func (p *proxy) endOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opening--
}

// BeforeSave implements boot.Extension.BeforeSave. A failure any later would kill
// the sandbox.
func (p *proxy) BeforeSave() (done func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	thaw, err := p.verbs.Freeze()
	if err != nil {
		return nil, fmt.Errorf("cannot checkpoint: %w", err)
	}
	if channels := p.cm.Usage().Channels; channels > 0 || p.opening > 0 {
		thaw()
		return nil, fmt.Errorf("cannot checkpoint: RDMA devices are in use (%d open rdma_cm files, %d opens in progress), "+
			"and their state cannot be saved; close them first", channels, p.opening)
	}
	p.saving = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		thaw()
		p.saving = false
	}, nil
}
