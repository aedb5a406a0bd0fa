version: v2
inputs:
  - directory: api/proto
    paths: [api/proto/allocation, api/proto/billet/v1]
plugins:
  - local: protoc-gen-openapiv2
    out: api/openapi
    strategy: all
    opt:
      - grpc_api_configuration=api/openapi/http.yaml
      - openapi_configuration=api/openapi/options.yaml
      - allow_merge=true
      - merge_file_name=billet
