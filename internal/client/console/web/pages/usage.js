import { html } from '../vendor/lit-html.js'
import { get, withQuery } from '../lib/api.js'
import { number } from '../lib/format.js'
import { live } from '../lib/live.js'
import { empty, filters, heading } from '../lib/parts.js'
import { barPlot } from '../lib/plot.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

const HOUR = 3_600_000
const RANGES = new Map([
  ['48 hours', { by: 'hour', step: HOUR, count: 48, label: { day: 'numeric', month: 'short', hour: '2-digit', minute: '2-digit' } }],
  ['30 days', { by: 'day', step: 24 * HOUR, count: 30, label: { day: 'numeric', month: 'short' } }],
  ['180 days', { by: 'day', step: 24 * HOUR, count: 180, label: { day: 'numeric', month: 'short' } }],
])
const PLOTS = { cost: 'Cost', starts: 'Starts', cpuHours: 'CPU hours', memoryGBHours: 'Memory, in GB hours', storageGBHours: 'Storage, in GB hours' }

/** @param {Visit} visit */
export function usage(visit) {
  const { by, step, count, label } = RANGES.get(visit.query.get('last') ?? '') ?? [...RANGES.values()][0]
  const first = (Math.floor(Date.now() / step) - count + 1) * step
  const starts = Array.from({ length: count }, (_, i) => first + i * step)
  const names = starts.map((start) => new Date(start).toLocaleString('en-GB', { .../** @type {Intl.DateTimeFormatOptions} */ (label), timeZone: 'UTC' }))
  /** @param {Json} report */
  function draw({ rows, prices }) {
    if (!rows.length) return empty('Nothing was used', 'Running time and storage show here.')
    const plots = Object.entries(PLOTS).map(([field, title]) => {
      const values = starts.map((start) => rows.find((/** @type {Json} */ row) => Date.parse(row.start) === start)?.[field] ?? 0)
      const bars = values.map((value, i) => ({ value, label: `${names[i]}: ${number(value)}` }))
      return barPlot(title, `${number(values.reduce((a, b) => a + b))} in all`, bars, [names[0], names[count - 1]])
    })
    return html`${plots[0]}<div class="columns">${plots.slice(1, 3)}</div><div class="columns">${plots.slice(3)}</div>
      <p class="quiet">Priced at ${prices.cpuHour} a CPU hour, ${prices.memoryGBHour} a GB hour of memory, and ${prices.storageGBMonth} a GB month of storage.</p>`
  }
  const load = () => get(withQuery('/api/usage', { by, from: new Date(first).toISOString() }))
  return html`${heading('Usage', 'In UTC. A paused sandbox costs only its storage.', filters(visit, { last: [...RANGES.keys()] }))}
  ${live(visit.signal, load, draw, 60_000)}`
}
