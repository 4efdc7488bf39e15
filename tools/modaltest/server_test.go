package modaltest

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A server stands in for Modal's, which is closed. It holds each hello until
// every task has sent one, and answers with the addresses that they sent.
type server struct {
	pb.UnimplementedModalClientServer

	tasks    []string // by rank
	ipv4     []string
	faults   []codes.Code // the answers to the first calls
	pause    float32      // if not 0, those answers ask the client to wait this many seconds
	onlyOnce bool         // refuse a task's second hello

	mu       sync.Mutex
	calls    []metadata.MD
	addrs    map[string]string // by task
	complete chan struct{}
}

func (s *server) start(t *testing.T, network, address string, opts ...grpc.ServerOption) net.Addr {
	t.Helper()
	s.addrs, s.complete = map[string]string{}, make(chan struct{})
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	g := grpc.NewServer(opts...)
	pb.RegisterModalClientServer(g, s)
	go func() { _ = g.Serve(listener) }()
	t.Cleanup(g.Stop)
	return listener.Addr()
}

func (s *server) TaskClusterHello(ctx context.Context, request *pb.TaskClusterHelloRequest) (*pb.TaskClusterHelloResponse, error) {
	if err := s.checkIn(ctx, request); err != nil {
		return nil, err
	}
	select {
	case <-s.complete:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	response := pb.TaskClusterHelloResponse_builder{
		ClusterId:        "cu-test",
		ClusterRank:      uint32(slices.Index(s.tasks, request.GetTaskId())),
		ContainerIpv4Ips: s.ipv4,
	}
	for _, task := range s.tasks {
		response.ContainerIps = append(response.ContainerIps, s.addrs[task])
		response.FabricIds = append(response.FabricIds, "fabric-0")
	}
	return response.Build(), nil
}

func (s *server) checkIn(ctx context.Context, request *pb.TaskClusterHelloRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	header, _ := metadata.FromIncomingContext(ctx)
	s.calls = append(s.calls, header)
	task := request.GetTaskId()
	_, again := s.addrs[task]
	switch {
	case len(s.calls) <= len(s.faults) && s.pause != 0:
		throttled, err := status.New(s.faults[len(s.calls)-1], "slow down").WithDetails(
			pb.TaskClusterHelloRequest_builder{TaskId: "another detail"}.Build(),
			pb.RPCRetryPolicy_builder{RetryAfterSecs: s.pause}.Build())
		return cmp.Or(err, throttled.Err())
	case len(s.calls) <= len(s.faults):
		return status.Error(s.faults[len(s.calls)-1], "100% désolé")
	case !slices.Contains(s.tasks, task):
		return status.Errorf(codes.NotFound, "no task %s", task)
	case again && s.onlyOnce:
		return status.Error(codes.FailedPrecondition, "already said hello")
	case !again:
		if s.addrs[task] = request.GetContainerIp(); len(s.addrs) == len(s.tasks) {
			close(s.complete)
		}
	}
	return nil
}

// headers returns the headers of each call so far.
func (s *server) headers() []metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// arguments returns the file that Modal gives a container of a cluster of size.
func arguments(t *testing.T, task string, size int) []byte {
	t.Helper()
	message, err := proto.Marshal(pb.ContainerArguments_builder{
		TaskId:         task,
		AppId:          "ap-test",
		TracingContext: map[string]string{"key": "value"},
		FunctionDef: pb.Function_builder{
			FunctionName:           "train",
			FunctionSerialized:     make([]byte, 100<<10),
			TimeoutSecs:            3600,
			I6PnEnabled:            true,
			XExperimentalGroupSize: uint32(size),
		}.Build(),
	}.Build())
	if err != nil {
		t.Fatal(err)
	}
	return message
}
