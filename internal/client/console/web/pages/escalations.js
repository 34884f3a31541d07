import { html, repeat } from '../vendor/lit-html.js'
import { call, list, path } from '../lib/api.js'
import { duration, visible, when } from '../lib/format.js'
import { live } from '../lib/live.js'
import { badge, button, card, dangerButton, empty, facts, heading, link, pager, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {Json} escalation @param {string} verb */
const decide = (escalation, verb) => call('POST', path`/api/escalations/${escalation.escalationID}/${verb}`)

/** @param {string | undefined} id */
const sandboxLink = (id) => id && link(path`/sandboxes/${id}`, id)

/** @param {Json} e @param {boolean} mayDecide */
const held = (e, mayDecide) =>
  card(
    `${e.requester} asks for ${e.profile}, for ${duration(e.durationSeconds)}`,
    facts({
      'Its reason': visible(e.reason),
      Template: e.templateID,
      'From sandbox': sandboxLink(e.sourceSandboxID),
      'With files': visible(e.files.join(', ')),
      Asked: when(e.createdAt),
    }),
    mayDecide ? [button('Deny', () => decide(e, 'deny'), 'danger'), button('Approve', () => decide(e, 'approve'), 'primary')] : badge('pending'),
  )

/** @param {Visit} visit */
export function escalations(visit) {
  const load = () => Promise.all([list('/api/escalations', { status: 'pending' }), list('/api/escalations', { nextToken: visit.query.get('after') })])
  /** @param {import('../lib/api.js').Listing[]} listings */
  function draw([pending, all]) {
    const decided = all.items.filter((e) => e.status !== 'pending')
    const history = table(
      decided,
      {
        Status: (e) => badge(e.status),
        Requester: (e) => e.requester,
        Profile: (e) => e.profile,
        'Reason…': (e) => html`${visible(e.reason)} <span class="quiet">${visible(e.steps.at(-1).note)}</span>`,
        Sandbox: (e) => sandboxLink(e.sandboxID),
        Asked: (e) => when(e.createdAt),
        '': (e) => (e.status === 'granted' ? dangerButton('Release', 'Destroy the granted sandbox?', () => decide(e, 'release')) : ''),
      },
      (e) => e.escalationID,
    )
    // Oldest first, so that a new request never moves another under the pointer.
    const waiting = repeat(pending.items.toReversed(), (e) => e.escalationID, (e) => held(e, visit.who.admin))
    return html`${pending.items.length ? waiting : empty('Nothing waits for you', 'A request that policy holds for a person shows here.')}
    ${decided.length ? history : ''}${pager(visit, all.next)}`
  }
  return html`${heading('Escalations', 'Agents that ask for a stronger profile, for a while.')}${live(visit.signal, load, draw)}`
}
