openapi: 3.0.3
info: { title: "Cubby: tasks", version: "1" }
security: [{ apiKey: [] }]
paths:
  /api/tasks:
    post:
      summary: Store a task, which then runs whatever becomes of the caller or the server
      parameters:
        - name: Idempotency-Key
          in: header
          description: For as long as the task is kept, the same key and body give the same task. Another body gives 409.
          schema: { type: string }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NewTask" } } }
      responses:
        "201": &task
          description: The task.
          content: { application/json: { schema: { $ref: "#/components/schemas/Task" } } }
        default: &failure { $ref: "common.yaml#/components/responses/Failure" }
    get:
      summary: List the project's tasks, newest first
      parameters:
        - { name: status, in: query, description: Statuses with commas between., schema: { type: string } }
        - { name: session, in: query, schema: { type: string } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100 } }
        - { name: nextToken, in: query, description: The X-Next-Token header of the page before., schema: { type: string } }
      responses:
        "200":
          description: One page.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Task" } } } }
        default: *failure
  /api/tasks/{taskID}:
    parameters: [&taskID { name: taskID, in: path, required: true, schema: { type: string } }]
    get:
      summary: Show a task
      responses: { "200": *task, default: *failure }
    delete:
      summary: Remove a task that has ended, with its output and artifacts
      responses:
        "204": { description: It is gone. }
        default: *failure
  /api/tasks/{taskID}/cancel:
    parameters: [*taskID]
    post:
      summary: Cancel a task, and wait up to 30 seconds for its end. One that has ended stays as it is
      responses: { "200": *task, default: *failure }
  /api/tasks/{taskID}/events:
    parameters: [*taskID]
    get:
      summary: Stream a task's output and changes of status, up to its end
      parameters:
        - { name: Last-Event-ID, in: header, description: Start after this event. It wins over after., schema: { type: integer, format: int64 } }
        - { name: after, in: query, description: Start after this event., schema: { type: integer, format: int64 } }
        - { name: follow, in: query, description: If false the stream stops at the newest event., schema: { type: boolean, default: true } }
      responses:
        "200":
          description: Server-sent events. The data of each is a TaskEvent, whose id and type are repeated as its id and event.
          content: { text/event-stream: {} }
        "204": { description: "The task has ended, and no event is left." }
        default: *failure
  /api/tasks/{taskID}/artifacts/{path}:
    parameters: [*taskID, { name: path, in: path, required: true, description: It may hold slashes., schema: { type: string } }]
    get:
      summary: Download an artifact, or a range of it
      responses:
        "200":
          description: Its bytes.
          content: { application/octet-stream: { schema: { type: string, format: binary } } }
        default: *failure
  /api/tasks/sessions/{session}:
    parameters: [{ name: session, in: path, required: true, schema: { type: string } }]
    delete:
      summary: End one of the caller's sessions, and destroy its sandbox. One with unfinished tasks gives 409
      responses:
        "204": { description: "There is no such session now, whether or not there was one." }
        default: *failure
components:
  schemas:
    NewTask:
      type: object
      required: [command]
      properties:
        command: { type: string, description: Text for a login shell. }
        template: { type: string, description: "By default the profile's; failing that base." }
        profile: { type: string }
        runtime: { type: string, description: "container, gvisor or microvm. By default the profile's; failing that the template's." }
        size: { type: string, description: "small, medium or large." }
        cpuCount: { type: integer }
        memoryMB: { type: integer }
        diskSizeMB: { type: integer }
        git:
          allOf: [{ $ref: "#/components/schemas/TaskGit" }]
          x-go-type-skip-optional-pointer: false
        files:
          type: array
          description: Files to write before the command starts.
          items: { $ref: "execute.yaml#/components/schemas/ExecuteFile" }
        envs:
          type: object
          description: Variables for this task alone.
          additionalProperties: { type: string }
        secrets:
          type: array
          items: { $ref: "#/components/schemas/TaskSecret" }
        deadline:
          type: string
          format: date-time
          description: When the task is given up, whether it waits or runs. Give this or timeoutMs.
          x-go-type-skip-optional-pointer: false
        timeoutMs:
          type: integer
          format: int64
          description: The deadline, counted from now. By default an hour, or the longest life that the sandbox may have.
          x-go-type-skip-optional-pointer: false
        artifacts:
          type: array
          description: Paths or globs (* ? [] **) relative to the working directory. The run must write a file for each.
          items: { type: string }
        expect:
          type: array
          items: { $ref: "#/components/schemas/TaskExpectation" }
        retries: { type: integer, minimum: 0, maximum: 10, description: How many more attempts may follow the first. }
        retryOn:
          type: string
          description: sandbox_failure (the default) retries if the sandbox dies or cannot start; any_failure also if the command or its artifacts fail.
        session:
          type: string
          pattern: "^[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}$"
          description: A name of the caller's choice. Tasks with the same key and name run in turn in one sandbox, which is paused between them.
        webhook:
          allOf: [{ $ref: "#/components/schemas/NewTaskWebhook" }]
          x-go-type-skip-optional-pointer: false
        metadata: { type: object, additionalProperties: { type: string } }
    TaskGit:
      type: object
      description: A repository to clone. Its directory becomes the working directory.
      required: [url]
      properties:
        url: { type: string, description: "An http or https URL, without credentials." }
        ref: { type: string, description: "A branch, tag or commit." }
    TaskSecret:
      type: object
      description: A stored secret to add to the sandbox's HTTPS requests, outside the sandbox. It grants no access.
      required: [name]
      properties:
        name: { type: string }
        hosts: { type: array, items: { type: string }, description: Names or *.names; by default those that the secret is bound to. }
        header: { type: string, description: 'Without it the header is Authorization, and the prefix by default "Bearer ".' }
        prefix: { type: string, description: Text before the secret's value. }
    TaskExpectation:
      type: object
      required: [artifact, json]
      properties:
        artifact: { type: string, description: The path of a file. It need not be repeated in artifacts. }
        json:
          description: What the file must hold. Its objects may have further fields.
          x-go-type: json.RawMessage
    NewTaskWebhook:
      type: object
      description: Told of the task's end, in the Standard Webhooks format.
      required: [url, secret]
      properties:
        url: { type: string }
        secret: { type: string, description: "whsec_ and then 24 to 64 random bytes in base64. It is never returned." }
    TaskStatus:
      type: string
      enum: [queued, running, succeeded, failed, cancelled, timed_out]
    Task:
      type: object
      required: [id, project, owner, status, command, sandboxId, attempt, retries, createdAt, deadline, eventsUrl, outputBytes, artifacts]
      properties:
        id: { type: string }
        project: { type: string }
        owner: { type: string, description: "Who made it, as key:NAME or sandbox:ID." }
        status: { $ref: "#/components/schemas/TaskStatus" }
        waitingFor: { type: string, description: "Why a queued task has not started, if that is known." }
        command: { type: string }
        template: { type: string }
        profile: { type: string }
        runtime: { type: string, description: "The one that was asked for, if any." }
        session: { type: string }
        metadata: { type: object, additionalProperties: { type: string } }
        sandboxId: { type: string, description: "The sandbox of the latest attempt. It is chosen first, so a queued task's may not exist yet." }
        resumed: { type: boolean, description: True if the sandbox is the one that an earlier run of the session left. }
        attempt: { type: integer, description: Counts from 1. }
        retries: { type: integer }
        createdAt: { type: string, format: date-time }
        startedAt: { type: string, format: date-time, x-go-type-skip-optional-pointer: false }
        endedAt: { type: string, format: date-time, x-go-type-skip-optional-pointer: false }
        deadline: { type: string, format: date-time }
        expiresAt: { type: string, format: date-time, description: "When the task, its output and its artifacts are removed.", x-go-type-skip-optional-pointer: false }
        exitCode: { type: integer, description: "The command's, or 128 plus a signal's number.", x-go-type-skip-optional-pointer: false }
        error:
          allOf: [{ $ref: "#/components/schemas/TaskError" }]
          x-go-type-skip-optional-pointer: false
        eventsUrl: { type: string, description: A path on this server. }
        outputBytes: { type: integer, format: int64 }
        artifacts:
          type: array
          items: { $ref: "#/components/schemas/TaskArtifact" }
        webhook:
          allOf: [{ $ref: "#/components/schemas/TaskWebhook" }]
          x-go-type-skip-optional-pointer: false
    TaskError:
      type: object
      description: Why a task or an attempt did not succeed.
      required: [code, message]
      properties:
        code:
          type: string
          description: >
            command_failed, artifact_missing, artifact_mismatch, artifacts_too_large, output_too_large,
            setup_failed, sandbox_refused, sandbox_failed, sandbox_lost, cancelled or timed_out.
        message: { type: string, description: "It may quote the sandbox, and is then untrusted." }
    TaskArtifact:
      type: object
      required: [path, sizeBytes, sha256, url]
      properties:
        path: { type: string }
        sizeBytes: { type: integer, format: int64 }
        sha256: { type: string }
        url: { type: string, description: A path on this server. }
    TaskWebhook:
      type: object
      required: [url, status, attempts]
      properties:
        url: { type: string }
        status: { type: string, enum: [pending, delivered, failed] }
        attempts: { type: integer }
        lastError: { type: string }
    TaskEvent:
      type: object
      required: [id, type, at, attempt]
      properties:
        id: { type: integer, format: int64, description: "Counts from 1, without gaps." }
        type: { type: string, enum: [status, stdout, stderr] }
        at: { type: string, format: date-time, description: When the server stored it. }
        attempt: { type: integer }
        data: { type: string, description: Output. A character is never split between events. }
        encoding: { $ref: "execute.yaml#/components/schemas/ExecuteEncoding" }
        status: { $ref: "#/components/schemas/TaskStatus" }
        exitCode: { type: integer, x-go-type-skip-optional-pointer: false }
        error:
          allOf: [{ $ref: "#/components/schemas/TaskError" }]
          x-go-type-skip-optional-pointer: false
    TaskNotice:
      type: object
      description: The body of a webhook.
      required: [type, timestamp, data]
      properties:
        type: { type: string, description: "task. and the final status, such as task.succeeded." }
        timestamp: { type: string, format: date-time }
        data: { $ref: "#/components/schemas/Task" }
