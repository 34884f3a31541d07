import { html } from '../vendor/lit-html.js'
import { get } from '../lib/api.js'
import { number, size } from '../lib/format.js'
import { live } from '../lib/live.js'
import { empty, heading, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {Json[]} items */
function draw(items) {
  if (!items.length) return empty('No pools', 'A template gets one once sandboxes are made from it twice within five minutes.')
  return table(items, {
    Template: (p) => html`<code>${p.alias ?? p.templateID}</code>`,
    Runtime: (p) => p.runtime,
    Size: size,
    Ready: (p) => `${p.ready} of ${p.target}`,
    Hits: (p) => number(p.hits),
    Misses: (p) => number(p.misses),
    'Trouble…': (p) => html`<span class="bad">${p.error}</span>`,
  })
}

/** @param {Visit} visit */
export const pools = ({ signal }) =>
  html`${heading('Pools', 'Sandboxes that wait, unused, for a create. A miss had to start its own.')}${live(signal, () => get('/api/pools'), draw)}`
