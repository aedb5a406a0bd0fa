package index

// The limits on views.
const (
	MaxViews    = maxViews
	IdleChoices = idleChoices
)

// ScanUpTo sets how many candidates are compared rather than given a view.
func (x *Index) ScanUpTo(servers int) { x.few = servers }

// Held returns how much the index holds besides its servers.
func (x *Index) Held() (views, terms int) { return len(x.views), len(x.postings) }
