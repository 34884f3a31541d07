// The SDK returns some statuses as results. No failure may have one of those.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox, Template, Volume } from 'e2b'
import { create, sh } from '../support.js'

async function holdingAFile(t, opts) {
  const volume = await Volume.create(randomUUID())
  await volume.writeFile('/held', 'old')
  const sandbox = await create(t, { volumeMounts: { '/data': volume }, ...opts })
  await sh(sandbox, 'exec 3</data/held; sleep 1000 >/dev/null 2>&1 &')
  return { volume, sandbox }
}

test('a pause that fails is not "already paused"', async (t) => {
  const { volume, sandbox } = await holdingAFile(t)
  await volume.writeFile('/held', 'new')
  assert.equal(await sh(sandbox, 'cat /data/held'), 'new')
  await assert.rejects(sandbox.pause(), /keeps running/)
  assert.equal(await sandbox.isRunning(), true)
  await sandbox.commands.run('pkill -x sleep; while pgrep -x sleep; do :; done')
  assert.equal(await sandbox.pause(), true)
  assert.equal(await sandbox.pause(), false)
})

test('a wake that fails is no answer about the sandbox, a file or a process', async (t) => {
  const { volume, sandbox } = await holdingAFile(t, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  await sandbox.pause()
  await volume.remove('/held')
  await assert.rejects(sandbox.isRunning(), /no longer there/)
  await assert.rejects(sandbox.files.makeDir('/tmp/new'), /no longer there/)
  await assert.rejects(sandbox.files.exists('/tmp'), /no longer there/)
  await assert.rejects(sandbox.commands.kill(1), /no longer there/)
})

test('a refused key is not a template that exists', async () => {
  await assert.rejects(Template.exists('nothing', { apiKey: process.env.CUBBY_TEST_LIMITED_KEY }), /admin's key/)
  assert.equal(await Template.exists('nothing'), false)
})

test('a project that is not found is not a sandbox that is gone', async (t) => {
  const sandbox = await create(t)
  await assert.rejects(Sandbox.kill(sandbox.sandboxId, { headers: { 'X-Cubby-Project': 'typo' } }), /project/)
  assert.equal(await sandbox.kill(), true)
  assert.equal(await sandbox.kill(), false)
})
