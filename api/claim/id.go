package claim

import (
	"encoding/base64"
	"fmt"
)

// ID is an attempt's random name, or the digest of a key or request. The zero ID means none.
type ID [16]byte

// IDFrom converts an ID's wire form. Any other length gives the zero ID.
func IDFrom(b []byte) ID {
	if len(b) != len(ID{}) {
		return ID{}
	}
	return ID(b)
}

// Bytes returns the wire form, which is empty for the zero ID.
func (id ID) Bytes() []byte {
	if id == (ID{}) {
		return nil
	}
	return id[:]
}

func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	b, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(b) != len(id) {
		return fmt.Errorf("%q is not %d bytes in base64", text, len(id))
	}
	*id = ID(b)
	return nil
}
