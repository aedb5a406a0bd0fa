package home

// follower passes one namespace's changes on, for as long as anyone waits for them.
type follower struct {
	users int
	stop  chan struct{}
}

// Follow calls wake whenever the namespace's servers change, until the returned function is called.
// Callers following one namespace share a subscription, and must pass the same wake.
func (h *Home) Follow(namespace string, wake func()) (unfollow func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.followers[namespace]
	if f == nil {
		f = &follower{stop: make(chan struct{})}
		h.followers[namespace] = f
		changes := h.pool.Subscribe(namespace)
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
		h.mu.Lock()
		defer h.mu.Unlock()
		if f.users--; f.users == 0 {
			close(f.stop)
			delete(h.followers, namespace)
		}
	}
}
