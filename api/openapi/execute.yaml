openapi: 3.0.3
info: { title: "Cubby: execute", version: "1" }
security: [{ apiKey: [] }]
paths:
  /api/execute:
    post:
      summary: Run a command or code in a sandbox, in one call
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/ExecuteRequest" } } }
      responses:
        "200":
          description: It ran. A failure or a timeout of the command or code is told in the body.
          content: { application/json: { schema: { $ref: "#/components/schemas/ExecuteResponse" } } }
        default: &failure { $ref: "common.yaml#/components/responses/Failure" }
  /api/execute/sessions/{session}:
    parameters: [{ name: session, in: path, required: true, schema: { type: string } }]
    delete:
      summary: End one of the caller's sessions, and destroy its sandbox
      responses:
        "204": { description: "The session has no sandbox now, whether or not it had one." }
        default: *failure
components:
  schemas:
    ExecuteRequest:
      type: object
      description: Give either command or code.
      properties:
        command: { type: string, description: Text for a login shell. }
        code: { type: string, description: A cell for the code interpreter. }
        language: { type: string, description: The language of code; python by default. }
        files:
          type: array
          description: Files to write first.
          items: { $ref: "#/components/schemas/ExecuteFile" }
        artifacts:
          type: array
          description: Files to return, as paths or globs (* ? [] **) relative to the working directory.
          items: { type: string }
        envs:
          type: object
          description: Variables for this call alone.
          additionalProperties: { type: string }
        timeoutMs:
          type: integer
          format: int64
          description: How long the command or code may run; 30000 by default.
          x-go-type-skip-optional-pointer: false
        profile: { type: string }
        template: { type: string, description: "By default the profile's; failing that base for a command, and code-interpreter-v1 for code." }
        runtime: { type: string, description: "container, gvisor or microvm. By default the profile's; failing that the template's." }
        session:
          type: string
          pattern: "^[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}$"
          description: A name of the caller's choice. Calls with the same key and name share a sandbox, as cleanup says.
        cleanup:
          type: string
          description: >
            after_each_call, after_each_agent or periodic. Without a session it is after_each_call. With one it is by default
            the profile's, and failing that after_each_agent. It may not keep a sandbox for longer than the profile's.
        idleTimeoutMs:
          type: integer
          format: int64
          description: How long a session's sandbox waits for the next call; by default the profile's, and failing that 15 minutes.
          x-go-type-skip-optional-pointer: false
        intervalMs:
          type: integer
          format: int64
          description: The age at which periodic cleanup replaces a sandbox; by default the profile's, and failing that an hour.
          x-go-type-skip-optional-pointer: false
    ExecuteFile:
      type: object
      required: [path, content]
      properties:
        path: { type: string, description: Relative to the working directory. }
        content: { type: string }
        encoding: { $ref: "#/components/schemas/ExecuteEncoding" }
    ExecuteEncoding:
      type: string
      enum: [text, base64]
      description: How content holds the file; text by default. An artifact is text if it is UTF-8 without NUL.
    ExecuteResponse:
      type: object
      required: [exitCode, stdout, stderr, timedOut, results, artifacts, sandboxID, newSandbox, durationMs]
      properties:
        exitCode: { type: integer, description: "The command's, or 128 plus a signal's number; 1 if code raised an error; 124 after a timeout." }
        stdout: { type: string }
        stderr: { type: string }
        stdoutOmittedBytes: { type: integer, format: int64, description: How much was cut from the middle of stdout. }
        stderrOmittedBytes: { type: integer, format: int64, description: How much was cut from the middle of stderr. }
        timedOut: { type: boolean }
        error:
          allOf: [{ $ref: "#/components/schemas/ExecuteError" }]
          x-go-type-skip-optional-pointer: false
        results:
          type: array
          description: What code displayed, and the value of its last expression.
          items: { $ref: "#/components/schemas/ExecuteResult" }
        resultsOmitted: { type: integer, description: How many results did not fit. }
        artifacts:
          type: array
          items: { $ref: "#/components/schemas/ExecuteFile" }
        artifactsOmitted:
          type: array
          description: The patterns that matched nothing, and the files that could not be returned.
          items: { $ref: "#/components/schemas/ExecuteOmission" }
        sandboxID: { type: string }
        newSandbox: { type: boolean, description: False if an earlier call of the session used this sandbox. }
        durationMs: { type: integer, format: int64, description: How long the command or code ran. }
    ExecuteError:
      type: object
      description: The error that code raised, or why a command was stopped.
      required: [name, value]
      properties:
        name: { type: string }
        value: { type: string }
        traceback: { type: string }
    ExecuteResult:
      type: object
      description: One value in each form that it has, spelled as E2B's code interpreter does. Images and PDF are in base64.
      required: [is_main_result]
      properties:
        is_main_result: { type: boolean }
        text: { type: string }
        html: { type: string }
        markdown: { type: string }
        latex: { type: string }
        svg: { type: string }
        javascript: { type: string }
        png: { type: string }
        jpeg: { type: string }
        pdf: { type: string }
        json: {}
        data: {}
        chart: {}
        extra: { type: object, additionalProperties: {} }
      x-go-type: interpreterapi.Result
      x-go-type-import: { path: cubby/internal/proto/interpreterapi }
    ExecuteOmission:
      type: object
      required: [path, reason]
      properties:
        path: { type: string }
        reason: { type: string }
