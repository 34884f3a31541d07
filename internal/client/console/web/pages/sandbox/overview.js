import { html, render } from '../../vendor/lit-html.js'
import { get, path } from '../../lib/api.js'
import { bytes, clock, megabytes, number, pairs, size, visible, when } from '../../lib/format.js'
import { act, live, region } from '../../lib/live.js'
import { card, facts, link, table } from '../../lib/parts.js'
import { linePlot } from '../../lib/plot.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

/** @param {Json[]} samples */
function plots(samples) {
  const last = samples.at(-1)
  if (!last) return ''
  const ends = [clock(samples[0].timestamp), clock(last.timestamp)]
  return html`<div class="columns">
    ${linePlot('CPU', `${number(Math.round(last.cpuUsedPct))}% of ${last.cpuCount}`, samples.map((s) => s.cpuUsedPct), 100, ends)}
    ${linePlot('Memory', `${bytes(last.memUsed)} of ${bytes(last.memTotal)}`, samples.map((s) => s.memUsed), last.memTotal, ends)}
  </div>`
}

/** @param {Json} s */
const details = (s) =>
  card(
    'Details',
    facts({
      Template: s.alias ?? s.templateID,
      Runtime: s.emulated ? `${s.runtime} (emulated: no hardware boundary)` : s.runtime,
      Node: s.node,
      Size: `${size(s)}, ${megabytes(s.diskSizeMB)} of disk`,
      Profile: s.profile,
      Started: html`${when(s.startedAt)}, by ${s.creator}`,
      [s.state === 'paused' ? 'Paused' : s.lifecycle.onTimeout === 'pause' ? 'Pauses' : 'Ends']: when(s.endAt),
      Task: s.metadata['cubby.task'] && link(path`/tasks/${s.metadata['cubby.task']}`, s.metadata['cubby.task']),
      Volumes: visible(s.volumeMounts?.map((/** @type {Json} */ m) => `${m.name} at ${m.path}`).join(', ')),
      Metadata: pairs(s.metadata),
    }),
  )

/** @param {string} id */
function preview(id) {
  const found = region()
  render(html`<p class="quiet">Gives the address of a server inside. It opens on an origin of its own.</p>`, found)
  /** @param {HTMLFormElement} form */
  async function find(form) {
    const { url, trafficAccessToken } = await get(path`/api/sandboxes/${id}/ports/${String(new FormData(form).get('port'))}`)
    const advice = html`<p class="quiet">Its ports are private, so a browser needs <code>cubby sandbox port-forward</code>.</p>`
    render(html`<a class="mono" href=${url} target="_blank" rel="noopener noreferrer">${url}</a>${trafficAccessToken ? advice : ''}`, found)
  }
  const form = html`<form class="row" @submit=${act(find)}>
    <input name="port" type="number" min="1" max="65535" aria-label="Port" placeholder="Port" required /><button>Get link</button>
  </form>`
  return card('Preview', html`${form}${found}`)
}

/** What happened to a sandbox, which is kept after its end. @param {string} id @param {AbortSignal} signal */
export const events = (id, signal) =>
  live(signal, () => get(path`/sandboxes/${id}/logs`), ({ logEntries }) =>
    table(logEntries.toReversed(), {
      'Event…': (e) => html`<span class=${e.level === 'error' ? 'bad' : ''}>${visible(e.message)}</span>`,
      '': (e) => html`<span class="quiet">${when(e.timestamp)}</span>`,
    }),
  )

/** @param {Visit} visit @param {Json} sandbox */
export function overview({ signal }, { sandboxID: id, state }) {
  return html`${state === 'running' ? live(signal, () => get(path`/sandboxes/${id}/metrics`), plots, 5000) : ''}
    <div class="columns">${live(signal, () => get(path`/sandboxes/${id}`), details)}${preview(id)}</div>
    ${events(id, signal)}`
}
