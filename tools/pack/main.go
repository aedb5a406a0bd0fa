// Pack turns built programs into images and archives, with no Docker daemon. The same programs
// always give the same bytes.
//
//	pack images  -registry R -tag T (-out DIR | -push) ARCH-DIR...
//	pack archive -out FILE.tar.gz DIR
//
// An ARCH-DIR is named like linux-amd64, and each program in it becomes the image of its name.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, report io.Writer) error {
	flags := flag.NewFlagSet("pack", flag.ContinueOnError)
	out := flags.String("out", "", "folder for the images' tar files, or the archive's path")
	registry := flags.String("registry", "localhost", "what goes before an image's name, such as registry.example.com/billet")
	tag := flags.String("tag", "dev", "the images' tag")
	push := flags.Bool("push", false, "push to the registry, with Docker's saved credentials")
	usage := errors.New("usage: pack images (-out DIR | -push) ARCH-DIR..., or pack archive -out FILE DIR")
	if len(args) == 0 {
		return usage
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	switch verb := args[0]; {
	case verb == "archive" && *out != "" && flags.NArg() == 1:
		return writeArchive(*out, flags.Arg(0))
	case verb == "images" && *push != (*out != "") && flags.NArg() > 0:
		programs, err := findPrograms(*registry, *tag, flags.Args())
		if err != nil {
			return err
		}
		if *push {
			return pushImages(ctx, programs, report)
		}
		return saveImages(programs, *out, report)
	}
	return usage
}
