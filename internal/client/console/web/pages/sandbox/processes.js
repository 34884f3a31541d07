import { html } from '../../vendor/lit-html.js'
import { Agent } from '../../lib/agent.js'
import { bytes, duration, visible } from '../../lib/format.js'
import { live } from '../../lib/live.js'
import { button, dangerButton, empty, table } from '../../lib/parts.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

/** The shell prints its id and becomes ps, which can then be left out. */
const LIST = 'echo $$; exec ps -ww -e --sort=-rss -o pid=,user:32=,rss=,times=,args='

/** @param {Visit} visit @param {Json} sandbox */
export function processes({ signal }, sandbox) {
  const agent = new Agent(sandbox)
  async function load() {
    const [own, ...lines] = (await agent.output(LIST)).trim().split('\n')
    const rows = lines.map((line) => line.match(/^\s*(?<pid>\d+) +(?<user>\S+) +(?<kb>\d+) +(?<seconds>\d+) (?<command>.*)/)?.groups)
    return rows.filter((row) => row && row.pid !== own && row.pid !== '1')
  }
  /** @param {Json[]} rows */
  function draw(rows) {
    if (!rows.length) return empty('Nothing is running', 'Cubby’s own agent is not listed.')
    return table(
      rows.slice(0, 1000),
      {
        PID: (p) => p.pid,
        User: (p) => visible(p.user),
        Memory: (p) => bytes(p.kb * 1024),
        'CPU time': (p) => duration(Number(p.seconds)),
        'Command…': (p) => html`<code>${visible(p.command.slice(0, 500))}</code>`,
        '': (p) => dangerButton('Kill', `Kill process ${p.pid}?`, () => agent.output(`kill -KILL ${p.pid}`)),
      },
      (p) => p.pid,
    )
  }
  // Each look starts a process inside, so it is not repeated unasked.
  return html`<div class="row"><span class="quiet">Largest first.</span><span class="end">${button('Refresh', () => {})}</span></div>${live(signal, load, draw, Infinity)}`
}
