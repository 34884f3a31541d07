package spool

import "encoding/binary"

// headerSize is the size of a record's header: one byte for the stream, four for the length of the data.
const headerSize = 5

// page is a run of records, in memory or in one slot of the file. Since the
// records say which stream each byte came from, no index grows with the output.
type page struct {
	// start and end are offsets in the log, where headers do not count.
	start, end uint64
	// records is nil once the page is on disk.
	records []byte
	// lastHeader is the position of the newest record.
	lastHeader int
	// slot and size say where the page is on disk.
	slot, size int
}

// add appends as much of data as fits in capacity, and returns the number of bytes appended.
func (p *page) add(stream byte, data []byte, capacity int) int {
	if len(p.records) == 0 || p.records[p.lastHeader] != stream {
		if len(p.records)+headerSize >= capacity {
			return 0
		}
		p.lastHeader = len(p.records)
		p.records = append(p.records, stream, 0, 0, 0, 0)
	}
	n := min(len(data), capacity-len(p.records))
	p.records = append(p.records, data[:n]...)
	binary.BigEndian.PutUint32(p.records[p.lastHeader+1:], uint32(len(p.records)-p.lastHeader-headerSize))
	p.end += uint64(n)
	return n
}

// decode returns a page's chunks from the log offset from on. The page begins at the log offset start.
func decode(records []byte, start, from uint64) []Chunk {
	var chunks []Chunk
	for len(records) > headerSize {
		stream, length := records[0], binary.BigEndian.Uint32(records[1:])
		records = records[headerSize:]
		data := records[:min(int(length), len(records))]
		records = records[len(data):]
		end := start + uint64(len(data))
		if offset := max(start, from); offset < end {
			chunks = append(chunks, Chunk{Offset: offset, Stream: stream, Data: data[offset-start:]})
		}
		start = end
	}
	return chunks
}
