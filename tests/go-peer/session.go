package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/protobuf/proto"
	"storj.io/drpc"
)

// runInit is the runner. It cancels when it reads the log "waiting", and plans after a good init.
func runInit(modules []byte, report io.Writer) error {
	return call(sessionRPC, func(stream drpc.Stream) error {
		init := &InitRequest{TemplateSourceArchive: []byte(*template), OmitModuleFiles: *omit}
		requests := []*Request{{Type: &Request_Config{&Config{}}}, {Type: &Request_Init{init}}}
		if len(modules) > 0 {
			frames, err := split(modules)
			if err != nil {
				return err
			}
			init.InitialModuleTarHash = frames[0].GetDataUpload().DataHash
			for _, frame := range frames {
				requests = append(requests, &Request{Type: &Request_File{frame}})
			}
		}
		for _, request := range requests {
			if err := send(stream, request); err != nil {
				return err
			}
		}
		complete, err := awaitInit(stream, report)
		if err != nil {
			return err
		}
		fmt.Fprintf(report, "init: error=%q chunked=%t\n", complete.Error, len(complete.ModuleFilesHash) > 0)
		if complete.Error != "" || *out == "" {
			return nil
		}
		if err := os.WriteFile(*out, complete.ModuleFiles, 0o600); err != nil {
			return err
		}
		if err := send(stream, &Request{Type: &Request_Plan{&Empty{}}}); err != nil {
			return err
		}
		response, err := receive[Response](stream)
		fmt.Fprintf(report, "plan: completed=%t\n", response.GetPlan() != nil)
		return err
	})
}

func awaitInit(stream drpc.Stream, report io.Writer) (*InitComplete, error) {
	var a *assembly
	for {
		response, err := receive[Response](stream)
		header, complete := response.GetDataUpload(), response.GetInit()
		switch {
		case err != nil:
		case response.GetLog() != nil:
			fmt.Fprintln(report, "log:", response.GetLog().Output)
			if response.GetLog().Output == "waiting" {
				err = send(stream, &Request{Type: &Request_Cancel{&Empty{}}})
			}
		case complete != nil && a == nil:
			return complete, nil
		case complete != nil && bytes.Equal(complete.ModuleFilesHash, a.header.DataHash):
			complete.ModuleFiles, err = a.finish()
			return complete, err
		case response.GetChunkPiece() != nil:
			err = a.add(response.GetChunkPiece())
		case header != nil && header.UploadType == moduleFiles && a == nil && !*omit:
			a, err = newAssembly(header)
		default:
			err = fmt.Errorf("unexpected %T", response.Type)
		}
		if err != nil {
			return nil, err
		}
	}
}

// serveSession is the provisioner. It returns `returned`, or else what it was sent.
func serveSession(stream drpc.Stream, returned []byte) error {
	if first, err := receive[Request](stream); err != nil || first.GetConfig() == nil {
		return errors.New("the first request is no config")
	}
	for initialized, planned := false, false; ; {
		request, err := receive[Request](stream)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || request.GetCancel() != nil:
		case request.GetInit() != nil && !initialized:
			initialized, err = serveInit(stream, request.GetInit(), returned)
		case request.GetPlan() != nil && initialized:
			planned = true
			err = send(stream, &Response{Type: &Response_Plan{&Outcome{}}})
		case request.GetApply() != nil && planned:
			err = send(stream, &Response{Type: &Response_Apply{&Outcome{}}})
		case request.GetInit() != nil || request.GetPlan() != nil || request.GetApply() != nil:
			err = errors.New("request out of order")
		default:
			err = send(stream, &Response{})
		}
		if err != nil {
			return err
		}
	}
}

func serveInit(stream drpc.Stream, init *InitRequest, returned []byte) (succeeded bool, err error) {
	var received []byte
	if len(init.InitialModuleTarHash) > 0 {
		received, err = collect(func() (*FileUpload, error) {
			request, err := receive[Request](stream)
			return request.GetFile(), err
		})
		if err != nil {
			return false, err
		}
	}
	complete, err := work(stream, string(init.TemplateSourceArchive), len(received))
	if err != nil {
		return false, err
	}
	if complete.Error == "" && !init.OmitModuleFiles {
		if complete.ModuleFiles = returned; returned == nil {
			complete.ModuleFiles = received
		}
	}
	last := &Response{Type: &Response_Init{complete}}
	if complete.Error == "" && proto.Size(last) > maxMessage {
		frames, err := split(complete.ModuleFiles)
		if err != nil {
			return false, err
		}
		complete.ModuleFiles, complete.ModuleFilesHash = nil, frames[0].GetDataUpload().DataHash
		for _, frame := range frames {
			response := &Response{Type: &Response_ChunkPiece{frame.GetChunkPiece()}}
			if header := frame.GetDataUpload(); header != nil {
				response.Type = &Response_DataUpload{header}
			}
			if err := send(stream, response); err != nil {
				return false, err
			}
		}
	}
	return complete.Error == "", send(stream, last)
}

// work stands in for Terraform. The template says how it ends: "fail", "wait" (for a cancel),
// "abort" (the RPC), or else well.
func work(stream drpc.Stream, template string, received int) (*InitComplete, error) {
	log := func(text string) error {
		return send(stream, &Response{Type: &Response_Log{&Log{Level: 2, Output: text}}})
	}
	err := log(fmt.Sprintf("received %d", received))
	switch template {
	case "fail":
		return &InitComplete{Error: "no such module"}, err
	case "abort":
		return nil, errors.New("giving up")
	case "wait":
		if err := log("waiting"); err != nil {
			return nil, err
		}
		if request, err := receive[Request](stream); err != nil || request.GetCancel() == nil {
			return nil, errors.New("only a cancel may come while init runs")
		}
		return &InitComplete{Error: "init canceled"}, nil
	}
	return &InitComplete{}, errors.Join(err, log("done"))
}
