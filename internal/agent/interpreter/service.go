// Package interpreter is the code interpreter: it runs cells in the Jupyter kernels
// that a sandbox has installed, and serves E2B's routes for them.
package interpreter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/interpreterapi"
)

const (
	defaultLanguage = "python"
	// maxContexts is more Jupyter kernels than fit in a large sandbox's memory.
	maxContexts = 256
)

var (
	aliases = map[string]string{"js": "javascript", "ts": "typescript"}

	errNoJupyterKernel = errors.New("this sandbox has no Jupyter kernel")
)

// Service holds a sandbox's contexts.
type Service struct {
	settings *settings.Store
	spawner  *spawn.Spawner
	// dir holds each Jupyter kernel's connection file and sockets.
	dir string

	mu       sync.Mutex
	contexts []*codeContext
	// defaults holds each language's default context, for cells that name no context.
	defaults map[string]*codeContext
}

// NewService returns an interpreter that does nothing until it is used.
func NewService(settings *settings.Store, spawner *spawn.Spawner, dir string) *Service {
	return &Service{settings: settings, spawner: spawner, dir: dir, defaults: map[string]*codeContext{}}
}

// Warm starts the default Jupyter kernel for Python, if one is installed, and imports what most cells need.
func (s *Service) Warm(ctx context.Context) error {
	c, err := s.defaultContext(defaultLanguage)
	if errors.Is(err, errNoJupyterKernel) {
		return nil
	} else if err != nil {
		return err
	}
	return c.warm(ctx)
}

// UnusedKernels lists the pids of the Jupyter kernels that have started, and have not run a cell.
func (s *Service) UnusedKernels() (pids []int) {
	s.mu.Lock()
	contexts := slices.Clone(s.contexts)
	s.mu.Unlock()
	for _, c := range contexts {
		c.mu.Lock()
		if k := c.jupyterKernel; k != nil && k.process.Running() && !k.ranCell.Load() {
			pids = append(pids, k.process.Pid())
		}
		c.mu.Unlock()
	}
	return pids
}

func canonical(language string) string {
	language = cmp.Or(strings.ToLower(strings.TrimSpace(language)), defaultLanguage)
	return cmp.Or(aliases[language], language)
}

func (s *Service) defaultContext(language string) (*codeContext, error) {
	language = canonical(language)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.defaults[language]; c != nil {
		return c, nil
	}
	c, err := s.addLocked(language, "")
	if err == nil {
		s.defaults[language] = c
	}
	return c, err
}

func (s *Service) add(language, cwd string) (*codeContext, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addLocked(canonical(language), cwd)
}

func (s *Service) addLocked(language, cwd string) (*codeContext, error) {
	if len(s.contexts) >= maxContexts {
		return nil, rpc.Errorf(connect.CodeResourceExhausted, "a sandbox has at most %d contexts: remove one first", maxContexts)
	}
	actor, err := s.settings.Actor("")
	if err != nil {
		return nil, err
	}
	spec, err := findSpec(actor, language)
	if err != nil {
		return nil, err
	}
	c := &codeContext{
		Context: interpreterapi.Context{ID: uuid.NewString(), Language: language, Cwd: actor.Resolve(cwd)},
		service: s, spec: spec, dialect: dialectOf(spec), execLock: semaphore.NewWeighted(1),
	}
	s.contexts = append(s.contexts, c)
	return c, nil
}

// findSpec does not cache, so a Jupyter kernel works as soon as it is installed.
func findSpec(actor settings.Actor, language string) (jupyter.Spec, error) {
	specs, specErrs := jupyter.FindSpecs(actor.Environ(nil))
	var installed []string
	for _, spec := range specs {
		installed = append(installed, spec.Language)
	}
	found := slices.Index(installed, language)
	if found < 0 && language == "javascript" {
		// JavaScript is valid TypeScript, and Deno registers itself under that language only.
		found = slices.Index(installed, "typescript")
	}
	if found >= 0 {
		return specs[found], nil
	}
	advice := "create it from the template code-interpreter-v1, or install one (for Python: pip install ipykernel)"
	if len(installed) > 0 {
		slices.Sort(installed)
		advice = "it has kernels for " + strings.Join(slices.Compact(installed), ", ")
	}
	missing := fmt.Errorf("%w for the language %.100q: %s", errNoJupyterKernel, language, advice)
	return jupyter.Spec{}, connect.NewError(connect.CodeInvalidArgument, errors.Join(missing, specErrs))
}

func (s *Service) find(id string) (*codeContext, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.contexts {
		if c.ID == id {
			return c, nil
		}
	}
	return nil, rpc.Errorf(connect.CodeNotFound, "context %.100q was not found", id)
}

func (s *Service) remove(c *codeContext) {
	s.mu.Lock()
	s.contexts = slices.DeleteFunc(s.contexts, func(other *codeContext) bool { return other == c })
	if s.defaults[c.Language] == c {
		delete(s.defaults, c.Language)
	}
	s.mu.Unlock()
	c.stop(errRemoved)
}

func (s *Service) list() []interpreterapi.Context {
	// Clients expect these two contexts from the start. Their Jupyter kernels still start only on first use.
	for _, language := range []string{defaultLanguage, "javascript"} {
		_, _ = s.defaultContext(language)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []interpreterapi.Context{}
	for _, c := range s.contexts {
		all = append(all, c.Context)
	}
	return all
}
