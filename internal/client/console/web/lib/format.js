import { html } from '../vendor/lit-html.js'

/** Shows as escapes the characters that would hide or reorder untrusted text. @param {unknown} text */
export const visible = (text) =>
  String(text ?? '').replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)

/** @param {number} amount */
export const number = (amount) => amount.toLocaleString('en', amount < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 })

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4)
  return `${number(count / 1024 ** power)} ${['B', 'KB', 'MB', 'GB', 'TB'][power]}`
}

/** @param {number} count */
export const megabytes = (count) => bytes(count * 2 ** 20)

/** @param {{cpuCount: number, memoryMB: number}} of */
export const size = (of) => `${of.cpuCount} CPU, ${megabytes(of.memoryMB)}`

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${seconds < 10 ? seconds.toFixed(1) : Math.round(seconds)} s`
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`
}

/** A moment as its distance from now. @param {string | undefined} moment */
export function when(moment) {
  if (!moment) return ''
  const seconds = (Date.parse(moment) - Date.now()) / 1000
  const distance = Math.abs(seconds) < 10 ? 'just now' : seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`
  const text = Math.abs(seconds) > 30 * 86_400 ? moment.slice(0, 10) : distance
  return html`<time datetime=${moment} title=${new Date(moment).toLocaleString()}>${text}</time>`
}

/** @param {string | number} moment */
export const clock = (moment) => new Date(moment).toLocaleTimeString('en-GB')

/** @param {Record<string, string> | undefined} labels */
export const pairs = (labels) => visible(Object.entries(labels ?? {}).map((pair) => pair.join('=')).join('  '))

/** The text of anything that was thrown, as a sentence. @param {unknown} error */
export function describe(error) {
  const text = error instanceof Error ? error.message : String(error)
  return text.charAt(0).toUpperCase() + text.slice(1)
}
