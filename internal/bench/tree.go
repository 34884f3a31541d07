package bench

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
)

const (
	treeSeed = 1
	// treeFiles keeps a round short, so that both sides see the host at the same speed.
	treeFiles = 1000
	// needle is in the first of each folder's files, and no other. No made-up word has a capital.
	needle         = "FIXME"
	filesPerFolder = 20
	meanFileBytes  = 6 << 10
)

// tree is a tar of text files, shaped like a repository's, and the same in every run.
type tree struct {
	archive []byte
	needles int
}

func newTree(files int) tree {
	random := rand.New(rand.NewPCG(treeSeed, 0)) //nolint:gosec // It must repeat.
	words := make([][]byte, 2000)
	for i := range words {
		for range 2 + random.IntN(9) {
			words[i] = append(words[i], 'a'+byte(random.IntN(26)))
		}
	}
	// A few words are common and most are rare, so the text compresses as code does.
	choice := rand.NewZipf(random, 1.1, 2, uint64(len(words)-1))

	var made tree
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for i := range files {
		var text []byte
		if i%filesPerFolder == 0 {
			text = append(text, needle...)
			made.needles++
		}
		for size := int(random.ExpFloat64() * meanFileBytes); len(text) < size; {
			text = append(append(text, words[choice.Uint64()]...), "       \n"[random.IntN(8)])
		}
		folder := i / filesPerFolder
		name := fmt.Sprintf("%d/%d/%d.txt", folder/10, folder, i)
		check(writer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		must(writer.Write(text))
	}
	check(writer.Close())
	made.archive = archive.Bytes()
	return made
}
