package textfile

import "io"

// ReadArgument is Read for a path from a command line, where "-" means standard input.
func ReadArgument(path string, stdin io.Reader) ([]byte, error) {
	if path == "-" {
		return readFrom(stdin, "standard input")
	}
	return Read(path)
}
