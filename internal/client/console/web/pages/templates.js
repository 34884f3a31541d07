import { html } from '../vendor/lit-html.js'
import { call, get, list, path } from '../lib/api.js'
import { duration, size, when } from '../lib/format.js'
import { live, problem, rest } from '../lib/live.js'
import { badge, button, heading, link, pager, table } from '../lib/parts.js'
import { openLog } from '../lib/screen.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {Visit} visit */
export function templates(visit) {
  async function load() {
    const builtIn = await get('/api/templates/built-in')
    const states = await Promise.all(builtIn.map((/** @type {Json} */ t) => get(path`/api/templates/${t.templateID}/prepare`)))
    const own = await list('/v2/templates', { nextToken: visit.query.get('after') })
    return { builtIn: builtIn.map((/** @type {Json} */ t, /** @type {number} */ i) => ({ ...t, ...states[i] })), own }
  }
  /** @param {Json} t */
  const prepare = (t) => visit.who.admin && t.buildStatus !== 'ready' && t.buildStatus !== 'building' ? button('Build', () => call('POST', path`/api/templates/${t.templateID}/prepare`)) : ''
  /** @param {Awaited<ReturnType<typeof load>>} loaded */
  const draw = ({ builtIn, own }) => html`${table(builtIn, {
      'Built in': (t) => html`<code>${t.aliases.join(', ')}</code>`,
      Status: (t) => badge(t.buildStatus === 'waiting' ? 'not built' : t.buildStatus),
      Runtime: (t) => t.runtime,
      Size: size,
      'Progress…': (t) => html`<span class="quiet">${t.buildStatus === 'ready' ? '' : (t.error ?? t.progress)}</span>`,
      '': prepare,
    })}
    ${own.items.length
      ? table(
          own.items,
          {
            'Your own': (t) => link(path`/templates/${t.templateID}`, t.aliases[0]),
            'Latest build': (t) => badge(t.latestBuild?.status ?? t.buildStatus),
            Runtime: (t) => t.runtime,
            Size: size,
            Sandboxes: (t) => t.spawnCount,
            Updated: (t) => when(t.updatedAt),
          },
          (t) => t.templateID,
        )
      : html`<p class="quiet">Build your own from a Dockerfile, with <code>cubby template build NAME</code>.</p>`}
    ${pager(visit, own.next)}`
  return html`${heading('Templates', 'What sandboxes start from.')}${live(visit.signal, load, draw)}`
}

/** @param {string} id @param {string} buildID @param {AbortSignal} signal */
async function buildLog(id, buildID, signal) {
  const { element, write } = await openLog(signal)
  const follow = async () => {
    for (let offset = 0; !signal.aborted; ) {
      const progress = await get(path`/templates/${id}/builds/${buildID}/status?limit=1000&logsOffset=${offset}`).catch(() => undefined)
      const lines = progress?.logEntries ?? []
      offset += lines.length
      await write(lines.map((/** @type {Json} */ line) => `\x1b[${line.level === 'error' ? 31 : 0}m${line.message}\x1b[0m\n`).join(''))
      if (lines.length) continue
      if (progress?.status === 'ready' || progress?.status === 'error') return
      await rest(1000, signal)
    }
  }
  follow()
  return element
}

/** @param {Visit} visit */
export async function template({ signal, place, query, names: [id] }) {
  const load = () => get(path`/templates/${id}/builds?limit=20`)
  const [described, builds] = await Promise.all([get(path`/v2/templates/${id}`), load()])
  const shown = query.get('build') ?? builds[0]?.buildID
  const failure = live(signal, () => get(path`/templates/${id}/builds/${shown}/status?limit=0`), (build) => (build.reason ? problem(build.reason.message) : html`<h2>Build ${shown.slice(0, 8)}</h2>`))
  /** @param {Json[]} items */
  const draw = (items) =>
    table(
      items,
      {
        Build: (b) => link(`${place}?build=${b.buildID}`, b.buildID.slice(0, 8)),
        Status: (b) => badge(b.status),
        Runtime: (b) => b.runtime,
        Tags: (b) => b.tags.join(', '),
        Started: (b) => when(b.createdAt),
        Took: (b) => b.finishedAt && duration((Date.parse(b.finishedAt) - Date.parse(b.createdAt)) / 1000),
      },
      (b) => b.buildID,
    )
  return html`${heading(described.aliases[0], size(described))}${failure}${await buildLog(id, shown, signal)}${live(signal, load, draw)}`
}
