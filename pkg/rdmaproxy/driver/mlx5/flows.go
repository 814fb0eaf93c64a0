package mlx5

import (
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// matchSize is that of the fields on which a flow can match.
const matchSize = 512

// flowMethods steer received packets to the caller's own queue pair, as ibv_create_flow does.
func flowMethods() []abi.Verb {
	const onlyReceive = "mlx5dv's flows may only steer received packets to a queue pair"
	// Zero is the table of received packets, and the variant of a flow with a priority.
	zero := u64.Within(0, unix.EOPNOTSUPP)
	steering := func(object abi.Object, id uint16, name string) abi.Verb {
		return refusedMethod(object, id, name, onlyReceive)
	}
	return []abi.Verb{
		method(objectFlowMatcher, methodAlloc, "FLOW_MATCHER_CREATE", "FLOW_MATCHER_",
			abi.HandleRef(ns, "CREATE_HANDLE", abi.NewHandle, objectFlowMatcher), abi.InBytes(ns+1, "MATCH_MASK", 1, matchSize),
			abi.Attr{ID: ns + 2, Name: "FLOW_TYPE", Form: abi.Enum, Variants: 1, Min: 2, Max: 2, Required: true},
			abi.In(ns+3, "MATCH_CRITERIA", abi.U8("")), abi.In(ns+4, "FLOW_FLAGS", zero).Optional(), abi.In(ns+5, "FT_TYPE", zero).Optional()),
		destructor(objectFlowMatcher, "FLOW_MATCHER_DESTROY"),
		method(abi.ObjectFlow, ns, "CREATE_FLOW", "CREATE_FLOW_", created(abi.ObjectFlow), abi.InBytes(ns+1, "MATCH_VALUE", 1, matchSize),
			used(ns+2, "DEST_QP", abi.ObjectQP), abi.Refused(ns+3, "DEST_DEVX", onlyReceive), used(ns+4, "MATCHER", objectFlowMatcher),
			abi.Refused(ns+5, "ARR_FLOW_ACTIONS", onlyReceive), abi.In(ns+6, "TAG", u32).Optional(),
			abi.Refused(ns+7, "ARR_COUNTERS_DEVX", onlyReceive), abi.Refused(ns+9, "FLAGS", onlyReceive)),
		steering(objectSteeringAnchor, methodAlloc, "STEERING_ANCHOR_CREATE"),
		steering(abi.ObjectFlowAction, ns, "FLOW_ACTION_CREATE_MODIFY_HEADER"),
		steering(abi.ObjectFlowAction, ns+1, "FLOW_ACTION_CREATE_PACKET_REFORMAT"),
	}
}

func prepareFlow(c driver.Call) error {
	in := c.Input(abi.AttrDriverIn)
	if flowElements.Get(in) == 0 {
		return nil
	}
	addr, err := c.CopyIn(flowCounters.Get(in), int(flowCounterCount.Get(in)*flowCounterSize))
	flowCounters.Put(c.Host(abi.AttrDriverIn), addr)
	return err
}
