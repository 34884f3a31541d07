package bench

import (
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
func measureWorkloads(r *rig) {
	s, input := r.startServer("--pool-size=0"), newTree(r.scaled(treeFiles))
	gvisor, container := s.createWithTree(model.GVisor, input), s.createWithTree(model.Container, input)
	gvisor.shell(workloadSetUp)
	container.shell(workloadSetUp)
	for _, work := range workloads {
		in := func(sandbox box) trial {
			return timed(func() {
				script := fmt.Sprintf("set -e; mkdir %s; cd %[1]s; %s", ids.New(), work.script)
				_, err := sandbox.Output(r.ctx, client.Shell(script))
				expect(err == nil, "%s: %v", work.name, err)
			})
		}
		samples := r.interleave(r.slowRounds(), in(gvisor), in(container))
		r.report(compare(work.name, samples[0], "the same in a container", samples[1], 1.5))
	}
}
