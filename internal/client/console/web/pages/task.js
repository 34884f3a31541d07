import { html } from '../vendor/lit-html.js'
import { fromBase64 } from '../lib/agent.js'
import { call, chunksOf, get, isStatus, path, send } from '../lib/api.js'
import { bytes, pairs, visible, when } from '../lib/format.js'
import { live, problem, refresh, rest } from '../lib/live.js'
import { badge, button, card, dangerButton, facts, link, table } from '../lib/parts.js'
import { openLog } from '../lib/screen.js'
import { save, viewer } from '../lib/viewer.js'
import { runningTime } from './tasks.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {string} status */
const isOver = (status) => status !== 'queued' && status !== 'running'

/** A task's events, each once, across lost connections. @param {string} id @param {AbortSignal} signal */
async function* eventsOf(id, signal) {
  for (let after = 0; !signal.aborted; await rest(1000, signal)) {
    try {
      const decoder = new TextDecoder()
      let held = ''
      for await (const chunk of chunksOf(await send('GET', path`/api/tasks/${id}/events?after=${after}`, undefined, signal))) {
        const lines = (held + decoder.decode(chunk, { stream: true })).split('\n')
        held = lines.pop() ?? ''
        for (const line of lines.filter((each) => each.startsWith('data: '))) {
          const event = JSON.parse(line.slice('data: '.length))
          after = event.id
          yield event
          if (event.status && isOver(event.status)) return
        }
      }
    } catch (error) {
      if (isStatus(error, 404)) return
    }
  }
}

/** @param {string} id @param {AbortSignal} signal */
async function output(id, signal) {
  const { element, write } = await openLog(signal)
  const follow = async () => {
    for await (const event of eventsOf(id, signal)) {
      if (event.type !== 'status') await write(event.encoding === 'base64' ? fromBase64(event.data) : event.data)
      else if (event.status === 'running' && event.attempt > 1) await write(`\n\x1b[0;2m— attempt ${event.attempt} —\x1b[0m\n`)
      if (event.type === 'status') refresh()
    }
  }
  follow()
  return element
}

/** @param {Visit} visit */
export async function task({ signal, names: [id] }) {
  const screen = await output(id, signal)
  const files = viewer()
  /** @param {Json[]} artifacts */
  const artifactTable = (artifacts) =>
    table(artifacts, {
      'Artifact…': (a) => button(visible(a.path), () => files.show(a.path, () => send('GET', a.url)), 'plain'),
      Size: (a) => bytes(a.sizeBytes),
      '': (a) => button('Download', async () => save(a.path, await send('GET', a.url))),
    })
  /** @param {Json} t */
  const draw = (t) => html`<header class="row">
      <h1 class="mono">${t.id}</h1>${badge(t.status)}
      <div class="end">${isOver(t.status) ? '' : dangerButton('Cancel', 'Cancel this task?', () => call('POST', path`/api/tasks/${id}/cancel`))}</div>
    </header>
    ${t.error ? problem(t.error.message) : ''}${screen}
    <div class="columns">
      ${card(
        'Details',
        facts({
          Command: html`<pre tabindex="0">${t.command}</pre>`,
          'Waiting for': t.waitingFor,
          'Exit code': t.exitCode?.toString(),
          Sandbox: t.startedAt && link(path`/sandboxes/${t.sandboxId}`, t.sandboxId),
          Template: t.template,
          Runtime: t.runtime,
          Session: t.session,
          Attempt: t.retries && `${t.attempt} of ${t.retries + 1}`,
          Submitted: html`${when(t.createdAt)}, by ${t.owner}`,
          Took: runningTime(t),
          Deadline: !isOver(t.status) && when(t.deadline),
          Metadata: pairs(t.metadata),
          Webhook: t.webhook && `${t.webhook.status} ${t.webhook.lastError ?? ''}`,
        }),
      )}
      ${t.artifacts.length ? artifactTable(t.artifacts) : ''}
    </div>
    ${files.element}`
  return live(signal, () => get(path`/api/tasks/${id}`), draw)
}
