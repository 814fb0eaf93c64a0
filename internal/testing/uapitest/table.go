package uapitest

import "github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"

// UverbsHeaders declare the core's and every driver's part of uverbs.
var UverbsHeaders = []string{
	"rdma/ib_user_verbs.h", "rdma/*ioctl_cmds.h", "rdma/*ioctl_verbs.h", "rdma/*-abi.h", "rdma/rdma_user_rxe.h",
}

// TableFacts returns every id and layout that a table names.
func TableFacts(table *abi.Table) Facts {
	facts := make(Facts)
	for _, verb := range table.Verbs() {
		facts[verb.Name] = uint64(verb.Method)
		if verb.Command != nil {
			facts[verb.Name] = uint64(verb.Command.Number & abi.CommandMask)
		}
		for _, attr := range verb.Attrs {
			facts[attr.Name] = uint64(attr.ID)
			if attr.Layout != nil {
				facts.Struct(attr.Layout)
			}
		}
	}
	return facts
}

// Struct adds a struct's size and members.
func (f Facts) Struct(s *abi.Struct) {
	f[SizeOf(s.Name)] = uint64(s.Size)
	for _, field := range s.Fields {
		if field.Name != "" {
			f.Member(s.Name, field.Name, field.Offset, field.Size)
		}
	}
}
