package sysfs

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
)

// node is a file, a symbolic link or a directory. It is immutable once its tree
// is built.
type node struct {
	// read generates the contents of a file.
	read func() (string, error)

	// replaces says that it hides gVisor's entry of the same name.
	replaces bool

	// target is the target of a link.
	target string

	// children are the entries of a directory.
	children map[string]*node

	// A directory also has tableLen entries named 0, 1 and so on, which
	// tableEntry makes on demand: a port's GID table has up to a thousand.
	tableLen   int
	tableEntry func(name string) *node
}

func text(contents string) *node {
	return &node{read: func() (string, error) { return contents, nil }}
}

func (n *node) fileType() linux.FileMode {
	switch {
	case n.read != nil:
		return linux.ModeRegular
	case n.target != "":
		return linux.ModeSymlink
	}
	return linux.ModeDirectory
}

// child returns the entry called name, or nil.
func (n *node) child(name string) *node {
	if i, err := strconv.Atoi(name); err == nil && 0 <= i && i < n.tableLen && strconv.Itoa(i) == name {
		return n.tableEntry(name)
	}
	return n.children[name]
}

// names returns the names of a directory's entries, in a stable order.
func (n *node) names() []string {
	names := slices.Sorted(maps.Keys(n.children))
	for i := range n.tableLen {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// find returns the node at path, or nil. It follows no link.
func (n *node) find(path string) *node {
	for name := range strings.SplitSeq(path, "/") {
		if n != nil && name != "" {
			n = n.child(name)
		}
	}
	return n
}

// add puts leaf at path, and makes the directories above it.
func (n *node) add(path string, leaf *node) {
	if n.children == nil {
		n.children = make(map[string]*node)
	}
	name, rest, nested := strings.Cut(path, "/")
	if !nested {
		n.children[name] = leaf
		return
	}
	if n.children[name] == nil {
		n.children[name] = &node{}
	}
	n.children[name].add(rest, leaf)
}

// link adds a link at path to target. Both are relative to n.
func (n *node) link(path, target string) {
	n.add(path, &node{target: strings.Repeat("../", strings.Count(path, "/")) + target})
}
