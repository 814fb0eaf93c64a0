package boot

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/runsc/config"
)

func TestFilterWithoutTheProxyIsUpstreams(t *testing.T) {
	printFilter := func(goRun ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), "go", append(goRun, "./runsc/boot/testdata/printfilter")...)
		cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), "CGO_ENABLED=0"), &stderr
		out, err := cmd.Output()
		require.NoError(t, err, stderr.String())
		return string(out)
	}
	upstream := printFilter("run", "-trimpath")
	require.Contains(t, upstream, "syscall ")
	assert.Equal(t, upstream, printFilter("run", "-trimpath", "./tools/build", "go", "run"))
}

// The rules are spelled out here, so that loosening one takes a second change.
func TestWhatTheProxyAddsToTheFilter(t *testing.T) {
	const rdmaVerbsIoctl = 0xc0181b01
	anything := seccomp.AnyValue{}
	open := func(flags int) seccomp.PerArg {
		flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_LARGEFILE
		return seccomp.PerArg{seccomp.NonNegativeFD{}, anything, seccomp.EqualTo(flags), seccomp.EqualTo(0)}
	}
	want := seccomp.NewSyscallRules().
		Add(unix.SYS_IOCTL, seccomp.PerArg{seccomp.NonNegativeFD{}, seccomp.EqualTo(rdmaVerbsIoctl)}).
		Add(unix.SYS_MREMAP, seccomp.PerArg{anything, seccomp.EqualTo(0), anything, seccomp.EqualTo(unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED)}).
		Add(unix.SYS_FCNTL, seccomp.PerArg{seccomp.NonNegativeFD{}, seccomp.EqualTo(unix.F_OFD_GETLK)}).
		Add(unix.SYS_OPENAT, open(unix.O_RDONLY)).
		Add(unix.SYS_OPENAT, open(unix.O_RDWR))
	assert.Equal(t, want.String(), filters(config.Config{DEVX: driver.DEVXOff}).String())

	want.Add(unix.SYS_OPENAT, open(unix.O_RDWR|unix.O_NONBLOCK))
	assert.Equal(t, want.String(), filters(config.Config{CM: true, DEVX: driver.DEVXOff}).String())

	want.Add(unix.SYS_EVENTFD2, seccomp.PerArg{anything, seccomp.EqualTo(unix.EFD_NONBLOCK)}).
		Add(unix.SYS_EVENTFD2, seccomp.PerArg{anything, seccomp.EqualTo(unix.EFD_NONBLOCK | unix.EFD_SEMAPHORE)})
	assert.Equal(t, want.String(), filters(config.Config{CM: true}).String())
}

func TestOnlyASandboxThatMayHaveCMGetsItsRule(t *testing.T) {
	spec := func(node string, annotations map[string]string) *specs.Spec {
		return &specs.Spec{
			Process: &specs.Process{}, Annotations: annotations,
			Linux: &specs.Linux{Devices: []specs.LinuxDevice{{Path: node}}},
		}
	}
	assert.False(t, mayHaveCM(spec("/dev/infiniband/uverbs0", nil)))
	assert.True(t, mayHaveCM(spec("/dev/infiniband/rdma_cm", nil)))
	assert.True(t, mayHaveCM(spec("/dev/null", map[string]string{"io.kubernetes.cri.container-type": "sandbox"})))
}
