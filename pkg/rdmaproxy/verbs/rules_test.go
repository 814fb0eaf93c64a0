package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver/mlx5/firmware"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/reach"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// numberedPorts has 10.0.0.N and the partition N at each index N.
type numberedPorts struct{}

func (numberedPorts) GID(_ string, _, index uint8) (netip.Addr, error) {
	return netip.AddrFrom16([16]byte{10: 0xff, 0xff, 10, 0, 0, index}), nil
}

func (numberedPorts) PKey(_ string, _ uint8, index uint16) (uint16, error) { return index, nil }

// A wish is what a request asks for, by the name of the rule that judges it. Each rule below allows only 4.
type wish map[string]uint8

var ruleTexts = map[string]string{reach.Peers: "10.0.0.4", reach.Sources: "10.0.0.4", reach.PKeys: "4", reach.TrafficClasses: "16", reach.ServiceLevels: "4"}

func (w wish) gid() []byte { return []byte{10: 0xff, 0xff, 10, 0, 0, w[reach.Peers]} }

// A way is how a program sets up a path. It returns nil where the driver has no such way, or the rule has no say in it.
type way func(c *fakeverbs.Client, d *driver.Driver, rule string, w wish) *verbgen.Request

var ways = map[string]way{
	"MODIFY_QP": func(c *fakeverbs.Client, d *driver.Driver, _ string, w wish) *verbgen.Request {
		qp, _ := c.Do(connectable(c, d))
		handle, _ := qp.Created()
		c.Share(abi.ObjectQP, handle)
		r := c.Request("MODIFY_QP", verbgen.InvokeWrite).
			SetParam(abi.ParamAttrMask, abi.QPAttrPath|abi.QPAttrPKeyIndex).SetParam(abi.ParamPKeyIndex, uint64(w[reach.PKeys]))
		path := r.Verb.Locate(abi.ParamPath).Field.In(r.Arg(abi.AttrCoreIn).Data)
		copy(path, w.gid())
		copy(path[24:], []byte{w[reach.Sources], 1, w[reach.TrafficClasses] << 2, w[reach.ServiceLevels], 0, 0, 1, 1})
		return r
	},
	"CREATE_AH": func(c *fakeverbs.Client, _ *driver.Driver, rule string, w wish) *verbgen.Request {
		if rule == reach.PKeys {
			return nil
		}
		r := c.Request("CREATE_AH", verbgen.InvokeWrite)
		path := r.Verb.Locate(abi.ParamPath).Field.In(r.Arg(abi.AttrCoreIn).Data)
		copy(path, w.gid())
		copy(path[20:], []byte{w[reach.Sources], 1, w[reach.TrafficClasses] << 2, 0, 0, 0, w[reach.ServiceLevels]})
		return r
	},
	"EFA's CREATE_QP": func(c *fakeverbs.Client, d *driver.Driver, rule string, w wish) *verbgen.Request {
		if d.ID != abi.DriverEFA || rule != reach.ServiceLevels {
			return nil
		}
		return c.Request("CREATE_QP", verbgen.InvokeWrite).Set("sl", uint64(w[rule]))
	},
	"INIT2RTR_QP": func(c *fakeverbs.Client, d *driver.Driver, _ string, w wish) *verbgen.Request {
		if d.ID != abi.DriverMLX5 {
			return nil
		}
		s := firmware.QPSender
		r := firmwareRequest(c, firmware.Modify, firmware.ContextSize, values{
			firmware.Opcode: firmware.InitToRTR, firmware.Optional: firmware.OptPKeyIndex, s.PKeyIndex: uint64(w[reach.PKeys]),
			s.Source: uint64(w[reach.Sources]), s.DSCP: uint64(w[reach.TrafficClasses]), s.Priority: uint64(w[reach.ServiceLevels]),
		})
		copy(firmware.PeerGID.Bytes(r.Arg(abi.DriverNamespace+1).Data), w.gid())
		return r
	},
}

func TestEveryRuleHoldsOnEveryDriver(t *testing.T) {
	forEachDriver(t, func(t *testing.T, d *driver.Driver) {
		for rule, text := range ruleTexts {
			var rules reach.Rules
			require.NoError(t, rules.Narrow(rule, text))
			w := fakeverbs.New(t, fakeverbs.Config{})
			w.Container = w.Sandbox.NewContainer(account.ContainerConfig{ID: "confined", Rules: rules, Ports: numberedPorts{}})
			c := w.Open(t, d)
			for name, ask := range ways {
				if r := ask(c, d, rule, wish{rule: 5}); r != nil {
					assert.Equal(t, unix.EPERM, try(c, r), "%s under %s", name, rule)
					assert.NoError(t, try(c, ask(c, d, rule, wish{rule: 4})), "%s under %s", name, rule)
				}
			}
			datagrams := try(c, connectable(c, d).SetParam(abi.ParamType, abi.QPTypeUD))
			assert.Equal(t, d.AddressesInRing && rule != reach.PKeys, datagrams != nil, "UD under %s: %v", rule, datagrams)
			assert.Equal(t, unix.EPERM, try(c, connectable(c, d).SetParam(abi.ParamType, abi.QPTypeRawPacket)), rule)
		}
	})
}

// connectable asks for a queue pair that each of the rules allows.
func connectable(c *fakeverbs.Client, d *driver.Driver) *verbgen.Request {
	const reliable = 2
	r := c.Request("CREATE_QP", verbgen.InvokeWrite).SetParam(abi.ParamType, reliable)
	if d.ID == abi.DriverEFA {
		r.Set("sl", 4)
	}
	return r
}
