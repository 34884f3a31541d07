//go:build soak

package soak

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"cubby/internal/client"
)

// An item's path starts with where it is kept.
const (
	onDisk    = "/home/user/"
	inMemory  = "/dev/shm/"
	inVolume  = volumeMount + "/"
	asProcess = "process:"

	volumeMount = "/data"
)

// showItems prints a digest and a path for each item. A process's digest is "alive", and a tree's its number of files.
const showItems = `shopt -s nullglob; sha256sum /dev/null /home/user/*.item /dev/shm/*.item /data/*.item &&
for each in /home/user/*.tree; do echo "$(ls -U $each | wc -l) $each"; done &&
for each in /proc/[0-9]*; do read -rd '' name <$each/cmdline
[[ $name == process:* ]] && echo "alive $name"; done 2>/dev/null; echo end`

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// size is spread evenly over the powers of two, up to 2 MiB.
func (a *actor) size() int { return 1 + a.random.IntN(2<<a.random.IntN(21)) }

// put adds an item. A call into a sandbox that fails may yet have begun, and may end later.
func (a *actor) put(what string, b *modelSandbox, path, digest string, call func(context.Context) error) {
	result := a.try(what, b.ID, call)
	a.note("that was %s", path)
	added := item{digest, result == acknowledged}
	if strings.HasPrefix(path, inVolume) {
		a.volume.items[path] = added
	} else {
		b.possibleStates = b.possibleStates.after(acknowledged, func(from state) possibleStates {
			return possibleStates{{from.status, from.items.with(path, added)}}
		})
	}
	if result != acknowledged {
		a.reconcile(result, nil)
	}
}

func (a *actor) command(b *modelSandbox) {
	name, size, where := a.nextName(), a.size(), onDisk
	if a.savesMemory() {
		where = []string{onDisk, onDisk, onDisk, inMemory, inMemory, asProcess}[a.random.IntN(6)]
	}
	if a.usesVolume && a.random.IntN(3) == 0 {
		where = inVolume
	}
	path := where + name + ".item"
	script := fmt.Sprintf("head -c %d <(yes %s) >%s", size, name, path)
	digest := digestOf(bytes.Repeat([]byte(name+"\n"), size/len(name)+1)[:size])
	if where == asProcess {
		script, digest = fmt.Sprintf(`(exec -a %s sleep 1d) &>/dev/null & until grep -q ^process: /proc/$!/cmdline; `+
			`do kill -0 $! || exit; done`, path), "alive"
	}
	a.put("command", b, path, digest, func(ctx context.Context) error {
		_, err := b.Output(ctx, client.Shell(script))
		return err
	})
}

func (b *modelSandbox) holds(suffix string) bool {
	for path := range b.possibleStates[0].items {
		if strings.HasSuffix(path, suffix) {
			return true
		}
	}
	return false
}

const largeProcess = ".large"

// checkOwnMemory keeps changing a little of its 64 MB, and exits if it finds them otherwise than it left them.
const checkOwnMemory = `import random, time, zlib
data = bytearray(random.randbytes(1 << 20)) * 64
crc = zlib.crc32(data)
while time.sleep(5) or zlib.crc32(data) == crc:
    for _ in range(50): data[random.randrange(len(data))] ^= 1
    crc = zlib.crc32(data)`

// startLargeProcess gives a sandbox one such process.
func (a *actor) startLargeProcess(b *modelSandbox) {
	if b.holds(largeProcess) {
		return
	}
	path := asProcess + a.nextName() + largeProcess
	script := fmt.Sprintf(`(PYTHONHOME=/usr exec -a %s python3 -c '%s') &>/dev/null & `+
		`until (($(ps -o rss= -p $!) > 65536)); do kill -0 $! && sleep 0.1 || exit; done`, path, checkOwnMemory)
	a.put("start a large process", b, path, "alive", func(ctx context.Context) error {
		_, err := b.Output(ctx, client.Shell(script))
		return err
	})
}

// makeTree gives a sandbox many small files, once.
func (a *actor) makeTree(b *modelSandbox) {
	const files = "10000"
	if b.holds(".tree") {
		return
	}
	path := onDisk + a.nextName() + ".tree"
	a.put("make many files", b, path, files, func(ctx context.Context) error {
		_, err := b.Output(ctx, client.Shell(fmt.Sprintf("mkdir %s && seq %s | split -l 1 -a 4 - %[1]s/", path, files)))
		return err
	})
}

func (a *actor) newItem(where string) (path string, data []byte) {
	path, data = where+a.nextName()+".item", make([]byte, a.size())
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(path))).Read(data) // It cannot fail.
	return path, data
}

func (a *actor) upload(b *modelSandbox) {
	path, data := a.newItem(onDisk)
	a.put("upload", b, path, digestOf(data), func(ctx context.Context) error {
		return b.Upload(ctx, path, bytes.NewReader(data))
	})
}

func (a *actor) download(b *modelSandbox) {
	items := b.possibleStates[0].items.filesOnly()
	maps.DeleteFunc(items, func(path string, each item) bool { return !each.acknowledged || !strings.HasSuffix(path, ".item") })
	if len(b.possibleStates) > 1 || len(items) == 0 {
		return
	}
	path := slices.Sorted(maps.Keys(items))[a.random.IntN(len(items))]
	var data []byte
	result := a.try("download", b.ID, func(ctx context.Context) error {
		file, err := b.Download(ctx, path)
		if err == nil {
			defer file.Close()
			data, err = io.ReadAll(file)
		}
		return err
	})
	if result != acknowledged {
		a.reconcile(result, nil)
	} else if digestOf(data) != items[path].digest {
		a.fail("%s of sandbox %s has changed, and has %d bytes", path, b.ID, len(data))
	}
}

// inspect keeps the states that agree with what a sandbox holds, and reports whether it could look.
func (a *actor) inspect(b *modelSandbox) bool {
	var output string
	result := a.try("inspect", b.ID, func(ctx context.Context) (err error) {
		output, err = b.Output(ctx, client.Shell(showItems))
		if err == nil && !strings.HasSuffix(output, "end\n") {
			a.fail("sandbox %s ended a command well, and left out its output: %q", b.ID, output)
		}
		return err
	})
	if result != acknowledged {
		a.reconcile(result, nil)
		return false
	}
	shown, shownInVolume := map[string]string{}, map[string]string{}
	for line := range strings.Lines(output) {
		switch fields := strings.Fields(line); {
		case len(fields) != 2 || fields[1] == "/dev/null":
		case strings.HasPrefix(fields[1], inVolume):
			shownInVolume[fields[1]] = fields[0]
		default:
			shown[fields[1]] = fields[0]
		}
	}
	if a.usesVolume {
		if found := a.volume.items.differences(shownInVolume); len(found) > 0 {
			a.fail("in the volume of sandbox %s:\n%s", b.ID, strings.Join(found, "\n"))
		}
	}
	fitting := b.possibleStates.where(func(each state) bool { return len(each.items.differences(shown)) == 0 })
	if len(fitting) == 0 {
		a.fail("in sandbox %s:\n%s\nits log:\n%s", b.ID, strings.Join(b.possibleStates[0].items.differences(shown), "\n"),
			a.logOf(b.ID))
	}
	b.possibleStates = fitting
	return true
}
