// Etcd is the store of one test cluster, on its usual loopback ports. The packaged builds are too old to
// report watch progress, which the API server's cache needs.
package main

import (
	"log"
	"net/url"
	"os"

	"go.etcd.io/etcd/server/v3/embed"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: etcd DATA-DIR")
	}
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync = os.Args[1], true
	config.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:2379"}}
	etcd, err := embed.StartEtcd(config)
	if err == nil {
		err = <-etcd.Err()
	}
	log.Fatal(err)
}
