package httpapi

import (
	"cubby/internal/service/execute"
	"cubby/internal/storage/volume"
)

// route is all that the server knows of one endpoint.
type route struct {
	// pattern is for http.ServeMux, and is spelled as in api/openapi.
	pattern string
	handle  handler
	access  access
	// action names the route in the audit log. Every route that takes a key and changes something has one.
	action   string
	servedBy placement
}

type handler func(*call) error

// access says who may call a route.
type access int

const (
	// admin takes the key of an admin of the project.
	admin access = iota
	// operator takes the key of an admin of the default project.
	operator
	// sandboxOwner takes an admin, or the caller that created the sandbox in the path.
	sandboxOwner
	// anyCaller takes any key, or a sandbox at its gateway. The handler limits the caller to its profiles and to what it owns.
	anyCaller
	// noKey leaves authentication to the handler. It is closed at the gateway, where it would be a way out of a sandbox.
	noKey
	// public is open to everyone, also at the gateway.
	public
)

// placement says which node of a cluster serves a route. Any other node forwards the request there.
type placement int

const (
	// anyNode is also right for operations on a sandbox, which the router sends to the sandbox's owner by RPC.
	anyNode placement = iota
	// leader is the leader of the caller's project.
	leader
	// leaderIfUp is for a read to which the leader adds what is not stored yet. Without the leader, the database will do.
	leaderIfUp
	// volumeNode has the volume on its disk. The volume manager names that node in an apierr.NotOwnerError.
	volumeNode
	// handlerDecides is for a route whose node depends on the request. The handler returns an apierr.NotOwnerError.
	handlerDecides
)

const healthRoute = "GET /health"

func (s *Services) routes() []route {
	return []route{
		{"POST /api/sandboxes", withBody(s.createSandbox), anyCaller, "sandbox.create", anyNode},
		{"POST /v2/sandboxes", withBody(s.createSandbox), anyCaller, "sandbox.create", anyNode},
		{"POST /sandboxes", withBody(s.createSandbox), anyCaller, "sandbox.create", anyNode},
		{"GET /v2/sandboxes", paged(s.listSandboxes), anyCaller, "", anyNode},
		{"GET /sandboxes", s.listRunning, anyCaller, "", anyNode},
		{"GET /sandboxes/{sandboxID}", s.getSandbox, sandboxOwner, "", anyNode},
		{"DELETE /sandboxes/{sandboxID}", s.killSandbox, sandboxOwner, "sandbox.kill", anyNode},
		{"POST /v2/sandboxes/{sandboxID}/connect", withBody(s.connectSandbox), sandboxOwner, "sandbox.connect", anyNode},
		{"POST /sandboxes/{sandboxID}/connect", withBody(s.connectSandbox), sandboxOwner, "sandbox.connect", anyNode},
		{"POST /sandboxes/{sandboxID}/resume", withBody(s.resumeSandbox), sandboxOwner, "sandbox.connect", anyNode},
		{"POST /sandboxes/{sandboxID}/timeout", withBody(s.setTimeout), sandboxOwner, "sandbox.timeout", anyNode},
		{"PUT /sandboxes/{sandboxID}/paused-retention", withBody(s.setRetention), sandboxOwner, "sandbox.retention", anyNode},

		{"POST /sandboxes/{sandboxID}/pause", withBody(s.pause), sandboxOwner, "sandbox.pause", anyNode},
		{"POST /sandboxes/{sandboxID}/fork", withBody(s.fork), sandboxOwner, "sandbox.fork", anyNode},
		{"POST /sandboxes/{sandboxID}/snapshots", withBody(s.createSnapshot), sandboxOwner, "sandbox.snapshot", anyNode},
		{"GET /snapshots", paged(s.listSnapshots), anyCaller, "", anyNode},
		{"POST /api/sandboxes/{sandboxID}/rollback", withBody(s.rollback), sandboxOwner, "sandbox.rollback", anyNode},
		{"GET /api/sandboxes/{sandboxID}/diff", s.diff, sandboxOwner, "", anyNode},

		{"PUT /sandboxes/{sandboxID}/network", withBody(s.setNetwork), sandboxOwner, "sandbox.network", anyNode},
		{"GET /api/sandboxes/{sandboxID}/network", s.networkDecisions, sandboxOwner, "", handlerDecides},
		{"GET /api/sandboxes/{sandboxID}/ports/{port}", s.getPort, sandboxOwner, "", anyNode},
		{"GET /sandboxes/{sandboxID}/metrics", s.metrics, sandboxOwner, "", anyNode},
		{"GET /sandboxes/{sandboxID}/logs", s.logs, sandboxOwner, "", anyNode},
		{"GET /api/pools", s.pools, admin, "", anyNode},
		{"GET /api/runtimes", s.listRuntimes, anyCaller, "", anyNode},
		{"GET /api/nodes", s.listNodes, operator, "", anyNode},
		{"GET /metrics", s.scrape, operator, "", anyNode},

		{"GET /api/templates/built-in", s.listBuiltInTemplates, anyCaller, "", anyNode},
		{"GET /api/templates/{name}/prepare", s.prepareTemplate, anyCaller, "", handlerDecides},
		{"POST /api/templates/{name}/prepare", s.prepareTemplate, admin, "template.prepare", handlerDecides},
		{"GET /templates", s.listAllTemplates, anyCaller, "", anyNode},
		{"GET /v2/templates", paged(s.listTemplates), anyCaller, "", anyNode},
		{"GET /v2/templates/{templateID}", s.getTemplate, admin, "", anyNode},
		{"PATCH /v2/templates/{templateID}", withBody(s.publishTemplate), admin, "template.publish", anyNode},
		{"DELETE /templates/{templateID}", s.deleteTemplate, anyCaller, "template.delete", leader},
		{"GET /templates/aliases/{alias}", s.findTemplateAlias, admin, "", anyNode},
		{"GET /templates/{templateID}/{list}", s.listTagsOrBuilds, admin, "", anyNode},
		{"POST /templates/tags", withBody(s.assignTags), admin, "template.tag", anyNode},
		{"DELETE /templates/tags", withBody(s.removeTags), admin, "template.untag", anyNode},
		{"POST /v3/templates", withBody(s.requestBuild), admin, "template.create", anyNode},
		{"GET /templates/{templateID}/files/{hash}", s.offerUpload, admin, "", leader},
		{"POST /v2/templates/{templateID}/builds/{buildID}", s.startBuild, admin, "template.build", leader},
		{"GET /templates/{templateID}/builds/{buildID}/status", s.buildStatus, admin, "", anyNode},
		{"POST /api/templates/{templateID}/builds/{buildID}/cancel", s.cancelBuild, admin, "template.cancel", leader},

		{"POST /api/execute", withBodyUpTo(execute.MaxRequestBytes, s.execute), anyCaller, "execute.run", handlerDecides},
		{"DELETE /api/execute/sessions/{session}", s.endExecuteSession, anyCaller, "execute.end-session", leader},

		{"POST /api/tasks", withBodyUpTo(execute.MaxRequestBytes, s.submitTask), anyCaller, "task.submit", leader},
		{"GET /api/tasks", paged(s.listTasks), anyCaller, "", leaderIfUp},
		{"GET /api/tasks/{taskID}", s.getTask, anyCaller, "", leaderIfUp},
		{"DELETE /api/tasks/{taskID}", s.deleteTask, anyCaller, "task.delete", anyNode},
		{"POST /api/tasks/{taskID}/cancel", s.cancelTask, anyCaller, "task.cancel", leader},
		{"GET /api/tasks/{taskID}/events", s.taskEvents, anyCaller, "", leaderIfUp},
		{"GET /api/tasks/{taskID}/artifacts/{path...}", s.taskArtifact, anyCaller, "", anyNode},
		{"DELETE /api/tasks/sessions/{session}", s.endTaskSession, anyCaller, "task.end-session", leader},

		{"POST /api/escalations", withBody(s.requestEscalation), anyCaller, "escalation.request", leader},
		{"GET /api/escalations", paged(s.listEscalations), anyCaller, "", anyNode},
		{"GET /api/escalations/{escalationID}", s.getEscalation, anyCaller, "", anyNode},
		{"POST /api/escalations/{escalationID}/approve", withBody(s.approveEscalation), anyCaller, "escalation.approve", leader},
		{"POST /api/escalations/{escalationID}/deny", withBody(s.denyEscalation), anyCaller, "escalation.deny", anyNode},
		{"POST /api/escalations/{escalationID}/release", s.releaseEscalation, anyCaller, "escalation.release", anyNode},

		{"POST /volumes", withBody(s.createVolume), admin, "volume.create", volumeNode},
		{"GET /volumes", s.listVolumes, admin, "", anyNode},
		{"GET /volumes/{volumeID}", s.getVolume, admin, "", anyNode},
		{"DELETE /volumes/{volumeID}", s.deleteVolume, admin, "volume.delete", volumeNode},
		{"GET /api/volumes/{volumeID}/usage", s.volumeUsage, admin, "", volumeNode},
		{"GET /volumecontent/{volumeID}/path", s.inVolume(volume.Read, statEntry), noKey, "", volumeNode},
		{"PATCH /volumecontent/{volumeID}/path", s.inVolume(volume.Write, changeEntry), noKey, "", volumeNode},
		{"DELETE /volumecontent/{volumeID}/path", s.inVolume(volume.Write, removeEntry), noKey, "", volumeNode},
		{"GET /volumecontent/{volumeID}/dir", s.inVolume(volume.Read, listEntries), noKey, "", volumeNode},
		{"POST /volumecontent/{volumeID}/dir", s.inVolume(volume.Write, makeVolumeDir), noKey, "", volumeNode},
		{"GET /volumecontent/{volumeID}/file", s.inVolume(volume.Read, readVolumeFile), noKey, "", volumeNode},
		{"PUT /volumecontent/{volumeID}/file", s.inVolume(volume.Write, writeVolumeFile), noKey, "", volumeNode},

		{"POST /secrets", withBody(s.createSecret), admin, "secret.create", anyNode},
		{"GET /secrets", paged(s.listSecrets), admin, "", anyNode},
		{"GET /secrets/{secretID}", s.getSecret, admin, "", anyNode},
		{"POST /secrets/{secretID}", withBody(s.updateSecret), admin, "secret.update", anyNode},
		{"DELETE /secrets/{secretID}", s.deleteSecret, admin, "secret.delete", anyNode},
		{"POST /api/sealed-values", withBody(s.sealValue), anyCaller, "secret.seal", anyNode},

		{"POST /api/keys", withBody(s.createKey), admin, "key.create", anyNode},
		{"GET /api/keys", s.listKeys, admin, "", anyNode},
		{"DELETE /api/keys/{name}", s.revokeKey, admin, "key.revoke", anyNode},
		{"GET /api/profiles", s.listProfiles, anyCaller, "", anyNode},
		{"GET /api/whoami", s.whoami, anyCaller, "", anyNode},
		{"GET /api/projects", s.listProjects, admin, "", anyNode},
		{"POST /api/projects", withBody(s.createProject), operator, "project.create", anyNode},
		{"PATCH /api/projects/{name}/quota", withBody(s.changeQuota), operator, "project.quota", anyNode},
		{"DELETE /api/projects/{name}", s.deleteProject, operator, "project.delete", anyNode},
		{"GET /api/usage", s.usage, admin, "", anyNode},
		{"GET /api/audit", paged(s.listAudit), admin, "", anyNode},
		{"POST /api/verify", s.verify, operator, "server.verify", anyNode},

		{healthRoute, s.health, public, "", anyNode},
		{"GET /livez", func(c *call) error { return c.done(nil) }, noKey, "", anyNode},
		{"GET /api/backup", s.backup, noKey, "", anyNode},
		{"PUT /api/template-uploads/{project}/{hash}", s.receiveUpload, noKey, "", handlerDecides},
	}
}

func (r route) takesKey() bool { return r.access != noKey && r.access != public }
