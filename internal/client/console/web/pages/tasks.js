import { html } from '../vendor/lit-html.js'
import { list, path } from '../lib/api.js'
import { duration, visible, when } from '../lib/format.js'
import { live } from '../lib/live.js'
import { badge, empty, filters, heading, link, pager, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {Json} task */
export const runningTime = (task) => task.startedAt && duration(((Date.parse(task.endedAt) || Date.now()) - Date.parse(task.startedAt)) / 1000)

/** @param {Visit} visit */
export function tasks(visit) {
  const { query } = visit
  const load = () => list('/api/tasks', { status: query.get('status'), session: query.get('session'), nextToken: query.get('after') })
  /** @param {import('../lib/api.js').Listing} listing */
  function draw({ items, next }) {
    if (!items.length && query.size) return empty('No task matches', html`<a href="#/tasks">Show them all</a>`)
    if (!items.length) return empty('No tasks', html`A task is a command that Cubby sees through to its end. Try <code>cubby task run -- uname -a</code>.`)
    return html`${table(
      items,
      {
        Task: (t) => link(path`/tasks/${t.id}`, t.id),
        Status: (t) => badge(t.status),
        Command: (t) => html`<code>${visible(t.command.slice(0, 200).split('\n')[0])}</code>`,
        Cause: (t) => html`<span class="quiet">${t.error?.code.replaceAll('_', ' ')}</span>`,
        Submitted: (t) => when(t.createdAt),
        Took: runningTime,
      },
      (t) => t.id,
    )}${pager(visit, next)}`
  }
  const statuses = ['', 'queued', 'running', 'succeeded', 'failed', 'cancelled', 'timed_out']
  return html`${heading('Tasks')}${filters(visit, { status: statuses, session: 'Session' })}${live(visit.signal, load, draw)}`
}
