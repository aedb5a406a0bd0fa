package replicas

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLosingAReplicaMovesOnlyItsNamespaces(t *testing.T) {
	owned := map[string]int{}
	for i := range 3000 {
		namespace := fmt.Sprint("games-", i)
		three := rank([]string{"a", "b", "c"}, namespace)
		owned[three[0]]++
		require.Equal(t, slices.DeleteFunc(three, func(name string) bool { return name == "b" }), rank([]string{"c", "a"}, namespace))
	}
	for _, name := range []string{"a", "b", "c"} {
		assert.InDelta(t, 1000, owned[name], 120)
	}
}

func TestOnlyHoldersOfTheSecretCanCallAReplica(t *testing.T) {
	derive := func(fill byte) *tls.Config {
		_, config, err := deriveKeys(bytes.Repeat([]byte{fill}, secretBytes))
		require.NoError(t, err)
		return config
	}
	accepts := func(caller *tls.Config) error {
		listener, err := tls.Listen("tcp", "127.0.0.1:0", derive(1))
		require.NoError(t, err)
		defer listener.Close()
		raw, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer raw.Close()
		go func() { _ = tls.Client(raw, caller).Handshake() }()
		conn, err := listener.Accept()
		require.NoError(t, err)
		defer conn.Close()
		return conn.(*tls.Conn).Handshake()
	}
	require.NoError(t, accepts(derive(1)))

	stranger := derive(2)
	stranger.RootCAs = derive(1).RootCAs
	require.ErrorContains(t, accepts(stranger), "certificate")
}
