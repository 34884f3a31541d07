import json
import time

import pytest
from e2b import TimeoutException

MISSES_A_CTRL_C = """python3 -uc "import signal, time
signal.signal(2, lambda *_: signal.signal(2, signal.SIG_DFL)); print('go'); time.sleep(1000)"
"""


@pytest.mark.parametrize("language", ["javascript", "TS"])
def test_import_await_and_state(run, language):
    code = "import { join } from 'path'; const joined = await Promise.resolve(join('a', 'b'))"
    run(code, language=language)
    execution = run("console.log('out'); console.error('err'); joined", language=language)
    assert execution.text == "a/b"
    assert (execution.logs.stdout, execution.logs.stderr) == (["out\n"], ["err\n"])


def test_types(run):
    code = "interface P { x: number }; const p: P = { x: 2 }; p.x * 2"
    assert run(code, language="typescript").text == "4"


def test_packages_from_node_modules(sandbox, run):
    sandbox.files.write("package.json", '{"dependencies": {"mine": "1.0.0"}}')
    sandbox.files.write("node_modules/mine/package.json", '{"name": "mine", "version": "1.0.0"}')
    sandbox.files.write("node_modules/mine/index.js", "exports.n = 7")
    context = sandbox.create_code_context(language="js")
    assert run("import mine from 'mine'; mine.n + require('mine').n", context=context).text == "14"
    sandbox.remove_code_context(context)


def test_node_streams_and_require_work_in_a_first_cell(sandbox, printed):
    context = sandbox.create_code_context(language="js")
    code = """
import { stdout } from 'node:process'
stdout.write('6869', 'hex'); stdout.write(require('path').sep); stdout.write('\\n')"""
    assert printed(code, context=context) == "hi/\n"
    assert printed("const require = 5; console.log(require)", context=context) == "5\n"
    sandbox.remove_code_context(context)


def test_javascript_output_stays_with_its_cell(run):
    for cell in range(20):
        execution = run(f"for (let i = 0; i < 50; i++) console.log(i); {cell}", language="js")
        assert execution.logs.stdout == [f"{i}\n" for i in range(50)]
        assert execution.text == str(cell)
    execution = run("console.log('x'.repeat(20_000_000)); 1", language="js")
    assert (len("".join(execution.logs.stdout)), execution.text) == (20_000_001, "1")


def test_javascript_output_survives_a_slow_reader(sandbox, printed):
    # The pauses aim the cell's end at a moment when the display is half sent.
    code = """
const big = 'x'.repeat(20_000_000)
console.log('go')
process.stdout.write(big)
console.error('between')
await Deno.jupyter.display(Deno.jupyter.html`${big}`)
await new Promise((resolve) => setTimeout(resolve, 2000))
throw Error('end')"""
    execution = sandbox.run_code(
        code, language="js", on_stdout=lambda out: out.line == "go\n" and time.sleep(4)
    )
    texts = execution.logs.stdout[1:] + [result.html for result in execution.results]
    assert [text.count("x") for text in texts] == [20_000_000] * 2
    assert (execution.logs.stderr, execution.error.value) == (["between\n"], "end")
    assert printed("console.log(big.length)", language="js") == "20000000\n"


def test_every_way_to_print_in_javascript_keeps_its_order(printed):
    code = """
import nodeConsole, { log } from 'node:console'
console.group('a'); console.info('b'); console.groupEnd()
nodeConsole.log('c'); log('d')
process.stdout.write('e\\n'); Deno.stdout.writeSync(new TextEncoder().encode('ж\\n'))"""
    assert printed(code, language="js") == "a\n  b\nc\nd\ne\nж\n"


@pytest.mark.parametrize(
    ("code", "name", "value"),
    [("throw new TypeError('no')", "TypeError", "no"), ("let = = 3", "SyntaxError", "let = = 3")],
)
def test_javascript_errors(sandbox, code, name, value):
    error = sandbox.run_code(code, language="js").error
    assert error.name == name
    assert value in error.value


def test_an_uncaught_error_leaves_timers_running(run):
    code = "await new Promise((r) => setTimeout(() => { setTimeout(r); throw Error('late') }))"
    assert "late" in "".join(run(code, language="js").logs.stderr)


def test_bash_is_read_as_a_script(printed):
    script = "greeting='hi!x'\ncat\ncat <<END\na\tb $greeting ж\nEND\n# the end"
    assert printed(script, language="bash") == "a\tb hi!x ж\n"
    assert (
        printed(f"long={'x' * 20000}; echo $greeting ${{#long}}", language="bash") == "hi!x 20000\n"
    )


def test_long_bash_output_arrives_unchanged(printed):
    assert printed("seq 50000", language="bash") == "".join(f"{i}\n" for i in range(1, 50001))
    assert printed(r"printf 'a\r\nb\r\nc\rd\n'", language="bash") == "a\r\nb\r\nc\rd\n"


def test_bash_displays_images_and_html(run):
    results = run("echo '<b>a</b>' | displayHTML", language="bash").results
    assert [result.html for result in results] == ["<b>a</b>\n"]
    run("import PIL.Image; PIL.Image.new('RGB', (1, 1)).save('/tmp/dot.png')")
    assert run("display </tmp/dot.png", language="bash").results[0].png.startswith("iVBOR")


def test_the_bash_kernel_serves_other_jupyter_clients(printed):
    code = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name='bash')
client.execute_interactive('echo hi', timeout=60)
process = manager.provisioner.process
client.stop_channels(); manager.shutdown_kernel(); print(process.wait())"""
    assert printed(code) == "hi\n0\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "x=1\nprint(x)"), ("js", "var x=1\nconsole.log(x)"), ("bash", "x=1\necho $x")],
)
def test_code_as_people_save_it(printed, language, code):
    assert printed("\ufeff" + f"{code}\n\n".replace("\n", "\r\n"), language=language) == "1\n"


@pytest.mark.parametrize(
    ("code", "status"),
    [("(exit 3)", "3"), ("echo 'open", "2"), ("exit 4", "4"), ("set -e; false; true", "1")],
)
def test_bash_errors(sandbox, printed, code, status):
    assert sandbox.run_code(code, language="bash").error.value == status
    assert printed("echo $FOO", language="bash") == "bar\n"


@pytest.mark.parametrize(
    ("language", "endless", "show"),
    [
        ("js", "var kept = 5; console.log('go'); while (true) {}", "console.log(kept)"),
        ("js", "var kept = 5; while (true) console.log('x'.repeat(1e6))", "console.log(kept)"),
        ("bash", "kept=5; echo go; while true; do sleep 1; done", "echo $kept"),
        ("bash", "kept=5; yes", "echo $kept"),
        ("bash", f"kept=5; {MISSES_A_CTRL_C}", "echo $kept"),
    ],
)
def test_an_interrupt_keeps_state(abandon, printed, language, endless, show):
    abandon(endless, language=language)
    assert printed(show, language=language) == "5\n"


def test_an_interrupt_as_a_bash_cell_ends_leaves_the_next_one_its_own_output(abandon, printed):
    for count in range(30):
        abandon(f"echo go; sleep 0.00{count % 10}", language="bash")
        assert printed(f"echo {count}", language="bash") == f"{count}\n"


@pytest.mark.parametrize("stock_kernel", [False, True])
def test_a_shell_that_ignores_its_interrupts_is_replaced(create, run, abandon, stock_kernel):
    sandbox = create()
    if stock_kernel:
        argv = ["python3", "-m", "bash_kernel", "-f", "{connection_file}"]
        spec = json.dumps({"language": "bash", "argv": argv})
        sandbox.files.write(".local/share/jupyter/kernels/bash/kernel.json", spec)
    abandon("trap '' INT; echo go; sleep 1000", on=sandbox, language="bash")
    logs = run("echo next", on=sandbox, language="bash").logs
    assert logs.stdout == ["next\n"]
    assert "lost its state" in logs.stderr[0]


def test_an_interrupt_keeps_a_shell_whose_output_is_redirected(create, printed):
    sandbox = create()
    printed("kept=5; exec 3>&1 >log", on=sandbox, language="bash")
    with pytest.raises(TimeoutException):
        sandbox.run_code("sleep 1000", language="bash", timeout=1)
    # Bash itself prints a newline at an interrupt.
    assert printed("exec >&3; cat log; echo $kept", on=sandbox, language="bash").strip() == "5"
