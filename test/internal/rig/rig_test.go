//go:build lab

package rig

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProcessesTakeInputAndSignals(t *testing.T) {
	Thorough(t)
	OnKernel(t, "6.12")
	for _, runtime := range []Runtime{Native, Runc, Runsc} {
		t.Run(runtime.String(), func(t *testing.T) {
			c := Start(t, Config{Runtime: runtime, NoProxy: true, Devices: []string{}, MemoryLimit: 512 << 20})
			p := c.Exec(t, "sh", "-c", `read line; echo "$line on $RDMA_TEST_DEVICE, $(ulimit -l)"; exec sleep 3600`)
			p.Send(t, "hello")
			assert.Equal(t, "hello on "+Device()+", unlimited", p.Expect(t, "^hello.*")[0])
			p.Signal(t, syscall.SIGKILL)
			assert.Equal(t, 137, p.Wait(t))
			assert.Equal(t, 3, c.Exec(t, "sh", "-c", "exit 3").Wait(t))

			port := Port()
			c.WaitListening(t, c.Exec(t, "socat", "-T1", "TCP-LISTEN:"+port, "/dev/null"), port)
			assert.Contains(t, Resources(t), "mr")
		})
	}
}
