package interpreter

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cubby/internal/agent/interpreter/jupyter"
)

var (
	//go:embed startup/ipython.py
	ipythonStartup string
	//go:embed startup/deno.js
	denoStartup string
	//go:embed startup/deno_output.js
	denoOutput string
)

// dialect is what Cubby knows of a language and its kernel beyond Jupyter's
// protocol. Any part may be missing.
type dialect struct {
	// command returns what to run in place of the spec's command.
	command     func(argv []string) []string
	unixSockets bool
	// interruptByMessage overrides a spec that leaves it to a signal.
	interruptByMessage bool
	// mayBeLeftBusy is for a kernel that only drives another program, which may
	// still be busy with a cell that ended without a reply.
	mayBeLeftBusy bool
	// pipeOutput returns code that sends all output to a named pipe, for a kernel
	// whose broadcasts cannot be relied on. It runs before startup.
	pipeOutput func(path string) string
	// startup runs once in a new kernel, and warmUp before a sandbox is handed out.
	startup, warmUp string
	// reseed gives the language's random generators a new state.
	reseed string
	// setEnv and unsetEnv return a statement.
	setEnv   func(name, value string) string
	unsetEnv func(name string) string
	// names matches the variables that can be set, if not all can.
	names *regexp.Regexp
	// wrap returns what to send for a cell's code.
	wrap func(code string) string
	// printLast returns code that prints a mark behind all earlier output, for
	// a kernel that can call itself idle before that output has arrived.
	printLast func(mark string) string
	// diagnose returns code that throws the cause, for a cell that failed without naming one.
	diagnose func(code string) string
}

func dialectOf(spec jupyter.Spec) dialect {
	runs := func(names ...string) bool {
		return slices.ContainsFunc(spec.Argv, func(arg string) bool { return slices.Contains(names, arg[strings.LastIndex(arg, "/")+1:]) })
	}
	switch spec.Language {
	case "python":
		if runs("ipykernel_launcher", "ipykernel") {
			return ipython()
		}
		return python()
	case "javascript", "typescript":
		if runs("deno") {
			return deno()
		}
		return javascript()
	case "bash":
		return bash()
	case "r":
		return dialect{
			reseed:   "set.seed(NULL)",
			setEnv:   statement2("do.call(Sys.setenv, stats::setNames(list(%[2]s), %[1]s))", literal),
			unsetEnv: statement("Sys.unsetenv(%s)", literal),
		}
	}
	return dialect{}
}

func python() dialect {
	return dialect{
		reseed:   `__import__("random").seed()`,
		setEnv:   statement2(`__import__("os").environ[%s] = %s`, literal),
		unsetEnv: statement(`__import__("os").environ.pop(%s, None)`, literal),
	}
}

func ipython() dialect {
	// The start-up code is a module of its own, so the user's names stay the user's.
	const module = `__import__("_cubby")`
	return dialect{
		command:     ipythonCommand,
		unixSockets: true,
		startup: fmt.Sprintf(`exec(compile(%s, "<cubby>", "exec"), vars(__import__("sys").modules.setdefault("_cubby", __import__("types").ModuleType("_cubby"))))`,
			literal(ipythonStartup)),
		warmUp:   module + ".warm_up()",
		reseed:   module + ".reseed()",
		setEnv:   statement2(module+".set_variable(%s, %s)", literal),
		unsetEnv: statement(module+".set_variable(%s, None)", literal),
	}
}

// withoutDebugger launches ipykernel as if debugpy were missing, which would hold 14 MB in every sandbox.
const withoutDebugger = `import runpy, sys; sys.modules["debugpy"] = None; runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)`

func ipythonCommand(argv []string) []string {
	if at := slices.Index(argv, "ipykernel_launcher"); at > 0 && argv[at-1] == "-m" {
		argv[at-1], argv[at] = "-c", withoutDebugger
	}
	return append(argv,
		"--HistoryManager.enabled=False",        // It would write to a database for each cell.
		"--InteractiveShell.display_page=True",  // Help would go to a pager.
		"--IPKernelApp.capture_fd_output=False", // The start-up code does it.
	)
}

func javascript() dialect {
	return dialect{setEnv: statement2("globalThis.process.env[%s] = %s;", literal), unsetEnv: statement("delete globalThis.process.env[%s];", literal)}
}

func deno() dialect {
	d := javascript()
	// SIGINT would end it.
	d.startup, d.interruptByMessage = denoStartup, true
	d.pipeOutput = func(path string) string { return fmt.Sprintf("{ const pipePath = %s\n%s};", literal(path), denoOutput) }
	d.printLast = statement("globalThis.Deno[globalThis.Deno.internal].cubbyPrint(%s)", literal)
	// Deno's kernel does not say what is wrong with code that it cannot parse. This does, and runs none of it.
	d.diagnose = statement(`(await import("node:module")).stripTypeScriptTypes(%s, {mode: "transform"})`, literal)
	return d
}

func bash() dialect {
	return dialect{
		mayBeLeftBusy: true,
		reseed:        "RANDOM=$SRANDOM",
		names:         regexp.MustCompile(`^[A-Za-z_]\w*$`),
		setEnv:        statement2("export %s=%s", bashLiteral),
		unsetEnv:      statement("unset -- %s", bashLiteral),
		// The kernel types a cell into a terminal, line by line. There a tab would complete,
		// a "!" would search the history, and a program would read the next line as its input.
		wrap: func(code string) string {
			// Other languages take CRLF for a line's end by themselves.
			return "eval " + bashLiteral(strings.ReplaceAll(code, "\r\n", "\n")) + " </dev/null"
		},
	}
}

func statement(format string, quote func(string) string) func(string) string {
	return func(text string) string { return fmt.Sprintf(format, quote(text)) }
}

func statement2(format string, quote func(string) string) func(string, string) string {
	return func(first, second string) string { return fmt.Sprintf(format, quote(first), quote(second)) }
}

// literal quotes text for Python, JavaScript and R, which all read a JSON string as Go writes it.
func literal(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// bashLiteral quotes text in printable ASCII, on one line.
func bashLiteral(text string) string {
	quoted := []byte("$'")
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\!`, b) >= 0 {
			quoted = fmt.Appendf(quoted, `\x%02x`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + "'"
}

func (d dialect) canName(variable string) bool {
	return d.names == nil || d.names.MatchString(variable)
}

// adjustment returns the code that takes a kernel from one set of variables to another.
func (d dialect) adjustment(from, to map[string]string) string {
	if d.setEnv == nil || maps.Equal(from, to) {
		return ""
	}
	var lines []string
	// A new id means a new sandbox, which must not repeat the random numbers of its origin.
	if from[sandboxIDVariable] != to[sandboxIDVariable] && d.reseed != "" {
		lines = append(lines, d.reseed)
	}
	for name := range from {
		if _, kept := to[name]; !kept && d.canName(name) {
			lines = append(lines, d.unsetEnv(name))
		}
	}
	for name, value := range to {
		if old, known := from[name]; (!known || old != value) && d.canName(name) {
			lines = append(lines, d.setEnv(name, value))
		}
	}
	return strings.Join(lines, "\n")
}
