# What the OpenAPI file says beyond the .proto files.
openapiOptions:
  file:
    - file: allocation/allocation.proto
      option:
        info:
          title: Billet allocator
          version: v1
          description: >-
            Callers present a client certificate. Every error has a billet.v1.Failure among its details, and one that says when to retry
            also has a Retry-After header. Requests may use other spellings that have one meaning, such as selectors for
            gameServerSelectors. A fraction of a millisecond, in a latency or a cap, is rounded up.
          license: {name: Apache-2.0}
        schemes: [HTTPS]
  method:
    - method: allocation.AllocationService.Allocate
      option: &headers
        parameters:
          headers:
            - {name: Idempotency-Key, type: STRING, description: The same key returns the same server.}
            - {name: Grpc-Timeout, type: STRING, description: "The deadline: 2S is two seconds, and 500m is half of one."}
    - method: billet.v1.Allocator.Allocate
      option: *headers
