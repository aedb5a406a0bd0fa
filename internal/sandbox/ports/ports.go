// Package ports hands out loopback ports that no other sandbox on this machine will take.
//
// Asking the kernel for a port and closing it again races with every outgoing connection. So ports come
// from outside the ephemeral range, in blocks, and a block belongs to whoever listens on its first port.
package ports

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
)

const (
	// Loopback is the only address that the sandbox uses.
	Loopback = "127.0.0.1"

	lowest    = 10000
	highest   = 65535
	blockSize = 100
)

// Addr is the loopback address with the given port.
func Addr(port int) string { return net.JoinHostPort(Loopback, strconv.Itoa(port)) }

// Range is a run of ports, both ends included, free for TCP and UDP when it was reserved.
type Range struct {
	Min, Max int
	guards   []net.Listener
}

// Reserve takes a run of at least the given length until Release or the end of the process.
// Inside it, every hundredth port answers TCP; all are free for UDP.
func Reserve(length int) (*Range, error) {
	span := (length/blockSize + 1) * blockSize
	ephemeralMin, ephemeralMax := ephemeral()
	if ephemeralMin-lowest < 10*blockSize && highest-ephemeralMax < 10*blockSize {
		ephemeralMin, ephemeralMax = 0, 0 // there is nowhere else to go
	}
	for _, block := range rand.Perm((highest - lowest) / blockSize) {
		first := lowest + block*blockSize
		last := first + span - 1
		if last > highest || (first <= ephemeralMax && last >= ephemeralMin) {
			continue
		}
		if r := (&Range{Min: first + 1, Max: last}); r.claim() {
			return r, nil
		}
	}
	return nil, fmt.Errorf("no run of %d free ports on %s; stop other sandboxes or ask for fewer", length, Loopback)
}

func (r *Range) claim() bool {
	for port := r.Min - 1; port <= r.Max; port += blockSize {
		guard, err := net.Listen("tcp", Addr(port))
		if err != nil {
			r.Release()
			return false
		}
		r.guards = append(r.guards, guard)
	}
	for port := r.Min; port <= r.Max; port++ {
		if port%blockSize != 0 && !free(port) {
			r.Release()
			return false
		}
	}
	return true
}

// Release gives the range up.
func (r *Range) Release() {
	for _, guard := range r.guards {
		_ = guard.Close()
	}
	r.guards = nil
}

func free(port int) bool {
	tcp, err := net.Listen("tcp", Addr(port))
	if err != nil {
		return false
	}
	_ = tcp.Close()
	udp, err := net.ListenPacket("udp", Addr(port))
	if err != nil {
		return false
	}
	_ = udp.Close()
	return true
}

// ephemeral is the range that the kernel picks from. The fallback covers the defaults of Linux and macOS.
func ephemeral() (low, high int) {
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err == nil {
		_, err = fmt.Sscan(string(text), &low, &high)
	}
	if err != nil {
		return 32768, highest
	}
	return low, high
}

// Pool hands out single ports, reserving blocks as it needs them. The zero value is ready to use.
type Pool struct {
	mu     sync.Mutex
	blocks []*Range
	idle   []int
}

// Take returns count ports, those idle longest first.
func (p *Pool) Take(count int) ([]int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) < count {
		block, err := Reserve(1)
		if err != nil {
			return nil, err
		}
		p.blocks = append(p.blocks, block)
		for port := block.Min; port <= block.Max; port++ {
			p.idle = append(p.idle, port)
		}
	}
	taken := p.idle[:count:count]
	p.idle = p.idle[count:]
	return taken, nil
}

// Return makes ports available to Take again.
func (p *Pool) Return(ports ...int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, ports...)
}

// Release gives up every block.
func (p *Pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, block := range p.blocks {
		block.Release()
	}
	p.blocks, p.idle = nil, nil
}
