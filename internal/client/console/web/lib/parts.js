// The pieces that pages are made of. Whatever fills a gap of a template is text, never markup.
import { html, repeat } from '../vendor/lit-html.js'
import { withQuery } from './api.js'
import { act, notify } from './live.js'

/** @typedef {import('./api.js').Json} Json */
/**
 * @typedef {object} Visit One showing of a page.
 * @property {AbortSignal} signal ends when the user leaves
 * @property {string} place like /sandboxes/ID
 * @property {string[]} names the parts of place after the first
 * @property {URLSearchParams} query
 * @property {Json} who is signed in
 */

/** @param {string} title @param {unknown} [about] @param {unknown} [actions] */
export const heading = (title, about, actions) =>
  html`<header class="row">
    <div><h1>${title}</h1><p class="quiet">${about}</p></div>
    <div class="row end">${actions}</div>
  </header>`

/** @param {string} title @param {unknown} body @param {unknown} [aside] */
export const card = (title, body, aside) =>
  html`<section class="card stack"><div class="row"><h2>${title}</h2><span class="row end quiet">${aside}</span></div>${body}</section>`

/** @param {string} title @param {unknown} advice */
export const empty = (title, advice) => html`<div class="card empty"><strong>${title}</strong><p>${advice}</p></div>`

const TONES = {
  good: 'running succeeded ready granted allowed done added',
  waiting: 'queued pending approved building changed',
  bad: 'failed timed_out error denied refused removed',
}

/** @param {string} status */
export function badge(status) {
  const tone = Object.entries(TONES).find(([, statuses]) => statuses.split(' ').includes(status))?.[0]
  return html`<span class="badge ${tone}">${status.replace('_', ' ')}</span>`
}

/** @param {string} place @param {string} text */
export const link = (place, text) => html`<a class="mono" href="#${place}">${text}</a>`

/** @param {string} label @param {() => unknown} work */
export const button = (label, work, kind = '') => html`<button type="button" class=${kind} @click=${act(work)}>${label}</button>`

/** A button for what cannot be undone. @param {string} label @param {string} question @param {() => unknown} work */
export const dangerButton = (label, question, work) => button(label, () => confirm(question) && work(), 'danger')

/** Leaves out the facts that have no value. @param {Record<string, unknown>} named */
export const facts = (named) =>
  html`<dl>${Object.entries(named).map(([name, value]) => (value ? html`<dt>${name}</dt><dd>${value}</dd>` : ''))}</dl>`

/**
 * A column whose name ends in … wraps its text, and one with no name holds buttons.
 * @param {Json[]} items @param {Record<string, (item: Json) => unknown>} columns
 * @param {(item: Json, index: number) => unknown} [identify] keeps a row, with its focus and its buttons, to its item
 */
export function table(items, columns, identify = (_, index) => index) {
  const cells = (/** @type {Json} */ item) =>
    Object.entries(columns).map(([name, cell]) => html`<td class=${name.endsWith('…') ? 'wrap' : name ? '' : 'last'}>${cell(item)}</td>`)
  return html`<div class="card table">
    <table>
      <thead><tr>${Object.keys(columns).map((name) => html`<th scope="col">${name.replace('…', '')}</th>`)}</tr></thead>
      <tbody>${repeat(items, identify, (item) => html`<tr>${cells(item)}</tr>`)}</tbody>
    </table>
  </div>`
}

/** @param {string} name @param {string} label @param {string[]} values @param {string | null} [chosen] */
export const choice = (name, label, values, chosen) =>
  html`<select name=${name} aria-label=${label}>
    ${values.map((value) => html`<option value=${value} ?selected=${value === chosen}>${value.replace('_', ' ') || `Any ${label.toLowerCase()}`}</option>`)}
  </select>`

/** A form whose values become the page's query. A list of values is a choice; a text is a hint. @param {Visit} visit @param {Record<string, string | string[]>} fields */
export function filters({ place, query }, fields) {
  const apply = (/** @type {Event} */ event) => {
    event.preventDefault()
    const values = Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)))
    location.hash = withQuery(place, /** @type {Record<string, string>} */ (values))
  }
  const input = (/** @type {[string, string | string[]]} */ [name, kind]) =>
    Array.isArray(kind)
      ? choice(name, name, kind, query.get(name))
      : html`<input type="search" name=${name} aria-label=${name} placeholder=${kind} value=${query.get(name) ?? ''} />`
  const onChoice = (/** @type {Event} */ event) => event.target instanceof HTMLSelectElement && apply(event)
  return html`<form class="row" role="search" @submit=${apply} @change=${onChoice}>${Object.entries(fields).map(input)}<button hidden></button></form>`
}

/** @param {Visit} visit @param {string | null} next */
export function pager({ place, query }, next) {
  const from = (/** @type {string} */ after) => withQuery(place, { ...Object.fromEntries(query), after })
  if (!next && !query.get('after')) return ''
  return html`<nav class="row" aria-label="Pages">
    ${query.get('after') ? html`<a class="button" href="#${from('')}">Newest</a>` : ''}
    ${next ? html`<a class="button" href="#${from(next)}">Older</a>` : ''}
  </nav>`
}

/** @param {string} text */
export const copyButton = (text) =>
  button('Copy', async () => {
    // A page without TLS has no clipboard, unless it is on this machine.
    if (!navigator.clipboard) return prompt('Copy this:', text)
    await navigator.clipboard.writeText(text)
    notify('Copied.')
  })
