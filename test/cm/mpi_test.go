//go:build lab

package cm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/test/internal/rig"
)

// Each rank contributes 1 MiB, and checks every sum.
const allReduce = `
import array, socket
from mpi4py import MPI
world, count = MPI.COMM_WORLD, 1 << 17
mine = array.array("q", range(world.rank, world.rank + count))
sums = array.array("q", bytes(8 * count))
world.Allreduce(mine, sums)
assert sums == array.array("q", range(1, 2 * count + 1, 2))
hosts = world.gather(socket.gethostname())
if world.rank == 0:
    print("summed on", *hosts)
`

// launcher stands in for ssh: it leaves the command for the test to run.
const launcher = `#!/bin/sh
shift
echo "$*" >"$0.new"
mv "$0.new" "$0.command"
`

func TestOpenMPIAllReduce(t *testing.T) {
	rig.LabOnly(t)
	// The transport's options keep Open MPI from falling back to TCP.
	transport := map[string]string{
		"6.12": "--mca pml ucx -x UCX_TLS=rc,self -x UCX_NET_DEVICES=" + rig.Device() + ":1 -x UCX_UD_VERBS_ETH_DGID_CHECK=n",
		"7.3":  "--mca pml cm --mca mtl ofi --mca opal_common_ofi_provider_include verbs -x FI_UNIVERSE_SIZE=2",
	}[rig.Kernel()] + " --mca btl self"
	var flags []string
	if rig.SoftRoCE() {
		rig.Thorough(t)
	} else {
		// This undoes Debian's own setting, which turns UCX off.
		// The second setting is the manual's for a tenant under a rule.
		transport, flags = "--mca pml ucx -x UCX_TLS=^ud,ud:aux,dc", []string{"--rdmaproxy-peers=" + rig.Address()}
	}

	dir := rig.TempDir(t)
	script, agent := filepath.Join(dir, "allreduce.py"), filepath.Join(dir, "launch")
	require.NoError(t, os.WriteFile(script, []byte(allReduce), 0o644))
	require.NoError(t, os.WriteFile(agent, []byte(launcher), 0o755))
	start := func(hostname string) *rig.Container {
		cfg := programConfig()
		cfg.Binds, cfg.Flags = []string{dir}, append(cfg.Flags, flags...)
		cfg.Edit = func(spec *specs.Spec) { spec.Hostname = hostname }
		return rig.Start(t, cfg)
	}
	first, second := start("lab"), start("second")

	before := rig.SentPackets(t, rig.Device())
	mpirun := first.Exec(t, slices.Concat(
		strings.Fields("mpirun --allow-run-as-root --host lab,second --bind-to none --prtemca plm_ssh_agent "+agent),
		strings.Fields(transport), []string{"python3", script})...)
	var daemon []byte
	rig.Eventually(t, func() (err error) {
		require.True(t, mpirun.Running(), "%s", mpirun)
		daemon, err = os.ReadFile(agent + ".command")
		return err
	})
	second.Exec(t, "sh", "-c", string(daemon))

	assert.Contains(t, mpirun.Succeed(t), "summed on lab second")
	// Each rank sends at least its 1 MiB, in packets of at most 4 KiB.
	sent := rig.SentPackets(t, rig.Device()) - before
	t.Logf("%d packets", sent)
	assert.GreaterOrEqual(t, sent, uint64(2<<20/4096))
}
