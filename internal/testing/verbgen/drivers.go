package verbgen

import "github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"

// fillForDriver does what a driver's provider does beyond filling in constants.
func (c *Client) fillForDriver(r *Request) {
	if r.Verb.Name == "MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT" {
		// One type of event.
		r.Arg(abi.DriverNamespace + 2).Resize(2)
	}
	if r.Verb.Name == "MLX5_IB_METHOD_DEVX_OBJ_CREATE" {
		// One reserved number of a queue pair, which needs no other object.
		r.Arg(abi.DriverNamespace + 1).Data = append([]byte{0x0a, 0, 0, 0, 0, 0, 0, 0x2c}, make([]byte, 24)...)
	}
	if c.DriverID != abi.DriverIRDMA || r.Arg(abi.AttrDriverIn) == nil {
		return
	}
	// These are values of enum irdma_memreg_type.
	kind := map[abi.Op]uint64{abi.OpCreateQP: 1, abi.OpCreateCQ: 2, abi.OpResizeCQ: 2, abi.OpCreateSRQ: 3}[r.Verb.Op]
	if kind == 0 {
		return
	}
	// Each queue needs a registered ring, which its struct's first member names by iova.
	c.rings++
	iova := c.Buffer + c.rings<<20
	ring := c.Request("REG_MR", InvokeWrite).SetParam(abi.ParamIOVA, iova).Set("reg_type", kind)
	// If this fails, so does the request.
	_, _ = c.Do(ring.Set("cq_pages", 1).Set("rq_pages", 4).Set("sq_pages", 4))
	abi.ByteOrder.PutUint64(r.Arg(abi.AttrDriverIn).Data, iova)
}
