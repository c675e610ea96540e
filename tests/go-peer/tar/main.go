// Command tar writes a folder to stdout as Go's archive/tar does: tar FOLDER GNU|PAX
package main

import (
	"archive/tar"
	"io/fs"
	"log"
	"os"
	"path/filepath"
)

func main() {
	root, format := os.Args[1], map[string]tar.Format{"GNU": tar.FormatGNU, "PAX": tar.FormatPAX}[os.Args[2]]
	out := tar.NewWriter(os.Stdout)
	check(fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		check(err)
		info, err := entry.Info()
		check(err)
		target, _ := os.Readlink(filepath.Join(root, name))
		header, err := tar.FileInfoHeader(info, target)
		check(err)
		header.Name, header.Format = name, format
		check(out.WriteHeader(header))
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(filepath.Join(root, name))
			check(err)
			_, err = out.Write(data)
			check(err)
		}
		return nil
	}))
	check(out.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
