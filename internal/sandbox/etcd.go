package sandbox

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/billet-project/billet/internal/sandbox/ports"
)

// startEtcd runs a one-member etcd inside this process. Its data is thrown away, so it never syncs to disk.
func startEtcd(ctx context.Context, dir string, clientPort, peerPort int) (*embed.Etcd, error) {
	client := []url.URL{{Scheme: "http", Host: ports.Addr(clientPort)}}
	peer := []url.URL{{Scheme: "http", Host: ports.Addr(peerPort)}}
	config := embed.NewConfig()
	config.Dir = dir
	config.ListenClientUrls, config.AdvertiseClientUrls = client, client
	config.ListenPeerUrls, config.AdvertisePeerUrls = peer, peer
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.UnsafeNoFsync = true
	config.EnableGRPCGateway = false
	config.WatchProgressNotifyInterval = 5 * time.Second // as kubeadm sets it
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, nil
	case <-ctx.Done():
		etcd.Server.Stop()
		etcd.Close()
		return nil, fmt.Errorf("waiting for etcd: %w", ctx.Err())
	}
}
