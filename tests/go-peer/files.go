package main

import (
	"archive/tar"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"storj.io/drpc"
)

func sendFile(stream drpc.Stream, payload []byte) error {
	frames, err := split(payload)
	for i := 0; i < len(frames) && err == nil; i++ {
		err = send(stream, frames[i])
	}
	return err
}

func receiveFile(stream drpc.Stream) ([]byte, error) {
	return collect(func() (*FileUpload, error) { return receive[FileUpload](stream) })
}

func uploadFile(payload []byte) error {
	return call(uploadRPC, func(stream drpc.Stream) error {
		if err := errors.Join(sendFile(stream, payload), stream.CloseSend()); err != nil {
			return err
		}
		_, err := receive[Empty](stream)
		return err
	})
}

func downloadFile() error {
	return call(downloadRPC, func(stream drpc.Stream) error {
		if err := errors.Join(send(stream, &FileRequest{FileId: *id, UploadType: moduleFiles}), stream.CloseSend()); err != nil {
			return err
		}
		payload, err := receiveFile(stream)
		if err != nil {
			return err
		}
		return os.WriteFile(*out, payload, 0o600)
	})
}

// serveUpload stores the file under its digest. Like coderd, it answers Empty whatever happens.
func serveUpload(stream drpc.Stream) error {
	payload, err := receiveFile(stream)
	if err == nil {
		err = os.WriteFile(filepath.Join(*store, hex.EncodeToString(digest(payload))), payload, 0o600)
	}
	return errors.Join(err, send(stream, &Empty{}), stream.CloseSend())
}

func serveDownload(stream drpc.Stream) error {
	request, err := receive[FileRequest](stream)
	if err != nil {
		return err
	}
	payload, err := os.ReadFile(filepath.Join(*store, filepath.Base(request.FileId)))
	if err != nil || request.UploadType != moduleFiles {
		failure := &FileUpload{Type: &FileUpload_Error{&Outcome{Error: "no such file"}}}
		return errors.Join(err, send(stream, failure), stream.CloseSend())
	}
	return sendFile(stream, payload)
}

// extract unpacks under Coder's rules: a file's parents are not created, an older file is not
// truncated, only the first 10 MiB of a file are kept, and links are ignored.
func extract(archive []byte, dir string) error {
	reader := tar.NewReader(bytes.NewReader(archive))
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if !filepath.IsLocal(header.Name) {
			return fmt.Errorf("%q leaves the folder", header.Name)
		}
		path, mode := filepath.Join(dir, header.Name), header.FileInfo().Mode()
		if mode == 0 {
			mode = 0o600
		}
		switch header.Typeflag {
		case tar.TypeDir:
			err = os.MkdirAll(path, mode)
		case tar.TypeReg:
			var file *os.File
			if file, err = os.OpenFile(path, os.O_CREATE|os.O_WRONLY, mode); err == nil {
				_, err = io.Copy(file, io.LimitReader(reader, 10<<20))
				err = errors.Join(err, file.Close())
			}
		}
		if err != nil {
			return err
		}
	}
}
