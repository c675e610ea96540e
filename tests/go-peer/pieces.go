package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"slices"
)

const (
	pieceSize   = 2 << 20
	maxPayload  = 100 << 20
	moduleFiles = 1
)

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

func piecesFor(size int64) int32 { return int32((size + pieceSize - 1) / pieceSize) }

// split hashes the payload in a pass of its own, and returns the header and then the pieces.
func split(payload []byte) ([]*FileUpload, error) {
	size := int64(len(payload))
	if size > maxPayload {
		return nil, errors.New("size_over_limit")
	}
	header := &DataUpload{UploadType: moduleFiles, DataHash: digest(payload), FileSize: size, Chunks: piecesFor(size)}
	frames := []*FileUpload{{Type: &FileUpload_DataUpload{header}}}
	for data := range slices.Chunk(payload, pieceSize) {
		piece := &ChunkPiece{Data: data, FullDataHash: header.DataHash, PieceIndex: int32(len(frames) - 1)}
		frames = append(frames, &FileUpload{Type: &FileUpload_ChunkPiece{piece}})
	}
	return frames, nil
}

// assembly allocates the announced size at once, and hashes at the end.
type assembly struct {
	header *DataUpload
	data   []byte
	next   int32
}

func newAssembly(header *DataUpload) (*assembly, error) {
	switch {
	case len(header.DataHash) != sha256.Size:
		return nil, errors.New("hash_length")
	case header.FileSize < 0 || header.FileSize > maxPayload:
		return nil, errors.New("size_out_of_range")
	case header.Chunks < 0 || header.Chunks > piecesFor(header.FileSize):
		return nil, errors.New("count_out_of_range")
	}
	return &assembly{header: header, data: make([]byte, 0, header.FileSize)}, nil
}

func (a *assembly) add(piece *ChunkPiece) error {
	switch {
	case a == nil:
		return errors.New("piece_before_header")
	case !bytes.Equal(piece.FullDataHash, a.header.DataHash):
		return errors.New("piece_hash_differs")
	case a.next == a.header.Chunks:
		return errors.New("piece_after_last")
	case piece.PieceIndex != a.next:
		return errors.New("piece_out_of_order")
	case len(a.data)+len(piece.Data) > cap(a.data):
		return errors.New("piece_overflows_size")
	}
	a.data, a.next = append(a.data, piece.Data...), a.next+1
	return nil
}

func (a *assembly) finish() ([]byte, error) {
	switch {
	case a.next != a.header.Chunks:
		return nil, errors.New("pieces_missing")
	case len(a.data) != cap(a.data):
		return nil, errors.New("size_short")
	case !bytes.Equal(digest(a.data), a.header.DataHash):
		return nil, errors.New("digest_differs")
	}
	return a.data, nil
}

// collect reads up to the last piece. Like Coder, it then verifies once here and once more
// when the bytes are taken out.
func collect(next func() (*FileUpload, error)) ([]byte, error) {
	var a *assembly
	for a == nil || a.next < a.header.Chunks {
		frame, err := next()
		switch {
		case err != nil:
		case frame.GetError() != nil:
			err = errors.New("sender_failed: " + frame.GetError().Error)
		case frame.GetChunkPiece() != nil:
			err = a.add(frame.GetChunkPiece())
		case frame.GetDataUpload() == nil:
			err = errors.New("empty_message")
		case a != nil:
			err = errors.New("second_header")
		default:
			a, err = newAssembly(frame.GetDataUpload())
		}
		if err != nil {
			return nil, err
		}
	}
	if _, err := a.finish(); err != nil {
		return nil, err
	}
	return a.finish()
}
