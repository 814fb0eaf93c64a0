package netlink

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/sentry/devices/uverbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/topology"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

const deviceIndex = 7

// infiniBandView has one device, with a dynamic major, on a simulated sysfs.
func infiniBandView(t testing.TB) *topology.View {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "ports/1"), 0o755))
	for name, text := range map[string]string{
		"state": "4: ACTIVE", "phys_state": "5: LinkUp", "cap_mask": "0xa751e848", "lid": "0x1a", "sm_lid": "0x1", "lid_mask_count": "2",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "ports/1", name), []byte(text+"\n"), 0o644))
	}
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	view, err := topology.NewView(&topology.Description{
		Version: topology.Version,
		CM:      &topology.CharDev{Name: "rdma_cm", Major: 10, Minor: 121, ABI: 4},
		Devices: []topology.Device{{
			Name: "mlx5_3", Index: deviceIndex, DriverID: 1, NodeGUID: 0x1122,
			Uverbs: topology.CharDev{Name: "uverbs300", Major: 511, Minor: 268, ABI: 1},
			// The second port's attributes are missing, as after a removal.
			Ports: []topology.Port{{Number: 1, LinkLayer: "InfiniBand", SubnetPrefix: 0xfe80 << 48}, {Number: 2}},
		}},
	}, []int{fd})
	require.NoError(t, err)
	t.Cleanup(view.Close)
	return view
}

func callerOf(view *topology.View) caller {
	return caller{view, func(*topology.Device) []uverbs.Context {
		return []uverbs.Context{{PID: 7, Resources: []verbs.Resource{{Kind: abi.ObjectQP, QPN: 9, Port: 1}}}}
	}}
}

func device(index uint32) nldev.Builder { return nldev.Builder{}.U32(nldev.AttrDevIndex, index) }

func chardev(b nldev.Builder, kind string) nldev.Builder { return b.Text(nldev.AttrChardevType, kind) }

func ask(t *testing.T, view *topology.View, command nldev.Command, flags uint16, body nldev.Builder) nldev.Attrs {
	t.Helper()
	r, err := callerOf(view).answer(command.Type(), flags, body)
	require.NoError(t, err)
	require.Len(t, r.bodies, 1)
	return nldev.Parse(r.bodies[0])
}

func TestAnswers(t *testing.T) {
	view := infiniBandView(t)

	dev := ask(t, view, nldev.CmdGet, unix.NLM_F_DUMP, nil)
	assert.Equal(t, "mlx5_3", dev.Text(nldev.AttrDevName))
	assert.EqualValues(t, deviceIndex, dev.U32(nldev.AttrDevIndex))
	assert.EqualValues(t, 2, dev.U32(nldev.AttrPortIndex))
	assert.EqualValues(t, 0x1122, dev.U64(nldev.AttrNodeGUID))

	port := ask(t, view, nldev.CmdPortGet, 0, device(deviceIndex).U32(nldev.AttrPortIndex, 1))
	assert.EqualValues(t, 4, port.U8(nldev.AttrPortState))
	assert.EqualValues(t, 5, port.U8(nldev.AttrPortPhysState))
	assert.EqualValues(t, 0x1a, port.U32(nldev.AttrLID))
	assert.EqualValues(t, 2, port.U8(nldev.AttrLMC))
	assert.EqualValues(t, 0xa751e848, port.U64(nldev.AttrCapFlags))

	uverbs := ask(t, view, nldev.CmdGetChardev, 0, chardev(device(deviceIndex), "uverbs"))
	assert.EqualValues(t, 0x11ff0c, uverbs.U64(nldev.AttrChardev), "huge_encode_dev(511:268)")
	assert.Equal(t, "uverbs300", uverbs.Text(nldev.AttrChardevName))
	assert.EqualValues(t, 1, uverbs.U32(nldev.AttrUverbsDriverID))

	assert.EqualValues(t, 4, ask(t, view, nldev.CmdGetChardev, 0, chardev(nil, "rdma_cm")).U64(nldev.AttrChardevABI))
	assert.EqualValues(t, 1, ask(t, view, nldev.CmdSysGet, 0, nil).U8(nldev.AttrCopyOnFork))
}

func TestSiblingSeesNothing(t *testing.T) {
	r, err := callerOf(noDevices).answer(nldev.CmdGet.Type(), unix.NLM_F_DUMP, nil)
	require.NoError(t, err)
	assert.Empty(t, r.bodies)
	_, err = callerOf(noDevices).answer(nldev.CmdGetChardev.Type(), 0, chardev(nil, "rdma_cm"))
	assert.Equal(t, unix.ENOENT, err)
}

var badRequests = map[string]struct {
	messageType, flags uint16
	body               nldev.Builder
	want               unix.Errno
}{
	"another device":       {nldev.CmdGet.Type(), 0, device(0), unix.EINVAL},
	"no device":            {nldev.CmdGet.Type(), 0, nil, unix.EINVAL},
	"short index":          {nldev.CmdGet.Type(), 0, nldev.Builder{}.U8(nldev.AttrDevIndex, deviceIndex), unix.EINVAL},
	"cut attribute":        {nldev.CmdGet.Type(), 0, device(deviceIndex)[:7], unix.EINVAL},
	"another's ports":      {nldev.CmdPortGet.Type(), unix.NLM_F_DUMP, device(0), unix.EINVAL},
	"no port":              {nldev.CmdPortGet.Type(), 0, device(deviceIndex), unix.EINVAL},
	"port out of range":    {nldev.CmdPortGet.Type(), 0, device(deviceIndex).U32(nldev.AttrPortIndex, 3), unix.EINVAL},
	"port that has gone":   {nldev.CmdPortGet.Type(), unix.NLM_F_DUMP, device(deviceIndex), unix.ENODEV},
	"another's node":       {nldev.CmdGetChardev.Type(), 0, chardev(device(0), "uverbs"), unix.EINVAL},
	"node of a port alone": {nldev.CmdGetChardev.Type(), 0, chardev(nil, "uverbs").U32(nldev.AttrPortIndex, 1), unix.EINVAL},
	"umad":                 {nldev.CmdGetChardev.Type(), 0, chardev(device(deviceIndex), "umad"), unix.ENOENT},
	"dump of settings":     {nldev.CmdSysGet.Type(), unix.NLM_F_DUMP, nil, unix.EINVAL},
	"delete":               {nldev.Command(4).Type(), 0, device(deviceIndex), unix.EPERM},
	"another's objects":    {nldev.CmdQPsGet.Type(), unix.NLM_F_DUMP, device(0), unix.EINVAL},
	"another's counters":   {nldev.CmdStatGet.Type(), 0, device(0).U32(nldev.AttrPortIndex, 1), unix.EINVAL},
	"unknown command":      {nldev.Command(999).Type(), 0, nil, unix.EINVAL},
	"path resolver":        {4 << 10, 0, nil, unix.EINVAL},
}

func TestBadRequests(t *testing.T) {
	view := infiniBandView(t)
	for name, req := range badRequests {
		_, err := callerOf(view).answer(req.messageType, req.flags, req.body)
		assert.ErrorIs(t, err, req.want, name)
	}
}

func message(messageType, flags uint16, body []byte) []byte {
	m := binary.NativeEndian.AppendUint32(nil, uint32(unix.NLMSG_HDRLEN+len(body)))
	m = binary.NativeEndian.AppendUint16(m, messageType)
	m = binary.NativeEndian.AppendUint16(m, flags|unix.NLM_F_REQUEST)
	return append(append(m, make([]byte, 8)...), body...)
}

// FuzzRequest checks that no bytes get more than a well-formed account of the
// container's own device.
func FuzzRequest(f *testing.F) {
	for _, req := range badRequests {
		f.Add(message(req.messageType, req.flags, req.body))
	}
	f.Add(append(message(nldev.CmdGet.Type(), unix.NLM_F_DUMP, nil), message(nldev.CmdSysGet.Type(), 0, nil)...))
	f.Add(message(nldev.CmdPortGet.Type(), 0, device(deviceIndex).U32(nldev.AttrPortIndex, 1)))
	f.Add(message(nldev.CmdGetChardev.Type(), 0, chardev(device(deviceIndex), "uverbs")))
	f.Add(message(nldev.CmdGetChardev.Type(), 0, chardev(nil, "rdma_cm")))
	view := infiniBandView(f)

	f.Fuzz(func(t *testing.T, data []byte) {
		for {
			msg, rest, ok := nlmsg.ParseMessage(data)
			if !ok {
				return
			}
			data = rest
			replies := nlmsg.NewMessageSet(1, 1)
			if callerOf(view).serve(msg, replies) != nil {
				require.Empty(t, replies.Messages)
				require.False(t, replies.Multi)
			}
			for _, reply := range replies.Messages {
				_, command := nldev.SplitType(msg.Header().Type)
				require.Contains(t, []nldev.Command{
					nldev.CmdGet, nldev.CmdPortGet, nldev.CmdSysGet, nldev.CmdGetChardev, nldev.CmdStatGet, nldev.CmdSummaryGet,
					nldev.CmdQPsGet, nldev.CmdCQsGet, nldev.CmdMRsGet, nldev.CmdPDsGet, nldev.CmdContextsGet, nldev.CmdSRQsGet,
				}, command)
				attrs := nldev.Parse(reply.Finalize()[unix.NLMSG_HDRLEN:])
				require.NotEmpty(t, attrs)
				if attrs.Has(nldev.AttrDevIndex) {
					require.EqualValues(t, deviceIndex, attrs.U32(nldev.AttrDevIndex))
				}
			}
		}
	})
}
