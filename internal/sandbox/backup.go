package sandbox

import (
	"bytes"
	"context"
	"errors"
	"os"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
)

// Backup is a snapshot of a cluster's etcd.
type Backup struct {
	database []byte
	revision int64
}

// Backup does what `etcdctl snapshot save` does.
func (c *Cluster) Backup() (Backup, error) {
	snapshot := c.etcd.Server.Backend().Snapshot()
	var database bytes.Buffer
	_, err := snapshot.WriteTo(&database)
	return Backup{database: database.Bytes(), revision: c.etcd.Server.KV().Rev()}, errors.Join(err, snapshot.Close())
}

// Restore kills the API server, replaces etcd with a new one made from a backup, and starts the API server again on the same port.
// A bump above 0 is as `etcdutl snapshot restore --bump-revision BUMP --mark-compacted`.
func (c *Cluster) Restore(ctx context.Context, backup Backup, bump int64) (err error) {
	c.APIServer.Kill()
	c.etcd.Close()
	c.etcd = nil
	dir := c.path("etcd")
	if err := backup.unpack(dir, bump); err != nil {
		return err
	}
	if c.etcd, err = startEtcd(ctx, dir, c.etcdPort, c.etcdPeerPort); err != nil {
		return err
	}
	return c.startAPIServer(ctx)
}

// unpack leaves a data folder that has the backup's keys, and neither members nor a log.
func (b Backup) unpack(dir string, bump int64) error {
	file := datadir.ToBackendFileName(dir)
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(datadir.ToSnapDir(dir), 0o700), os.WriteFile(file, b.database, 0o600)); err != nil {
		return err
	}
	database := backend.NewDefaultBackend(zap.NewNop(), file)
	err := schema.NewMembershipBackend(zap.NewNop(), database).TrimMembershipFromBackend()
	tx := database.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDelete(schema.Meta, schema.MetaConsistentIndexKeyName) // or etcd would take the new log as already applied
	if bump > 0 {
		mvcc.UnsafeSetScheduledCompact(tx, b.revision+bump) // etcd starts at no revision below a compaction
	}
	tx.Unlock()
	return errors.Join(err, database.Close())
}
