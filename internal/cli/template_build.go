package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/dockerfile"
	"cubby/internal/proto/rest"
	"cubby/internal/util/gunzip"
)

// passwordVariable keeps a registry's password off the command line.
const passwordVariable = "CUBBY_REGISTRY_PASSWORD"

// buildFlags are those that build and import share.
type buildFlags struct {
	rest.NewBuild
	startCmd, readyCmd string
	noCache            bool
}

func (b *buildFlags) declare(cmd *cobra.Command) {
	sizeFlags(cmd, &b.Size, &b.CPUCount, &b.MemoryMB, &b.DiskSizeMB)
	runtimeFlag(cmd, &b.Runtime,
		"what isolates its steps and its sandboxes (default: that of the template that it starts from, or gvisor)")
	flags := cmd.Flags()
	flags.StringSliceVar(&b.Tags, "tag", nil, "give the build this tag in place of default (repeatable)")
	flags.StringVar(&b.startCmd, "start-cmd", "", "a service that every sandbox has running from its start")
	flags.StringVar(&b.readyCmd, "ready-cmd", "", "a command that succeeds once the service is up (default: wait 20s)")
	flags.BoolVar(&b.noCache, "no-cache", false, "run every step again")
}

// upload is a tar that a plan names by its hash.
type upload struct {
	hash  string
	write func(io.Writer) error
}

// run builds a template, and shows its log on standard error. locate returns a step's place in its Dockerfile, or "".
func (b *buildFlags) run(c *invocation, name string, plan rest.BuildPlan, uploads []upload, locate func(step int) string) error {
	b.Name = name
	build, err := c.api.RequestBuild(c.ctx, b.NewBuild)
	if err != nil {
		return err
	}
	plan.StartCmd, plan.ReadyCmd, plan.Force = cmp.Or(b.startCmd, plan.StartCmd), cmp.Or(b.readyCmd, plan.ReadyCmd), b.noCache
	for i := 0; err == nil && i < len(uploads); i++ {
		err = build.Upload(c.ctx, uploads[i].hash, uploads[i].write)
	}
	if err == nil {
		err = build.Start(c.ctx, plan)
	}
	var outcome rest.BuildProgress
	if err == nil {
		outcome, err = build.Logs(c.ctx, true, func(entry rest.BuildLogEntry) {
			if entry.Level != "error" { // The failure follows.
				fmt.Fprintln(c.ErrOrStderr(), sanitize(entry.Message, "\t"))
			}
		})
	}
	if err != nil {
		detached, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), cleanUpTimeout)
		defer cancel()
		_ = build.Cancel(detached) // The first error says more.
		return err
	}
	if reason := outcome.Reason; reason != nil {
		step, _ := strconv.Atoi(reason.Step)
		return errors.New(locate(step) + reason.Message)
	}
	built, err := c.api.Template(c.ctx, build.TemplateID)
	if err != nil {
		return err
	}
	if !strings.Contains(name, ":") && len(b.Tags) > 0 {
		name += ":" + b.Tags[0]
	}
	return c.show(built, row(strings.ToLower(name)))
}

func templateBuildCommand() *cobra.Command {
	var flags buildFlags
	var file, dir, username string
	var buildArgs pairs
	cmd := &cobra.Command{
		Use: "build [NAME[:TAG]]", Short: "Build a template from a Dockerfile, without Docker, and print its name",
		Long: `Build a template from a Dockerfile, without Docker, and print its name, which by
default is that of the context's directory. FROM names a template or an image.
CMD and ENTRYPOINT give the start command, and HEALTHCHECK the ready command.`,
		Example: `  cubby template build web -f Dockerfile --size medium
  cubby sandbox create web`,
		RunE: withClient(func(c *invocation) error {
			file = cmp.Or(file, filepath.Join(dir, "Dockerfile"))
			dir, err := filepath.Abs(cmp.Or(dir, filepath.Dir(file)))
			if err != nil {
				return err
			}
			parsed, err := parseDockerfile(c, file, buildArgs)
			if err != nil {
				return err
			}
			plan, err := basePlan(c, parsed.From, username)
			if err != nil {
				return err
			}
			files, err := dockerfile.OpenContext(dir, file)
			if err != nil {
				return err
			}
			defer files.Close()
			locate := func(step int) string {
				if step < 1 || step > len(parsed.Steps) || parsed.Steps[step-1].Line == 0 {
					return ""
				}
				return fmt.Sprintf("%s: line %d: ", file, parsed.Steps[step-1].Line)
			}
			var uploads []upload
			for i, step := range parsed.Steps {
				if step.Sources != nil {
					bundle, err := files.Pack(step.Sources)
					if err != nil {
						return fmt.Errorf("%s%w", locate(i+1), err)
					}
					step.Args[0], step.FilesHash = bundle.Source, bundle.Hash
					uploads = append(uploads, upload{bundle.Hash, bundle.Write})
				}
				plan.Steps = append(plan.Steps, step.BuildStep)
			}
			plan.StartCmd, plan.ReadyCmd = parsed.StartCmd, parsed.ReadyCmd
			return flags.run(c, c.argumentOr(0, filepath.Base(dir)), plan, uploads, locate)
		}),
	}
	flags.declare(cmd)
	cmd.Flags().StringVarP(&file, "file", "f", "", "the Dockerfile (default: Dockerfile in the context)")
	cmd.Flags().StringVar(&dir, "context", "", "the directory that COPY takes files from (default: the Dockerfile's)")
	cmd.Flags().Var(variables{&buildArgs}, "build-arg", "give an ARG its value; a bare KEY passes on its value here (repeatable)")
	cmd.Flags().StringVar(&username, "registry-user", "", "log in to FROM's registry, with the password in "+passwordVariable)
	return cmd
}

func parseDockerfile(c *invocation, name string, buildArgs map[string]string) (dockerfile.File, error) {
	file, err := os.Open(name)
	if err != nil {
		return dockerfile.File{}, err
	}
	defer file.Close()
	parsed, err := dockerfile.Parse(file, buildArgs)
	if err != nil {
		return parsed, fmt.Errorf("%s: %w", name, err)
	}
	for _, note := range parsed.Notes {
		c.notice("%s: %s", name, note)
	}
	return parsed, nil
}

// basePlan takes FROM as a template if a template has that name, as Docker prefers a local image. An alias does not
// count: FROM python means the image.
func basePlan(c *invocation, from, username string) (rest.BuildPlan, error) {
	if username != "" {
		login := rest.RegistryLogin{Type: "registry", Username: username, Password: os.Getenv(passwordVariable)}
		if login.Password == "" {
			return rest.BuildPlan{}, errors.New("--registry-user needs the password in " + passwordVariable)
		}
		return rest.BuildPlan{FromImage: from, FromImageRegistry: &login}, nil
	}
	name, tag, _ := strings.Cut(strings.ToLower(from), ":")
	found, err := c.api.Template(c.ctx, name)
	switch {
	case client.IsNotFound(err):
	case err != nil:
		return rest.BuildPlan{}, err
	case found.IsDefault && found.TemplateID == name && tag == "",
		!found.IsDefault && slices.Contains(found.Tags, cmp.Or(tag, "default")):
		return rest.BuildPlan{FromTemplate: from}, nil
	}
	return rest.BuildPlan{FromImage: from}, nil
}

func templateImportCommand() *cobra.Command {
	var flags buildFlags
	var image string
	cmd := &cobra.Command{
		Use: "import NAME[:TAG] ARCHIVE", Short: "Make a template of an archive that `docker save` wrote, and print its name",
		Example: `  docker save my-image -o my-image.tar
  cubby template import my-image my-image.tar`,
		RunE: withClient(func(c *invocation) error {
			archive, err := openArchive(c.args[1])
			if err != nil {
				return err
			}
			plan := rest.BuildPlan{FromArchive: &rest.SavedImage{FilesHash: archive.hash, Image: image}}
			return flags.run(c, c.args[0], plan, []upload{archive}, func(int) string { return "" })
		}),
	}
	flags.declare(cmd)
	cmd.Flags().StringVar(&image, "image", "", "the tag of the image to take, if the archive has several")
	return cmd
}

// openArchive makes an upload of a tar file, gzipped or not.
func openArchive(name string) (upload, error) {
	if about, err := os.Stat(name); err == nil && !about.Mode().IsRegular() {
		return upload{}, fmt.Errorf("%s is not a file; write the archive with `docker save -o FILE`", name)
	}
	write := func(w io.Writer) error {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		content, err := gunzip.IfCompressed(file)
		if err == nil {
			_, err = io.Copy(w, content)
		}
		return err
	}
	hash := sha256.New()
	err := write(hash)
	return upload{fmt.Sprintf("%x", hash.Sum(nil)), write}, err
}
