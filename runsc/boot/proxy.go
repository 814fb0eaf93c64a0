package boot

import (
	"sync"
	"sync/atomic"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"github.com/rdmaproxy/rdmaproxy/internal/ratelog"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	_ "github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/all" // Registers the drivers.
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/gpu"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/paging"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/pin"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	cmdev "github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/cm"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/nodebudget"
	"github.com/rdmaproxy/rdmaproxy/runsc/internal/orders"
)

// proxy is all that one sandbox knows about RDMA. It is made at boot, and no checkpoint
// holds it, so a restored sandbox uses the devices that it has then.
//
// Lock order:
//
//	proxy.reviewMu, proxy.opens, or proxy.attachMu
//	  the locks of uverbs.Files and of cmdev.Files
//	    those of package rdmaproxy
//	      proxy.limitMu
//	        proxy.mu, or container.mu
type proxy struct {
	conf    config.Config
	account *account.Sandbox
	gpu     *gpu.Tracker
	// pager is nil without on-demand paging.
	pager   *paging.Pager
	views   topology.Views
	files   uverbs.Files
	cmFiles cmdev.Files
	metrics metrics
	log     *ratelog.Logger

	// rootID names the container whose cgroup the Sentry is in.
	rootID string
	// declaredMemory is the memory limit to assume if no cgroup has one, or 0.
	declaredMemory uint64
	// annotations are the root container's, which hold for all.
	annotations map[string]string
	terms       nodebudget.Terms
	node        atomic.Pointer[nodebudget.Member]
	cgroups     atomic.Pointer[memcg.Hierarchy]
	// limitMu keeps an older reading of the limit from overtaking a newer one.
	limitMu          sync.Mutex
	warnOfSmallPages sync.Once

	// opens is held for reading during an open, so that a revoke can wait for those
	// that began before it.
	opens sync.RWMutex
	// tenant names the sandbox in the node's orders.
	tenant orders.Tenant
	orders orderFollower
	// reviewMu keeps an older reading of those from overtaking a newer one.
	reviewMu sync.Mutex
	// watching says that a goroutine reviews the devices that are open.
	watching atomic.Bool
	// attachMu has containers that start together take turns.
	attachMu sync.Mutex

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
}

func newProxy(conf config.Config, root *specs.Spec, hostMemory uint64, pager *paging.Pager) *proxy {
	p := &proxy{
		pager: pager,
		conf:  conf, declaredMemory: declaredMemory(root, hostMemory), annotations: config.OwnAnnotations(root.Annotations),
		terms:      nodebudget.Terms{PinLimit: conf.PinLimit, NodeLimit: conf.NodePinLimit.NodeBudget(hostMemory), HostMemory: hostMemory},
		containers: make(map[string]*container), dirs: make(map[int]bool), sent: make(map[string][]int),
	}
	p.setUp(account.Config{Pin: pin.Config{
		Limit: conf.PinLimit, NodeLimit: p.terms.NodeLimit, HostMemory: hostMemory,
		HostPinsForWriting: hostPinsForWriting(), Places: conf.HasNodes, Gauge: gauge{p}, Node: node{p},
	}})
	return p
}

// setUp makes the engine.
func (p *proxy) setUp(books account.Config) {
	p.account = account.NewSandbox(books)
	p.log, p.gpu = p.account.Log(), gpu.NewTracker(p.account)
	verbsConfig := verbs.Config{
		Drivers: driver.Options{DEVX: p.conf.DEVX, LendsNetRaw: p.conf.LendsNetRaw}, HasGPU: p.conf.HasGPU,
		Pager: p.pager, Registered: p.metrics.observeRegistration,
	}
	var observeCM cm.Observer
	if p.conf.Trace {
		verbsConfig.Trace, observeCM = func(line string) { log.Infof("rdmaproxy: %s", line) }, traceCM
	}
	p.files.Proxy = verbs.New(p.account, verbsConfig)
	p.cmFiles.Proxy, p.cmFiles.Reopen = cm.New(p.account, observeCM), p.reopenCM
}
