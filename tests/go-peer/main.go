// Command go-peer is the other end of the live tests and the benchmark's opponent.
//
// It is not Coder's code. It follows Coder's documented behaviour, weaknesses, hash passes and
// allocations included, on the libraries that Coder uses.
//
//	go-peer serve    -over T -address A [-file RETURNED] [-store DIR] [-api MINOR] [-go-away]
//	go-peer init     -over T -address A [-file SENT] [-out FILE] [-template TEXT] [-omit]
//	go-peer upload   -over T -address A -file SENT
//	go-peer download -over T -address A -id ID -out FILE
//	go-peer extract  -file TAR -out DIR
//	go-peer resource -file ENCODED
//
// T is unix, yamux (both on a Unix socket) or websocket (yamux inside it, on loopback).
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"time"
)

var (
	over     = flag.String("over", "unix", "the transport")
	address  = flag.String("address", "", "a socket's path, or host:port for websocket")
	file     = flag.String("file", "", "the payload")
	out      = flag.String("out", "", "where the result goes")
	store    = flag.String("store", "", "the folder behind the file RPCs")
	id       = flag.String("id", "", "the file to download")
	template = flag.String("template", "", "tells the provisioner what to do; see work")
	omit     = flag.Bool("omit", false, "ask for no modules back")
	api      = flag.Int("api", 18, "the newest minor version of the daemon API")
	goAway   = flag.Bool("go-away", false, "refuse yamux streams after the first")
	measured = flag.Bool("measure", false, "act as a role of the benchmark")
)

func main() {
	if err := run(); err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if len(os.Args) < 2 {
		return errors.New("no command")
	}
	if err := flag.CommandLine.Parse(os.Args[2:]); err != nil {
		return err
	}
	var payload []byte
	if *file != "" {
		if payload, err = os.ReadFile(*file); err != nil {
			return err
		}
	}
	switch os.Args[1] {
	case "serve":
		return serve(payload)
	case "init":
		if *measured {
			fmt.Println("ready")
			return measure(func() error { return runInit(payload, io.Discard) })
		}
		return runInit(payload, os.Stdout)
	case "upload":
		return uploadFile(payload)
	case "download":
		return downloadFile()
	case "resource":
		return describeResource(payload)
	case "extract":
		return extract(payload, *out)
	}
	return fmt.Errorf("unknown command %q", os.Args[1])
}

// measure waits for a line, and then reports as the benchmark's own roles do.
func measure(work func() error) error {
	if _, err := bufio.NewReader(os.Stdin).ReadString('\n'); err != nil {
		return err
	}
	before, start := resident("VmRSS"), time.Now()
	if err := work(); err != nil {
		return err
	}
	fmt.Println(time.Since(start).Nanoseconds(), resident("VmHWM"), before)
	return nil
}

func resident(field string) int {
	status, _ := os.ReadFile("/proc/self/status")
	kib, _ := strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]))
	return kib << 10
}
