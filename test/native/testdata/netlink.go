package probe

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/nldev"
)

// ask describes one ConnectX. Its node is /dev/loop-control, which any host can open and gVisor lacks.
func ask(cmd nldev.Command, _ int, _ nldev.Builder) ([]nldev.Attrs, error) {
	const shared, channelAdapter, mlx5 = 1, 1, 1
	return []nldev.Attrs{nldev.Parse(map[nldev.Command]nldev.Builder{
		nldev.CmdSysGet:  nldev.Builder{}.U8(nldev.AttrNetnsMode, shared),
		nldev.CmdGet:     nldev.Builder{}.Text(nldev.AttrDevName, "sim0").U8(nldev.AttrNodeType, channelAdapter).Text(nldev.AttrProtocol, "ib"),
		nldev.CmdPortGet: nldev.Builder{}.U32(nldev.AttrPortIndex, 1),
		nldev.CmdGetChardev: nldev.Builder{}.Text(nldev.AttrChardevName, "uverbs0").U64(nldev.AttrChardev, unix.Mkdev(10, 237)).
			U64(nldev.AttrChardevABI, 1).U32(nldev.AttrUverbsDriverID, mlx5),
	}[cmd])}, nil
}
