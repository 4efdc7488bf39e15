package netif

// Bridges is a filter for [Match] that selects the bridges of container and
// virtual machine runtimes. They have the same address on every host, so that
// address never leads to a peer.
const Bridges = "docker,virbr,br-,podman,lxdbr"

// IsBridge reports whether the interface called name is one of [Bridges].
func IsBridge(name string) bool { return Match(Bridges, name) }
