import { html } from '../vendor/lit-html.js'
import { request } from '../lib/api.js'
import { card, heading, table } from '../lib/parts.js'

/** @typedef {import('../lib/api.js').Json} Json */

export async function reference() {
  const spec = await (await request('/openapi.json', {})).json()
  /** @param {Json} node @returns {Json} */
  const resolve = (node) => (node?.$ref ? resolve(node.$ref.split('/').slice(1).reduce((/** @type {Json} */ at, /** @type {string} */ name) => at[name], spec)) : (node ?? {}))

  /** @param {Json} schema @returns {string} */
  const typeOf = (schema) => schema.enum?.join(' | ') ?? (schema.items ? `list of ${typeOf(resolve(schema.items))}` : (schema.type ?? 'any'))

  /** A schema's fields, with those within them. @param {Json} node @returns {Json[]} */
  function fieldsOf(node, prefix = '', depth = 0) {
    const schema = resolve(resolve(node).items ?? node)
    return Object.entries(depth < 4 ? (schema.properties ?? {}) : {}).flatMap(([name, inner]) => {
      const field = resolve(inner)
      const row = { name: prefix + name, type: typeOf(field), required: schema.required?.includes(name), description: field.description }
      return [row, ...fieldsOf(field, `${row.name}.`, depth + 1)]
    })
  }

  /** @param {string} title @param {Json[]} rows */
  const fields = (title, rows) =>
    rows.length
      ? table(rows, { [title]: (f) => html`<code>${f.name}${f.required ? '*' : ''}</code>`, 'Type…': (f) => f.type, 'Meaning…': (f) => f.description })
      : ''

  /** @param {Json} holder */
  const bodyOf = (holder) => fieldsOf(resolve(holder).content?.['application/json']?.schema)

  /** @param {Json} route */
  function describe({ method, url, shared, operation }) {
    const parameters = [...shared, ...(operation.parameters ?? [])].map(resolve).map((p) => ({ ...p, type: `${typeOf(resolve(p.schema))}, in the ${p.in}` }))
    const answers = Object.entries(operation.responses).filter(([status]) => status !== 'default')
    return html`<details class="route">
      <summary><code class="good">${method.toUpperCase()}</code><code>${url}</code><span class="quiet">${operation.summary}</span></summary>
      <div class="stack">
        ${operation.description ? html`<p>${operation.description}</p>` : ''}${fields('Parameter', parameters)}${fields('Request', bodyOf(operation.requestBody))}
        ${answers.map(([status, answer]) => html`<p><code>${status}</code> ${resolve(answer).description}</p>${fields('Answer', bodyOf(answer))}`)}
      </div>
    </details>`
  }

  const routes = Object.entries(spec.paths).flatMap(([url, { parameters: shared = [], ...methods }]) =>
    Object.entries(methods).map(([method, operation]) => ({ method, url, shared, operation })),
  )
  /** @param {Json} tag */
  const section = ({ name, description }) =>
    card(
      name.charAt(0).toUpperCase() + name.slice(1),
      html`${description ? html`<p class="quiet">${description}</p>` : ''}<div>${routes.filter((/** @type {Json} */ r) => r.operation.tags[0] === name).map(describe)}</div>`,
    )
  const download = html`<a class="button" href="/openapi.json" download>openapi.json</a>`
  return html`${heading('API reference', 'Send your key in X-API-Key. A * marks what is required.', download)}${spec.tags.map(section)}`
}
