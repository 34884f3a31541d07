package bench

import (
	"bytes"
	"context"
	"fmt"

	"cubby/internal/client"
	"cubby/internal/model"
	"cubby/internal/util/ids"
)

// workloadSetUp makes three projects of the tree: each of its folders becomes
// an npm package, and each file a Python module with a test. None needs a network.
const workloadSetUp = `set -e
mkdir repository packages tests && cd repository && tar -xf ` + jobInput + `
for folder in */*; do
	name=part${folder#*/}
	printf '{"name": "%s", "version": "1.0.0"}' $name >$folder/package.json
	tar -czf ../packages/$name.tgz -C ${folder%/*} ${folder#*/}
done
for file in */*/*.txt; do
	name=${file##*/}
	printf '%s\n' 'import collections, pathlib, tempfile, unittest' 'class Test(unittest.TestCase):' '  def test_copy(self):' \
		"    text = pathlib.Path('$PWD/$file').read_text()" '    with tempfile.TemporaryFile("w+") as copy:' \
		'      copy.write(text); copy.seek(0)' \
		'      self.assertEqual(collections.Counter(copy.read().split()), collections.Counter(text.split()))' \
		>../tests/test_${name%.txt}.py
done
git init --quiet && git add . && git commit --quiet -m tree && git gc --quiet`

// workloads each run in a new, empty folder.
var workloads = []struct{ name, script string }{
	{
		"npm install",
		`echo {} >package.json; npm install --offline --no-audit --no-fund --no-update-notifier --cache cache ../packages/*.tgz`,
	},
	{"git clone", `git clone --quiet file://` + jobDir + `/repository`},
	{"a Python test run", `python -B -m unittest discover --quiet --start-directory ../tests`},
}

// measureWorkloads compares common work of AI agents under gVisor with the same work in a container.
func measureWorkloads(ctx context.Context, r *rig) (rows []Row, err error) {
	s, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	input, err := newTree(r.scaled(treeFiles))
	if err != nil {
		return nil, err
	}
	var sandboxes []*client.Sandbox
	for _, name := range []string{model.GVisor, model.Container} {
		sandbox, err := s.createUnder(ctx, name, true)
		if err == nil {
			err = sandbox.Upload(ctx, jobInput, bytes.NewReader(input.archive))
		}
		if err == nil {
			_, err = sandbox.Output(ctx, client.Shell(workloadSetUp))
		}
		if err != nil {
			return nil, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	for _, work := range workloads {
		samples, err := interleave(ctx, r.slowRounds(), inNewFolder(ctx, sandboxes[0], work.script),
			inNewFolder(ctx, sandboxes[1], work.script))
		if err != nil {
			return rows, fmt.Errorf("%s: %w", work.name, err)
		}
		rows = append(rows, compare(work.name, samples[0], "the same in a container", samples[1], 1.5))
	}
	return rows, nil
}

func inNewFolder(ctx context.Context, sandbox *client.Sandbox, script string) trial {
	return timed(func() error {
		_, err := sandbox.Output(ctx, client.Shell(fmt.Sprintf("set -e; mkdir %s; cd %[1]s; %s", ids.New(), script)))
		return err
	})
}
