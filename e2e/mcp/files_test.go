package mcp

import (
	"fmt"
	"strings"
	"sync"
)

func files(a agent) {
	a = a.create(nil)
	a.equal(a.call("sandbox_file_write", args{"path": "d/é.txt", "content": "мир"}).text, "File written: d/é.txt (6 bytes)")
	a.equal(a.call("sandbox_file_read", args{"path": "/home/user/d/é.txt"}).text, "мир")
	a.call("sandbox_file_write", args{"path": "d/empty", "content": ""})
	a.equal(a.call("sandbox_file_read", args{"path": "d/empty"}).text, "")
	a.call("sandbox_file_read", args{"path": "/proc/meminfo"}).says("MemTotal")
	a.fails("sandbox_file_read", args{"path": "missing"}, "Error: ", "missing")
	a.fails("sandbox_file_read", args{"path": "d"}, "directory")

	for range 2 {
		a.equal(a.call("sandbox_file_mkdir", args{"path": "d/sub/deep"}).text, "Directory created: d/sub/deep")
	}
	a.fails("sandbox_file_mkdir", args{"path": "d/empty"}, "not a directory")
	a.equal(a.call("sandbox_file_list", args{"path": "d"}).text, "[FILE] empty\n[DIR] sub\n[FILE] é.txt")
	a.equal(a.call("sandbox_file_list", args{"path": "d/sub/deep"}).text, "")
	a.call("sandbox_file_list", nil).says("[DIR] d")

	a.sh("ln -s nowhere link")
	a.call("sandbox_file_info", args{"path": "d/é.txt"}).says("modifiedTime").has(args{
		"name": "é.txt", "type": "file", "path": "/home/user/d/é.txt", "size": 6, "mode": 0o644, "permissions": "-rw-r--r--",
		"owner": "user", "group": "user",
	})
	a.call("sandbox_file_info", args{"path": "link"}).has(args{"type": "symlink", "symlinkTarget": "nowhere"})
	a.fails("sandbox_file_info", args{"path": "missing"}, "missing")

	for _, taken := range []string{"d/empty", "link"} {
		a.fails("sandbox_file_rename", args{"oldPath": "d/é.txt", "newPath": taken}, "exists already")
	}
	a.call("sandbox_file_rename", args{"oldPath": "d", "newPath": "e"}).has(args{"from": "d", "to": "e", "type": "dir"})
	a.call("sandbox_file_exists", args{"path": "e/é.txt"}).has(args{"path": "e/é.txt", "exists": true})
	a.equal(a.call("sandbox_file_remove", args{"path": "e"}).text, "Removed: e")
	a.call("sandbox_file_exists", args{"path": "e"}).has(args{"exists": false})
	a.fails("sandbox_file_remove", args{"path": "e"}, "/home/user/e")
	a.fails("sandbox_file_remove", args{"path": ""}, "path")
}

func longFiles(a agent) {
	a = a.create(nil)
	whole := "x" + strings.Repeat("€😀я", 60_000) + "end"
	a.call("sandbox_file_write", args{"path": "long", "content": whole})
	head, rest, _ := strings.Cut(a.call("sandbox_file_read", args{"path": "long"}).text, "\n[... ")
	notice, tail, _ := strings.Cut(rest, " ...]\n")
	var omitted, total, offset int
	a.scan(notice, "%d of %d bytes omitted. Call again with offset %d", &omitted, &total, &offset)
	a.equal([]int{total, len(head) + omitted + len(tail), offset}, []int{len(whole), len(whole), len(head)})
	a.equal(strings.HasSuffix(whole, tail) && len(head)+len(tail) <= 200_000, true)
	for more := true; more; {
		var part string
		part, notice, more = strings.Cut(a.call("sandbox_file_read", args{"path": "long", "offset": offset}).text, "\n[... ")
		head += part
		if more {
			a.scan(notice, "%d more bytes. Call again with offset %d", &omitted, &offset)
		}
	}
	a.equal(head == whole, true)
	a.equal(a.call("sandbox_file_read", args{"path": "long", "offset": 2, "limit": 8}).text,
		"😀я\n[... 539994 more bytes. Call again with offset 10 ...]")
	a.equal(a.call("sandbox_file_read", args{"path": "long", "offset": len(whole)}).text, "")
	a.fails("sandbox_file_read", args{"path": "long", "offset": len(whole) + 1}, "past the end")

	a.sh("mkdir many; cd many; touch {0000..1002}")
	listing := a.call("sandbox_file_list", args{"path": "many"}).says("0999\n[... 3 more entries. Call again with offset 1000")
	a.equal(strings.Count(listing.text, "[FILE]"), 1000)
	a.equal(a.call("sandbox_file_list", args{"path": "many", "offset": 1000}).text, "[FILE] 1000\n[FILE] 1001\n[FILE] 1002")
}

func edit(a agent) {
	a = a.create(nil)
	a.sh(`printf '\xef\xbb\xbfone\r\ntwo\r\ntwo\xff\r\n' > f; chmod 755 f; seq -f '<%g>' 20 > list`)
	a.fails("sandbox_file_edit", args{"path": "f", "oldText": "two", "newText": "2"}, "2 times")
	a.fails("sandbox_file_edit", args{"path": "f", "oldText": "three", "newText": "3"}, "unchanged")
	a.fails("sandbox_file_edit", args{"path": "f", "oldText": "", "newText": "3"}, "oldText")
	a.call("sandbox_file_edit", args{"path": "f", "oldText": "one\ntwo", "newText": "$1\n\ntwo"}).has(args{"replacements": 1})
	a.call("sandbox_file_edit",
		args{"path": "f", "oldText": "two", "newText": "", "replaceAll": true}).has(args{"replacements": 2})
	a.equal(a.sh("stat -c '%a %U' f; cat -v f"), "755 user\nM-oM-;M-?$1^M\n^M\n^M\nM-^?^M\n")

	var together sync.WaitGroup
	for i := range 20 {
		together.Go(func() {
			_, _ = a.session.CallTool(a.Context(),
				a.params("sandbox_file_edit", args{"path": "list", "oldText": fmt.Sprintf("<%d>", i+1), "newText": "done"}))
		})
	}
	together.Wait()
	a.equal(a.sh("cat list"), strings.Repeat("done\n", 20))
}

func search(a agent) {
	a = a.create(nil)
	a.sh(`mkdir -p p/node_modules p/.git; cd p; printf 'one\r\nNeedle 42\r\n' > 'a: b.py'; seq 1500 > numbers
		echo needle | tee node_modules/m.py .git/g.py $'line\nend.txt'; printf 'needle\0' > binary
		python -c 'print("a" * 9000 + "-pin-" + "b" * 9000)' > minified`)
	find := func(with args) string {
		a.Helper()
		if with["path"] == nil {
			with["path"] = "p"
		}
		return a.call("sandbox_file_search", with).text
	}
	a.equal(find(args{"pattern": `needle \d+$`, "ignoreCase": true}), "/home/user/p/a: b.py:2 (byte 5): Needle 42")
	a.equal(find(args{"pattern": "needle"}), `/home/user/p/line\nend.txt:1 (byte 0): needle`)
	a.equal(find(args{"pattern": "needle", "glob": "*.py"}), "No matches.")
	a.equal(find(args{"pattern": "needle", "path": "p/node_modules"}), "/home/user/p/node_modules/m.py:1 (byte 0): needle")
	a.equal(find(args{"glob": "**/*.py"}), "/home/user/p/a: b.py")
	a.equal(find(args{"glob": "*.py", "path": "p/node_modules"}), "/home/user/p/node_modules/m.py")
	a.equal(find(args{"pattern": "'; touch ran; '"})+a.sh("find -name ran"), "No matches.")
	long := find(args{"pattern": "-pin-"})
	a.equal(strings.Contains(long, "aa-pin-bb") && len(long) < 1000, true)

	a.call("sandbox_file_search",
		args{"pattern": ".", "path": "p/numbers"}).says(": 1000\n[... more matches. Call again with offset 1000")
	a.equal(strings.Count(find(args{"pattern": ".", "path": "p/numbers", "offset": 1000}), "\n"), 499)
	a.call("sandbox_file_search", args{"pattern": "x", "path": "/root"}).says("Warning", "Permission denied")
	a.fails("sandbox_file_search", args{"pattern": "("}, "parenthesis")
	a.fails("sandbox_file_search", args{"pattern": "x", "path": "missing"}, "missing")
	a.fails("sandbox_file_search", args{"glob": "src/*.py"}, "directory as path")
	a.fails("sandbox_file_search", nil, "pattern")
}
