import { html } from '../../vendor/lit-html.js'
import { Agent, fromBase64, toBase64 } from '../../lib/agent.js'
import { isStatus } from '../../lib/api.js'
import { describe } from '../../lib/format.js'
import { rest } from '../../lib/live.js'
import { openScreen } from '../../lib/screen.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

const SHELL = { cmd: '/bin/bash', args: ['-i', '-l'], envs: { TERM: 'xterm-256color' } }

/** One shell on a screen, which lasts until the user leaves its sandbox. */
class Shell {
  over = new AbortController()
  pid = 0
  unsent = ''
  sending = false
  streaming = false

  /** @param {Agent} agent */
  constructor(agent) {
    this.agent = agent
    this.screen = openScreen(this.over.signal, { cursorBlink: true })
    this.screen.then((screen) => this.run(screen))
  }

  /** @param {Awaited<Shell['screen']>} screen */
  async run({ terminal, write }) {
    const { signal } = this.over
    const pty = () => ({ size: { cols: terminal.cols, rows: terminal.rows } })
    const resize = () => this.tell('Update', { pty: pty() })
    terminal.onData((keys) => this.type(keys))
    terminal.onResize(resize)
    terminal.attachCustomKeyEventHandler((event) => {
      if (event.key !== 'Escape' || !event.shiftKey) return true
      document.querySelector('main')?.focus()
      return false
    })
    // A pause or a restart of the server cuts the stream, and leaves the shell.
    for (; !signal.aborted; await rest(1000, signal)) {
      try {
        const events = this.pid ? this.agent.watch('Connect', { process: { pid: this.pid } }, signal) : this.agent.watch('Start', { process: SHELL, pty: pty() }, signal)
        for await (const { start, data, end } of events) {
          if (data?.pty) await write(fromBase64(data.pty))
          if (end) return this.finish(write, 'The shell has ended.')
          if (!start) continue
          this.pid = start.pid
          this.streaming = true
          resize()
          this.type('')
          terminal.focus()
        }
      } catch (error) {
        if (isStatus(error, 400)) return this.finish(write, describe(error))
      }
      this.streaming = false
    }
  }

  /** @param {(text: string) => Promise<void>} write @param {string} why */
  finish(write, why) {
    this.pid = 0
    if (open === this) open = undefined
    write(`\r\n\x1b[0;2m${why} Open this tab again for a new one.\x1b[0m\r\n`)
  }

  /** A failure shows as the stream's own. @param {string} method @param {Json} message @param {RequestInit} [options] */
  async tell(method, message, options) {
    if (this.pid) await this.agent.call(`process.Process/${method}`, { process: { pid: this.pid }, ...message }, options).catch(() => {})
  }

  /** Sends one request at a time, so that keys arrive in order, and only while their echo can be seen. @param {string} keys */
  async type(keys) {
    this.unsent += keys
    while (this.unsent && this.streaming && !this.sending) {
      const pty = toBase64(new TextEncoder().encode(this.unsent))
      this.unsent = ''
      this.sending = true
      await this.tell('SendInput', { input: { pty } })
      this.sending = false
    }
  }

  close() {
    this.tell('SendSignal', { signal: 'SIGNAL_SIGKILL' }, { keepalive: true })
    this.over.abort()
  }
}

/** @type {Shell | undefined} */
let open

function closeShell() {
  open?.close()
  open = undefined
}
addEventListener('hashchange', () => open && !location.hash.startsWith(`#/sandboxes/${open.agent.id}`) && closeShell())
addEventListener('pagehide', closeShell)

/** @param {Visit} _visit @param {Json} sandbox */
export async function terminal(_visit, sandbox) {
  open ??= new Shell(new Agent(sandbox))
  const screen = await open.screen
  requestAnimationFrame(() => screen.terminal.focus())
  return html`${screen.element}<p class="quiet">Shift-Esc leaves the terminal. The shell, and what it started, end when you leave this sandbox.</p>`
}
