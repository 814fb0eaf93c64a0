package engineconfig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// tomlFile is a File that holds valid TOML.
type tomlFile struct {
	*File
	values     map[string]any
	statements []statement
}

// statement is a table's header or an assignment.
type statement struct {
	// path is the whole key. Its first depth parts come from the header.
	path  []string
	depth int
	// value is empty for a header, and stands within its line.
	value span
	// start is within its first line.
	start int
}

func (s statement) isHeader() bool { return s.depth == len(s.path) }

func readTOML(path string) (*tomlFile, error) {
	file, err := readFile(path)
	if err != nil {
		return nil, err
	}
	f := &tomlFile{File: file}
	return f, f.parse()
}

func (f *tomlFile) parse() error {
	f.values, f.statements = map[string]any{}, nil
	var syntax *toml.DecodeError
	if err := toml.Unmarshal([]byte(f.text), &f.values); errors.As(err, &syntax) {
		line, _ := syntax.Position()
		return f.syntaxError(line, "TOML", strings.TrimPrefix(err.Error(), "toml: "))
	} else if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	var parser unstable.Parser
	var table []string
	for parser.Reset([]byte(f.text)); parser.NextExpression(); {
		node := parser.Expression()
		var key []string
		keyStart, keyEnd := 0, 0
		for parts := node.Key(); parts.Next(); {
			part := parts.Node()
			if key == nil {
				keyStart = int(part.Raw.Offset)
			}
			key, keyEnd = append(key, string(part.Data)), int(part.Raw.Offset+part.Raw.Length)
		}
		if node.Kind != unstable.KeyValue {
			table = key
			f.statements = append(f.statements, statement{table, len(table), span{keyEnd, keyEnd}, keyStart})
			continue
		}
		start := len(f.text) - len(strings.TrimLeft(f.text[keyEnd:], " \t="))
		f.statements = append(f.statements, statement{slices.Concat(table, key), len(table), span{start, int(node.Raw.Offset + node.Raw.Length)}, keyStart})
	}
	return parser.Error()
}

// get returns the value at path, or nil.
func (f *tomlFile) get(path ...string) any {
	var value any = f.values
	for _, name := range path {
		table, _ := value.(map[string]any)
		value = table[name]
	}
	return value
}

// line returns the line of the statement that comes nearest to defining path.
func (f *tomlFile) line(path ...string) int {
	for ; len(path) > 0; path = path[:len(path)-1] {
		for _, s := range f.statements {
			if hasPrefix(s.path, path) {
				return lineAt(f.text, s.value.start)
			}
		}
	}
	return 1
}

func hasPrefix(path, prefix []string) bool {
	return len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix)
}

// set gives the key at path a value that literal can write. It then parses the
// file again, so that an edit which TOML forbids is never written.
func (f *tomlFile) set(path []string, value any) error {
	if literal(f.get(path...)) == literal(value) {
		return nil
	}
	line := f.line(path...)
	f.place(path, literal(value))
	got := func() string { return fmt.Sprint(f.get(path...)) }
	if f.parse() != nil || got() != fmt.Sprint(value) {
		return f.errorf(line, "cannot set %s here; write this table under a [header] of its own, not inline or as a list", dotted(path))
	}
	return nil
}

func (f *tomlFile) place(path []string, value string) {
	table := path[:len(path)-1]
	var sibling *statement
	for i, s := range f.statements {
		if !s.isHeader() && slices.Equal(s.path, path) {
			f.splice(s.value.start, s.value.end, value)
			return
		}
		if s.depth <= len(table) && hasPrefix(s.path, table) {
			sibling = &f.statements[i]
		}
	}
	if sibling != nil {
		indent := indentAt(f.text, sibling.value.start)
		if sibling.isHeader() {
			indent += "  "
		}
		end := sibling.value.end + strings.IndexByte(f.text[sibling.value.end:]+"\n", '\n')
		f.splice(end, end, "\n"+indent+dotted(path[sibling.depth:])+" = "+value)
		return
	}
	assignment := dotted(path[len(table):]) + " = " + value + "\n"
	if len(table) == 0 && len(f.statements) > 0 {
		f.splice(0, 0, assignment+"\n") // it must come before any header
		return
	}
	for f.text != "" && !strings.HasSuffix(f.text, "\n\n") {
		f.text += "\n"
	}
	if len(table) > 0 {
		f.text += "[" + dotted(table) + "]\n  "
	}
	f.text += assignment
}

// remove deletes the lines that define path, with the blank line before a header.
func (f *tomlFile) remove(path []string) error {
	line := f.line(path...)
	for _, s := range slices.Backward(f.statements) {
		if !hasPrefix(s.path, path) {
			continue
		}
		start := strings.LastIndexByte(f.text[:s.start], '\n') + 1
		if s.isHeader() && strings.HasSuffix(f.text[:start], "\n\n") {
			start--
		}
		_, rest, _ := strings.Cut(f.text[s.value.end:], "\n")
		f.text = f.text[:start] + rest
	}
	if f.parse() != nil || f.get(path...) != nil {
		return f.errorf(line, "cannot remove %s from an inline table; take it out by hand", dotted(path))
	}
	return nil
}

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func dotted(path []string) string {
	parts := slices.Clone(path)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = literal(part)
		}
	}
	return strings.Join(parts, ".")
}
