package dockerfile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"cubby/internal/util/shellquote"
)

func (t *translator) translate(node *parser.Node) error {
	name := strings.ToUpper(node.Value)
	var args []string
	for next := node.Next; next != nil; next = next.Next {
		args = append(args, next.Value)
	}
	translate := map[string]func(*parser.Node, []string) error{
		"FROM": t.from, "ARG": t.arg, "ENV": t.env, "RUN": t.run, "COPY": t.copy, "ADD": t.copy,
		"WORKDIR": t.setting, "USER": t.setting, "SHELL": t.setShell,
		"CMD": t.start, "ENTRYPOINT": t.start, "HEALTHCHECK": t.healthcheck,
		"EXPOSE": t.ignore, "LABEL": t.ignore, "MAINTAINER": t.ignore,
	}[name]
	switch {
	case translate == nil:
		return fmt.Errorf("the instruction %.50q is not supported in a template", node.Value)
	case t.From == "" && name != "FROM" && name != "ARG":
		return fmt.Errorf("%s comes before FROM", name)
	case len(args) == 0 && !node.Attributes["json"]:
		return fmt.Errorf("%s needs an argument", name)
	case len(node.Flags) > 0 && !slices.Contains([]string{"FROM", "COPY", "ADD", "HEALTHCHECK"}, name):
		return unsupportedFlag(node, node.Flags[0])
	}
	return translate(node, args)
}

func unsupportedFlag(node *parser.Node, flag string) error {
	name, _, _ := strings.Cut(flag, "=")
	return fmt.Errorf("%s %.50s is not supported in a template", strings.ToUpper(node.Value), name)
}

func (t *translator) from(node *parser.Node, args []string) (err error) {
	switch {
	case t.From != "":
		return errors.New("a second FROM is not supported: build this file with Docker, " +
			"and give `docker save` of it to `cubby template import`")
	case len(node.Flags) > 0:
		return unsupportedFlag(node, node.Flags[0])
	case len(args) != 1 && (len(args) != 3 || !strings.EqualFold(args[1], "AS")):
		return errors.New("FROM takes an image or a template")
	}
	t.From, err = t.expandNow(args[0])
	if err == nil && (t.From == "" || t.From == "scratch") {
		err = errors.New("FROM needs an image that has bash")
	}
	t.global, t.known = t.known, map[string]string{}
	t.line = 0
	t.add("USER", "root")
	t.add("WORKDIR", "/")
	t.line = node.StartLine
	return err
}

func (t *translator) arg(_ *parser.Node, args []string) error {
	for _, arg := range args {
		name, word, hasDefault := strings.Cut(arg, "=")
		value, given := t.arguments[name]
		if !given && !hasDefault {
			value, given = t.global[name]
		}
		delete(t.unused, name)
		if t.fromEnv[name] || !given && !hasDefault {
			continue
		}
		result := literal(value)
		if !given {
			var err error
			if result, err = t.expand(word, t.From != ""); err != nil {
				return err
			}
		}
		t.set(name, result)
		if t.From != "" {
			t.add("ARG", name, result.forServer)
		}
	}
	return nil
}

func (t *translator) env(_ *parser.Node, args []string) error {
	var pairs []string
	results := map[string]expansion{}
	// The parser returns triples: a name, a value and the separator between them.
	for each := range slices.Chunk(args, 3) {
		name, nameErr := t.expandNow(each[0])
		result, valueErr := t.expand(each[1], true)
		if err := errors.Join(nameErr, valueErr); err != nil {
			return err
		}
		pairs, results[name] = append(pairs, name, result.forServer), result
	}
	for name, result := range results {
		t.set(name, result)
		t.fromEnv[name] = true
	}
	t.add("ENV", pairs...).Keep = true
	return nil
}

func (t *translator) setting(node *parser.Node, args []string) error {
	kind := strings.ToUpper(node.Value)
	if kind == "USER" {
		name, err := t.expandNow(args[0])
		t.add(kind, name)
		return err
	}
	result, err := t.expand(args[0], true)
	t.add(kind, result.forServer)
	return err
}

func (t *translator) ignore(node *parser.Node, _ []string) error {
	t.note(strings.ToUpper(node.Value) + " has no effect on a template")
	return nil
}

func (t *translator) copy(node *parser.Node, args []string) error {
	if len(node.Heredocs) > 0 {
		return errors.New("COPY from a here-document is not supported: use RUN cat > FILE <<EOF")
	}
	if len(args) < 2 {
		return errors.New("COPY needs a source and a destination")
	}
	owner, mode := literal("0:0"), ""
	destination, err := t.expand(args[len(args)-1], true)
	for i := 0; err == nil && i < len(node.Flags); i++ {
		switch name, value, _ := strings.Cut(node.Flags[i], "="); name {
		case "--chown":
			owner, err = t.expand(value, true)
		case "--chmod":
			mode, err = t.expandNow(value)
			if err == nil && (mode == "" || strings.Trim(mode, "01234567") != "") {
				err = errors.New("--chmod needs an octal mode such as 755")
			}
		case "--link": // It changes only how Docker caches.
		default:
			err = unsupportedFlag(node, name)
		}
	}
	sources := args[:len(args)-1]
	for i := 0; err == nil && i < len(sources); i++ {
		sources[i], err = t.expandNow(sources[i])
		if err == nil && strings.EqualFold(node.Value, "ADD") && isMoreThanCopy(sources[i]) {
			err = errors.New("ADD of a URL or an archive is not supported: fetch or unpack it with RUN")
		}
	}
	t.add("COPY", "", destination.forServer, owner.forServer, mode).Sources = sources
	return err
}

func isMoreThanCopy(source string) bool {
	return strings.Contains(source, "://") || strings.HasPrefix(source, "git@") || strings.Contains(source, ".tar.") ||
		slices.Contains([]string{".tar", ".tgz", ".tbz2", ".txz"}, path.Ext(source))
}

// invocation is a command as shell text, and as a list if it was given as one.
type invocation struct {
	text string
	argv []string
}

func (i invocation) words() []string {
	if i.argv == nil && i.text != "" {
		return []string{"/bin/bash", "-c", i.text}
	}
	return i.argv
}

func quote(words []string) string { return shellquote.Join(words, "") }

func (t *translator) invocation(node *parser.Node, args []string) invocation {
	if node.Attributes["json"] {
		return invocation{text: quote(args), argv: args}
	}
	text := strings.Join(args, " ")
	if len(node.Heredocs) == 1 && parser.MustParseHeredoc(text) != nil {
		text = script(node.Heredocs[0])
	} else {
		for _, heredoc := range node.Heredocs {
			text += "\n" + heredoc.Content + heredoc.Name
		}
	}
	if t.shell != nil {
		text = quote(append(slices.Clip(t.shell), text))
	}
	return invocation{text: text}
}

// script is a here-document that is the whole command. It may name its interpreter.
func script(heredoc parser.Heredoc) string {
	text := heredoc.Content
	if heredoc.Chomp {
		text = parser.ChompHeredocContent(text)
	}
	if !strings.HasPrefix(text, "#!") {
		return text
	}
	return `script=$(mktemp) && trap 'rm "$script"' EXIT && printf %s ` + quote([]string{text}) +
		` >"$script" && chmod +x "$script" && "$script"`
}

func (t *translator) run(node *parser.Node, args []string) error {
	t.add("RUN", t.invocation(node, args).text)
	return nil
}

func (t *translator) setShell(node *parser.Node, args []string) error {
	t.shell = args
	if !node.Attributes["json"] || len(args) == 0 {
		return errors.New(`SHELL needs a list such as ["/bin/bash", "-c"]`)
	}
	return nil
}

func (t *translator) start(node *parser.Node, args []string) error {
	if strings.EqualFold(node.Value, "CMD") {
		t.command = t.invocation(node, args)
	} else {
		t.entrypoint = t.invocation(node, args)
	}
	return nil
}

func (t *translator) healthcheck(node *parser.Node, args []string) error {
	switch {
	case len(args) == 1 && strings.EqualFold(args[0], "NONE"):
		t.ReadyCmd = ""
	case len(args) > 1 && strings.EqualFold(args[0], "CMD"):
		t.ReadyCmd = t.invocation(node, args[1:]).text
	default:
		return errors.New("HEALTHCHECK takes NONE, or CMD and a command")
	}
	if len(node.Flags) > 0 {
		t.note("the options of HEALTHCHECK have no effect: its command is repeated until it first succeeds")
	}
	return nil
}
