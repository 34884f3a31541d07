import { html } from '../vendor/lit-html.js'
import { get } from '../lib/api.js'
import { number } from '../lib/format.js'
import { live } from '../lib/live.js'
import { empty, heading, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {Json[]} items */
function draw(items) {
  if (!items.length) return empty('No cluster', 'This server runs on its own. With --database-url and --blob-url, several share the work.')
  return table(items, {
    Node: (n) => html`<code>${n.name}</code>`,
    State: (n) => html`<span class=${n.state === 'unreachable' ? 'bad' : ''}>${n.state}</span>`,
    Sandboxes: (n) => number(n.sandboxes),
    'Memory promised': (n) => `${number(n.promisedMB)} of ${number(n.memoryMB)} MB`,
    Architecture: (n) => n.arch,
    Runtimes: (n) => n.runtimes.join(', '),
    Version: (n) => n.version,
  })
}

/** @param {Visit} visit */
export const nodes = ({ signal }) => html`${heading('Nodes', 'The machines that run sandboxes.')}${live(signal, () => get('/api/nodes'), draw)}`
