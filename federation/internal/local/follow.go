package local

// follower passes one namespace's changes on, for as long as anyone waits for them.
type follower struct {
	users int
	stop  chan struct{}
}

// Follow calls wake whenever the namespace's servers change, until the returned function is called.
// Callers following one namespace share a subscription, and must pass the same wake.
func (c *Cluster) Follow(namespace string, wake func()) (unfollow func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.followers[namespace]
	if f == nil {
		f = &follower{stop: make(chan struct{})}
		c.followers[namespace] = f
		changes := c.pool.Subscribe(namespace)
		go func() {
			defer changes.Close()
			for {
				wake()
				select {
				case <-changes.Changed():
				case <-f.stop:
					return
				}
			}
		}()
	}
	f.users++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if f.users--; f.users == 0 {
			close(f.stop)
			delete(c.followers, namespace)
		}
	}
}
