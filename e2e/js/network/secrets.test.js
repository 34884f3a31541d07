import assert from 'node:assert/strict'
import { test } from 'node:test'
import { inspect } from 'node:util'
import { Sandbox, Secret, SecretError, SecretNotFoundError } from 'e2b'
import { create, sh } from '../support.js'

const sets = (value) => [{ transform: { headers: { 'X-Key': value } } }]
const keyAt = (sandbox, origin) => sh(sandbox, `curl -sS -H 'x-key: own' ${origin}/header/x-key?spread | tr -d '~'`)

test('secrets are stored, listed, updated and destroyed, and no value comes back', async () => {
  const made = await Secret.create('First', 'value-1', { metadata: { team: 'a' } })
  assert.match(made.secretId, /^sec_/)
  assert.deepEqual([made.name, made.version, made.metadata], ['first', 1, { team: 'a' }])
  await assert.rejects(Secret.create('FIRST', 'value-2'), /already exists/)
  await assert.rejects(Secret.create('sec_x', 'value-2'), SecretError)
  const updated = await Secret.update(made.secretId, 'value-2')
  assert.deepEqual([updated.version, updated.metadata, updated.createdAt], [2, { team: 'a' }, made.createdAt])
  assert.deepEqual(await Secret.getInfo('first'), updated)

  await Secret.create('second', 'value-3')
  const listed = []
  for (const pages = Secret.list({ limit: 1 }); pages.hasNext; ) listed.push(...(await pages.nextItems()))
  assert.deepEqual(listed.map(({ name }) => name), ['second', 'first'])
  assert.doesNotMatch(inspect([made, updated, listed], { depth: 9 }), /value-/)

  assert.deepEqual([await Secret.destroy('first'), await Secret.destroy('first'), await Secret.exists('first')], [true, false, false])
  await assert.rejects(Secret.update('first', 'value-4'), SecretNotFoundError)
})

test('a rule sets its header over HTTPS for its own hosts, from the current value', async (t) => {
  await Secret.create('model', 'one', { metadata: { 'cubby.hosts': 'api.test' } })
  const rules = { 'API.test': sets(`Bearer ${Secret.fill('model')}`), '*.api.test': sets('wide'), 'exact.api.test': sets('exact') }
  const sandbox = await create(t, { network: { rules } })
  for (const [origin, want] of Object.entries({
    'https://api.test': 'Bearer one',
    'https://any.api.test': 'wide',
    'https://exact.api.test': 'exact',
    'https://other.test': 'own',
    'http://api.test': 'own',
  })) {
    assert.equal(await keyAt(sandbox, origin), want, origin)
  }
  assert.deepEqual((await sandbox.getInfo()).network.rules['api.test'], sets('Bearer ${e2b.secrets.model}'))

  await Secret.update('model', 'two')
  assert.equal(await keyAt(sandbox, 'https://api.test'), 'Bearer two')
  await Secret.update('model', 'three', { metadata: { 'cubby.hosts': 'other.test' } })
  assert.match(await keyAt(sandbox, 'https://api.test'), /secret model is bound to other.test/)
  await sandbox.updateNetwork({ rules: { 'other.test': sets(Secret.fill('model')) } })
  assert.deepEqual([await keyAt(sandbox, 'https://api.test'), await keyAt(sandbox, 'https://other.test')], ['own', 'three'])
  await Secret.destroy('model')
  assert.match(await keyAt(sandbox, 'https://other.test'), /there is no secret "model"/)
})

test('a rule that cannot be filled in is refused, at create and at update', async (t) => {
  await Secret.create('bound', 'value', { metadata: { 'cubby.hosts': 'api.test' } })
  const sandbox = await create(t)
  for (const [rules, cause] of [
    [{ 'other.test': sets(Secret.fill('bound')) }, /bound to api.test/],
    [{ '*.test': sets(Secret.fill('bound')) }, /bound to api.test/],
    [{ 'api.test': sets(Secret.fill('absent')) }, /no secret "absent"/],
    [{ 'api.test': sets('${e2b.identity.tokens.aws}') }, /identity/],
  ]) {
    await assert.rejects(Sandbox.create({ network: { rules } }), cause)
    await assert.rejects(sandbox.updateNetwork({ rules }), cause)
  }
})
