package engineconfig

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// jsonFile is a File that holds a valid JSON object.
type jsonFile struct{ *File }

// span is where a value stands in the text.
type span struct{ start, end int }

type member struct {
	name string
	span
}

func readJSON(path string) (jsonFile, error) {
	f, err := readFile(path)
	if err != nil {
		return jsonFile{}, err
	}
	if strings.TrimSpace(f.text) == "" {
		f.text = "{}\n"
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal([]byte(f.text), new(json.RawMessage)); errors.As(err, &syntax) {
		return jsonFile{}, f.syntaxError(lineAt(f.text, max(int(syntax.Offset)-1, 0)), "JSON", err.Error())
	} else if err != nil {
		return jsonFile{}, err
	}
	return jsonFile{f}, nil
}

func (f jsonFile) root() span {
	const space = " \t\r\n"
	return span{len(f.text) - len(strings.TrimLeft(f.text, space)), len(strings.TrimRight(f.text, space))}
}

func (f jsonFile) members(object span) ([]member, error) {
	decoder := json.NewDecoder(strings.NewReader(f.text[object.start:object.end]))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil, f.errorf(lineAt(f.text, object.start), "expected an object in braces")
	}
	var members []member
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		end := object.start + int(decoder.InputOffset())
		members = append(members, member{name.(string), span{end - len(value), end}})
	}
	return members, nil
}

// find follows path as far as it exists, and returns the rest of it. A null
// counts as the end.
func (f jsonFile) find(path []string) (at span, rest []string, err error) {
	for at = f.root(); len(path) > 0 && f.text[at.start:at.end] != "null"; path = path[1:] {
		members, err := f.members(at)
		if err != nil {
			return span{}, nil, err
		}
		var next span
		for _, m := range members {
			if m.name == path[0] && next.end != 0 {
				return span{}, nil, f.errorf(lineAt(f.text, m.start), "%q appears twice; merge the two", m.name)
			} else if m.name == path[0] {
				next = m.span
			}
		}
		if next.end == 0 {
			break
		}
		at = next
	}
	return at, path, nil
}

// get leaves into alone if there is nothing at path. kind describes into.
func (f jsonFile) get(path []string, into any, kind string) error {
	at, rest, err := f.find(path)
	if err != nil || len(rest) > 0 {
		return err
	}
	if json.Unmarshal([]byte(f.text[at.start:at.end]), into) != nil {
		return f.errorf(lineAt(f.text, at.start), "%s must be %s", path[len(path)-1], kind)
	}
	return nil
}

// set makes the objects on the way to path, and leaves an equal value as it is.
func (f jsonFile) set(path []string, value any) error {
	at, rest, err := f.find(path)
	if err != nil {
		return err
	}
	old, indent, step := f.text[at.start:at.end], indentAt(f.text, at.start), f.indentStep()
	if len(rest) == 0 {
		current := reflect.New(reflect.TypeOf(value))
		if json.Unmarshal([]byte(old), current.Interface()) != nil || !reflect.DeepEqual(current.Elem().Interface(), value) {
			f.splice(at.start, at.end, literal(value))
		}
		return nil
	}
	var members []member
	if old != "null" {
		if members, err = f.members(at); err != nil {
			return err
		}
	}
	if len(members) == 0 {
		f.splice(at.start, at.end, jsonObject(rest, value, indent, step))
		return nil
	}
	last := members[len(members)-1]
	if indentAt(f.text, last.end) == indent {
		indent += step
	} else {
		indent = indentAt(f.text, last.end)
	}
	f.splice(last.end, last.end, ",\n"+jsonMember(rest, value, indent, step))
	return nil
}

// remove deletes the member at path, and the objects that this leaves empty.
func (f jsonFile) remove(path []string) error {
	if _, rest, err := f.find(path); err != nil || len(rest) > 0 {
		return err
	}
	parent, _, _ := f.find(path[:len(path)-1])
	members, _ := f.members(parent)
	switch i := slices.IndexFunc(members, func(m member) bool { return m.name == path[len(path)-1] }); {
	case i > 0:
		f.splice(members[i-1].end, members[i].end, "")
	case len(members) > 1:
		f.splice(parent.start+1, members[0].end+strings.IndexByte(f.text[members[0].end:], ',')+1, "")
	case len(path) > 1:
		return f.remove(path[:len(path)-1])
	default:
		f.splice(parent.start, parent.end, "{}")
	}
	return nil
}

// indentStep returns the file's own unit of indentation.
func (f jsonFile) indentStep() string {
	for line := range strings.Lines(f.text) {
		if indent := indentAt(line, 0); indent != "" && strings.TrimSpace(line) != "" {
			return indent
		}
	}
	return "  "
}

func jsonObject(path []string, value any, indent, step string) string {
	if len(path) == 0 {
		return literal(value)
	}
	return "{\n" + jsonMember(path, value, indent+step, step) + "\n" + indent + "}"
}

func jsonMember(path []string, value any, indent, step string) string {
	return indent + literal(path[0]) + ": " + jsonObject(path[1:], value, indent, step)
}

// literal writes a string, an integer or a list of strings, which read the
// same in JSON and in TOML.
func literal(value any) string {
	if list, ok := value.([]string); ok {
		items := make([]string, len(list))
		for i, item := range list {
			items[i] = literal(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	text, _ := json.Marshal(value)
	return string(text)
}
