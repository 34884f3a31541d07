import { html } from '../../vendor/lit-html.js'
import { get, path } from '../../lib/api.js'
import { number, visible, when } from '../../lib/format.js'
import { live } from '../../lib/live.js'
import { badge, card, empty, facts, table } from '../../lib/parts.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

/** @param {Json[]} decisions */
function draw(decisions) {
  if (!decisions.length) return empty('It has tried to reach nothing', 'Each lookup and connection shows here, with the reason for its fate.')
  return table(decisions.toReversed(), {
    Decision: (d) => badge(d.allowed ? 'allowed' : 'denied'),
    Host: (d) => html`<code>${visible(d.host)}</code>`,
    Address: (d) => html`<code>${visible(d.address)}</code>`,
    Protocol: (d) => d.protocol,
    'Reason…': (d) => visible(d.reason),
    Times: (d) => number(d.count),
    Last: (d) => when(d.lastAt),
  })
}

/** @param {Visit} visit @param {Json} sandbox */
export function network({ signal }, { sandboxID, allowInternetAccess, network: policy }) {
  const rules = facts({
    Internet: allowInternetAccess ? 'Open, but for what is denied' : 'Closed, but for what is allowed',
    Allowed: policy.allowOut?.join(', '),
    Denied: policy.denyOut?.join(', '),
    'Headers set for': Object.keys(policy.rules ?? {}).join(', '),
    Proxy: policy.egressProxy?.address,
  })
  return html`${card('Policy', rules)}${live(signal, () => get(path`/api/sandboxes/${sandboxID}/network`), draw)}`
}
