// Command matchmaker is a small, whole matchmaker. Lines on its standard input stand in for the players:
//
//	play ann bob    this party wants a match
//	rejoin ann      this player lost her connection
//	say ann CRASH   this player sends a packet to her game
//
// Its Fleet runs the example game with ACKNOWLEDGE_AFTER set, and has a list named "players".
// matchmaker.go has all that concerns Billet.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/billet-project/billet/client"
)

func main() {
	m := &matchmaker{out: os.Stdout}
	endpoints := flag.String("endpoints", "", "entry regions as host:port, nearest first, with commas between")
	tlsDir := flag.String("tls-dir", "", "directory with tls.crt, tls.key and ca.crt")
	flag.StringVar(&m.namespace, "namespace", "default", "namespace of the Fleet")
	flag.StringVar(&m.fleet, "fleet", "game", "Fleet to take servers from")
	flag.Parse()
	if *endpoints == "" || *tlsDir == "" {
		flag.Usage()
		os.Exit(2)
	}

	commands := make(chan string)
	go func() {
		defer close(commands)
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			commands <- lines.Text()
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if m.billet, err = client.New(client.Options{Endpoints: strings.Split(*endpoints, ","), TLSDir: *tlsDir}); err == nil {
		err = m.run(ctx, commands)
		m.billet.Close()
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "matchmaker:", err)
		os.Exit(1)
	}
}
