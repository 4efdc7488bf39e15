module github.com/clusterenv/sdk/tools/modaltest

go 1.26.0

require (
	github.com/clusterenv/sdk v0.0.0
	github.com/modal-labs/modal-client/go v0.11.1
	google.golang.org/grpc v1.83.2
	google.golang.org/protobuf v1.36.12
)

require (
	golang.org/x/net v0.58.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260526163538-3dc84a4a5aaa // indirect
)

replace github.com/clusterenv/sdk => ../..
