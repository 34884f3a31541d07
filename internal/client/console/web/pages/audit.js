import { html } from '../vendor/lit-html.js'
import { list } from '../lib/api.js'
import { visible, when } from '../lib/format.js'
import { live } from '../lib/live.js'
import { badge, empty, filters, heading, pager, table } from '../lib/parts.js'

/** @param {import('../lib/parts.js').Visit} visit */
export function audit(visit) {
  const { query } = visit
  const load = () => list('/api/audit', { action: query.get('action'), actor: query.get('actor'), target: query.get('target'), nextToken: query.get('after') })
  /** @param {import('../lib/api.js').Listing} listing */
  function draw({ items, next }) {
    if (!items.length) return empty('No entries', query.size ? html`<a href="#/audit">Show them all</a>` : 'Changes, denied egress and memory kills show here.')
    return html`${table(items, {
      When: (e) => when(e.at),
      Actor: (e) => html`<code>${e.actor}</code>`,
      Action: (e) => e.action,
      Target: (e) => html`<code>${visible(e.target)}</code>`,
      Outcome: (e) => badge(e.outcome),
      'Detail…': (e) => html`<span class="quiet">${visible(e.detail)}</span>`,
    })}${pager(visit, next)}`
  }
  const actions = ['', 'sandbox', 'egress', 'escalation', 'task', 'execute', 'template', 'volume', 'secret', 'key', 'project']
  return html`${heading('Audit log', 'Who did what, newest first.')}
  ${filters(visit, { action: actions, actor: 'Actor, as key:NAME', target: 'Target' })}${live(visit.signal, load, draw, 5000)}`
}
