//go:build lab

package network

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// A container may get all of a card's virtual functions, which is more files than
// one call to the Sentry carries.
func TestManyDevices(t *testing.T) {
	rig.Thorough(t)
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	var devices []string
	var links, undo, add strings.Builder
	for i := range 130 {
		devices = append(devices, fmt.Sprint("many", i))
		fmt.Fprintf(&links, "link add many%d type dummy\n", i)
		fmt.Fprintf(&add, "link add many%d type rxe netdev many%[1]d\n", i)
		fmt.Fprintf(&undo, "link set many%d group 9\n", i)
	}
	change(t, fmt.Sprintf("echo '%s' | ip -batch -; echo '%s' | rdma -b -", &links, strings.TrimSpace(add.String())),
		fmt.Sprintf("echo '%slink delete group 9' | ip -batch -", &undo))
	out := rig.Run(t, rig.Config{Devices: rig.Nodes(t, devices...)}, "sh", "-ec", "ls /sys/class/infiniband; ibv_devinfo -d many129")
	assert.Subset(t, strings.Fields(out), append(devices, "hca_id:"))
}

func TestBondShowsItsPorts(t *testing.T) {
	rig.LabOnly(t)
	rig.OnKernel(t, "6.12")
	change(t, `ip link add lag type bond mode 802.3ad
		for i in 0 1; do ip link add leg$i type dummy; ip link set leg$i master lag; done
		ip link set lag up; rdma link add bonded type rxe netdev lag`,
		"rdma link delete bonded; for i in lag leg0 leg1; do ip link delete $i; done")
	script := "cd /sys/class/net/lag; cat bonding/ad_num_ports; ls -d lower_*"
	assert.Equal(t, onHost(t, script), rig.Run(t, rig.Config{Devices: rig.Nodes(t, "bonded")}, "sh", "-ec", script))
}
