# The REST routes, which gateway/rest.go serves.
type: google.api.Service
config_version: 3
http:
  rules:
    - {selector: allocation.AllocationService.Allocate, post: /gameserverallocation, body: "*"}
    - {selector: billet.v1.Allocator.Allocate, post: /v1/allocate, body: "*"}
    - {selector: billet.v1.Allocator.Explain, post: /v1/explain, body: "*"}
    - {selector: billet.v1.Allocator.Lookup, post: /v1/lookup, body: "*"}
    - {selector: billet.v1.Allocator.Confirm, post: /v1/confirm, body: "*"}
    - {selector: billet.v1.Allocator.Release, post: /v1/release, body: "*"}
    - {selector: billet.v1.Allocator.Status, get: /v1/status}
    - {selector: billet.v1.Allocator.ListMatches, post: /v1/matches, body: "*"}
    - {selector: billet.v1.Allocator.WatchMatches, post: /v1/watch, body: "*"}
