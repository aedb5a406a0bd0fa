package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var quiet = slog.New(slog.DiscardHandler)

func newCA(t *testing.T, name string) *Authority {
	ca, err := NewAuthority(name)
	require.NoError(t, err)
	return ca
}

func issue(t *testing.T, ca *Authority, request Request) Bundle {
	bundle, err := ca.Issue(request)
	require.NoError(t, err)
	return bundle
}

func names(m *Material) []string {
	var list []string
	if m.Certificate != nil {
		list = append(list, m.Certificate.Leaf.Subject.CommonName)
	}
	for _, root := range m.Roots {
		list = append(list, root.Subject.CommonName)
	}
	return list
}

func await(t *testing.T, s *Source, want ...string) {
	t.Helper()
	for changed := s.Changed(); !slices.Equal(names(s.Current()), want); changed = s.Changed() {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatalf("holds %v, want %v", names(s.Current()), want)
		}
	}
}

func TestRolesCanDoOnlyTheirPart(t *testing.T) {
	first := newCA(t, "studio")
	ca, err := ParseAuthority(first.CertPEM(), first.KeyPEM())
	require.NoError(t, err)
	verify := func(b Bundle, host string, usage x509.ExtKeyUsage) error {
		m, err := Parse(b.CertPEM, b.KeyPEM, b.CAPEM)
		require.NoError(t, err)
		_, err = m.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: m.Pool(), DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
		return err
	}
	region := issue(t, ca, Request{Name: "eu", Role: Region, Hosts: []string{" EU.example.com:443", "127.0.0.1", "[::1]:443"}})
	for _, host := range []string{"eu.example.com", "127.0.0.1", "::1"} {
		assert.NoError(t, verify(region, host, x509.ExtKeyUsageServerAuth))
	}
	assert.Error(t, verify(region, "us.example.com", x509.ExtKeyUsageServerAuth))
	assert.NoError(t, verify(region, "", x509.ExtKeyUsageClientAuth))
	matchmaker := issue(t, ca, Request{Name: "lobby", Role: Matchmaker})
	assert.NoError(t, verify(matchmaker, "", x509.ExtKeyUsageClientAuth))
	assert.Error(t, verify(matchmaker, "", x509.ExtKeyUsageServerAuth))

	_, err = ParseAuthority(region.CertPEM, region.KeyPEM)
	require.ErrorContains(t, err, "is not a CA")
	for want, request := range map[string]Request{
		"cannot go in a certificate": {Role: Region},
		"role \"\" is unknown":       {Name: "eu"},
		"serves nothing":             {Name: "lobby", Role: Matchmaker, Hosts: []string{"lobby"}},
		"neither a DNS name":         {Name: "eu", Role: Region, Hosts: []string{"https://eu.example.com"}},
	} {
		_, err := ca.Issue(request)
		assert.ErrorContains(t, err, want)
	}
}

func TestPEMAsPeopleSaveIt(t *testing.T) {
	ca := newCA(t, "studio")
	b := issue(t, ca, Request{Name: "eu", Role: Region})
	for name, save := range map[string]func(string) string{
		"mark and CRLF": func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"with notes":    func(s string) string { return "subject=caf\xe9\n" + strings.ReplaceAll(s, "\n", " \n") },
		"no last line":  strings.TrimSpace,
		"UTF-16": func(s string) string {
			wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			require.NoError(t, err)
			return wide
		},
	} {
		joined := save(string(b.CAPEM) + string(newCA(t, "second").CertPEM()))
		m, err := Parse([]byte(save(string(b.CertPEM))), []byte(save(string(b.KeyPEM))), []byte(joined))
		require.NoError(t, err, name)
		assert.Equal(t, []string{"eu", "studio", "second"}, names(m), name)
	}
	for want, broken := range map[string]Bundle{
		"needs both":              {CertPEM: b.CertPEM},
		"a certificate and its":   {CertPEM: b.CertPEM, KeyPEM: ca.KeyPEM()},
		"cut short":               {CAPEM: slices.Concat(b.CAPEM, b.CAPEM[:200])},
		"indented":                {CAPEM: []byte(strings.ReplaceAll(string(b.CAPEM), "\n", "\n  "))},
		"run into another":        {CAPEM: []byte(strings.TrimSpace(string(b.CAPEM)) + string(b.CAPEM))},
		"stray byte-order mark":   {CAPEM: []byte(strings.Repeat("\ufeff"+string(b.CAPEM), 2))},
		"if it is base64":         {CAPEM: []byte(base64.StdEncoding.EncodeToString(b.CAPEM))},
		"ca.crt holds no certifi": {CAPEM: b.KeyPEM},
	} {
		_, err := Parse(broken.CertPEM, broken.KeyPEM, broken.CAPEM)
		assert.ErrorContains(t, err, want)
	}
}

func TestKeysArePrivateAndNeverOverwritten(t *testing.T) {
	b, dir := issue(t, newCA(t, "studio"), Request{Name: "eu", Role: Region}), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, CAFile), []byte("mine"), 0o600))
	require.ErrorContains(t, b.WriteDir(dir), "never overwritten")
	assert.NoFileExists(t, filepath.Join(dir, KeyFile), "nothing is left half done")

	require.NoError(t, b.WriteDir(filepath.Join(dir, "eu")))
	key, err := os.Stat(filepath.Join(dir, "eu", KeyFile))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), key.Mode().Perm())
	assert.NotContains(t, fmt.Sprintf("%s %+v", b, b), "KEY")
}

func TestBrokenUpdateKeepsTheLastGoodOneAndIsLoggedOnce(t *testing.T) {
	var logs bytes.Buffer
	s, ca := NewSource("test", slog.New(slog.NewTextHandler(&logs, nil))), newCA(t, "studio")
	good, next := issue(t, ca, Request{Name: "eu", Role: Region}), issue(t, ca, Request{Name: "next", Role: Region})
	require.NoError(t, s.Set(good.CertPEM, good.KeyPEM, good.CAPEM))
	before, changed := s.Current(), s.Changed()
	broken := []Bundle{
		{next.CertPEM, good.KeyPEM, good.CAPEM},
		{nil, nil, good.CAPEM},
		{good.CertPEM, good.KeyPEM, []byte{}},
		issue(t, ca, Request{Name: "expired", Role: Region, Lifetime: time.Nanosecond}),
	}
	for _, b := range broken {
		require.Error(t, s.Set(b.CertPEM, b.KeyPEM, b.CAPEM))
		require.Error(t, s.Set(b.CertPEM, b.KeyPEM, b.CAPEM))
	}
	require.NoError(t, s.Set(good.CertPEM, good.KeyPEM, good.CAPEM))
	assert.Same(t, before, s.Current())
	assert.Equal(t, changed, s.Changed())
	assert.Equal(t, len(broken), strings.Count(logs.String(), "the last good ones stay"))

	require.NoError(t, s.Set(next.CertPEM, next.KeyPEM, nil))
	<-changed
	assert.Equal(t, []string{"next"}, names(s.Current()))
}

func TestDirectoryIsFollowedThroughTheKubeletsSwap(t *testing.T) {
	t.Parallel()
	ca, dir := newCA(t, "studio"), t.TempDir()
	mount := func(name string) {
		require.NoError(t, issue(t, ca, Request{Name: name, Role: Region}).WriteDir(filepath.Join(dir, name)))
		require.NoError(t, os.Symlink(name, filepath.Join(dir, "..new")))
		require.NoError(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
	}
	_, err := WatchDir(t.Context(), dir, quiet)
	require.ErrorIs(t, err, os.ErrNotExist)
	mount("first")
	for name := range (Bundle{}).Files() {
		require.NoError(t, os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
	}
	s, err := WatchDir(t.Context(), dir, quiet)
	require.NoError(t, err)
	assert.Equal(t, []string{"first", "studio"}, names(s.Current()))
	start := time.Now()
	mount("second")
	await(t, s, "second", "studio")
	t.Logf("the change took %s", time.Since(start))
}

func TestBrokenCAFileHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name string, content []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	write("a.crt", newCA(t, "a").CertPEM())
	write("b.PEM", newCA(t, "b").CertPEM())
	write("c.crt", []byte("junk"))
	write("d.crt.bak", newCA(t, "d").CertPEM())
	fromDir, err := WatchCADir(t.Context(), dir, quiet)
	require.NoError(t, err)
	other := NewSource("other", quiet)
	s := MergeCAs(t.Context(), fromDir, other)
	assert.Equal(t, []string{"a", "b"}, names(s.Current()))

	write("a.crt", nil)
	require.NoError(t, os.Remove(filepath.Join(dir, "b.PEM")))
	require.NoError(t, other.Set(nil, nil, newCA(t, "e").CertPEM()))
	await(t, s, "a", "e")
}
