// Package wasmtest assembles tiny Extism plug-ins, so that tests need no compiler.
package wasmtest

import (
	"encoding/binary"
	"slices"
)

// Code is instructions for a function that has one local, an i64.
type Code []byte

// The functions that every module imports, and then its own.
const (
	alloc = iota
	storeByte
	length
	outputSet
	errorSet
	configGet
	httpRequest
	inputOffset
	inputLength
	environSizes
	preopenedDir
	scale
)

const (
	i32, i64                    = 0x7f, 0x7e
	call, drop, end             = 0x10, 0x1a, 0x0b
	localGet, localSet, localTo = 0x20, 0x21, 0x22
	i32Const, i64Const, i64Add  = 0x41, 0x42, 0x7c
	i32Load, i32Add, leave      = 0x28, 0x6a, 0x0f
)

// Whole bodies.
var (
	Trap = Code{0x00}
	Loop = Code{0x03, 0x40, 0x0c, 0, end}
	Echo = Code{call, inputOffset, call, inputLength, call, outputSet}
	// ReturnEnvironment returns how many variables the module sees.
	ReturnEnvironment = Code{i32Const, 0, i32Const, 4, call, environSizes, drop, i32Const, 0, i32Load, 2, 0, leave}
	// ReturnDirectoryError returns WASI's error for the first directory, which is 0 if there is one.
	ReturnDirectoryError = Code{i32Const, 3, i32Const, 0, call, preopenedDir, leave}
	// ReturnEarlierCalls counts calls in the module's memory.
	ReturnEarlierCalls = Code{i32Const, 0, i32Load, 2, 0, i32Const, 0, i32Const, 0, i32Load, 2, 0, i32Const, 1, i32Add, 0x36, 2, 0, leave}
)

// Output sets the output.
func Output(text string) Code { return slices.Concat(push(text), output) }

// OutputConfig sets the output to a value of the configuration.
func OutputConfig(key string) Code { return slices.Concat(push(key), Code{call, configGet}, output) }

// Fail sets the error.
func Fail(text string) Code { return append(push(text), call, errorSet) }

// Get asks Extism for a URL.
func Get(url string) Code {
	return append(push(`{"url":"`+url+`"}`), i64Const, 0, call, httpRequest, drop)
}

// GrowMemory returns 1 if the memory cannot grow by that many pages.
func GrowMemory(pages int) Code {
	return slices.Concat(Code{i32Const}, signed(pages), Code{0x40, 0, i32Const, 0x7f, 0x46, leave})
}

// GrowTable fills that many more entries of a table, which no limit on pages covers.
func GrowTable(entries int) Code {
	return slices.Concat(Code{0xd2, scale, i32Const}, signed(entries), Code{0xfc, 15, 0, drop})
}

var output = Code{localTo, 0, localGet, 0, call, length, call, outputSet}

// push copies text into Extism's memory, and leaves its offset on the stack.
func push(text string) Code {
	code := slices.Concat(Code{i64Const}, signed(len(text)), Code{call, alloc, localSet, 0})
	for i := range len(text) {
		code = slices.Concat(code, Code{localGet, 0, i64Const}, signed(i), Code{i64Add, i32Const}, signed(int(text[i])), Code{call, storeByte})
	}
	return append(code, localGet, 0)
}

// Module returns a plug-in whose function "scale" runs the code and returns 0.
func Module(code ...Code) []byte { return assemble(nil, slices.Concat(code...)) }

// ModuleThatNeverStarts returns a plug-in that loops while it is set up.
func ModuleThatNeverStarts() []byte { return assemble(section(8, []byte{scale + 1}), nil) }

func assemble(start, code []byte) []byte {
	var types, imports [][]byte
	signature := func(params, results []byte) byte {
		types = append(types, slices.Concat([]byte{0x60}, sized(params), sized(results)))
		return byte(len(types) - 1)
	}
	need := func(module, name string, params, results []byte) {
		imports = append(imports, slices.Concat(sized([]byte(module)), sized([]byte(name)), []byte{0, signature(params, results)}))
	}
	const extism, wasi = "extism:host/env", "wasi_snapshot_preview1"
	need(extism, "alloc", []byte{i64}, []byte{i64})
	need(extism, "store_u8", []byte{i64, i32}, nil)
	need(extism, "length", []byte{i64}, []byte{i64})
	need(extism, "output_set", []byte{i64, i64}, nil)
	need(extism, "error_set", []byte{i64}, nil)
	need(extism, "config_get", []byte{i64}, []byte{i64})
	need(extism, "http_request", []byte{i64, i64}, []byte{i64})
	need(extism, "input_offset", nil, []byte{i64})
	need(extism, "input_length", nil, []byte{i64})
	need(wasi, "environ_sizes_get", []byte{i32, i32}, []byte{i32})
	need(wasi, "fd_prestat_get", []byte{i32, i32}, []byte{i32})
	functions := vector([]byte{signature(nil, []byte{i32})}, []byte{signature(nil, nil)})
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(1, vector(types...)), section(2, vector(imports...)), section(3, functions),
		section(4, vector([]byte{0x70, 0, 0})), // an empty table
		section(5, vector([]byte{0, 1})),       // one page of memory
		section(7, vector(append(sized([]byte("scale")), 0, scale))), start,
		section(10, vector(
			sized(slices.Concat([]byte{1, 1, i64}, code, []byte{i32Const, 0, end})),
			sized(slices.Concat([]byte{0}, []byte(Loop), []byte{end})))))
}

func section(id byte, content []byte) []byte { return append([]byte{id}, sized(content)...) }

func sized(content []byte) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(content))), content...)
}

func vector(items ...[]byte) []byte {
	return append([]byte{byte(len(items))}, slices.Concat(items...)...)
}

// signed encodes a number that is not negative as signed LEB128.
func signed(n int) Code {
	code := binary.AppendUvarint(nil, uint64(n))
	if last := &code[len(code)-1]; *last&0x40 != 0 {
		*last |= 0x80
		code = append(code, 0)
	}
	return code
}
