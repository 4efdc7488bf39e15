package modal

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// These build messages by hand; tools/modaltest checks against Modal's own stub.

func text(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func varint(number protowire.Number, value uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value))
}

var (
	twoHosts = text(3, "fd00::a") + text(3, "FD00:0::B")
	fixed32  = "\x7d\x00\x00\x80\x3f" // field 15
)

var argumentCases = []struct {
	message string
	want    Arguments
	wantErr string
}{
	{message: text(1, "ta-1") + text(7, fixed32+text(2, "train")+varint(67, 4)), want: Arguments{"ta-1", 4}},
	{message: text(7, varint(67, 2)) + text(7, text(2, "merged")), want: Arguments{Size: 2}},
	{message: varint(67, 9) + text(7, ""), want: Arguments{}},
	{message: "", wantErr: "the function, is missing"},
	{message: text(7, varint(67, 4))[:4], wantErr: "unexpected EOF"},
	{message: text(7, text(67, "4")), wantErr: "field 67 has wire type 2"},
	{message: varint(7, 1), wantErr: "field 7 has wire type 0"},
	{message: text(7, varint(67, 1<<40)), wantErr: "too large"},
	{message: `{"size": 4}`, wantErr: "not a ContainerArguments message"},
}

func TestParseArguments(t *testing.T) {
	for _, c := range argumentCases {
		got, err := ParseArguments([]byte(c.message))
		if got != c.want || !matches(err, c.wantErr) {
			t.Errorf("%q: got %+v, %v; want %+v, %q", c.message, got, err, c.want, c.wantErr)
		}
	}
}

var helloCases = []struct {
	message string
	want    Cluster
	wantErr string
}{
	{message: text(1, "cu-1") + twoHosts, want: Cluster{ID: "cu-1", IPv6: []string{"fd00::a", "fd00::b"}}},
	{
		message: twoHosts + varint(2, 1) + text(4, "10.0.0.1") + text(4, "10.0.0.2") + text(6, "fabric") + fixed32,
		want:    Cluster{Rank: 1, IPv6: []string{"fd00::a", "fd00::b"}, IPv4: []string{"10.0.0.1", "10.0.0.2"}},
	},
	{message: "", wantErr: "container_ips is empty"},
	{message: twoHosts + varint(2, 2), wantErr: "rank is 2"},
	{message: twoHosts + text(2, "1"), wantErr: "field 2 has wire type 2"},
	{message: twoHosts + text(3, "modal"), wantErr: `container_ips[2] is "modal"`},
	{message: twoHosts + text(3, "fd00::b"), wantErr: "twice"},
	{message: twoHosts + text(4, "10.0.0.1"), wantErr: "container_ipv4_ips lists 1"},
}

func TestParseHello(t *testing.T) {
	for _, c := range helloCases {
		got, err := parseHello([]byte(c.message))
		if !reflect.DeepEqual(got, c.want) || !matches(err, c.wantErr) {
			t.Errorf("%q: got %+v, %v; want %+v, %q", c.message, got, err, c.want, c.wantErr)
		}
	}
}

var handDownCases = []struct {
	text    string
	want    Cluster
	wantErr string
}{
	{
		text: ` {"cluster_id": "cu-1", "rank": 1, "container_ips": ["[fd00::a]", " fd00::b"], "container_ipv4_ips": null, "fabric_ids": []}` + "\r\n",
		want: Cluster{ID: "cu-1", Rank: 1, IPv6: []string{"fd00::a", "fd00::b"}},
	},
	{text: `{"container_ips": ["fd00::a"]}`, wantErr: "rank is missing"},
	{text: `{}`, wantErr: "rank is missing\ncontainer_ips is empty"},
	{text: `{"rank": -1, "container_ips": ["fd00::a"]}`, wantErr: "rank is -1"},
	{text: `{'rank': 0}`, wantErr: "invalid character"},
}

func TestParseCluster(t *testing.T) {
	for _, c := range handDownCases {
		got, err := ParseCluster(c.text)
		if !reflect.DeepEqual(got, c.want) || !matches(err, c.wantErr) {
			t.Errorf("%q: got %+v, %v; want %+v, %q", c.text, got, err, c.want, c.wantErr)
		}
	}
}

// matches reports whether err contains want, or is nil if want is empty.
func matches(err error, want string) bool {
	if want == "" {
		return err == nil
	}
	return err != nil && strings.Contains(err.Error(), want)
}

func FuzzParseArguments(f *testing.F) {
	for _, c := range argumentCases {
		f.Add([]byte(c.message))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		args, err := ParseArguments(message)
		if err != nil {
			return
		}
		if args.Size < 0 {
			t.Fatalf("size %d", args.Size)
		}
		// In a valid message, a later field replaces an earlier one and no other.
		args.Size = 3
		if got, err := ParseArguments(append(message, text(7, varint(67, 3))...)); got != args || err != nil {
			t.Fatalf("with a new size: got %+v, %v; want %+v", got, err, args)
		}
	})
}

func FuzzParseHello(f *testing.F) {
	for _, c := range helloCases {
		f.Add([]byte(frame(c.message)))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if message, err := unframe(body); err == nil {
			body = message
		}
		if cluster, err := parseHello(body); err == nil {
			checkUsable(t, cluster)
		}
	})
}

func FuzzParseCluster(f *testing.F) {
	for _, c := range handDownCases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if cluster, err := ParseCluster(text); err == nil {
			checkUsable(t, cluster)
		}
	})
}

func checkUsable(t *testing.T, c Cluster) {
	if c.Rank < 0 || c.Rank >= len(c.IPv6) || len(c.IPv4) != 0 && len(c.IPv4) != len(c.IPv6) {
		t.Fatalf("accepted %+v", c)
	}
	for _, text := range append(c.IPv4, c.IPv6...) {
		if addr, err := netip.ParseAddr(text); err != nil || addr.String() != text {
			t.Fatalf("accepted the address %q", text)
		}
	}
}
