package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/coder/websocket"
	"github.com/hashicorp/yamux"
	"google.golang.org/protobuf/proto"
	"storj.io/drpc"
	"storj.io/drpc/drpcconn"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcserver"
	"storj.io/drpc/drpcwire"
)

const (
	sessionRPC  = "/provisioner.Provisioner/Session"
	uploadRPC   = "/provisionerd.ProvisionerDaemon/UploadFile"
	downloadRPC = "/provisionerd.ProvisionerDaemon/DownloadFile"
	daemonPath  = "/api/v2/organizations/default/provisionerdaemons/serve"
	keyHeader   = "Coder-Provisioner-Daemon-Key"
	testKey     = "test-key"
	maxMessage  = 4 << 20
)

var limits = drpcmanager.Options{Reader: drpcwire.ReaderOptions{MaximumBufferSize: maxMessage}}

// codec is what dRPC's generated code uses.
type codec struct{}

func (codec) Marshal(m drpc.Message) ([]byte, error) { return proto.Marshal(m.(proto.Message)) }

func (codec) MarshalAppend(buffer []byte, m drpc.Message) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(buffer, m.(proto.Message))
}

func (codec) Unmarshal(data []byte, m drpc.Message) error {
	return proto.Unmarshal(data, m.(proto.Message))
}

func send(stream drpc.Stream, m proto.Message) error { return stream.MsgSend(m, codec{}) }

func receive[M any](stream drpc.Stream) (*M, error) {
	m := new(M)
	return m, stream.MsgRecv(m, codec{})
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	return config
}

func byteStream(socket *websocket.Conn) net.Conn {
	// NetConn lifts any limit on the size of a message.
	return websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
}

// call runs one RPC on a new connection.
func call(rpc string, exchange func(drpc.Stream) error) (err error) {
	var conn net.Conn
	if *over == "websocket" {
		url := "ws://" + *address + daemonPath + "?version=1.18&provisioner=terraform"
		options := &websocket.DialOptions{HTTPHeader: http.Header{keyHeader: {testKey}}}
		socket, _, err := websocket.Dial(context.Background(), url, options)
		if err != nil {
			return err
		}
		conn = byteStream(socket)
	} else if conn, err = net.Dial("unix", *address); err != nil {
		return err
	}
	if *over != "unix" {
		mux, err := yamux.Client(conn, muxConfig())
		if err != nil {
			return err
		}
		defer mux.Close()
		if conn, err = mux.Open(); err != nil {
			return err
		}
	}
	client := drpcconn.NewWithOptions(conn, drpcconn.Options{Manager: limits})
	defer client.Close()
	stream, err := client.NewStream(context.Background(), rpc, codec{})
	if err != nil {
		return err
	}
	defer stream.Close()
	return exchange(stream)
}

type handler struct{ returned []byte }

func (h handler) HandleRPC(stream drpc.Stream, rpc string) error {
	switch rpc {
	case sessionRPC:
		return serveSession(stream, h.returned)
	case uploadRPC:
		return serveUpload(stream)
	case downloadRPC:
		return serveDownload(stream)
	}
	return fmt.Errorf("unknown rpc %q", rpc)
}

// serve prints its address, and runs until its input ends.
func serve(returned []byte) error {
	server := drpcserver.NewWithOptions(handler{returned}, drpcserver.Options{Manager: limits})
	serveConn := func(conn net.Conn) {
		if *over == "unix" {
			_ = server.ServeOne(context.Background(), conn)
		} else if mux, err := yamux.Server(conn, muxConfig()); err == nil {
			for stream, err := mux.Accept(); err == nil; stream, err = mux.Accept() {
				if *goAway {
					_ = mux.GoAway()
				}
				go server.ServeOne(context.Background(), stream)
			}
		}
	}
	network, local := "unix", *address
	if *over == "websocket" {
		network, local = "tcp", "127.0.0.1:0"
	}
	listener, err := net.Listen(network, local)
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Println(listener.Addr())
	accept := func(handle func(net.Conn)) error {
		conn, err := listener.Accept()
		if err == nil {
			handle(conn)
		}
		return err
	}
	if *measured {
		return measure(func() error { return accept(serveConn) })
	}
	go func() {
		if *over == "websocket" {
			_ = http.Serve(listener, daemonEndpoint(serveConn))
			return
		}
		for !errors.Is(accept(func(conn net.Conn) { go serveConn(conn) }), net.ErrClosed) {
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func daemonEndpoint(serveConn func(net.Conn)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		var minor int
		_, _ = fmt.Sscanf(query.Get("version"), "1.%d", &minor)
		if r.URL.Path != daemonPath || query.Get("provisioner") != "terraform" || minor > *api {
			http.Error(w, `{"message":"Incompatible version"}`, http.StatusBadRequest)
		} else if r.Header.Get(keyHeader) != testKey {
			http.Error(w, `{"message":"Unknown key"}`, http.StatusUnauthorized)
		} else if socket, err := websocket.Accept(w, r, nil); err == nil && query.Get("name") == "turned away" {
			_ = socket.Close(websocket.StatusPolicyViolation, "the key was deleted")
		} else if err == nil {
			serveConn(byteStream(socket))
		}
	}
}
