package bucket

import "testing"

func TestHasFUSEAt(t *testing.T) {
	const table = `fuse-overlayfs / fuse.fuse-overlayfs rw 0 0
corpus /no/my\040data fuse.gcsfuse ro 0 0
mountpoint-s3 /no/ckpt fuse rw 0 0
/dev/sdb /no/volume ext4 rw 0 0
`
	for dir, want := range map[string]bool{"/no/my data": true, "/no/ckpt": true, "/ckpt": false, "/no/volume": false, "/no/new": false} {
		if got := hasFUSEAt(table, dir); got != want {
			t.Errorf("%s: got %v, want %v", dir, got, want)
		}
	}
}
